package change

import (
	"cmp"
	"context"
	"path"
	"slices"
	"time"
)

// Revive ends a rollback. It starts the units that the update took down, which neither a reload nor the restart of what they
// need does, and stops those that it brought and that are left. Their rivals may want the same port, and so wait for
// that, but no longer than patience.
func (m Machine) Revive(ctx context.Context, back *Plan, patience time.Duration) error {
	others := slices.DeleteFunc(slices.Clone(back.Running), func(name string) bool { return slices.Contains(back.Rivals, name) })
	err := m.reviveAll(ctx, back, others)
	if len(back.Rivals) > 0 {
		brief, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		_ = m.stopUnneeded(brief, back.Brought, nil) // It is tried again below, which tells.
		err = cmp.Or(err, m.reviveAll(ctx, back, back.Rivals))
	}
	return cmp.Or(err, m.stopUnneeded(ctx, back.Brought, nil))
}

// ran lists the units that a rollback leaves running.
func (p *Plan) ran() []string { return slices.Concat(p.Running, p.Rivals) }

func (m Machine) reviveAll(ctx context.Context, back *Plan, names []string) error {
	m.reviveSockets(ctx, back)
	var tasks []func() error
	for _, name := range m.inOrder(ctx, names, back.ran()) {
		tasks = append(tasks, func() error { return m.revive(ctx, name) })
	}
	return back.run(ctx, tasks)
}

// reviveSockets comes before a rollback starts any service, since systemd starts no socket whose service runs.
func (m Machine) reviveSockets(ctx context.Context, p *Plan) {
	for _, name := range p.ran() {
		if p.undo && path.Ext(name) == ".socket" {
			_ = m.revive(ctx, name) // Revive tries again, and tells.
		}
	}
}

// reviveEarlier starts, in a rollback, what a unit is ordered after.
func (m Machine) reviveEarlier(ctx context.Context, p *Plan, unit string) {
	if !p.undo {
		return
	}
	for _, name := range m.inOrder(ctx, []string{unit}, p.ran()) {
		if name != unit {
			_ = m.revive(ctx, name) // Revive tries again, and tells.
		}
	}
}

// inOrder lists some units, each behind those of among that it is ordered after, since its start may wait for them.
func (m Machine) inOrder(ctx context.Context, names, among []string) (ordered []string) {
	seen := map[string]bool{}
	var visit func(name string)
	visit = func(name string) {
		if seen[name] {
			return
		}
		seen[name] = true
		u, _ := m.Systemd.Unit(ctx, name) // One that cannot be read has no order, and its start tells why.
		for _, earlier := range u.After {
			if slices.Contains(among, earlier) && !slices.Contains(u.Conflicts, earlier) {
				visit(earlier)
			}
		}
		ordered = append(ordered, name)
	}
	for _, name := range names {
		visit(name)
	}
	return ordered
}

func (m Machine) revive(ctx context.Context, unit string) error {
	if active, err := m.Systemd.Active(ctx, unit); err != nil || active {
		return err
	}
	if gone, err := m.gone(ctx, unit); err != nil || gone {
		return err
	}
	return m.Systemd.Start(ctx, unit) // A restart would spread to units that run well.
}
