package test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// heldRows returns the lines of `get nodes NAME` from its plan on, with their columns closed up.
func heldRows(n *rig.Machine) []string {
	_, text, _ := strings.Cut(n.Fleet.OK("get", "nodes", n.Name), "\nPlan")
	var rows []string
	for line := range strings.Lines(text) {
		if row := strings.Join(strings.Fields(line), " "); row != "" {
			rows = append(rows, row)
		}
	}
	return rows
}

func TestAHeldNodeShowsItsPlanAgainstItsDisk(t *testing.T) {
	t.Parallel()
	image := "registry.example/os@sha256:" + strings.Repeat("a", 64)
	f := rig.NewFleet(t)
	f.Apply(rig.Config("a", "kernelArguments: [nosmt]", "osImageURL: "+image, rig.Ignition(`
  storage: {files: [{path: /etc/same, contents: {source: "data:,same"}}, {path: /etc/app.conf, contents: {source: "data:,new-secret"}},
    {path: /etc/was-link, contents: {source: "data:,file"}}, {path: /etc/containers/policy.json, contents: {source: "data:,policy"}}]},
  systemd: {units: [{name: app.service, enabled: true, dropins: [{name: old.conf, contents: ""}]}]},
  passwd: {users: [{name: core, passwordHash: $6$hash-secret, sshAuthorizedKeys: [ssh-ed25519 key-secret]}, {name: ann}]}`)))
	f.Token = strings.TrimSpace(f.OK("token", "create", "--hold"))
	n := f.Machine("old")
	rig.Write(t, n.Root+"/etc/same", "same", 0o644)
	rig.Write(t, n.Root+"/etc/app.conf", "old-secret", 0o600)
	rig.Write(t, n.Root+"/etc/systemd/system/app.service.d/old.conf", "[Service]\n", 0o644)
	rig.Must(t, os.Symlink("same", n.Root+"/etc/was-link"))
	n.Start()
	n.Await(phase.Fetched)

	rows := heldRows(n)
	rig.Contains(t, strings.Join(rows, "\n"), "changed image "+image+" reboot no rule from ")
	rig.Equal(t, "the plan", slices.DeleteFunc(rows[2:], func(row string) bool { return strings.Contains(row, image) }), []string{
		"removed path /etc/systemd/system/app.service.d/old.conf reboot no rule file",
		"changed path /etc/app.conf reboot no rule contents, mode 0600 to 0644",
		"changed path /etc/was-link reboot no rule symlink to file",
		"changed unit app.service reboot no rule enabled",
		"created argument nosmt reboot no rule",
		"created path /etc/containers/policy.json reload files: /etc/containers/policy.json file",
		"changed user core write sshKeys keys, passwordHash",
		"created user ann write no rule",
		"created path /etc/containers write no rule directory",
		"created path /home/ann write no rule directory",
		"Actions:", "drain", "reboot",
	})
	one := f.OK("get", "nodes", "old", "-o", "json")
	rig.Contains(t, one, `"NODE_CHANGE_EFFECT_REMOVED"`, `"name": "/etc/app.conf"`)
	for _, secret := range []string{"secret", fmt.Sprintf("%x", sha256.Sum256([]byte("old-secret")))} {
		rig.Equal(t, secret+" is shown", strings.Contains(one, secret), false)
	}
	all := &pb.ListNodesResponse{}
	rig.Must(t, protojson.Unmarshal([]byte(f.OK("get", "nodes", "-o", "json")), all))
	rig.Equal(t, "a listing has the plan", all.GetNodes()[0].GetPlan() != nil, false)
	rig.Equal(t, "the machine's file", n.Read("/etc/app.conf"), "old-secret")

	f.OK("node", "unhold", "old")
	f.Settle()
	rig.Equal(t, "the config's file", n.Read("/etc/app.conf"), "new-secret")
	rig.Equal(t, "the plan of a node that is not held", heldRows(n), nil)
	f.OK("node", "hold", "old")
	rig.Equal(t, "the plan of one that is on its target", heldRows(n), []string{": nothing to change"})
}

func TestAHeldNodesPlanStaysTrue(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	rig.Write(t, n.Root+"/etc/b", "b", 0o644)
	f.OK("rollout", "pause", "worker")
	f.Apply(rig.Config("a", rig.Files("/etc/a", "a", "/etc/b", "b")))
	n.Await(phase.Fetched)
	rig.Equal(t, "a node that is not held keeps a plan", strings.Contains(n.Read("/var/lib/lockstep/journal.json"), "preview"), false)
	shows := func(want ...string) {
		t.Helper()
		rig.Eventually(t, "the plan has "+strings.Join(want, "; "), func() bool {
			rows := strings.Join(heldRows(n), "\n")
			return !slices.ContainsFunc(want, func(part string) bool { return !strings.Contains(rows, part) })
		})
	}
	f.OK("node", "hold", "n1")
	shows(": reboot for /etc/a\n", "created path /etc/a reboot no rule")

	blobs := func() int {
		entries, err := os.ReadDir(n.Root + "/var/lib/lockstep/blobs")
		rig.Must(t, err)
		return len(entries)
	}
	before := blobs()
	rig.Write(t, n.Root+"/etc/b", "edited", 0o644)
	shows("changed path /etc/b reboot no rule contents")
	rig.Equal(t, "blobs after an edit", blobs(), before)

	f.Apply(`apiVersion: operator.openshift.io/v1
kind: MachineConfiguration
metadata: {name: cluster}
spec: {nodeDisruptionPolicy: {files: [{path: /etc, actions: [{type: Restart, restart: {serviceName: app.service}}]}]}}
`)
	shows("changed path /etc/b restart files: /etc contents", "Actions:\nrestart app.service")
	rig.Equal(t, "the cost", n.Status().GetCost(), pb.Cost_COST_RESTART)

	// A node reports only what it has journalled, so with no write here there is none in etcd.
	journalled := func() time.Time {
		info, err := os.Stat(n.Root + "/var/lib/lockstep/journal.json")
		rig.Must(t, err)
		return info.ModTime()
	}
	last := journalled()
	rig.Write(t, n.Root+"/etc/b", "edited again", 0o644)
	rig.Steadily(t, "the same plan is not written again", func() bool { return journalled().Equal(last) })

	rig.Write(t, n.Root+"/etc/a/in-the-way", "", 0o644)
	shows("cannot take its target: /etc/a is a directory with something in it")
	n.Terminate(2 * time.Second)
	shows("as it was when the node went offline")
	rig.Must(t, os.RemoveAll(n.Root+"/etc/a"))
	rig.Write(t, n.Root+"/etc/a", "a", 0o644)
	rig.Write(t, n.Root+"/etc/b", "b", 0o644)
	n.Start()
	shows(": nothing differs")
	rig.Equal(t, "events", n.Phases(f.Pool("worker").GetTarget()), "Fetched")
}
