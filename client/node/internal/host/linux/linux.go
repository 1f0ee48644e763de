// Package linux puts together the real host: the machine that this process runs on, as root.
package linux

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/accounts"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/facts"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/grub"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/guard"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/image"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/journald"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/programs"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/systemd"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
	"github.com/lockstep-fleet/lockstep/internal/disk"
	"github.com/lockstep-fleet/lockstep/internal/service"
)

// Check says why this process cannot manage its machine.
func Check() error {
	const otherwise = "; to try Lockstep on a stand-in, pass --sandbox and --root DIR"
	if os.Geteuid() != 0 {
		return errors.New("only root can manage this machine" + otherwise)
	}
	if !systemd.Running() {
		return fmt.Errorf("%w%s", errNoSystemd, otherwise)
	}
	return nil
}

// Look returns all of the machine that takes no answer from systemd, which leaves out its Boot and its Daemon.
func Look(stateDir string) host.Host {
	files, units, loader := &host.Files{Root: "/", Owners: host.RealOwners{}}, systemd.Manager{}, grub.New("/")
	h := host.Host{
		Files: files, Systemd: units, Accounts: accounts.New(files, stateDir), Guard: guard.Guard{Systemd: units},
		Programs: programs.Real{}, Fallback: grub.Fallback(loader), Facts: new(facts.Machine).Read, Logs: journald.Read,
		Loader: loader, LoaderName: loader.Name(), Relabel: tool.Relabel, Unmanageable: errors.Join(lastingEtc(), selinuxTools()),
	}
	h.ListUsers = accounts.Directory(stateDir)
	if ostree := image.New("/", units); ostree != nil {
		h.Loader, h.LoaderName, h.OSName = ostree, "ostree", ostree.Name
	}
	h.Packages, h.NoPackages = packages.Open(stateDir)
	return h
}

// Open returns the machine, and changes nothing.
func Open(ctx context.Context, stateDir string) (host.Host, error) {
	h, units := Look(stateDir), systemd.Manager{}
	softReboots, err := units.SoftReboots(ctx)
	if err != nil {
		return host.Host{}, err
	}
	h.Boot = boot{units, softReboots}
	pid, err := units.MainPID(ctx, service.Daemon)
	if err == nil && int(pid) == os.Getpid() {
		h.Daemon = &host.Daemon{Unit: service.Daemon}
		h.Daemon.Executable, err = os.Executable()
	}
	return h, err
}

type boot struct {
	systemd.Manager
	// softReboots is read once, since this process does not outlive one.
	softReboots uint32
}

func (b boot) ID(context.Context) (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return host.BootID(strings.TrimSpace(string(id)), b.softReboots), err
}

func (boot) Arguments(context.Context) ([]string, error) {
	line, err := os.ReadFile("/proc/cmdline")
	return host.Lasting(host.SplitArguments(string(line))), err
}

func (boot) FIPS(context.Context) (bool, error) {
	on, err := disk.ReadText("/proc/sys/crypto/fips_enabled")
	return strings.TrimSpace(on) == "1", err
}
