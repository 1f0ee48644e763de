package show

import (
	"io"
	"slices"

	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Reboots prints which nodes a plan would reboot, and for what, in few enough lines to stand before a question.
func Reboots(w io.Writer, p *pb.PlanResponse) {
	const fewPools = 10
	t := planText{Writer: w}
	pools := slices.DeleteFunc(slices.Clone(p.GetPools()), func(pool *pb.PoolPlan) bool { return pool.GetTally().GetReboot() == 0 })
	for _, pool := range pools[:min(len(pools), fewPools)] {
		var nodes, causes []string
		for _, f := range pool.GetForecasts() {
			if f.GetCost() != pb.Cost_COST_REBOOT {
				continue
			}
			nodes = append(nodes, f.GetNodes()...)
			for _, cause := range f.GetCauses() {
				causes = append(causes, "for "+text.Some(cause.GetChanges(), few, ", ")+" ("+cause.GetRule()+")")
			}
		}
		slices.Sort(nodes)
		slices.Sort(causes)
		causes = slices.Compact(causes)
		t.line(0, t.paint(plain, "Pool "+pool.GetName()+": "+text.Count(len(nodes), "node")+" would reboot: "+text.Some(nodes, fewNodes, ", ")))
		for _, cause := range causes[:min(len(causes), few)] {
			t.line(2, t.paint(plain, cause))
		}
	}
	if len(pools) > fewPools {
		t.line(0, "And "+text.Count(len(pools)-fewPools, "more pool")+"; `lockstep plan` shows them all.")
	}
	t.line(0, t.paint(plain, headline(p)))
}
