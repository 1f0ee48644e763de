package node

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/lockstep-fleet/lockstep/client/node/internal/blank"
	"github.com/lockstep-fleet/lockstep/client/node/internal/hooks"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/linux"
	"github.com/lockstep-fleet/lockstep/client/node/internal/inspect"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/link"
	"github.com/lockstep-fleet/lockstep/client/node/internal/progress"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/client/node/internal/revoked"
	"github.com/lockstep-fleet/lockstep/client/node/internal/sandbox"
	"github.com/lockstep-fleet/lockstep/client/node/internal/stock"
	"github.com/lockstep-fleet/lockstep/client/node/internal/update"
	"github.com/lockstep-fleet/lockstep/client/node/internal/workspace"
	"github.com/lockstep-fleet/lockstep/internal/backoff"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

const stateDir = "var/lib/lockstep"

// daemon is what outlasts a sandbox's reboot: its settings, and the means to open the host and the journal.
type daemon struct {
	Config
	openHost    func(ctx context.Context, root string) (host.Host, error)
	openJournal func(dir string) (*journal.Journal, error)
	followKeys  func(*revoked.Filter, context.Context, *link.Link)
	// trialServers means that new addresses are kept only once they have answered.
	trialServers bool
}

// Run manages a machine until ctx ends, and then returns nil promptly, in whatever phase it is. The next Run carries on.
// An error is one that trying again will not mend, such as a token that was revoked.
func Run(ctx context.Context, cfg Config) error { return newDaemon(cfg).run(ctx) }

func newDaemon(cfg Config) *daemon {
	d := &daemon{Config: cfg, openJournal: journal.Open, followKeys: (*revoked.Filter).Follow}
	d.openHost = func(ctx context.Context, root string) (host.Host, error) {
		if cfg.Sandbox {
			return sandbox.Open(root)
		}
		return linux.Open(ctx, d.stateDir())
	}
	return d
}

func (d *daemon) lock() (unlock func(), err error) {
	unlock, err = disk.Lock(filepath.Join(d.stateDir(), "lock"))
	switch {
	case !errors.Is(err, disk.ErrLocked):
		return unlock, err
	case d.Sandbox:
		return nil, fmt.Errorf("another lockstep-node is already running on %s; stop it first, or give this one a --root of its own", d.Root)
	}
	return nil, errors.New("another lockstep-node is already running on this machine; stop it first")
}

