package change

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/service"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// seeder works out what a machine held before Ignition ran, which keeps no note of it.
type seeder struct {
	*tree
	image    image
	appended map[string][]byte
}

// Seed returns the ledger that a machine would have if an update, and not Ignition, had given it a spec. Where it cannot be
// known what a path held, what it holds now stands as the original, and so is never deleted. Appended is as in
// firstboot.Record, and the remote fragments that it lacks must be on disk.
func (m Machine) Seed(ctx context.Context, spec *pb.MachineSpec, appended map[string][]byte) (*Ledger, error) {
	p := &planner{Machine: m, old: &Ledger{}, spec: spec, wanted: wantedAccounts(spec), Plan: &Plan{Ledger: Ledger{
		Paths: map[string]OriginalPath{}, Units: map[string]OriginalUnit{}, Accounts: map[string]OriginalAccount{},
	}}}
	image, err := m.image()
	if err != nil {
		return nil, err
	}
	s := &seeder{tree: &tree{planner: p}, image: image, appended: appended}
	for _, w := range wishes(spec) {
		if err := s.seedPath(ctx, w); err != nil {
			return nil, about(w.name, err)
		}
	}
	for _, part := range []func(context.Context) error{s.seedUnits, s.seedAccounts, s.seedKernel} {
		if err := part(ctx); err != nil {
			return nil, err
		}
	}
	return &p.Ledger, nil
}

func (s *seeder) seedPath(ctx context.Context, w wish) error {
	final, err := s.resolve(w.name, w.info.Kind == host.Directory)
	if err != nil {
		return nil // The plan refuses this path, and says why.
	}
	// Ignition removes nothing but a mask. And the daemon must outlast a config that gave it its unit or its binary.
	if s.Ledger.Paths[final].Name != "" || w.info.Kind == host.Absent && !w.unmask ||
		w.name == service.Executable || w.name == path.Join(disruption.UnitDir, service.Daemon) {
		return nil
	}
	original := OriginalPath{Name: w.name, Shared: w.info.Kind == host.File && w.contents == nil && len(w.appends) == 0}
	if original.Entry, err = s.before(ctx, w, final); err != nil || w.unmask && original.Target != devNull {
		return err
	}
	s.Ledger.Paths[final] = original
	for dir := path.Dir(final); original.Kind == host.Absent && s.Ledger.Paths[dir].Name == ""; dir = path.Dir(dir) {
		// On ostree, systemd-tmpfiles makes the directories of /var, so one may be the OS's without being in the image.
		if _, lacked, err := s.image.find(dir); err != nil || !lacked || s.image.ostree && !within(dir, "/etc") {
			return err
		}
		s.Ledger.Paths[dir] = OriginalPath{}
	}
	return nil
}

// before returns what a path held.
func (s *seeder) before(ctx context.Context, w wish, final string) (Entry, error) {
	pristine, lacked, err := s.image.find(final)
	switch {
	case err != nil:
		return Entry{}, err
	case w.keep != nil:
		return s.beforeEdit(ctx, w, final, pristine, lacked)
	case pristine != "":
		return s.capture(ctx, pristine, true)
	case lacked:
		return Entry{}, nil
	}
	return s.capture(ctx, final, true)
}

// beforeEdit is before for a path that Ignition changed in place, and so still shows most of what it was.
func (s *seeder) beforeEdit(ctx context.Context, w wish, final, pristine string, lacked bool) (Entry, error) {
	now, err := s.Files.Stat(final)
	if err != nil || now.Kind != w.info.Kind {
		return Entry{Info: now}, err
	}
	original := Entry{Info: now}
	// What the config does not give is as Ignition makes it, unless something was there already.
	lacked = lacked && keeping(w.keep, now, w.info) == now
	if len(w.appends) > 0 {
		if original.Digest, err = s.withoutAppends(ctx, w, final); err != nil {
			return original, err
		}
		lacked = lacked && original.Digest == emptyDigest
	}
	if lacked {
		return Entry{}, nil
	}
	if pristine != "" {
		was, err := s.Files.Stat(pristine)
		if err != nil {
			return original, err
		}
		if was.Kind == now.Kind {
			original.Info = keeping(w.keep, was, now)
		}
	}
	return original, nil
}

func (s *seeder) seedUnits(context.Context) error {
	for _, unit := range s.spec.GetUnits() {
		if unit.Enabled == nil && unit.GetContents() == nil {
			continue
		}
		var original OriginalUnit
		if unit.Enabled != nil && (!unit.GetEnabled() || !unit.GetMask()) {
			original.Want = unit.Enabled
		}
		var err error
		if original.Enabled, err = s.image.enables(unit.GetName()); err != nil {
			return about("unit "+unit.GetName(), err)
		}
		original.Enabled = original.Enabled || unit.GetName() == service.Daemon
		s.Ledger.Units[unit.GetName()] = original
	}
	return nil
}

// seedKernel leaves out what did not arrive, as where Ignition has no means to edit the boot loader. The plan adds that.
func (s *seeder) seedKernel(ctx context.Context) error {
	if len(s.spec.GetKernelArguments()) == 0 {
		return nil
	}
	booted, err := s.Boot.Arguments(ctx)
	s.Ledger.Kernel.Added = slices.DeleteFunc(slices.Clone(s.spec.GetKernelArguments()), func(argument string) bool {
		return !slices.Contains(booted, argument)
	})
	if s.LoaderName == "grub" { // They are in the machine's own settings, whoever put them there.
		s.Ledger.Kernel.Displaced = s.Ledger.Kernel.Added
	}
	return about("reading the kernel's arguments", err)
}

// contents returns a regular file's, and none for anything else.
func (m Machine) contents(name string) ([]byte, error) {
	if info, err := m.Files.Stat(name); err != nil || info.Kind != host.File {
		return nil, err
	}
	file, err := m.Files.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(file)
}

func within(p, dir string) bool { return p == dir || strings.HasPrefix(p, dir+"/") }
