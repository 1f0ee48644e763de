package store

import (
	"context"
	"crypto/x509"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/long"
)

func TestAClusterWithTLSAndAPasswordOpensWhileOneMemberIsDown(t *testing.T) {
	t.Parallel()
	cfg, _ := external{tls: true}.start(t)
	cfg.Endpoints = append([]string{"unixs://" + filepath.Join(t.TempDir(), "down")}, cfg.Endpoints...)
	s, err := Open(t.Context(), cfg)
	must(t, err)
	defer s.Close()
	lease, err := s.NewLease(t.Context(), "alive", time.Minute)
	must(t, err)
	_, err = lease.Lock(t.Context(), "leader")
	must(t, err)
	_, err = s.Usage(t.Context())
	must(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	s.Watch(ctx, "watched", func(update Update) error {
		if update.Reset {
			put(t, s, "watched", "")
		} else {
			cancel()
		}
		return nil
	})
	is(t, ctx.Err(), context.Canceled)
}

func TestAClusterThatRefusesSaysWhy(t *testing.T) {
	long.Test(t)
	t.Parallel()
	for says, spoil := range map[string]func(*Config){
		"authentication failed": func(cfg *Config) { cfg.Password = "wrong" },
		"unknown authority":     func(cfg *Config) { cfg.TLS.RootCAs = x509.NewCertPool() },
	} {
		t.Run(says, func(t *testing.T) {
			t.Parallel()
			cfg, _ := external{tls: true}.start(t)
			spoil(&cfg)
			if _, err := Open(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), says) {
				t.Errorf("got %v", err)
			}
		})
	}
}
