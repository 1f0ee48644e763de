package test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestAFleetTakesAConfigOneNodeAtATime(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	nodes := f.Join(3)
	const chrony = "pool time.example iburst\nrtcsync\n"
	f.Roll(rig.Config("chrony", rig.Files("/etc/chrony.conf", chrony)))

	target := f.Pool("worker").GetTarget()
	for _, n := range nodes {
		rig.Equal(t, n.Name+"'s file", n.Read("/etc/chrony.conf"), chrony)
		rig.Equal(t, n.Name+"'s events", n.Phases(target), rig.WholeUpdate)
	}
	log := f.HookLog()
	rig.Equal(t, "hooks run", len(log), 9)
	for i := 0; i < len(log); i += 3 {
		name, _, _ := strings.Cut(log[i], " ")
		rig.Equal(t, "one node's turn", log[i:i+3], []string{name + " drain", name + " pre-reboot", name + " undrain"})
	}

	// These names are what scripts rely on, zero values included.
	var listed struct{ Pools, Nodes, Events []map[string]json.RawMessage }
	for _, kind := range []string{"pools", "nodes", "events"} {
		rig.Must(t, json.Unmarshal([]byte(f.OK("get", kind, "-o", "json")), &listed))
	}
	for fields, object := range map[string]map[string]json.RawMessage{
		"name target current nodeCount updatedCount updatingCount failedCount conditions": listed.Pools[0],
		"name pool labels current target phase message connected drifted":                 listed.Nodes[0],
		"node phase config time message":                                                  listed.Events[0],
	} {
		for field := range strings.FieldsSeq(fields) {
			rig.Equal(t, "has "+field, object[field] != nil, true)
		}
	}
	rig.Equal(t, "updatedCount", string(listed.Pools[1]["updatedCount"]), "3")

	f.OK("delete", "config", "chrony", "--wait")
	for _, n := range nodes {
		rig.Equal(t, n.Name+"'s file", n.Read("/etc/chrony.conf"), rig.Absent)
	}
}

func TestARefusedApplyChangesNothing(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	f.Apply(rig.Config("10-dir", rig.Files("/etc/app/conf", "x")))
	before := f.OK("rollout", "history", "-o", "json") + f.OK("get", "configs", "-o", "json") + f.OK("get", "pools", "-o", "json")

	good := rig.Config("20-good", rig.Files("/etc/good", "x"))
	for name, c := range map[string]struct {
		document string
		says     []string
	}{
		"invalid":      {rig.Config("30-bad", rig.Files("etc/relative", "x")), []string{"input.yaml:13", "spec.config.storage.files[0].path"}},
		"unrenderable": {rig.Config("30-bad", rig.Files("/etc/app/conf/below", "x")), []string{"input.yaml:13", "files[0].path", "10-dir", "pool worker"}},
		"tag":          {rig.Config("30-bad", "osImageURL: registry.example/os:latest"), []string{"input.yaml:13", "spec.osImageURL", "skopeo inspect"}},
		"unknown pool": {rig.Pool("worker", "rollout: {after: [none]}"), []string{"input.yaml:14", "spec.rollout.after[0]"}},
	} {
		t.Log(name)
		f.Run("apply", "-f", f.File(good, c.document)).Refused(t, c.says...)
	}
	f.Apply(rig.Config("10-dir", rig.Files("/etc/app/conf", "x")))
	rig.Equal(t, "the store", f.OK("rollout", "history", "-o", "json")+f.OK("get", "configs", "-o", "json")+f.OK("get", "pools", "-o", "json"), before)
}

