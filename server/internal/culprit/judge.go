package culprit

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
)

// A list of nodes has a culprit for each that failed, so these keep one small.
const (
	maxSuspects    = 10
	maxConfigs     = 20
	maxUndoConfigs = 100
	maxMessage     = 200
)

// verdict is a culprit in the making.
type verdict struct {
	*pb.Culprit
	subject
	*trail
	// who is the failed node, in words.
	who string
	// scope is the pools of whoever asks.
	scope access.Scope
}

// judge is a function of its arguments. The trail is nil if the revisions could not be read.
func judge(s subject, t *trail, e *evidence, scope access.Scope) *pb.Culprit {
	v := &verdict{Culprit: &pb.Culprit{}, subject: s, trail: t, who: "node " + s.node, scope: scope}
	if s.node == "" {
		v.who = "the pool"
	}
	switch {
	case s.patch:
		v.note("What failed is a patch of packages, which no revision brought.")
	case t == nil:
		v.note("The revisions could not be read, so the cause is not known; ask again.")
	case s.untried():
		v.note("The node that failed has left the pool, and the pool has finished no rollout, so the cause is not known.")
	case !t.whole && s.newcomer:
		v.note("Node %s is new to the pool, so any of the pool's configs may be the cause, or the machine itself.", s.node)
	case !t.whole:
		v.note("The revision that %s last ran is no longer kept, so what has changed since is not known.", v.who)
	default:
		v.explain(e)
	}
	return v.Culprit
}

func (v *verdict) note(format string, args ...any) {
	v.Notes = append(v.Notes, fmt.Sprintf(format, args...))
}

func (v *verdict) explain(e *evidence) {
	// What has come since a pool was held is not in its target.
	end := len(v.stages) - 1
	for v.stages[end].held() {
		end--
	}
	last := v.firstToFail(e, end)
	if good := v.lastToPass(e, last); good > 0 {
		v.note("Another node runs revision %d, so nothing up to that one is named.", v.stages[good].number())
		v.trail, last, end = v.from(good), last-good, end-good
	}
	undo, byPool := v.findSuspects(last)
	if v.rotated() {
		v.note("A secret has a new value, which no undo takes back. The last to be set was %s, by %s.", v.secret.Name, v.secret.GetAuthor())
	}
	if v.relabelled {
		v.note("The labels that its templates read have changed on %s, which no undo takes back.", v.who)
	}
	if later := v.effective(last+1, end); len(later) > 0 {
		v.note("The failure was there before %s.", revisions(later))
	}
	switch {
	case len(v.Suspects) == 0 && len(v.Notes) == 0:
		v.note("No config has changed since %s last ran the pool's target.", v.who)
	case len(v.Suspects) == 0:
	case v.finished > v.stages[0].number():
		v.note("The pool finished revision %d without %s, so the cause may be the machine's own.", v.finished, v.who)
	case byPool:
		v.note("A pool's selector or labels changed what %s gets. No undo of a config takes that back: apply the pool as it was.", v.who)
	case end < len(v.stages)-1:
		v.note("The pool is held for half a release, so no undo of a config moves it until that is whole.")
	case len(undo) > maxUndoConfigs:
		v.note("To take back all %d configs, go back to a whole revision, which also takes back what others have changed since.", len(undo))
	default:
		v.offerUndo(undo)
	}
}

// rotated says whether a secret that the node had has another value now.
func (v *verdict) rotated() bool {
	_, had := fleet.InputsHash(v.ran)
	_, gets := fleet.InputsHash(v.stages[0].want)
	return v.secret != nil && had != "" && had != gets
}

// firstToFail returns the earliest stage up to end that failed in the same way, with changes that are all still in force. What came
// after that is not to blame.
func (v *verdict) firstToFail(e *evidence, end int) int {
	good, failed := v.stages[0], v.stages[end]
	for i, st := range v.stages[:end] {
		changed := differences(good.configs, st.configs)
		inForce := !slices.ContainsFunc(changed, func(name string) bool { return st.configs[name] != failed.configs[name] })
		differs := st.want != good.want || v.rotated()
		if differs && inForce && !st.held() && st.target != failed.target && e.failedAlike(v.subject, st.target) {
			return i
		}
	}
	return end
}

// lastToPass returns the latest stage before the failed one that another node runs, and that none has failed on, or 0. Other nodes
// show nothing about this one's own values, nor anything at all if they also run what it failed on.
func (v *verdict) lastToPass(e *evidence, failed int) int {
	if e.running[fleet.ConfigHash(v.stages[failed].target)] {
		return 0
	}
	ran := v.stages[0].want
	had, _ := fleet.InputsHash(ran)
	for i := failed - 1; i > 0; i-- {
		st := v.stages[i]
		gets, _ := fleet.InputsHash(st.want)
		if config := fleet.ConfigHash(st.target); e.running[config] && config != fleet.ConfigHash(ran) && !st.held() &&
			len(e.failures[st.target]) == 0 && gets == had {
			return i
		}
	}
	return 0
}

