package test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestFactsAreShownAndSearched(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	rig.Write(t, f.Path("n1/etc/os-release"), "ID=debian\nVERSION_ID=\"12\"\n", 0o644)
	nodes := f.Join(2)
	rig.Equal(t, "the facts", nodes[0].Status().GetFacts(), map[string]string{
		"os": "debian", "os_version": "12", "kernel": "6.12.0-sandbox", "arch": "x86_64", "hostname": "n1", "address": "192.0.2.1",
		"cpus": "2", "memory_mib": "4096", "reboot_required": "false",
	})
	viewer := f.User("oncall", "viewer")
	rig.Contains(t, f.As(viewer, "get", "nodes", "-o", "wide").Stdout, "KERNEL", "debian 12", "192.0.2.1")
	rig.Contains(t, f.OK("get", "nodes", "n1"), "os_version=12")
	rig.Contains(t, f.OK("get", "nodes", "-o", "json"), `"memory_mib": "4096"`)

	f.OK("node", "label", "n2", "rack=b", "os=debian")
	for selector, want := range map[string]string{"os=debian": "n1\nn2\n", "fact:os=debian": "n1\n", "rack in (a,b),cpus>1": "n2\n", "rack=c": ""} {
		rig.Equal(t, selector, f.OK("get", "nodes", "-l", selector, "-o", "name"), want)
	}
	f.Run("get", "nodes", "n1", "-l", "rack").Refused(t, "does not match")
	rig.Equal(t, "the exit code for an empty selector", f.Run("get", "nodes", "-l", "").Code, 2)

	watch := rig.NewProcess(t, f.Path("watch.log"), "lockstep", "get", "nodes", "-w", "-l", "reboot_required=false", "--config", viewer)
	watch.Start()
	watch.AwaitLog("n2")
	rig.Write(t, filepath.Join(nodes[1].Root, "run/reboot-required"), "", 0o644)
	watch.AwaitLog("Removed")
	rig.Equal(t, "who needs a reboot", f.OK("get", "nodes", "-l", "reboot_required=true", "-o", "name"), "n2\n")
}

func TestFactsAreBoundedWrittenOnceAndGoWithTheMachine(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	f.Apply(rig.Pool("infra"))
	a := newAgent(t, f, "a", f.Token)
	a.hello.Facts = map[string]string{"hostname": "a\nroot \x1b[2J", "kernel": strings.Repeat("k", 1000), "node-role.kubernetes.io/infra": "x"}
	for i := range 100 {
		a.hello.Facts[fmt.Sprint("z", i)] = "x"
	}
	a.connect()
	a.settle()
	facts := a.Status().GetFacts()
	rig.Equal(t, "the hostname", facts["hostname"], `"a\nroot \x1b[2J"`)
	rig.Equal(t, "the count, the kernel's length and the pool", fmt.Sprint(len(facts), len(facts["kernel"]), " ", a.Status().GetPool()), "32 255 worker")

	send := func(os string) { rig.Must(t, a.session.SendFacts(t.Context(), map[string]string{"os": os})) }
	send("debian")
	rig.Equal(t, "the facts", a.Status().GetFacts(), map[string]string{"os": "debian"})
	rig.Eventually(t, "the same facts write nothing", func() bool { // The leader may still be noting the rollout.
		before := gauge(t, f, "lockstep_store_revision", "")
		send("debian")
		return gauge(t, f, "lockstep_store_revision", "") == before
	})

	b := newAgent(t, f, "a", strings.TrimSpace(f.OK("token", "create", "--replace", "a")))
	rig.Equal(t, "the facts once it is replaced", len(b.Status().GetFacts()), 0)
	b.hello.Facts = map[string]string{"os": "fedora"}
	b.connect()
	rig.Equal(t, "the new machine's facts", b.Status().GetFacts(), b.hello.GetFacts())
	f.OK("node", "delete", "a")
	_, err := client.Join(t.Context(), client.Config{Servers: []string{f.Address}}, "a", strings.TrimSpace(f.OK("token", "create")))
	rig.Must(t, err)
	rig.Equal(t, "the facts once it is deleted", len(b.Status().GetFacts()), 0)
}
