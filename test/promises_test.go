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
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// promptly is the promise's own limit, from SIGTERM to exit.
const promptly = 2 * time.Second

func TestP1NoStepBeforeTheLastIsOnRecord(t *testing.T) {
	t.Parallel()
	for name, outage := range map[string]struct{ begin, end func(*rig.Fleet) }{
		"frozen": {func(f *rig.Fleet) { f.Server.Signal(syscall.SIGSTOP) }, func(f *rig.Fleet) { f.Server.Signal(syscall.SIGCONT) }},
		"killed": {func(f *rig.Fleet) { f.Server.Kill() }, (*rig.Fleet).Restart},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := rig.NewFleet(t)
			n := f.Join(1)[0]
			boot := n.BootID()
			untouched := func() bool { return n.Read("/etc/a") == rig.Absent && n.BootID() == boot }
			n.Shut("drain")
			n.Shut("pre-reboot")
			f.Apply(rig.Config("a", rig.Files("/etc/a", "a")))
			target := f.Pool("worker").GetTarget()

			n.AwaitHook("drain")
			outage.begin(f)
			n.Open("drain")
			n.AwaitLog("msg=Drained")
			rig.Steadily(t, "the node does not stage", func() bool {
				return untouched() && len(f.HookLog()) == 1 && !strings.Contains(rig.Read(n.Log), "msg=Staged")
			})
			outage.end(f)

			n.AwaitHook("pre-reboot")
			rig.Equal(t, "on record before the reboot", n.Phases(target), "Fetched Granted Drained Staged")
			outage.begin(f)
			n.Open("pre-reboot")
			n.AwaitLog("msg=Rebooting")
			rig.Steadily(t, "the node neither switches nor reboots", untouched)
			outage.end(f)

			f.Settle()
			rig.Equal(t, "events", n.Phases(target), rig.WholeUpdate)
			rig.Equal(t, "reboots", strings.Count(n.Read("/var/log/sandbox.log"), "reboot\n"), 1)
		})
	}
}

func TestP2NoHalfRelease(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	stamp := func(document, release string) string {
		return strings.Replace(document, "metadata:\n", fmt.Sprintf("metadata:\n  annotations: {lockstep/release: %q}\n", release), 1)
	}
	image := func(release string) string { return "registry.example/os@sha256:" + strings.Repeat(release[2:], 64) }
	kubelet := func(release string) string {
		return stamp(rig.Config("01-kubelet", rig.Files("/etc/kubernetes/kubelet.conf", release)), release)
	}
	system := func(release string) string { return stamp(rig.Config("00-os", "osImageURL: "+image(release)), release) }
	running := func() string { return n.Read("/etc/kubernetes/kubelet.conf") + " on " + n.Read("/run/os-image") }

	f.Roll(kubelet("4.2"), system("4.2"))
	old := f.Pool("worker").GetTarget()
	f.Apply(kubelet("4.3"))
	rig.Equal(t, "the target", f.Pool("worker").GetTarget(), old)
	rig.Equal(t, "conditions", f.Conditions(), "Updated:AllNodesDone Held:ReleaseIncomplete")
	rig.Contains(t, f.Pool("worker").GetConditions()[3].GetMessage(), "01-kubelet", "00-os", "4.2", "4.3")
	rig.Steadily(t, "the node stays on 4.2", func() bool { return running() == "4.2 on "+image("4.2")+"\n" })

	f.Roll(system("4.3"))
	rig.Equal(t, "the node", running(), "4.3 on "+image("4.3")+"\n")
	rig.Equal(t, "events", n.Phases(f.Pool("worker").GetTarget()), rig.WholeUpdate)
	rig.Equal(t, "reboots, one a release", strings.Count(n.Read("/var/log/sandbox.log"), "reboot\n"), 2)
	rig.Equal(t, "conditions", f.Conditions(), "Updated:AllNodesDone")
}

