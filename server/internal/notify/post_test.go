package notify

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

func TestAFailureHasNothingOfTheURLOrOfTheAnswer(t *testing.T) {
	t.Parallel()
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/moved":
			http.Redirect(w, r, "/", http.StatusTemporaryRedirect)
		case "/refused":
			http.Error(w, "hush", http.StatusForbidden)
		case "/cut":
			panic(http.ErrAbortHandler)
		case "/endless":
			for _, err := w.Write(nil); err == nil; {
				_, err = w.Write(make([]byte, 4096))
			}
		}
	})
	plain, secure, closed := httptest.NewServer(handler), httptest.NewTLSServer(handler), httptest.NewServer(handler)
	t.Cleanup(plain.Close)
	t.Cleanup(secure.Close)
	closed.Close()
	for url, want := range map[string]string{
		plain.URL + "/endless": "",
		plain.URL + "/moved":   "it answered 307 Temporary Redirect, and redirects are not followed",
		plain.URL + "/refused": "it answered 403 Forbidden",
		plain.URL + "/cut":     "it closed the connection, or does not speak the URL's protocol",
		closed.URL:             "it cannot be reached: connection refused",
		secure.URL:             "its certificate has expired, is for another name, or is from a CA that the server's machine does not trust",
	} {
		got := ""
		if err := post(t.Context(), &record.Receiver{Url: url + "?hush"}, &record.Notification{}); err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", url, got, want)
		}
	}
}

func TestUsersTextIsInert(t *testing.T) {
	t.Parallel()
	for given, want := range map[string]string{
		"raise the limit, again.":       "raise the limit, again.",
		"<!channel> <@U1> @here @@all":  "‹!channel› ‹@¦U1› @¦here @¦@¦all",
		"[a](http://b.test) www.c.test": "[a]¦(http:¦//b.test) www¦.c.test",
		"`*bold*\n# title &lt;":         "'*bold* | # title &lt;",
		"\u202e\x1b[0m":                 `\u202e\x1b[0m`,
		strings.Repeat("é", 200):        strings.Repeat("é", 98) + "…",
	} {
		if got := strings.ReplaceAll(quote(given), zeroWidthSpace, "¦"); got != "`"+want+"`" {
			t.Errorf("%q: got %q, want %q", given, got, want)
		}
	}
}

func TestNamesInASentenceAreInert(t *testing.T) {
	t.Parallel()
	got := strings.ReplaceAll(prose("The pool's last was _a_, by x.@all on web-1."), zeroWidthSpace, "¦")
	if want := "The pool's last was `_a_`, by `x.@¦all` on web-1."; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
