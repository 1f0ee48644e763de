package notify

import (
	"context"
	"maps"
	"slices"
	"time"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/culprit"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/rollout"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// lookEvery is how often slots are looked at while nothing changes.
const lookEvery = 5 * time.Second

// Outcome is what Record has done, and what it asks of the leader.
type Outcome struct {
	Wrote bool
	// Halted means that there is a new halt, which is left to RecordAll, since its culprit has to be read from the store.
	Halted bool
	// Wake is how soon time alone may bring news, where 0 is never.
	Wake time.Duration
}

// Record puts a pool's news in a transaction. It goes by a decision that the leader has made anyway, and does no I/O.
func Record(f *fleet.Fleet, tx *state.Tx, pool string, d *rollout.Decision) (o Outcome) {
	if len(f.Notifications.Receivers) == 0 {
		return o
	}
	if d.Updating > 0 {
		o.Wake = lookEvery
	}
	o.Wrote, o.Halted = compare(f, tx, pool, d, nil)
	return o
}

// RecordAll commits the news of some pools, or of all if none is named, provided that there is a receiver.
func RecordAll(ctx context.Context, st *state.State, pools ...string) error {
	heard := false
	if st.Peek(func(f *fleet.Fleet) { heard = len(f.Notifications.Receivers) > 0 }); !heard {
		return nil
	}
	return CatchUp(ctx, st, pools...)
}

// CatchUp is RecordAll even if there is no receiver. It comes before a receiver is added, which so gets no old news.
func CatchUp(ctx context.Context, st *state.State, pools ...string) error {
	culprits := map[string]*pb.Culprit{} // by target
	for {
		var halted []*pb.Pool
		err := st.Exhaust(ctx, func(f *fleet.Fleet, tx *state.Tx) { halted = compareAll(f, tx, pools, culprits) })
		if err != nil || len(halted) == 0 {
			return err
		}
		culprit.NewFinder(st).Pools(ctx, halted)
		for _, pool := range halted {
			culprits[pool.GetTarget()] = pool.GetCulprit()
		}
	}
}

// compareAll compares as many pools as a transaction holds, and returns those whose culprits it lacks.
func compareAll(f *fleet.Fleet, tx *state.Tx, pools []string, culprits map[string]*pb.Culprit) (halted []*pb.Pool) {
	if len(pools) == 0 {
		pools = slices.Sorted(maps.Keys(f.Head.Pools))
	}
	for _, pool := range pools {
		if f.Head.Pools[pool] == nil {
			continue
		}
		if f.Epoch.GetBeginning() || tx.Writes() > MaxReceivers {
			break
		}
		var d *rollout.Decision
		if !f.AtRest(pool) {
			_, d = f.Decide(pool, tx.Now)
		}
		if _, lacksCulprit := compare(f, tx, pool, d, culprits); lacksCulprit {
			halted = append(halted, &pb.Pool{Name: pool, Target: f.Target(pool).GetName(), FailedCount: int32(len(f.PoolFailures(pool)))})
		}
	}
	return halted
}
