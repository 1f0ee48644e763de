package simulation

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	sim "github.com/lockstep-fleet/lockstep/internal/simulation"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/operate"
)

// patchWitness is what the checks remember of packages. It goes by what nodes sent, not by the server's lists.
type patchWitness struct {
	// changes are what each attempt said that it would change.
	changes map[string][]*pb.PackageChange
	// upgradedBy is the last patch that upgraded one of each node's libraries.
	upgradedBy map[string]string
	// granted has the versions of each package that each rollout granted, by attempt.
	granted map[grantedIn]map[string]string
	// givenUp has the patches that were cancelled or undone in the first pool, while the second came after it.
	givenUp map[string]bool
}

// grantedIn is a package in a patch, or else in one revision's rollout through pools that "after" joins.
type grantedIn struct {
	name, patch, chain string
	revision           int32
}

func (r *run) Mirror() *sim.Mirror { return r.mirror }

func (r *run) ProvenVersions(blob *pb.Blob) map[string]string {
	versions := &pb.ProvenVersions{}
	if err := proto.Unmarshal(r.provenData[blob.GetDigest()], versions); err != nil {
		r.Violatef("the proven versions cannot be read: %v", err)
	}
	return versions.GetVersions()
}

// publish puts a new version on the mirror, which may drop the ones before it.
func (r *run) publish() {
	pkg := sim.Pick(r.World, sim.LibA, sim.LibA, sim.LibB, sim.Tool)
	r.mirror.Latest[pkg]++
	version := r.mirror.Latest[pkg]
	if pkg != sim.Tool && r.OneIn(8) {
		r.mirror.Flaws[pkg][version] = sim.Pick(r.World, sim.FailsToInstall, sim.FailsHealth)
	}
	if r.OneIn(8) {
		r.mirror.Oldest[pkg] = version
	}
	r.Logf("mirror", "has %s %d to %d, with the flaw %d", sim.PackageNames[pkg], r.mirror.Oldest[pkg], version, r.mirror.Flaws[pkg][version])
}

// patchAtRandom starts, cancels or undoes a patch.
func (r *run) patchAtRandom() {
	req := &pb.PatchPoolsRequest{Pools: sim.Pick(r.World, pools, pools, pools[:1], pools[1:])}
	req.Cancel = r.OneIn(10)
	req.Undo = !req.GetCancel() && r.OneIn(6)
	r.patch(req)
}

func (r *run) patch(req *pb.PatchPoolsRequest) {
	var givenUp string
	r.act("patches "+r.describe(req), "", func() { r.givenUp[givenUp] = true }, func(o operate.Operator) error {
		givenUp = ""
		if (req.GetCancel() || req.GetUndo()) && req.GetPools()[0] == pools[0] && chained(o.Fleet) {
			givenUp = o.Fleet.Progress[pools[0]].GetPatch().GetId()
			if o.Fleet.Progress[pools[0]].GetPatch().GetUndo() != "" {
				givenUp = ""
			}
		}
		_, err := o.Patch(req)
		return err
	})
}

func chained(f *fleet.Fleet) bool {
	return len(f.Head.Pools[pools[1]].GetSpec().GetRollout().GetAfter()) > 0
}

// keepPatch follows the Done of an attempt for a patch.
func (r *run) keepPatch(node, attempt, patch string) {
	if slices.ContainsFunc(r.changes[attempt], func(c *pb.PackageChange) bool { return !c.GetFixed() && c.GetName() != sim.PackageNames[sim.Tool] }) {
		r.upgradedBy[node] = patch
	}
}

// provesNothing says whether an attempt failed, was abandoned, or went with its deleted node before it was done.
func (r *run) provesNothing(f *fleet.Fleet, attempt string) bool {
	onRecord := howMany(f, func(n *fleet.Node) bool { return n.GetAttempt().GetId() == attempt }) > 0
	gone := !onRecord && !r.recorded[step{attempt, phase.Done}]
	return gone || r.recorded[step{attempt, phase.Failed}] || r.recorded[step{attempt, phase.Abandoned}]
}

// checkVersions checks that no two nodes of a rollout are granted different versions of a package, unless the first proves nothing.
func (r *run) checkVersions(f *fleet.Fleet, n *fleet.Node) {
	a, progress := n.GetAttempt(), f.Progress[n.Pool]
	key := grantedIn{patch: a.GetPatch()}
	switch {
	case a.GetPatch() != "" && a.GetPatch() != progress.GetPatch().GetId():
		r.Violatef("%s was granted a patch that its pool does not have", n.GetName())
	case a.GetPatch() != "" && r.givenUp[a.GetPatch()] && n.Pool == pools[1]:
		r.Violatef("%s was granted a patch that the pool before it has given up", n.GetName())
	case a.GetPatch() != "" && progress.GetPatch().GetUndo() == "" && !hasTarget(f, n):
		r.Violatef("%s was granted a patch together with a config", n.GetName())
	case a.GetPatch() != "":
	case progress.GetFinishedRevision() == f.Head.Pools[n.Pool].GetTargetRevision():
		return // It is late, and no part of a rollout.
	case chained(f):
		key = grantedIn{chain: pools[0], revision: f.Head.Number}
	default:
		key = grantedIn{chain: n.Pool, revision: f.Head.Number}
	}
	for _, c := range r.changes[a.GetId()] {
		if key.name = c.GetName(); c.GetFixed() || c.GetAfter() == "" {
			continue
		}
		for attempt, other := range r.granted[key] {
			if other != c.GetAfter() && !r.provesNothing(f, attempt) {
				r.Violatef("%s was granted %s %s, and another node of its rollout %s", n.GetName(), c.GetName(), c.GetAfter(), other)
			}
		}
		if r.granted[key] == nil {
			r.granted[key] = map[string]string{}
		}
		r.granted[key][a.GetId()] = c.GetAfter()
	}
}

// forgetApplies follows a pool that has no nodes, and so has no rollout to hold to any versions.
func (r *run) forgetApplies() {
	for key := range r.granted {
		if key.patch == "" {
			delete(r.granted, key)
		}
	}
}

// checkPackages checks that a machine keeps no flawed version, and that a rollback brings the old ones back (P7).
func (r *run) checkPackages(name string, truth sim.Truth) {
	switch {
	case r.mirror == nil:
	case r.mirror.Has(sim.FailsToInstall, truth.KeptPackages), r.mirror.Has(sim.FailsHealth, truth.KeptPackages):
		r.Violatef("P7: %s kept the packages %v, of which one is flawed", name, truth.KeptPackages)
	case !truth.Disrupted && truth.Packages != truth.KeptPackages:
		r.Violatef("P7: %s is in service with the packages %v, and kept %v", name, truth.Packages, truth.KeptPackages)
	}
}
