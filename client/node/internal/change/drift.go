package change

import (
	"context"
	"maps"
	"path"
	"slices"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
)

// Inspector finds what has changed under Lockstep. It changes nothing, and reads a file only if that may have changed.
type Inspector struct {
	Machine Machine
	Ledger  *Ledger
	seen    map[string]sighting
	// units are those that had drifted when the directories of links had the stamps in links.
	units []string
	links []host.Stamp
}

type sighting struct {
	stamp   host.Stamp
	drifted bool
}

// Drifted lists, sorted, the paths that are no longer what the ledger's config made them. A unit whose enablement
// changed stands as the path of its file. What cannot be examined is not known to match, and so counts too.
func (i *Inspector) Drifted(ctx context.Context) ([]string, error) {
	drifted, seen := map[string]bool{}, make(map[string]sighting, len(i.Ledger.Paths))
	for final, managed := range i.Ledger.Paths {
		if managed.Want == nil {
			continue
		}
		stamp, settled := i.Machine.Files.Stamp(final)
		now, known := i.seen[final]
		if !known || now.stamp != stamp {
			now = sighting{stamp, i.differs(ctx, final, *managed.Want)}
		}
		if settled {
			seen[final] = now
		}
		if now.drifted {
			drifted[managed.Name] = true
		}
	}
	for _, name := range i.driftedUnits(ctx) {
		drifted[disruption.UnitDir+"/"+name] = true
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	i.seen = seen
	return slices.Sorted(maps.Keys(drifted)), nil
}

// driftedUnits asks systemd only when a link may have changed, since each answer costs it a walk of all its directories.
func (i *Inspector) driftedUnits(ctx context.Context) []string {
	if len(i.Ledger.Units) == 0 {
		return nil
	}
	names, err := i.Machine.Files.List(disruption.UnitDir)
	stamps, certain := []host.Stamp{}, err == nil
	for _, name := range append(names, "") {
		if ext := path.Ext(name); name == "" || ext == ".wants" || ext == ".requires" || ext == ".upholds" {
			stamp, settled := i.Machine.Files.Stamp(path.Join(disruption.UnitDir, name))
			stamps, certain = append(stamps, stamp), certain && settled
		}
	}
	if certain && len(i.units) == 0 && slices.Equal(stamps, i.links) {
		return nil
	}
	i.units, i.links = nil, nil
	for name, unit := range i.Ledger.Units {
		if unit.Want != nil && i.Machine.checkUnits(ctx, []UnitChange{{Name: name, Swap: Swap[bool]{After: *unit.Want}}}) != nil {
			i.units = append(i.units, name)
		}
	}
	if certain {
		i.links = stamps
	}
	return i.units
}

func (i *Inspector) differs(ctx context.Context, final string, want Entry) bool {
	want, err := i.Machine.own(ctx, want)
	if err != nil {
		return true
	}
	how, err := i.Machine.difference(ctx, final, want)
	return err != nil || how != ""
}
