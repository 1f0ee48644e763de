package rollout

import (
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// TaskKind is what a pool's nodes can be asked to do, besides taking its target.
type TaskKind int

// The kinds of task.
const (
	NoTask TaskKind = iota
	// Reboot is a rolling reboot.
	Reboot
	// Patch upgrades packages.
	Patch
	// Undo takes a patch back. It returns to what has run before, so it has no steps to pass and follows no other pool.
	Undo
)

var taskNames = map[TaskKind]string{Reboot: "rolling reboot", Patch: "patching", Undo: "undoing the patch"}

// Task is something that each of a pool's nodes does once, in one attempt with the target.
type Task struct {
	Kind TaskKind
	ID   string
}

// HasSteps says whether a task goes through the pool's steps, even if the target has passed them.
func (t Task) HasSteps() bool { return t.Kind == Reboot || t.Kind == Patch }

// spared says whether a node that has arrived found that the rollout asked nothing of it. That proves nothing.
func (p *Pool) spared(n *Node) bool {
	switch p.Task.Kind {
	case Reboot:
		a := n.Attempt
		return p.Proven && a.Task == p.Task.ID && a.Phase == phase.Done && a.Cost == pb.Cost_COST_UNCHANGED
	case Patch:
		return !n.Upgraded && !n.Untried
	}
	return n.Unaltered && !p.Proven
}

// standsIn says whether a node has something else than what is being rolled out: the versions of an earlier patch that did not
// pass, or inputs of its own. The steps watch it, but it is a canary only if no other node can be one.
func (p *Pool) standsIn(n *Node) bool {
	switch p.Task.Kind {
	case Reboot:
		return false
	case Patch:
		return !n.Upgraded
	}
	return n.OwnInputs
}

// late says whether a node has yet to take a target that its pool has finished with. It does that first, apart from the patch.
func (p *Pool) late(n *Node) bool { return p.Task.Kind == Patch && n.Current != n.Want.Hash }

// follows says whether a patch has to last until the pools before it have finished, since those may yet give it versions.
func (p *Pool) follows() bool { return p.Task.Kind == Patch && len(p.Upstream) > 0 }

// onlyUndoes says whether a node has the target, and has only a patch to take back.
func (p *Pool) onlyUndoes(n *Node) bool { return p.Task.Kind == Undo && n.Current == n.Want.Hash }

// sought names what a node fetches.
func (p *Pool) sought() string {
	switch p.Task.Kind {
	case Patch:
		return "the patch"
	case Undo:
		return "the undo"
	}
	return "the target"
}

// heading says which task a pool is busy with, or returns "".
func (d *Decision) heading() string {
	switch p := d.pool; {
	case d.Reason == Complete:
		return ""
	case p.PatchWaits:
		return "a patch starts once the target has rolled out"
	default:
		return taskNames[p.Task.Kind]
	}
}

// wayOutOfHalt names the commands that move a halted pool on.
func (p *Pool) wayOutOfHalt() string {
	retry := "`lockstep rollout retry " + p.Name + "`"
	switch p.Task.Kind {
	case Patch:
		return "run " + retry + ", or " + p.wayBack()
	case Undo:
		return "run " + retry + ", or `lockstep rollout patch " + p.Name + " --cancel`"
	}
	if p.Rotation != "" {
		return "set a value that works with " + p.Rotation + ", apply a fix, or run " + retry
	}
	return "apply a fix, or run " + retry
}

// wayBack names the command that takes back what a pool is rolling out.
func (p *Pool) wayBack() string {
	if p.Task.Kind == Patch {
		return "go back with `lockstep rollout patch " + p.Name + " --undo`"
	}
	undo, set := "go back with `lockstep rollout undo`", "set a value that works with "+p.Rotation
	switch {
	case p.Rotation == "":
		return undo
	case p.OnlySecrets: // An undo brings no value back.
		return set
	}
	return undo + ", " + set
}
