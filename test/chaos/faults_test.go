//go:build external

package chaos

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

const (
	// A fault begins every 1 to 5 s and lasts 1 to 10 s, so they overlap, and some end before a lease would and some after.
	leastGap, mostGap       = time.Second, 5 * time.Second
	leastLength, mostLength = time.Second, 10 * time.Second
)

// target is one thing that a kind of fault can happen to. Two faults never share one at the same time.
type target struct {
	name   string
	strike func() (heal func())
}

type kind struct {
	name    string
	targets []target
}

func kinds(c *rig.Cluster, nodes []*rig.Machine) []kind {
	var all []kind
	add := func(name, to string, strike func() func()) {
		at := slices.IndexFunc(all, func(k kind) bool { return k.name == name })
		if at < 0 {
			at, all = len(all), append(all, kind{name: name})
		}
		all[at].targets = append(all[at].targets, target{to, strike})
	}
	signals := func(what, name string, p *rig.Process) {
		add("SIGKILL "+what, name, func() func() {
			p.Kill()
			return func() {
				if p.Exited() { // The supervisor may have come first.
					p.Start()
				}
			}
		})
		add("SIGSTOP "+what, name, p.Freeze)
	}
	for i, m := range c.Members {
		name := fmt.Sprint("etcd", i+1)
		signals("etcd", name, m.Process)
		add("partition etcd|peers", name, func() func() { return c.Isolate(m) })
	}
	var fronts []*rig.Proxy
	for i, s := range c.Servers {
		name := fmt.Sprint("server", i+1)
		signals("server", name, s.Server)
		add("partition server|nodes", name, s.Front.Cut)
		add("partition server|etcd", name, func() func() { return rig.CutAll(s.ToEtcd...) })
		for j, path := range s.ToEtcd {
			add("partition server|one member", fmt.Sprint(name, "|etcd", j+1), path.Cut)
		}
		fronts = append(fronts, s.Front)
	}
	add("partition all servers|nodes", "all", func() func() { return rig.CutAll(fronts...) })
	for _, n := range nodes {
		signals("node", n.Name, n.Process)
	}
	return all
}

// fault is one entry of a schedule.
type fault struct {
	target
	kind        string
	from, until time.Duration
	heal        func()
}

// step is the beginning or the end of a fault.
type step struct {
	at     time.Duration
	fault  *fault
	begins bool
}

// schedule depends on the seed alone. It deals the kinds out like cards, so that a short run has each of them too.
func schedule(seed uint64, length time.Duration, all []kind) []step {
	random := rand.New(rand.NewPCG(seed, 0))
	between := func(least, most time.Duration) time.Duration {
		return (least + time.Duration(random.Int64N(int64(most-least)))).Round(time.Millisecond)
	}
	var steps []step
	var deck []int
	busyUntil := map[string]time.Duration{}
	for at := between(leastGap, mostGap); at < length; at += between(leastGap, mostGap) {
		if len(deck) == 0 {
			deck = random.Perm(len(all))
		}
		k := all[deck[0]]
		free := slices.DeleteFunc(slices.Clone(k.targets), func(t target) bool { return busyUntil[t.name] >= at })
		if len(free) == 0 {
			continue
		}
		f := &fault{target: free[random.IntN(len(free))], kind: k.name, from: at, until: min(at+between(leastLength, mostLength), length)}
		busyUntil[f.name], deck = f.until, deck[1:]
		steps = append(steps, step{f.from, f, true}, step{f.until, f, false})
	}
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(a.at, b.at) })
	return steps
}
