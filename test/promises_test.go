package test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// promptly is the promise's own limit, from SIGTERM to exit.
const promptly = 2 * time.Second

func TestP1NoStepBeforeTheLastIsOnRecord(t *testing.T) {
	t.Parallel()
	for name, outage := range map[string]struct{ begin, end func(*fleet) }{
		"frozen": {func(f *fleet) { f.server.signal(syscall.SIGSTOP) }, func(f *fleet) { f.server.signal(syscall.SIGCONT) }},
		"killed": {func(f *fleet) { f.server.kill() }, (*fleet).restart},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t)
			n := f.join(1)[0]
			boot := n.bootID()
			untouched := func() bool { return n.read("/etc/a") == absent && n.bootID() == boot }
			n.shut("drain")
			n.shut("pre-reboot")
			f.apply(config("a", files("/etc/a", "a")))
			target := f.pool("worker").GetTarget()

			n.awaitHook("drain")
			outage.begin(f)
			n.open("drain")
			n.awaitLog("msg=Drained")
			steadily(t, "the node does not stage", func() bool {
				return untouched() && len(f.hookLog()) == 1 && !strings.Contains(read(n.log), "msg=Staged")
			})
			outage.end(f)

			n.awaitHook("pre-reboot")
			equal(t, "on record before the reboot", n.phases(target), "Fetched Granted Drained Staged")
			outage.begin(f)
			n.open("pre-reboot")
			n.awaitLog("msg=Rebooting")
			steadily(t, "the node neither switches nor reboots", untouched)
			outage.end(f)

			f.settle()
			equal(t, "events", n.phases(target), wholeUpdate)
			equal(t, "reboots", strings.Count(n.read("/var/log/sandbox.log"), "reboot\n"), 1)
		})
	}
}

func TestP2NoHalfRelease(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	stamp := func(document, release string) string {
		return strings.Replace(document, "metadata:\n", fmt.Sprintf("metadata:\n  annotations: {lockstep/release: %q}\n", release), 1)
	}
	image := func(release string) string { return "registry.example/os@sha256:" + strings.Repeat(release[2:], 64) }
	kubelet := func(release string) string {
		return stamp(config("01-kubelet", files("/etc/kubernetes/kubelet.conf", release)), release)
	}
	system := func(release string) string { return stamp(config("00-os", "osImageURL: "+image(release)), release) }
	running := func() string { return n.read("/etc/kubernetes/kubelet.conf") + " on " + n.read("/run/os-image") }

	f.roll(kubelet("4.2"), system("4.2"))
	old := f.pool("worker").GetTarget()
	f.apply(kubelet("4.3"))
	equal(t, "the target", f.pool("worker").GetTarget(), old)
	equal(t, "conditions", f.conditions(), "Updated:AllNodesDone Held:ReleaseIncomplete")
	contains(t, f.pool("worker").GetConditions()[3].GetMessage(), "01-kubelet", "00-os", "4.2", "4.3")
	steadily(t, "the node stays on 4.2", func() bool { return running() == "4.2 on "+image("4.2")+"\n" })

	f.roll(system("4.3"))
	equal(t, "the node", running(), "4.3 on "+image("4.3")+"\n")
	equal(t, "events", n.phases(f.pool("worker").GetTarget()), wholeUpdate)
	equal(t, "reboots, one a release", strings.Count(n.read("/var/log/sandbox.log"), "reboot\n"), 2)
	equal(t, "conditions", f.conditions(), "Updated:AllNodesDone")
}

