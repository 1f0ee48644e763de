package test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/version"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// releases has a folder for each release, with what it stored. Nothing in one is ever changed. The keys in them are for these tests alone.
const releases = "testdata/releases"

var keepRelease = flag.String("keep-release", "", "write what this build stores to a new folder of this name in "+releases)

// lasting are the commands whose answers do not depend on the time, or on who is connected.
var lasting = [][]string{
	{"rollout", "history"}, {"get", "configs", "a"}, {"get", "rendered", "worker"}, {"get", "events"}, {"token", "list"}, {"user", "list"}, {"audit"},
}

// restoreChanges has, by command, the field that a restore is meant to change: it voids tokens and suspends users.
var restoreChanges = map[string]string{"token": `"revokedBy"`, "user": `"suspended": false`}

func answerFile(dir string, command []string) string {
	return filepath.Join(dir, strings.Join(command, "-")+".json")
}

// The fleet in each folder is in mid-rollout. Its node n1 has replaced a file of its own, is staged for the second version of
// that, and waits in its pre-reboot hook.
func TestKeepThisRelease(t *testing.T) {
	if *keepRelease == "" {
		t.Skip("it runs only with -keep-release")
	}
	dir := filepath.Join(releases, *keepRelease)
	rig.Must(t, os.MkdirAll(releases, 0o755))
	rig.Must(t, os.Mkdir(dir, 0o755))
	f := rig.NewFleet(t)
	apply := func(documents ...string) {
		_, err := f.API.Apply(t.Context(), &pb.ApplyRequest{Owner: "git", Manifests: []*pb.Manifest{{Name: "fleet.yaml", Text: strings.Join(documents, "---\n")}}})
		rig.Must(t, err)
	}
	config := func(v string) string {
		return rig.Config("a", "kernelArguments: [v="+v+"]", rig.Ignition(`storage: {files: [{path: /etc/version, contents: {source: "data:,`+v+`"}}]}, `+
			`systemd: {units: [{name: a.service, enabled: true, contents: "[Service]\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\n"}]}, `+
			`passwd: {users: [{name: core, passwordHash: "$6$salt$`+v+`"}]}`))
	}
	apply(config("1"), rig.Pool("infra", "maxUnavailable: 10%", "rollout: {steps: [{nodes: 1, soak: 10m, approve: true}]}"))
	m := f.Machine("n1")
	rig.Write(t, filepath.Join(m.Root, "etc/version"), "original", 0o640)
	m.Start()
	m.Await(phase.Done)
	f.Agent("deleted", f.Token)
	f.OK("node", "delete", "deleted")
	f.Agent("held", strings.TrimSpace(f.OK("token", "create", "--hold", "--ttl", "150000h")))
	viewer := f.User("oncall", "viewer", "--ttl", "150000h")
	f.User("gone", "admin")
	f.OK("user", "revoke", "gone")
	f.OK("rollout", "pause", "infra")
	m.Shut("pre-reboot")
	apply(config("2"))
	m.Await(phase.Staged)
	rig.Eventually(t, "the node has its receipt", func() bool { return strings.Count(strings.Join(f.HookLog(), " "), "pre-reboot") == 2 })
	m.Terminate(rig.Patience)
	f.OK("backup", filepath.Join(dir, "backup"))
	for _, command := range lasting {
		rig.Write(t, answerFile(dir, command), f.OK(append(command, "-o", "json")...), 0o644)
	}
	f.Server.Terminate(rig.Patience)
	rig.Write(t, filepath.Join(dir, "viewer.yaml"), rig.Read(viewer), 0o644)
	run(t, "tar", "--owner=0", "--group=0", "--sparse", "-czf", filepath.Join(dir, "store.tar.gz"), "-C", f.Dir, "data")
	run(t, "tar", "--owner=0", "--group=0", "-czf", filepath.Join(dir, "node.tar.gz"), "-C", f.Dir, "n1")
	run(t, "buf", "build", "..", "--exclude-source-info", "-o", filepath.Join(dir, "api.binpb"))
}

func run(t *testing.T, name string, args ...string) {
	t.Helper()
	if out, err := exec.Command(name, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", name, err, out)
	}
}

func TestWhatEachReleaseStoredOpensWhole(t *testing.T) {
	long.Test(t)
	t.Parallel()
	folders, err := os.ReadDir(releases)
	rig.Must(t, err)
	for _, folder := range folders {
		for _, from := range []string{"store", "backup", "resealed"} {
			t.Run(folder.Name()+"/"+from, func(t *testing.T) {
				t.Parallel()
				openRelease(t, filepath.Join(releases, folder.Name()), from)
			})
		}
	}
}

