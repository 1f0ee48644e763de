package text

import (
	"bytes"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// EncodingError says why a file is not text. It never quotes the file, which may be a secret.
type EncodingError struct {
	// Line is the first line that is not text, counted from 1.
	Line  int
	cause string
}

func (e *EncodingError) Error() string { return e.cause + "; save it as UTF-8" }

// Decode returns a file's text in UTF-8, without its byte order mark. A file is UTF-8 unless that mark says UTF-16.
// If the result is not text, it comes with an [*EncodingError], and is good only for a search for ASCII words.
func Decode(data []byte) ([]byte, error) {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, &EncodingError{1, "the file's encoding is damaged"}
	}
	number := 0
	for line := range bytes.Lines(decoded) {
		number++
		if bytes.IndexByte(line, 0) >= 0 {
			return decoded, &EncodingError{number,
				"the file has zero bytes, as in UTF-32, in UTF-16 with no byte order mark, or in binary data"}
		}
		if !utf8.Valid(line) {
			return decoded, &EncodingError{number,
				"the file has bytes that are not UTF-8, as in Latin-1 or Windows-1252"}
		}
	}
	return decoded, nil
}
