// Package culprit says what brought a failure. It goes back through the revisions that are kept, to the last one whose target the
// failed node ran, and names those that have changed the node's want since. It stores nothing, and where the record does not
// tell, it says so and names no one.
package culprit

import (
	"context"
	"maps"
	"slices"
	"time"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

const (
	// readTimeout keeps a status from waiting long for a store that does not answer.
	readTimeout = 5 * time.Second
	// keepTrails is how long it takes to notice that revisions were collected.
	keepTrails = 30 * time.Second
)

// Finder finds culprits, and remembers for a while what it has read.
type Finder struct {
	state *state.State
	// turn guards the rest, so that callers who ask at once read the revisions once.
	turn   chan struct{}
	head   *fleet.Head
	read   time.Time
	trails map[subject]*trail
}

// NewFinder returns a Finder.
func NewFinder(st *state.State) *Finder { return &Finder{state: st, turn: make(chan struct{}, 1)} }

// Pools sets the culprit of each pool that has failures. It must not be called while the mirror is being read.
func (c *Finder) Pools(ctx context.Context, pools []*pb.Pool) {
	pools = slices.DeleteFunc(slices.Clone(pools), func(p *pb.Pool) bool { return p.GetFailedCount() == 0 })
	if len(pools) == 0 {
		return
	}
	c.find(ctx, func(f *fleet.Fleet) (questions []question) {
		for _, pool := range pools {
			name, q := pool.GetName(), question{answer: &pool.Culprit}
			if f.Target(name).GetName() != pool.GetTarget() {
				continue
			}
			failures := f.PoolFailures(name)
			for _, node := range slices.Sorted(maps.Keys(failures)) {
				q.subjects = append(q.subjects, subjectOf(f, name, node, failures[node]))
			}
			questions = append(questions, q)
		}
		return questions
	})
}

// Nodes sets the culprit of each node that has failed. It must not be called while the mirror is being read.
func (c *Finder) Nodes(ctx context.Context, nodes []*pb.Node) {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(n *pb.Node) bool { return !n.GetFailed() })
	if len(nodes) == 0 {
		return
	}
	c.find(ctx, func(f *fleet.Fleet) (questions []question) {
		for _, node := range nodes {
			n := f.Members(node.GetPool())[node.GetName()]
			if n != nil && f.Failure(n) != nil && f.Target(n.Pool).GetName() == node.GetTarget() {
				s := subjectOf(f, n.Pool, n.GetName(), f.Failure(n))
				questions = append(questions, question{subjects: []subject{s}, answer: &node.Culprit})
			}
		}
		return questions
	})
}

// question asks for the one culprit of some failures.
type question struct {
	subjects []subject
	answer   **pb.Culprit
}

func (c *Finder) find(ctx context.Context, ask func(*fleet.Fleet) []question) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return
	}
	var questions []question
	var unread *fleet.Fleet
	var missing []subject
	evidenceOf := map[string]*evidence{}
	c.state.Peek(func(f *fleet.Fleet) {
		if f.Head != c.head || time.Since(c.read) > keepTrails {
			c.head, c.read, c.trails = f.Head, time.Now(), map[subject]*trail{}
		}
		questions = ask(f)
		for _, q := range questions {
			for _, s := range q.subjects {
				if evidenceOf[s.pool] == nil {
					evidenceOf[s.pool] = gather(f, s.pool)
				}
				if c.trails[s] == nil && !s.patch {
					missing = append(missing, s)
				}
			}
		}
		if len(missing) > 0 {
			unread = f.Copy()
		}
	})
	if unread != nil {
		// A status must not fail for this. Subjects that get no trail are said to be unread, and the next call tries again.
		if trails, err := walk(ctx, c.state, unread, missing); err == nil {
			maps.Copy(c.trails, trails)
		}
	}
	for _, q := range questions {
		if len(q.subjects) > 0 {
			s := slices.MaxFunc(q.subjects, func(a, b subject) int { return c.weight(a) - c.weight(b) })
			*q.answer = judge(s, c.trails[s], evidenceOf[s.pool], access.ScopeOf(ctx))
		}
	}
}

// weight is highest for the failure that tells most: that of a node which ran the latest revision, and so had least to take.
func (c *Finder) weight(s subject) int {
	switch t := c.trails[s]; {
	case s.patch:
		return 0
	case t == nil || !t.whole:
		return 1
	case s.node == "" || len(t.stages) == 1:
		return 2
	default:
		return 2 + int(t.stages[0].number())
	}
}
