package forecast

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/pernode"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// Input is a fleet, and the revision that it would get.
type Input struct {
	Before, After *fleet.Head
	// Change is what the apply would answer.
	Change *pb.Change
	// Fleet is a copy, which the forecast changes.
	Fleet *fleet.Fleet
	// Relabelled is the record of a node whose labels change, or nil.
	Relabelled *record.Node
	Now        time.Time
	Contents   pb.Disclosure
	// Blinded means that the secrets of the given configs were changed, so a difference in one may be none.
	Blinded bool
	// Load returns a blob of either revision, or of a config that a node runs. It returns nil for one that does not exist.
	Load func(digest string) ([]byte, error)
	// Stop returns an error once the call is over. It may be nil.
	Stop func() error
	// Viewer means that the caller is one, and gets less time for expansions.
	Viewer bool
	// Scope is the caller's pools. The forecast reads no config of any other, and counts none of its nodes.
	Scope access.Scope
}

// forecaster makes one plan.
type forecaster struct {
	Input
	// err is the first failure to load. What is computed after it is thrown away.
	err         error
	sides       map[string]*side
	comparisons map[route]*comparison
	diffs       map[string]contentDiff
	told        map[telling][]told
	// unread and unwritten are how many bytes all further diffs may take in and give out.
	unread, unwritten int64
	// unsent is how many bytes of diffs, and unlisted how many of other differences, the rest of the plan has room for.
	unsent, unlisted int
	// remembered is how many entries the sides and comparisons have.
	remembered int

	expander *pernode.Expander
	// unexpanded means that no template is expanded, and what one makes is taken to differ whenever it may.
	unexpanded bool
	// made has expanded contents by digest, and edits what changedLines made of pairs of contents.
	made  map[string][]byte
	edits map[string]string
	// uncompared is how many bytes changedLines may yet be given.
	uncompared int64
}

func newForecaster(in Input) *forecaster {
	f := &forecaster{
		Input: in, sides: map[string]*side{}, comparisons: map[route]*comparison{}, diffs: map[string]contentDiff{},
		told:   map[telling][]told{},
		unread: maxRead, unwritten: maxWritten, unsent: maxWritten, unlisted: maxListed,
		unexpanded: in.Blinded, made: map[string][]byte{}, edits: map[string]string{}, uncompared: maxRead,
	}
	f.expander = &pernode.Expander{Stop: in.Stop, Viewer: in.Viewer, Load: func(b *pb.Blob) ([]byte, error) {
		data := f.read([]*pb.Blob{b})
		return data, f.err
	}}
	return f
}

// Make returns the plan.
func Make(in Input) (*pb.PlanResponse, error) {
	f := newForecaster(in)
	resp := &pb.PlanResponse{
		Revision: in.Before.Number, Changed: in.Change.GetChanged(), Objects: in.Change.GetObjects(), Warnings: in.Change.GetWarnings(),
		Rules: details(rules(in.Before.Disruption), rules(in.After.Disruption)), Tally: &pb.Tally{},
	}
	members, moves := f.place()
	resp.Moves = moves
	count(resp.GetTally(), pb.Cost_COST_UNCHANGED, len(members[""]))
	moved := map[string]bool{}
	for _, move := range moves {
		moved[move.GetFrom()], moved[move.GetTo()] = true, true
	}
	for _, name := range f.pools() {
		pool := f.pool(name, members[name])
		add(resp.GetTally(), pool.GetTally())
		if moved[name] || pool.GetResult() != unchanged || pool.GetTarget() != pool.GetPreviousTarget() || len(pool.GetForecasts()) > 0 ||
			pool.GetTally().GetBlocked() > 0 || f.poolChange(name) != nil {
			resp.Pools = append(resp.Pools, f.limit(pool))
		}
	}
	return resp, f.err
}

// The results.
const (
	added     = "added"
	changed   = "changed"
	removed   = "removed"
	unchanged = "unchanged"
	// MayChange is said in a viewer's plan of what differs only if its secrets do.
	MayChange = "may change"
)

// pools returns the caller's pools in either revision, by name.
func (f *forecaster) pools() []string {
	return slices.DeleteFunc(union(f.Before.Pools, f.After.Pools), func(name string) bool { return !f.Scope.Has(name) })
}

func (f *forecaster) poolChange(name string) *pb.PoolChange {
	for _, change := range f.Change.GetPools() {
		if change.GetName() == name {
			return change
		}
	}
	return nil
}

