package blank

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
)

func TestNoSpellingOfASecretShows(t *testing.T) {
	for _, c := range []struct{ name, secret, said, want string }{
		{"whole", "hunter2-and-more\n", "login hunter2-and-more failed", "login [secret] failed"},
		{"short", "pw1\n", "pw1 is not pw2", "[secret] is not pw2"},
		{"lines joined", "first-line\nsecond-line\n", "got: first-line | second-line", "got: [secret]"},
		{"quoted", `a"b\c`, `{"pw":"a\"b\\c"}`, `{"pw":"[secret]"}`},
		{"base64", "hunter2", "auth aHVudGVyMg==", "auth [secret]"},
		{"base64 after 3 bytes", "hunter2-more", "Basic YXA6aHVudGVyMi1tb3Jl", "Basic YXA6[secret]"},
		{"base64 after 4 bytes", "hunter2-more", "Basic YXBwOmh1bnRlcjItbW9yZQ==", "Basic YXBwOmh1[secret]ZQ=="},
		{"base64 after 5 bytes", "hunter2-more", "Basic YXBwczpodW50ZXIyLW1vcmU=", "Basic YXBwczpo[secret]cmU="},
		{"in a URL", "p@ss/w0rd !x", "pg://app:p%40ss%2Fw0rd%20%21x@db", "pg://app:[secret]@db"},
		{"for a shell", "Tr0ub4'dor&3", `+ login 'Tr0ub4'\''dor&3'`, "+ login '[secret]'"},
		{"as toJson writes it", `ab"cd&ef<gh`, `{"pw":"ab\"cd&ef<gh"}`, `{"pw":"[secret]"}`},
		{"one letter", "e", "the server refused e", "the server refused [secret]"},
		{"binary", "\x01\x02key\xff", "is \\x01\\x02key\ufffd", "is [secret]"},
		{"only white space", " \n", "all is well", "all is well"},
		{"short, with spaces around it", "  hunter2  ", "a  hunter2  b", "a  [secret]  b"},
		{"not there", "hunter2-and-more", "exit status 1", "exit status 1"},
	} {
		var s Secrets
		s.Add("db", []byte(c.secret))
		if got := s.In(c.said); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

// The cases are in capitals and are used in lower case. Otherwise this program would have each part among its own words.
func TestAPartOfASecretShowsOnlyWhereAGapWouldTellIt(t *testing.T) {
	for _, c := range []struct{ name, secret, said, want string }{
		{"cut at its start", "Q1W2E3R4T5Y6U7I8", "…T5Y6U7I8!", "…[SECRET]!"},
		{"one of its lines", "FIRST-ROW\nSECOND-ROW\n", "BAD=SECOND-ROW.", "BAD=[SECRET]."},
		{"cut at its end", "CORRECT HORSE", "TRIED CORRECT HORSE, CORRECT H…", "TRIED [SECRET], [SECRET]…"},
		{"a rare word of it", "PERMISSION XYLOPHONE", "SH: XYLOPHONE: NOT FOUND", "SH: [SECRET]: NOT FOUND"},
		{"a short word by chance", "ZEALOUS HORSE", "ZEALOUS CACHING IS ON", "ZEALOUS CACHING IS ON"},
		{"a long word by chance", "PERMISSION XYLOPHONE\n", "OPEN: PERMISSION DENIED", "OPEN: PERMISSION DENIED"},
		{"parts of two words by chance", "VISION DENTIST", "OPEN: PERMISSION DENIED", "OPEN: PERMISSION DENIED"},
		{"all of it, in the program's words", "PERMISSION DENIED", "PW=PERMISSION DENIED", "PW=[SECRET]"},
		{"the program's word as a line", "ANN\nPERMISSION", "LOGIN ANN/PERMISSION@DB1", "LOGIN [SECRET]/[SECRET]@DB1"},
		{"the program's word in a URL", "PG://ANN:PERMISSION@DB1", "PERMISSION", "[SECRET]"},
	} {
		var s Secrets
		s.Add("db", []byte(strings.ToLower(c.secret)))
		if got := s.In(strings.ToLower(c.said)); got != strings.ToLower(c.want) {
			t.Errorf("%s: got %q, want %q", c.name, got, strings.ToLower(c.want))
		}
	}
}

func TestTheLogHasNeitherASecretNorTheOneBeforeIt(t *testing.T) {
	var s Secrets
	var out strings.Builder
	log := s.Logger(slog.New(slog.NewTextHandler(&out, nil))).With("node", "n1")
	s.Add("db", []byte("the-first"))
	s.Add("db", []byte("a-second-one"))
	log.Warn("failed", "error", errors.New("tried the-first"), "paths", []string{"a-second-one"}, "tries", 2)
	if _, got, _ := strings.Cut(out.String(), "msg="); got != "failed node=n1 error=\"tried [secret]\" paths=[[secret]] tries=2\n" {
		t.Errorf("logged %q", got)
	}
}