func TestP3StatusIsWhatNodesAcknowledged(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1, "--sandbox-reboot-time", "1h")[0]
	old := f.Pool("worker").GetTarget()

	change, err := f.API.Apply(t.Context(), &pb.ApplyRequest{Manifests: []*pb.Manifest{{Text: rig.Config("a", rig.Files("/etc/a", "a"))}}})
	rig.Must(t, err)
	target, p := change.GetPools()[0].GetTarget(), f.Pool("worker")
	rig.Equal(t, "straight after apply", []string{p.GetTarget(), p.GetCurrent(), fmt.Sprint(p.GetUpdatedCount())}, []string{target, old, "0"})
	rig.Contains(t, f.Conditions(), "Updating:")

	rig.Eventually(t, "the node is down", func() bool { return n.Status().GetPhase() == phase.Rebooting && !n.Status().GetConnected() })
	p = f.Pool("worker")
	rig.Equal(t, "while it is down", []string{p.GetTarget(), p.GetCurrent()}, []string{target, old})
	rig.Equal(t, "updating, updated", []int32{p.GetUpdatingCount(), p.GetUpdatedCount()}, []int32{1, 0})
	rig.Equal(t, "the node's current", n.Status().GetCurrent(), old)
	rig.Contains(t, f.OK("status"), target, "n1 holds the only slot: Rebooting for", "offline")

	n.Terminate(promptly)
	n.Start()
	f.Settle()
	rig.Equal(t, "the pool's current", f.Pool("worker").GetCurrent(), target)
}

func TestP4SplittingAPoolDisruptsNothing(t *testing.T) {
	t.Parallel()
	const count, pools = 120, 11
	f := rig.NewFleet(t)
	f.Apply(rig.Config("base", rig.Files("/etc/base", "base")))
	hooks := f.Machine("template").Root + ".hooks"
	ctx, stop := context.WithCancel(t.Context())
	var daemons sync.WaitGroup
	defer daemons.Wait()
	defer stop()
	boots := map[string]string{}
	for i := range count {
		name := fmt.Sprint("n", i)
		rig.Write(t, f.Path(name+"/etc/base"), "base", 0o644) // A machine that already matches is adopted as it is.
		boots[name] = name + "\n"
		rig.Write(t, f.Path(name+"/proc/sys/kernel/random/boot_id"), boots[name], 0o644)
		daemons.Go(func() {
			cfg := node.Config{Servers: []string{f.Address}, Token: f.Token, Name: name, Root: f.Path(name), Sandbox: true, HooksDir: hooks}
			if err := node.Run(ctx, cfg); err != nil {
				t.Error(err)
			}
		})
	}
	rig.Eventually(t, "all have joined", func() bool { return f.Pool("worker").GetUpdatedCount() == count })

	var documents []string
	for p := range pools {
		documents = append(documents, rig.Pool(fmt.Sprint("part", p)))
	}
	f.Apply(documents...)
	for i := range count {
		resp, err := f.API.Admin().LabelNode(t.Context(), &pb.LabelNodeRequest{
			Name: fmt.Sprint("n", i), Set: map[string]string{fmt.Sprint("node-role.kubernetes.io/part", i%pools): ""},
		})
		rig.Must(t, err)
		rig.Equal(t, "current, at once", resp.GetNode().GetCurrent(), f.Pool(fmt.Sprint("part", i%pools)).GetTarget())
	}
	seen := map[string]int{}
	rig.Eventually(t, "each has put its new pool on record", func() bool {
		events, err := f.API.Events(t.Context(), nil)
		rig.Must(t, err)
		clear(seen)
		for _, e := range events {
			seen[phase.Name(e.GetPhase())]++
		}
		return seen["Done"] == 2*count
	})
	rig.Equal(t, "events", seen, map[string]int{"Fetched": 2 * count, "Done": 2 * count})
	rig.Equal(t, "hooks run", len(f.HookLog()), 0)
	for name, boot := range boots {
		rig.Equal(t, name+"'s boot", rig.Read(f.Path(name+"/proc/sys/kernel/random/boot_id")), boot)
	}
}

func TestP4TheDaemonStopsPromptly(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	boot := n.BootID()
	f.Roll(rig.Config("quiet", rig.Ignition(`passwd: {users: [{name: core, sshAuthorizedKeys: ["ssh-ed25519 AAAA one"]}]}`)),
		rig.Config("reload", rig.Files("/var/lib/kubelet/config.json", "{}", "/etc/containers/policy.json", "{}")))
	rig.Equal(t, "events", n.Phases(f.Pool("worker").GetTarget()), "Fetched Granted Staged Verified Done")
	rig.Equal(t, "keys", n.Read("/home/core/.ssh/authorized_keys.d/ignition"), "ssh-ed25519 AAAA one\n")
	rig.Equal(t, "actions", n.Read("/var/log/sandbox.log"), "reload crio.service\n")
	rig.Equal(t, "the boot", n.BootID(), boot)
	n.Terminate(promptly)

	// This hook ignores SIGTERM, and so does a child that holds its output open.
	pids := f.Path("pids")
	n.Hook("drain", "20-stubborn", fmt.Sprintf("[ -e %[1]s ] && exit 0\ntrap '' TERM\nsleep 1000 &\necho $! > %[1]s.new\nmv %[1]s.new %[1]s\nwait", pids))
	n.Start()
	f.Apply(rig.Config("a", rig.Files("/etc/a", "a")))
	rig.Eventually(t, "the hook runs", func() bool { return rig.Read(pids) != rig.Absent })
	n.Terminate(promptly)
	rig.Eventually(t, "the hook's child is gone", func() bool {
		stat := rig.Read("/proc/" + strings.TrimSpace(rig.Read(pids)) + "/stat")
		return stat == rig.Absent || strings.Contains(stat, ") Z ")
	})

	n.Start()
	f.Settle()
	rig.Equal(t, "events", n.Phases(f.Pool("worker").GetTarget()), rig.WholeUpdate)

	f.Server.Signal(syscall.SIGSTOP)
	n.Terminate(promptly)
}

