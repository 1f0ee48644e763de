package image

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
)

// rpmOSTree manages deployments with rpm-ostree. Each of its commands builds on the first deployment, booted or not,
// and so several in a row make one staged deployment.
type rpmOSTree struct{ root string }

func newRPMOSTree(root string) manager { return rpmOSTree{root} }

func (r rpmOSTree) deployments(ctx context.Context) ([]deployment, error) {
	s, err := readRPMStatus(ctx)
	if err != nil {
		return nil, err
	}
	var all []deployment
	for _, d := range s.Deployments {
		all = append(all, deployment{id: d.id(), Deployment: d.os(), booted: d.Booted, staged: d.Staged})
	}
	return all, nil
}

// rpmChange is what one transaction can do to a deployment.
type rpmChange struct {
	// target is empty if the image stays.
	target             string
	install, uninstall []string
	// bypassDriver is for Zincati, which runs until the node has its slot. A config that names the OS has switched it off.
	bypassDriver bool
}

// changeTo works out the image and the extensions, but not the kernel.
func (r rpmOSTree) changeTo(s rpmStatus, want host.Deployment) (c rpmChange, err error) {
	if err := checkPackages(want); err != nil {
		return c, err
	}
	if !host.SameImage(s.Deployments[0].os().Image, want.Image) {
		if c.target, err = s.Deployments[s.booted()].rebaseTarget(want.Image); err != nil {
			return c, err
		}
	}
	c.bypassDriver = s.Driver != nil && s.Driver.Unit == zincatiUnit
	c.install, c.uninstall, err = extensionChanges(r.root, s.Deployments[0], want.Extensions)
	return c, err
}

// command is nil if there is nothing to do.
func (c rpmChange) command() []string {
	uninstall := flagEach("--uninstall=", c.uninstall)
	switch {
	case c.target != "":
		rebase := []string{"rebase", "--experimental", c.target}
		if c.bypassDriver {
			rebase = append(rebase, "--bypass-driver")
		}
		return slices.Concat(rebase, flagEach("--install=", c.install), uninstall)
	case len(c.install) > 0:
		return slices.Concat([]string{"install", "--allow-inactive"}, c.install, uninstall)
	case len(c.uninstall) > 0:
		return append([]string{"uninstall"}, c.uninstall...)
	}
	return nil
}

// inImageAlready recognises a rebase that refuses a package of the old image's. Only install has --allow-inactive.
func inImageAlready(err error) bool {
	return err != nil && strings.Contains(err.Error(), "--allow-inactive")
}

func (r rpmOSTree) pull(ctx context.Context, want host.Deployment) error {
	s, err := idleRPMStatus(ctx)
	if err != nil {
		return err
	}
	c, err := r.changeTo(s, want)
	if err != nil {
		return err
	}
	// override cannot only download. Two kernels side by side resolve, and are refused only when they are deployed.
	from := s.Deployments[0]
	if had := kernelTypeIn(from.Packages); had != want.KernelType {
		c.install = append(c.install, notAmong(kernelPackages[want.KernelType], from.Packages)...)
		c.uninstall = append(c.uninstall, among(kernelPackages[had], from.Packages)...)
	}
	err = withRepository(ctx, r.root, want, func() error {
		if c.target == "" && len(c.install) == 0 {
			return nil
		}
		_, err := tool.Run(ctx, "rpm-ostree", append(c.command(), "--download-only")...)
		if inImageAlready(err) {
			c.install = nil
			_, err = tool.Run(ctx, "rpm-ostree", append(c.command(), "--download-only")...)
		}
		return err
	})
	return explainPull(err, s, want)
}

// explainPull adds what to do about the refusals that come from how the host is set up.
func explainPull(err error, s rpmStatus, want host.Deployment) error {
	switch {
	case err == nil:
		return nil
	case s.Driver != nil && strings.Contains(err.Error(), "--bypass-driver"):
		// Going round a driver that Lockstep does not know would leave it free to stage and boot an OS of its own choice.
		return fmt.Errorf("%s drives this host's OS updates; switch it off with `systemctl mask --now %s`", s.Driver.Name, s.Driver.Unit)
	case strings.Contains(err.Error(), "insecureAcceptAnything"):
		return fmt.Errorf("this host verifies its OS, so /etc/containers/policy.json must reject by default, and have a rule for the image: %w", err)
	case want.KernelType != "" && strings.Contains(err.Error(), kernelPackages[want.KernelType][0]):
		return fmt.Errorf("this host cannot have the %s kernel from its repositories or the extensions image: %w", want.KernelType, err)
	}
	return err
}

func (r rpmOSTree) stage(ctx context.Context, want *host.Deployment, arguments []string) error {
	// The transaction of a client that was killed may stage a deployment after the caller has looked.
	if err := r.discard(ctx); err != nil {
		return err
	}
	if err := r.build(ctx, want, arguments); err != nil {
		return errors.Join(err, r.discard(ctx))
	}
	if want != nil && needsExtensionsImage(*want) {
		_, _ = tool.Run(ctx, "podman", "rmi", want.ExtensionsImage) // This only frees space, and fails if the image is in use.
	}
	return nil
}

