package test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

var changeOfA = rig.Config("a", rig.Files("/etc/a", "new"))

// startInOrder starts a rollout once all nodes have fetched it, so that the oldest goes first.
func startInOrder(f *rig.Fleet, nodes []*rig.Machine, documents ...string) {
	f.OK("rollout", "pause", "worker")
	f.Apply(documents...)
	for _, n := range nodes {
		n.Await(phase.Fetched)
	}
	f.OK("rollout", "resume", "worker")
}

func TestAPoolCompletesWithoutItsHeldNodes(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	nodes := f.Join(2)
	f.OK("node", "hold", "n1")
	rig.Contains(t, f.OK("apply", "-f", f.File(changeOfA), "--wait"), "1/2 nodes", "1 held")

	f.Token = strings.TrimSpace(f.OK("token", "create", "--hold"))
	late := f.Machine("late")
	late.Start()
	late.Await(phase.Fetched)
	nodes[0].Await(phase.Fetched)
	hookTail{fleet: f}.stopsAt(t, "n2")
	rig.Equal(t, "held nodes in the table", strings.Count(f.OK("get", "nodes"), " Held "), 2)
	rig.Contains(t, f.OK("rollout", "status", "worker"), "2 held", "`lockstep node unhold late`")

	for _, n := range []*rig.Machine{late, nodes[0]} {
		rig.Equal(t, n.Name+"'s file while it is held", n.Read("/etc/a"), rig.Absent)
		f.OK("node", "unhold", n.Name)
		f.Settle()
		rig.Equal(t, n.Name+"'s file", n.Read("/etc/a"), "new")
	}
	rig.Equal(t, "the order", hookTail{fleet: f}.drained(), "n2 late n1")
}

func TestReleasingANodeThatIsStuckInItsDrainLetsTheNextGo(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	nodes := f.Join(2)
	stuck := nodes[0]
	stuck.Shut("drain")
	stuck.Shut("undrain")
	startInOrder(f, nodes, changeOfA)
	stuck.AwaitHook("drain")
	holder := regexp.MustCompile(`(?m)^ +n1 +slot for \d+[sm] +Granted for \d+[sm] +draining`)
	for _, status := range []string{f.OK("status"), f.OK("rollout", "status", "worker")} {
		if !holder.MatchString(status) {
			t.Fatalf("the holder is not named in:\n%s", status)
		}
	}

	rig.Contains(t, f.OK("node", "release", "n1"), "once it has undone its attempt")
	stuck.AwaitHook("undrain")
	hookTail{fleet: f}.stopsAt(t, "n1")
	stuck.Open("undrain")
	f.Settle()
	rig.Equal(t, "hooks", f.HookLog(), []string{"n1 drain", "n1 undrain", "n2 drain", "n2 pre-reboot", "n2 undrain"})
	rig.Equal(t, "its file", stuck.Read("/etc/a"), rig.Absent)
	rig.Contains(t, f.OK("node", "release", "n1"), "no slot to free")

	stuck.Open("drain")
	f.OK("node", "unhold", "n1")
	f.Settle()
	rig.Equal(t, "its file", stuck.Read("/etc/a"), "new")
}

func TestAReleasedNodeThatHasSwitchedRollsBackAndHaltsNothing(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	nodes := f.Join(2)
	nodes[0].Hook("health", "never", `if [ -e "$LOCKSTEP_ROOT/etc/a" ]; then echo "n1 unwell" >> `+f.Path("hooks.log")+`; exit 1; fi`)
	startInOrder(f, nodes, rig.Pool("worker", "rollout: {healthTimeout: 1h}"), changeOfA)
	nodes[0].AwaitHook("unwell")

	f.OK("node", "release", "n1")
	f.Settle()
	rig.Contains(t, nodes[0].Phases(f.Pool("worker").GetTarget()), "Rebooting Failed RolledBack")
	rig.Equal(t, "files", []string{nodes[0].Read("/etc/a"), nodes[1].Read("/etc/a")}, []string{rig.Absent, "new"})
	log := f.HookLog()
	rig.Equal(t, "the last hooks", log[len(log)-4:], []string{"n1 undrain", "n2 drain", "n2 pre-reboot", "n2 undrain"})
}

