package test

import (
	"net/url"
	"path/filepath"
	"slices"
	"testing"

	"go.etcd.io/etcd/server/v3/embed"

	"github.com/lockstep-fleet/lockstep/internal/phase"
)

// startEtcd runs a real member on loopback, and returns its client URL.
func startEtcd(t *testing.T) string {
	cfg := embed.NewConfig()
	cfg.Dir, cfg.LogLevel = filepath.Join(t.TempDir(), "etcd"), "fatal"
	address := url.URL{Scheme: "http", Host: freeAddress(t)}
	cfg.ListenClientUrls, cfg.AdvertiseClientUrls, cfg.ListenPeerUrls = []url.URL{address}, []url.URL{address}, nil
	member, err := embed.StartEtcd(cfg)
	must(t, err)
	t.Cleanup(member.Close)
	<-member.Server.ReadyNotify()
	return address.String()
}

func TestTwoServersOverOneEtcdAreOneControlPlane(t *testing.T) {
	t.Parallel()
	etcd, key := startEtcd(t), filepath.Join(t.TempDir(), "seal.key")
	first := newFleet(t, "--etcd", etcd, "--seal-key", key)
	second := newFleet(t, "--etcd", etcd, "--seal-key", key)
	equal(t, "the CA", read(second.path("data/ca.crt")), read(first.path("data/ca.crt")))
	equal(t, "leaders", slices.Concat(first.series("lockstep_leader"), second.series("lockstep_leader")), []string{"lockstep_leader 1", "lockstep_leader 0"})

	nodes := []*machine{second.machine("n1"), second.machine("n2")}
	nodes[0].args[2] = first.address + "," + second.address
	for _, n := range nodes {
		n.shut("drain")
		n.start()
		n.await(phase.Done)
	}
	first.apply(config("a", files("/etc/a", "a")))
	target := first.pool("worker").GetTarget()
	equal(t, "the other server's answer, at once", second.pool("worker").GetTarget(), target)
	eventually(t, "a node drains", func() bool { return len(second.hookLog()) == 1 })

	first.server.kill()
	nodes[0].open("drain")
	nodes[1].open("drain")
	second.settle()
	for _, n := range nodes {
		equal(t, n.name+"'s events", n.phases(target), wholeUpdate)
	}

	server := func(flags ...string) result {
		return execute(t, command(t, "lockstep", append([]string{"server", "--data-dir", t.TempDir(), "--listen", "127.0.0.1:0", "--etcd", etcd}, flags...)...))
	}
	execute(t, command(t, "lockstep", "server", "--data-dir", first.path("data"), "--listen", "127.0.0.1:0")).refused(t, "not in this etcd", "--etcd")
	server("--seal-key", key+".missing").refused(t, "is missing", "copy it")
	equal(t, "a key made for a store that has one", read(key+".missing"), absent)
}
