package pki

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"slices"
	"strconv"
	"strings"
)

const idDigits = 16

// ID returns the short name of a CA.
func ID(ca *x509.Certificate) string { return Pin(ca)[:idDigits] }

// Fleet returns the pin of the CA that a CA's fleet began with. Anyone can claim a fleet, so it is no ground for trust.
func Fleet(ca *x509.Certificate) string {
	if len(ca.Subject.OrganizationalUnit) == 1 {
		return ca.Subject.OrganizationalUnit[0]
	}
	return Pin(ca)
}

// Generation returns how many CAs a fleet had before this one.
func Generation(ca *x509.Certificate) int {
	generation, _ := strconv.Atoi(ca.Subject.SerialNumber) // The first CA has none.
	return generation
}

// Label says of a backup which fleet it is of, and which CA was the newest then. For a fleet's first CA it is the pin.
func Label(ca *x509.Certificate) string {
	if Generation(ca) == 0 {
		return Fleet(ca)
	}
	return Fleet(ca) + "/" + strconv.Itoa(Generation(ca))
}

// ParseLabel reads what Label returned.
func ParseLabel(label string) (fleet string, generation int) {
	fleet, digits, _ := strings.Cut(label, "/")
	generation, _ = strconv.Atoi(digits) // The first CA has none.
	return fleet, generation
}

// Bundle is the CAs that are trusted together, oldest first. It has two while the fleet's CA is being replaced.
type Bundle []*x509.Certificate

// ParseBundle returns the certificates in PEM text, and passes over all else.
func ParseBundle(text []byte) (b Bundle) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if ca, err := x509.ParseCertificate(block.Bytes); err == nil {
			b = append(b, ca)
		}
	}
	return b
}

// Encode writes the bundle in PEM.
func (b Bundle) Encode() (text []byte) {
	for _, ca := range b {
		text = append(text, EncodeCertificate(ca)...)
	}
	return text
}

// IDs returns the ID of each CA.
func (b Bundle) IDs() (ids []string) {
	for _, ca := range b {
		ids = append(ids, ID(ca))
	}
	return ids
}

// Issuer returns the CA that a certificate names as its issuer, or nil. It checks no signature.
func (b Bundle) Issuer(cert *x509.Certificate) *x509.Certificate {
	for _, ca := range b {
		if bytes.Equal(ca.RawSubject, cert.RawIssuer) {
			return ca
		}
	}
	return nil
}

// Since returns the bundle without the CAs that came before one.
func (b Bundle) Since(first *x509.Certificate) Bundle {
	return slices.DeleteFunc(slices.Clone(b), func(ca *x509.Certificate) bool { return Generation(ca) < Generation(first) })
}
