package forecast

import (
	"cmp"
	"slices"

	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// route is the way from one rendered config to another, for machines that have the user core or for those that may not.
type route struct {
	from, to *side
	hasCore  bool
}

// likeness says whether two things that configs ask for differ on a machine.
type likeness int

const (
	same likeness = iota
	maybe
	differs
)

// change is something that a node may find to differ, and then prices.
type change struct {
	disruption.Change
	// sure means that it differs on every machine that is as its config left it.
	sure  bool
	drift bool
}

func (c change) certain(policy *pb.DisruptionPolicy) bool {
	return c.sure && (c.Contents != nil || !disruption.LooksInside(c.Change, policy))
}

func (c change) cost(policy *pb.DisruptionPolicy) pb.Cost {
	return disruption.Judge([]disruption.Change{c.Change}, policy).Cost
}

// subject names what changes, as a node's list of drift does.
func (c change) subject() string {
	if c.Kind == disruption.Package || c.Kind == disruption.Upgrade {
		return disruption.PackageLabel(c.Name)
	}
	return c.Name
}

func (c change) label() string {
	if c.drift {
		return c.subject() + " (drifted)"
	}
	return c.subject()
}

// comparison is all that differs on a route: once for people, and once as a node sees it.
type comparison struct {
	*forecaster
	route
	differences []*pb.Difference
	// changes are in the order in which a node finds them, which is that of their actions.
	changes []change
	index   map[desired.Key]*pb.Difference
	// rewritten holds the units whose file or drop-ins may change.
	rewritten map[string]bool
}

func (f *forecaster) compare(r route) *comparison {
	if f.comparisons[r] == nil {
		f.comparisons[r] = f.newComparison(r)
		f.remembered += len(f.comparisons[r].differences)
	}
	return f.comparisons[r]
}

func (f *forecaster) newComparison(r route) *comparison {
	c := &comparison{forecaster: f, route: r, index: map[desired.Key]*pb.Difference{}, rewritten: map[string]bool{}}
	c.compareOS()
	c.compareKernel()
	c.compareAccounts()
	c.comparePackages()
	c.compareValues()
	c.comparePaths()
	c.compareUnits()
	c.compareRules()
	c.compareRest()
	slices.SortStableFunc(c.differences, func(a, b *pb.Difference) int {
		return cmp.Or(cmp.Compare(sections[a.GetKind()], sections[b.GetKind()]), cmp.Compare(a.GetName(), b.GetName()))
	})
	for _, d := range c.differences {
		if f.Blinded && d.GetResult() == changed && d.GetUncertain() && len(d.GetDetails()) == 0 {
			d.Result = MayChange
		}
	}
	return c
}

// sections orders the kinds. The OS and the kernel come first, as they matter most.
var sections = map[string]int{
	"os": 1, "kernelArguments": 2, "fips": 3, packageKind: 4, "values": 4,
	"file": 5, "directory": 5, "link": 5, "absent": 5, "unit": 6, "dropin": 6,
	"group": 7, "user": 8, "downloads": 9, "firstBoot": 10,
}

// difference returns the difference of an entry, which it adds if it is new. Until it is priced, it costs nothing.
func (c *comparison) difference(e desired.Key, before, after bool) *pb.Difference {
	if c.index[e] != nil {
		return c.index[e]
	}
	d := &pb.Difference{
		Kind: e.Kind, Name: e.Name, Result: changed, Cost: pb.Cost_COST_UNCHANGED, Rule: "nothing differs on a running machine",
		Config: c.to.origins[e].GetConfig(), Overrides: c.to.origins[e].GetOverrides(), PreviousConfig: c.from.origins[e].GetConfig(),
	}
	if !before {
		d.Result = added
	} else if !after {
		d.Result = removed
	}
	c.index[e], c.differences = d, append(c.differences, d)
	return d
}

// price notes a change that comes of a difference.
func (c *comparison) price(d *pb.Difference, ch change) {
	policy := c.After.Disruption
	c.changes = append(c.changes, ch)
	switch cost := ch.cost(policy); {
	case cost > d.GetCost():
		d.Cost, d.Rule, d.Uncertain = cost, disruption.Explain(ch.Change, policy), !ch.certain(policy)
	case cost == d.GetCost() && ch.certain(policy):
		d.Uncertain = false
	}
}

// detail adds a value to a difference, if it changes.
func detail(d *pb.Difference, name, before, after string) {
	if before != after {
		d.Details = append(d.Details, &pb.Detail{Name: name, Before: before, After: after})
	}
}

// items returns what a list loses, and then what it gains. Repeats count.
func items(name string, before, after []string) []*pb.Detail {
	var all []*pb.Detail
	for _, item := range without(before, after) {
		all = append(all, &pb.Detail{Name: name, Before: item})
	}
	for _, item := range without(after, before) {
		all = append(all, &pb.Detail{Name: name, After: item})
	}
	return all
}

func without(list, other []string) []string {
	counts := map[string]int{}
	for _, item := range other {
		counts[item]++
	}
	return slices.DeleteFunc(slices.Clone(list), func(item string) bool {
		counts[item]--
		return counts[item] >= 0
	})
}