func TestP5AnAlertEndsWithItsCause(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	n.Shut("budget")
	n.Shut("pre-reboot")
	n.Hook("drain", "20-evict", fmt.Sprintf(`[ ! -e %s ] || { printf 'pod \033[31mweb-%%s will not leave\n' $$; exit 1; }`, n.Gate("budget")))
	f.Apply(rig.Config("a", rig.Files("/etc/a", "a")))

	messages := map[string]bool{}
	rig.Eventually(t, "the drain has failed in three ways", func() bool {
		if message := n.Status().GetMessage(); strings.Contains(message, "will not leave") {
			messages[message] = true
			rig.Contains(t, message, `pod \x1b[31mweb-`)
			rig.Equal(t, "series", f.Series("lockstep_node_drain_failing"), []string{`lockstep_node_drain_failing{node="n1",pool="worker"} 1`})
		}
		return len(messages) >= 3
	})
	n.Open("budget")
	n.AwaitHook("pre-reboot")
	rig.Equal(t, "series once drained", len(f.Series("lockstep_node_drain_failing")), 0)
	n.Open("pre-reboot")
	f.Settle()
	rig.Equal(t, "events", n.Phases(f.Pool("worker").GetTarget()), rig.WholeUpdate)
}

func TestP7ABadConfigCostsOneNodeWhichComesBack(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	nodes := f.Join(3)
	for _, n := range nodes {
		rig.Write(t, n.Root+"/etc/app.conf", "by hand", 0o640)
		n.Hook("health", "app", `! grep -q broken "$LOCKSTEP_ROOT/etc/app.conf" || { echo app is down; exit 1; }`)
	}
	f.Roll(rig.Pool("worker", "rollout: {healthTimeout: 2s}"), rig.Config("10-good", "kernelArguments: [hugepages=4]"))
	good, cmdline := f.Pool("worker").GetTarget(), nodes[0].Read("/proc/cmdline")
	hooksBefore := len(f.HookLog())

	bad := rig.Config("20-bad", rig.Files("/etc/app.conf", "broken"), "kernelArguments: [nosmt]")
	f.Run("apply", "-f", f.File(bad), "--wait").Refused(t, "halted", "app is down")
	target := f.Pool("worker").GetTarget()
	var victim *rig.Machine
	for _, n := range nodes {
		if n.Status().GetFailed() {
			victim = n
		}
	}
	victim.Await(phase.RolledBack)
	const failure = "Fetched Granted Drained Staged Rebooting Failed RolledBack"
	rig.Steadily(t, "nothing else happens", func() bool { return victim.Phases(target) == failure && len(f.HookLog()) == hooksBefore+3 })
	for _, n := range nodes {
		info, err := os.Stat(n.Root + "/etc/app.conf")
		rig.Must(t, err)
		rig.Equal(t, n.Name, []string{n.Read("/etc/app.conf"), info.Mode().String(), n.Read("/proc/cmdline"), n.Status().GetCurrent()},
			[]string{"by hand", "-rw-r-----", cmdline, good})
	}
	rig.Equal(t, "conditions", f.Conditions(), "Updating:Halted Degraded:NodesFailed")
	rig.Equal(t, "the metric", f.Series("lockstep_pool_halted")[1], `lockstep_pool_halted{pool="worker"} 1`)

	f.OK("delete", "config", "20-bad", "--wait")
	rig.Equal(t, "conditions", f.Conditions(), "Updated:AllNodesDone")
	rig.Equal(t, "failures", f.Pool("worker").GetFailedCount(), 0)

	// The failure is latched by hash, so going back to that target, even after a restart, touches no one.
	f.Server.Kill()
	f.Restart()
	f.Run("apply", "-f", f.File(bad), "--wait").Refused(t, "halted")
	rig.Equal(t, "hooks run", len(f.HookLog()), hooksBefore+3)

	// Retrying the node admits it alone, and its success lets the others go.
	for _, n := range nodes {
		n.Hook("health", "app", "true")
	}
	f.OK("node", "retry", victim.Name)
	f.Settle()
	rig.Equal(t, "the first to go", f.HookLog()[hooksBefore+3], victim.Name+" drain")
	rig.Equal(t, "failures", f.Pool("worker").GetFailedCount(), 0)
}

