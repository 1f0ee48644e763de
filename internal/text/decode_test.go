package text

import (
	"errors"
	"strings"
	"testing"
)

func TestDecodeFollowsTheByteOrderMark(t *testing.T) {
	for data, want := range map[string]string{
		"":                       "",
		"a":                      "a",
		"é\r\n":                  "é\r\n",
		"\ufeffé\n":              "é\n",
		"\xff\xfe\xe9\x00\n\x00": "é\n",
		"\xfe\xff\x00\xe9\x00\n": "é\n",
	} {
		if got, err := Decode([]byte(data)); string(got) != want || err != nil {
			t.Errorf("%q: got %q and %v, want %q", data, got, err, want)
		}
	}
}

func TestDecodeGuessesNoEncoding(t *testing.T) {
	for name, c := range map[string]struct {
		data, cause string
		line        int
	}{
		"Latin-1":               {"a\n\xe9\n", "not UTF-8", 2},
		"Latin-1 after a mark":  {"\ufeff\xe9", "not UTF-8", 1},
		"UTF-16LE with no mark": {"a\x00\n\x00", "zero bytes", 1},
		"UTF-16BE with no mark": {"\x00a\x00\n", "zero bytes", 1},
		"UTF-32LE":              {"\xff\xfe\x00\x00a\x00\x00\x00", "zero bytes", 1},
		"UTF-32BE":              {"\x00\x00\xfe\xff\x00\x00\x00a", "zero bytes", 1},
		"a write cut short":     {"a\nb\n\x00\x00\x00", "zero bytes", 3},
	} {
		_, err := Decode([]byte(c.data))
		if got, ok := errors.AsType[*EncodingError](err); !ok || got.Line != c.line || !strings.Contains(got.Error(), c.cause) {
			t.Errorf("%s: got %#v, want %q on line %d", name, err, c.cause, c.line)
		}
	}
}
