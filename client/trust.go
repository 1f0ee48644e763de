package client

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"slices"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	"github.com/lockstep-fleet/lockstep/internal/wire"
)

// trust is how a client checks its servers, and what their handshakes have told it of the fleet's CA.
type trust struct {
	*tls.Config
	// newest is the latest CA that it trusts. It is nil for a machine that has only a token.
	newest *x509.Certificate
	holder pki.Identity
	// other is the CA of a server that was not trusted for it, until a handshake succeeds.
	other atomic.Pointer[x509.Certificate]
	// outdated is set once a trusted server has shown that the CA is being replaced.
	outdated atomic.Bool
}

func trusting(cas pki.Bundle, certificate string) *trust {
	roots := x509.NewCertPool()
	for _, ca := range cas {
		roots.AddCert(ca)
	}
	t := &trust{
		Config: &tls.Config{RootCAs: roots, ServerName: pki.ServerName, MinVersion: tls.VersionTLS13, NextProtos: wire.Trusting(cas.IDs()...)},
		newest: cas[len(cas)-1],
	}
	if cert, err := pki.ParseCertificate([]byte(certificate)); err == nil {
		t.holder = pki.IdentityOf(cert)
	}
	return t
}

// watchedTLS looks at each handshake, since gRPC passes on nothing of one but an error's text.
type watchedTLS struct {
	credentials.TransportCredentials
	trust *trust
}

func (w watchedTLS) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := w.TransportCredentials.ClientHandshake(ctx, authority, raw)
	if failed, ok := errors.AsType[*tls.CertificateVerificationError](err); ok && len(failed.UnverifiedCertificates) > 1 {
		if _, unknown := errors.AsType[x509.UnknownAuthorityError](err); unknown {
			w.trust.other.Store(failed.UnverifiedCertificates[1])
		}
	}
	if secured, ok := info.(credentials.TLSInfo); ok && err == nil {
		w.trust.other.Store(nil)
		if slices.ContainsFunc(secured.State.PeerCertificates[1:], w.trust.replacedBy) {
			w.trust.outdated.Store(true)
		}
	}
	return conn, info, err
}

func (w watchedTLS) Clone() credentials.TransportCredentials {
	return watchedTLS{w.TransportCredentials.Clone(), w.trust}
}

func (t *trust) sameFleet(ca *x509.Certificate) bool {
	return t.newest != nil && pki.Fleet(ca) == pki.Fleet(t.newest)
}

func (t *trust) replacedBy(ca *x509.Certificate) bool {
	return t.sameFleet(ca) && pki.Generation(ca) > pki.Generation(t.newest)
}

// untrusted returns the CA that a server showed, if that may be why a call failed.
func (t *trust) untrusted(err error) *x509.Certificate {
	if status.Code(err) != codes.Unavailable || unfit(err) {
		return nil
	}
	return t.other.Load()
}

// explain says what happened if a call failed because the server has another CA of the same fleet. That is the word of a
// server which is not trusted, so it chooses a message, and never what to trust.
func (t *trust) explain(servers []string, err error) error {
	other := t.untrusted(err)
	if other == nil || !t.sameFleet(other) {
		return err
	}
	why := "the fleet's CA was replaced before these credentials were renewed; "
	if !t.replacedBy(other) {
		why = "it has gone back to before the fleet's CA was replaced, as after the restore of an old backup; restore a later one, or else "
	}
	advice := "have an admin run `lockstep user create " + t.holder.Name + " --replace`"
	switch {
	case t.holder.Role == pki.Node:
		advice = "give `lockstep-node install` a token from `lockstep token create --replace " + t.holder.Name + "`. The machine stays as it is"
	case t.holder.Name == string(pki.Admin):
		advice = "copy admin.yaml from a server's data directory again"
	}
	return callError{status.Convert(wire.OtherCA.Errorf("cannot trust the server at %s: %s%s", strings.Join(servers, ", "), why, advice))}
}
