package pki

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/text"
)

var tokenForm = regexp.MustCompile(`^lks1\.([a-z2-7]{8})\.([a-z2-7]{26})\.([0-9a-f]{64})$`)

// Token is a join token: "lks1.<id>.<secret>.<pin>".
type Token struct {
	ID     string
	Secret string
	// Pin is the digest of the CA's public key, by which a new node knows the right server before it sends the secret.
	Pin string
}

// NewToken makes a token for the fleet of a CA.
func NewToken(ca *x509.Certificate) Token {
	return Token{ID: strings.ToLower(rand.Text()[:8]), Secret: strings.ToLower(rand.Text()[:26]), Pin: Pin(ca)}
}

// TokenText returns the token in a file's bytes, in the form in which it is sent. It does not check the token.
func TokenText(data []byte) (string, error) {
	decoded, err := text.Decode(data)
	if err != nil {
		return "", fmt.Errorf("that is not a join token: %w", err)
	}
	return strings.TrimSpace(string(decoded)), nil
}

// ParseToken reads a token. Its error does not repeat the text, which may be a secret.
func ParseToken(s string) (Token, error) {
	s, err := TokenText([]byte(s))
	if err != nil {
		return Token{}, err
	}
	parts := tokenForm.FindStringSubmatch(s)
	if parts == nil {
		return Token{}, errors.New("that is not a join token, or not all of one; `lockstep token create` prints one, starting with lks1")
	}
	return Token{ID: parts[1], Secret: parts[2], Pin: parts[3]}, nil
}

// Encode returns the token as a node is given it.
func (t Token) Encode() string { return "lks1." + t.ID + "." + t.Secret + "." + t.Pin }

// Authority returns the ID of the CA that the token pins.
func (t Token) Authority() string { return t.Pin[:idDigits] }

// SecretDigest is what the server keeps of the secret.
func (t Token) SecretDigest() []byte {
	sum := sha256.Sum256([]byte(t.Secret))
	return sum[:]
}

// Pin returns the pin of a CA.
func Pin(ca *x509.Certificate) string {
	return hex.EncodeToString(KeyDigest(ca.RawSubjectPublicKeyInfo))
}
