package forecast

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// start is all that a node's forecast depends on, besides its target. Nodes with the same start are priced once.
type start struct {
	pool, current, underWay, drifted string
	hasCore, levelOne                bool
	// The rest tells apart nodes that have inputs of their own.
	paths, lines, blocked     string
	anyway, arrived, onItsWay bool
}

func alike(members []*node) [][]*node {
	var groups [][]*node
	index := map[start]int{}
	for _, n := range members {
		key := start{
			pool: n.from, current: fleet.ConfigHash(n.GetCurrent().GetHash()), underWay: fleet.ConfigHash(n.underWay().GetHash()),
			paths: n.paths, lines: n.lines, blocked: n.blocked,
			anyway: n.wanted == n.want, arrived: n.GetCurrent().GetHash() == n.want, onItsWay: n.underWay().GetHash() == n.want,
			drifted: strings.Join(n.GetReport().GetDrifted(), "\x00"), hasCore: n.hasCore(),
		}
		key.levelOne = fleet.ReportsOnlyChanges(n.Node)
		if _, seen := index[key]; !seen {
			index[key], groups = len(groups), append(groups, nil)
		}
		groups[index[key]] = append(groups[index[key]], n)
	}
	return groups
}

// forecast fills in what a pool's nodes would do.
func (f *forecaster) forecast(p *pb.PoolPlan, target *side, members []*node) {
	var busy, behind, freed, blocked []*node
	spec := f.After.Pools[p.GetName()].GetSpec()
	sameRules := proto.Equal(f.Before.Disruption, f.After.Disruption)
	// What would happen anyway needs no price, unless the rules or what holds nodes back may change.
	f.sign(members, target, !sameRules || p.GetResult() != unchanged || len(p.GetSettings()) > 0)
	for _, group := range alike(members) {
		n := group[0]
		// What a node would do anyway is not this apply's doing.
		anyway := n.wanted == n.want
		arrived := n.GetCurrent().GetHash() == n.want
		if n.blocked != "" {
			count(p.GetTally(), pb.Cost_COST_UNCHANGED, len(group))
			blocked = append(blocked, group...)
			if !anyway {
				p.Tally.Blocked += int32(len(group))
			}
			continue
		}
		repair := len(n.GetReport().GetDrifted()) > 0 && repairsDrift(spec)
		switch was := f.Before.Pools[n.from].GetSpec(); {
		case !anyway:
		case repair && !repairsDrift(was) && (arrived || !fleet.ReportsOnlyChanges(n.Node)):
			anyway = false
		case (repair || !arrived) && f.frees(was, spec), !arrived && f.loosens(n.from, p.GetName()):
			anyway, freed = false, append(freed, group...)
		}
		var out *pb.Forecast
		if !anyway || !sameRules {
			out = f.price(group, target, repair, f.After.Disruption)
		}
		if anyway && (sameRules || sameOutcome(out, f.price(group, target, repair, f.Before.Disruption))) {
			if count(p.GetTally(), pb.Cost_COST_UNCHANGED, len(group)); !arrived {
				behind = append(behind, group...)
			}
			continue
		}
		out.Nodes, out.Differences = names(group), besides(out.GetDifferences(), p.GetDifferences())
		p.Forecasts = append(p.Forecasts, out)
		if count(p.GetTally(), out.GetCost(), len(group)); out.GetCost() > pb.Cost_COST_UNCHANGED {
			busy = append(busy, group...)
		}
		p.Tally.UpperBound = p.GetTally().GetUpperBound() || out.GetLeastCost() < out.GetCost()
	}
	slices.SortStableFunc(p.GetForecasts(), func(a, b *pb.Forecast) int {
		return cmp.Or(cmp.Compare(b.GetCost(), a.GetCost()), cmp.Compare(len(b.GetNodes()), len(a.GetNodes())))
	})
	if len(busy) > 0 {
		f.noteWaits(p, busy)
		f.notePackages(p, target, busy)
	}
	unknown := slices.DeleteFunc(slices.Clone(busy), func(n *node) bool { return f.running(n.GetCurrent()) != nil })
	if len(unknown) > 0 {
		p.Notes = append(p.Notes, "Running a config that this server does not have, so that whatever of it is not in the target is "+
			"removed or changed back, and is not listed here: "+some(names(unknown))+".")
	}
	if len(blocked) > 0 {
		p.Notes = append(p.Notes, "Blocked, and counted as unchanged: "+some(names(blocked))+". On "+blocked[0].GetName()+": "+blocked[0].blocked+".")
	}
	if len(freed) > 0 {
		p.Notes = append(p.Notes, "Still to reach the present target, and counted, as this apply changes what may hold them back: "+some(names(freed))+".")
	}
	if len(behind) > 0 {
		p.Notes = append(p.Notes, "Still to reach the present target, with or without this apply, and not counted: "+some(names(behind))+".")
	}
}

