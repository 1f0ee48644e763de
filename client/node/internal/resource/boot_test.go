package resource_test

import (
	"context"
	"errors"
	"os"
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

// failingFlush notes what a file held at each flush.
type failingFlush struct {
	host.Fallback
	file string
	seen *[]string
}

func (f failingFlush) Flush(context.Context) error {
	text, _ := os.ReadFile(f.file)
	*f.seen = append(*f.seen, string(text))
	return errOnLVM
}

func TestAConfigsFilesUnderBootAreFlushed(t *testing.T) {
	r, seen := newRig(t), []string{}
	r.file("/boot/grub2/user.cfg", "old")
	r.Fallback = failingFlush{r.Fallback, r.root + "/boot/grub2/user.cfg", &seen}
	r.take(files(file("/etc/a", "a")))
	p, err := r.plan(files(file("/boot/grub2/user.cfg", "new")))
	r.must(err)
	if err := r.Apply(t.Context(), p); !errors.Is(err, errOnLVM) {
		t.Errorf("the update says %v", err)
	}
	r.must(r.Apply(t.Context(), p.Reverse()))
	if got := strings.Join(seen, " "); got != "new old" {
		t.Errorf("the flushes saw %q", got)
	}
}

type pullingLoader struct {
	host.Loader
	files *host.PlannedFiles
}

func (l pullingLoader) Pull(_ context.Context, s host.System) error {
	*l.files = s.Files
	return nil
}

func TestAPullSeesTheFilesAsTheUpdateLeavesThem(t *testing.T) {
	r := newRig(t)
	var planned host.PlannedFiles
	r.Loader = pullingLoader{r.Loader, &planned}
	r.file("/etc/d/own", "own")
	r.take(files(file("/etc/d/gone", "gone"), file("/etc/d/changed", "old")))
	p, err := r.plan(`kernelArguments: {shouldExist: [nosmt]}, storage: {
		files: [` + file("/etc/d/changed", "new") + `, ` + file("/etc/e/added", "added") + `],
		links: [{path: /etc/d/soft, target: ../e/added}, {path: /etc/d/hard, target: /etc/e/added, hard: true}]}`)
	r.must(err)
	r.must(r.Pull(t.Context(), p))
	var got []string
	for _, dir := range []string{"/etc/d", "/etc/e"} {
		names, err := planned.List(t.Context(), dir)
		r.must(err)
		for _, name := range names {
			if text, err := planned.Read(t.Context(), dir+"/"+name); !errors.Is(err, os.ErrNotExist) {
				r.must(err)
				got = append(got, name+"="+string(text))
			}
		}
	}
	if got := strings.Join(got, " "); got != "changed=new hard=added own=own soft=added added=added" {
		t.Errorf("the files are %s", got)
	}
}
