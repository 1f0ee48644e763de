package change

import (
	"context"
	"maps"
	"slices"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/plan"
)

// Inspector finds what has changed under Lockstep. It changes nothing, and reads a file only if that may have changed.
type Inspector struct {
	Machine Machine
	Ledger  *Ledger
	seen    map[string]sighting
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
	for name, unit := range i.Ledger.Units {
		if unit.Want != nil && i.Machine.checkUnits(ctx, []UnitChange{{name, Swap[bool]{After: *unit.Want}}}) != nil {
			drifted[plan.UnitDir+"/"+name] = true
		}
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	i.seen = seen
	return slices.Sorted(maps.Keys(drifted)), nil
}

func (i *Inspector) differs(ctx context.Context, final string, want Entry) bool {
	want, err := i.Machine.own(ctx, want)
	if err != nil {
		return true
	}
	how, err := i.Machine.difference(ctx, final, want)
	return err != nil || how != ""
}