func TestP7AnUnconfirmedUpdateIsUndoneWithNoServerAndTriedOnceMore(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	n.Hook("health", "gate", fmt.Sprintf(`while [ -e "$LOCKSTEP_ROOT/etc/a" ] && [ -e %s ]; do sleep 0.02; done`, n.Gate("health")))
	n.Shut("health")
	f.Apply(rig.Pool("worker", "rollout: {confirmTimeout: 3s}"), rig.Config("a", rig.Files("/etc/a", "a"), "kernelArguments: [cut]"))
	target := f.Pool("worker").GetTarget()
	rig.Eventually(t, "the node has rebooted", func() bool { return strings.Contains(n.Read("/proc/cmdline"), "cut") })

	f.Server.Kill()
	n.Open("health")
	n.AwaitHook("undrain")
	rig.Equal(t, "the node, with no server", []string{n.Read("/etc/a"), n.Read("/proc/cmdline")}, []string{rig.Absent, "root=LABEL=root rw\n"})

	f.Restart()
	f.Settle()
	rig.Equal(t, "events", n.Phases(target), "Fetched Granted Drained Staged Rebooting Failed RolledBack "+rig.WholeUpdate)
}

func TestP6ANodeThatVanishesKeepsItsSlot(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	nodes := f.Join(2)
	gone, other := nodes[0], nodes[1]
	gone.Shut("drain")
	f.OK("rollout", "pause", "worker")
	f.Apply(rig.Pool("worker", "rollout: {drainTimeout: 5s, healthTimeout: 1s, confirmTimeout: 30s}"), rig.Config("a", rig.Files("/etc/a", "a")))
	gone.Await(phase.Fetched)
	other.Await(phase.Fetched)
	f.OK("rollout", "resume", "worker")
	gone.AwaitHook("drain")
	gone.Kill()

	f.Server.Kill()
	f.Restart()
	rig.Eventually(t, "the other node is back", func() bool { return other.Status().GetConnected() })
	f.Run("rollout", "status", "worker", "--wait", "--timeout", "6s").Refused(t, "n1 holds the only slot", "offline")
	rig.Equal(t, "the other node's phase", other.Status().GetPhase(), phase.Fetched)
	rig.Equal(t, "updating", f.Pool("worker").GetUpdatingCount(), 1)

	f.Run("node", "delete", "n1").Refused(t, "held a slot", "--force")
	f.OK("node", "delete", "n1", "--force")
	f.Settle()

	// When the deleted node wakes, it is refused, and puts itself back in service.
	gone.Open("drain")
	gone.Start()
	gone.AwaitHook("undrain")
	rig.Equal(t, "its file", gone.Read("/etc/a"), rig.Absent)
}

func TestADrainThatNeverSucceedsFailsAtItsTimeout(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	n.Hook("drain", "20-evict", "echo the budget allows no eviction; exit 3")
	f.Run("apply", "-f", f.File(rig.Pool("worker", "rollout: {drainTimeout: 2s}"), rig.Config("a", rig.Files("/etc/a", "a"))), "--wait").
		Refused(t, "drain.d/20-evict: exit status 3: the budget allows no eviction", "drainTimeout")
	n.Await(phase.RolledBack)
	target := f.Pool("worker").GetTarget()
	rig.Equal(t, "events", n.Phases(target), "Fetched Granted Failed RolledBack")
	rig.Equal(t, "series", len(f.Series("lockstep_node_drain_failing")), 0)

	n.Hook("drain", "20-evict", fmt.Sprintf(`echo "$LOCKSTEP_ROOT $LOCKSTEP_FROM $LOCKSTEP_TO" > %s`, f.Path("env")))
	from := n.Status().GetCurrent()
	f.OK("rollout", "retry", "worker")
	f.Settle()
	rig.Equal(t, "the hook's environment", rig.Read(f.Path("env")), n.Root+" "+from+" "+target+"\n")
}
