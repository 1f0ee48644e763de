package client

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	"github.com/lockstep-fleet/lockstep/internal/wire"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const joinHeadStart = time.Second

// Join makes a machine a node of the fleet at cfg.Servers, and returns cfg with its credentials filled in.
//
// If cfg has no key, Join makes one. Store a key of your own first (PKCS #8 in PEM) if the call must be safe to repeat:
// the name is bound to the key, and only that key can join under it again. With the credentials of an earlier Join and no
// token, it renews the certificate, even an expired one. With those and a token, it trusts the CA that the token pins,
// if that is of the same fleet.
//
// Only errors with the code Unavailable, DeadlineExceeded or ResourceExhausted are worth retrying.
func Join(ctx context.Context, cfg Config, name, token string) (Config, error) {
	if cfg.Key == "" {
		_, text, err := pki.NewKey()
		if err != nil {
			return Config{}, err
		}
		cfg.Key = string(text)
	}
	key, err := pki.ParseKey([]byte(cfg.Key))
	if err != nil {
		return Config{}, fmt.Errorf("key: %w", err)
	}
	request, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	if err != nil {
		return Config{}, err
	}
	var config *trust
	renewal := token == "" && cfg.CA != ""
	if renewal {
		config, err = cfg.serverTLS()
	} else {
		config, err = pinnedTLS(token, pki.ParseBundle([]byte(cfg.CA)))
	}
	if err != nil {
		return Config{}, err
	}
	if err := checkServers(cfg.Servers); err != nil {
		return Config{}, err
	}
	// Joining is harmless to repeat with one key, so a slow server need not be given up before the next is asked.
	answers := make([]*pb.JoinResponse, len(cfg.Servers))
	winner, err := race(ctx, len(cfg.Servers), joinHeadStart, func(ctx context.Context, i int) error {
		conn, err := dial(cfg.Servers[i], config)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		answers[i], err = pb.NewNodeServiceClient(conn).Join(ctx, &pb.JoinRequest{Token: token, Name: name, CertificateRequest: request})
		return err
	})
	if other := config.untrusted(err); other != nil && !renewal {
		since := ""
		if pki.Generation(other) > 0 {
			since = ", perhaps since its CA was replaced"
		}
		err = status.Errorf(codes.Unauthenticated, "the join token is wrong for the server at %s, which has another CA%s; "+
			"check the address, or make a token for this fleet with `lockstep token create`", strings.Join(cfg.Servers, ", "), since)
	}
	if err != nil {
		return Config{}, config.explain(cfg.Servers, explain(cfg.Servers, err))
	}
	if !renewal {
		cfg.CA = "" // An admin's token may lead back to a CA that was dropped.
	}
	return cfg.renewed(answers[winner].GetCertificate(), answers[winner].GetCaCertificate())
}

// pinnedTLS trusts the CA that a token pins, which the server sends along. A machine that has CAs stays within their fleet.
func pinnedTLS(token string, own pki.Bundle) (*trust, error) {
	parsed, err := pki.ParseToken(token)
	if err != nil {
		return nil, err
	}
	t := &trust{}
	t.Config = &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: wire.Trusting(parsed.Authority()),
		// The usual check needs the CA beforehand. VerifyConnection makes it, with the CA that has the pin.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			chain := state.PeerCertificates
			for _, ca := range chain[1:] {
				if pki.Pin(ca) == parsed.Pin && (len(own) == 0 || pki.Fleet(ca) == pki.Fleet(own[0])) {
					roots := x509.NewCertPool()
					roots.AddCert(ca)
					_, err := chain[0].Verify(x509.VerifyOptions{Roots: roots, DNSName: pki.ServerName})
					return err
				}
			}
			t.other.Store(chain[len(chain)-1])
			return errors.New("the server's CA is not the one that the token pins")
		},
	}
	return t, nil
}
