package ignition

import "testing"

func FuzzNegotiate(f *testing.F) {
	f.Add(mediaType+";version=3.2.0, */*;q=0.1", mediaType+`; version="3.6.0-experimental"; q=0.5`)
	f.Fuzz(func(t *testing.T, first, second string) {
		if v, err := negotiate([]string{first, second}); err == nil && (v < 0 || v > unasked) {
			t.Fatalf("%q and %q gave %s, which the server does not have", first, second, v)
		}
	})
}
