package rig

import (
	"net/url"
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/server/v3/embed"
)

// StartEtcd runs a real member on loopback, and returns its client URL.
func StartEtcd(t *testing.T) string {
	cfg := embed.NewConfig()
	cfg.Dir, cfg.LogLevel = filepath.Join(t.TempDir(), "etcd"), "fatal"
	address := url.URL{Scheme: "http", Host: FreeAddress(t)}
	cfg.ListenClientUrls, cfg.AdvertiseClientUrls, cfg.ListenPeerUrls = []url.URL{address}, []url.URL{address}, nil
	member, err := embed.StartEtcd(cfg)
	Must(t, err)
	t.Cleanup(member.Close)
	<-member.Server.ReadyNotify()
	return address.String()
}
