package resource_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/desired"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

var errOnLVM = errors.New("/boot is on LVM")

type loaderWithNoFallback struct{ host.Loader }

func (loaderWithNoFallback) CanFallBack(context.Context) error { return errOnLVM }

type noFallback struct{ host.Fallback }

func (noFallback) Possible(context.Context) error { return errOnLVM }

type fallbackThroughUserCfg struct{ host.Fallback }

func (fallbackThroughUserCfg) Script() string { return "/boot/grub2/user.cfg" }

func TestWithNoFallbackANewSystemNeedsThePoolsWord(t *testing.T) {
	for name, c := range map[string]struct {
		spec *pb.MachineSpec
		// byPatch says whether --allow-irreversible lets it through.
		byPatch bool
	}{
		"an OS":     {spec: &pb.MachineSpec{OsImage: "fleet@sha256:" + strings.Repeat("a", 64)}},
		"arguments": {spec: &pb.MachineSpec{KernelArguments: []string{"nosmt"}}},
		"a kernel":  {byPatch: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.file(mirrorFile, "linux 1 file=/boot/vmlinuz-1\n")
			if c.spec == nil {
				c.spec = r.render(native("packages: [linux]"))
			}
			r.Loader, r.Fallback = loaderWithNoFallback{r.Loader}, noFallback{r.Fallback}
			want, options := desired.Of(c.spec), r.options()
			_, err := r.Plan(t.Context(), r.ledger, want, options)
			if !errors.Is(err, errOnLVM) || !strings.Contains(err.Error(), "rollout.bootFallback: Optional") {
				t.Fatalf("by default, the plan says %v", err)
			}

			options.Patch = &pb.Patch{Id: "1", AllowIrreversible: true}
			if _, err := r.Plan(t.Context(), r.ledger, want, options); (err == nil) != c.byPatch {
				t.Errorf("with --allow-irreversible, the plan says %v", err)
			}

			options.Patch, options.FallbackOptional = nil, true
			p, err := r.Plan(t.Context(), r.ledger, want, options)
			r.must(err)
			p = stored(r, p)
			if s, changes := p.System(); changes && !s.NoFallback {
				t.Errorf("the boot loader is asked for a trial of %+v", s)
			}
			r.must(r.PrepareBoot(t.Context(), p.Reverse()))
		})
	}
}

func TestWithNoFallbackOtherUpdatesGoOn(t *testing.T) {
	r := newRig(t)
	r.Loader, r.Fallback = loaderWithNoFallback{r.Loader}, noFallback{r.Fallback}
	r.take(files(file("/etc/a", "a")))
}

func TestATrialsScriptIsNotOverwrittenByItsOwnUpdate(t *testing.T) {
	r := newRig(t)
	r.Fallback = fallbackThroughUserCfg{r.Fallback}
	password := files(file("/boot/grub2/user.cfg", "x"))
	r.blocked(password+", kernelArguments: {shouldExist: [nosmt]}", "in an update of its own")
	r.take(password)
}
