package resource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// boot is the OS and the kernel's arguments. It is applied by a reboot, through the functions at the end of this file.
type boot struct{}

// The names under which its parts are priced.
const (
	pricedOS     = "the OS"
	pricedKernel = "kernel arguments"
)

func (boot) plan(ctx context.Context, p *planner) error {
	if err := p.planOS(ctx); err != nil {
		return err
	}
	return p.planKernel(ctx)
}

func (boot) vet(ctx context.Context, p *planner) error {
	if err := p.vetFallback(ctx); err != nil || p.Kernel == nil {
		return err
	}
	return storable("the kernel's command line", p.Kernel.Before...)
}

// acceptNoFallback ends the message of a node that is blocked for want of a fallback.
const acceptNoFallback = "set rollout.bootFallback: Optional in its pool, if someone can reach its console when it does not boot"

// vetFallback keeps a machine from a system that it could not come back from. A rollback is not planned, and so never gets here.
func (p *planner) vetFallback(ctx context.Context) error {
	// With no boot loader at all, Pull says what is missing. A kernel's package has been judged with the other packages.
	if (p.OS != nil || p.Kernel != nil) && p.LoaderName != "" {
		err := p.Loader.CanFallBack(ctx)
		if err != nil && !p.FallbackOptional {
			return fmt.Errorf("a new OS or new kernel arguments could not be tried safely: %w; or %s", err, acceptNoFallback)
		}
		if p.NoFallback = err != nil; p.NoFallback {
			p.note("it has no fallback if the boot fails")
		}
	}
	if _, changes := p.System(); changes && !p.NoFallback {
		if script := p.Fallback.Script(); p.changes(script) {
			return fmt.Errorf("the config changes %s, which is where GRUB is told of this update's trial boot; "+
				"change that file in an update of its own", script)
		}
	}
	return nil
}

func (boot) summarize(_ context.Context, p *planner) (lines []line) {
	if p.OS != nil {
		lines = append(lines, line{disruption.Change{Kind: disruption.Other, Name: pricedOS}, []*pb.NodeChange{imageSummary(*p.OS)}})
	}
	if p.Kernel != nil {
		lines = append(lines, line{disruption.Change{Kind: disruption.Other, Name: pricedKernel}, p.Kernel.summary()})
	}
	return lines
}

func (boot) apply(context.Context, Machine, *Plan) []func() error { return nil }
func (boot) check(context.Context, Machine, *Plan) error          { return nil }

func (boot) reverse(p, back *Plan) {
	if p.Kernel != nil {
		back.Kernel = &KernelChange{p.Kernel.reversed(), p.Kernel.Own.reversed()}
	}
	if p.OS != nil {
		back.OS = new(p.OS.reversed())
	}
}

func imageSummary(s Swap[host.Deployment]) *pb.NodeChange {
	out := &pb.NodeChange{
		Subject: pb.NodeChangeSubject_NODE_CHANGE_SUBJECT_IMAGE, Name: s.After.String(), Effect: changed,
		Detail: "from " + cmp.Or(s.Before.String(), "the one that it came with"),
	}
	if !host.SameImage(s.Before.Image, s.After.Image) {
		out.Aspects = append(out.Aspects, "image")
	}
	if s.Before.ExtensionsImage != s.After.ExtensionsImage || !slices.Equal(s.Before.Extensions, s.After.Extensions) {
		out.Aspects = append(out.Aspects, "extensions")
	}
	if s.Before.KernelType != s.After.KernelType {
		out.Aspects = append(out.Aspects, "kernelType")
	}
	return out
}

func (p *planner) planOS(ctx context.Context) error {
	if p.want.Spec.GetFips() {
		if on, err := p.Boot.FIPS(ctx); err != nil {
			return err
		} else if !on {
			return errors.New("the config asks for FIPS mode, which a machine gets only when it is installed; reinstall it, or drop fips from the config")
		}
	}
	named := host.Deployment{Image: p.want.Spec.GetOsImage(), Extensions: p.want.Spec.GetExtensions(), KernelType: p.want.Spec.GetKernelType()}
	if len(named.Extensions) > 0 || named.KernelType != "" { // Otherwise nothing comes from it.
		named.ExtensionsImage = p.want.Spec.GetExtensionsImage()
	}
	if named.Equal(host.Deployment{}) && p.old.OS == nil {
		return nil
	}
	booted, err := p.Loader.Booted(ctx)
	if err != nil {
		return err
	}
	want := booted
	if p.old.OS != nil {
		want = *p.old.OS
	}
	if original := want; !named.Equal(host.Deployment{}) {
		p.Ledger.OS = &original
	}
	for field, value := range map[*string]string{&want.Image: named.Image, &want.ExtensionsImage: named.ExtensionsImage, &want.KernelType: named.KernelType} {
		if value != "" {
			*field = value
		}
	}
	want.Extensions = slices.Compact(slices.Sorted(slices.Values(slices.Concat(want.Extensions, named.Extensions))))
	if !want.Equal(booted) {
		p.OS = &Swap[host.Deployment]{booted, want}
	}
	return p.checkUpdaters(ctx)
}

