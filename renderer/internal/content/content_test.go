package content

import (
	"bytes"
	"errors"
	"testing"

	"github.com/vincent-petithory/dataurl"
)

func TestFilesShareTheLimitOfAnInput(t *testing.T) {
	var s Store
	for range 2 {
		if err := s.Charge(MaxFile); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := s.Decode("data:,a", false); !errors.Is(err, errTotal) {
		t.Errorf("got %v, want %v", err, errTotal)
	}
}

func FuzzDataURL(f *testing.F) {
	for _, seed := range []string{",a%20b", ";base64,YSti\nDQr_", "text/plain;charset=utf-8;base64,YQ", ";base64,H4sIAAAAAAAAA0sEAEO+t+gBAAAA"} {
		f.Add(seed, false)
		f.Add(seed, true)
	}
	f.Fuzz(func(t *testing.T, rest string, gzipped bool) {
		var s Store
		back, err := s.Decode(DataURL([]byte(rest)), false)
		if err != nil || string(back) != rest {
			t.Fatalf("%q came back as %q, %v", rest, back, err)
		}
		data, err := s.Decode(scheme+rest, gzipped)
		if err != nil || gzipped {
			return
		}
		// Whatever Ignition's library takes means the same here.
		if want, err := dataurl.DecodeString(scheme + rest); err == nil && !bytes.Equal(data, want.Data) {
			t.Fatalf("got %q, and Ignition %q", data, want.Data)
		}
	})
}
