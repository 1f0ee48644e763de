package text

import "testing"

func TestRemoteURL(t *testing.T) {
	for raw, want := range map[string]string{
		"https://files.example":                        "https://files.example",
		"https://ann:se@cret@files.example:8443/a@1?b": "https://files.example:8443/a@1",
		"http://token@[::1]:80/a%20b#secret":           "http://[::1]:80/a%20b",
		"https://files.example?key=a@b/c":              "https://files.example",
		"https://files.example/\x1b[2J":                `https://files.example/\x1b[2J`,
		"https://ann:sec/ret@files.example/a":          "(an invalid URL)",
		"files.example/a?secret":                       "(an invalid URL)",
		"data:,secret":                                 "data:…",
	} {
		if got := RemoteURL(raw); got != want {
			t.Errorf("%q: got %q, want %q", raw, got, want)
		}
	}
}