func TestP3StatusIsWhatNodesAcknowledged(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1, "--sandbox-reboot-time", "1h")[0]
	old := f.pool("worker").GetTarget()

	change, err := f.api.Apply(t.Context(), &pb.ApplyRequest{Manifests: []*pb.Manifest{{Text: config("a", files("/etc/a", "a"))}}})
	must(t, err)
	target, p := change.GetPools()[0].GetTarget(), f.pool("worker")
	equal(t, "straight after apply", []string{p.GetTarget(), p.GetCurrent(), fmt.Sprint(p.GetUpdatedCount())}, []string{target, old, "0"})
	contains(t, f.conditions(), "Updating:")

	eventually(t, "the node is down", func() bool { return n.status().GetPhase() == phase.Rebooting && !n.status().GetConnected() })
	p = f.pool("worker")
	equal(t, "while it is down", []string{p.GetTarget(), p.GetCurrent()}, []string{target, old})
	equal(t, "updating, updated", []int32{p.GetUpdatingCount(), p.GetUpdatedCount()}, []int32{1, 0})
	equal(t, "the node's current", n.status().GetCurrent(), old)
	contains(t, f.ok("status"), target, "n1 holds the only slot: Rebooting for", "offline")

	n.terminate(promptly)
	n.start()
	f.settle()
	equal(t, "the pool's current", f.pool("worker").GetCurrent(), target)
}

func TestP4SplittingAPoolDisruptsNothing(t *testing.T) {
	t.Parallel()
	const count, pools = 120, 11
	f := newFleet(t)
	f.apply(config("base", files("/etc/base", "base")))
	hooks := f.machine("template").root + ".hooks"
	ctx, stop := context.WithCancel(t.Context())
	var daemons sync.WaitGroup
	defer daemons.Wait()
	defer stop()
	boots := map[string]string{}
	for i := range count {
		name := fmt.Sprint("n", i)
		write(t, f.path(name+"/etc/base"), "base", 0o644) // A machine that already matches is adopted as it is.
		boots[name] = name + "\n"
		write(t, f.path(name+"/proc/sys/kernel/random/boot_id"), boots[name], 0o644)
		daemons.Go(func() {
			cfg := node.Config{Servers: []string{f.address}, Token: f.token, Name: name, Root: f.path(name), Sandbox: true, HooksDir: hooks}
			if err := node.Run(ctx, cfg); err != nil {
				t.Error(err)
			}
		})
	}
	eventually(t, "all have joined", func() bool { return f.pool("worker").GetUpdatedCount() == count })

	var documents []string
	for p := range pools {
		documents = append(documents, pool(fmt.Sprint("part", p)))
	}
	f.apply(documents...)
	for i := range count {
		resp, err := f.api.Admin().LabelNode(t.Context(), &pb.LabelNodeRequest{
			Name: fmt.Sprint("n", i), Set: map[string]string{fmt.Sprint("node-role.kubernetes.io/part", i%pools): ""},
		})
		must(t, err)
		equal(t, "current, at once", resp.GetNode().GetCurrent(), f.pool(fmt.Sprint("part", i%pools)).GetTarget())
	}
	seen := map[string]int{}
	eventually(t, "each has put its new pool on record", func() bool {
		events, err := f.api.Events(t.Context(), nil)
		must(t, err)
		clear(seen)
		for _, e := range events {
			seen[phase.Name(e.GetPhase())]++
		}
		return seen["Done"] == 2*count
	})
	equal(t, "events", seen, map[string]int{"Fetched": 2 * count, "Done": 2 * count})
	equal(t, "hooks run", len(f.hookLog()), 0)
	for name, boot := range boots {
		equal(t, name+"'s boot", read(f.path(name+"/proc/sys/kernel/random/boot_id")), boot)
	}
}

func TestP4TheDaemonStopsPromptly(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	boot := n.bootID()
	f.roll(config("quiet", ignition(`passwd: {users: [{name: core, sshAuthorizedKeys: ["ssh-ed25519 AAAA one"]}]}`)),
		config("reload", files("/var/lib/kubelet/config.json", "{}", "/etc/containers/policy.json", "{}")))
	equal(t, "events", n.phases(f.pool("worker").GetTarget()), "Fetched Granted Staged Verified Done")
	equal(t, "keys", n.read("/home/core/.ssh/authorized_keys.d/ignition"), "ssh-ed25519 AAAA one\n")
	equal(t, "actions", n.read("/var/log/sandbox.log"), "reload crio.service\n")
	equal(t, "the boot", n.bootID(), boot)
	n.terminate(promptly)

	// This hook ignores SIGTERM, and so does a child that holds its output open.
	pids := f.path("pids")
	n.hook("drain", "20-stubborn", fmt.Sprintf("[ -e %[1]s ] && exit 0\ntrap '' TERM\nsleep 1000 &\necho $! > %[1]s.new\nmv %[1]s.new %[1]s\nwait", pids))
	n.start()
	f.apply(config("a", files("/etc/a", "a")))
	eventually(t, "the hook runs", func() bool { return read(pids) != absent })
	n.terminate(promptly)
	eventually(t, "the hook's child is gone", func() bool {
		stat := read("/proc/" + strings.TrimSpace(read(pids)) + "/stat")
		return stat == absent || strings.Contains(stat, ") Z ")
	})

	n.start()
	f.settle()
	equal(t, "events", n.phases(f.pool("worker").GetTarget()), wholeUpdate)

	f.server.signal(syscall.SIGSTOP)
	n.terminate(promptly)
}

