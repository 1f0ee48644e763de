// Package guard sees what a change does to each node, and finds what no one asked for: a node that loses configs, or its
// pool, as a side effect. An apply, a prune, a label and a move by Kubernetes all go by it. It does no I/O.
package guard

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-fleet/lockstep/server/internal/record"

	"github.com/lockstep-fleet/lockstep/internal/text"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
)

// Guard judges the step from one revision to another, which for a change of labels is the same one.
type Guard struct {
	Before, After *fleet.Head
	// Replaced holds the configs whose names an unrelated config has taken over.
	Replaced map[string]bool

	was, is *fleet.Selections
	lost    map[route][]string
}

type route struct{ from, to string }

// Loss is what some nodes lose, which all go the same way.
type Loss struct {
	Nodes    []string
	From, To string
	// Configs are those that they lose. There are none if they lose their pool, and Unplaced then says why.
	Configs  []string
	Unplaced string
}

// String says who loses what.
func (l Loss) String() string {
	who := text.Some(l.Nodes, 5, ", ")
	if l.To == "" {
		return fmt.Sprintf("%s would leave pool %s for none, and get no more updates (%s)", who, l.From, l.Unplaced)
	}
	what := "lose " + text.Count(len(l.Configs), "config") + " (" + text.Some(l.Configs, 10, ", ") + ")"
	if l.From == l.To {
		return fmt.Sprintf("%s of pool %s would %s", who, l.From, what)
	}
	return fmt.Sprintf("%s would move from pool %s to %s, and %s", who, l.From, l.To, what)
}

// Move returns what a node loses by getting other labels, or nil.
func Move(head *fleet.Head, n *fleet.Node, labels map[string]string) *Loss {
	to, why := head.Place(labels)
	return (&Guard{Before: head, After: head}).judge(n, to, why)
}

// Fleet returns what the fleet's nodes lose.
func (g *Guard) Fleet(f *fleet.Fleet) []Loss {
	samePlaces := maps.Equal(nodeSelectors(g.Before), nodeSelectors(g.After))
	losses := map[[3]string]Loss{}
	for _, name := range slices.Sorted(maps.Keys(f.Nodes)) {
		n := f.Nodes[name]
		to, why := n.Pool, ""
		if !samePlaces {
			to, why = g.After.Place(fleet.Labels(n.Node))
		}
		if loss := g.judge(n, to, why); loss != nil {
			key := [3]string{loss.From, loss.To, loss.Unplaced}
			if like, seen := losses[key]; seen {
				*loss = like
				loss.Nodes = append(loss.Nodes, name)
			}
			losses[key] = *loss
		}
	}
	return slices.SortedFunc(maps.Values(losses), func(a, b Loss) int { return cmp.Compare(a.Nodes[0], b.Nodes[0]) })
}

func nodeSelectors(head *fleet.Head) map[string]string {
	all := map[string]string{}
	for name, pool := range head.Pools {
		all[name] = pool.GetSpec().GetNodeSelector()
	}
	return all
}

func (g *Guard) judge(n *fleet.Node, to, why string) *Loss {
	// A node in no pool still runs what its last pool gave it.
	loss := &Loss{Nodes: []string{n.GetName()}, From: cmp.Or(n.Pool, fleet.RenderedFor(n.GetCurrent())), To: to}
	switch {
	case to == "" && n.Pool != "":
		loss.Unplaced = why
	case to == "":
		return nil
	default:
		if loss.Configs = g.Lost(loss.From, to); len(loss.Configs) == 0 {
			return nil
		}
	}
	return loss
}

// Lost returns the configs that one pool had, and that another or the same one lacks afterwards. A config that no longer
// exists is not among them, since someone deleted it.
func (g *Guard) Lost(from, to string) []string {
	lost, known := g.lost[route{from, to}]
	if known {
		return lost
	}
	was, is := g.Before.Pools[from], g.After.Pools[to]
	// A pool that is held for half a release keeps its target for now, whatever it selects.
	if was != nil && (was.GetTarget().GetHash() != is.GetTarget().GetHash() || is.GetHeld() != "") {
		if g.was == nil {
			g.was, g.is = fleet.SelectionsOf(g.Before.Catalog), fleet.SelectionsOf(g.After.Catalog)
		}
		// No pool is ever stored whose selector fails.
		had, _ := g.was.Of(was.GetSpec())
		has, _ := g.is.Of(is.GetSpec())
		for _, config := range had.Configs {
			name := config.GetName()
			if includes(g.After.Catalog.GetConfigs(), name) && (!includes(has.Configs, name) || g.Replaced[name]) {
				lost = append(lost, name)
			}
		}
	}
	if g.lost == nil {
		g.lost = map[route][]string{}
	}
	g.lost[route{from, to}] = lost
	return lost
}

// includes searches configs that are ordered by name.
func includes(configs []*record.Config, name string) bool {
	_, found := slices.BinarySearchFunc(configs, name, func(c *record.Config, name string) int { return cmp.Compare(c.GetName(), name) })
	return found
}
