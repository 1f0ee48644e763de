package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	"github.com/lockstep-fleet/lockstep/internal/wire"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

// catchUpWithin is how long a handshake or a call waits for the store on account of a rotation.
const catchUpWithin = time.Second

// loadAuthorities gives a new store a CA, and makes sure that the data directory goes with the store.
func (s *server) loadAuthorities(ctx context.Context) error {
	known := s.knownCA()
	err := s.state.Sync(ctx)
	if err == nil {
		err = s.state.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
			if len(f.Authorities.All) > 0 {
				return nil
			} else if known != nil {
				return s.otherFleet()
			}
			certificate, key, err := pki.NewAuthority(tx.Now)
			if err != nil {
				return err
			}
			rec, err := fleet.FirstAuthorities(certificate, key)
			tx.PutAuthorities(rec)
			return err
		})
	}
	if err != nil || known == nil {
		return err
	}
	switch last, stored := pki.ParseBundle(known), s.state.Authorities().Current().Certificate; {
	case len(last) == 0 || pki.Fleet(last[0]) != pki.Fleet(stored):
		return s.otherFleet()
	case pki.Generation(last[0]) > pki.Generation(stored):
		return fmt.Errorf("etcd has gone back to before the fleet's CA was replaced, %s; to go on all the same, remove %s", oldCA, s.path("ca.crt"))
	}
	return nil
}

const oldCA = "and the nodes no longer trust the old CA: each would need a token from `lockstep token create --replace`. " +
	"Restore a backup from after `lockstep ca rotate`"

// checkLabel refuses a backup that does not go with the data directory.
func (s *server) checkLabel(label string) error {
	last := pki.ParseBundle(s.knownCA())
	if len(last) == 0 {
		return nil
	}
	switch owner, generation := pki.ParseLabel(label); {
	case owner != pki.Fleet(last[0]):
		return fmt.Errorf("%s belongs to another fleet than the backup, as it does if a server was started on it after a loss; "+
			"to restore this one all the same, use a data directory with no ca.crt", s.cfg.DataDir)
	case generation < pki.Generation(last[0]):
		return fmt.Errorf("the backup is from before the fleet's CA was replaced, %s, or leave out --restore if the store is whole; "+
			"to restore this one all the same, use a data directory with no ca.crt", oldCA)
	}
	return nil
}

// noteFollowed tells a rotation that the data directory has the credentials of a CA. The next call tries again.
func (s *server) noteFollowed(ctx context.Context, authority string) {
	s.noteForRotation(ctx, func(_ *fleet.Fleet, tx *state.Tx) { tx.NoteServer(s.id, authority) })
}

// noteCredentials tells a rotation which CA a user has called with. Their next call tries again.
func (s *server) noteCredentials(ctx context.Context, user pki.Identity) {
	s.noteForRotation(ctx, func(f *fleet.Fleet, tx *state.Tx) { tx.NoteUser(user, f.Authorities.Issuer(user.Certificate)) })
}

// noteForRotation costs etcd nothing unless there is something to write.
func (s *server) noteForRotation(ctx context.Context, note func(*fleet.Fleet, *state.Tx)) {
	ctx, cancel := context.WithTimeout(ctx, 5*catchUpWithin)
	defer cancel()
	for err := store.ErrConflict; errors.Is(err, store.ErrConflict); {
		_, err = s.state.Try(ctx, func(f *fleet.Fleet, tx *state.Tx) error { note(f, tx); return nil })
	}
}

// authoritiesFor returns the fleet's CAs. A client that names an unknown CA may have heard of a rotation before this server.
func (s *server) authoritiesFor(hello *tls.ClientHelloInfo) fleet.Authorities {
	a := s.state.Authorities()
	if hello == nil || !slices.ContainsFunc(wire.Trusted(hello.SupportedProtos), func(id string) bool { return !a.Has(id) }) {
		return a
	}
	if s.store.Reachable() == nil {
		ctx, cancel := context.WithTimeout(hello.Context(), catchUpWithin)
		defer cancel()
		_ = s.state.Sync(ctx) // Without it, the client is shown a CA that it does not trust, and tries again.
	}
	return s.state.Authorities()
}

// tlsConfig verifies a client certificate if there is one. Which calls may go without is for identity.Identify to say. That
// also checks the dates, since a handshake that fails tells the client nothing of why. The hello may be nil.
func tlsConfig(authorities func(*tls.ClientHelloInfo) fleet.Authorities, hosts []string) *tls.Config {
	own := &serverCertificates{hosts: hosts}
	config := &tls.Config{
		MinVersion: tls.VersionTLS13, ClientAuth: tls.RequestClientCert,
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 {
				return nil
			}
			issuer := authorities(nil).Issuer(state.PeerCertificates[0])
			if issuer == nil {
				return errors.New("the client certificate is not of a CA that this fleet trusts")
			}
			return issuer.VerifyClient(state.PeerCertificates[0])
		},
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return own.choose(authorities(hello), wire.Trusted(hello.SupportedProtos))
		},
	}
	// A ticket from before a change of the CAs gets a full handshake. Only in that does a client see which CA the server has.
	config.WrapSession = func(conn tls.ConnectionState, session *tls.SessionState) ([]byte, error) {
		session.Extra = [][]byte{[]byte(ids(authorities(nil)))}
		return config.EncryptTicket(conn, session)
	}
	config.UnwrapSession = func(ticket []byte, conn tls.ConnectionState) (*tls.SessionState, error) {
		session, err := config.DecryptTicket(ticket, conn)
		if session == nil || len(session.Extra) != 1 || string(session.Extra[0]) != ids(authorities(nil)) {
			return nil, err
		}
		return session, nil
	}
	return config
}

func ids(a fleet.Authorities) string { return a.Oldest().ID + a.Current().ID }

// serverCertificates keeps one certificate of each of the fleet's CAs.
type serverCertificates struct {
	hosts []string

	mu sync.Mutex
	// issued is by the id of the CA. It is emptied when the fleet's CAs are no longer those that issuedFor names.
	issued    map[string]*tls.Certificate
	issuedFor string
}

// choose returns a certificate of the new CA to a client that says that it trusts it, and to all others one of the old CA.
func (c *serverCertificates) choose(a fleet.Authorities, trusted []string) (*tls.Certificate, error) {
	ca := a.Oldest()
	if slices.Contains(trusted, a.Current().ID) {
		ca = a.Current()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.issuedFor != ids(a) {
		c.issued, c.issuedFor = map[string]*tls.Certificate{}, ids(a)
	}
	if cert := c.issued[ca.ID]; cert != nil && !pki.Due(cert.Leaf, time.Now()) {
		return cert, nil
	}
	cert, err := ca.IssueServer(c.hosts, time.Now())
	if err != nil {
		return nil, err
	}
	if ca.ID != a.Current().ID { // By this a client knows that it has yet to renew.
		cert.Certificate = append(cert.Certificate, a.Current().Certificate.Raw)
	}
	c.issued[ca.ID] = cert
	return cert, nil
}
