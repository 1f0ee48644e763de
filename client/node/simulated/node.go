// Package simulated is the nodes' half of the deterministic simulation: the daemon's real steps on a machine in memory.
// It has no API, and is outside internal only so that the servers' half can import it.
package simulated

import (
	"context"
	"log/slog"
	"maps"
	"strconv"
	"syscall"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/client/node/internal/revoked"
	"github.com/lockstep-fleet/lockstep/client/node/internal/update"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/simulation"
)

func init() {
	simulation.NewNode = func(w *simulation.World, name string, around simulation.Surroundings) simulation.Node {
		n := &node{w: w, name: name, label: name, around: around}
		n.Reinstall()
		return n
	}
}

// junk is in a file that has drifted.
const junk = "junk"

// disk is what outlasts a boot.
type disk struct {
	// saved is the journal as the next process finds it.
	saved journal.State
	plans map[string]*resource.Plan
	files [2]string
	loader
	drained   bool
	installed simulation.Versions
	// holdsLibraries means that a patch finds nothing to upgrade.
	holdsLibraries bool
	// ledgers are by the journal's name for them. The one with no name is the machine as it came.
	ledgers map[string]ledger
	keys    revoked.List
}

type node struct {
	w      *simulation.World
	name   string
	around simulation.Surroundings
	disk
	// journal is ahead of the saved one while the disk takes no write.
	journal journal.State
	// label tells a copy from its original.
	label string

	// boot counts the times that the machine has gone down. What was scheduled before that does not happen.
	boot    int
	os      string
	serving bool
	// settled is when the boot finishes, and active is the config that services run with from then on.
	settled time.Duration
	active  string
	process *process

	journalled, sickUntil, jammedUntil, frozenUntil, spoiltUntil, fullUntil time.Duration
	// copiesOnWrite means that the full disk takes no write even to the journal's own blocks.
	copiesOnWrite bool
	serial        int
}

var silent = slog.New(slog.DiscardHandler)

func (n *node) Truth() simulation.Truth {
	return simulation.Truth{
		Files: n.files, Current: n.journal.Current.Hash, OS: n.os, Serving: n.serving, Drained: n.drained,
		Disrupted: n.drained || update.Switched(n.journal.Attempt), Drifted: n.files[1] == junk,
		Packages: n.installed, KeptPackages: n.ledgers[n.journal.Ledger].versions, Keys: n.keys.Entries,
	}
}

// later schedules something in this boot.
func (n *node) later(d time.Duration, run func()) {
	boot := n.boot
	n.w.After(d, func() {
		if n.boot == boot {
			run()
		}
	})
}

func (n *node) Reinstall() {
	n.disk = disk{plans: map[string]*resource.Plan{}, files: [2]string{simulation.Factory, simulation.Factory}}
	if n.around.Mirror() != nil {
		n.installed = simulation.Versions{simulation.LibA: 1, simulation.LibB: 1}
		n.holdsLibraries = n.w.OneIn(3)
	}
	n.ledgers = map[string]ledger{"": {versions: n.installed}}
	n.journal, n.active, n.spoiltUntil, n.fullUntil = n.saved, simulation.Factory, 0, 0
	n.first = n.around.Config(simulation.Factory).OS
	n.CutPower(n.w.Within(2 * time.Second))
}

// CutPower does not return to the process that it ends, if that called it.
func (n *node) CutPower(down time.Duration) {
	n.boot, n.serving, n.staged = n.boot+1, false, ""
	n.later(down, n.powerOn)
	n.process.kill()
}

func (n *node) powerOn() {
	n.os = n.choose()
	n.w.Logf(n.label, "boots %s with the files %v", n.os, n.files)
	if n.around.Config(n.os).Flaw == simulation.Panics {
		n.CutPower(time.Second)
		return
	}
	n.spawn(func(p *process) {
		_ = p.updater.AtBoot(context.Background()) // Nothing here fails but by a kill.
	}, func() {
		n.serving, n.settled = true, n.w.Now+n.w.Within(3*time.Second)
		n.startService()
		n.later(n.w.Within(time.Second), n.startDaemon)
	})
}

func (n *node) startService() {
	if n.around.Config(n.active).Flaw == simulation.Spoils && n.active != n.files[0] {
		n.spoiltUntil = n.w.Now + n.w.Within(time.Minute)
	}
	n.active = n.files[0]
}

func (n *node) serviceDown() bool {
	return n.around.Config(n.active).Flaw == simulation.Spoils || n.w.Now < n.spoiltUntil
}

// reboot is an orderly one. It does not return.
func (n *node) reboot() {
	n.w.Logf(n.label, "reboots")
	n.boot, n.serving = n.boot+1, false
	n.later(n.w.Within(time.Second), func() {
		n.spawn(func(p *process) { _ = p.updater.AtShutdown(context.Background()) }, func() {
			n.finalize(n.os)
			n.CutPower(n.w.Within(4 * time.Second))
		})
	})
	n.process.kill()
}

func (n *node) startDaemon() {
	switch {
	case n.process.alive(): // It is the guard, which starts the daemon when it is done.
	case n.around.Config(n.files[0]).Flaw == simulation.StopsDaemon:
		n.guard(n.w.Now)
	default:
		n.spawn((*process).daemon, nil)
	}
}

// guard is the timer, for as long as no daemon runs.
func (n *node) guard(since time.Duration) {
	n.later(5*time.Second, func() {
		switch a := n.journal.Attempt; {
		case n.process.alive():
		case !update.Switched(a) || n.w.Now-max(since, n.journalled) < update.GuardTimeout(a):
			n.guard(since)
		default:
			n.w.Logf(n.label, "its guard takes over")
			n.spawn(func(p *process) { _ = p.updater.TakeOver(context.Background()) }, n.startDaemon)
		}
	})
}

func (n *node) Kill(down time.Duration) {
	if n.process.alive() && n.process.isDaemon {
		n.w.Logf(n.label, "its daemon is killed")
		n.later(down, n.startDaemon)
		n.guard(n.w.Now)
		n.process.kill()
	}
}

func (n *node) Drift() {
	if n.journal.Attempt.ID == "" && n.journal.Current.Hash != "" {
		n.files[1] = junk
	}
}

func (n *node) Sicken(d time.Duration) { n.sickUntil = n.w.Now + d }
func (n *node) Jam(d time.Duration)    { n.jammedUntil = n.w.Now + d }
func (n *node) Fill(d time.Duration)   { n.fullUntil, n.copiesOnWrite = n.w.Now+d, n.w.OneIn(2) }

func (n *node) Freeze(d time.Duration) {
	if n.w.Now > n.frozenUntil { // To prolong it would put what waits out of order.
		n.frozenUntil = n.w.Now + d
	}
}

func (n *node) Stop() {
	n.boot++
	n.process.kill()
}

// room fails while the disk is full.
func (n *node) room() error {
	if n.w.Now < n.fullUntil {
		return syscall.ENOSPC
	}
	return nil
}

func (n *node) Copy() simulation.Node {
	if a := n.saved.Attempt; a.Phase > phase.Fetched || n.drained || n.saved.UndrainOwed {
		return nil
	}
	n.serial++
	twin := &node{w: n.w, name: n.name, label: n.label + "-copy" + strconv.Itoa(n.serial), around: n.around, disk: n.disk, journal: n.saved}
	twin.plans, twin.ledgers = maps.Clone(n.plans), maps.Clone(n.ledgers)
	twin.CutPower(n.w.Within(2 * time.Second))
	return twin
}