func (r rpmOSTree) build(ctx context.Context, want *host.Deployment, arguments []string) error {
	s, err := readRPMStatus(ctx)
	if err != nil {
		return err
	}
	// After the boot loader has fallen back, the first deployment is the one that failed.
	if booted := s.booted(); booted > 0 {
		if err := r.prefer(ctx, s.Deployments[booted].id()); err != nil {
			return err
		}
		if s, err = readRPMStatus(ctx); err != nil {
			return err
		}
	}
	if want != nil {
		if err := withRepository(ctx, r.root, *want, func() error { return r.stageOS(ctx, s, *want) }); err != nil {
			return err
		}
		if s, err = readRPMStatus(ctx); err != nil {
			return err
		}
	}
	return r.stageArguments(ctx, arguments, s.Deployments[0].Staged)
}

// stageOS does all that it can in one transaction, since each ends by pruning the downloads that it did not use.
func (r rpmOSTree) stageOS(ctx context.Context, s rpmStatus, want host.Deployment) error {
	c, err := r.changeTo(s, want)
	if err != nil {
		return err
	}
	from := s.Deployments[0]
	had := kernelTypeIn(from.Packages)
	if had == want.KernelType && c.command() == nil && needsExtensionsImage(want) {
		// Only the extensions image can differ. Asking for the packages anew takes them from it.
		c.install = among(slices.Concat(packagesOf(want.Extensions), kernelPackages[had]), from.Packages)
		c.uninstall = c.install
	}
	// This comes first, because the repositories for the new image need not have the old kernel.
	if had != want.KernelType && had != "" {
		kernel := flagEach("--uninstall=", among(kernelPackages[had], from.Packages))
		if err := r.stageStep(ctx, slices.Concat([]string{"override", "reset"}, among(defaultKernel, from.Removals), kernel)); err != nil {
			return err
		}
	}
	if err := r.stageChange(ctx, c); err != nil {
		return err
	}
	if had != want.KernelType && want.KernelType != "" {
		return r.stageKernel(ctx, want.KernelType)
	}
	return nil
}

func (r rpmOSTree) stageChange(ctx context.Context, c rpmChange) error {
	if c.command() == nil {
		return nil
	}
	err := r.stageStep(ctx, c.command())
	if c.target == "" || !inImageAlready(err) {
		return err
	}
	rebase := c
	rebase.install = nil
	if err := r.stageStep(ctx, rebase.command()); err != nil {
		return err
	}
	return r.stageStep(ctx, rpmChange{install: c.install}.command())
}

// stageKernel replaces the image's kernel. Images differ in how they split it, and override refuses an absent package.
func (r rpmOSTree) stageKernel(ctx context.Context, kernelType string) error {
	s, err := readRPMStatus(ctx)
	if err != nil {
		return err
	}
	from := s.Deployments[0]
	base, err := from.basePackages(ctx)
	if err != nil {
		return err
	}
	remove := notAmong(among(defaultKernel, base), from.Removals)
	if len(remove) == 0 {
		return fmt.Errorf("the OS image has no default kernel for the %s kernel to replace; drop kernelType", kernelType)
	}
	install := flagEach("--install=", notAmong(kernelPackages[kernelType], from.Packages))
	return r.stageStep(ctx, slices.Concat([]string{"override", "remove"}, remove, install))
}

// stageStep runs a command that stages a deployment, or replaces the staged one.
func (r rpmOSTree) stageStep(ctx context.Context, command []string) error {
	_, err := tool.Run(ctx, "rpm-ostree", append(command, "--lock-finalization")...)
	// An rpm-ostree from before May 2024 locks with the file alone, which ostree deletes with the replaced deployment.
	return errors.Join(err, lockStaged(r.root))
}

// unlock goes through ostree, because `rpm-ostree finalize-deployment` reboots.
func (r rpmOSTree) unlock(ctx context.Context) error {
	if s, err := idleRPMStatus(ctx); err != nil || !s.Deployments[0].Staged {
		return err
	}
	return liftLocks(ctx, r.root)
}

func (r rpmOSTree) discard(ctx context.Context) error {
	s, err := idleRPMStatus(ctx)
	if err != nil {
		return err
	}
	// With nothing staged, cleanup would take a deployment that is queued to roll back to, and what was pulled.
	if s.Deployments[0].Staged {
		if _, err := tool.Run(ctx, "rpm-ostree", "cleanup", "--pending"); err != nil {
			return err
		}
	}
	return errors.Join(unlockStaged(r.root), removeRepository(r.root))
}

// prefer uses `rpm-ostree rollback` only where that does what is asked. It puts first the deployment after the booted
// one, or the booted one if that is last.
func (r rpmOSTree) prefer(ctx context.Context, id string) error {
	s, err := idleRPMStatus(ctx)
	if err != nil {
		return err
	}
	index := slices.IndexFunc(s.Deployments, func(d rpmDeployment) bool { return d.id() == id })
	switch index {
	case -1:
		return fmt.Errorf("%w: there is no deployment %s", errNoRollback, id)
	case 0:
		return nil
	case min(s.booted()+1, len(s.Deployments)-1):
		_, err = tool.Run(ctx, "rpm-ostree", "rollback")
		return err
	}
	if recent, err := recentOSTree(ctx); err != nil {
		return err
	} else if !recent {
		return fmt.Errorf("%w: %s is not the one that rpm-ostree rolls back to", errNoRollback, id)
	}
	if _, err := tool.Run(ctx, "ostree", "admin", "set-default", strconv.Itoa(index)); err != nil {
		return err
	}
	// rpm-ostreed learns of a change by another program only a little later.
	_, err = tool.Run(ctx, "rpm-ostree", "reload")
	return err
}
