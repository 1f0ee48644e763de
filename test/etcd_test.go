package test

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestTwoServersOverOneEtcdAreOneControlPlane(t *testing.T) {
	long.Test(t)
	t.Parallel()
	etcd, key := rig.StartEtcd(t), filepath.Join(t.TempDir(), "seal.key")
	first := rig.NewFleet(t, "--etcd", etcd, "--seal-key", key)
	second := rig.NewFleet(t, "--etcd", etcd, "--seal-key", key)
	rig.Equal(t, "the CA", rig.Read(second.Path("data/ca.crt")), rig.Read(first.Path("data/ca.crt")))
	rig.Equal(t, "leaders", slices.Concat(first.Series("lockstep_leader"), second.Series("lockstep_leader")), []string{"lockstep_leader 1", "lockstep_leader 0"})

	nodes := []*rig.Machine{second.Machine("n1"), second.Machine("n2")}
	nodes[0].Args[2] = first.Address + "," + second.Address
	for _, n := range nodes {
		n.Shut("drain")
		n.Start()
		n.Await(phase.Done)
	}
	first.Apply(rig.Config("a", rig.Files("/etc/a", "a")))
	target := first.Pool("worker").GetTarget()
	rig.Equal(t, "the other server's answer, at once", second.Pool("worker").GetTarget(), target)
	rig.Eventually(t, "a node drains", func() bool { return len(second.HookLog()) == 1 })

	first.Server.Kill()
	nodes[0].Open("drain")
	nodes[1].Open("drain")
	second.Settle()
	for _, n := range nodes {
		rig.Equal(t, n.Name+"'s events", n.Phases(target), rig.WholeUpdate)
	}

	server := func(flags ...string) rig.Result {
		return rig.Execute(t, rig.Command(t, "lockstep", append([]string{"server", "--data-dir", t.TempDir(), "--listen", "127.0.0.1:0", "--etcd", etcd}, flags...)...))
	}
	rig.Execute(t, rig.Command(t, "lockstep", "server", "--data-dir", first.Path("data"), "--listen", "127.0.0.1:0")).Refused(t, "not in this etcd", "--etcd")
	server("--seal-key", key+".missing").Refused(t, "is missing", "copy it")
	rig.Equal(t, "a key made for a store that has one", rig.Read(key+".missing"), rig.Absent)
}
