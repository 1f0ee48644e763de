package simulation

import (
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/server/internal/state"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	sim "github.com/lockstep-fleet/lockstep/internal/simulation"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/operate"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/restore"
	"github.com/lockstep-fleet/lockstep/store"
)

// disaster is a run in which configs only ever get newer, and the store goes back to a backup at some moment.
type disaster struct {
	*run
	// newest is the latest config that each machine has had a file of.
	newest map[string]int
	// rotations counts the values of the secret, and newestSecret has the latest that each machine has had in a file.
	rotations    int
	newestSecret map[string]int
	// pools are those of the nodes, which do not change.
	pools map[string]string
}

// pass lets time go by, and checks after each event that no machine goes backwards and no pool has more than one out.
func (d *disaster) pass(length time.Duration) {
	over := false
	d.After(length, func() { over = true })
	for !over && d.Step() {
		out := map[string]int{}
		for i, name := range d.names {
			truth := d.nodes[i].Truth()
			var age, rotation int
			for _, file := range truth.Files {
				config, _, _ := strings.Cut(file, "/")
				secret, _ := strconv.Atoi(path.Base(file)) // A file with no secret counts as one with the first.
				age, rotation = max(age, slices.Index(d.hashes, config)), max(rotation, secret)
			}
			if rotation < d.newestSecret[name] {
				d.Violatef("P10: %s went back from the secret %d to %v", name, d.newestSecret[name], truth.Files)
			}
			d.newestSecret[name] = rotation
			if age < d.newest[name] {
				d.Violatef("%s went back from %s to %v", name, d.hashes[d.newest[name]], truth.Files)
			}
			if d.newest[name] = age; truth.Disrupted && d.pools != nil {
				if out[d.pools[name]]++; out[d.pools[name]] > 1 {
					d.Violatef("two nodes of %s are out of service", d.pools[name])
				}
			}
		}
	}
}

// putBack makes the store what it was after so many commits.
func (d *disaster) putBack(commits int) {
	kept := map[string]store.Item{}
	for _, revision := range d.log[:commits] {
		for _, item := range revision.items {
			kept[item.Key] = item
		}
	}
	txn := &store.Txn{}
	for _, key := range slices.Sorted(maps.Keys(d.versions)) {
		if item := kept[key]; item.Version != 0 && !strings.HasPrefix(key, "fleet/servers/") {
			txn.Put = append(txn.Put, item)
		} else if d.versions[key] != 0 {
			txn.Delete = append(txn.Delete, key)
		}
	}
	d.Logf("operator", "puts an old copy of the store back")
	d.commit(txn, cause{kind: byOperator})
}

// restore does what --restore adds to that. The first call to a server finishes the epoch's beginning.
func (d *disaster) restore() {
	txn, _ := d.truth.Prepare(sim.Epoch.Add(d.Now), func(f *fleet.Fleet, tx *state.Tx) error {
		restore.FromBackup(f, tx, sim.Epoch)
		return nil
	})
	for txn != nil {
		d.commit(txn, cause{kind: byOperator})
		txn, _ = d.truth.Prepare(sim.Epoch.Add(d.Now), func(f *fleet.Fleet, tx *state.Tx) error {
			restore.Sweep(f, tx)
			return nil
		})
	}
}

func (d *disaster) resume() {
	for _, pool := range pools {
		d.act("resumes "+pool, "", nil, func(o operate.Operator) error { o.Resume(pool); return nil })
	}
}

// rotate gives the pools a later secret.
func (d *disaster) rotate() {
	d.rotations++
	for _, pool := range pools {
		d.setSecret(fleet.Holder{Pool: pool}, strconv.Itoa(d.rotations))
	}
}

// checkRecords holds the records against the machines, once all is quiet.
func (d *disaster) checkRecords() {
	d.truth.Peek(func(f *fleet.Fleet) {
		for i, name := range d.names {
			n, truth := f.Nodes[name], d.nodes[i].Truth()
			if truth.Disrupted || n.GetSlot() != nil || n.GetHeldBy() != "" || n.GetCurrent().GetHash() != truth.Current {
				d.Violatef("%s is %+v, and on record as %v", name, truth, n.Node)
			}
		}
	})
}

