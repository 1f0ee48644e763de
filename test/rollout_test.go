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

	"github.com/lockstep-fleet/lockstep/internal/phase"
)

func TestAFleetTakesAConfigOneNodeAtATime(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	nodes := f.join(3)
	const chrony = "pool time.example iburst\nrtcsync\n"
	f.roll(config("chrony", files("/etc/chrony.conf", chrony)))

	target := f.pool("worker").GetTarget()
	for _, n := range nodes {
		equal(t, n.name+"'s file", n.read("/etc/chrony.conf"), chrony)
		equal(t, n.name+"'s events", n.phases(target), wholeUpdate)
	}
	log := f.hookLog()
	equal(t, "hooks run", len(log), 9)
	for i := 0; i < len(log); i += 3 {
		name, _, _ := strings.Cut(log[i], " ")
		equal(t, "one node's turn", log[i:i+3], []string{name + " drain", name + " pre-reboot", name + " undrain"})
	}

	// These names are what scripts rely on, zero values included.
	var listed struct{ Pools, Nodes, Events []map[string]json.RawMessage }
	for _, kind := range []string{"pools", "nodes", "events"} {
		must(t, json.Unmarshal([]byte(f.ok("get", kind, "-o", "json")), &listed))
	}
	for fields, object := range map[string]map[string]json.RawMessage{
		"name target current nodeCount updatedCount updatingCount failedCount conditions": listed.Pools[0],
		"name pool labels current target phase message connected drifted":                 listed.Nodes[0],
		"node phase config time message":                                                  listed.Events[0],
	} {
		for field := range strings.FieldsSeq(fields) {
			equal(t, "has "+field, object[field] != nil, true)
		}
	}
	equal(t, "updatedCount", string(listed.Pools[1]["updatedCount"]), "3")

	f.ok("delete", "config", "chrony", "--wait")
	for _, n := range nodes {
		equal(t, n.name+"'s file", n.read("/etc/chrony.conf"), absent)
	}
}

func TestARefusedApplyChangesNothing(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.apply(config("10-dir", files("/etc/app/conf", "x")))
	before := f.ok("rollout", "history", "-o", "json") + f.ok("get", "configs", "-o", "json") + f.ok("get", "pools", "-o", "json")

	good := config("20-good", files("/etc/good", "x"))
	for name, c := range map[string]struct {
		document string
		says     []string
	}{
		"invalid":      {config("30-bad", files("etc/relative", "x")), []string{"input.yaml:13", "spec.config.storage.files[0].path"}},
		"unrenderable": {config("30-bad", files("/etc/app/conf/below", "x")), []string{"input.yaml:13", "files[0].path", "10-dir", "pool worker"}},
		"tag":          {config("30-bad", "osImageURL: registry.example/os:latest"), []string{"input.yaml:13", "spec.osImageURL", "skopeo inspect"}},
		"later policy": {pool("worker", "rollout: {maxFailures: 2}"), []string{"input.yaml:14", "spec.rollout.maxFailures"}},
	} {
		t.Log(name)
		f.run("apply", "-f", f.file(good, c.document)).refused(t, c.says...)
	}
	f.apply(config("10-dir", files("/etc/app/conf", "x")))
	equal(t, "the store", f.ok("rollout", "history", "-o", "json")+f.ok("get", "configs", "-o", "json")+f.ok("get", "pools", "-o", "json"), before)
}

func TestPauseStopsGrantsButLetsAGrantedNodeFinish(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	nodes := f.join(2)
	first, second := nodes[0], nodes[1]
	f.ok("rollout", "pause", "worker")
	f.apply(config("a", files("/etc/a", "a")))
	first.await(phase.Fetched)
	second.await(phase.Fetched)
	equal(t, "conditions", f.conditions(), "Updating:Paused Held:Paused")

	first.shut("drain")
	f.ok("rollout", "resume", "worker")
	first.awaitHook("drain")
	f.ok("rollout", "pause", "worker")
	f.apply(pool("worker", "paused: false"))
	first.open("drain")
	first.await(phase.Done)
	steadily(t, "the second node waits", func() bool { return second.status().GetPhase() == phase.Fetched })
	equal(t, "its message", second.status().GetMessage(), "waiting: the pool is paused")
	f.ok("rollout", "resume", "worker")
	f.settle()
}

func TestANewTargetIsTakenAtOnceBeforeTheSwitchAndAfterItLater(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	n.shut("drain")
	f.apply(config("a", files("/etc/a", "one")))
	one := f.pool("worker").GetTarget()
	n.awaitHook("drain")

	n.hook("health", "gate", fmt.Sprintf(`while [ -e "$LOCKSTEP_ROOT/etc/a" ] && [ -e %s ]; do sleep 0.02; done`, n.gate("health")))
	n.shut("health")
	f.apply(config("a", files("/etc/a", "two")))
	two := f.pool("worker").GetTarget()
	eventually(t, "the first attempt ends", func() bool { return n.phases(one) == "Fetched Granted Abandoned" })
	equal(t, "hooks", f.hookLog()[:2], []string{"n1 drain", "n1 undrain"})
	n.open("drain")
	eventually(t, "the node switches", func() bool { return n.read("/etc/a") == "two" })

	f.apply(config("a", files("/etc/a", "three")))
	three := f.pool("worker").GetTarget()
	f.apply(config("a", files("/etc/a", "four")))
	n.open("health")
	f.settle()
	equal(t, "the attempt that had switched", n.phases(two), wholeUpdate)
	equal(t, "the target in between", n.phases(three), "")
	equal(t, "the file", n.read("/etc/a"), "four")
}

