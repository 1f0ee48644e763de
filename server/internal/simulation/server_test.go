package simulation

import (
	"slices"
	"strconv"
	"time"

	sim "github.com/lockstep-fleet/lockstep/internal/simulation"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/leader"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

const leaseTTL = 6 * time.Second

// server has a mirror that lags, a clock that jumps, and a lease that it can lose without knowing.
type server struct {
	*run
	name    string
	replica *state.Replica
	// applied is how much of the log the mirror has.
	applied  int
	watching bool
	skew     time.Duration
	// life counts its leases. What it meant to do under an earlier one does not happen.
	life        int
	lease       int64
	frozenUntil time.Duration
	streams     []*stream

	tenure *leader.Tenure
	// leading means that a round of the leader's work is due or under way, and stale that the mirror has moved since it began.
	leading, stale bool
	wakeAt         time.Duration
}

func (s *server) now() time.Time { return sim.Epoch.Add(s.Now + s.skew) }
func (s *server) key() string    { return "fleet/servers/" + s.name }

// later schedules something that waits while the server is frozen, and dies with its lease.
func (s *server) later(d time.Duration, run func()) {
	life := s.life
	s.After(d, func() {
		switch {
		case s.life != life:
		case s.Now < s.frozenUntil:
			s.later(s.frozenUntil-s.Now, run)
		default:
			run()
		}
	})
}

// lag is how long a message takes. Now and then that is long.
func (r *run) lag() time.Duration {
	if r.Fault(25) {
		return r.Within(4 * time.Second)
	}
	return r.Within(20 * time.Millisecond)
}

func (s *server) start() {
	s.leases++
	s.lease = s.leases
	s.Logf(s.name, "takes the lease %d", s.lease)
	s.commit(&store.Txn{Put: []store.Item{{Key: s.key(), Value: []byte(strconv.FormatInt(s.lease, 10))}}}, cause{kind: byLease})
	s.live[s.lease] = true
	s.catchUp(len(s.log))
	s.elect()
}

// stop ends the server's life, and starts the next after a while. Its lease lasts a little longer.
func (s *server) stop(down time.Duration) {
	if lease := s.lease; lease != 0 {
		s.After(min(leaseTTL, down), func() { s.expire(lease) })
		for _, st := range s.streams {
			st.breakOff(false)
		}
		*s = server{run: s.run, name: s.name, replica: s.replica, applied: s.applied, skew: s.skew, life: s.life + 1}
		s.later(down+time.Millisecond, s.start)
	}
}

// freeze stops the server for a while. If its lease ends meanwhile, it works on for a moment before it learns that.
func (s *server) freeze(d time.Duration) {
	if lease := s.lease; lease != 0 && s.Now >= s.frozenUntil {
		if s.frozenUntil = s.Now + d; d > leaseTTL {
			s.After(leaseTTL, func() { s.expire(lease) })
			s.later(d+s.Within(10*time.Second), func() { s.stop(0) })
		}
	}
}

func (s *server) expire(lease int64) {
	if !s.live[lease] {
		return
	}
	s.Logf(s.name, "its lease %d ends", lease)
	txn := &store.Txn{Delete: []string{s.key()}}
	if delete(s.live, lease); s.leaderLease == lease {
		txn.Delete, s.leaderLease = append(txn.Delete, leaderLock), 0
	}
	s.commit(txn, cause{kind: byLease})
	s.elect()
}

func (r *run) elect() {
	candidates := slices.DeleteFunc(slices.Clone(r.servers), func(s *server) bool { return !r.live[s.lease] })
	if r.leaderLease != 0 || len(candidates) == 0 {
		return
	}
	s := sim.Pick(r.World, candidates...)
	r.Logf(s.name, "is elected")
	r.leaderLease = s.lease
	r.commit(&store.Txn{Put: []store.Item{{Key: leaderLock}}}, cause{kind: byLease})
	skew := s.skew
	s.tenure = &leader.Tenure{
		Fence: store.Condition{Key: leaderLock, Version: r.versions[leaderLock]}, Steady: func() time.Time { return sim.Epoch.Add(r.Now + skew) },
	}
	s.lead()
}

// watch has the mirror catch up in a while with what the log has now.
func (s *server) watch() {
	if s.watching || s.lease == 0 {
		return
	}
	s.watching = true
	upTo := len(s.log)
	s.later(s.lag(), func() {
		s.watching = false
		if s.catchUp(upTo); s.applied < len(s.log) {
			s.watch()
		}
	})
}

func (s *server) catchUp(upTo int) {
	if s.applied >= upTo {
		return
	}
	var items []store.Item
	for ; s.applied < upTo; s.applied++ {
		items = append(items, s.log[s.applied].items...)
		s.replica.Apply(s.log[s.applied].edits)
	}
	everyone, nodes := s.replica.Affected(store.Update{Items: items})
	for _, st := range slices.Clone(s.streams) {
		if everyone || slices.Contains(nodes, st.node) {
			st.assign(0)
		}
	}
	s.lead()
}

// update is State.Update. An error, or a choice to write nothing, stands only on a current mirror.
func (s *server) update(why cause, change func(*fleet.Fleet, *state.Tx) error, done func(error)) {
	why.server = s
	var try func(synced bool)
	try = func(synced bool) {
		txn, err := s.replica.Prepare(s.now(), change)
		if txn == nil && synced {
			done(err)
			return
		}
		s.submit(txn, why, func(committed bool) {
			if committed {
				done(nil)
			} else {
				try(true)
			}
		})
	}
	try(false)
}

// submit sends a transaction, which takes effect even if the server stops meanwhile, and then catches the mirror up.
func (s *server) submit(txn *store.Txn, why cause, done func(committed bool)) {
	life := s.life
	s.After(s.lag(), func() {
		committed, upTo := txn != nil && s.commit(txn, why), len(s.log)
		if s.life == life {
			s.later(s.Within(5*time.Millisecond), func() {
				s.catchUp(upTo)
				done(committed)
			})
		}
	})
}

// lead is leader.Run.
func (s *server) lead() {
	if s.stale = true; s.tenure != nil && !s.leading {
		s.leading = true
		s.later(s.Within(50*time.Millisecond), func() { s.stale = false; s.advance(0) })
	}
}

// advance does one piece of the leader's work: each pool in turn, the ends of patches, and then the conflicts.
func (s *server) advance(piece int) {
	if piece > len(pools)+1 {
		if s.leading = false; s.stale {
			s.lead()
		}
		return
	}
	txn, _ := s.replica.Prepare(s.now(), func(f *fleet.Fleet, tx *state.Tx) error {
		var wake time.Duration
		switch {
		case piece < len(pools):
			wake = s.tenure.Advance(f, tx, pools[piece])
		case piece == len(pools):
			wake = s.tenure.EndPatches(f, tx)
		default:
			wake = s.tenure.EndConflicts(f, tx)
		}
		if wake > 0 && (s.wakeAt <= s.Now || s.Now+wake < s.wakeAt) {
			s.wakeAt = s.Now + wake
			s.later(wake, s.lead)
		}
		return nil
	})
	if txn == nil {
		s.advance(piece + 1)
		return
	}
	s.submit(txn, cause{server: s, kind: byLeader, lease: s.lease, clock: s.now()}, func(bool) { s.stale = true; s.advance(piece + 1) })
}
