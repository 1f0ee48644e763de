package resource

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// KeptPatch is the last patch that changed the machine.
type KeptPatch struct {
	ID string `json:"id"`
	host.Transaction
	// Originals are those that it renewed, as they were before.
	Originals map[string]Entry `json:"originals,omitempty"`
}

// transaction returns the changes for a config's work and a patch together.
func (Machine) transaction(ctx context.Context, w packageWork, last *KeptPatch, patch *pb.Patch, resolve Resolver, tree host.Tree) (host.Transaction, error) {
	switch {
	case patch.GetUndo() == "" && patch != nil:
		w.Upgrade = &host.Upgrade{Security: patch.GetSecurity(), Only: patch.GetPackages()}
		w.AllowIrreversible = patch.GetAllowIrreversible()
	case last == nil || last.ID != patch.GetUndo():
	case w.configChanges():
		return host.Transaction{}, errors.New("its config changes packages too; cancel the undo, and ask for it again once the config has rolled out")
	default:
		// A package that has moved on since, or that a config has fixed, is no longer the patch's.
		undo := last.Reverse()
		undo.Changes = slices.DeleteFunc(undo.Changes, func(c host.PackageChange) bool {
			if c.Before.Version == "" {
				return w.installed.has(c.Name, c.After.Version)
			}
			return !w.installed.has(c.Name, c.Before.Version) || w.Install[c.Name] != ""
		})
		return undo, nil
	}
	if w.Upgrade == nil && !w.configChanges() {
		return host.Transaction{}, nil
	}
	return resolve(ctx, w.PackageRequest, tree)
}

// keptPatch returns what a later undo takes back. It leaves out what the config asked for.
func (p *planner) keptPatch(t host.Transaction) *KeptPatch {
	switch {
	case p.Patch == nil:
		return p.old.Patch
	case p.Patch.GetUndo() != "" && !p.work.configChanges():
		return nil
	}
	t.Changes = slices.DeleteFunc(slices.Clone(t.Changes), func(c host.PackageChange) bool {
		_, due := p.work.due[c.Name]
		return p.work.configChanges() && (due || c.Before.Version == "" || c.After.Version == "")
	})
	kept := &KeptPatch{ID: p.Patch.GetId(), Transaction: t}
	if p.continuesPatch(t) {
		kept.Changes, kept.Originals = slices.Concat(p.old.Patch.Changes, t.Changes), p.old.Patch.Originals
		slices.SortStableFunc(kept.Changes, func(a, b host.PackageChange) int { return cmp.Compare(a.Name, b.Name) })
	}
	return kept
}

// continuesPatch says whether a transaction adds other packages to the patch that the machine has kept, as it does when a mirror
// has caught up. One undo then takes both back.
func (p *planner) continuesPatch(t host.Transaction) bool {
	last := p.old.Patch
	return last != nil && last.ID == p.Patch.GetId() && !slices.ContainsFunc(t.Changes, func(c host.PackageChange) bool {
		return slices.ContainsFunc(last.Changes, func(earlier host.PackageChange) bool { return earlier.Name == c.Name })
	})
}

// Survey says what a patch would do to a machine that stays on its ledger's config. It downloads no package.
func (m Machine) Survey(ctx context.Context, ledger *Ledger, patch *pb.Patch) (*pb.Survey, error) {
	installed, err := m.Installed(ctx)
	if err != nil {
		return nil, err
	}
	want := map[string]WantedPackage{}
	for name, managed := range ledger.Packages {
		if managed.Want != nil {
			want[name] = *managed.Want
		}
	}
	t, err := m.transaction(ctx, workFor(installed, ledger.Packages, want, false), ledger.Patch, patch, m.Packages.Resolve, m.Disk())
	var changes []disruption.Change
	for _, c := range t.Changes {
		changes = append(changes, priced(c))
	}
	return &pb.Survey{Patch: patch.GetId(), Changes: (&PackagePlan{Transaction: t}).Versions(), Cost: disruption.Judge(changes, nil).Cost}, err
}