func TestASlotStaysChargedToThePoolThatGrantedIt(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	nodes := f.join(2)
	f.ok("rollout", "pause", "worker")
	f.apply(pool("infra"), config("a", files("/etc/a", "a")))
	nodes[0].await(phase.Fetched)
	nodes[1].await(phase.Fetched)
	nodes[0].shut("undrain")
	f.ok("rollout", "resume", "worker")
	nodes[0].awaitHook("undrain")

	f.ok("node", "label", "n1", "node-role.kubernetes.io/infra=")
	steadily(t, "the other worker waits", func() bool { return nodes[1].status().GetPhase() == phase.Fetched })
	contains(t, f.pool("worker").GetMessage(), "n1 holds the only slot")
	equal(t, "infra's nodes with a slot", f.pool("infra").GetUpdatingCount(), 1)
	f.run("delete", "pool", "infra").refused(t, "1 node", "--force")
	f.run("rollout", "undo").refused(t, "would delete pool infra", "--force")
	nodes[0].open("undrain")
	f.settle()
}

func TestANodeInNoPoolOrTwoIsLeftAsItIs(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	f.roll(config("a", files("/etc/a", "a")), pool("blue"), pool("green"), roleConfig("blue", "b", files("/etc/b", "b")))
	f.ok("node", "label", "n1", "node-role.kubernetes.io/blue=", "node-role.kubernetes.io/green=")
	contains(t, n.status().GetMessage(), "blue and green")
	f.ok("node", "label", "n1", "node-role.kubernetes.io/blue-", "node-role.kubernetes.io/green-", "node-role.kubernetes.io/worker-")
	contains(t, n.status().GetMessage(), "no pool selects it")
	contains(t, f.ok("status"), "1 node in no pool")
	steadily(t, "it keeps its files", func() bool { return n.read("/etc/a") == "a" && n.read("/etc/b") == absent })
}

func TestAFileFarPastTheLimitsOfEtcdAndGRPCArrivesWhole(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	data := make([]byte, 6<<20+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	entries := []string{fmt.Sprintf(`{path: /opt/big, contents: {source: "data:;base64,%s"}}`, base64.StdEncoding.EncodeToString(data))}
	for i := range 200 {
		entries = append(entries, fmt.Sprintf(`{path: /opt/small/%d, contents: {source: "data:,%[1]d"}}`, i))
	}
	f.roll(config("big", ignition("storage: {files: ["+strings.Join(entries, ",")+"]}")))
	equal(t, "the large file is whole", n.read("/opt/big") == string(data), true)
	equal(t, "the last small file", n.read("/opt/small/199"), "199")
}

// Kills land wherever the processes happen to be. The seed fixes only their pace and their victims.
func TestKillsLoseNoPhaseAndNoFile(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	nodes := f.join(3)
	for _, n := range nodes {
		write(t, n.root+"/etc/app/0", "by hand", 0o640)
		n.hook("drain", "20-slow", "sleep 0.1")
	}
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 3 {
		var contents []string
		for i := range 20 {
			contents = append(contents, fmt.Sprint("/etc/app/", i), fmt.Sprint("round ", round))
		}
		f.apply(config("app", files(contents...), fmt.Sprintf("kernelArguments: [round=%d]", round)))
		target := f.pool("worker").GetTarget()
		for kills := 0; kills < 24 && f.pool("worker").GetUpdatedCount() < 3; kills++ {
			time.Sleep(time.Duration(random.IntN(120)) * time.Millisecond)
			if kills%8 == 5 {
				f.server.kill()
				f.restart()
			}
			for _, n := range nodes {
				if random.IntN(2) == 0 {
					n.kill()
					n.start()
				}
			}
		}
		f.settle()
		for _, n := range nodes {
			equal(t, n.name+"'s events", n.phases(target), wholeUpdate)
			equal(t, n.name+"'s command line", n.read("/proc/cmdline"), fmt.Sprintf("root=LABEL=root rw round=%d\n", round))
			entries, err := os.ReadDir(n.root + "/etc/app")
			must(t, err)
			equal(t, n.name+"'s number of files", len(entries), 20)
			for _, entry := range entries {
				equal(t, entry.Name(), n.read("/etc/app/"+entry.Name()), fmt.Sprint("round ", round))
			}
		}
	}
	out := map[string]bool{}
	for _, line := range f.hookLog() {
		name, hook, _ := strings.Cut(line, " ")
		if out[name] = true; hook == "undrain" {
			delete(out, name)
		}
		if len(out) > 1 {
			t.Fatalf("two nodes were out of service at once:\n%s", strings.Join(f.hookLog(), "\n"))
		}
	}
	equal(t, "nodes left drained", len(out), 0)
	f.ok("delete", "config", "app", "--wait")
	for _, n := range nodes {
		equal(t, n.name+"'s own file", n.read("/etc/app/0"), "by hand")
	}
}

func TestAServerThatStopsShowsNoNodeAsConnectedAfterwards(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	n.signal(syscall.SIGSTOP)
	f.server.kill()
	f.restart()
	equal(t, "connected", n.status().GetConnected(), false)
	n.signal(syscall.SIGCONT)
	eventually(t, "the node is back", func() bool { return n.status().GetConnected() })
	execute(t, command(t, "lockstep", "server", "--data-dir", f.path("data"), "--listen", "127.0.0.1:0")).refused(t, "another server is running", "--data-dir")
	f.server.terminate(patience)
	f.run("status").refused(t, "cannot reach the server at "+f.address, "check that")
}