func TestPauseStopsGrantsButLetsAGrantedNodeFinish(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	nodes := f.Join(2)
	first, second := nodes[0], nodes[1]
	f.OK("rollout", "pause", "worker")
	f.Apply(rig.Config("a", rig.Files("/etc/a", "a")))
	first.Await(phase.Fetched)
	second.Await(phase.Fetched)
	rig.Equal(t, "conditions", f.Conditions(), "Updating:Paused Held:Paused")

	first.Shut("drain")
	f.OK("rollout", "resume", "worker")
	first.AwaitHook("drain")
	f.OK("rollout", "pause", "worker")
	f.Apply(rig.Pool("worker", "paused: false"))
	first.Open("drain")
	first.Await(phase.Done)
	rig.Steadily(t, "the second node waits", func() bool { return second.Status().GetPhase() == phase.Fetched })
	rig.Equal(t, "its message", second.Status().GetMessage(), "waiting: the pool is paused")
	f.OK("rollout", "resume", "worker")
	f.Settle()
}

func TestANewTargetIsTakenAtOnceBeforeTheSwitchAndAfterItLater(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	n.Shut("drain")
	f.Apply(rig.Config("a", rig.Files("/etc/a", "one")))
	one := f.Pool("worker").GetTarget()
	n.AwaitHook("drain")

	n.Hook("health", "gate", fmt.Sprintf(`while [ -e "$LOCKSTEP_ROOT/etc/a" ] && [ -e %s ]; do sleep 0.02; done`, n.Gate("health")))
	n.Shut("health")
	f.Apply(rig.Config("a", rig.Files("/etc/a", "two")))
	two := f.Pool("worker").GetTarget()
	rig.Eventually(t, "the first attempt ends", func() bool { return n.Phases(one) == "Fetched Granted Abandoned" })
	rig.Equal(t, "hooks", f.HookLog()[:2], []string{"n1 drain", "n1 undrain"})
	n.Open("drain")
	rig.Eventually(t, "the node switches", func() bool { return n.Read("/etc/a") == "two" })

	f.Apply(rig.Config("a", rig.Files("/etc/a", "three")))
	three := f.Pool("worker").GetTarget()
	f.Apply(rig.Config("a", rig.Files("/etc/a", "four")))
	n.Open("health")
	f.Settle()
	rig.Equal(t, "the attempt that had switched", n.Phases(two), rig.WholeUpdate)
	rig.Equal(t, "the target in between", n.Phases(three), "")
	rig.Equal(t, "the file", n.Read("/etc/a"), "four")
}

func TestASlotStaysChargedToThePoolThatGrantedIt(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	nodes := f.Join(2)
	f.OK("rollout", "pause", "worker")
	f.Apply(rig.Pool("infra"), rig.Config("a", rig.Files("/etc/a", "a")))
	nodes[0].Await(phase.Fetched)
	nodes[1].Await(phase.Fetched)
	nodes[0].Shut("undrain")
	f.OK("rollout", "resume", "worker")
	nodes[0].AwaitHook("undrain")

	f.OK("node", "label", "n1", "node-role.kubernetes.io/infra=")
	rig.Steadily(t, "the other worker waits", func() bool { return nodes[1].Status().GetPhase() == phase.Fetched })
	rig.Contains(t, f.Pool("worker").GetMessage(), "n1 holds the only slot")
	rig.Equal(t, "infra's nodes with a slot", f.Pool("infra").GetUpdatingCount(), 1)
	f.Run("delete", "pool", "infra").Refused(t, "1 node", "--force")
	f.Run("rollout", "undo").Refused(t, "would delete pool infra", "--force")
	nodes[0].Open("undrain")
	f.Settle()
}

func TestANodeInNoPoolOrTwoIsLeftAsItIs(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	f.Roll(rig.Config("a", rig.Files("/etc/a", "a")), rig.Pool("blue"), rig.Pool("green"), rig.RoleConfig("blue", "b", rig.Files("/etc/b", "b")))
	f.OK("node", "label", "n1", "node-role.kubernetes.io/blue=", "node-role.kubernetes.io/green=", "--force")
	rig.Contains(t, n.Status().GetMessage(), "blue and green")
	f.OK("node", "label", "n1", "node-role.kubernetes.io/blue-", "node-role.kubernetes.io/green-", "node-role.kubernetes.io/worker-")
	rig.Contains(t, n.Status().GetMessage(), "no pool selects it")
	rig.Contains(t, f.OK("status"), "1 node in no pool")
	rig.Steadily(t, "it keeps its files", func() bool { return n.Read("/etc/a") == "a" && n.Read("/etc/b") == rig.Absent })
}

