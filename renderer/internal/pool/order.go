package pool

import (
	"maps"
	"slices"
	"strings"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// Order holds where the pools of one input name others in spec.rollout.after. The zero value is ready to use.
type Order struct{ links []link }

type link struct {
	pool, after string
	at          manifest.Position
}

// Add notes the pool that was read from a document.
func (o *Order) Add(pool string, doc manifest.Value) {
	for _, at := range items(doc.Get("spec", "rollout", "after")) {
		if manifest.IsName(at.Text()) {
			o.links = append(o.links, link{pool, at.Text(), at.Position()})
		}
	}
}

// Check reports each cycle among pools that the input has a part in. If they are all the pools that there are, it reports
// unknown names too.
func (o *Order) Check(pools []*lockstepv1.PoolSpec, all bool, report *manifest.Report) {
	graph := map[string][]string{}
	for _, pool := range pools {
		graph[pool.GetName()] = pool.GetRollout().GetAfter()
	}
	reported := map[string]bool{}
	for _, l := range o.links {
		switch _, known := graph[l.after]; {
		case l.after == l.pool:
			report.Errorf(l.at, "pool %s would wait for itself, and never start; remove it from after", l.pool)
		case !known && all:
			report.Errorf(l.at, "there is no pool %s to wait for; apply it first or along with this one, or mend the name: %s",
				manifest.Quote(l.after), manifest.Suggest(l.after, slices.Collect(maps.Keys(graph))))
		case known && !reported[l.pool]:
			if cycle := path(graph, l.after, l.pool); cycle != nil {
				report.Errorf(l.at, "these pools would wait for each other, and never start: %s after %s; remove one of them from after",
					l.pool, strings.Join(cycle, " after "))
				for _, pool := range cycle {
					reported[pool] = true
				}
			}
		}
	}
}

// path returns a shortest way from one pool to another, with both ends, or nil.
func path(graph map[string][]string, from, to string) []string {
	previous := map[string]string{from: from}
	for queue := []string{from}; len(queue) > 0; queue = queue[1:] {
		if queue[0] == to {
			way := []string{to}
			for pool := to; pool != from; pool = previous[pool] {
				way = append(way, previous[pool])
			}
			slices.Reverse(way)
			return way
		}
		for _, next := range graph[queue[0]] {
			if _, seen := previous[next]; !seen {
				previous[next], queue = queue[0], append(queue, next)
			}
		}
	}
	return nil
}
