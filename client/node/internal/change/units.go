package change

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	unitfile "github.com/coreos/go-systemd/v22/unit"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// OriginalUnit is whether a unit was enabled before a config first gave it a file or an enablement.
type OriginalUnit struct {
	Enabled bool `json:"enabled,omitempty"`
	// Missing means that the machine had no such unit.
	Missing bool `json:"missing,omitempty"`
	// Want is what the config says of that, if anything.
	Want *bool `json:"want,omitempty"`
}

// UnitChange is a unit's enablement. It may be true before and after: a new file can ask for other links.
type UnitChange struct {
	Name string `json:"name"`
	Swap[bool]
	// Relink means that its files ask for other links than before.
	Relink bool `json:"relink,omitempty"`
	// Preset stands in for After: the machine's presets decide.
	Preset bool `json:"preset,omitempty"`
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
	for _, name := range slices.Sorted(maps.Keys(units)) {
		state, err := p.Systemd.Enablement(ctx, name)
		if err != nil {
			return fmt.Errorf("unit %s: %w", name, err)
		}
		if unit := units[name]; state == host.Alias && unit != nil && unit.Enabled != nil && unit.GetContents() == nil && !unit.GetMask() {
			return fmt.Errorf("%[1]s is only another name for a unit on this machine; in the config, use the one that `systemctl show -P Id %[1]s` prints", name)
		}
		p.planUnit(name, units[name], state, p.reinstalls(ctx, name))
	}
	return nil
}

// reinstalls says whether the plan changes what links a unit asks for. Where that is so, the old ones must go. Where it is
// not, they must stay, since some may be ones that enabling would not make again.
func (p *planner) reinstalls(ctx context.Context, name string) bool {
	install := func(e Entry) (lines []string) {
		text, err := p.settings(ctx, e.Digest) // What is not a file asks for none.
		if errors.Is(err, errTooLarge) {
			return []string{e.Digest} // It may ask for any.
		}
		options, _ := unitfile.DeserializeOptions(bytes.NewReader(text))
		for _, option := range options {
			if option.Section == "Install" {
				lines = append(lines, option.Name+"="+option.Value)
			}
		}
		return lines
	}
	return slices.ContainsFunc(p.filesOf(name), func(c PathChange) bool { return !slices.Equal(install(c.Before), install(c.After)) })
}

// planUnit takes a nil unit for one that the target no longer names.
func (p *planner) planUnit(name string, unit *pb.Unit, state host.Enablement, relink bool) {
	now, rewritten := state == host.Enabled, p.rewrites(name)
	original, known := p.old.Units[name]
	if !known {
		original = OriginalUnit{Enabled: now, Missing: state == host.Missing}
	}
	want, set := original.Enabled, unit != nil && unit.Enabled != nil
	kept := OriginalUnit{Enabled: original.Enabled, Missing: original.Missing}
	if set {
		// systemd does not enable a masked unit, so its links stay as they are.
		if want = unit.GetEnabled(); !want || !unit.GetMask() {
			kept.Want = &want
		}
	}
	if unit != nil {
		p.Ledger.Units[name] = kept
	}
	change := func(c UnitChange, priced bool) {
		c.Relink = relink
		if p.Units = append(p.Units, c); priced {
			p.price(disruption.Enablement, name)
		}
	}
	open := unit != nil && !set && !unit.GetMask()
	switch {
	case open && original.Missing && (!known || original.Want != nil): // As at first boot, the machine's presets decide.
		change(UnitChange{Name: name, Swap: Swap[bool]{Before: now}, Preset: true}, true)
	case unit != nil && !set && original.Want == nil: // It is the machine's own affair, but its links follow its file.
		if open && relink && now {
			change(UnitChange{Name: name, Swap: Swap[bool]{true, true}}, false)
		}
	case want && unit.GetMask():
	case p.OS != nil && set && now == want && !rewritten: // The new OS may enable it otherwise.
		change(UnitChange{Name: name, Swap: Swap[bool]{now, want}}, false)
	case rewritten && (now || want), now != want && (state == host.Disabled || state == host.Enabled || state == host.Missing && p.OS != nil):
		change(UnitChange{Name: name, Swap: Swap[bool]{now, want}}, now != want)
	case set && want && (state == host.Missing || state == host.Masked):
		p.note(name + " is masked or not on this machine, and so is not enabled")
	case set && !want && state == host.Static:
		p.note(name + " is not started by being enabled, so to stop that, mask it")
	}
}

// disableUnit runs while the old files are in place, and leaves none of the links that those asked for.
func (m Machine) disableUnit(ctx context.Context, c UnitChange) error {
	if c.After && !c.Relink {
		return nil
	}
	state, err := m.Systemd.Enablement(ctx, c.Name)
	if err == nil && state == host.Enabled {
		err = m.Systemd.Disable(ctx, c.Name)
	}
	return about("disabling "+c.Name, err)
}

func (m Machine) enableUnit(ctx context.Context, c UnitChange) error {
	if !c.After && !c.Preset {
		return nil
	}
	// A unit that comes with a new OS is enabled early in that one's boot.
	state, err := m.Systemd.Enablement(ctx, c.Name)
	switch {
	case err != nil || state == host.Missing || state == host.Masked || state == host.Alias:
	case c.Preset:
		err = m.Systemd.Preset(ctx, c.Name)
	default:
		err = m.Systemd.Enable(ctx, c.Name)
	}
	return about("enabling "+c.Name, err)
}

func (m Machine) checkUnits(ctx context.Context, changes []UnitChange) error {
	for _, c := range changes {
		state, err := m.Systemd.Enablement(ctx, c.Name)
		switch {
		case err != nil:
			return fmt.Errorf("unit %s: %w", c.Name, err)
		case c.Preset:
		case c.After && state == host.Disabled:
			return fmt.Errorf("%s is not enabled", c.Name)
		case !c.After && state == host.Enabled:
			return fmt.Errorf("%s is still enabled", c.Name)
		}
	}
	return nil
}
