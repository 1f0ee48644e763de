package culprit

import (
	"maps"
	"slices"
	"sync"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// selection has the configs of one pool, by name.
type selection map[string]version

// version is all that a merge takes from a config. The zero value is a config that is not selected.
type version struct{ digest, role string }

// differences returns the configs in which two selections differ, by name.
func differences(a, b selection) []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	names = slices.DeleteFunc(names, func(name string) bool { return a[name] == b[name] })
	slices.Sort(names)
	return slices.Compact(names)
}

// selections works out once what each pool of a catalog selects.
type selections struct {
	all    *fleet.Selections
	byPool map[string]selection
}

func newSelections(pools []*record.Pool, configs []*record.Config) selections {
	return selections{fleet.SelectionsOf(&record.Catalog{Pools: pools, Configs: configs}), map[string]selection{}}
}

func (s selections) of(pool *record.Pool) selection {
	name := pool.GetSpec().GetName()
	if s.byPool[name] == nil {
		selected, _ := s.all.Of(pool.GetSpec()) // No pool is ever stored whose selector fails.
		s.byPool[name] = selection{}
		for _, config := range selected.Configs {
			s.byPool[name][config.GetName()] = version{config.GetBody().GetDigest(), selected.Roles[config.GetName()]}
		}
	}
	return s.byPool[name]
}

// selectors has, by config, the pools that select it.
type selectors map[string][]string

// revision is one catalog, while all the trails pass through it.
type revision struct {
	pools []*record.Pool
	own   selections
	// byNewerPools is what the pools of the next revision would select of this one's configs.
	byNewerPools selections
	selectors    func() selectors
}

func newRevision(catalog *record.Catalog, newer *revision) *revision {
	r := &revision{pools: catalog.GetPools(), own: newSelections(catalog.GetPools(), catalog.GetConfigs())}
	if newer != nil {
		r.byNewerPools = newSelections(newer.pools, catalog.GetConfigs())
	}
	r.selectors = sync.OnceValue(func() selectors {
		found := selectors{}
		for _, pool := range r.own.all.Pools {
			selected, _ := r.own.all.Of(pool)
			for _, config := range selected.Configs {
				found[config.GetName()] = append(found[config.GetName()], pool.GetName())
			}
		}
		return found
	})
	return r
}
