package simulation

import (
	"flag"
	"fmt"
	"maps"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	_ "github.com/lockstep-fleet/lockstep/client/node/simulated" // It sets sim.NewNode.
	sim "github.com/lockstep-fleet/lockstep/internal/simulation"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/rollout"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

var (
	seeds  = flag.Uint64("seeds", 200, "how many seeds to run")
	from   = flag.Uint64("from", 1, "the first of them")
	enough = flag.Int("failures", 1, "stop once so many seeds have failed")
	only   = flag.Uint64("seed", 0, "run this seed alone, and print its whole trace")
	sought = flag.String("finding", "", "pass over seeds whose violation does not match this regular expression")
)

func fails(violation string) bool {
	return violation != "" && regexp.MustCompile(*sought).MatchString(violation)
}

// endsWithin is how long the rollouts may take once the faults have stopped.
const endsWithin = 30 * time.Minute

// run is one seed's world.
type run struct {
	*sim.World
	etcd
	witness
	patchWitness
	rulings []ruling
	inputWitness
	// truth is a mirror that never lags.
	truth   *state.Replica
	servers []*server
	names   []string
	nodes   []sim.Node
	// copies are the second machines that some nodes have, and scrapped has the nodes that have lost one of two.
	copies   map[string]sim.Node
	scrapped map[string]bool
	// scrappedIn has the attempts that were on record then, whose ends may still be on their way.
	scrappedIn map[string]bool
	// keys stand for the machines' own, by node.
	keys    map[string]string
	configs map[string]sim.Config
	hashes  []string
	// mirror is nil in a run without packages. provenData has the proven versions that servers have named, by digest.
	mirror     *sim.Mirror
	provenData map[string][]byte

	live                map[int64]bool
	leases, leaderLease int64
	sessions            int
	// faultsFor is short in most runs, and they have few nodes, since many small worlds find more than a few large ones.
	faultsFor time.Duration
	over      bool
}

func (r *run) Config(hash string) sim.Config { return r.configs[hash] }

func newRun(seed uint64, trace func(string)) *run {
	r := &run{
		World: sim.NewWorld(seed), etcd: etcd{versions: map[string]int64{}, blobs: map[string]proto.Message{}},
		witness: witness{
			said: map[step]bool{}, recorded: map[step]bool{}, before: map[string]*fleet.Node{}, failures: map[failure]bool{},
			approvals: map[approval]bool{}, passed: map[round]int{}, entered: map[round]time.Duration{}, completed: map[round]bool{},
			everProven: map[fleet.Latch]bool{}, newSlot: map[string]bool{}, excused: map[string]bool{},
			vouched: map[string]time.Duration{}, soaks: map[round]*soak{}, wentIll: map[string]string{},
		},
		patchWitness: patchWitness{
			changes: map[string][]*pb.PackageChange{}, upgradedBy: map[string]string{}, granted: map[grantedIn]map[string]string{}, givenUp: map[string]bool{},
		},
		provenData: map[string][]byte{}, scrappedIn: map[string]bool{},
		keys: map[string]string{}, copies: map[string]sim.Node{}, scrapped: map[string]bool{}, live: map[int64]bool{},
		configs: map[string]sim.Config{sim.Factory: {OS: sim.Factory, Cost: pb.Cost_COST_REBOOT}}, hashes: []string{sim.Factory},
	}
	r.Trace, r.truth = trace, state.NewReplica(r.load, unsealed{})
	r.inputWitness = newInputWitness(r.OneIn(3))
	if r.OneIn(2) {
		r.mirror = sim.NewMirror()
		r.publish()
	}
	first := sim.Pick(r.World, sim.Factory, r.newConfig(sim.Sound))
	txn, _ := r.truth.Prepare(sim.Epoch, func(f *fleet.Fleet, tx *state.Tx) error {
		r.revise(f, tx, func(c *record.Catalog) {
			for _, pool := range pools {
				spec := r.newSpec(pool)
				c.Pools = append(c.Pools, &record.Pool{Spec: spec, Target: target(pool, first)})
				r.Logf("operator", "makes the pool %s", r.describe(spec))
			}
		})
		return nil
	})
	r.commit(txn, cause{kind: byOperator})
	if r.withInputs {
		r.giveFirstSecrets()
	}
	for i := range 2 {
		s := &server{run: r, name: fmt.Sprint("server", i+1), replica: state.NewReplica(r.load, unsealed{})}
		r.servers = append(r.servers, s)
		s.start()
	}
	nodes := 2 + r.IntN(2)
	if r.faultsFor = 10*time.Second + r.Within(20*time.Second); r.OneIn(30) {
		nodes, r.faultsFor = 4+r.IntN(3), 2*time.Minute
	}
	for i := range nodes {
		name := fmt.Sprint("n", i+1)
		r.names, r.nodes = append(r.names, name), append(r.nodes, sim.NewNode(r.World, name, r))
		r.join(name)
	}
	return r
}

// fault is one of those that do not wait for a step. The others are where messages are sent and nodes write.
func (r *run) fault() {
	i, s := r.IntN(len(r.nodes)), sim.Pick(r.World, r.servers...)
	name, n, d := r.names[i], r.nodes[i], r.Within(sim.Pick(r.World, 3*time.Second, 30*time.Second))
	switch r.IntN(19) {
	case 0, 1:
		n.Kill(d)
	case 2, 3:
		r.Logf(name, "loses power for %s", d)
		n.CutPower(d)
	case 4:
		r.Logf(name, "may drift")
		n.Drift()
	case 5, 6:
		r.Logf(name, "is sick for %s", d)
		n.Sicken(d)
	case 7:
		r.Logf(name, "its hooks fail for %s", 2*d)
		n.Jam(2 * d)
	case 8:
		r.Logf(name, "is reinstalled")
		r.scrap(name)
		r.keys[name], r.excused[name] = r.keys[name]+"'", true
		n.Reinstall()
		r.After(d, func() { r.join(name) })
	case 9:
		r.Logf(s.name, "is killed for %s", d)
		s.stop(d)
	case 10, 11:
		r.Logf(s.name, "is frozen for %s", d)
		s.freeze(d)
	case 12:
		if lease := s.lease; lease != 0 {
			r.Logf(s.name, "loses its lease, and does not know for %s", d)
			s.expire(lease)
			s.later(d, func() { s.stop(0) })
		}
	case 13:
		s.skew += r.Within(4*time.Minute) - 2*time.Minute
		r.Logf(s.name, "its clock jumps, and is off by %s", s.skew)
	case 14:
		r.Logf(name, "its daemon is frozen for %s", d)
		n.Freeze(d)
	case 15:
		r.Logf(name, "its disk is full for %s", d)
		n.Fill(d)
	case 16:
		r.clone(i, d)
	default:
		if len(s.streams) > 0 {
			sim.Pick(r.World, s.streams...).lose()
		}
	}
}

// every does something again and again, for as long as faults happen.
func (r *run) every(about time.Duration, do func()) {
	r.After(r.Within(2*about), func() {
		if r.Faulty {
			do()
			r.every(about, do)
		}
	})
}

// unfinished says what is still to be done, or returns "".
func (r *run) unfinished(f *fleet.Fleet) string {
	for _, pool := range pools {
		if _, d := f.Decide(pool, r.servers[0].now()); d.Reason != rollout.Complete || f.Progress[pool].GetPatch() != nil {
			return pool + ": " + d.Message()
		}
	}
	if slices.ContainsFunc(f.Versions.GetRollouts(), f.VersionsEnded) {
		return "versions are on record for a rollout that is over"
	}
	for i, name := range r.names {
		n, truth := f.Nodes[name], r.nodes[i].Truth()
		if n == nil || n.Pool == "" || n.GetHeldBy() != "" || !f.Connected(n) || r.configs[f.Want(n).GetHash()].Flaw != sim.Sound {
			return name + " is not back"
		}
		if hash := f.Want(n).GetHash(); n.GetSlot() != nil || truth.Disrupted || !truth.Serving || truth.Files[0] != r.due(f, n) || truth.Current != hash {
			return fmt.Sprintf("%s is not in service on %s: %+v", name, r.due(f, n), truth)
		}
	}
	return r.keysUnfinished(f)
}

func (r *run) calmDown() {
	r.Faulty = false
	r.truth.Peek(func(f *fleet.Fleet) {
		switch why := r.unfinished(f); {
		case why == "":
			r.over = true
		case r.Now > r.faultsFor+endsWithin:
			r.Violatef("the end: %s after the faults stopped, %s", endsWithin, why)
		default:
			r.tidy(f)
			r.After(10*time.Second, r.calmDown)
		}
	})
}

// play runs a seed, and returns the promise that it broke, if any.
func play(seed uint64, trace func(string)) *run {
	r := newRun(seed, trace)
	commands := sim.Pick(r.World, time.Second, 2*time.Second, 6*time.Second)
	faults := sim.Pick(r.World, time.Second, 4*time.Second, 15*time.Second)
	if r.withInputs && r.OneIn(3) { // Only in a quiet run does a pool pass its steps before new inputs alter some of its nodes.
		commands, faults, r.faultsFor = time.Minute, time.Minute, 2*time.Minute
	}
	r.every(commands, r.command)
	r.every(faults, r.fault)
	if r.mirror != nil {
		r.every(2*time.Second, r.publish)
		r.every(3*time.Second, r.patchAtRandom)
	}
	if r.withInputs {
		r.every(sim.Pick(r.World, 2*time.Second, 6*time.Second), r.changeInputs)
	}
	if r.OneIn(2) {
		r.every(3*time.Second, r.ruleAtRandom)
	}
	r.After(r.faultsFor, func() { r.Logf("world", "the faults stop"); r.calmDown() })
	for !r.over && r.Step() {
		r.checkMachines()
	}
	for _, n := range slices.AppendSeq(slices.Clone(r.nodes), maps.Values(r.copies)) {
		n.Stop()
	}
	return r
}

func traceOf(seed uint64) (lines []string) {
	play(seed, func(line string) { lines = append(lines, line) })
	return lines
}

func TestSimulation(t *testing.T) {
	if *only != 0 {
		if fmt.Println(strings.Join(traceOf(*only), "\n")); play(*only, nil).Violation != "" {
			t.Fail()
		}
		return
	}
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	var next, phases, commits atomic.Uint64
	var workers sync.WaitGroup
	var mu sync.Mutex
	var failed []uint64
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < *seeds; i = next.Add(1) - 1 {
				r := play(*from+i, nil)
				if (i+1)%10000 == 0 {
					t.Logf("%d seeds so far", i+1)
				}
				phases.Add(uint64(len(r.recorded)))
				if commits.Add(uint64(len(r.log))); fails(r.Violation) {
					mu.Lock()
					if failed = append(failed, *from+i); len(failed) >= *enough {
						next.Store(*seeds)
					}
					mu.Unlock()
					t.Errorf("seed %d: %s", *from+i, r.Violation)
				}
			}
		})
	}
	workers.Wait()
	t.Logf("%d commits, %d phases on record", commits.Load(), phases.Load())
	if len(failed) > 0 {
		seed := slices.Min(failed)
		lines := traceOf(seed)
		t.Fatalf("the trace of seed %d ends as follows; -seed %[1]d prints it all\n%s", seed, strings.Join(lines[max(len(lines)-60, 0):], "\n"))
	}
}

func TestASeedAlwaysGivesTheSameRun(t *testing.T) {
	for seed := range uint64(20) {
		if first, second := traceOf(seed), traceOf(seed); !slices.Equal(first, second) || len(first) < 10 {
			t.Fatalf("seed %d gave %d lines and then %d, which differ or are too few", seed, len(first), len(second))
		}
	}
}
