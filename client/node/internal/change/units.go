package change

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/plan"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// OriginalUnit is whether a unit was enabled before a config first gave it a file or an enablement.
type OriginalUnit struct {
	Enabled bool `json:"enabled,omitempty"`
	// Want is what the config says of that, if anything.
	Want *bool `json:"want,omitempty"`
}

// UnitChange is a unit's enablement. It may be true before and after: a new file can ask for other links.
type UnitChange struct {
	Name string `json:"name"`
	Swap[bool]
}

func (p *planner) planUnits(ctx context.Context) error {
	units := map[string]*pb.Unit{}
	for name := range p.old.Units {
		units[name] = nil
	}
	for _, unit := range p.spec.GetUnits() {
		if unit.Enabled != nil || unit.GetContents() != nil {
			units[unit.GetName()] = unit
		}
	}
	rewritten := map[string]bool{}
	for _, c := range p.Paths {
		rewritten[plan.UnitOf(c.Name)] = true
	}
	for _, name := range slices.Sorted(maps.Keys(units)) {
		state, err := p.Systemd.Enablement(ctx, name)
		if err != nil {
			return fmt.Errorf("unit %s: %w", name, err)
		}
		unit, now := units[name], state == host.Enabled
		original, known := p.old.Units[name]
		if !known {
			original.Enabled = now
		}
		want, set := original.Enabled, unit != nil && unit.Enabled != nil
		kept := OriginalUnit{Enabled: original.Enabled}
		if set {
			// systemd does not enable a masked unit, so its links stay as they are.
			if want = unit.GetEnabled(); !want || !unit.GetMask() {
				kept.Want = &want
			}
		}
		if unit != nil {
			p.Ledger.Units[name] = kept
		}
		switch {
		case unit != nil && !set && original.Want == nil: // It is the machine's own affair.
		case want && unit.GetMask():
		case rewritten[name] && (now || want):
			p.Units = append(p.Units, UnitChange{name, Swap[bool]{now, want}})
			if now != want {
				p.price(plan.Enablement, name)
			}
		case now != want && state != host.Static:
			p.Units = append(p.Units, UnitChange{name, Swap[bool]{now, want}})
			p.price(plan.Enablement, name)
		}
	}
	return nil
}

// disableUnit runs while the old files are in place, and leaves none of the links that those asked for.
func (m Machine) disableUnit(ctx context.Context, c UnitChange) error {
	state, err := m.Systemd.Enablement(ctx, c.Name)
	if err == nil && state == host.Enabled {
		err = m.Systemd.Disable(ctx, c.Name)
	}
	return about("disabling "+c.Name, err)
}

func (m Machine) enableUnit(ctx context.Context, c UnitChange) error {
	if !c.After {
		return nil
	}
	return about("enabling "+c.Name, m.Systemd.Enable(ctx, c.Name))
}

// CheckServices says which of the units that a plan enabled, reloaded or restarted has failed.
func (m Machine) CheckServices(ctx context.Context, p *Plan) error {
	var names []string
	for _, c := range p.Units {
		if c.After {
			names = append(names, c.Name)
		}
	}
	for _, action := range p.Actions {
		if action.Unit != "" {
			names = append(names, action.Unit)
		}
	}
	for _, name := range names {
		if failed, err := m.Systemd.Failed(ctx, name); err != nil {
			return about("unit "+name, err)
		} else if failed {
			return fmt.Errorf("%s has failed", name)
		}
	}
	return nil
}

func (m Machine) checkUnits(ctx context.Context, changes []UnitChange) error {
	for _, c := range changes {
		state, err := m.Systemd.Enablement(ctx, c.Name)
		switch {
		case err != nil:
			return fmt.Errorf("unit %s: %w", c.Name, err)
		case c.After && state == host.Disabled:
			return fmt.Errorf("%s is not enabled", c.Name)
		case !c.After && state == host.Enabled:
			return fmt.Errorf("%s is still enabled", c.Name)
		}
	}
	return nil
}
