package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/guard"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/linux"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/systemd"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/revoked"
	"github.com/lockstep-fleet/lockstep/internal/disk"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/service"
)

const (
	// enrolWithin is how long Install tries to reach a server.
	enrolWithin = 20 * time.Second
	ownUnit     = disruption.UnitDir + "/" + service.Daemon
)

// Install joins this machine to a fleet, and has systemd run the calling program as its daemon, now and at every boot.
// If Check finds the machine unmanageable, it spends no token and changes nothing. If it cannot join, it installs nothing.
// On a machine that has joined, it upgrades the daemon. It returns the node's name.
func Install(ctx context.Context, cfg Config) (name string, err error) {
	d, units := newDaemon(cfg), systemd.Manager{}
	if cfg.Sandbox {
		return "", errors.New("a sandbox has no systemd to install into; use `lockstep-node run`")
	}
	if err := d.settleRoot(); err != nil {
		return "", err
	}
	found, err := Check(ctx, cfg)
	if err == nil {
		err = Manageable(found)
	}
	if err == nil {
		err = d.settle()
	}
	if err != nil {
		return "", err
	}
	var program string
	d.trialServers = true
	err = d.whileStopped(ctx, func() error {
		joining, cancel := context.WithTimeout(ctx, enrolWithin)
		defer cancel()
		_, fresh := ReadStatus(d.Root)
		id, err := d.enrol(joining, host.Host{})
		if err == nil && fresh == nil {
			// An upgrade need not wait for a server, but a wrong address must not replace a good one.
			if err = id.confirm(joining); status.Code(err) == codes.Unavailable && len(d.Servers) == 0 {
				d.Logger.Warn("no server answers; upgrading all the same", "error", err)
				err = nil
			}
		}
		if err == nil {
			name = id.Name
			program, err = settleProgram(ctx)
		}
		return err
	})
	if err != nil {
		return "", err
	}
	command := []string{program, "run"}
	if cfg.HooksDir != "" {
		command = append(command, "--hooks-dir", d.HooksDir)
	}
	// A unit that is there is a package's, a config's or the user's, and stays unless there is something new to put in it.
	state, err := units.FileState(ctx, service.Daemon)
	if err == nil && (state == "" || strings.HasPrefix(state, "masked") || cfg.HooksDir != "") {
		err = errors.Join(disk.Write(ownUnit, []byte(service.Unit(command...)), 0o644), tool.Relabel(ctx, ownUnit))
	}
	for _, step := range []func(context.Context, string) error{
		units.Enable, func(ctx context.Context, _ string) error { return units.DaemonReload(ctx) }, units.Restart,
	} {
		if err == nil {
			err = step(ctx, service.Daemon)
		}
	}
	if _, failed := errors.AsType[host.UnitError](err); failed { // With no daemon, `lockstep node logs` has no one to ask.
		return "", fmt.Errorf("%w; `journalctl -u %s` says why", err, service.Daemon)
	} else if err != nil {
		return "", err
	}
	pid, err := units.MainPID(ctx, service.Daemon)
	running, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)) // One that has ended already runs nothing.
	if installed, _ := filepath.EvalSymlinks(program); err == nil && running != "" && running != installed {
		err = fmt.Errorf("%s runs %s, and not %s; upgrade that one, or change the unit", service.Daemon, running, program)
	}
	return name, err
}

// settleProgram returns where the daemon is to be run from, and copies it there unless it is in a directory for programs.
func settleProgram(ctx context.Context) (string, error) {
	path, inPlace, err := linux.Program()
	if err != nil || inPlace {
		return path, err
	}
	program, err := os.ReadFile("/proc/self/exe")
	if err == nil {
		err = os.MkdirAll(filepath.Dir(path), 0o755)
	}
	if err == nil {
		err = disk.Write(path, program, 0o755)
	}
	if err != nil {
		return "", fmt.Errorf("copying the daemon: %w", err)
	}
	return path, tool.Relabel(ctx, path)
}

// whileStopped does work with the daemon's lock. A daemon that systemd runs is stopped for it, and started if it fails.
func (d *daemon) whileStopped(ctx context.Context, work func() error) (err error) {
	units, active := systemd.Manager{}, false
	if !d.Sandbox {
		if active, err = units.Active(ctx, service.Daemon); err == nil && active {
			err = units.Stop(ctx, service.Daemon)
		}
	}
	var unlock func()
	if err == nil {
		unlock, err = d.lock()
	}
	if err == nil {
		err = work()
		unlock()
	}
	if err != nil && active {
		return errors.Join(err, units.Start(context.WithoutCancel(ctx), service.Daemon))
	}
	return err
}

// Leave takes a machine out of management, and returns the name that it had. Its files, units and accounts stay as they
// are. So does the record of what they were before, in case it joins again.
func Leave(ctx context.Context, cfg Config) (name string, err error) {
	d, units := newDaemon(cfg), systemd.Manager{}
	if _, err := ReadStatus(cfg.Root); err != nil {
		return "", err
	}
	if err := cmp.Or(d.settle(), d.checkAtRest()); err != nil {
		return "", err
	}
	err = d.whileStopped(ctx, func() error {
		id, err := loadIdentity(d.stateDir())
		if err := cmp.Or(err, d.checkAtRest()); err != nil {
			return err
		}
		if name = id.Name; !d.Sandbox {
			if err := uninstall(ctx, units); err != nil {
				return err
			}
		}
		j, err := d.openJournal(d.stateDir())
		if err == nil {
			err = j.Update(func(s *journal.State) {
				*s = journal.State{Format: journal.Format, Ledger: s.Ledger, Expansion: s.Expansion, Former: cmp.Or(s.Current, s.Former)}
			})
		}
		if err != nil {
			return err
		}
		return errors.Join(os.RemoveAll(id.ticketPath()), revoked.Forget(d.stateDir()), os.Remove(id.path), disk.SyncDir(d.stateDir()))
	})
	return name, err
}

func (d *daemon) checkAtRest() error {
	s, err := journal.Peek(d.stateDir())
	if a := s.Attempt; err == nil && (a.Phase > phase.Fetched || a.Drained || s.UndrainOwed) {
		return errors.New("an update is under way, and to leave now would leave it half done; wait for it, or have the running daemon undo it " +
			"with `lockstep node release`")
	}
	return err
}

func uninstall(ctx context.Context, units systemd.Manager) error {
	state, err := units.FileState(ctx, service.Daemon)
	if err == nil && state == "enabled" {
		err = units.Disable(ctx, service.Daemon)
	}
	if err == nil {
		err = guard.Guard{Systemd: units}.Remove(ctx)
	}
	if err == nil {
		err = os.Remove(ownUnit)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return units.DaemonReload(ctx)
}
