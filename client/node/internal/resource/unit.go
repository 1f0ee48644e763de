package resource

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// units is the enablement of units. Lockstep makes the links itself, as goals for paths, so that a link has one owner whether
// `enabled` or storage.links asks for it, and goes back like any other path.
type units struct{}

// OriginalUnit is whether a unit was enabled before a config first named it. It stands for links that were made with no plan
// to list them: by Ignition, on a new OS, or by systemd for an earlier release.
type OriginalUnit struct {
	Enabled bool `json:"enabled,omitempty"`
	// Missing is not used. Ledgers of the first release have it.
	Missing bool `json:"missing,omitempty"`
	// Want is what the config says of that, if anything.
	Want *bool `json:"want,omitempty"`
}

// UnitChange is a unit's enablement. It may be true before and after: a new file can ask for other links.
type UnitChange struct {
	Name string `json:"name"`
	Swap[bool]
	// Relink and Preset are in stored plans of the first release. With the first, the unit's files ask for other links than
	// before. The second stands in for After: the machine's presets decide.
	Relink bool `json:"relink,omitempty"`
	Preset bool `json:"preset,omitempty"`
}

// NormalizeLedger returns a ledger in which all that is managed under the directory of units is a path, and all owners are ids.
func (m Machine) NormalizeLedger(ctx context.Context, old *Ledger) (*Ledger, error) {
	ledger, disk := *old, m.Disk()
	ledger.Units, ledger.Paths = nil, map[string]ManagedPath{}
	for final, managed := range old.Paths {
		if managed.Want != nil {
			if want, err := m.concrete(ctx, final, *managed.Want); err == nil {
				managed.Want = &want
			}
		}
		ledger.Paths[final] = managed
	}
	for _, name := range slices.Sorted(maps.Keys(old.Units)) {
		original := old.Units[name]
		enabled, err := m.view(old).presetEnables(ctx, name, disk)
		if original.Want != nil {
			enabled = *original.Want
		} else if !enabled {
			continue
		}
		links, _ := disk.installAll(ctx, name, nil) // What cannot be followed blocks the plan, which says why.
		if err != nil {
			return nil, err
		}
		for link, target := range links {
			if _, managed := ledger.Paths[link]; managed {
				continue
			}
			made, _ := m.observe(ctx, link, false)
			if made.Kind != host.Symlink {
				made = symlink(target)
			}
			record := ManagedPath{Name: path.Join(unitDir, name), Unit: name, Want: &Entry{}, Unwatched: original.Want == nil}
			if enabled {
				record.Want = &made
			}
			if _, managed := ledger.Paths[path.Dir(link)]; original.Enabled {
				record.Entry = made
			} else if !managed && path.Dir(link) != unitDir {
				ledger.Paths[path.Dir(link)] = ManagedPath{} // It goes if it is empty, as it would with systemctl.
			}
			ledger.Paths[link] = record
		}
	}
	return &ledger, nil
}

func symlink(target string) Entry { return Entry{Info: host.Info{Kind: host.Symlink, Target: target}} }

// presetEnables says whether the machine had no such unit, and the presets in a view enable it. So it is at a first boot.
func (v *View) presetEnables(ctx context.Context, name string, in *View) (bool, error) {
	if _, state := v.view(v.old).findUnit(name); state != missing {
		return false, nil
	}
	return in.Preset(ctx, name)
}

// installAll is install with the links of the units that are enabled with it, but for those that the config decides on.
func (v *View) installAll(ctx context.Context, name string, decided map[string]bool) (map[string]string, error) {
	all, seen := map[string]string{}, map[string]bool{}
	for queue := []string{name}; len(queue) > 0; queue = queue[1:] {
		if _, own := decided[queue[0]]; seen[queue[0]] || own && queue[0] != name {
			continue
		}
		links, also, err := v.install(ctx, queue[0])
		if err != nil {
			return nil, about("unit "+queue[0], err)
		}
		maps.Copy(all, links)
		seen[queue[0]], queue = true, append(queue, also...)
	}
	return all, nil
}

