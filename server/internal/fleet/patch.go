package fleet

import (
	"cmp"
	"maps"
	"slices"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/rollout"
)

// Task returns what a pool's nodes have to do now, besides taking its target.
func (f *Fleet) Task(pool string) rollout.Task {
	progress := f.Progress[pool]
	switch patch := progress.GetPatch(); {
	case progress.GetReboot() != nil:
		return rollout.Task{Kind: rollout.Reboot, ID: progress.GetReboot().GetId()}
	case patch == nil || f.patchWaits(pool):
		return rollout.Task{}
	case patch.GetUndo() != "":
		return rollout.Task{Kind: rollout.Undo, ID: patch.GetId()}
	default:
		return rollout.Task{Kind: rollout.Patch, ID: patch.GetId()}
	}
}

// patchWaits says whether a pool's patch has to wait until the pool has finished with its target. One at a time, neither
// carries the other, takes the blame for it, or passes the steps on the other's canaries.
func (f *Fleet) patchWaits(pool string) bool {
	patch := f.Progress[pool].GetPatch()
	return patch != nil && patch.GetUndo() == "" && (!f.Proven(pool) || !f.targetFinished(pool))
}

// HasTask says whether a pool's record has a rolling reboot or a patch, even one that waits.
func HasTask(progress *record.Progress) bool {
	return progress.GetReboot() != nil || progress.GetPatch() != nil
}

// EndTask takes the rolling reboot or the patch out of a pool's record.
func EndTask(progress *record.Progress) {
	progress.Reboot, progress.RebootTime, progress.Patch = nil, nil, nil
}

// Reboot returns the rolling reboot that a node owes, or nil.
func (f *Fleet) Reboot(n *Node) *pb.Reboot {
	progress := f.Progress[n.Pool]
	joinedLater := n.GetJoinTime().AsTime().After(progress.GetRebootTime().AsTime())
	if reboot := progress.GetReboot(); reboot != nil && reboot.GetId() != n.GetRebooted() && !joinedLater {
		return reboot
	}
	return nil
}

// Patch returns the patch that a node is to take now, or nil. A node that could not is not asked to.
func (f *Fleet) Patch(n *Node) *pb.Patch {
	patch := f.Progress[n.Pool].GetPatch()
	switch {
	case patch == nil || f.patchWaits(n.Pool) || Unpatchable(n) != "":
		return nil
	case patch.GetId() == n.GetPatched():
		if lack := f.Lack(n); lack == "" || lack == n.GetLacked() {
			return nil
		}
	}
	// Only an undo goes with a config, since a node that the patch has made ill may get no config through without it.
	withConfig := patch.GetUndo() != "" && f.MaxCost(n) == pb.Cost_COST_UNSPECIFIED
	if n.GetCurrent().GetHash() != f.Want(n).GetHash() && !withConfig {
		return nil
	}
	return patch
}

// PatchPending says whether a node has yet to do its part in its pool's patch. A node that cannot be patched has no part
// in an undo.
func (f *Fleet) PatchPending(n *Node) bool {
	patch := f.Progress[n.Pool].GetPatch()
	return patch != nil && (patch.GetId() != n.GetPatched() || f.Lack(n) != "") && (patch.GetUndo() == "" || Unpatchable(n) == "")
}

// ComparePatches orders the ids of patches by age. No id is the oldest.
func ComparePatches(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }

// KeptPatch returns the id of the patch that an undo could take back on a node once its attempt is over, or "".
func KeptPatch(n *Node) string {
	switch a := n.GetAttempt(); {
	case mayYetKeep(a) && Upgrades(a):
		return a.GetPatch()
	case n.GetUndone():
		return ""
	}
	return n.GetUpgradedBy()
}

// Upgrades says whether an attempt changes packages for a patch that is no undo. One that was rebuilt after a restore has
// neither a list of packages nor its pool's target, so its cost has to tell.
func Upgrades(a *record.Attempt) bool {
	rebuilt := a.GetPoolTarget() == "" && a.GetCost() > pb.Cost_COST_UNCHANGED
	return a.GetPatch() != "" && !a.GetUndo() && (a.GetPackages() != nil || rebuilt)
}

