package simulation

import (
	"time"

	sim "github.com/lockstep-fleet/lockstep/internal/simulation"
)

// clone starts a second machine with a node's identity. After a while one of the two is scrapped.
func (r *run) clone(i int, d time.Duration) {
	name := r.names[i]
	if r.copies[name] != nil || r.excused[name] {
		return
	}
	twin := r.nodes[i].Copy()
	if twin == nil {
		return
	}
	r.Logf(name, "is copied for %s", d)
	r.copies[name] = twin
	r.After(d, func() {
		if r.copies[name] != twin {
			return
		}
		if r.OneIn(2) {
			r.nodes[i], r.copies[name] = twin, r.nodes[i]
		}
		r.scrap(name)
	})
}

func (r *run) scrap(name string) {
	if twin := r.copies[name]; twin != nil {
		r.Logf(name, "one of its two machines is scrapped")
		twin.Stop()
		delete(r.copies, name)
		r.scrapped[name], r.excused[name] = true, true // The record may be about the machine that is gone.
		if n := r.before[name]; n != nil {
			r.scrappedIn[n.GetAttempt().GetId()] = true
		}
	}
}

// checkCopy checks that a slot serves one machine (P6).
func (r *run) checkCopy(name string, original sim.Truth) {
	twin := r.copies[name].Truth()
	switch {
	case r.excused[name]:
	case original.Disrupted && twin.Disrupted:
		r.Violatef("P6: both machines of %s are out of service", name)
	case (original.Disrupted || twin.Disrupted) && r.before[name] != nil && r.before[name].GetSlot() == nil:
		r.Violatef("P6: a machine of %s is out of service, and holds no slot", name)
	}
}
