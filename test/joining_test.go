package test

import (
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestAJoinThatCannotWorkSaysWhatToDo(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	token := func(flags ...string) string {
		return strings.TrimSpace(f.OK(append([]string{"token", "create"}, flags...)...))
	}
	with := func(part int, value string) string {
		parts := strings.Split(f.Token, ".")
		parts[part] = value
		return strings.Join(parts, ".")
	}
	revoked, once := token(), token("--uses", "1")
	f.OK("token", "revoke", revoked)
	f.Agent("first", once)
	daemon := func(args ...string) rig.Result {
		return rig.Execute(t, rig.Command(t, "lockstep-node", append([]string{"run", "--server", f.Address}, args...)...))
	}
	for says, token := range map[string]string{
		"is wrong: this server does not know it": with(2, strings.Repeat("a", 26)),
		"has another CA":                         with(3, strings.Repeat("0", 64)),
		"not a join token":                       f.Token[:40],
		"expired":                                token("--ttl", "1ms"),
		"was revoked":                            revoked,
		"is used up":                             once,
		"pass --token":                           "",
	} {
		r := daemon("--token", token, "--name", "n", "--root", t.TempDir(), "--sandbox")
		r.Refused(t, says, "lockstep token create")
		rig.Equal(t, "the message has the token", token != "" && strings.Contains(r.Stderr, token), false)
	}
	daemon("--token", f.Token, "--name", "first", "--root", t.TempDir(), "--sandbox").Refused(t, "another machine has joined as first", "--name")
	daemon("--token", f.Token, "--name", "a/b", "--root", t.TempDir(), "--sandbox").Refused(t, "a node's name", "--name")
	daemon("--token", f.Token, "--root", t.TempDir()).Refused(t, "--root is for a stand-in", "--sandbox")
	daemon("--token", f.Token, "--sandbox").Refused(t, "--root")
	rig.Equal(t, "exit code for wrong usage", daemon("--no-such-flag").Code, 2)
	for line, code := range map[string]int{"bogus --help": 2, "help bogus": 2, "run --help": 0, "help run": 0, "help": 0} {
		rig.Equal(t, "exit code for "+line, rig.Execute(t, rig.Command(t, "lockstep-node", strings.Fields(line)...)).Code, code)
	}
	rig.Equal(t, "nodes", f.Pool("worker").GetNodeCount(), 1)
}

func TestADaemonWaitsForItsServerAndKeepsItsRootToItself(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	f.Server.Terminate(rig.Patience)
	n := f.Machine("n1")
	n.Start()
	n.AwaitLog("cannot reach the server at " + f.Address)
	rig.Contains(t, rig.Read(n.Log), "check that `lockstep server` runs there")
	rig.Execute(t, rig.Command(t, "lockstep-node", n.Args...)).Refused(t, "another lockstep-node is already running on "+n.Root, "stop it")

	f.Restart()
	n.Await(phase.Done)
	n.Terminate(promptly)
	rig.Eventually(t, "it is offline", func() bool { return !n.Status().GetConnected() })
	n.Args = []string{"run", "--root", n.Root, "--sandbox"}
	n.Start()
	rig.Eventually(t, "it is back with no token", func() bool { return n.Status().GetConnected() })
}

func TestADeletedNodeComesBackOnlyWithANewToken(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	rig.Write(t, n.Root+"/etc/a", "by hand", 0o644)
	f.Roll(rig.Config("a", rig.Files("/etc/a", "a")))
	target := f.Pool("worker").GetTarget()
	f.OK("node", "delete", "n1")
	n.AwaitLog("was deleted from this fleet")
	n.Terminate(promptly)
	n.Start()
	rig.Steadily(t, "it stays deleted", func() bool { return n.Status() == nil })
	rig.Equal(t, "its events", n.Phases(target), rig.WholeUpdate)

	n.Terminate(promptly)
	n.Args[slices.Index(n.Args, f.Token)] = strings.TrimSpace(f.OK("token", "create"))
	n.Start()
	rig.Eventually(t, "it is back", func() bool { return n.Status().GetCurrent() == target })
	f.OK("delete", "config", "a", "--wait")
	rig.Equal(t, "the file that it had before it first joined", n.Read("/etc/a"), "by hand")
}

func TestANodeThatJoinsAgainInMidUpdateUndoesItAndCountsAsOutMeanwhile(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	rejoin := func() {
		n.Kill()
		f.OK("node", "delete", "n1", "--force")
		n.Args[slices.Index(n.Args, "--token")+1] = strings.TrimSpace(f.OK("token", "create"))
		n.Start()
	}
	f.OK("rollout", "pause", "worker")
	f.Apply(rig.Config("a", rig.Files("/etc/a", "a")))
	target := f.Pool("worker").GetTarget()
	n.Await(phase.Fetched)
	// Without its receipt, the node would repeat Fetched and go on with the same attempt.
	rig.Eventually(t, "it has its receipt", func() bool { return !strings.Contains(n.Read("/var/lib/lockstep/journal.json"), `"outbox"`) })
	rejoin()
	n.Await(phase.Fetched)
	rig.Equal(t, "events", n.Phases(target), "Fetched Abandoned Fetched")

	n.Shut("pre-reboot")
	n.Shut("undrain")
	f.OK("rollout", "resume", "worker")
	n.AwaitHook("pre-reboot")
	f.OK("rollout", "pause", "worker")
	rejoin()
	rig.Eventually(t, "it is back", func() bool { return n.Status().GetConnected() })
	rig.Equal(t, "updating", f.Pool("worker").GetUpdatingCount(), 1)
	rig.Contains(t, f.Pool("worker").GetMessage(), "n1 holds the only slot: out of service for")
	n.Open("undrain")
	n.Await(phase.Fetched)
	rig.Equal(t, "updating", f.Pool("worker").GetUpdatingCount(), 0)
	rig.Equal(t, "its file", n.Read("/etc/a"), rig.Absent)
}

func TestAReinstalledMachineTakesOverItsNameAndItsSlot(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	old := f.Join(1)[0]
	f.OK("node", "label", "n1", "rack=7")
	old.Shut("pre-reboot")
	f.Apply(rig.Config("a", rig.Files("/etc/a", "a")))
	old.AwaitHook("pre-reboot")
	old.Kill()
	f.Run("token", "create", "--replace", "n2").Refused(t, "there is no node")
	f.Token = strings.TrimSpace(f.OK("token", "create", "--replace", "n1"))
	rig.Execute(t, rig.Command(t, "lockstep-node", f.Machine("other").Args...)).Refused(t, "only for the node n1")

	f.OK("rollout", "pause", "worker")
	fresh := f.Machine("n1", "--root", f.Path("reinstalled"))
	fresh.Start()
	fresh.Await(phase.Fetched)
	rig.Equal(t, "its slot and its label", []string{fresh.Status().GetSlotPool(), fresh.Status().GetLabels()["rack"]}, []string{"worker", "7"})
	old.Open("pre-reboot")
	f.OK("rollout", "resume", "worker")
	f.Settle()
	rig.Equal(t, "its file", rig.Read(f.Path("reinstalled/etc/a")), "a")

	old.Start()
	old.AwaitLog("deleted from this fleet, or replaced")
	rig.Execute(t, rig.Command(t, "lockstep-node", f.Machine("n1", "--root", f.Path("third")).Args...)).Refused(t, "is used up")
}

func TestJoiningOnTheFirstBootPortSaysWhichPortToUse(t *testing.T) {
	t.Parallel()
	wrong := rig.FreeAddress(t)
	f := rig.NewFleet(t, "--ignition-listen", wrong)
	rig.Execute(t, rig.Command(t, "lockstep-node", "run", "--server", wrong, "--token", f.Token, "--root", f.Path("n1"), "--sandbox")).
		Refused(t, "not as a Lockstep server", "7443")
}
