package image

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// bootc manages deployments with bootc, and with ostree where bootc has no command: to drop a staged deployment, and
// to set kernel arguments. `bootc switch` cannot lock, so the lock file is made first. ostree deletes that file when
// one staged deployment replaces another, so nothing here is staged over anything.
type bootc struct{ root string }

func newBootc(root string) manager { return bootc{root} }

func (b bootc) deployments(ctx context.Context) ([]deployment, error) {
	s, err := readBootcStatus(ctx)
	if err != nil {
		return nil, err
	}
	var all []deployment
	for _, e := range s.inOrder() {
		image, err := e.pinned(b.root)
		if err != nil {
			return nil, err
		}
		all = append(all, deployment{id: e.id(), Deployment: host.Deployment{Image: image}, booted: e == s.Booted, staged: e == s.Staged})
	}
	return all, nil
}

// switchTo returns the command line that stages want, or nil if that is the booted OS.
func (b bootc) switchTo(booted *bootcEntry, want *host.Deployment) ([]string, error) {
	switch {
	case booted.Incompatible:
		return nil, errors.New("rpm-ostree has changed this host's OS, so bootc cannot manage it")
	case want == nil:
		return nil, nil
	case len(want.Extensions) > 0:
		return nil, fmt.Errorf("bootc cannot add extensions (%s); build their packages into the OS image", strings.Join(want.Extensions, ", "))
	case want.KernelType != "":
		return nil, fmt.Errorf("bootc cannot switch to the %s kernel; build it into the OS image", want.KernelType)
	}
	if image, err := booted.pinned(b.root); err != nil || host.SameImage(image, want.Image) {
		return nil, err
	}
	name, _, err := splitPinned(want.Image)
	if err != nil {
		return nil, err
	}
	if !strings.Contains(name, "/") {
		return nil, fmt.Errorf("%s names an ostree commit, and bootc takes only container images", want.Image)
	}
	if booted.Image == nil {
		return nil, errors.New("this host did not boot from a container image, so it has no rule for their signatures; run `bootc switch` on it once")
	}
	switch check := booted.reference().check; check {
	case checkLeniently:
		return []string{"switch", "--quiet", host.WithoutTag(want.Image)}, nil
	case checkByPolicy:
		return []string{"switch", "--quiet", "--enforce-container-sigpolicy", host.WithoutTag(want.Image)}, nil
	default:
		return nil, errors.New("this host checks its images with an ostree remote's keys, which `bootc switch` would stop doing; " +
			"run `bootc switch --enforce-container-sigpolicy` on it once")
	}
}

// pull stages the image, locked, and drops the deployment, since bootc cannot only download. The image stays in the
// repository until bootc next stages another.
func (b bootc) pull(ctx context.Context, want host.Deployment) error {
	s, err := readBootcStatus(ctx)
	if err != nil {
		return err
	}
	command, err := b.switchTo(s.Booted, &want)
	if err != nil || command == nil {
		return err
	}
	if s.Staged != nil {
		if image, err := s.Staged.pinned(b.root); err != nil || host.SameImage(image, want.Image) {
			return err
		}
		// A pull that was cut short leaves the lock file. Without it, the deployment is someone else's to drop.
		if _, err := os.Stat(filepath.Join(b.root, lockFile)); err != nil {
			return errors.New("something else has staged an OS update; reboot into it, or drop it with `ostree admin undeploy 0`")
		}
		if err := b.discard(ctx); err != nil {
			return err
		}
	}
	err = b.runSwitch(ctx, command)
	return errors.Join(err, b.discard(ctx))
}

func (b bootc) runSwitch(ctx context.Context, command []string) error {
	if err := lockStaged(b.root); err != nil {
		return err
	}
	return b.run(ctx, command...)
}

// rebootRequest is a file that bootc writes after a switch or a rollback. Daemons such as kured then reboot, with no slot.
const rebootRequest = "run/reboot-required"

