package test

import (
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/phase"
)

func TestAJoinThatCannotWorkSaysWhatToDo(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	token := func(flags ...string) string {
		return strings.TrimSpace(f.ok(append([]string{"token", "create"}, flags...)...))
	}
	with := func(part int, value string) string {
		parts := strings.Split(f.token, ".")
		parts[part] = value
		return strings.Join(parts, ".")
	}
	revoked, once := token(), token("--uses", "1")
	f.ok("token", "revoke", revoked)
	f.agent("first", once)
	daemon := func(args ...string) result {
		return execute(t, command(t, "lockstep-node", append([]string{"run", "--server", f.address}, args...)...))
	}
	for says, token := range map[string]string{
		"is wrong: this server does not know it": with(2, strings.Repeat("a", 26)),
		"has another CA":                         with(3, strings.Repeat("0", 64)),
		"not a join token":                       f.token[:40],
		"expired":                                token("--ttl", "1ms"),
		"was revoked":                            revoked,
		"is used up":                             once,
		"pass --token":                           "",
	} {
		r := daemon("--token", token, "--name", "n", "--root", t.TempDir(), "--sandbox")
		r.refused(t, says, "lockstep token create")
		equal(t, "the message has the token", token != "" && strings.Contains(r.stderr, token), false)
	}
	daemon("--token", f.token, "--name", "first", "--root", t.TempDir(), "--sandbox").refused(t, "another machine has joined as first", "--name")
	daemon("--token", f.token, "--name", "a/b", "--root", t.TempDir(), "--sandbox").refused(t, "a node's name", "--name")
	daemon("--token", f.token, "--root", t.TempDir()).refused(t, "cannot manage a real host", "--sandbox")
	daemon("--token", f.token, "--sandbox").refused(t, "--root")
	equal(t, "exit code for wrong usage", daemon("--no-such-flag").code, 2)
	equal(t, "nodes", f.pool("worker").GetNodeCount(), 1)
}

func TestADaemonWaitsForItsServerAndKeepsItsRootToItself(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.server.terminate(patience)
	n := f.machine("n1")
	n.start()
	n.awaitLog("cannot reach the server at " + f.address)
	contains(t, read(n.log), "check that `lockstep server` runs there")
	execute(t, command(t, "lockstep-node", n.args...)).refused(t, "another lockstep-node is already running on "+n.root, "stop it")

	f.restart()
	n.await(phase.Done)
	n.terminate(promptly)
	eventually(t, "it is offline", func() bool { return !n.status().GetConnected() })
	n.args = []string{"run", "--root", n.root, "--sandbox"}
	n.start()
	eventually(t, "it is back with no token", func() bool { return n.status().GetConnected() })
}

func TestADeletedNodeComesBackOnlyWithANewToken(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	write(t, n.root+"/etc/a", "by hand", 0o644)
	f.roll(config("a", files("/etc/a", "a")))
	target := f.pool("worker").GetTarget()
	f.ok("node", "delete", "n1")
	n.awaitLog("was deleted from this fleet")
	n.terminate(promptly)
	n.start()
	steadily(t, "it stays deleted", func() bool { return n.status() == nil })
	equal(t, "its events", n.phases(target), wholeUpdate)

	n.terminate(promptly)
	n.args[slices.Index(n.args, f.token)] = strings.TrimSpace(f.ok("token", "create"))
	n.start()
	eventually(t, "it is back", func() bool { return n.status().GetCurrent() == target })
	f.ok("delete", "config", "a", "--wait")
	equal(t, "the file that it had before it first joined", n.read("/etc/a"), "by hand")
}

func TestANodeThatJoinsAgainInMidUpdateUndoesItAndCountsAsOutMeanwhile(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	n := f.join(1)[0]
	rejoin := func() {
		n.kill()
		f.ok("node", "delete", "n1", "--force")
		n.args[slices.Index(n.args, "--token")+1] = strings.TrimSpace(f.ok("token", "create"))
		n.start()
	}
	f.ok("rollout", "pause", "worker")
	f.apply(config("a", files("/etc/a", "a")))
	target := f.pool("worker").GetTarget()
	n.await(phase.Fetched)
	rejoin()
	n.await(phase.Fetched)
	equal(t, "events", n.phases(target), "Fetched Abandoned Fetched")

	n.shut("pre-reboot")
	n.shut("undrain")
	f.ok("rollout", "resume", "worker")
	n.awaitHook("pre-reboot")
	f.ok("rollout", "pause", "worker")
	rejoin()
	eventually(t, "it is back", func() bool { return n.status().GetConnected() })
	equal(t, "updating", f.pool("worker").GetUpdatingCount(), 1)
	contains(t, f.pool("worker").GetMessage(), "n1 holds the only slot: out of service for")
	n.open("undrain")
	n.await(phase.Fetched)
	equal(t, "updating", f.pool("worker").GetUpdatingCount(), 0)
	equal(t, "its file", n.read("/etc/a"), absent)
}

func TestAReinstalledMachineTakesOverItsNameAndItsSlot(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	old := f.join(1)[0]
	f.ok("node", "label", "n1", "rack=7")
	old.shut("pre-reboot")
	f.apply(config("a", files("/etc/a", "a")))
	old.awaitHook("pre-reboot")
	old.kill()
	f.run("token", "create", "--replace", "n2").refused(t, "there is no node")
	f.token = strings.TrimSpace(f.ok("token", "create", "--replace", "n1"))
	execute(t, command(t, "lockstep-node", f.machine("other").args...)).refused(t, "only for the node n1")

	f.ok("rollout", "pause", "worker")
	fresh := f.machine("n1", "--root", f.path("reinstalled"))
	fresh.start()
	fresh.await(phase.Fetched)
	equal(t, "its slot and its label", []string{fresh.status().GetSlotPool(), fresh.status().GetLabels()["rack"]}, []string{"worker", "7"})
	old.open("pre-reboot")
	f.ok("rollout", "resume", "worker")
	f.settle()
	equal(t, "its file", read(f.path("reinstalled/etc/a")), "a")

	old.start()
	old.awaitLog("deleted from this fleet, or replaced")
	execute(t, command(t, "lockstep-node", f.machine("n1", "--root", f.path("third")).args...)).refused(t, "is used up")
}