func (d *daemon) run(ctx context.Context) error {
	if err := d.settle(); err != nil {
		return err
	}
	unlock, err := d.lock()
	if err != nil {
		return err
	}
	defer unlock()
	if d.Sandbox {
		d.Logger = sandbox.Logger(d.Root, d.Logger)
	}
	for {
		err := d.boot(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if errors.Is(err, errHostChanged) {
			d.Logger.Info("starting afresh", "reason", err)
			continue
		}
		if !errors.Is(err, host.ErrRebooted) {
			return err
		}
		if !backoff.Sleep(ctx, d.SandboxRebootTime) {
			return nil
		}
	}
}

// settle checks the settings, fills in the defaults, and makes the state directory.
func (d *daemon) settle() (err error) {
	if d.Logger == nil {
		d.Logger = slog.New(slog.DiscardHandler)
	}
	if err := d.settleRoot(); err != nil {
		return err
	}
	if d.HooksDir != "" {
		if info, err := os.Stat(d.HooksDir); err != nil || !info.IsDir() {
			d.Logger.Warn("the hooks directory is not there, so no hook runs until it is", "path", d.HooksDir)
		}
	}
	if d.HooksDir, err = filepath.Abs(cmp.Or(d.HooksDir, filepath.Join(d.Root, "etc/lockstep/hooks"))); err != nil {
		return err
	}
	if err = os.MkdirAll(filepath.Dir(d.stateDir()), 0o755); err == nil {
		err = os.MkdirAll(d.stateDir(), 0o700)
	}
	if err != nil {
		return fmt.Errorf("making the state directory: %w", err)
	}
	return disk.SyncDir(filepath.Dir(d.stateDir()))
}

func (d *daemon) settleRoot() (err error) {
	if !d.Sandbox {
		if d.Root = cmp.Or(d.Root, "/"); d.Root != "/" {
			return errors.New("--root is for a stand-in, and goes with --sandbox; to manage this machine, leave it out")
		}
		return linux.Check()
	}
	if d.Root == "" {
		return errors.New("--sandbox needs --root DIR, a directory that stands for the machine")
	}
	if d.Root, err = filepath.Abs(d.Root); err != nil {
		return err
	}
	root, err := os.Stat(d.Root)
	if slash, _ := os.Stat("/"); err == nil && os.SameFile(root, slash) {
		return errors.New("the sandbox's --root must not be this machine's own /; give it a directory of its own")
	}
	return nil
}

func (d *daemon) stateDir() string { return filepath.Join(d.Root, stateDir) }

// boot is the daemon's life in one boot of the machine.
func (d *daemon) boot(ctx context.Context) error {
	machine, err := d.openHost(ctx, d.Root)
	if err != nil {
		return err
	}
	j, err := d.openJournal(d.stateDir())
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop(nil)
	s, _ := j.Read()
	if err := update.Confined(s.Attempt, machine.Guard.Confinement()); err != nil {
		return err
	}
	machine.Files.Stop = ctx.Done()
	keys := revoked.Open(machine, d.stateDir(), d.Logger)
	running.Go(func() { keys.Watch(ctx) })
	running.Go(func() { keys.WatchDirectory(ctx) })
	running.Go(func() { watch(ctx, j) })
	joined := progress.Awaiting(ctx)
	self, err := d.enrol(ctx, machine)
	joined()
	if err != nil {
		return err
	}
	if d.Sandbox {
		machine.Facts = sandbox.Facts(machine.Files, self.Name)
	}
	contact, err := announce(d.stateDir())
	if err != nil {
		return err
	}
	running.Go(func() { <-ctx.Done(); contact.close() })
	line := link.New(j, contact.noting(self.open), d.Logger.With("node", self.Name))
	line.Facts = machine.Facts
	u, space, packages := d.updater(ctx, machine, j, line, keys, self.Name)
	defer space.Close()
	u.ReadsLogs = true
	self.process, self.keys = u.Process, keys.Report
	// On a real host the early unit has seen to this, unless it could not run. It comes before any word to the server.
	if err = u.AtBoot(ctx); err != nil && !errors.Is(err, host.ErrRebooted) && ctx.Err() == nil {
		u.Log.Error("cannot match the files to the system that booted", "error", err)
	}
	if errors.Is(err, host.ErrRebooted) {
		return err
	}
	checks := newChecker(ctx, machine, u.Secrets, d.Sandbox)
	self.capabilities = checks.latest.Load
	if !d.Sandbox {
		running.Go(func() { stop(checks.follow(ctx, j, d.stateDir(), line.Redial)) })
	}
	running.Go(func() { line.Run(ctx) })
	running.Go(func() { line.FollowCA(ctx, self.renew) })
	running.Go(func() { d.followKeys(keys, ctx, line) })
	running.Go(func() { inspect.New(space, line).Run(ctx) })
	if packages != nil {
		running.Go(func() { packages.Run(ctx) })
	}
	if err = u.Run(ctx); errors.Is(err, host.ErrRebooted) {
		if err := u.AtShutdown(ctx); err != nil && ctx.Err() == nil {
			u.Log.Error("cannot switch the files at shutdown", "error", err)
		}
	}
	return cmp.Or(err, context.Cause(ctx))
}

// updater also returns its workspace, and what tells the server of the machine's packages, or nil if it has no package manager.
func (d *daemon) updater(
	ctx context.Context, machine host.Host, j *journal.Journal, line *link.Link, keys *revoked.Filter, name string,
) (*update.Updater, *workspace.Disk, *stock.Keeper) {
	secrets := &blank.Secrets{}
	log := secrets.Logger(d.Logger)
	if name != "" {
		log = log.With("node", name)
	}
	changing, random := resource.Machine{Host: machine, Blobs: j.Blobs}, func() string { return strings.ToLower(rand.Text()) }
	space := &workspace.Disk{Machine: changing, Journal: j, Fetch: line.Fetch, FetchSecret: line.FetchSecret, Secrets: secrets, Log: log}
	space.FetchKeys = func(ctx context.Context) error { return keys.CatchUp(ctx, line) }
	space.RecallSecrets(ctx)
	var packages *stock.Keeper
	if machine.Packages != nil {
		packages = &stock.Keeper{Machine: changing, Journal: j, Link: line, Ledger: space.Ledger, Secrets: secrets, Log: log}
		space.Publish = packages.Publish
	}
	return &update.Updater{
		Machine: changing, Journal: j, Link: line, Clock: update.RealClock{}, NewID: random, Process: random(), Log: log,
		Workspace: space, Secrets: secrets, Name: name,
		Hooks: func(from, to string) update.Hooks {
			return hooks.Runner{Dir: d.HooksDir, Node: name, Root: d.Root, From: from, To: to, Log: log}
		},
	}, space, packages
}
