package update

import (
	"context"
	"iter"
	"path"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/hooks"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
)

func (u *Updater) hooks(a journal.Attempt) Hooks { return u.Hooks(a.From, a.Target.Name) }

// runHooks runs a kind's hooks but for some, and stops at the first that fails.
func runHooks(ctx context.Context, runner Hooks, kind hooks.Kind, but ...string) error {
	names, err := runner.List(kind)
	for _, name := range names {
		if err == nil && !slices.Contains(but, hookName(name)) {
			err = runner.Run(ctx, kind, name)
		}
	}
	return err
}

// hookName spells a hook's name as the journal can hold it.
func hookName(name string) string { return strings.ToValidUTF8(name, "?") }

// changedHooks yields the hooks of a kind that a plan adds, rewrites or removes, by name.
func changedHooks(runner Hooks, p *resource.Plan, kind hooks.Kind) iter.Seq2[string, resource.PathChange] {
	return func(yield func(string, resource.PathChange) bool) {
		for _, c := range p.Paths {
			name := path.Base(c.Path)
			if c.Before != c.After && (runner.IsAt(kind, name, c.Path) || runner.IsAt(kind, name, c.Name)) && !yield(name, c) {
				return
			}
		}
	}
}

// removedHooks returns those that a plan has removed, to be run from where they are kept for a rollback.
func (u *Updater) removedHooks(runner Hooks, p *resource.Plan, kind hooks.Kind) (removed []func(context.Context) error) {
	for name, c := range changedHooks(runner, p, kind) {
		if c.After.Kind == host.Absent && (c.Before.Kind == host.Symlink || c.Before.Kind == host.File && c.Before.Mode&0o111 != 0) {
			kept := path.Join(u.Machine.Files.Root, u.Machine.Files.Preserved(c.Path))
			removed = append(removed, func(ctx context.Context) error { return runner.RunFile(ctx, kind, name, kept) })
		}
	}
	return removed
}