// bears says whether a stage changed the node's want, or is part of a release that did so later.
func (v *verdict) bears(i int) bool {
	return v.stages[i].want != v.stages[i-1].want || v.stages[i].held()
}

// effective returns the revisions of those stages in a range that bear on the node.
func (v *verdict) effective(from, to int) (numbers []int32) {
	for i := from; i <= to; i++ {
		if v.bears(i) {
			numbers = append(numbers, v.stages[i].number())
		}
	}
	return numbers
}

// findSuspects names the revisions by which a stage's configs differ from the good one's. It returns those configs, and whether a
// change to a pool brought or took any of them.
func (v *verdict) findSuspects(last int) (configs []string, byPool bool) {
	good := v.stages[0]
	open := differences(good.configs, v.stages[last].configs)
	for i := last; i > 0; i-- {
		st, before := v.stages[i], v.stages[i-1]
		changed := slices.DeleteFunc(slices.Clone(open), func(name string) bool { return st.configs[name] == before.configs[name] })
		// Whatever happened to a config before it was last as in the good revision has been taken back.
		open = slices.DeleteFunc(open, func(name string) bool { return before.configs[name] == good.configs[name] })
		if len(changed) == 0 || !v.bears(i) {
			continue
		}
		configs = append(configs, changed...)
		byPool = byPool || slices.ContainsFunc(changed, func(name string) bool { return st.reselected[name] != before.configs[name] })
		if before.pool.GetSpec().GetName() != v.pool { // Not everyone who sees this pool may know the configs of the other.
			changed = slices.DeleteFunc(changed, func(name string) bool { return v.stages[last].configs[name] == version{} })
		}
		v.Suspects = append(v.Suspects, &pb.Suspect{
			Revision: st.number(), Time: st.info.GetTime(), Author: st.info.GetAuthor(),
			Message: text.Clip(text.Line(st.info.GetMessage()), maxMessage),
			Configs: changed[:min(len(changed), maxConfigs)], OmittedConfigs: int32(max(len(changed)-maxConfigs, 0)),
		})
		v.GoodRevision = good.number()
	}
	slices.Reverse(v.Suspects)
	if more := len(v.Suspects) - maxSuspects; more > 0 {
		v.Suspects, v.OmittedSuspects = v.Suspects[:maxSuspects], int32(more)
	}
	slices.Sort(configs)
	return slices.Compact(configs), byPool
}

// offerUndo gives the command, and says what else it would do.
func (v *verdict) offerUndo(configs []string) {
	good, latest := v.stages[0], v.stages[len(v.stages)-1]
	// A config's name has only letters, digits, ".", "_" and "-", and never starts with "-", so it needs no quotes.
	v.UndoConfigs, v.UndoCommand = configs, fmt.Sprintf("lockstep rollout undo %s --to %d", strings.Join(configs, " "), good.number())
	if len(v.Suspects) > 1 {
		v.note("No node has shown which of these revisions is at fault, so the undo takes back the configs of them all.")
	}
	added := slices.DeleteFunc(slices.Clone(configs), func(name string) bool { return good.configs[name] != version{} })
	if len(added) > 0 {
		v.note("The undo takes away %s, which revision %d did not give the pool.", text.Some(added, 5, ", "), good.number())
	}
	var others []int32
	for i := 1; i < len(v.stages); i++ {
		touches := func(name string) bool { return v.stages[i].configs[name] != v.stages[i-1].configs[name] }
		if !v.bears(i) && slices.ContainsFunc(configs, touches) {
			others = append(others, v.stages[i].number())
		}
	}
	if len(others) > 0 {
		v.note("The undo also takes back what %s changed in the same configs.", revisions(others))
	}
	sharedBeyond := func(pools access.Scope) []string {
		return slices.DeleteFunc(slices.Clone(configs), func(name string) bool {
			return !slices.ContainsFunc(slices.Concat(latest.selectors[name], good.selectors[name]), func(pool string) bool { return !pools.Has(pool) })
		})
	}
	if foreign := sharedBeyond(v.scope); len(foreign) > 0 {
		v.note("A pool that is not yours also selects %s, so ask someone who has it to run `%s`.", text.Some(foreign, 5, ", "), v.UndoCommand)
		v.UndoConfigs, v.UndoCommand = nil, ""
	} else if shared := sharedBeyond(access.Scope{v.pool}); len(shared) > 0 {
		v.note("The undo also changes the other pools that select %s.", text.Some(shared, 5, ", "))
	}
}

// revisions returns "revision 6" or "revisions 6, 7".
func revisions(numbers []int32) string {
	var words []string
	for _, number := range numbers {
		words = append(words, strconv.Itoa(int(number)))
	}
	if len(words) == 1 {
		return "revision " + words[0]
	}
	return "revisions " + text.Some(words, 5, ", ")
}
