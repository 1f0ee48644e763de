package test

import (
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// has sends an inventory, of "NAME VERSION" or "NAME VERSION held".
func (a *agent) has(lines ...string) {
	a.t.Helper()
	list := &pb.Inventory{}
	for _, line := range lines {
		words := strings.Fields(line)
		list.Packages = append(list.Packages, &pb.InstalledPackage{Name: words[0], Version: words[1], Held: len(words) > 2})
	}
	rig.Must(a.t, a.session.SendInventory(a.t.Context(), list))
}

// takePatch does the agent's part in its patch, and waits until it is asked for no more.
func (a *agent) takePatch(lines ...string) {
	a.t.Helper()
	if a.fetchPatch(lines...); len(lines) == 0 {
		a.say(phase.Done)
	} else {
		a.update()
	}
	a.awaitNoPatch()
}

func (a *agent) awaitNoPatch() {
	a.t.Helper()
	rig.Eventually(a.t, a.Name+" is assigned no patch", func() bool { return a.assignment().GetPatch() == nil })
}

func (a *agent) failToInstall() {
	a.t.Helper()
	a.takeGrant()
	rig.Must(a.t, a.acknowledge(&pb.Acknowledgement{Phase: phase.Failed, Reason: pb.FailureReason_FAILURE_REASON_PACKAGES, Message: "postinst"}))
	a.say(phase.RolledBack)
}

// stagedFleet has one node in staging and one in production, which comes after it.
func stagedFleet(t *testing.T) (f *rig.Fleet, first, later *agent) {
	t.Helper()
	f = rig.NewFleet(t)
	f.Apply(rig.Pool("staging"), rig.Pool("production", "rollout: {after: [staging]}"))
	first, later = joinPatchable(t, f, "a", "staging"), joinPatchable(t, f, "b", "production")
	f.OK("rollout", "status", "staging", "--wait")
	f.OK("rollout", "status", "production", "--wait")
	return f, first, later
}

func TestARepeatedPatchSkipsNoStep(t *testing.T) {
	t.Parallel()
	f, canary, later := stagedFleet(t)
	f.Apply(rig.Pool("staging", "rollout: {steps: [{nodes: 1, approve: true}]}"))
	f.OK("rollout", "patch", "staging")
	canary.takePatch("foo 1 3")
	canary.has("foo 3")
	canary.report(&pb.Report{Unhealthy: "foo is down"})
	f.Run("rollout", "patch", "staging", "production").Refused(t, "pool staging has a patch under way")

	f.OK("rollout", "patch", "staging", "--cancel")
	f.OK("rollout", "patch", "staging", "production")
	canary.takePatch()
	canary.report(&pb.Report{Unhealthy: "foo is down"})
	later.fetchPatch("foo 1 3")
	rig.Contains(t, f.Pool("staging").GetMessage(), "foo is down")
	later.waits()
	canary.report(&pb.Report{})
	later.waits()
	f.OK("rollout", "approve", "staging")
	later.update()
}

func TestAPoolIsNotPatchedApartFromOneThatIsTryingAPatch(t *testing.T) {
	t.Parallel()
	f, canary, later := stagedFleet(t)
	f.OK("rollout", "patch", "production")
	f.Run("rollout", "patch", "staging").Refused(t, "pool production has a patch under way")
	f.OK("rollout", "patch", "production", "--cancel")
	later.awaitNoPatch()

	f.OK("rollout", "patch", "staging")
	f.Run("rollout", "patch", "production").Refused(t, "and then `lockstep rollout patch production staging`")
	canary.fetchPatch("foo 1 4")
	canary.failToInstall()
	rig.Contains(t, f.Run("rollout", "patch", "staging", "--undo").Stderr, "nothing is undone in pool staging")
	canary.awaitNoPatch()
	f.Run("rollout", "patch", "production").Refused(t, "whose last patch was cancelled or undone")

	// A patch that changes nothing shows nothing.
	f.OK("rollout", "patch", "staging", "--package", "bar")
	canary.takePatch()
	f.Run("rollout", "patch", "production").Refused(t, "whose last patch was cancelled or undone")
	f.OK("rollout", "patch", "staging")
	canary.takePatch("foo 1 5")
	f.OK("rollout", "patch", "production")
}

func TestAnUndoIsForTheLastPatchThatChangedSomething(t *testing.T) {
	t.Parallel()
	f, a, later := stagedFleet(t)
	f.OK("rollout", "patch", "production")
	later.takePatch("foo 0 1")
	f.OK("rollout", "patch", "staging")
	a.takePatch("foo 1 2")
	changed := a.hello.GetPatch()
	a.has("foo 2")
	rig.Contains(t, f.Run("rollout", "patch", "staging", "--package", "fooo").Stderr, "has reported the package fooo")
	a.takePatch()

	rig.Contains(t, f.Run("rollout", "patch", "staging", "production", "--undo").Stderr, "nothing is undone in pool production")
	rig.Equal(t, "the patch that is undone", f.Pool("staging").GetPatch().GetUndo(), changed)
	a.takePatch("foo 2 1")
	f.Run("rollout", "patch", "staging", "production", "--undo").Refused(t, "none to undo")
}

func TestAVersionThatOnlyFailedBindsNoOne(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	a, b := joinPatchable(t, f, "a", "worker"), joinPatchable(t, f, "b", "worker")
	fetch := func(n *agent, version string) {
		n.begin(&pb.Acknowledgement{Cost: pb.Cost_COST_REBOOT, Packages: changes("app - " + version)})
	}
	f.Apply(rig.Config("a", rig.Files("/etc/a", "")))
	fetch(a, "1")
	rig.Eventually(t, "the version is proven", func() bool { return b.assignment().GetProvenVersions() != nil })
	fetch(b, "1")
	a.failToInstall()
	b.awaitNoVersions()

	f.OK("rollout", "retry", "worker")
	b.awaitFetchAgain()
	fetch(a, "2")
	a.update()
	fetch(b, "3")
	b.awaitFetchAgain()
	rig.Equal(t, "the proven versions", b.provenVersions(), map[string]string{"app": "2"})
}

func TestAPoolWithNothingToUpgradeStillBindsThoseAfterIt(t *testing.T) {
	t.Parallel()
	f, first, later := stagedFleet(t)
	first.has("foo 3", "kernel 9", "kernel 10")
	f.OK("rollout", "patch", "staging", "production")
	later.fetchPatch("foo 1 4")
	first.takePatch()
	later.awaitFetchAgain()
	rig.Equal(t, "the proven versions", later.provenVersions(), map[string]string{"foo": "3", "kernel": "10"})
	later.takePatch("foo 1 3")
}

func TestANodeThatLacksThePatchsVersionIsNotPatched(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	canary, stale := joinPatchable(t, f, "a", "worker"), joinPatchable(t, f, "b", "worker")
	holding, ahead := joinPatchable(t, f, "c", "worker"), joinPatchable(t, f, "d", "worker")
	canary.has("foo 9")
	stale.has("foo 8")
	holding.has("foo 8 held")
	ahead.has("foo 8", "foo 11")
	f.OK("rollout", "patch", "worker")
	for _, a := range []*agent{stale, holding, ahead} {
		a.takePatch()
	}
	canary.takePatch("foo 9 10")
	stale.takePatch()
	stale.AwaitMessage("blocked: it has foo 8 where the patch gave other nodes 10; mend its repositories and run `lockstep node retry b`")
	rig.Equal(t, "the updated nodes", f.Pool("worker").GetUpdatedCount(), 3)

	f.OK("node", "retry", "b")
	stale.takePatch("foo 8 10")
	f.OK("rollout", "status", "worker", "--wait")
}

func TestAConfigGoesOutWithoutAHaltedPatch(t *testing.T) {
	t.Parallel()
	f, a, later := stagedFleet(t)
	f.OK("rollout", "patch", "staging")
	a.fetchPatch("foo 1 4")
	a.failToInstall()

	f.Apply(rig.Config("a", rig.Files("/etc/a", "")))
	a.awaitNoPatch()
	rig.Equal(t, "whether the config is barred", a.assignment().GetBarred(), false)
	a.hello.Patch = ""
	for _, n := range []*agent{a, later} {
		n.fetch()
		n.update()
	}
	rig.Eventually(t, "the patch is halted still", func() bool { return a.assignment().GetBarred() && f.Pool("staging").GetHalted() })

	// A node that joins now gets the config too.
	newcomer := newAgent(t, f, "c", strings.TrimSpace(f.OK("token", "create", "--label", "node-role.kubernetes.io/staging=")))
	newcomer.hello.Capabilities = a.hello.GetCapabilities()
	newcomer.connect()
	newcomer.fetch()
	newcomer.update()
	newcomer.fetchPatch("foo 1 4")
	newcomer.AwaitMessage("other nodes failed")
}

func TestOfTwoNodesWithDifferentVersionsOnlyOneIsGrantedAtOnce(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	f.Apply(rig.Pool("worker", "maxUnavailable: 2"))
	a, b := joinPatchable(t, f, "a", "worker"), joinPatchable(t, f, "b", "worker")
	f.OK("rollout", "pause", "worker")
	f.OK("rollout", "patch", "worker")
	a.fetchPatch("ssl 1 2")
	b.fetchPatch("ssl 1 3")
	f.OK("rollout", "resume", "worker")
	rig.Eventually(t, "one is told to fetch again", func() bool { return a.assignment().GetFetchAgain() || b.assignment().GetFetchAgain() })
	rig.Equal(t, "the nodes with a slot", f.Pool("worker").GetUpdatingCount(), 1)
}
