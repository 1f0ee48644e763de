package resource

import (
	"context"
	"errors"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/service"
	"github.com/lockstep-fleet/lockstep/internal/wellknown"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const (
	// RebootRequired is what package managers leave when an upgrade needs a reboot.
	RebootRequired = host.RebootRequired

	// holdDir is read by systemd, and written by neither packages nor configs.
	holdDir  = "/etc/systemd/system.control"
	holdName = "50-lockstep-install.conf"
	holdText = "# lockstep-node removes this once the unit's files are in place.\n[Unit]\nConditionPathExists=/dev/null/not-configured-yet\n"
)

// workloads are the services whose restart disturbs what the node is there for. One is restarted for its own package's upgrade,
// but for that of a library only on a drained node.
var workloads = []string{
	"docker.service", "containerd.service", "crio.service", "kubelet.service", "NetworkManager.service", "systemd-networkd.service",
}

// MakeWay does all that comes before a plan's packages.
func (m Machine) MakeWay(ctx context.Context, p *Plan) error {
	if p.Packages.Kernel {
		if err := m.Fallback.Hold(ctx); err != nil {
			return about("keeping the old kernel to fall back to", err)
		}
	}
	if err := m.holdUnits(ctx, p); err != nil {
		return err
	}
	return m.Apply(ctx, p.Packages.First)
}

// Install takes the packages to a plan's side.
func (m Machine) Install(ctx context.Context, p *Plan) error {
	if err := m.Packages.Apply(ctx, p.Packages.Transaction); err != nil {
		return err
	}
	if err := m.Fallback.Flush(ctx); err != nil { // Many packages besides a kernel's have the initramfs made again.
		return err
	}
	return m.Packages.Check(ctx, p.Packages.Transaction)
}

// Uninstall undoes Install and then MakeWay. Back is the reverse of their plan.
func (m Machine) Uninstall(ctx context.Context, back *Plan) error {
	_ = m.holdUnits(ctx, back) // A full disk must not hold up a rollback.
	t := back.Packages.Transaction
	err := m.Packages.Apply(ctx, t)
	if len(back.Packages.Irreversible()) > 0 { // The operator has accepted that those stay.
		t.Changes, err = slices.DeleteFunc(slices.Clone(t.Changes), lacksArchive), nil
	}
	_ = m.Fallback.Flush(ctx) // A failure to flush must not hold up a rollback.
	if err == nil {
		err = m.Packages.Check(ctx, t)
	}
	first := back.Packages.First.Reverse()
	if err := errors.Join(err, m.Apply(ctx, first), m.Check(ctx, first), m.ReleaseUnits(back)); err != nil {
		return err
	}
	return m.PrepareBoot(ctx, back)
}

func lacksArchive(c host.PackageChange) bool {
	return c.After.Version != "" && c.After.Version != c.Before.Version && c.After.Archive == ""
}

// Irreversible lists the packages that a reversed plan cannot take back.
func (p *PackagePlan) Irreversible() (names []string) {
	for _, c := range p.Changes {
		if lacksArchive(c) {
			names = append(names, c.Name)
		}
	}
	return names
}

func holdsOf(p *Plan) (files []string) {
	if p.Packages != nil {
		for _, name := range slices.Concat(p.Packages.Coming, p.Packages.Going) {
			files = append(files, path.Join(holdDir, name+".d", holdName))
		}
	}
	return files
}

// holdUnits keeps the units that come or go with packages from starting on the packages' own settings, whether a script starts
// them or a boot after a power cut.
func (m Machine) holdUnits(ctx context.Context, p *Plan) error {
	for _, file := range holdsOf(p) {
		dir := host.Info{Kind: host.Directory, Mode: 0o755}
		if err := errors.Join(m.Files.Mkdir(holdDir, dir), m.Files.Mkdir(path.Dir(file), dir)); err != nil {
			return err
		}
		err := m.Files.Write(file, host.Info{Kind: host.File, Mode: 0o644}, func(w io.Writer) error {
			_, err := io.WriteString(w, holdText)
			return err
		})
		if err := errors.Join(err, m.Relabel(ctx, holdDir, path.Dir(file), file)); err != nil {
			return err
		}
	}
	return nil
}

// ReleaseUnits undoes holdUnits. It counts from systemd's next reload.
func (m Machine) ReleaseUnits(p *Plan) error {
	for _, file := range holdsOf(p) {
		m.Files.Tidy(file)
		for _, name := range []string{file, path.Dir(file), holdDir} {
			if err := m.Files.Remove(name); err != nil && !errors.Is(err, host.ErrNotEmpty) {
				return err
			}
		}
	}
	return nil
}

// staleUnits lists the running services that an applied transaction has left on old code: those that its packages ship, and
// those that use one of their libraries. The second list has those that must wait for a reboot.
func (m Machine) staleUnits(ctx context.Context, p *Plan, files shipped) (restart, stay []string, err error) {
	users, err := m.Programs.Stale(ctx, slices.Collect(maps.Keys(files.Before)))
	if err != nil {
		return nil, nil, err
	}
	now, err := m.Systemd.Units(ctx, slices.Concat(users, p.Packages.Upgraded)...)
	for _, name := range slices.Sorted(maps.Keys(now)) {
		template, _ := host.SplitUnit(name)
		u, own, uses := now[name], slices.Contains(p.Packages.Upgraded, template), slices.Contains(users, name)
		switch {
		case !own && !uses, u.Name != name, !u.Up(), u.Oneshot, path.Ext(name) != ".service":
		case slices.Contains(service.Units, name) && name != service.Daemon, slices.Contains(p.Packages.Going, template):
		case u.File == host.Gone, u.Scheduled, strings.Contains(name, "@") && u.OnDemand: // It ends by itself.
		case !wellknown.Restartable(name), u.RefusesRestart, !own && p.Cost < pb.Cost_COST_DRAIN && slices.Contains(workloads, name):
			if uses {
				stay = append(stay, name)
			}
		default:
			restart = append(restart, name)
		}
	}
	return restart, stay, err
}

// StaleUnits lists the services to restart once a plan's packages are in place.
func (m Machine) StaleUnits(ctx context.Context, p *Plan) ([]string, error) {
	files, err := m.shipped(ctx, p.Packages.Transaction)
	if err != nil {
		return nil, err
	}
	users, err1 := m.Programs.Stale(ctx, slices.Collect(maps.Keys(files.Before)))
	restart, _, err2 := m.staleUnits(ctx, p, files)
	return slices.DeleteFunc(restart, func(name string) bool { return !slices.Contains(users, name) }), errors.Join(err1, err2)
}

// planPackageServices adds what the packages mean for units: those that go are stopped, those that come enabled are started, and
// those on old code are restarted.
func (p *planner) planPackageServices(ctx context.Context) error {
	plan := p.Packages
	p.Brought, p.Disabled = append(p.Brought, plan.Coming...), append(p.Disabled, plan.Going...)
	if plan.Provisional || p.Cost == pb.Cost_COST_REBOOT {
		return nil
	}
	restart, stay, err := p.staleUnits(ctx, p.Plan, p.shipped)
	if err != nil {
		return err
	}
	p.NeedsReboot = len(stay) > 0
	links, starting := p.enablingLinks(), slices.Clone(plan.Coming)
	for _, c := range plan.Changes { // A package's service may be shipped by another one that was there already, as nginx's is.
		if name := c.Name + ".service"; c.Before.Version == "" && !slices.Contains(starting, name) {
			starting = append(starting, name)
		}
	}
	for _, kind := range startOrder {
		for _, name := range starting {
			if _, state := p.findUnit(name); path.Ext(name) == kind && state == present && links.startAtBoot(name) {
				restart = append(restart, name)
			}
		}
	}
	// A rule's restart keeps its place, since a program of that rule may need the service.
	for _, name := range restart {
		action := disruption.Action{Type: pb.ActionType_ACTION_TYPE_RESTART, Unit: name, IfInUse: !slices.Contains(starting, name)}
		if i := slices.IndexFunc(p.Actions, action.Same); i >= 0 {
			p.Actions[i].IfInUse = p.Actions[i].IfInUse && action.IfInUse
		} else {
			p.Actions = append(p.Actions, action)
		}
	}
	return nil
}

// FlagReboot notes that a kept plan has left services on old code.
func (m Machine) FlagReboot(p *Plan) error {
	if !p.NeedsReboot {
		return nil
	}
	if now, err := m.Files.Stat(RebootRequired); err != nil || now.Kind != host.Absent {
		return err
	}
	return m.Files.Write(RebootRequired, host.Info{Kind: host.File, Mode: 0o644}, func(io.Writer) error { return nil })
}