func (units) plan(ctx context.Context, p *planner) error {
	decided, names := map[string]bool{}, slices.Sorted(maps.Keys(p.want.Units))
	for name, unit := range p.want.Units {
		if unit.Enabled != nil {
			decided[name] = unit.GetEnabled()
		}
	}
	// Disabling comes first, since it frees an alias, and an instance may be enabled although its template is not.
	existing := p.enablingLinks()
	for _, enable := range []bool{false, true} {
		for _, name := range names {
			wanted, set := decided[name]
			var err error
			if !set && enable && p.want.Units[name].GetContents() != nil {
				wanted, err = p.presetEnables(ctx, name, p.View)
			}
			if err == nil && wanted == enable && (set || wanted) {
				err = p.planUnit(ctx, name, enable, decided, existing)
			}
			if err != nil {
				return err
			}
		}
	}
	return p.shieldOwnUnits(ctx)
}

// planUnit sets the goals for one unit's links.
func (p *planner) planUnit(ctx context.Context, name string, enable bool, decided map[string]bool, existing enablingLinks) error {
	_, state := p.findUnit(name)
	_, set := decided[name]
	links, err := p.installAll(ctx, name, decided)
	switch {
	case err != nil:
		return err
	case state == alias && set:
		return fmt.Errorf("%[1]s is only another name for a unit on this machine; in the config, use the one that `systemctl show -P Id %[1]s` prints", name)
	case set && p.OS != nil && (!enable || state != masked): // The new OS may bring the unit, or ask for other links.
		was := len(p.view(p.old).enablingLinks().to(name)) > 0
		p.Ledger.Units[name] = OriginalUnit{Enabled: was, Want: &enable}
		p.Units = append(p.Units, UnitChange{Name: name, Swap: Swap[bool]{len(p.Disk().enablingLinks().to(name)) > 0, enable}})
	case state == missing && p.installs(): // A package may bring it.
	case set && enable && state != present && len(links) == 0:
		p.note(name + " is masked or not on this machine, and so is not enabled")
	case set && !enable && state == present && len(links)+len(existing.to(name)) == 0:
		p.note(name + " is not started by being enabled, so to stop that, mask it")
	}
	if !enable || state == masked { // systemd does not enable a masked unit, so its links stay as they are.
		for _, link := range existing.to(name) {
			links[link] = name
		}
	}
	for _, link := range slices.Sorted(maps.Keys(links)) {
		if err := p.planLink(ctx, name, link, links[link], enable, !set); err != nil {
			return about("unit "+name, err)
		}
	}
	return nil
}

func (p *planner) planLink(ctx context.Context, unit, link, target string, enable, unwatched bool) error {
	final, err := p.Resolve(link, false)
	if err != nil {
		return err
	}
	now, err := p.entry(final)
	if err != nil {
		return err
	}
	// In a directory of links only the name counts, but an alias is for one unit.
	enables := now.Kind == host.Symlink && (path.Dir(link) != unitDir || path.Base(now.Target) == path.Base(target))
	other, taken := p.goals[final]
	var want Entry
	switch named := taken && other.record.Unit == ""; {
	case enable && enables && named, !enable && !enables && (now.Kind != host.Absent || named):
		return nil
	case enable && !enables && (named || now.Kind != host.Absent):
		return fmt.Errorf("it cannot be enabled, because %s is something else than a link to it; change that, or the config", link)
	case named:
		return fmt.Errorf("the config disables it, and also has the link %s, which enables it; drop one of the two", link)
	case enable && enables:
		want = now
	case enable:
		want = symlink(target)
	}
	original, err := p.original(ctx, final, false)
	if err != nil {
		return err
	}
	// The machine's own link, or one that was made before, serves although it spells the target another way.
	onDisk, _ := p.Files.Stat(final)
	if old := p.old.Paths[final]; enable && old.Unit != "" && onDisk.Kind == host.Symlink && p.sameFile(onDisk.Target, want.Target) {
		want.Target = onDisk.Target
	}
	original.Name, original.Unit, original.Unwatched = path.Join(unitDir, unit), unit, unwatched
	original.Rule = p.want.Units[unit].GetRule()
	p.setGoal(final, want, original)
	return nil
}

func (v *View) sameFile(a, b string) bool {
	first, _ := v.follow(a)
	second, _ := v.follow(b)
	return path.IsAbs(a) && first == second
}

