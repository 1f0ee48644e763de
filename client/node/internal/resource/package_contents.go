package resource

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/service"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// shipped are the final paths that the packages of a transaction have, before it and after it.
type shipped Swap[map[string]bool]

func (m Machine) shipped(ctx context.Context, t host.Transaction) (shipped, error) {
	s, dirs := shipped{map[string]bool{}, map[string]bool{}}, map[string]string{}
	add := func(to map[string]bool, name string, r host.Release) error {
		if r.Archive == "" {
			return nil
		}
		paths, err := m.Packages.Contents(ctx, name, r)
		for _, p := range paths {
			dir := path.Dir(p)
			if dirs[dir] == "" { // A package may say /lib where the machine has /usr/lib.
				dirs[dir], _ = host.Resolve(dir, true, m.Files.Stat)
			}
			to[path.Join(dirs[dir], path.Base(p))] = true
		}
		return about("package "+name, err)
	}
	for _, c := range t.Changes {
		if c.Before.Version == c.After.Version {
			continue
		}
		if err := errors.Join(add(s.Before, c.Name, c.Before), add(s.After, c.Name, c.After)); err != nil {
			return s, err
		}
	}
	return s, nil
}

// unitsAmong lists the units that can be started, among some paths.
func unitsAmong(paths map[string]bool) (names []string) {
	for p := range paths {
		if strings.HasSuffix(path.Dir(p), "/systemd/system") && slices.Contains(startOrder, path.Ext(p)) {
			names = append(names, path.Base(p))
		} else if path.Base(path.Dir(p)) == "init.d" { // systemd makes a service of it.
			names = append(names, strings.TrimSuffix(path.Base(p), ".sh")+".service")
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func hasKernel(paths map[string]bool) bool {
	for p := range paths {
		if strings.HasPrefix(p, "/boot/vmlinu") || strings.Contains(p, "/lib/modules/") && path.Base(p) == "vmlinuz" {
			return true
		}
	}
	return false
}

// planInstall works out what goes with a provisional plan's packages.
func (p *planner) planInstall(ctx context.Context) (err error) {
	plan := p.Packages
	if p.shipped, err = p.Machine.shipped(ctx, plan.Transaction); err != nil {
		return err
	}
	before, after := unitsAmong(p.shipped.Before), unitsAmong(p.shipped.After)
	for _, name := range after {
		if slices.Contains(before, name) || p.osHas(name) {
			plan.Upgraded = append(plan.Upgraded, name)
		} else {
			plan.Coming = append(plan.Coming, name)
		}
	}
	going := slices.DeleteFunc(before, func(name string) bool { return slices.Contains(after, name) })
	if plan.Going, err = p.withStranded(ctx, going); err != nil {
		return err
	}
	if hasKernel(p.shipped.Before) || hasKernel(p.shipped.After) {
		err := p.Fallback.Possible(ctx)
		// An undo goes back to a kernel that has booted here.
		if err != nil && !p.FallbackOptional && !p.Patch.GetAllowIrreversible() && p.Patch.GetUndo() == "" {
			return fmt.Errorf("a new kernel could not be tried safely: %w; or hold its package, patch with --allow-irreversible, or %s",
				err, acceptNoFallback)
		}
		plan.Kernel = err == nil
	}
	if updaters, _ := p.Machine.Packages.Updaters(ctx); len(updaters) > 0 && p.Patch != nil { // Not to know is no obstacle.
		p.note(updaters[0].Unit + " upgrades packages too, outside any rollout")
	}
	plan.First, plan.Accounts = &Plan{}, map[string]OriginalAccount{}
	if err := p.accountsFirst(ctx); err != nil {
		return err
	}
	if err := p.pathsFirst(ctx); err != nil {
		return err
	}
	return p.noteReplaceable(ctx)
}

// withStranded adds to the units that go with packages those that cannot run without them, whoever ships their files: a service
// whose program goes, and the socket or the timer of a service that goes. A unit of the config's own is never among them.
func (p *planner) withStranded(ctx context.Context, going []string) ([]string, error) {
	if len(p.shipped.Before) == 0 {
		return nil, nil
	}
	// A script for SysV init may go where the unit of its name stays.
	going = slices.DeleteFunc(going, func(name string) bool {
		file, _ := p.Disk().findUnit(name)
		final, _ := p.Disk().follow(file)
		return file != "" && !strings.HasPrefix(file, "/run/") && !p.shipped.goes(final)
	})
	now, err := p.Systemd.Units(ctx)
	for name := range now {
		for _, command := range p.Disk().serviceSettings(ctx, name)["ExecStart"] {
			program, _, _ := strings.Cut(strings.TrimLeft(command, "@-:+!"), " ")
			if final, _ := p.Disk().follow(program); path.IsAbs(program) && p.shipped.goes(final) {
				going = append(going, name)
			}
		}
	}
	for name, u := range now {
		if slices.ContainsFunc(u.Triggers, func(service string) bool { return slices.Contains(going, service) }) {
			going = append(going, name)
		}
	}
	slices.Sort(going)
	return slices.DeleteFunc(slices.Compact(going), func(name string) bool {
		return p.want.Units[name].GetContents() != nil || slices.Contains(service.Units, name)
	}), err
}

// osHas says whether a unit is among the OS's own already.
func (p *planner) osHas(unit string) bool {
	return slices.ContainsFunc([]string{"/usr/lib/systemd/system/", "/lib/systemd/system/"}, func(dir string) bool {
		_, e := p.Disk().follow(dir + unit)
		return e.Kind != host.Absent
	})
}

// accountsFirst has the accounts with fixed ids made before the packages, whose scripts would choose other ids for them or give
// theirs away. Keys and memberships follow with the rest.
func (p *planner) accountsFirst(ctx context.Context) error {
	plan, wanted := p.Packages, WantedAccounts(p.want)
	first := map[host.Account]bool{}
	for _, c := range slices.Backward(p.Accounts) { // A user comes before the group that it needs.
		if c.Before != nil || c.After == nil || wanted[c.Account][host.ID] == "" && !first[c.Account] {
			continue
		}
		group := host.Account{Group: true, Name: c.After[host.PrimaryGroup]}
		holder, err1 := p.Machine.Accounts.Holder(ctx, c.Group, c.After[host.ID])
		found, err2 := p.Machine.Accounts.Find(ctx, group)
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		first[c.Account] = holder.Name == "" && (group.Name == "" || found.Name != "" || p.accounts[group] != nil)
		first[group] = first[group] || first[c.Account]
	}
	for _, c := range p.Accounts {
		if !first[c.Account] || c.Before != nil {
			continue
		}
		c.After = maps.Clone(c.After)
		maps.DeleteFunc(c.After, func(setting host.Setting, _ string) bool {
			_, membership := setting.Membership()
			return membership || setting == host.Keys || setting == host.Exclusive
		})
		plan.First.Accounts, plan.Accounts[c.String()] = append(plan.First.Accounts, c), p.Ledger.Accounts[c.String()]
	}
	return nil
}

// pathsFirst notes what each managed path holds, since a package may write there, and a rollback must then put that right. A
// path that goes with its package first gets its original back, so that the package manager does with it what it always does.
func (p *planner) pathsFirst(ctx context.Context) error {
	first := p.Packages.First
	for _, final := range slices.Sorted(maps.Keys(p.old.Paths)) {
		old := p.old.Paths[final]
		if old.Want == nil || old.Name == "" || old.Shared || old.Want.Kind == hardlink {
			continue
		}
		now, err := p.Capture(ctx, final, true)
		if err != nil {
			return err
		}
		c := PathChange{Path: final, Name: old.Name, Swap: Swap[Entry]{now, now}, Secret: old.Secret}
		if p.shipped.goes(final) && old.Kind != host.Directory && now.Kind != host.Directory {
			c.After, c.Edited = old.Entry, now.Kind == host.File && now.Digest != old.Want.Digest
		}
		if now.Kind != host.Special {
			first.Paths = append(first.Paths, c)
		}
	}
	return nil
}

func (s shipped) goes(final string) bool { return s.Before[final] && !s.After[final] }

// foreseen prices the entries that match the machine now, and may no longer once the packages are there.
func (p *planner) foreseen() (lines []line) {
	for _, final := range slices.Sorted(maps.Keys(p.goals)) {
		g, old := p.goals[final], p.old.Paths[final]
		fresh := g.record.Want != nil && g.record.Name != "" && g.record.Unit == "" && (old.Want == nil || *old.Want != *g.record.Want)
		if fresh && !p.changes(final) && (p.shipped.After[final] || g.Kind == host.Absent && p.installs()) {
			lines = append(lines, line{Change: disruption.Change{Kind: disruption.Path, Name: g.record.Name, Rule: g.record.Rule}})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.want.Units)) {
		template, _ := host.SplitUnit(name)
		if unit := p.want.Units[name]; unit.Enabled != nil && slices.Contains(p.Packages.Coming, template) {
			lines = append(lines, line{Change: disruption.Change{Kind: disruption.Enablement, Name: name, Rule: unit.GetRule()}})
		}
	}
	return lines
}

// PlanRest plans the rest of a provisional plan again, now that its packages are installed. The cost stays as it was fixed.
func (m Machine) PlanRest(ctx context.Context, ledger *Ledger, want *desired.State, options Options, provisional *Plan) (*Plan, error) {
	files, err := m.shipped(ctx, provisional.Packages.Transaction)
	if err != nil {
		return nil, err
	}
	base, rewritten := *ledger, map[string]bool{}
	base.Paths, base.Accounts = maps.Clone(ledger.Paths), maps.Clone(provisional.Packages.Accounts)
	if base.Accounts == nil {
		base.Accounts = map[string]OriginalAccount{}
	}
	for key, original := range ledger.Accounts {
		base.Accounts[key] = original
	}
	for _, c := range provisional.Packages.First.Paths {
		how, err := m.Difference(ctx, c.Path, c.After)
		if err != nil {
			return nil, err
		}
		if how == "" && !files.goes(c.Path) {
			continue
		}
		rewritten[c.Path] = true
		if files.Before[c.Path] || files.After[c.Path] || c.After.Kind == host.Absent { // What the package has left is the new original.
			delete(base.Paths, c.Path)
		}
	}
	former, err := m.renewOriginals(ctx, base.Paths, provisional.Packages)
	if err != nil {
		return nil, err
	}
	for final := range former {
		rewritten[final] = rewritten[final] || base.Paths[final].InPlace
	}
	if kept := provisional.Packages.Patch; kept != nil && kept.Saved == provisional.Packages.Saved {
		maps.Copy(former, kept.Originals)
		kept.Originals = former
	}
	p, err := m.newPlanner(ctx, &base, want, options)
	if err != nil {
		return nil, err
	}
	p.provisional, p.rewritten, p.shipped = provisional, rewritten, files
	if err := p.run(ctx); err != nil {
		return nil, err
	}
	return p.Plan, nil
}

// rewrites says whether a change follows from what a package did to a managed path. It needs no action of its own: if the config
// changes the path too, the provisional plan has that one.
func (p *planner) rewrites(c PathChange) bool { return p.rewritten[c.Path] }

// keepToProvisional gives the second plan the cost of the first, and the actions for what the packages have taken away.
func (p *planner) keepToProvisional() error {
	first := p.provisional
	if p.Cost > first.Cost {
		return fmt.Errorf("with the packages installed, the plan grew costlier: %s", p.Why)
	}
	actions := slices.Clone(first.Actions)
	for _, action := range p.Actions {
		actions = disruption.Then(actions, action)
	}
	p.Cost, p.Why, p.Actions = max(first.Cost, pb.Cost_COST_WRITE), first.Why, actions
	return nil
}
