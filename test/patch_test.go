package test

import (
	"bytes"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// joinPatchable returns an agent with a package manager, in a pool, that is done on its target.
func joinPatchable(t *testing.T, f *rig.Fleet, name, pool string) *agent {
	t.Helper()
	a := newAgent(t, f, name, strings.TrimSpace(f.OK("token", "create", "--label", "node-role.kubernetes.io/"+pool+"=")))
	a.hello.Capabilities = &pb.Capabilities{PackageManager: "apt", Platform: "debian 12 amd64"}
	a.connect()
	a.settle()
	return a
}

// changes reads "NAME BEFORE AFTER", where - is no version.
func changes(lines ...string) (all []*pb.PackageChange) {
	for _, line := range lines {
		words := strings.Fields(line)
		all = append(all, &pb.PackageChange{Name: words[0], Before: strings.Trim(words[1], "-"), After: strings.Trim(words[2], "-")})
	}
	return all
}

// fetchPatch says Fetched for the patch that the agent is assigned, with the given changes.
func (a *agent) fetchPatch(lines ...string) {
	a.t.Helper()
	rig.Eventually(a.t, a.Name+" is assigned a patch", func() bool { return a.assignment().GetPatch() != nil })
	ack := &pb.Acknowledgement{Patch: a.assignment().GetPatch().GetId(), Cost: pb.Cost_COST_REBOOT, Packages: changes(lines...)}
	if len(lines) == 0 {
		ack.Cost = pb.Cost_COST_UNCHANGED
	}
	a.hello.Patch, a.hello.Cost = ack.GetPatch(), ack.GetCost()
	a.begin(ack)
}

func (a *agent) awaitFetchAgain() {
	a.t.Helper()
	rig.Eventually(a.t, a.Name+" is told to fetch again", func() bool { return a.assignment().GetFetchAgain() })
	rig.Equal(a.t, "whether "+a.Name+" has a grant", a.granted(), false)
	a.say(phase.Abandoned)
}

func (a *agent) provenVersions() map[string]string {
	a.t.Helper()
	var data bytes.Buffer
	versions := &pb.ProvenVersions{}
	rig.Must(a.t, a.session.Fetch(a.t.Context(), a.assignment().GetProvenVersions(), &data))
	rig.Must(a.t, proto.Unmarshal(data.Bytes(), versions))
	return versions.GetVersions()
}

func (a *agent) awaitNoVersions() {
	a.t.Helper()
	rig.Eventually(a.t, "the proven versions end", func() bool { return a.assignment().GetProvenVersions() == nil })
}

func TestAPatchGivesLaterPoolsWhatItsCanaryProved(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	f.Apply(rig.Pool("staging", "maxUnavailable: 5"), rig.Pool("production", "rollout: {after: [staging]}"))
	canary, second := joinPatchable(t, f, "a", "staging"), joinPatchable(t, f, "b", "staging")
	later, fedora := joinPatchable(t, f, "c", "production"), joinPatchable(t, f, "d", "production")
	outsider := joinPatchable(t, f, "e", "worker")
	fedora.hangUp()
	fedora.hello.Capabilities.Platform = "fedora 42 x86_64"
	fedora.connect()
	rig.Must(t, canary.session.SendInventory(t.Context(), &pb.Inventory{Updaters: []string{"unattended-upgrades.service"}, Packages: []*pb.InstalledPackage{
		{Name: "bash", Version: "5"}, {Name: "curl", Version: "1", Held: true}, {Name: "ssl", Version: "1", Upgrade: "2"},
		{Name: "vim", Version: "1", Upgrade: "2"},
	}}))

	f.Run("rollout", "patch", "staging", "nowhere").Refused(t, "nowhere")
	rig.Equal(t, "a patch after a refusal", f.Pool("staging").GetPatch() != nil, false)
	f.OK("rollout", "pause", "staging")
	rig.Contains(t, f.Run("rollout", "patch", "staging", "production").Stderr, "unattended-upgrades.service upgrades packages by itself on 1 node (a)")
	f.Run("rollout", "patch", "production").Refused(t, "has a patch under way")
	f.Run("rollout", "reboot", "production").Refused(t, "has a patch under way")
	canary.fetchPatch("ssl 1 2", "old 1 -")
	// The mirror moves on while the canary waits for its grant.
	rig.Must(t, canary.session.SendInventory(t.Context(), &pb.Inventory{Packages: []*pb.InstalledPackage{{Name: "bash", Version: "5", Upgrade: "6"}}}))
	second.fetchPatch("ssl 1 3")
	later.fetchPatch("bash 5 6", "ssl 1 2")
	fedora.fetchPatch("ssl 1 9")
	later.AwaitMessage("has yet to take the patch; waiting for the pools that come first")
	rig.Contains(t, f.OK("status"), "0/2 updated, patching")

	// Both are ready at once, so that one transaction has to tell them apart.
	f.OK("rollout", "resume", "staging")
	canary.update()
	second.awaitFetchAgain()
	rig.Equal(t, "the proven versions", second.provenVersions(), map[string]string{"bash": "5", "ssl": "2"})
	for _, a := range []*agent{fedora, outsider} {
		rig.IsRefusal(t, "another node's download", a.session.Fetch(t.Context(), second.assignment().GetProvenVersions(), &bytes.Buffer{}))
	}
	second.fetchPatch("ssl 1 3")
	second.AwaitMessage("blocked: it has fetched ssl 3 where the rollout has granted 2")
	rig.Equal(t, "whether it is sent round again", second.assignment().GetFetchAgain(), false)
	second.say(phase.Abandoned)
	second.fetchPatch("ssl 1 2")
	second.update()

	fedora.update()
	later.awaitFetchAgain()
	later.fetchPatch("ssl 1 2")
	later.update()
	f.OK("rollout", "status", "production", "--wait")
	later.awaitNoVersions()
	viewer := f.User("vera", "viewer")
	rig.Contains(t, f.As(viewer, "get", "events", "a").Stdout, "packages: old 1 (removed), ssl 1 -> 2")
	rig.Contains(t, f.OK("audit"), "patch pools production, staging")
}

func TestAnApplyIsHeldToItsCanarysVersionsToo(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	f.Apply(rig.Pool("staging"), rig.Pool("production", "rollout: {after: [staging]}"))
	canary, later := joinPatchable(t, f, "a", "staging"), joinPatchable(t, f, "b", "production")
	fetch := func(a *agent, version string) {
		packages := changes("nginx - "+version, "pinned - "+a.Name)
		packages[1].Fixed = true
		a.begin(&pb.Acknowledgement{Cost: pb.Cost_COST_REBOOT, Packages: packages})
	}
	f.Apply(rig.Config("a", rig.Files("/etc/a", "")))
	fetch(canary, "1")
	canary.update()
	f.OK("rollout", "status", "staging", "--wait")
	fetch(later, "2")
	later.awaitFetchAgain()
	rig.Equal(t, "the proven versions", later.provenVersions(), map[string]string{"nginx": "1"})
	fetch(later, "1")
	later.update()
	later.awaitNoVersions()

	later.hello.Attempt, later.hello.Target = "bad", later.assignment().GetTarget()
	for what, ack := range map[string]*pb.Acknowledgement{
		"a flag for a name":     {Cost: pb.Cost_COST_WRITE, Packages: changes("--force 1 2")},
		"a glob for a version":  {Cost: pb.Cost_COST_WRITE, Packages: changes("a 1 2*")},
		"two versions":          {Cost: pb.Cost_COST_WRITE, Packages: changes("a 1 2", "a 1 3")},
		"changes with no grant": {Cost: pb.Cost_COST_UNCHANGED, Packages: changes("a 1 2")},
		"a path for a patch":    {Cost: pb.Cost_COST_WRITE, Patch: "a/b"},
	} {
		ack.Phase = phase.Fetched
		rig.IsRefusal(t, what, later.acknowledge(ack))
	}
}

func TestAPatchsFailuresHaltItAndEndWithIt(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	a, b := joinPatchable(t, f, "a", "worker"), joinPatchable(t, f, "b", "worker")
	fail := func() {
		a.fetchPatch("ssl 1 2")
		a.takeGrant()
		rig.Must(t, a.acknowledge(&pb.Acknowledgement{Phase: phase.Failed, Reason: pb.FailureReason_FAILURE_REASON_PACKAGES, Message: "postinst"}))
		a.say(phase.RolledBack)
		f.Run("rollout", "status", "worker", "--wait").Refused(t, "halted: a failed (postinst)")
		rig.Equal(t, "whether it is barred", a.assignment().GetBarred(), true)
	}
	f.Run("rollout", "patch", "worker", "--undo").Refused(t, "none to undo")
	f.OK("rollout", "patch", "worker")
	fail()
	b.fetchPatch("ssl 1 2")
	b.AwaitMessage("other nodes failed")
	b.say(phase.Abandoned)
	rig.Contains(t, f.OK("rollout", "retry", "worker"), "1 failure forgotten")
	fail()

	f.OK("rollout", "patch", "worker", "--cancel", "--wait")
	f.Run("rollout", "patch", "worker", "--cancel").Refused(t, "no patch under way")
	rig.Equal(t, "the conditions", f.Conditions(), "Updated:AllNodesDone")
	a.awaitNoVersions()
	f.OK("rollout", "patch", "worker")
	a.fetchPatch("ssl 1 3")
	rig.Equal(t, "whether it is barred from the next patch", a.assignment().GetBarred(), false)
	a.takeGrant()

	f.OK("node", "release", "a", "--force")
	rig.Eventually(t, "the node is told", func() bool { return a.assignment().GetTakenAway() == a.hello.GetAttempt() })
}

func TestUndoingASickCanarysPatchStopsThePoolsAfterIt(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	f.Apply(rig.Pool("staging"), rig.Pool("production", "rollout: {after: [staging]}"))
	spared, canary, rest := joinPatchable(t, f, "a", "staging"), joinPatchable(t, f, "b", "staging"), joinPatchable(t, f, "c", "staging")
	later := joinPatchable(t, f, "d", "production")
	f.Apply(rig.Pool("staging", "rollout: {steps: [{nodes: 1, soak: 1h}]}"))
	f.OK("rollout", "patch", "staging", "production")
	spared.fetchPatch()
	spared.say(phase.Done)
	canary.fetchPatch("ssl 1 2")
	canary.update()
	rest.fetchPatch("ssl 1 2")
	later.fetchPatch("ssl 1 2")
	rest.AwaitMessage("waiting for a later step")
	canary.report(&pb.Report{Unhealthy: "nginx is down"})
	rig.Contains(t, f.Pool("staging").GetMessage(), "go back with `lockstep rollout patch staging --undo`")

	patch := f.Pool("staging").GetPatch().GetId()
	rig.Contains(t, f.Run("rollout", "patch", "staging", "--undo").Stderr, "cancelled in pool production too")
	for _, a := range []*agent{spared, canary, rest} {
		rig.Eventually(t, a.Name+" is told of the undo", func() bool { return a.assignment().GetPatch().GetUndo() == patch })
		rig.Equal(t, "whether an undo has proven versions", a.assignment().GetProvenVersions() != nil, false)
	}
	canary.fetchPatch("ssl 2 1")
	canary.update()
	for _, a := range []*agent{spared, rest} {
		a.fetchPatch()
		a.say(phase.Done)
	}
	f.OK("rollout", "status", "staging", "--wait")
	later.waits()
	rig.Equal(t, "production's patch", later.assignment().GetPatch() != nil, false)
}

func TestAPatchWaitsForTheTargetsSteps(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	f.Apply(rig.Pool("web", "rollout: {steps: [{nodes: 1, approve: true}]}"))
	a := joinPatchable(t, f, "a", "web")
	f.OK("rollout", "patch", "web")
	f.Run("rollout", "status", "web", "--wait", "--timeout", "1s").Refused(t, "a patch starts once the target has rolled out")
	a.AwaitMessage("waiting: the patch starts once")
	rig.Equal(t, "whether the patch is assigned", a.assignment().GetPatch() != nil, false)
	f.OK("rollout", "approve", "web")
	a.fetchPatch("ssl 1 2")
	a.update()
	rig.Equal(t, "whether the patch needs an approval of its own", f.Pool("web").GetAwaitingApproval(), true)
}

func TestANodeWithNoPackageManagerIsNeverCountedAsPatched(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	old := newAgent(t, f, "old", f.Token)
	old.hello.ProtocolLevel = 1
	old.connect()
	old.settle()
	f.OK("rollout", "patch", "worker")
	old.AwaitMessage("blocked: its daemon reports no package manager; upgrade lockstep-node")
	rig.Equal(t, "the conditions", f.Conditions(), "Updating:NodesBlocked Degraded:NodesBlocked")
	rig.Contains(t, f.OK("rollout", "patch", "worker", "--dry-run"), "1 node (old): blocked: its daemon reports no package manager")

	f.Apply(rig.Config("a", rig.Files("/etc/a", "")))
	old.fetch()
	old.update()
	old.AwaitMessage("blocked: its daemon reports no package manager")
	rig.Equal(t, "whether it was sent the patch", old.assignment().GetPatch() != nil, false)
	rig.Equal(t, "the updated nodes", f.Pool("worker").GetUpdatedCount(), 0)
	f.OK("rollout", "patch", "worker", "--undo", "--wait")
}

func TestARestoreEndsAPatchAndLetsItsAttemptsFinish(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	a := joinPatchable(t, f, "a", "worker")
	rig.Must(t, a.session.SendInventory(t.Context(), &pb.Inventory{Packages: []*pb.InstalledPackage{{Name: "ssl", Version: "1"}}}))
	f.OK("rollout", "patch", "worker")
	backUp(t, f)
	a.fetchPatch("ssl 1 2")
	a.takeGrant()
	a.say(phase.Drained, phase.Staged)
	loseDisk(t, f)
	restore(t, f)
	rig.Eventually(t, "the node is let in", func() bool { return a.dial() == nil })
	a.say(phase.Rebooting, phase.Verified, phase.Done)
	events, err := f.API.Events(t.Context(), nil)
	rig.Must(t, err)
	rig.Equal(t, "the patch of the rebuilt attempt", events[len(events)-1].GetPatch(), a.hello.GetPatch())
	rig.Equal(t, "whether the patch is back", f.Pool("worker").GetPatch() != nil, false)
	rig.Contains(t, f.OK("get", "packages"), "ssl")
	f.OK("rollout", "patch", "worker", "--undo")
	rig.Eventually(t, "the undo is assigned", func() bool { return a.assignment().GetPatch().GetUndo() == a.hello.GetPatch() })
}
