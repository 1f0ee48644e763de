package store

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/embed"
)

// guardedEtcd starts a member with TLS and a password, and returns a config for it.
func guardedEtcd(t *testing.T) Config {
	c := embed.NewConfig()
	c.Dir, c.LogLevel, c.ClientAutoTLS, c.SelfSignedCertValidity, c.BcryptCost = filepath.Join(t.TempDir(), "etcd"), "fatal", true, 1, 4
	c.ListenClientUrls, c.ListenPeerUrls = []url.URL{{Scheme: "https", Host: "127.0.0.1:0"}}, nil
	member, err := embed.StartEtcd(c)
	must(t, err)
	t.Cleanup(member.Close)
	<-member.Server.ReadyNotify()
	_, err = member.Server.UserAdd(t.Context(), &etcdserverpb.AuthUserAddRequest{Name: "root", Password: "right"})
	must(t, err)
	_, err = member.Server.UserGrantRole(t.Context(), &etcdserverpb.AuthUserGrantRoleRequest{User: "root", Role: "root"})
	must(t, err)
	_, err = member.Server.AuthEnable(t.Context(), &etcdserverpb.AuthEnableRequest{})
	must(t, err)
	certificate, err := os.ReadFile(filepath.Join(c.Dir, "fixtures/client/cert.pem"))
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)
	return Config{
		Endpoints: []string{"https://" + member.Clients[0].Addr().String()}, TLS: &tls.Config{RootCAs: roots},
		Username: "root", Password: "right", SealKeyFile: filepath.Join(t.TempDir(), "seal.key"), Format: 1,
	}
}

func TestAClusterWithTLSAndAPasswordOpensWhileOneMemberIsDown(t *testing.T) {
	t.Parallel()
	cfg := guardedEtcd(t)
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
	t.Parallel()
	for says, spoil := range map[string]func(*Config){
		"authentication failed": func(cfg *Config) { cfg.Password = "wrong" },
		"unknown authority":     func(cfg *Config) { cfg.TLS.RootCAs = x509.NewCertPool() },
	} {
		t.Run(says, func(t *testing.T) {
			t.Parallel()
			cfg := guardedEtcd(t)
			spoil(&cfg)
			if _, err := Open(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), says) {
				t.Errorf("got %v", err)
			}
		})
	}
}
