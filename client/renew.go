package client

import (
	"context"
	"errors"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// RenewalDue says whether a server has shown that the fleet's CA is being replaced, and that this client's credentials are
// of the old one. They stop working when that is finished.
func (c *Client) RenewalDue() bool { return c.router.trust.outdated.Load() }

// Renew returns cfg, which the client was made with, with a certificate of the fleet's current CA. The key, the role and the
// expiry stay. Save it first, and then make a call with it: only that tells the fleet that the user has renewed.
func (c *Client) Renew(ctx context.Context, cfg Config) (Config, error) {
	resp, err := c.admin.RenewUser(ctx, &pb.RenewUserRequest{})
	if err != nil {
		return Config{}, err
	}
	return cfg.renewed(resp.GetCertificate(), resp.GetCaCertificate())
}

// Renew returns cfg, which the session was opened with, with a certificate of the fleet's current CA. Call it when an
// assignment says so, save the result, and only then open a new session with it.
func (s *Session) Renew(ctx context.Context, cfg Config) (Config, error) {
	resp, err := s.call(ctx, &pb.SessionRequest{Message: &pb.SessionRequest_RenewalRequest{RenewalRequest: &pb.RenewalRequest{}}})
	if err != nil {
		return Config{}, err
	}
	return cfg.renewed(resp.GetRenewal().GetCertificate(), resp.GetRenewal().GetCaCertificate())
}

// Authorities returns the ids of the config's CAs, for a hello. An agent that sends them is told when to [Session.Renew].
func (c Config) Authorities() []string { return pki.ParseBundle([]byte(c.CA)).IDs() }

// renewed never takes back a CA that the config has dropped, though a server offers it after a restore.
func (c Config) renewed(certificate, bundle string) (Config, error) {
	cas := pki.ParseBundle([]byte(bundle))
	if before := pki.ParseBundle([]byte(c.CA)); len(before) > 0 {
		cas = cas.Since(before[0])
	}
	if cert, err := pki.ParseCertificate([]byte(certificate)); err != nil || cas.Issuer(cert) == nil {
		return Config{}, errors.New("the server answered with something other than a certificate and its CA")
	}
	c.CA, c.Certificate = string(cas.Encode()), certificate
	_, err := c.tls()
	return c, err
}
