package disruption

import (
	"math"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// The bounds of a NodePlan, which is part of its node's record in etcd.
const (
	maxNodeChanges     = 200
	maxNodeChangeBytes = 32 << 10
	maxNodeActions     = 100
	maxAspects         = 10
	maxAspect          = 32
	maxNodeName        = 320
	maxNodeMessage     = 1024
)

// PriceAlone returns what one change costs by itself, and the rule that says so as a NodeChange spells it.
func PriceAlone(change Change, policy *pb.DisruptionPolicy) (cost pb.Cost, rule string) {
	cost = Judge([]Change{change}, policy).Cost
	switch found, from := ruleFor(change, policy), origin(change, policy); {
	case from == pb.RuleOrigin_RULE_ORIGIN_DEFAULT:
		return cost, "default"
	case from != pb.RuleOrigin_RULE_ORIGIN_UNSPECIFIED:
		return cost, "on_change"
	case found == nil:
		return cost, ""
	case change.Kind == Login:
		return cost, "sshKeys"
	case change.Kind == Enablement || found.GetMatch() == UnitOf(change.Name):
		return cost, "units: " + found.GetMatch()
	default:
		return cost, "files: " + found.GetMatch()
	}
}

// Bounded returns a copy of a node's plan that is printable and within the protocol's bounds. It keeps the first changes.
func Bounded(p *pb.NodePlan) *pb.NodePlan {
	line := func(s string, limit int) string { return text.Clip(text.Line(text.Clip(s, limit)), limit) }
	out := &pb.NodePlan{
		Config: line(p.GetConfig(), maxNodeName), Cost: p.GetCost(),
		Message: line(p.GetMessage(), maxNodeMessage), Obstacle: line(p.GetObstacle(), maxNodeMessage),
	}
	for _, action := range p.GetActions()[:min(len(p.GetActions()), maxNodeActions)] {
		kept := &pb.Action{Type: action.GetType(), Unit: line(action.GetUnit(), maxNodeName), IfInUse: action.GetIfInUse()}
		if command := action.GetCommand(); len(command) > 0 { // The arguments may hold a secret.
			kept.Command = []string{line(command[0], maxNodeName)}
		}
		out.Actions = append(out.Actions, kept)
	}
	room := maxNodeChangeBytes
	for _, c := range p.GetChanges()[:min(len(p.GetChanges()), maxNodeChanges)] {
		kept := &pb.NodeChange{
			Subject: c.GetSubject(), Name: line(c.GetName(), maxNodeName), Effect: c.GetEffect(),
			Detail: line(c.GetDetail(), maxNodeName), Cost: c.GetCost(), Rule: line(c.GetRule(), maxNodeName),
		}
		for _, aspect := range c.GetAspects()[:min(len(c.GetAspects()), maxAspects)] {
			kept.Aspects = append(kept.Aspects, line(aspect, maxAspect))
		}
		if room -= proto.Size(kept); room < 0 {
			break
		}
		out.Changes = append(out.Changes, kept)
	}
	out.Omitted = int32(min(int64(max(p.GetOmitted(), 0))+int64(len(p.GetChanges())-len(out.GetChanges())), math.MaxInt32))
	return out
}