func TestP5AnAlertEndsWithItsCause(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	n.shut("budget")
	n.shut("pre-reboot")
	n.hook("drain", "20-evict", fmt.Sprintf(`[ ! -e %s ] || { printf 'pod \033[31mweb-%%s will not leave\n' $$; exit 1; }`, n.gate("budget")))
	f.apply(config("a", files("/etc/a", "a")))

	messages := map[string]bool{}
	eventually(t, "the drain has failed in three ways", func() bool {
		if message := n.status().GetMessage(); strings.Contains(message, "will not leave") {
			messages[message] = true
			contains(t, message, `pod \x1b[31mweb-`)
			equal(t, "series", f.series("lockstep_node_drain_failing"), []string{`lockstep_node_drain_failing{node="n1",pool="worker"} 1`})
		}
		return len(messages) >= 3
	})
	n.open("budget")
	n.awaitHook("pre-reboot")
	equal(t, "series once drained", len(f.series("lockstep_node_drain_failing")), 0)
	n.open("pre-reboot")
	f.settle()
	equal(t, "events", n.phases(f.pool("worker").GetTarget()), wholeUpdate)
}

func TestP7ABadConfigCostsOneNodeWhichComesBack(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	nodes := f.join(3)
	for _, n := range nodes {
		write(t, n.root+"/etc/app.conf", "by hand", 0o640)
		n.hook("health", "app", `! grep -q broken "$LOCKSTEP_ROOT/etc/app.conf" || { echo app is down; exit 1; }`)
		n.hook("health", "always-failed", "exit 1")
	}
	f.roll(pool("worker", "rollout: {healthTimeout: 2s}"), config("10-good", "kernelArguments: [hugepages=4]"))
	good, cmdline := f.pool("worker").GetTarget(), nodes[0].read("/proc/cmdline")
	hooksBefore := len(f.hookLog())

	bad := config("20-bad", files("/etc/app.conf", "broken"), "kernelArguments: [nosmt]")
	f.run("apply", "-f", f.file(bad), "--wait").refused(t, "halted", "app is down")
	target := f.pool("worker").GetTarget()
	var victim *machine
	for _, n := range nodes {
		if n.status().GetFailed() {
			victim = n
		}
	}
	victim.await(phase.RolledBack)
	const failure = "Fetched Granted Drained Staged Rebooting Failed RolledBack"
	steadily(t, "nothing else happens", func() bool { return victim.phases(target) == failure && len(f.hookLog()) == hooksBefore+3 })
	for _, n := range nodes {
		info, err := os.Stat(n.root + "/etc/app.conf")
		must(t, err)
		equal(t, n.name, []string{n.read("/etc/app.conf"), info.Mode().String(), n.read("/proc/cmdline"), n.status().GetCurrent()},
			[]string{"by hand", "-rw-r-----", cmdline, good})
	}
	equal(t, "conditions", f.conditions(), "Updating:Halted Degraded:NodesFailed")
	equal(t, "the metric", f.series("lockstep_pool_halted")[1], `lockstep_pool_halted{pool="worker"} 1`)

	f.ok("delete", "config", "20-bad", "--wait")
	equal(t, "conditions", f.conditions(), "Updated:AllNodesDone")
	equal(t, "failures", f.pool("worker").GetFailedCount(), 0)

	// The failure is latched by hash, so going back to that target, even after a restart, touches no one.
	f.server.kill()
	f.restart()
	f.run("apply", "-f", f.file(bad), "--wait").refused(t, "halted")
	equal(t, "hooks run", len(f.hookLog()), hooksBefore+3)

	// Retrying the node admits it alone, and its success lets the others go.
	for _, n := range nodes {
		n.hook("health", "app", "true")
	}
	f.ok("node", "retry", victim.name)
	f.settle()
	equal(t, "the first to go", f.hookLog()[hooksBefore+3], victim.name+" drain")
	equal(t, "failures", f.pool("worker").GetFailedCount(), 0)
}