func TestAnOfflineNodeLosesItsSlotAtOnceAndUndrainsWhenItReturns(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	nodes := f.Join(2)
	lost := nodes[0]
	lost.Shut("pre-reboot")
	startInOrder(f, nodes, changeOfA)
	lost.AwaitHook("pre-reboot")
	lost.Kill()
	lost.Open("pre-reboot")
	awaitStatus(t, f, "`lockstep node release n1`")
	hookTail{fleet: f}.stopsAt(t, "n1")

	rig.Contains(t, f.OK("node", "release", "n1"), "its slot is free now")
	f.Settle()
	hooks, boot := tailHooks(f), lost.BootID()
	lost.Start()
	lost.AwaitHook("undrain")
	lost.Await(phase.Fetched)
	rig.Equal(t, "its file and boot", []string{lost.Read("/etc/a"), lost.BootID()}, []string{rig.Absent, boot})
	rig.Equal(t, "drains since it returned", hooks.drained(), "")

	f.OK("node", "unhold", "n1")
	f.Settle()
	rig.Equal(t, "its file", lost.Read("/etc/a"), "new")
}

func TestARolloutHaltsOnlyPastMaxFailures(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	nodes := f.Join(4)
	for _, n := range []*rig.Machine{nodes[0], nodes[2]} {
		n.Hook("health", "allergic", `[ ! -e "$LOCKSTEP_ROOT/etc/a" ]`)
	}
	startInOrder(f, nodes, rig.Pool("worker", "rollout: {maxFailures: 1, healthTimeout: 200ms}"), changeOfA)
	f.Run("rollout", "status", "worker", "--wait").Refused(t, "halted", "n1, n3")
	nodes[2].Await(phase.RolledBack)
	hookTail{fleet: f}.stopsAt(t, "n1", "n2", "n3")
	rig.Equal(t, "the file of the node in between", nodes[1].Read("/etc/a"), "new")
}

func TestOfflineNodesCountUnlessTheyAreIgnored(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	nodes := f.Join(2)
	nodes[0].Kill()
	nodes[0].AwaitMessage("offline")
	f.Apply(changeOfA)
	nodes[1].Await(phase.Fetched)
	awaitStatus(t, f, "waiting for offline nodes (n1)")
	hookTail{fleet: f}.stopsAt(t)

	rig.Contains(t, f.OK("apply", "-f", f.File(rig.Pool("worker", "rollout: {offlineNodes: Ignore}")), "--wait"), "1/2 nodes", "1 offline")
	nodes[0].Start()
	nodes[0].AwaitHook("undrain")
	rig.Equal(t, "the order", hookTail{fleet: f}.drained(), "n2 n1")
	rig.Equal(t, "the late node's file", nodes[0].Read("/etc/a"), "new")
}

func TestOnlyUpdatesThatDrainWaitForAWindow(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	zone, err := time.LoadLocation("Asia/Kathmandu")
	rig.Must(t, err)
	opening := func(at time.Time) string {
		at = at.In(zone)
		return rig.Pool("worker", fmt.Sprintf("rollout: {windows: [{days: [%s], start: %s, length: 1h, timeZone: %s}]}", at.Weekday(), at.Format("15:04"), zone))
	}
	f.Roll(opening(time.Now().Add(3*time.Hour)), rig.Config("keys", rig.Ignition("passwd: {users: [{name: core, sshAuthorizedKeys: [ssh-ed25519 AAAA]}]}")))
	f.Apply(changeOfA)
	awaitStatus(t, f, "waiting for the window that opens")
	hookTail{fleet: f}.stopsAt(t)

	// Nothing but the clock lets the node go. Windows open on the minute, so this takes up to one.
	opens := time.Now().Add(time.Minute + 3*time.Second).Truncate(time.Minute)
	f.Apply(opening(opens))
	n.AwaitHook("drain")
	if early := time.Until(opens); early > 0 {
		t.Fatalf("the node drained %s before the window opened", early)
	}
	f.Settle()
}
