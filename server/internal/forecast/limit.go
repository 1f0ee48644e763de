package forecast

import (
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const (
	// maxListed is how many bytes of differences a plan has, besides their diffs.
	maxListed = 16 << 20
	// maxRemembered is how many entries are kept from one pool for the next.
	maxRemembered = 100_000
)

// forget keeps a plan of many pools from holding all of their configs at once.
func (f *forecaster) forget() {
	if f.remembered > maxRemembered {
		clear(f.sides)
		clear(f.comparisons)
		f.remembered = 0
	}
}

// limit leaves out what the plan has no room for. Pools and groups of nodes share a comparison, which is made once and
// listed for each. The tallies count everything all the same.
func (f *forecaster) limit(p *pb.PoolPlan) *pb.PoolPlan {
	var left int
	limit := func(shared []*pb.Difference) (own []*pb.Difference) {
		for i, d := range shared {
			if f.unlisted <= 0 {
				left += len(shared) - i
				break
			}
			if d = f.once(p.GetName(), d); f.unsent <= 0 && d.GetDiff() != "" {
				d = proto.CloneOf(d)
				d.Diff, d.Omitted = "", planFull
			}
			f.unsent -= len(d.GetDiff())
			f.unlisted -= proto.Size(d) - len(d.GetDiff())
			own = append(own, d)
		}
		return own
	}
	p.Differences = limit(p.GetDifferences())
	for _, forecast := range p.GetForecasts() {
		forecast.Differences = limit(forecast.GetDifferences())
		for _, cause := range forecast.GetCauses() {
			if f.unlisted <= 0 {
				cause.Changes = []string{some(cause.GetChanges())}
			}
			f.unlisted -= proto.Size(cause)
		}
	}
	if left > 0 {
		p.Notes = append(p.Notes, "Left out, as the plan has reached its size limit: "+text.Count(left, "difference")+".")
	}
	return p
}
