// Package firstboot works out what a machine held before Ignition ran, which keeps no note of it. It changes nothing but the
// daemon's own blobs.
package firstboot

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/firstboot"
	"github.com/lockstep-fleet/lockstep/internal/service"
)

type seeder struct {
	*resource.View
	want     *desired.State
	ledger   resource.Ledger
	image    image
	appended map[string][]byte
}

// Seed returns the ledger that a machine would have if an update, and not Ignition, had given it a spec. Where it cannot be
// known what a path held, what it holds now stands as the original, and so is never deleted. Appended is as in the record that
// the first boot leaves, and the remote fragments that it lacks must be on disk.
func Seed(ctx context.Context, m resource.Machine, want *desired.State, appended map[string][]byte) (*resource.Ledger, error) {
	image, err := readImage(m.Disk(), want)
	if err != nil {
		return nil, err
	}
	s := &seeder{View: m.Disk(), want: want, ledger: resource.NewLedger(), image: image, appended: appended}
	for _, name := range slices.Sorted(maps.Keys(want.Paths)) {
		if err := s.seedPath(ctx, name, want.Paths[name]); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	for _, part := range []func(context.Context) error{s.seedUnits, s.seedAccounts, s.seedKernel} {
		if err := part(ctx); err != nil {
			return nil, err
		}
	}
	return &s.ledger, nil
}

func (s *seeder) seedPath(ctx context.Context, name string, w desired.Path) error {
	final, err := s.Resolve(name, w.FollowsLink())
	if err != nil {
		return nil // The plan refuses this path, and says why.
	}
	// Ignition removes nothing but a mask. And the daemon must outlast a config that gave it its unit or its binary.
	if s.ledger.Paths[final].Name != "" || w.Shape == desired.Absent ||
		name == service.Executable || name == path.Join(disruption.UnitDir, service.Daemon) {
		return nil
	}
	original := resource.ManagedPath{Name: name, Shared: w.Shared(), InPlace: w.Keep != nil}
	if path.Base(name) == firstboot.Hold {
		original.Rule = w.Rule
	}
	if original.Entry, err = s.before(ctx, w, final); err != nil || w.Shape == desired.Unmasked && original.Target != desired.DevNull {
		return err
	}
	s.ledger.Paths[final] = original
	for dir := path.Dir(final); original.Kind == host.Absent && s.ledger.Paths[dir].Name == ""; dir = path.Dir(dir) {
		// On ostree, systemd-tmpfiles makes the directories of /var, so one may be the OS's without being in the image.
		if _, lacked, err := s.image.find(dir, false); err != nil || !lacked || s.image.ostree && !host.Within(dir, "/etc") {
			return err
		}
		s.ledger.Paths[dir] = resource.ManagedPath{}
	}
	return nil
}

// before returns what a path held.
func (s *seeder) before(ctx context.Context, w desired.Path, final string) (resource.Entry, error) {
	pristine, lacked, err := s.image.find(final, replaces(w, final))
	switch {
	case err != nil:
		return resource.Entry{}, err
	case w.Keep != nil:
		return s.beforeEdit(ctx, w, final, pristine, lacked)
	case pristine != "":
		return s.Capture(ctx, pristine, true)
	case lacked:
		return resource.Entry{}, nil
	}
	return s.Capture(ctx, final, true)
}

// replaces says whether Ignition may have been told to delete what was at a path.
func replaces(w desired.Path, final string) bool {
	switch w.Shape {
	case desired.Directory:
		return false
	case desired.File:
		return w.Contents != nil
	case desired.Symlink: // The other names at which a link replaces something are those of packages or installers.
		return host.Within(final, "/etc/systemd")
	}
	return true
}

// beforeEdit is before for a path that Ignition changed in place, and so still shows most of what it was.
func (s *seeder) beforeEdit(ctx context.Context, w desired.Path, final, pristine string, lacked bool) (resource.Entry, error) {
	now, err := s.Files.Stat(final)
	if err != nil || now.Kind != resource.InfoOf(w).Kind {
		return resource.Entry{Info: now}, err
	}
	original := resource.Entry{Info: now}
	// What the config does not give is as Ignition makes it, unless something was there already.
	lacked = lacked && resource.Keeping(w.Keep, now, resource.InfoOf(w)) == now
	if len(w.Appends) > 0 {
		if original.Digest, err = s.withoutAppends(ctx, w, final); err != nil {
			return original, err
		}
		lacked = lacked && original.Digest == resource.EmptyDigest
	}
	if lacked {
		return resource.Entry{}, nil
	}
	if pristine != "" {
		was, err := s.Files.Stat(pristine)
		if err != nil {
			return original, err
		}
		if was.Kind == now.Kind {
			original.Info = resource.Keeping(w.Keep, was, now)
		}
	}
	return original, nil
}

func (s *seeder) seedUnits(ctx context.Context) error {
	for _, unit := range s.want.Spec.GetUnits() {
		if unit.Enabled == nil && unit.GetContents() == nil {
			continue
		}
		var original resource.OriginalUnit
		if unit.Enabled != nil && (!unit.GetEnabled() || !unit.GetMask()) {
			original.Want = unit.Enabled
		}
		var err error
		if original.Enabled, err = s.image.enables(ctx, unit.GetName()); err != nil {
			return fmt.Errorf("unit %s: %w", unit.GetName(), err)
		}
		original.Enabled = original.Enabled || unit.GetName() == service.Daemon
		s.ledger.Units[unit.GetName()] = original
	}
	return nil
}

// seedKernel leaves out what did not arrive, as where Ignition has no means to edit the boot loader. The plan adds that.
func (s *seeder) seedKernel(ctx context.Context) error {
	if len(s.want.Spec.GetKernelArguments()) == 0 {
		return nil
	}
	booted, err := s.Boot.Arguments(ctx)
	if err != nil {
		return fmt.Errorf("reading the kernel's arguments: %w", err)
	}
	s.ledger.Kernel.Added = slices.DeleteFunc(slices.Clone(s.want.Spec.GetKernelArguments()), func(argument string) bool {
		return !slices.Contains(booted, argument)
	})
	if s.LoaderName == "grub" { // They are in the machine's own settings, whoever put them there.
		s.ledger.Kernel.Displaced = s.ledger.Kernel.Added
	}
	return nil
}
