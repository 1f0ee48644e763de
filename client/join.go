package client

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const joinHeadStart = time.Second

// Join makes a machine a node of the fleet at cfg.Servers, and returns cfg with its credentials filled in.
//
// If cfg has no key, Join makes one. Store a key of your own first (PKCS #8 in PEM) if the call must be safe to repeat:
// the name is bound to the key, and only that key can join under it again. With the credentials of an earlier Join and no
// token, it renews the certificate, even an expired one.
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
	var config *tls.Config
	var stranger atomic.Bool
	if token == "" && cfg.CA != "" {
		config, err = cfg.serverTLS()
	} else {
		config, err = pinnedTLS(token, &stranger)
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
	if status.Code(err) == codes.Unavailable && !unfit(err) && stranger.Load() {
		err = status.Errorf(codes.Unauthenticated, "the join token is wrong for the server at %s, which has another CA; "+
			"check the address, or make a token for this fleet with `lockstep token create`", strings.Join(cfg.Servers, ", "))
	}
	if err != nil {
		return Config{}, explain(cfg.Servers, err)
	}
	cfg.CA, cfg.Certificate = answers[winner].GetCaCertificate(), answers[winner].GetCertificate()
	return cfg, nil
}

// pinnedTLS trusts the CA that a token pins, which the server sends along. It sets stranger on meeting any other.
func pinnedTLS(token string, stranger *atomic.Bool) (*tls.Config, error) {
	parsed, err := pki.ParseToken(token)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		// The usual check needs the CA beforehand. VerifyConnection makes it, with the CA that has the pin.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			for _, ca := range state.PeerCertificates[1:] {
				if pki.Pin(ca) == parsed.Pin {
					roots := x509.NewCertPool()
					roots.AddCert(ca)
					_, err := state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: roots, DNSName: pki.ServerName})
					return err
				}
			}
			stranger.Store(true)
			return errors.New("the server's CA is not the one that the token pins")
		},
	}, nil
}
