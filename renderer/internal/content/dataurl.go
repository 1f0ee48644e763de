package content

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"io"
	"net/url"
	"slices"
	"strings"
)

const scheme = "data:"

// IsDataURL reports whether a source carries its contents.
func IsDataURL(source string) bool {
	return len(source) >= len(scheme) && strings.EqualFold(source[:len(scheme)], scheme)
}

// DataURL is the one spelling of data that the renderer writes.
func DataURL(data []byte) string {
	if len(data) == 0 {
		return scheme + ","
	}
	return scheme + ";base64," + base64.StdEncoding.EncodeToString(data)
}

// Decode returns the bytes of a data URL, counted against the limits. It ignores the media type, and takes base64 as
// people paste it: wrapped, unpadded or in the URL-safe alphabet. The library that Ignition uses takes none of those,
// and quotes the URL in its errors.
func (s *Store) Decode(source string, gzipped bool) ([]byte, error) {
	if err := s.Charge(0); err != nil {
		return nil, err
	}
	header, body, ok := strings.Cut(source[len(scheme):], ",")
	if !ok {
		return nil, errors.New(`the data URL has no comma; write "data:,TEXT" or "data:;base64,BASE64", in quotes`)
	}
	body, err := url.PathUnescape(body)
	if err != nil {
		return nil, errors.New("the data URL has a % that two hex digits do not follow; write a percent sign as %25")
	}
	var data []byte
	if isBase64(header) {
		if data, err = decodeBase64(body); err != nil {
			return nil, errors.New("the data URL is not valid base64; encode the contents again, with base64 -w0")
		}
	} else {
		data = []byte(body)
	}
	if gzipped {
		return s.gunzip(data)
	}
	return data, s.Charge(len(data))
}

// HasRawSpace reports whether a data URL of plain text has white space that is not escaped, which YAML may have
// folded or added.
func HasRawSpace(source string) bool {
	header, body, _ := strings.Cut(source, ",")
	return !isBase64(header) && strings.ContainsAny(body, " \t\n")
}

func isBase64(header string) bool {
	return slices.ContainsFunc(strings.Split(header, ";")[1:], func(parameter string) bool {
		return strings.EqualFold(strings.TrimSpace(parameter), "base64")
	})
}

func decodeBase64(text string) ([]byte, error) {
	if data, err := base64.StdEncoding.DecodeString(text); err == nil {
		return data, nil
	}
	text = strings.NewReplacer(" ", "", "\t", "", "\r", "", "\n", "", "-", "+", "_", "/").Replace(text)
	return base64.RawStdEncoding.DecodeString(strings.TrimRight(text, "="))
}

func (s *Store) gunzip(packed []byte) ([]byte, error) {
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, errors.New("compression is gzip, but the contents are not; compress them, or remove compression")
	}
	data, err := io.ReadAll(io.LimitReader(reader, MaxFile+1))
	// Damaged contents count too, or many of them could take any amount of time.
	if err := s.Charge(len(data)); err != nil {
		return nil, err
	}
	if err != nil {
		return nil, errors.New("the gzip contents are damaged or cut short; compress and encode them again")
	}
	return data, nil
}

// Verify checks decompressed data against a hash in Ignition's form.
func Verify(data []byte, hash string) error {
	var sum []byte
	function, want, _ := strings.Cut(hash, "-")
	switch function {
	case "sha256":
		sum = new(sha256.Sum256(data))[:]
	case "sha512":
		sum = new(sha512.Sum512(data))[:]
	default:
		return errors.New(`the hash function is not known; write "sha256-HEX" or "sha512-HEX"`)
	}
	if !strings.EqualFold(hex.EncodeToString(sum), want) {
		return errors.New("the contents do not have this hash; compute it again over the decompressed contents")
	}
	return nil
}
