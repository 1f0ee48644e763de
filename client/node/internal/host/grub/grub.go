package grub

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// ErrNoImage is why a host without ostree cannot take a config that names an OS.
var ErrNoImage = errors.New("this machine has no bootc, rpm-ostree or ostree to change its OS with; " +
	"drop osImageURL, extensions and kernelType from its pool's configs")

// way is how a family of distributions keeps its boot entries.
type way interface {
	// check says why the entries cannot be changed.
	check() error
	// standard returns the entry that boots unless another is chosen.
	standard() (entry, error)
	// persist makes a change to every entry, and to those of kernels that are installed later.
	persist(ctx context.Context, change host.Arguments) error
	spell(argument string) (string, error)
}

// Loader implements host.Loader.
type Loader struct {
	root string
	dir  Dir
}

// New returns the loader of a root. If it has no GRUB, every change is refused with that reason.
func New(root string) Loader { return Loader{root, Find(root)} }

// Name is empty if there is no GRUB.
func (l Loader) Name() string {
	if l.dir == "" {
		return ""
	}
	return "grub"
}

func (l Loader) way() (way, error) {
	if l.dir == "" {
		return nil, errors.New("this machine boots with neither GRUB nor ostree, so its kernel's arguments cannot be changed; " +
			"drop kernelArguments from its pool's configs")
	}
	menu, err := disk.ReadText(l.dir.path("grub.cfg"))
	for line := range strings.Lines(menu) {
		if w := words(line); len(w) > 0 && w[0].text == "blscfg" {
			return fedora(l), err
		}
	}
	return debian(l), err
}

func (l Loader) standard() (entry, error) {
	w, err := l.way()
	if err != nil {
		return nil, err
	}
	return w.standard()
}

// Booted implements host.Loader.
func (Loader) Booted(context.Context) (host.Deployment, error) { return host.Deployment{}, ErrNoImage }

// Updaters implements host.Loader.
func (Loader) Updaters(context.Context) ([]host.Updater, error) { return nil, nil }

// Spell refuses nothing where there is no GRUB, since the machine may have the argument already.
func (l Loader) Spell(argument string) (string, error) {
	if l.dir == "" {
		return host.Requote(argument), nil
	}
	w, err := l.way()
	if err != nil {
		return "", err
	}
	return w.spell(argument)
}

// CanFallBack implements host.Loader.
func (l Loader) CanFallBack(ctx context.Context) error { return Fallback(l).Possible(ctx) }

// Pull has nothing to download.
func (l Loader) Pull(_ context.Context, s host.System) error {
	if s.Kernel && s.Arguments == nil {
		return nil
	}
	w, err := l.way()
	if err != nil {
		return err
	}
	if _, err := w.standard(); err != nil {
		return err
	}
	return w.check()
}

// Stage has nothing to prepare.
func (Loader) Stage(context.Context, host.System) error { return nil }

// Discard implements host.Loader.
func (Loader) Discard(context.Context) error { return nil }

// Try implements host.Loader.
func (l Loader) Try(ctx context.Context, s host.System) error {
	if s.NoFallback {
		return l.Keep(ctx, s)
	}
	standard, err := l.standard()
	if err != nil {
		return err
	}
	return l.dir.tryEntry(standard.trial(*cmp.Or(s.Arguments, &host.Arguments{})))
}

// FellBack implements host.Loader.
func (l Loader) FellBack(context.Context) (bool, error) { return l.dir.Spent() }

// Stay implements host.Loader.
func (l Loader) Stay(context.Context) error {
	line, err := disk.ReadText(filepath.Join(l.root, "proc/cmdline"))
	state, unread := l.dir.variables(envFile)
	switch onTrial := host.OnTrial(host.SplitArguments(line)); {
	case err != nil || unread != nil:
		return errors.Join(err, unread)
	case onTrial && state[variable] == spent:
		return l.dir.setState(armed)
	case !onTrial && state[variable] == armed:
		return l.dir.Clear()
	}
	return nil
}

// Keep implements host.Loader.
func (l Loader) Keep(ctx context.Context, s host.System) error {
	if s.Arguments == nil {
		return errors.Join(l.dir.Clear(), l.dir.Flush())
	}
	w, err := l.way()
	if err != nil {
		return err
	}
	if err := w.persist(ctx, *s.Arguments); err != nil {
		return err
	}
	standard, err := w.standard()
	if err != nil {
		return err
	}
	if !s.Arguments.MadeIn(standard.commandLine().arguments()) {
		return errors.New("GRUB's lasting entry did not take the kernel's arguments; something in /etc/default/grub.d or /etc/grub.d overrides them")
	}
	if err := l.dir.Flush(); err != nil {
		return err
	}
	return l.dir.Clear()
}

// Revert changes the lasting entries only if Keep got as far as them.
func (l Loader) Revert(ctx context.Context, s host.System) error {
	if err := l.dir.Clear(); err != nil || s.Arguments == nil {
		return err
	}
	w, err := l.way()
	if err != nil {
		return err
	}
	return w.persist(ctx, *s.Arguments)
}