// playDisaster returns the phases that slot holders were in when the store was lost. With a snapshot, no one tells
// the servers.
func playDisaster(seed uint64, snapshot bool, trace func(string)) (violation string, caught []pb.Phase) {
	d := &disaster{run: newRun(seed, trace), newest: map[string]int{}, newestSecret: map[string]int{}}
	d.Faulty, d.forgetful = false, true
	d.apply("makes the policies plain", func(c *record.Catalog) {
		for _, pool := range c.GetPools() {
			pool.Spec.MaxUnavailable = &pb.Amount{Value: 1}
			pool.Spec.Rollout = &pb.RolloutPolicy{
				ConfirmTimeout: durationpb.New(time.Hour),
				OfflineNodes:   sim.Pick(d.World, pb.OfflinePolicy_OFFLINE_POLICY_IGNORE, pb.OfflinePolicy_OFFLINE_POLICY_UNSPECIFIED),
			}
		}
	})
	d.pass(3 * time.Minute)
	d.pools = map[string]string{}
	d.truth.Peek(func(f *fleet.Fleet) {
		for name, n := range f.Nodes {
			d.pools[name] = n.Pool
		}
	})
	// A moment is a number of commits away, as most phases pass too quickly to be hit by the clock.
	goOn := func() {
		for until, end := len(d.log)+d.IntN(8*len(d.names)), d.Now+time.Minute; len(d.log) < until && d.Now < end && d.Violation == ""; {
			d.pass(d.Within(20 * time.Millisecond))
		}
	}
	roll := func(hash string) {
		if d.withInputs && d.OneIn(2) {
			d.rotate()
			d.pass(time.Second / 10)
			goOn()
		}
		d.retarget(hash, pools...)
		d.pass(time.Second / 10)
		goOn()
	}
	d.ruleSome()
	latest := d.newConfig(sim.Sound)
	roll(latest)
	backup, lost := len(d.log), []string{latest}
	d.ruleSome()
	if d.OneIn(2) {
		goOn()
	}
	for range d.IntN(3) {
		latest = d.newConfig(sim.Sound)
		lost = append(lost, latest)
		roll(latest)
	}
	d.truth.Peek(func(f *fleet.Fleet) {
		for _, n := range f.Nodes {
			if n.GetSlot() != nil {
				caught = append(caught, fleet.LastEvent(n.GetAttempt()).GetPhase())
			}
		}
	})
	for _, s := range d.servers {
		s.stop(20 * time.Second)
	}
	d.pass(10 * time.Second)
	if d.putBack(backup); !snapshot {
		d.restore()
	}
	d.loseRulings()
	// Some machine may be slow to come back, and the operator does not wait for it. One that is out of service matters most.
	slow := sim.Pick(d.World, d.nodes...)
	if i := slices.IndexFunc(d.nodes, func(n sim.Node) bool { return n.Truth().Disrupted }); i >= 0 && !snapshot {
		slow = d.nodes[i]
	}
	if d.OneIn(2) {
		slow.Kill(d.Within(3 * time.Minute))
	}
	d.pass(10*time.Second + time.Millisecond + d.Within(5*time.Second))
	if snapshot && d.OneIn(2) { // The operator may notice nothing.
		d.pass(5 * time.Minute)
	}
	d.resume()
	d.pass(10 * time.Minute)
	d.resume()
	d.pass(10 * time.Minute)
	d.checkRecords()
	// The operator may first apply files that are not the latest.
	for _, hash := range []string{sim.Pick(d.World, lost...), latest} {
		d.retarget(hash, pools...)
		d.pass(time.Second)
		d.act("ends that apply", "", nil, func(o operate.Operator) error {
			restore.Release(o.Tx, o.Fleet.Nodes, func(n *fleet.Node) bool { return o.Fleet.CaughtUp(n.Node, n.Pool) })
			return nil
		})
		d.pass(10 * time.Minute)
	}
	d.truth.Peek(func(f *fleet.Fleet) {
		for _, name := range d.names {
			if n := f.Nodes[name]; fleet.ConfigHash(n.GetCurrent().GetHash()) == latest && n.GetRestored() != nil {
				d.Violatef("%s runs the config that was applied again, and would still hold its pool at the next", name)
			}
		}
	})
	// A node that was between two lost configs runs neither of those that were applied.
	for _, pool := range pools {
		d.act("says that the target is right for "+pool, "", nil, func(o operate.Operator) error { o.GoBack(pool); return nil })
	}
	d.pass(10 * time.Minute)
	if d.withInputs {
		d.rotate()
		d.pass(10 * time.Minute)
	}
	d.truth.Peek(func(f *fleet.Fleet) {
		if why := d.unfinished(f); why != "" {
			d.Violatef("after the latest config was applied again, %s", why)
		}
		if f.Epoch.GetNumber() > 1 {
			d.Violatef("one loss began %d epochs", f.Epoch.GetNumber())
		}
	})
	for _, n := range d.nodes {
		n.Stop()
	}
	return d.Violation, caught
}

func TestARestoreAtAnyMomentTakesNoNodeBackwardsAndKeepsTheLimit(t *testing.T) {
	playDisasters(t, false)
}

func TestASnapshotPutBackAtAnyMomentTakesNoNodeBackwards(t *testing.T) { playDisasters(t, true) }

func playDisasters(t *testing.T, snapshot bool) {
	if *only != 0 {
		t.Skip("-seed is for TestSimulation")
	}
	caught := map[pb.Phase]int{}
	for seed := *from; seed < *from+max(*seeds/2, 100); seed++ {
		violation, phases := playDisaster(seed, snapshot, nil)
		if fails(violation) {
			var lines []string
			playDisaster(seed, snapshot, func(line string) { lines = append(lines, line) })
			t.Fatalf("seed %d: %s\n%s", seed, violation, strings.Join(lines[max(len(lines)-80, 0):], "\n"))
		}
		for _, p := range phases {
			caught[p]++
		}
	}
	t.Logf("the loss found slot holders in %v", caught)
	for p := phase.Granted; p <= phase.Verified; p++ {
		if caught[p] == 0 {
			t.Errorf("no loss found a node in %s", phase.Name(p))
		}
	}
}