func openRelease(t *testing.T, dir, from string) {
	f, fromBackup := rig.NewFleet(t), from == "backup"
	loseDisk(t, f)
	for _, archive := range []string{"store.tar.gz", "node.tar.gz"} {
		run(t, "tar", "--no-same-owner", "-xpzf", filepath.Join(dir, archive), "-C", f.Dir)
	}
	rig.Must(t, os.Remove(f.Path("data/admin.yaml")))
	if fromBackup {
		rig.Must(t, os.Rename(f.Path("data"), f.Path("lost")))
		f.Server.Args = append(f.Server.Args, "--restore", filepath.Join(dir, "backup"), "--seal-key", f.Path("lost/seal.key"))
	} else if from == "resealed" {
		f.Server.Args = append(f.Server.Args, "--new-seal-key", newSealKey(t, f))
	}
	f.Server.Start()
	f.Connect()

	// Later releases may say more, but all that was said then.
	for _, command := range lasting {
		now := strings.Split(f.OK(append(command, "-o", "json")...), "\n")
		for line := range strings.Lines(rig.Read(answerFile(dir, command))) {
			i := slices.IndexFunc(now, func(other string) bool { return strings.Trim(other, " ,") == strings.Trim(line, " ,\n") })
			if field, changes := restoreChanges[command[0]]; i < 0 && fromBackup && changes && strings.Contains(line, field) {
				continue
			} else if i < 0 {
				t.Fatalf("lockstep %s no longer says %s", strings.Join(command, " "), line)
			}
			now = now[i+1:]
		}
	}
	infra := f.Pool("infra")
	rig.Contains(t, infra.String(), "paused by admin")
	rig.Equal(t, "the pool's soak", infra.GetSpec().GetRollout().GetSteps()[0].GetSoak().GetSeconds(), 600)
	rig.Equal(t, "who holds a node", f.Node("held").Status().GetHeldBy(), "admin")
	rig.Equal(t, "the slot's pool", f.Node("n1").Status().GetSlotPool(), "worker")
	viewer := loadConfig(t, filepath.Join(dir, "viewer.yaml"))
	if fromBackup {
		rig.Contains(t, f.OK("user", "list", "-o", "json"), `"suspended": true`)
		f.OK("user", "enable", "oncall")
	}
	rig.Must(t, callEmpty(t, dialAs(t, f.Address, viewer.CA, viewer), pb.AdminService_ListPools_FullMethodName))

	m := f.Machine("n1")
	m.Start()
	m.Await(phase.Done)
	rig.Equal(t, "the attempt that was open", m.Phases(f.Pool("worker").GetTarget()), rig.WholeUpdate)
	rig.Equal(t, "the file", m.Read("/etc/version"), "2")
	f.OK("rollout", "resume", "worker")
	f.OK("rollout", "undo", "--wait")
	rig.Equal(t, "the file of the earlier revision", m.Read("/etc/version"), "1")
	f.OK("delete", "config", "a")
	f.Settle()
	rig.Equal(t, "the machine's own file", m.Read("/etc/version"), "original")

	current := rotate(t, f)
	rig.Eventually(t, "the node renews", func() bool { return !strings.Contains(f.OK("ca", "status"), " n1 ") })
	f.OK("ca", "finish", "--force")
	awaitTrust(t, m, current)
}

func TestAServerServesEveryProtocolLevel(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	f.Apply(versioned("1"))
	// A daemon of a later release is served too, as it is while the servers are being upgraded.
	for level := int32(1); level <= version.ProtocolLevel+1; level++ {
		name, daemon := fmt.Sprint("level-", level), fmt.Sprintf("0.%d.0", level)
		cfg, first := f.Agent(name, f.Token)
		first.Close()
		stream, err := pb.NewNodeServiceClient(dialAs(t, f.Address, cfg.CA, cfg)).Session(t.Context())
		rig.Must(t, err)
		var assigned *pb.Assignment
		await := func(what string, holds func(*pb.SessionResponse) bool) {
			for {
				resp, err := stream.Recv()
				rig.Must(t, err)
				if resp.GetRefusal() != nil {
					t.Fatalf("level %d: %s: %v", level, what, resp)
				} else if resp.GetAssignment() != nil {
					assigned = resp.GetAssignment()
				}
				if holds(resp) {
					return
				}
			}
		}
		// These are all the fields that level 1 asks of a node. Add none.
		rig.Must(t, stream.Send(&pb.SessionRequest{Id: 1, Message: &pb.SessionRequest_Hello{Hello: &pb.Hello{ProtocolLevel: level, Version: daemon}}}))
		await("the hello", func(resp *pb.SessionResponse) bool { return resp.GetId() == 1 })
		for p := phase.Fetched; p <= phase.Done; p++ {
			if p == phase.Granted {
				if assigned.GetGrant() == nil {
					await("the grant", func(*pb.SessionResponse) bool { return assigned.GetGrant() != nil })
				}
				continue
			}
			ack := &pb.Acknowledgement{Attempt: name, Phase: p, Target: assigned.GetTarget(), Cost: pb.Cost_COST_REBOOT}
			rig.Must(t, stream.Send(&pb.SessionRequest{Id: 2, Message: &pb.SessionRequest_Acknowledgement{Acknowledgement: ack}}))
			await(phase.Name(p), func(resp *pb.SessionResponse) bool { return resp.GetReceipt() != nil })
		}
		rig.Contains(t, f.OK("get", "nodes", name, "-o", "wide"), "Updated", "VERSION", daemon)
	}
}
