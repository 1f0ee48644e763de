package forecast

import pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"

// Between returns the rules and the pools in which two stored revisions differ. What nodes would do is said only if the way
// starts at the latest revision, as the nodes of any other day are not known.
func Between(in Input, fromLatest bool) (changedRules []*pb.Detail, pools []*pb.PoolPlan, err error) {
	f := newForecaster(in)
	f.unexpanded = !fromLatest
	members, moves := f.place()
	for _, name := range f.pools() {
		p := f.pool(name, members[name])
		moved := false
		for _, move := range moves {
			if moved = moved || move.GetFrom() == name || move.GetTo() == name; move.GetFrom() == name {
				p.Notes = append(p.Notes, leaving(move))
			}
		}
		if !fromLatest {
			p.Tally, p.Forecasts, p.Notes, moved = nil, nil, nil, false
		}
		otherValues := in.Before.Pools[name].GetNodeValues().GetDigest() != in.After.Pools[name].GetNodeValues().GetDigest()
		if otherValues && p.GetTarget() != "" {
			p.Notes = append(p.Notes, "The node_values change.")
		}
		if moved || otherValues || len(p.GetForecasts()) > 0 || p.GetResult() != unchanged || p.GetTarget() != p.GetPreviousTarget() ||
			p.GetHeld() != in.Before.Pools[name].GetHeld() {
			pools = append(pools, f.limit(p))
		}
	}
	return details(rules(in.Before.Disruption), rules(in.After.Disruption)), pools, f.err
}

func leaving(move *pb.PoolMove) string {
	if move.GetTo() == "" {
		return "In no pool afterwards, and no longer updated: " + some(move.GetNodes()) + "."
	}
	return "In pool " + move.GetTo() + " afterwards: " + some(move.GetNodes()) + "."
}
