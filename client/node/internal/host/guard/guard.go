// Package guard keeps the units that look after an update from outside the daemon.
//
// They run a spare copy of the daemon that armed them, since the update may break or replace the installed one. The
// copy is there only during an update, and without it the units do nothing.
package guard

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host/systemd"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
	"github.com/lockstep-fleet/lockstep/internal/disk"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/service"
)

const spare = "/var/lib/lockstep/spare/lockstep-node"

const header = `# Written by lockstep-node, which replaces it.
[Unit]
DefaultDependencies=no
IgnoreOnIsolate=yes
ConditionPathExists=` + spare + `
Conflicts=shutdown.target
Before=shutdown.target
`

// Units stop in the reverse of their order, so the early unit's ExecStop follows every ordinary service, and comes before
// ostree copies /etc to a new deployment. It cannot be before sysinit.target, which ostree's unit follows through its path unit.
var units = map[string]string{
	service.Early: header + `Description=Match Lockstep's files to the system that boots
RequiresMountsFor=/var/lib/lockstep
After=local-fs.target ostree-finalize-staged.service
Before=basic.target

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=-` + spare + ` guard boot
ExecStop=-` + spare + ` guard shutdown
TimeoutSec=10min

[Install]
WantedBy=sysinit.target
`,
	service.GuardTimer: header + `Description=Watch that lockstep-node sees its update through
After=local-fs.target

[Timer]
OnActiveSec=5
OnUnitInactiveSec=5
AccuracySec=1

[Install]
WantedBy=sysinit.target emergency.target
`,
	service.Guard: header + `Description=Roll an update back if lockstep-node does not run
After=` + service.Early + `
StartLimitIntervalSec=0

[Service]
Type=oneshot
ExecStart=` + spare + ` guard timer
LogLevelMax=notice
SyslogLevel=warning
`,
}

var started = []string{service.Early, service.GuardTimer}

// Guard implements host.Guard.
type Guard struct{ Systemd systemd.Manager }

// Arm returns once the units run, and will again after a power cut.
func (g Guard) Arm(ctx context.Context) error {
	if err := keepSpare(ctx); err != nil {
		return fmt.Errorf("keeping a spare daemon: %w", err)
	}
	stale := false
	for name, text := range units {
		path := filepath.Join(disruption.UnitDir, name)
		if old, _ := os.ReadFile(path); string(old) != text {
			if err := errors.Join(disk.Write(path, []byte(text), 0o644), tool.Relabel(ctx, path)); err != nil {
				return err
			}
			stale = true
		}
	}
	for _, name := range started {
		if state, err := g.Systemd.FileState(ctx, name); err != nil || state != "enabled" {
			if err := g.Systemd.Enable(ctx, name); err != nil {
				return fmt.Errorf("enabling %s: %w", name, err)
			}
			stale = true
		}
	}
	if stale {
		if err := g.Systemd.DaemonReload(ctx); err != nil {
			return err
		}
	}
	for _, name := range started {
		if err := g.Systemd.Start(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

func keepSpare(ctx context.Context) error {
	var volume unix.Statfs_t
	dir := filepath.Dir(spare)
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700), disk.SyncDir(filepath.Dir(dir)), unix.Statfs(dir, &volume)); err != nil {
		return err
	}
	if volume.Flags&unix.ST_NOEXEC != 0 { // A copy could not run, so the installed one must do.
		installed, err := os.Executable()
		if err != nil {
			return err
		}
		return errors.Join(os.Symlink(installed, spare), disk.SyncDir(dir))
	}
	program, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	err = errors.Join(disk.WriteFrom(spare, program, 0o700), program.Close())
	if err == nil && tool.SELinux() { // systemd may not run what has the label of /var/lib.
		_, err = tool.Run(ctx, "chcon", "--type=bin_t", spare)
	}
	return err
}

// Disarm implements host.Guard.
func (g Guard) Disarm(ctx context.Context) error {
	if _, err := os.Lstat(spare); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, name := range []string{service.GuardTimer, service.Guard, service.Early} {
		if err := g.Systemd.Stop(ctx, name); err != nil {
			return err
		}
	}
	return errors.Join(os.RemoveAll(filepath.Dir(spare)), g.Systemd.Remember(ctx))
}

// Confinement implements host.Guard.
func (Guard) Confinement() (lost []string) {
	for _, dir := range []string{"/etc", "/usr", "/var", "/boot", "/home", "/root"} {
		if unix.Access(dir, unix.W_OK) != nil && unix.Access("/proc/1/root"+dir, unix.W_OK) == nil {
			lost = append(lost, "write in "+dir)
		}
	}
	var systemds, own [2]unix.CapUserData
	if unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3, Pid: 1}, &systemds[0]) == nil &&
		unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &own[0]) == nil {
		const needed = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_SYS_ADMIN
		if systemds[0].Effective&^own[0].Effective&needed != 0 {
			lost = append(lost, "act as root")
		}
	}
	return lost
}

// Remove takes the units off the machine. The caller reloads systemd.
func (g Guard) Remove(ctx context.Context) error {
	err := g.Disarm(ctx)
	for name := range units {
		if path := filepath.Join(disruption.UnitDir, name); err == nil {
			if _, missing := os.Lstat(path); missing == nil {
				err = errors.Join(g.Systemd.Disable(ctx, name), os.Remove(path))
			}
		}
	}
	return err
}