// Doubted says whether the last patch that reached a pool's nodes did not pass, or was taken back.
func Doubted(progress *record.Progress) bool {
	last := progress.GetLastPatch()
	return ComparePatches(last, progress.GetPassedPatch()) > 0 || last != "" && ComparePatches(last, progress.GetUndonePatch()) <= 0
}

// Followed says whether a pool has a patch that a pool after it has too.
func (f *Fleet) Followed(pool string) bool {
	patch := f.Progress[pool].GetPatch()
	return patch != nil && patch.GetUndo() == "" && slices.ContainsFunc(f.Downstream(pool), func(later string) bool {
		return f.Progress[later].GetPatch().GetId() == patch.GetId()
	})
}

// NotePatch notes that a pool's patch has passed, if a decision says so.
func NotePatch(progress *record.Progress, d *rollout.Decision) {
	if d.PatchPassed && progress.GetPatch() != nil {
		progress.PassedPatch = progress.GetPatch().GetId()
	}
}

// OwedTask returns the id of the rolling reboot or the patch that a node's attempts must be for, or "".
func (f *Fleet) OwedTask(n *Node) string { return cmp.Or(f.Reboot(n).GetId(), f.Patch(n).GetId()) }

// Unpatchable says why a node cannot take a patch and what to do, or returns "". It goes by the node's last hello.
func Unpatchable(n *Node) string {
	switch can := n.GetCapabilities(); {
	case can == nil || can.GetPackageManager() != "":
		return ""
	case can.GetOsBackend() != "" && !can.GetSandbox():
		return "its packages come with its OS image, so patch it with a new image"
	}
	return "its daemon reports no package manager; upgrade lockstep-node if the machine has apt or dnf"
}

// lacksPatch says whether a node keeps its pool's patch from completing, and is not asked to take it.
func (f *Fleet) lacksPatch(n *Node) bool {
	return f.PatchPending(n) && !f.patchWaits(n.Pool) && f.Patch(n) == nil
}

// Obstacle says why a node is blocked where the server knows that and the node does not, or returns "".
func (f *Fleet) Obstacle(n *Node) string {
	// Such a node still takes configs, and is blocked only once it has nothing else to do.
	if f.lacksPatch(n) && n.GetCurrent().GetHash() == f.Want(n).GetHash() && !IsOpen(n.GetAttempt()) && n.GetSlot() == nil {
		return cmp.Or(Unpatchable(n), f.Lack(n)+"; mend its repositories and run `lockstep node retry "+n.GetName()+"`, or hold the node")
	}
	if mismatch := f.Mismatch(n); mismatch != "" && !f.FetchAgain(n) {
		return mismatch + ", although it fetched again"
	}
	return cmp.Or(f.lostSecret(n), f.overLimit(n))
}

// Downstream returns the pools that come after a pool, directly or through others, by name.
func (f *Fleet) Downstream(pool string) []string {
	found := map[string]bool{}
	for queue := []string{pool}; len(queue) > 0; queue = queue[1:] {
		for name := range f.Head.Pools {
			if !found[name] && slices.Contains(f.policy(name).GetAfter(), queue[0]) {
				found[name] = true
				queue = append(queue, name)
			}
		}
	}
	return slices.Sorted(maps.Keys(found))
}

// Inventory returns what a node last said that it has installed, or nil.
func (f *Fleet) Inventory(n *Node) *record.Inventory {
	if n.GetCapabilities().GetPackageManager() == "" {
		return nil // Another machine may have taken the name over.
	}
	return f.inventories[n.GetName()]
}

// Survey returns the patch that a node is asked about and has yet to answer for, or nil. The oldest survey is first.
func (f *Fleet) Survey(n *Node) *pb.Patch {
	if len(f.Surveys) == 0 || n.GetHeldBy() != "" || Unpatchable(n) != "" || f.Want(n) == nil {
		return nil
	}
	for _, id := range slices.Sorted(maps.Keys(f.Surveys)) {
		if patch := f.Surveys[id].GetPatches()[n.Pool]; patch != nil && f.Asking(id) && f.Answers[id][n.GetName()] == nil {
			return patch
		}
	}
	return nil
}

// Asking says whether a survey is on record, and its server is alive.
func (f *Fleet) Asking(survey string) bool { return f.leases[f.Surveys[survey].GetLease()] }
