package pki

import (
	"crypto"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net"
	"net/url"
	"slices"
	"strconv"
	"time"
)

const (
	// Year is how long a certificate lasts, unless a user's was asked for with another time.
	Year = 365 * 24 * time.Hour
	// backdate lets a machine whose clock is a little behind accept a new certificate.
	backdate = 24 * time.Hour
	// maxLabelBytes keeps a handshake small.
	maxLabelBytes = 2048
)

// written is a time before which no clock can be right.
var written = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)

// Authority is a CA of the fleet.
type Authority struct {
	// ID is that of its certificate.
	ID          string
	Certificate *x509.Certificate
	key         crypto.Signer
	// secret is the digest of the key.
	secret [sha256.Size]byte
}

// NewAuthority makes a CA, and returns its certificate and key in PEM.
func NewAuthority(now time.Time) (certificate, key []byte, err error) {
	return newAuthority(pkix.Name{}, now)
}

// Successor makes the CA that is to replace this one. Its subject gives its [Fleet] and its [Generation].
func (a *Authority) Successor(now time.Time) (certificate, key []byte, err error) {
	return newAuthority(pkix.Name{
		OrganizationalUnit: []string{Fleet(a.Certificate)}, SerialNumber: strconv.Itoa(Generation(a.Certificate) + 1),
	}, now)
}

func newAuthority(subject pkix.Name, now time.Time) (certificate, key []byte, err error) {
	signer, key, err := NewKey()
	if err != nil {
		return nil, nil, err
	}
	subject.CommonName = "Lockstep CA " + rand.Text()[:8]
	template := &x509.Certificate{
		Subject: subject,
		// Nodes keep this certificate for years, so a clock that is wrong at the first start must not spoil it.
		NotBefore: time.Unix(0, 0).Add(-backdate), NotAfter: slices.MaxFunc([]time.Time{now, written}, time.Time.Compare).Add(20 * Year),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	cert, err := sign(template, template, signer.Public(), signer)
	if err != nil {
		return nil, nil, err
	}
	return EncodeCertificate(cert), key, nil
}

// LoadAuthority reads what NewAuthority returned.
func LoadAuthority(certificate, key []byte) (*Authority, error) {
	cert, err := ParseCertificate(certificate)
	if err != nil {
		return nil, err
	}
	signer, err := ParseKey(key)
	return &Authority{ID: ID(cert), Certificate: cert, key: signer, secret: sha256.Sum256(key)}, err
}

// Secret returns a key of its own for each purpose. Every store that has this CA gives the same, whatever seals it.
func (a *Authority) Secret(purpose string) []byte {
	mac := hmac.New(sha256.New, a.secret[:])
	mac.Write([]byte(purpose))
	return mac.Sum(nil)
}

// IssueNode makes a node's certificate, which lasts a year. It carries the node's labels unless they are too many, since it is all
// that is left of a node that joined after a restored backup.
func (a *Authority) IssueNode(name string, labels map[string]string, key crypto.PublicKey, now time.Time) (*x509.Certificate, error) {
	template, query := clientTemplate(Identity{Role: Node, Name: name}, now, now.Add(Year)), url.Values{}
	for key, value := range labels {
		query.Set(key, value)
	}
	if encoded := query.Encode(); encoded != "" && len(encoded) <= maxLabelBytes {
		template.URIs = []*url.URL{{Scheme: "lockstep", Opaque: "labels", RawQuery: encoded}}
	}
	return sign(template, a.Certificate, key, a.key)
}

// Labels returns those in a node's certificate.
func Labels(cert *x509.Certificate) map[string]string {
	labels := map[string]string{}
	for _, uri := range cert.URIs {
		for key, values := range uri.Query() {
			labels[key] = values[0]
		}
	}
	return labels
}

// Issued returns when a certificate was made.
func Issued(cert *x509.Certificate) time.Time { return cert.NotBefore.Add(backdate) }

// IssueUser makes a key and a certificate for a user's role, name and serial, and returns both in PEM.
func (a *Authority) IssueUser(user Identity, now, until time.Time) (certificate, key []byte, err error) {
	signer, key, err := NewKey()
	if err != nil {
		return nil, nil, err
	}
	cert, err := a.CertifyUser(user, signer.Public(), now, until)
	if err != nil {
		return nil, nil, err
	}
	return EncodeCertificate(cert), key, nil
}

// CertifyUser makes a certificate for a key that a user has.
func (a *Authority) CertifyUser(user Identity, key crypto.PublicKey, now, until time.Time) (*x509.Certificate, error) {
	return sign(clientTemplate(user, now, until), a.Certificate, key, a.key)
}

func clientTemplate(holder Identity, now, until time.Time) *x509.Certificate {
	return &x509.Certificate{
		Subject:   pkix.Name{CommonName: holder.Name, OrganizationalUnit: []string{string(holder.Role)}, SerialNumber: holder.Serial},
		NotBefore: now.Add(-backdate), NotAfter: until,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
}

// IssueServer makes a key and a server certificate for ServerName and the given names and addresses.
// The chain includes the CA, which a joining node knows only by its digest.
func (a *Authority) IssueServer(hosts []string, now time.Time) (*tls.Certificate, error) {
	key, _, err := NewKey()
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: ServerName}, DNSNames: []string{ServerName},
		NotBefore: now.Add(-backdate), NotAfter: now.Add(Year),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	cert, err := sign(template, a.Certificate, key.Public(), a.key)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{cert.Raw, a.Certificate.Raw}, PrivateKey: key, Leaf: cert}, nil
}

// VerifyClient checks that a certificate is a client's and of this CA, whatever its dates are.
func (a *Authority) VerifyClient(cert *x509.Certificate) error {
	if !slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageClientAuth) {
		return errors.New("not a client certificate")
	}
	return cert.CheckSignatureFrom(a.Certificate)
}

// Due says whether a certificate has less than half of its life left, or was made under a clock that was ahead.
func Due(cert *x509.Certificate, now time.Time) bool {
	return now.Before(cert.NotBefore) || cert.NotAfter.Sub(now) < cert.NotAfter.Sub(cert.NotBefore)/2
}

func sign(template, parent *x509.Certificate, key crypto.PublicKey, signer crypto.Signer) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key, signer)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}