// checkUpdaters refuses to share the OS with a program that would change it, and reboot, with no slot.
func (p *planner) checkUpdaters(ctx context.Context) error {
	updaters, err := p.Loader.Updaters(ctx)
	for _, updater := range updaters {
		if !p.want.Units[updater.Unit].GetMask() {
			return fmt.Errorf("the config names the OS, and %s updates it too; give that unit `mask: true` in the config, or run %s", updater.Unit, updater.Remedy)
		}
	}
	return err
}

// System returns what the plan changes of what the machine boots, and whether that is anything.
func (p *Plan) System() (s host.System, changes bool) {
	if p.OS != nil {
		s.OS = &p.OS.After
	}
	if p.Kernel != nil {
		own := p.Kernel.Own.After
		s.Arguments = &host.Arguments{From: p.Kernel.Before, To: p.Kernel.After, Added: own.Added, Displaced: own.Displaced}
	}
	s.Kernel = p.Packages != nil && p.Packages.Kernel
	changes = s != host.System{}
	s.NoFallback = p.NoFallback
	return s, changes
}

func (p *Plan) withSystem(ctx context.Context, doing string, do func(context.Context, host.System) error) error {
	if s, changes := p.System(); changes {
		return about(doing, do(ctx, s))
	}
	return nil
}

// Pull downloads the plan's OS, or says why the machine cannot boot what the plan wants.
func (m Machine) Pull(ctx context.Context, p *Plan) error {
	return p.withSystem(ctx, "it cannot boot what the config names", func(ctx context.Context, s host.System) error {
		s.Files = plannedFiles{m, p}
		return m.Loader.Pull(ctx, s)
	})
}

// flushBoot makes the plan's own files under /boot readable for the boot loader. A failure must not hold up a rollback.
func (m Machine) flushBoot(ctx context.Context, p *Plan) error {
	if !slices.ContainsFunc(p.Paths, func(c PathChange) bool { return host.Within(c.Path, "/boot") }) {
		return nil
	}
	if err := m.Fallback.Flush(ctx); !p.undo {
		return err
	}
	return nil
}

// Stage prepares the plan's system, so that a reboot still ignores it.
func (m Machine) Stage(ctx context.Context, p *Plan) error {
	return p.withSystem(ctx, "staging", m.Loader.Stage)
}

// Discard undoes Stage.
func (m Machine) Discard(ctx context.Context, p *Plan) error {
	return p.withSystem(ctx, "dropping what was staged", func(ctx context.Context, _ host.System) error { return m.Loader.Discard(ctx) })
}

// PrepareBoot makes the next boot the plan's.
func (m Machine) PrepareBoot(ctx context.Context, p *Plan) error {
	if p.undo {
		return p.withSystem(ctx, "going back to the old boot entry", m.withoutFallback(m.Loader.Revert))
	}
	return p.withSystem(ctx, "preparing the next boot", m.Loader.Try)
}

// KeepBoot makes the plan's system, which runs, that of every boot.
func (m Machine) KeepBoot(ctx context.Context, p *Plan) error {
	return p.withSystem(ctx, "keeping the new boot entry", m.withoutFallback(m.Loader.Keep))
}

// withoutFallback drops the copy of the old kernel, once the boot loader's own entries are right.
func (m Machine) withoutFallback(settle func(context.Context, host.System) error) func(context.Context, host.System) error {
	return func(ctx context.Context, s host.System) error {
		if err := settle(ctx, s); err != nil || !s.Kernel {
			return err
		}
		return m.Fallback.Release(ctx)
	}
}

// ErrOtherSystem is the kind of error that CheckBoot returns when it could tell what runs.
var ErrOtherSystem = errors.New("it booted")

// CheckOS says how the running OS differs from the plan's.
func (m Machine) CheckOS(ctx context.Context, p *Plan) error {
	if p.OS == nil {
		return nil
	}
	if booted, err := m.Loader.Booted(ctx); err != nil || !booted.Equal(p.OS.After) {
		return cmp.Or(err, fmt.Errorf("%w the OS %v, not %v", ErrOtherSystem, booted, p.OS.After))
	}
	return nil
}

// CheckBoot says how the running kernel and OS differ from the plan's.
func (m Machine) CheckBoot(ctx context.Context, p *Plan) error {
	s, _ := p.System()
	if s.Kernel && !p.undo {
		if old, err := m.Fallback.Booted(ctx); err != nil || old {
			return cmp.Or(err, fmt.Errorf("%w the old kernel, not the new one", ErrOtherSystem))
		}
	}
	if err := m.CheckOS(ctx, p); err != nil || s.Arguments == nil {
		return err
	}
	booted, err := m.Boot.Arguments(ctx)
	if err != nil || s.Arguments.MadeIn(booted) {
		return err
	}
	// The rest of a command line can hold secrets.
	missing := without(without(p.Kernel.After, p.Kernel.Before), without(booted, p.Kernel.Before))
	for i := range missing {
		missing[i] = host.ArgumentKey(missing[i])
	}
	if len(missing) == 0 {
		return fmt.Errorf("%w with other kernel arguments than the planned ones", ErrOtherSystem)
	}
	return fmt.Errorf("%w with other kernel arguments than the planned ones (missing: %q)", ErrOtherSystem, strings.Join(missing, " "))
}
