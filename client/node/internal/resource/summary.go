package resource

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const (
	created = pb.NodeChangeEffect_NODE_CHANGE_EFFECT_CREATED
	changed = pb.NodeChangeEffect_NODE_CHANGE_EFFECT_CHANGED
	removed = pb.NodeChangeEffect_NODE_CHANGE_EFFECT_REMOVED
)

// Summary tells a plan that was just made to people, who may not be allowed to see what the machine holds: it names what
// differs, and quotes no contents, digests or settings of accounts.
func (p *Plan) Summary(config string, policy *pb.DisruptionPolicy) *pb.NodePlan {
	out := &pb.NodePlan{Config: config, Cost: p.Cost, Message: p.Why}
	for _, l := range p.lines {
		for _, shown := range l.shown {
			c := proto.CloneOf(shown)
			if c.Cost = pb.Cost_COST_WRITE; l.Name != "" {
				c.Cost, c.Rule = disruption.PriceAlone(l.Change, policy)
			}
			out.Changes = append(out.Changes, c)
		}
	}
	// What is overwritten or lost matters more to whoever adopts a machine than what is new, so it is the last to be left out.
	rank := func(c *pb.NodeChange) int {
		return slices.Index([]pb.NodeChangeEffect{removed, changed, created}, c.GetEffect())
	}
	slices.SortStableFunc(out.Changes, func(a, b *pb.NodeChange) int {
		return cmp.Or(cmp.Compare(b.GetCost(), a.GetCost()), cmp.Compare(rank(a), rank(b)))
	})
	if p.Cost < pb.Cost_COST_REBOOT {
		for _, action := range p.Actions {
			out.Actions = append(out.Actions, action.Proto())
		}
		if p.RestartsDaemon {
			out.Message += "; the daemon restarts itself"
		}
	}
	return disruption.Bounded(out)
}
