// Package pki makes and reads the fleet's certificates, keys and join tokens. It opens no file and no connection.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
)

// ServerName is in every server certificate, and is what Lockstep's own clients check. A server is thereby trusted for
// holding a server certificate of this fleet's CA, under whatever address it is reached.
const ServerName = "server.lockstep.internal"

// Role is what a client certificate's holder may do. It is the certificate's organizational unit.
type Role string

// The roles.
const (
	Viewer   Role = "viewer"
	Operator Role = "operator"
	Editor   Role = "editor"
	Admin    Role = "admin"
	Node     Role = "node"
)

// UserRoles are the roles of people and tools. Each may do all that those before it may.
var UserRoles = []Role{Viewer, Operator, Editor, Admin}

// AtLeast says whether a role may do all that a user's role may.
func (r Role) AtLeast(least Role) bool {
	return slices.Contains(UserRoles, least) && slices.Index(UserRoles, r) >= slices.Index(UserRoles, least)
}

// Identity is who holds a client certificate.
type Identity struct {
	Role Role
	Name string
	// KeyDigest is the SHA-256 of the certificate's public key.
	KeyDigest []byte
	// Serial tells a user's credentials from earlier ones of the same name.
	Serial string
	// Certificate is what all this was read from.
	Certificate *x509.Certificate
}

// IdentityOf reads a verified client certificate.
func IdentityOf(cert *x509.Certificate) Identity {
	id := Identity{Name: cert.Subject.CommonName, KeyDigest: KeyDigest(cert.RawSubjectPublicKeyInfo), Serial: cert.Subject.SerialNumber, Certificate: cert}
	if len(cert.Subject.OrganizationalUnit) == 1 {
		id.Role = Role(cert.Subject.OrganizationalUnit[0])
	}
	return id
}

// KeyDigest hashes a public key in its DER form.
func KeyDigest(publicKeyInfo []byte) []byte {
	sum := sha256.Sum256(publicKeyInfo)
	return sum[:]
}

// NewKey makes a private key, and returns it also in PEM.
func NewKey() (crypto.Signer, []byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}

// ParseKey reads a PKCS #8 private key in PEM.
func ParseKey(text []byte) (crypto.Signer, error) {
	block, _ := pem.Decode(text)
	if block == nil {
		return nil, errors.New("not a private key in PEM")
	}
	key, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	if err != nil {
		return nil, err
	}
	signer, ok := key.(crypto.Signer)
	if !ok {
		return nil, fmt.Errorf("a key of type %T cannot sign", key)
	}
	return signer, nil
}

// ParseCertificate reads the first certificate in PEM text.
func ParseCertificate(text []byte) (*x509.Certificate, error) {
	block, _ := pem.Decode(text)
	if block == nil {
		return nil, errors.New("not a certificate in PEM")
	}
	return x509.ParseCertificate(block.Bytes)
}

// EncodeCertificate writes a certificate in PEM.
func EncodeCertificate(cert *x509.Certificate) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})
}
