package notify

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/rollout"
	"github.com/lockstep-fleet/lockstep/server/internal/view"
)

// few is how many names one sentence has.
const few = 3

// words writes a pool's news for a chat. Every name passes code, and all free text passes quote. It quotes no node, and
// names no other pool, since a viewer of this pool could not read that.
type words struct {
	f    *fleet.Fleet
	pool string
	now  time.Time
}

var taskNames = map[rollout.TaskKind]string{
	rollout.Reboot: "its rolling reboot", rollout.Patch: "its patch", rollout.Undo: "the undo of its patch",
}

func lines(each ...string) string { return strings.Join(each, "\n") }

func command(words ...string) string { return code("lockstep " + strings.Join(words, " ")) }

func names(all []string) string {
	shown := slices.Clone(all)
	for i := range min(few, len(all)) {
		shown[i] = code(all[i])
	}
	return text.Some(shown, few, ", ")
}

func (w words) subject() string { return "Pool " + code(w.pool) }

func (w words) target() string {
	return fmt.Sprintf("%s (revision %d)", code(w.f.Target(w.pool).GetName()), w.f.Head.Pools[w.pool].GetTargetRevision())
}

// work names what the pool is rolling out.
func (w words) work() string {
	if name, found := taskNames[w.f.Task(w.pool).Kind]; found {
		return name
	}
	return "the rollout of " + w.target()
}

func (w words) halted(culprit *pb.Culprit) string {
	failures := w.f.PoolFailures(w.pool)
	failed := slices.Sorted(maps.Keys(failures))
	first := failures[failed[0]]
	why := view.Viewers.Failure(&record.Failure{Reason: first.GetReason()})
	if first.GetHook() != "" {
		why += " (" + quote(first.GetHook()) + ")"
	}
	work := w.work()
	if !slices.ContainsFunc(failed, func(name string) bool { return !failedRepair(w.f.Nodes[name]) }) {
		work, culprit = "a repair of drift", nil
	}
	said := []string{fmt.Sprintf("%s has halted in %s. %s failed: %s.", w.subject(), work, names(failed), why)}
	switch w.f.Task(w.pool).Kind {
	case rollout.Patch:
		said = append(said, "To go back, run "+command("rollout patch", w.pool, "--undo")+".")
	case rollout.Undo:
		said = append(said, "To give up, run "+command("rollout patch", w.pool, "--cancel")+".")
	case rollout.Reboot:
		said = append(said, "To give up, run "+command("rollout reboot", w.pool, "--cancel")+".")
	case rollout.NoTask:
		said = append(said, cause(culprit)...)
	}
	return lines(append(said, fmt.Sprintf("See why with %s, and try again with %s.",
		command("get nodes", failed[0]), command("rollout retry", w.pool)))...)
}

// failedRepair says whether a node's last attempt failed, and was only for what the node ran already.
func failedRepair(n *fleet.Node) bool {
	if n == nil {
		return false
	}
	a := n.GetAttempt()
	failed := slices.ContainsFunc(a.GetEvents(), func(e *record.Event) bool { return e.GetPhase() == phase.Failed })
	return failed && a.GetTarget().GetHash() == n.GetCurrent().GetHash() && a.GetReboot() == "" && a.GetPatch() == ""
}

// cause names the latest revisions that may have brought a failure, and their undo.
func cause(culprit *pb.Culprit) (said []string) {
	suspects := culprit.GetSuspects()
	shown := suspects[max(len(suspects)-few, 0):]
	if more := len(suspects) - len(shown) + int(culprit.GetOmittedSuspects()); more > 0 {
		said = append(said, fmt.Sprintf("These and %s may be the cause.", text.Count(more, "other revision")))
	}
	for _, s := range shown {
		line := fmt.Sprintf("Revision %d by %s", s.GetRevision(), quote(s.GetAuthor()))
		if len(s.GetConfigs()) > 0 {
			line += " changed " + names(append(slices.Clone(s.GetConfigs()), make([]string, s.GetOmittedConfigs())...))
		}
		if s.GetMessage() != "" {
			line += ": " + quote(s.GetMessage())
		}
		said = append(said, line+".")
	}
	if undo := culprit.GetUndoCommand(); undo != "" {
		said = append(said, "To go back, run "+code(undo)+".")
	}
	for _, note := range culprit.GetNotes() {
		said = append(said, prose(note))
	}
	return said
}

func (w words) approval(d *rollout.Decision) string {
	// With those flags, the command approves nothing else if it is run late.
	approve := command("rollout approve", w.pool, "--target", w.f.Target(w.pool).GetName(), "--step", fmt.Sprint(d.Step))
	return lines(
		fmt.Sprintf("%s waits for approval. Step %d of %d in %s is done, with %d of %s.",
			w.subject(), d.Step, len(w.f.Steps(w.pool).GetPolicy()), w.work(), d.Updated, text.Count(len(w.f.Members(w.pool)), "node")),
		fmt.Sprintf("Look with %s, and go on with %s.", command("rollout status", w.pool), approve))
}

func (w words) finishedTarget(sameConfig bool) string {
	if sameConfig {
		return fmt.Sprintf("%s has finished rolling out new secrets or values for %s.", w.subject(), w.target()) + w.leftOut()
	}
	return fmt.Sprintf("%s has finished the rollout of %s.", w.subject(), w.target()) + w.leftOut()
}

func (w words) finishedTask(kind rollout.TaskKind) string {
	return fmt.Sprintf("%s has finished %s.", w.subject(), taskNames[kind]) + w.leftOut()
}

// leftOut says how many nodes a rollout has finished without, or returns "".
func (w words) leftOut() string {
	p, d := w.f.Decide(w.pool, w.now)
	if d.Held+d.Offline == 0 || d.Updated == len(p.Nodes) {
		return ""
	}
	return fmt.Sprintf(" That leaves out %s, held or offline; see %s.",
		text.Count(len(p.Nodes)-d.Updated, "node"), command("get nodes --pool", w.pool))
}

func (w words) stuck(n *rollout.Node) string {
	since, release := text.Age(w.now.Sub(n.Attempt.Since)), command("node release", n.Name)
	subject := fmt.Sprintf("Node %s holds a slot of pool %s, and", code(n.Name), code(w.pool))
	switch {
	case n.Connected:
		return lines(fmt.Sprintf("%s has not moved on from %s in %s.", subject, phase.Name(n.Attempt.Phase), since),
			fmt.Sprintf("See why with %s. To go on without it, run %s.", command("get nodes", n.Name), release))
	case n.Attempt.Phase == phase.Rebooting:
		subject += fmt.Sprintf(" is not back %s after its reboot.", since)
	default:
		subject += fmt.Sprintf(" is offline, %s after %s.", since, phase.Name(n.Attempt.Phase))
	}
	return lines(subject, fmt.Sprintf("Look at its console. If it does not come back, %s frees its slot.", release))
}
