// Package drift finds what has changed under Lockstep. It changes nothing, and reads a file only if that may have changed.
package drift

import (
	"context"
	"maps"
	"slices"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
)

// Inspector compares a machine with its ledger, again and again.
type Inspector struct {
	Machine resource.Machine
	Ledger  *resource.Ledger
	seen    map[string]sighting
}

type sighting struct {
	stamp   host.Stamp
	drifted bool
}

// Drifted lists, sorted, the paths that are no longer what the ledger's config made them. A unit whose enablement
// changed stands as the path of its file, and a package by its label. What cannot be examined is not known to match, and so counts too.
func (i *Inspector) Drifted(ctx context.Context) ([]string, error) {
	drifted, seen := map[string]bool{}, make(map[string]sighting, len(i.Ledger.Paths))
	for final, managed := range i.Ledger.Paths {
		if managed.Want == nil || managed.Name == "" || managed.Unwatched {
			continue
		}
		stamp, settled := i.Machine.Files.Stamp(final)
		now, known := i.seen[final]
		if !known || now.stamp != stamp {
			now = sighting{stamp, i.differs(ctx, final, managed)}
		}
		if settled {
			seen[final] = now
		}
		if now.drifted {
			drifted[managed.Name] = true
		}
	}
	if err := i.addPackages(ctx, drifted); err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	i.seen = seen
	return slices.Sorted(maps.Keys(drifted)), nil
}

func (i *Inspector) addPackages(ctx context.Context, drifted map[string]bool) error {
	if len(i.Ledger.Packages) == 0 {
		return nil
	}
	installed, err := i.Machine.Installed(ctx)
	for name, managed := range i.Ledger.Packages {
		if managed.Want != nil && !installed.Meets(name, *managed.Want) {
			drifted[disruption.PackageLabel(name)] = true
		}
	}
	return err
}

func (i *Inspector) differs(ctx context.Context, final string, managed resource.ManagedPath) bool {
	if managed.Unit != "" { // systemctl may spell a link's target another way.
		now, err := i.Machine.Files.Stat(final)
		return err != nil || now.Kind != managed.Want.Kind
	}
	how, err := i.Machine.Difference(ctx, final, *managed.Want)
	return err != nil || how != ""
}
