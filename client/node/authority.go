package node

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/pki"
)

// renew gets and saves new credentials over a session.
func (id *identity) renew(ctx context.Context, session *client.Session) error {
	id.mu.Lock()
	old := id.config()
	id.mu.Unlock()
	cfg, err := session.Renew(ctx, old)
	if err != nil {
		return err
	}
	id.mu.Lock()
	defer id.mu.Unlock()
	return id.adopt(cfg, "")
}

// adopt saves a certificate and its CAs in one write. Other CAs are used only once they are on disk: the fleet drops the
// old CA when every node has shown the new one, and a node that then restarted with the old one would be lost.
func (id *identity) adopt(cfg client.Config, token string) error {
	ca, certificate, lastToken := id.CA, id.Certificate, id.TokenID
	id.CA, id.Certificate, id.TokenID = cfg.CA, cfg.Certificate, cmp.Or(tokenID(token), id.TokenID)
	if err := id.save(); err != nil {
		if ca != cfg.CA {
			id.CA, id.Certificate, id.TokenID = ca, certificate, lastToken
		}
		return err
	}
	id.log.Info("got a certificate", "node", id.Name, "authorities", cfg.Authorities())
	return nil
}

// regainTrust is for a server that has another CA of this fleet than the one of the node's certificate. It returns why there
// is no session, which after a success is only that the next has yet to be opened.
func (id *identity) regainTrust(ctx context.Context, mismatch error) error {
	renewed := errors.New("the server has another CA of this fleet, and the node now has a certificate of that")
	// During a rotation the node trusts the old CA too, which is all that a backup from before has.
	if len(id.config().Authorities()) > 1 && id.certify(ctx, "") == nil {
		return renewed
	}
	if !id.tokenIsNew() {
		return mismatch
	}
	if err := id.certify(ctx, id.token); err != nil {
		return fmt.Errorf("%w. The token that it has does not help: %w", mismatch, err)
	}
	return renewed
}

// tokenIsForeign says whether the daemon's token pins a CA that the node has never had, as far as it can tell.
func (id *identity) tokenIsForeign() bool {
	token, err := pki.ParseToken(id.token)
	return err == nil && !slices.ContainsFunc(pki.ParseBundle([]byte(id.CA)), func(ca *x509.Certificate) bool {
		return token.Pin == pki.Pin(ca) || token.Pin == pki.Fleet(ca)
	})
}