// run leaves a request for a reboot only if something other than bootc had made one.
func (b bootc) run(ctx context.Context, command ...string) error {
	if err := b.withdrawRebootRequest(); err != nil {
		return err
	}
	file := filepath.Join(b.root, rebootRequest)
	others, absent := os.ReadFile(file)
	_, err := tool.Run(ctx, "bootc", command...)
	if absent == nil {
		return errors.Join(err, os.WriteFile(file, others, 0o644))
	}
	return errors.Join(err, b.withdrawRebootRequest())
}

func (b bootc) withdrawRebootRequest() error {
	file := filepath.Join(b.root, rebootRequest)
	text, err := disk.ReadText(file)
	if err != nil || !strings.HasPrefix(text, "bootc:") {
		return err
	}
	return os.Remove(file)
}

func (b bootc) stage(ctx context.Context, want *host.Deployment, arguments []string) error {
	if err := b.discard(ctx); err != nil {
		return err
	}
	if err := b.build(ctx, want, arguments); err != nil {
		return errors.Join(err, b.discard(ctx))
	}
	return nil
}

func (b bootc) build(ctx context.Context, want *host.Deployment, arguments []string) error {
	s, err := readBootcStatus(ctx)
	if err != nil {
		return err
	}
	command, err := b.switchTo(s.Booted, want)
	if err != nil {
		return err
	}
	if command == nil {
		return b.redeploy(ctx, s.Booted, arguments)
	}
	if err := b.runSwitch(ctx, command); err != nil {
		return err
	}
	if s, err = readBootcStatus(ctx); err != nil {
		return err
	}
	if s.Staged == nil {
		return errors.New("bootc switch staged nothing")
	}
	if arguments == nil {
		return nil
	}
	if same, err := sameImageArguments(ctx, s.Booted.OSTree.Commit, s.Staged.OSTree.Commit); err != nil {
		return err
	} else if !same {
		return errMixedArguments
	}
	if err := b.discard(ctx); err != nil {
		return err
	}
	return b.redeploy(ctx, s.Staged, arguments)
}

// redeploy stages an entry's commit with ostree, under the origin that bootc gives it.
func (b bootc) redeploy(ctx context.Context, e *bootcEntry, arguments []string) error {
	var origin string
	if e.Image != nil {
		origin = "container-image-reference=" + e.reference().String()
	} else {
		refspec, err := e.refspec(b.root)
		if err != nil {
			return err
		}
		origin = "refspec=" + refspec
	}
	if err := lockStaged(b.root); err != nil {
		return err
	}
	file := filepath.Join(b.root, "run/ostree/lockstep-bootc.origin")
	if err := os.WriteFile(file, []byte("[origin]\n"+origin+"\n"), 0o600); err != nil {
		return err
	}
	command := []string{"admin", "deploy", "--stage", "--origin-file=" + file}
	if arguments != nil {
		command = append(append(command, "--karg-none"), flagEach("--karg-append=", arguments)...)
	}
	_, err := tool.Run(ctx, "ostree", append(command, e.OSTree.Commit)...)
	return errors.Join(err, os.Remove(file))
}

func (b bootc) unlock(ctx context.Context) error {
	if s, err := readBootcStatus(ctx); err != nil || s.Staged == nil {
		return err
	}
	return liftLocks(ctx, b.root)
}

func (b bootc) discard(ctx context.Context) error {
	s, err := readBootcStatus(ctx)
	if err != nil {
		return err
	}
	if s.Staged != nil {
		if _, err := tool.Run(ctx, "ostree", "admin", "undeploy", "0"); err != nil {
			return err
		}
	}
	return errors.Join(unlockStaged(b.root), b.withdrawRebootRequest())
}

// prefer looks before it acts, because `bootc rollback` swaps the booted and the rollback deployment each time.
func (b bootc) prefer(ctx context.Context, id string) error {
	s, err := readBootcStatus(ctx)
	if err != nil {
		return err
	}
	first, second := s.Booted, s.Rollback
	if s.RollbackQueued {
		first, second = second, first
	}
	switch {
	case first.id() == id:
		return nil
	case second == nil || second.id() != id:
		return fmt.Errorf("%w: %s is neither the booted nor the rollback deployment", errNoRollback, id)
	case s.Rollback.Image == nil:
		return fmt.Errorf("%w: bootc rolls back only to a container image", errNoRollback)
	}
	return b.run(ctx, "rollback")
}