func repairsDrift(spec *pb.PoolSpec) bool {
	return spec.GetRollout().GetDrift() == pb.DriftPolicy_DRIFT_POLICY_REPAIR
}

func (f *forecaster) paused(spec *pb.PoolSpec) bool {
	return spec.GetPaused() || f.Fleet.Progress[spec.GetName()].GetPausedBy() != ""
}

// frees says whether a node that waits under one pool's settings may get a slot under another's, with the same target.
// Failures and approvals belong to a pool, so a node leaves them behind when it moves.
func (f *forecaster) frees(before, after *pb.PoolSpec) bool {
	gates := func(spec *pb.PoolSpec) *pb.RolloutPolicy {
		r := spec.GetRollout()
		return &pb.RolloutPolicy{
			MaxFailures: r.GetMaxFailures(), OfflineNodes: r.GetOfflineNodes(), After: r.GetAfter(), Steps: r.GetSteps(),
			Topology: r.GetTopology(), Windows: r.GetWindows(), BootFallback: r.GetBootFallback(),
		}
	}
	return !f.paused(after) && (f.paused(before) || before.GetName() != after.GetName() ||
		!proto.Equal(before.GetMaxUnavailable(), after.GetMaxUnavailable()) || !proto.Equal(gates(before), gates(after)))
}

// loosens says whether the apply raises or lifts the limit on the cost of a node's way to its target.
func (f *forecaster) loosens(from, to string) bool {
	limit := func(pool *record.Pool) pb.Cost { return cmp.Or(pool.GetMaxCost(), pb.Cost_COST_REBOOT) }
	return limit(f.After.Pools[to]) > limit(f.Before.Pools[from])
}

func sameOutcome(a, b *pb.Forecast) bool {
	return a.GetCost() == b.GetCost() && disruption.Spell(a.GetActions()) == disruption.Spell(b.GetActions())
}

// price forecasts the way of alike nodes to a target. With repair they put all of their drift right, even if they have the target.
func (f *forecaster) price(group []*node, target *side, repair bool, policy *pb.DisruptionPolicy) *pb.Forecast {
	n := group[0]
	var own *side
	if n.paths != "" {
		own, target = f.sidesOf(group, target)
		defer clear(f.made)
	}
	out := &pb.Forecast{Current: n.GetCurrent().GetName(), PreviousPool: n.from}
	var changes []change
	from := func(ref *pb.RenderedRef) *comparison {
		if ref.GetHash() == n.want {
			return &comparison{} // The node does not even look at its disk.
		}
		side := f.running(ref)
		if side == nil {
			changes = append(changes, change{Change: disruption.Change{Kind: disruption.Other, Name: "a config that the server does not have"}})
			side = nothing
		}
		if own == nil {
			return f.compare(route{side, target, n.hasCore()})
		}
		if ref == n.GetCurrent() {
			side = own
		}
		return f.newComparison(route{side, target, n.hasCore()})
	}
	direct := from(n.GetCurrent())
	changes, out.Differences = append(changes, direct.changes...), direct.differences
	via := n.underWay()
	if via != nil && via.GetHash() != n.want && via.GetHash() != n.GetCurrent().GetHash() {
		// It is not known which of the two it will start from.
		later := from(via)
		changes = append(changes, later.changes...)
		for i := range changes {
			changes[i].sure = false
		}
		out.Doubts = append(out.Doubts, "an update is under way, which may or may not finish first")
	} else if n.GetCurrent().GetHash() == "" {
		out.Doubts = append(out.Doubts, "with no config yet, a machine changes only what it does not already have")
	}
	// A daemon of level 1 puts all of its drift right in any update.
	updates := len(changes) > 0 || n.GetCurrent().GetHash() != n.want
	changes = append(changes, repairs(n, target, changes, updates, repair || updates && fleet.ReportsOnlyChanges(n.Node))...)
	if fleet.ReportsOnlyChanges(n.Node) {
		priceAsLevelOne(changes)
	}
	judge(out, changes, policy)
	return out
}

// priceAsLevelOne makes changes cost what they do with a daemon of protocol level 1, which reboots for an account.
func priceAsLevelOne(changes []change) {
	for i, c := range changes {
		if c.Kind == disruption.Account {
			changes[i].Kind, changes[i].Name = disruption.Other, c.Name+", with an older daemon"
		}
	}
}