func TestP7AnUnconfirmedUpdateIsUndoneWithNoServerAndTriedOnceMore(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	n.hook("health", "gate", fmt.Sprintf(`while [ -e "$LOCKSTEP_ROOT/etc/a" ] && [ -e %s ]; do sleep 0.02; done`, n.gate("health")))
	n.shut("health")
	f.apply(pool("worker", "rollout: {confirmTimeout: 3s}"), config("a", files("/etc/a", "a"), "kernelArguments: [cut]"))
	target := f.pool("worker").GetTarget()
	eventually(t, "the node has rebooted", func() bool { return strings.Contains(n.read("/proc/cmdline"), "cut") })

	f.server.kill()
	n.open("health")
	n.awaitHook("undrain")
	equal(t, "the node, with no server", []string{n.read("/etc/a"), n.read("/proc/cmdline")}, []string{absent, "root=LABEL=root rw\n"})

	f.restart()
	f.settle()
	equal(t, "events", n.phases(target), "Fetched Granted Drained Staged Rebooting Failed RolledBack "+wholeUpdate)
}

func TestP6ANodeThatVanishesKeepsItsSlot(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	nodes := f.join(2)
	gone, other := nodes[0], nodes[1]
	gone.shut("drain")
	f.ok("rollout", "pause", "worker")
	f.apply(pool("worker", "rollout: {drainTimeout: 5s, healthTimeout: 1s, confirmTimeout: 30s}"), config("a", files("/etc/a", "a")))
	gone.await(phase.Fetched)
	other.await(phase.Fetched)
	f.ok("rollout", "resume", "worker")
	gone.awaitHook("drain")
	gone.kill()

	f.server.kill()
	f.restart()
	eventually(t, "the other node is back", func() bool { return other.status().GetConnected() })
	f.run("rollout", "status", "worker", "--wait", "--timeout", "6s").refused(t, "n1 holds the only slot", "offline")
	equal(t, "the other node's phase", other.status().GetPhase(), phase.Fetched)
	equal(t, "updating", f.pool("worker").GetUpdatingCount(), 1)

	f.run("node", "delete", "n1").refused(t, "held a slot", "--force")
	f.ok("node", "delete", "n1", "--force")
	f.settle()

	// When the deleted node wakes, it is refused, and puts itself back in service.
	gone.open("drain")
	gone.start()
	gone.awaitHook("undrain")
	equal(t, "its file", gone.read("/etc/a"), absent)
}

func TestADrainThatNeverSucceedsFailsAtItsTimeout(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	n.hook("drain", "20-evict", "echo the budget allows no eviction; exit 3")
	f.run("apply", "-f", f.file(pool("worker", "rollout: {drainTimeout: 2s}"), config("a", files("/etc/a", "a"))), "--wait").
		refused(t, "drain.d/20-evict: exit status 3: the budget allows no eviction", "drainTimeout")
	n.await(phase.RolledBack)
	target := f.pool("worker").GetTarget()
	equal(t, "events", n.phases(target), "Fetched Granted Failed RolledBack")
	equal(t, "series", len(f.series("lockstep_node_drain_failing")), 0)

	n.hook("drain", "20-evict", fmt.Sprintf(`echo "$LOCKSTEP_ROOT $LOCKSTEP_FROM $LOCKSTEP_TO" > %s`, f.path("env")))
	from := n.status().GetCurrent()
	f.ok("rollout", "retry", "worker")
	f.settle()
	equal(t, "the hook's environment", read(f.path("env")), n.root+" "+from+" "+target+"\n")
}