// vet notes the units that the paths enable or disable.
func (units) vet(_ context.Context, p *planner) error {
	links := p.Disk().enablingLinks()
	for _, c := range p.Paths {
		if c.unit == "" || c.Before == c.After {
			continue
		}
		before := links.to(c.unit)
		stays := func(link string) bool { return !p.changes(link) || p.goals[link].Kind != host.Absent }
		comes := func(other PathChange) bool { return other.unit == c.unit && other.After.Kind != host.Absent }
		if after := slices.ContainsFunc(before, stays) || slices.ContainsFunc(p.Paths, comes); after != (len(before) > 0) {
			if p.Enabled == nil {
				p.Enabled = map[string]bool{}
			}
			p.Enabled[c.unit] = after
		}
	}
	return p.checkOwnUnits()
}

func (units) summarize(_ context.Context, p *planner) (lines []line) {
	for _, name := range slices.Sorted(maps.Keys(p.Enabled)) {
		shown := &pb.NodeChange{
			Subject: pb.NodeChangeSubject_NODE_CHANGE_SUBJECT_UNIT, Name: name, Effect: changed, Aspects: []string{"enablement"},
			Detail: verb(p.Enabled[name]) + "d",
		}
		link := p.Paths[slices.IndexFunc(p.Paths, func(c PathChange) bool { return c.unit == name && c.Before != c.After })]
		change := disruption.Change{Kind: disruption.Enablement, Name: name, Rule: link.rule}
		if p.rewrites(link) {
			change.Name = ""
		}
		lines = append(lines, line{change, []*pb.NodeChange{shown}})
	}
	return lines
}

func verb(enable bool) string {
	if enable {
		return "enable"
	}
	return "disable"
}

func (units) reverse(p, back *Plan) {
	for _, c := range p.Units {
		back.Units = append(back.Units, UnitChange{Name: c.Name, Swap: c.reversed(), Relink: c.Relink})
	}
}

func (units) apply(ctx context.Context, m Machine, p *Plan) (tasks []func() error) {
	for _, c := range p.Units {
		tasks = append(tasks, func() error {
			late, err := m.lateLinks(ctx, p, c)
			for _, task := range (paths{}).apply(ctx, m, &Plan{Paths: late, undo: true}) {
				if err == nil {
					err = task()
				}
			}
			return about("unit "+c.Name, err)
		})
	}
	for _, name := range slices.Sorted(maps.Keys(p.Enabled)) {
		if m.Announce != nil {
			tasks = append(tasks, func() error { return m.Announce(verb(p.Enabled[name] != p.undo) + " " + name) })
		}
	}
	return tasks
}

// lateLinks returns the changes that give a unit its enablement on the OS that runs now.
func (m Machine) lateLinks(ctx context.Context, p *Plan, c UnitChange) (changes []PathChange, err error) {
	disk := m.Disk()
	existing := disk.enablingLinks().to(c.Name)
	if c.Preset {
		c.After, err = disk.Preset(ctx, c.Name)
	}
	if err != nil || c.After && p.undo && len(existing) > 0 && !c.Relink {
		return nil, err
	}
	var links map[string]string
	if c.After {
		links, _, err = disk.install(ctx, c.Name)
	}
	for _, link := range existing {
		named := slices.ContainsFunc(p.Paths, func(c PathChange) bool { return c.Path == link && c.After.Kind != host.Absent })
		if !named && (!c.After || c.Relink && len(links) > 0 && links[link] == "") {
			changes = append(changes, PathChange{Path: link})
		}
	}
	for _, link := range slices.Sorted(maps.Keys(links)) {
		if now, _ := m.Files.Stat(link); now.Kind == host.Absent {
			changes = append(changes,
				PathChange{Path: path.Dir(link), Swap: Swap[Entry]{After: Entry{Info: host.Info{Kind: host.Directory, Mode: 0o755}}}},
				PathChange{Path: link, Swap: Swap[Entry]{After: symlink(links[link])}})
		}
	}
	return changes, err
}

func (units) check(ctx context.Context, m Machine, p *Plan) error {
	for _, c := range p.Units {
		if late, err := m.lateLinks(ctx, p, c); err != nil {
			return about("unit "+c.Name, err)
		} else if len(late) > 0 {
			return fmt.Errorf("%s is not %sd", c.Name, verb(c.After))
		}
	}
	return nil
}
