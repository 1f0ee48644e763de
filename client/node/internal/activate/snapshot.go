// Package activate takes units from a switch of files to a steady state, forwards and back.
//
// It predicts nothing of what systemd will do. A snapshot says what ran before the switch, Diff says how the units differ now
// from what must hold, and the caller acts on that until nothing differs.
package activate

import (
	"maps"
	"slices"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/service"
)

// Role is how a unit stood before the switch. A unit that was stopped has none.
type Role string

// The roles. Their names are part of the journal's format.
const (
	// Steady is a unit that was steadily active, and must be so afterwards.
	Steady Role = "steady"
	// MayEnd is Steady for a service that may be a task. It may exit with success if the update has nothing to do with it.
	MayEnd Role = "mayEnd"
	// Drained is a steady unit that the drain stopped. It must run only if a boot or a rule starts it.
	Drained Role = "drained"
	// Busy is a unit that runs on demand, was on its way up or down, or was started during the drain.
	Busy Role = "busy"
	// Broken is a unit that had failed, or kept failing. That is not held against the update.
	Broken Role = "broken"
)

// Snapshot has the units' roles. It is replaced, and never edited.
type Snapshot map[string]Role

// Take makes a snapshot. The earlier one, if any, is from before the drain.
func Take(now host.Units, earlier Snapshot) Snapshot {
	s := Snapshot{}
	for name, role := range earlier {
		if role == Steady || role == MayEnd || role == Drained {
			s[name] = Drained
		}
	}
	for _, u := range now {
		switch {
		case u.State == host.Stopped:
		case u.Broken():
			s[u.Name] = Broken
		case u.State != host.Running || u.OnDemand || slices.Contains(service.Units, u.Name):
			s[u.Name] = Busy
		case len(earlier) > 0 && earlier[u.Name] == "": // The drain started it, so the undrain may stop it.
			s[u.Name] = Busy
		case u.MayEnd:
			s[u.Name] = MayEnd
		default:
			s[u.Name] = Steady
		}
	}
	return s
}

// Has says whether some unit has a role.
func (s Snapshot) Has(role Role) bool { return slices.Contains(slices.Collect(maps.Values(s)), role) }

// Settling says whether a snapshot would miss a unit only because that was started a moment ago.
func Settling(now host.Units) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(now)), func(u host.Unit) bool {
		return u.State == host.Settling && !u.OnDemand && !slices.Contains(service.Units, u.Name)
	})
}
