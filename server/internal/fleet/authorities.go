package fleet

import (
	"bytes"
	"crypto/x509"
	"errors"
	"maps"
	"slices"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// Authorities are the fleet's CAs. A server answers no one before the mirror has at least one.
type Authorities struct {
	*record.Authorities
	// All has the old CA while a rotation is under way, and then the current one.
	All []*pki.Authority
	// Bundle has their certificates.
	Bundle pki.Bundle
	// ProofKeys and RevocationKeys have a key of each CA, so a key that leaked with a CA is dropped with it.
	ProofKeys, RevocationKeys [][]byte
}

// FirstAuthorities returns the record of a fleet that has only had one CA.
func FirstAuthorities(certificate, key []byte) (*record.Authorities, error) {
	ca, err := pki.LoadAuthority(certificate, key)
	if err != nil {
		return nil, err
	}
	return &record.Authorities{Pairs: []*record.KeyPair{{Certificate: certificate, Key: key}}, NamesKey: ca.Secret("rendered names")}, nil
}

// NewAuthorities reads a record.
func NewAuthorities(rec *record.Authorities) (Authorities, error) {
	a := Authorities{Authorities: rec}
	if len(rec.GetPairs()) == 0 {
		return a, errors.New("there is no CA")
	}
	for _, pair := range rec.GetPairs() {
		ca, err := pki.LoadAuthority(pair.GetCertificate(), pair.GetKey())
		if err != nil {
			return Authorities{}, err
		}
		a.All, a.Bundle = append(a.All, ca), append(a.Bundle, ca.Certificate)
		a.ProofKeys = append(a.ProofKeys, ca.Secret("proofs"))
		a.RevocationKeys = append(a.RevocationKeys, ca.Secret("revoked keys"))
	}
	return a, nil
}

// Current returns the CA that issues the certificates of nodes and users, and that new tokens pin.
func (a Authorities) Current() *pki.Authority { return a.All[len(a.All)-1] }

// Oldest returns the CA that every member trusts.
func (a Authorities) Oldest() *pki.Authority { return a.All[0] }

// Rotating says whether the CA is being replaced.
func (a Authorities) Rotating() bool { return len(a.All) > 1 }

// Has says whether the fleet trusts the CA of an id.
func (a Authorities) Has(id string) bool {
	return slices.ContainsFunc(a.All, func(ca *pki.Authority) bool { return ca.ID == id })
}

// Issuer returns the CA that a certificate names as its issuer, or nil if the fleet does not trust it. The handshake checks
// the signature against this CA alone, so afterwards the name is enough.
func (a Authorities) Issuer(cert *x509.Certificate) *pki.Authority {
	for _, ca := range a.All {
		if bytes.Equal(ca.Certificate.RawSubject, cert.RawIssuer) {
			return ca
		}
	}
	return nil
}

// TrustsOthers says whether a node is known to trust a CA that the fleet does not.
func (a Authorities) TrustsOthers(trust *record.NodeTrust) bool {
	return slices.ContainsFunc(trust.GetAuthorities(), func(id string) bool { return !a.Has(id) })
}

// MustRenew says whether to tell a node to renew. One that does not say what it trusts would not understand.
func (a Authorities) MustRenew(trust *record.NodeTrust) bool {
	return len(trust.GetAuthorities()) > 0 && (trust.GetIssuer() != a.Current().ID || a.TrustsOthers(trust))
}

// dropped says whether the CA that a token pins has been replaced.
func (a Authorities) dropped(token *record.Token) bool {
	if id := token.GetAuthority(); id != "" {
		return !a.Has(id)
	}
	return len(a.All) > 0 && pki.Generation(a.Oldest().Certificate) > 0
}

// LiveServers returns the ids of the servers that have a lease, sorted.
func (f *Fleet) LiveServers() []string { return slices.Sorted(maps.Keys(f.servers)) }