func TestAFileFarPastTheLimitsOfEtcdAndGRPCArrivesWhole(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	data := make([]byte, 6<<20+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	entries := []string{fmt.Sprintf(`{path: /opt/big, contents: {source: "data:;base64,%s"}}`, base64.StdEncoding.EncodeToString(data))}
	for i := range 200 {
		entries = append(entries, fmt.Sprintf(`{path: /opt/small/%d, contents: {source: "data:,%[1]d"}}`, i))
	}
	f.Roll(rig.Config("big", rig.Ignition("storage: {files: ["+strings.Join(entries, ",")+"]}")))
	rig.Equal(t, "the large file is whole", n.Read("/opt/big") == string(data), true)
	rig.Equal(t, "the last small file", n.Read("/opt/small/199"), "199")
}

// Kills land wherever the processes happen to be. The seed fixes only their pace and their victims.
func TestKillsLoseNoPhaseAndNoFile(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	nodes := f.Join(3)
	for _, n := range nodes {
		rig.Write(t, n.Root+"/etc/app/0", "by hand", 0o640)
		n.Hook("drain", "20-slow", "sleep 0.1")
	}
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 3 {
		var contents []string
		for i := range 20 {
			contents = append(contents, fmt.Sprint("/etc/app/", i), fmt.Sprint("round ", round))
		}
		f.Apply(rig.Config("app", rig.Files(contents...), fmt.Sprintf("kernelArguments: [round=%d]", round)))
		target := f.Pool("worker").GetTarget()
		for kills := 0; kills < 24 && f.Pool("worker").GetUpdatedCount() < 3; kills++ {
			time.Sleep(time.Duration(random.IntN(120)) * time.Millisecond)
			if kills%8 == 5 {
				f.Server.Kill()
				f.Restart()
			}
			for _, n := range nodes {
				if random.IntN(2) == 0 {
					n.Kill()
					n.Start()
				}
			}
		}
		f.Settle()
		for _, n := range nodes {
			rig.Equal(t, n.Name+"'s events", n.Phases(target), rig.WholeUpdate)
			rig.Equal(t, n.Name+"'s command line", n.Read("/proc/cmdline"), fmt.Sprintf("root=LABEL=root rw round=%d\n", round))
			entries, err := os.ReadDir(n.Root + "/etc/app")
			rig.Must(t, err)
			rig.Equal(t, n.Name+"'s number of files", len(entries), 20)
			for _, entry := range entries {
				rig.Equal(t, entry.Name(), n.Read("/etc/app/"+entry.Name()), fmt.Sprint("round ", round))
			}
		}
	}
	out := map[string]bool{}
	for _, line := range f.HookLog() {
		name, hook, _ := strings.Cut(line, " ")
		if out[name] = true; hook == "undrain" {
			delete(out, name)
		}
		if len(out) > 1 {
			t.Fatalf("two nodes were out of service at once:\n%s", strings.Join(f.HookLog(), "\n"))
		}
	}
	rig.Equal(t, "nodes left drained", len(out), 0)
	f.OK("delete", "config", "app", "--wait")
	for _, n := range nodes {
		rig.Equal(t, n.Name+"'s own file", n.Read("/etc/app/0"), "by hand")
	}
}

func TestAServerThatStopsShowsNoNodeAsConnectedAfterwards(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	n.Signal(syscall.SIGSTOP)
	f.Server.Kill()
	f.Restart()
	rig.Equal(t, "connected", n.Status().GetConnected(), false)
	n.Signal(syscall.SIGCONT)
	rig.Eventually(t, "the node is back", func() bool { return n.Status().GetConnected() })
	rig.Execute(t, rig.Command(t, "lockstep", "server", "--data-dir", f.Path("data"), "--listen", "127.0.0.1:0")).Refused(t, "another server is running", "--data-dir")
	f.Server.Terminate(rig.Patience)
	f.Run("status").Refused(t, "cannot reach the server at "+f.Address, "check that")
}