// repairs are the drifted paths and packages that a node puts right and pays for: all of them, or those that its update changes
// anyway. Any update expands templates with the facts as they are then.
func repairs(n *node, target *side, update []change, updates, all bool) []change {
	var changes []change
	for _, label := range n.GetReport().GetDrifted() {
		repair := disruption.Change{Kind: disruption.Path, Name: label, Rule: target.Paths[label].Rule}
		if name, isPackage := disruption.LabelledPackage(label); isPackage {
			repair = disruption.Change{Kind: packageChange(target.Packages[name]), Name: name}
		}
		i := slices.IndexFunc(update, func(c change) bool { return c.subject() == label })
		if i >= 0 {
			repair.Rule = update[i].Rule // It may be a removal, of which the target knows nothing.
		}
		if all || i >= 0 || updates && target.readsFacts[label] {
			changes = append(changes, change{Change: repair, drift: true})
		}
	}
	return changes
}

// judge sets a forecast's costs, and their reasons.
func judge(out *pb.Forecast, changes []change, policy *pb.DisruptionPolicy) {
	var all, sure []disruption.Change
	for _, c := range changes {
		if all = append(all, c.Change); c.certain(policy) {
			sure = append(sure, c.Change)
		}
	}
	most := disruption.Judge(all, policy)
	out.Cost, out.LeastCost = most.Cost, disruption.Judge(sure, policy).Cost
	for _, action := range most.Actions {
		action.Command = program(action.Command) // The arguments may hold a secret.
		out.Actions = append(out.Actions, action.Proto())
	}
	causes, seen := map[string]*pb.Cause{}, map[string]bool{}
	var unknown []string
	for _, c := range changes {
		name := c.label()
		if seen[name] || c.cost(policy) < most.Cost {
			continue
		}
		rule := disruption.Explain(c.Change, policy)
		if causes[rule] == nil {
			causes[rule] = &pb.Cause{Rule: rule}
			out.Causes = append(out.Causes, causes[rule])
		}
		seen[name], causes[rule].Changes, unknown = true, append(causes[rule].Changes, name), append(unknown, c.subject())
	}
	switch {
	case out.GetLeastCost() == out.GetCost():
		out.Doubts = nil
	case len(out.GetDoubts()) == 0:
		out.Doubts = []string{"a machine may already match the target in " + text.Some(unknown, 3, ", ")}
	}
}

// besides returns those of a node's differences that its pool's do not tell.
func besides(own, pools []*pb.Difference) []*pb.Difference {
	told := make(map[desired.Key]*pb.Difference, len(pools))
	for _, d := range pools {
		told[desired.Key{Kind: d.GetKind(), Name: d.GetName()}] = d
	}
	return slices.DeleteFunc(slices.Clone(own), func(d *pb.Difference) bool {
		other := told[desired.Key{Kind: d.GetKind(), Name: d.GetName()}]
		return d == other || d.GetResult() == other.GetResult() && d.GetDiff() == other.GetDiff() && d.GetOmitted() == other.GetOmitted() &&
			d.GetCost() == other.GetCost() && slices.EqualFunc(d.GetDetails(), other.GetDetails(), func(a, b *pb.Detail) bool { return proto.Equal(a, b) })
	})
}

// noteWaits tells what keeps nodes with work to do from starting on it, as the rollout core sees that.
func (f *forecaster) noteWaits(p *pb.PoolPlan, busy []*node) {
	_, decision := f.Fleet.Decide(p.GetName(), f.Now)
	ahead := decision.Outlook()
	note := func(idle bool, words string) {
		p.Notes, p.Tally.UpperBound = append(p.Notes, words), p.GetTally().GetUpperBound() || idle
	}
	those := func(idle bool, words string, holds func(*node) bool) {
		if found := slices.DeleteFunc(slices.Clone(busy), func(n *node) bool { return !holds(n) }); len(found) > 0 {
			note(idle, words+": "+some(names(found))+".")
		}
	}
	if ahead.Paused {
		note(true, "The pool is paused, so no node starts until it is resumed.")
	}
	if ahead.Outdated {
		note(true, "Some nodes run a config that a restore lost, and the target may be older, so no node starts.")
	}
	those(true, "Held, and counted as if the hold were lifted", func(n *node) bool { return n.GetHeldBy() != "" })
	those(true, "Offline, and counted from what was last reported", func(n *node) bool { return !n.connected })
	those(false, "Due to reboot in any case, for a rolling reboot", func(n *node) bool { return n.owesReboot })
	if len(ahead.Upstream) > 0 {
		note(false, "The rollout waits until these pools have completed theirs: "+strings.Join(ahead.Upstream, ", ")+".")
	}
	if ahead.Approval {
		note(false, "The rollout has a step that waits for approval.")
	}
	if ahead.WindowShut && p.GetTally().GetDrain()+p.GetTally().GetReboot() > 0 {
		note(false, "Nodes that drain or reboot wait for one of the pool's windows.")
	}
}

func names(nodes []*node) []string {
	all := make([]string, len(nodes))
	for i, n := range nodes {
		all[i] = n.GetName()
	}
	slices.Sort(all)
	return all
}

func some(items []string) string { return text.Some(items, 5, ", ") }
