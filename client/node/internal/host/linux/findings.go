package linux

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/accounts"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/systemd"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/findings"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

var errNoSystemd = errors.New("systemd does not run this machine, so it cannot be managed")

// Findings asks each part of a machine what a plan would ask it, and changes nothing. It leaves out a part of which all is as usual.
func Findings(ctx context.Context, h host.Host) []*pb.Finding {
	var found []*pb.Finding
	note := func(part pb.HostPart, state pb.PartState, err error) {
		if err != nil {
			found = append(found, findings.New(part, state, err.Error()))
		}
	}
	if systemd.Running() {
		note(findings.Updaters, findings.Limited, otherUpdaters(ctx, h))
	} else {
		note(findings.Systemd, findings.Fatal, fmt.Errorf("%w; boot it with systemd", errNoSystemd))
		note(findings.Updaters, findings.Unused, errors.New("only systemd could tell"))
	}
	found = append(found, daemonFinding(h))
	note(findings.Etc, findings.Fatal, errors.Join(lastingEtc(), writable(disruption.UnitDir, "no unit can be installed; mount /etc for writing")))
	if h.OSName == "" {
		note(findings.Packages, findings.Limited, h.NoPackages)
	} else if !tool.Has(h.OSName) {
		note(findings.OS, findings.Limited, fmt.Errorf("%s is not on the PATH, so the OS cannot be changed; boot an image that has it", h.OSName))
	}
	note(findings.BootLoader, findings.Limited, h.Loader.Pull(ctx, host.System{Arguments: &host.Arguments{}}))
	if err := h.Loader.CanFallBack(ctx); err != nil {
		const consequence = "an update that needs a trial boot, as a new kernel does, is blocked unless the pool has rollout.bootFallback: Optional"
		note(findings.Fallback, findings.Limited, fmt.Errorf("%w; %s", err, consequence))
	}
	if tool.Has("sshd") {
		note(findings.SSHD, findings.Limited, accounts.CheckSSHD(ctx, h.Files))
	} else {
		note(findings.SSHD, findings.Unused, errors.New("not installed; keys go to ~/.ssh/authorized_keys"))
	}
	if err := selinuxTools(); err != nil {
		note(findings.SELinux, findings.Fatal, err)
	} else if tool.SELinux() {
		found = append(found, findings.New(findings.SELinux, findings.OK, "on"))
	}
	return found
}

func daemonFinding(h host.Host) *pb.Finding {
	if h.Daemon != nil {
		return findings.New(findings.Daemon, findings.OK, h.Daemon.Executable)
	}
	program, _, err := Program()
	if err := errors.Join(err, writable(host.StateDir, "the daemon can keep no journal; mount /var for writing")); err != nil {
		return findings.New(findings.Daemon, findings.Fatal, err.Error())
	}
	return findings.New(findings.Daemon, findings.OK, program)
}

// otherUpdaters names the programs that change the OS or its packages with no slot.
func otherUpdaters(ctx context.Context, h host.Host) error {
	var said []string
	ofOS, err := h.Loader.Updaters(ctx)
	for _, updater := range ofOS {
		said = append(said, fmt.Sprintf("%s updates the OS, which blocks a config that names one; run %s", updater.Unit, updater.Remedy))
	}
	if h.Packages != nil && err == nil {
		var ofPackages []host.Updater
		ofPackages, err = h.Packages.Updaters(ctx)
		for _, updater := range ofPackages {
			said = append(said, fmt.Sprintf("%s upgrades packages outside any rollout; run %s", updater.Unit, updater.Remedy))
		}
	}
	if err != nil {
		said = append(said, "cannot tell which are on: "+err.Error())
	}
	if len(said) == 0 {
		return nil
	}
	return errors.New(strings.Join(said, "; "))
}

// selinuxTools says why nothing that the daemon writes could get its label.
func selinuxTools() error {
	for _, needed := range []struct{ program, from string }{{"restorecon", "policycoreutils"}, {"chcon", "coreutils"}} {
		if tool.SELinux() && !tool.Has(needed.program) {
			return fmt.Errorf("SELinux is on, and without %s no file can get its label; install %s", needed.program, needed.from)
		}
	}
	return nil
}
