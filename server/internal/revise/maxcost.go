package revise

import (
	"context"
	"fmt"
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
// its old one holds a node, so that to apply the same files again is a way out, and otherwise changes nothing.
func (d *draft) setMaxCost(f *fleet.Fleet) {
	if !d.guarded {
		return
	}
	limitsANode := map[string]bool{}
	for _, n := range f.Nodes {
		if f.MaxCost(n) != pb.Cost_COST_UNSPECIFIED {
			limitsANode[n.Pool] = true
		}
	}
	for name, pool := range d.pools {
		if !d.bearing[name] || pool.GetMaxCost() == d.maxCost {
			continue
		}
		old := d.base.Pools[name]
		// New settings, such as the end of a pause, may be what lets nodes go.
		released := d.maxCost != pb.Cost_COST_UNSPECIFIED && !proto.Equal(pool.GetSpec(), old.GetSpec())
		if pool.GetTarget().GetHash() != old.GetTarget().GetHash() || released || limitsANode[name] {
			d.pools[name] = proto.CloneOf(pool)
			d.pools[name].MaxCost = d.maxCost
		}
	}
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
