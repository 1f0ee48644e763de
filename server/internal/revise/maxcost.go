package revise

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
)

// maxOverruns is how many groups of nodes a refusal names.
const maxOverruns = 20

// setMaxCost stores an apply's limit with the targets that it makes. A pool that keeps its target gets the new limit only while
// its old one holds a node, so that to apply the same files again is a way out, and otherwise changes nothing. Only a new limit
// lifts one that holds a node, since a later target brings that node the same change. After is as fleetAfter returns it.
func (d *draft) setMaxCost(f, after *fleet.Fleet) {
	limitsANode := map[string]bool{}
	for _, n := range f.Nodes {
		if f.MaxCost(n) != pb.Cost_COST_UNSPECIFIED {
			limitsANode[n.Pool] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(d.pools)) {
		pool, old := d.pools[name], d.base.Pools[name]
		set := func(limit pb.Cost, target string) {
			d.pools[name] = proto.CloneOf(pool)
			d.pools[name].MaxCost, d.pools[name].MaxCostFor = limit, target
			if d.guarded && pool.GetTarget().GetHash() == old.GetTarget().GetHash() && after != nil {
				d.pools[name].MaxCostWants = d.limitedWants(name, f, after)
			}
		}
		moves := pool.GetTarget().GetHash() != old.GetTarget().GetHash()
		otherValues := !proto.Equal(pool.GetNodeValues(), old.GetNodeValues())
		switch {
		case d.maxCost != pb.Cost_COST_UNSPECIFIED:
			// New settings, such as the end of a pause, may be what lets nodes go.
			if d.bearing[name] && (moves || otherValues || limitsANode[name] || !proto.Equal(pool.GetSpec(), old.GetSpec())) {
				set(d.maxCost, "")
			}
		case limitsANode[name] && old.GetMaxCost() != pb.Cost_COST_REBOOT && (moves || d.guarded && d.bearing[name]):
			// A delete or an undo cannot be given a limit, so the nodes that have the change are free to go back.
			if set(old.GetMaxCost(), old.GetMaxCostFor()); !d.guarded {
				set(old.GetMaxCost(), cmp.Or(old.GetMaxCostFor(), old.GetTarget().GetHash()))
			}
			message := fmt.Sprintf("pool %s keeps the limit --max-cost %s, since nodes have yet to take the change that it was for; "+
				"to lift it, apply with --max-cost reboot", name, disruption.CostName(old.GetMaxCost()))
			d.diagnostics = append(d.diagnostics, &pb.Diagnostic{Severity: pb.Severity_SEVERITY_WARNING, Message: message})
		case otherValues && len(pool.GetMaxCostWants()) > 0: // A node may come back to values that once had a limit.
			d.pools[name] = proto.CloneOf(pool)
			d.pools[name].MaxCostWants = nil
		}
	}
}

// limitedWants returns the max_cost_wants of a pool that keeps its target: those of the nodes that the old limit holds, and with a
// new limit those that the draft changes.
func (d *draft) limitedWants(pool string, before, after *fleet.Fleet) (wants []string) {
	for name, n := range after.Members(pool) {
		had, _ := fleet.InputsHash(before.Want(before.Nodes[name]).GetHash())
		gets, _ := fleet.InputsHash(after.Want(n).GetHash())
		held := before.MaxCost(before.Nodes[name]) != pb.Cost_COST_UNSPECIFIED
		if gets != "" && (held || had != gets && d.maxCost != pb.Cost_COST_UNSPECIFIED) {
			wants = append(wants, gets)
		}
	}
	slices.Sort(wants)
	return wants
}

// checkCost refuses a draft whose forecast is over its limit.
func (r *Reviser) checkCost(ctx context.Context, d *draft) error {
	if d.maxCost == pb.Cost_COST_UNSPECIFIED || d.maxCost == pb.Cost_COST_REBOOT {
		return nil
	}
	plan, err := r.forecast(ctx, d, pb.Disclosure_DISCLOSURE_NONE)
	if err != nil {
		return err
	}
	return d.refuseOverruns(plan)
}

// refuseOverruns names the nodes that a plan takes over the draft's limit, and what costs so much.
func (d *draft) refuseOverruns(plan *pb.PlanResponse) error {
	if d.maxCost == pb.Cost_COST_UNSPECIFIED {
		return nil
	}
	var found renderer.Diagnostics
	for _, pool := range plan.GetPools() {
		for _, forecast := range pool.GetForecasts() {
			if forecast.GetCost() > d.maxCost && len(found) < maxOverruns {
				message := "in pool " + pool.GetName() + ": " + overrun(forecast, d.maxCost)
				found = append(found, &pb.Diagnostic{Severity: pb.Severity_SEVERITY_ERROR, Message: message})
			}
		}
	}
	if len(found) == 0 {
		return nil
	}
	return &Refusal{slices.Concat(d.diagnostics, found)}
}

func overrun(forecast *pb.Forecast, limit pb.Cost) string {
	var causes []string
	for _, cause := range forecast.GetCauses() {
		causes = append(causes, text.Some(cause.GetChanges(), 5, ", ")+" ("+cause.GetRule()+")")
	}
	verb := "would"
	if forecast.GetLeastCost() <= limit {
		verb = "may"
	}
	cost := disruption.CostName(forecast.GetCost())
	return strings.Join([]string{
		fmt.Sprintf("this %s cost a %s on %s (%s), and --max-cost is %s", verb, cost,
			text.Count(len(forecast.GetNodes()), "node"), text.Some(forecast.GetNodes(), 3, ", "), disruption.CostName(limit)),
		"that is for " + text.Some(causes, 5, ", "),
		"make the change cheaper, or allow it with --max-cost " + cost,
	}, "; ")
}
