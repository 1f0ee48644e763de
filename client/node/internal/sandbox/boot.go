package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"path/filepath"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

const loaderFile = stateDir + "/boot.json"

// loader is what the boot loader and the OS keep on disk.
type loader struct {
	// Layers is the booted deployment. Its image is ignored: /run/os-image says which is booted.
	Layers host.Deployment `json:"layers"`
	// Arguments are those of the next boot. Nil means those of this one.
	Arguments *[]string        `json:"arguments,omitempty"`
	Staged    *host.Deployment `json:"staged,omitempty"`
	Unlocked  bool             `json:"unlocked,omitempty"`
	// Booting is the id of a boot that has begun, so that a kill cannot leave half a reboot.
	Booting string `json:"booting,omitempty"`
}

type boot struct{ sandbox }

func (b boot) load() (l loader, err error) {
	err = disk.ReadJSON(filepath.Join(b.files.Root, loaderFile), &l)
	return l, err
}

func (b boot) edit(change func(*loader) error) error {
	l, err := b.load()
	if err != nil {
		return err
	}
	if err := change(&l); err != nil {
		return err
	}
	data, err := json.MarshalIndent(l, "", "  ")
	if err != nil {
		return err
	}
	return b.remember(loaderFile, string(data)+"\n")
}

func (b boot) ID(context.Context) (string, error) {
	id, err := b.read(bootIDFile)
	if id = strings.TrimSpace(id); err == nil && id == "" {
		err = errors.New(bootIDFile + " is empty")
	}
	return id, err
}

func (b boot) Arguments(context.Context) ([]string, error) {
	line, err := b.read(cmdlineFile)
	return host.SplitArguments(line), err
}

func (b boot) FIPS(context.Context) (bool, error) {
	text, err := b.read(fipsFile)
	return strings.TrimSpace(text) == "1", err
}

func (boot) Inhibited(context.Context) error { return nil }
func (boot) GoingDown(context.Context) bool  { return false }

func (b boot) Reboot(context.Context) error {
	if err := b.edit(func(l *loader) error { l.Booting = newBootID(); return b.log("reboot") }); err != nil {
		return err
	}
	return host.ErrRebooted
}

// finishReboot is the machine coming up.
func (b boot) finishReboot() error {
	if l, err := b.load(); err != nil || l.Booting == "" {
		return err
	}
	return b.edit(func(l *loader) (err error) {
		if l.Arguments != nil {
			err = b.remember(cmdlineFile, strings.Join(*l.Arguments, " ")+"\n")
		}
		if l.Staged != nil && l.Unlocked {
			l.Layers, err = *l.Staged, errors.Join(err, b.remember(imageFile, l.Staged.Image+"\n"))
		}
		err = errors.Join(err, b.files.Remove("/run/reboot-required"), systemd(b).boot(), b.remember(bootIDFile, l.Booting))
		*l = loader{Layers: l.Layers}
		return err
	})
}

// images is a boot loader that always takes the entry it was last given, and so never falls back.
type images struct{ boot boot }

func (o images) Booted(context.Context) (host.Deployment, error) {
	l, err := o.boot.load()
	if err != nil {
		return host.Deployment{}, err
	}
	image, err := o.boot.read(imageFile)
	l.Layers.Image = strings.TrimSpace(image)
	return l.Layers, err
}

func (images) Updaters(context.Context) ([]host.Updater, error) { return nil, nil }
func (images) Spell(argument string) (string, error)            { return argument, nil }
func (images) CanFallBack(context.Context) error                { return nil }
func (images) FellBack(context.Context) (bool, error)           { return false, nil }
func (images) Keep(context.Context, host.System) error          { return nil }

// Pull has nothing to download: the sandbox boots an image by writing its name.
func (images) Pull(context.Context, host.System) error { return nil }

func (o images) Stage(_ context.Context, s host.System) error {
	return o.boot.edit(func(l *loader) error { l.Staged, l.Unlocked = s.OS, false; return nil })
}

func (o images) Discard(ctx context.Context) error { return o.Stay(ctx) }

func (o images) Stay(context.Context) error {
	return o.boot.edit(func(l *loader) error { l.Staged, l.Unlocked, l.Arguments = nil, false, nil; return nil })
}

func (o images) Try(ctx context.Context, s host.System) error {
	booted, err := o.boot.Arguments(ctx)
	if err != nil {
		return err
	}
	return o.boot.edit(func(l *loader) error {
		if l.Staged, l.Unlocked = s.OS, true; s.Arguments != nil {
			l.Arguments = new(append([]string{}, s.Arguments.Onto(booted)...))
		}
		return nil
	})
}

func (o images) Revert(ctx context.Context, s host.System) error { return o.Try(ctx, s) }

// unguarded is for a machine that has nothing but the daemon, which therefore plays the early unit itself.
type unguarded struct{}

func (unguarded) Arm(context.Context) error    { return nil }
func (unguarded) Disarm(context.Context) error { return nil }
func (unguarded) Confinement() []string        { return nil }