func (f *forecaster) pool(name string, members []*node) *pb.PoolPlan {
	f.forget()
	before, after := f.Before.Pools[name], f.After.Pools[name]
	p := &pb.PoolPlan{
		Name: name, Result: unchanged, PreviousTarget: before.GetTarget().GetName(), Target: after.GetTarget().GetName(), Held: after.GetHeld(),
		Tally: &pb.Tally{},
	}
	switch {
	case after == nil:
		p.Result = "deleted"
		return p
	case before == nil:
		p.Result = "created"
	case !proto.Equal(before.GetSpec(), after.GetSpec()):
		p.Result = changed
	}
	p.Settings = details(settings(before.GetSpec()), settings(after.GetSpec()))
	if before.GetTarget().GetHash() == after.GetTarget().GetHash() && before.GetMaxCost() != after.GetMaxCost() {
		p.Settings = append(p.Settings, &pb.Detail{
			Name: "max-cost", Before: disruption.CostName(before.GetMaxCost()), After: disruption.CostName(after.GetMaxCost()),
		})
	}
	if after.GetTarget() == nil {
		count(p.GetTally(), pb.Cost_COST_UNCHANGED, len(members))
		return p
	}
	base := before
	if before.GetTarget() == nil {
		base = f.nearest(name, members)
		p.ComparedWith = base.GetSpec().GetName()
	}
	target := f.side(after)
	if base.GetTarget().GetHash() != after.GetTarget().GetHash() {
		core := !slices.ContainsFunc(members, func(n *node) bool { return !n.hasCore() })
		p.Differences = f.compare(route{f.side(base), target, core}).differences
	}
	f.forecast(p, target, members)
	if failed := f.poolChange(name).GetFailedBefore(); failed != "" {
		p.Notes = append(p.Notes, "This target has failed before, on "+failed+". Those failures still count against maxFailures.")
	}
	if lost := len(slices.DeleteFunc(slices.Clone(p.GetDifferences()), func(d *pb.Difference) bool { return d.GetResult() != removed })); lost > 0 &&
		p.GetComparedWith() != "" {
		p.Notes = append(p.Notes, fmt.Sprintf("A node that moves here from pool %s loses %s. "+
			"To keep what it has, let this pool's machineConfigSelector select that pool's role too.", p.GetComparedWith(), text.Count(lost, "item")))
	}
	return p
}

// nearest returns the pool that most of a new pool's nodes come from. For one with none, it is worker as the apply leaves it:
// that is where they will come from.
func (f *forecaster) nearest(name string, members []*node) *record.Pool {
	counts := map[string]int{}
	for _, n := range members {
		if f.Before.Pools[n.from].GetTarget() != nil {
			counts[n.from]++
		}
	}
	switch {
	case len(counts) > 0:
		return f.Before.Pools[slices.MaxFunc(slices.Sorted(maps.Keys(counts)), func(a, b string) int { return cmp.Compare(counts[a], counts[b]) })]
	case name == fleet.Worker || !f.Scope.Has(fleet.Worker):
		return nil
	}
	return f.After.Pools[fleet.Worker]
}

// load returns a blob that must exist.
func (f *forecaster) load(digest string) []byte {
	if f.err != nil {
		return nil
	}
	if data, made := f.made[digest]; made {
		return data
	}
	data, err := f.Load(digest)
	if f.err = err; err == nil && data == nil {
		f.err = fmt.Errorf("blob %s is missing", digest)
	}
	return data
}

func count(t *pb.Tally, cost pb.Cost, nodes int) {
	t.Nodes += int32(nodes)
	*map[pb.Cost]*int32{
		pb.Cost_COST_UNCHANGED: &t.Unchanged, pb.Cost_COST_WRITE: &t.Write, pb.Cost_COST_RELOAD: &t.Reload,
		pb.Cost_COST_RESTART: &t.Restart, pb.Cost_COST_DRAIN: &t.Drain, pb.Cost_COST_REBOOT: &t.Reboot,
	}[cost] += int32(nodes)
}

func add(sum, t *pb.Tally) {
	sum.Nodes += t.GetNodes()
	sum.Unchanged += t.GetUnchanged()
	sum.Write += t.GetWrite()
	sum.Reload += t.GetReload()
	sum.Restart += t.GetRestart()
	sum.Drain += t.GetDrain()
	sum.Reboot += t.GetReboot()
	sum.Blocked += t.GetBlocked()
	sum.UpperBound = sum.GetUpperBound() || t.GetUpperBound()
}

func union[V any](a, b map[string]V) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b)))))
}
