package simulated

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"runtime/debug"
	"slices"
	"strconv"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/client/node/internal/update"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/simulation"
)

var errKilled = errors.New("killed")

// process is a program on the machine, as a coroutine: it runs only while the scheduler waits for it. It is its own
// update.Clock and update.Journal.
type process struct {
	*node
	updater  *update.Updater
	line     line
	isDaemon bool

	yield         func(struct{}) bool
	next          func() (struct{}, bool)
	stop          func()
	running, dead bool
	// asleep is the context of the present sleep, and sleeps counts them.
	asleep context.Context
	sleeps int
	// move is the one being made, until interrupt is called.
	move      update.Move
	interrupt context.CancelFunc
}

// spawn runs a program, and then calls ended unless it was killed.
func (n *node) spawn(program func(*process), ended func()) {
	p := &process{node: n}
	p.line.process, n.journal = p, n.saved
	m := machine{p}
	p.updater = &update.Updater{
		Machine: resource.Machine{Host: host.Host{
			Systemd: systemd{machine: m}, Accounts: files{machine: m}, Boot: m, Loader: m, Guard: m,
			Packages: manager{machine: m}, Fallback: noKernels{}, Programs: programs{},
			Relabel: func(context.Context, ...string) error { return nil },
		}},
		Journal: p, Link: &p.line, Workspace: planner{p}, Hooks: func(string, string) update.Hooks { return scripts{p} }, Clock: p, Log: silent,
		NewID: func() string { n.serial++; return n.label + "-" + strconv.Itoa(n.serial) },
	}
	p.updater.Process = p.updater.NewID()
	p.next, p.stop = iter.Pull(func(yield func(struct{}) bool) {
		defer func() {
			if cause := recover(); cause != nil && cause != errKilled { //nolint:errorlint // It is not an error unless it is this one.
				panic(fmt.Sprintf("%v\n%s", cause, debug.Stack())) // The coroutine's stack is otherwise lost.
			}
		}()
		p.yield = yield
		program(p)
		p.dead = true
		n.later(0, ended)
	})
	n.process = p
	p.resume()
}

func (p *process) alive() bool { return p != nil && !p.dead }

func (p *process) resume() {
	p.running = true
	p.next()
	p.running = false
}

func (p *process) kill() {
	if !p.alive() {
		return
	}
	p.dead = true
	if p.line.hangUp(); p.running {
		panic(errKilled)
	}
	p.stop()
}

// after schedules something for as long as the process lives.
func (p *process) after(d time.Duration, run func()) {
	p.w.After(d, func() {
		if p.w.Now < p.frozenUntil {
			p.after(p.frozenUntil-p.w.Now, run)
		} else if !p.dead {
			run()
		}
	})
}

// daemon is Updater.Run, whose goroutines the scheduler stands in for.
func (p *process) daemon() {
	p.isDaemon = true
	_ = p.updater.AtBoot(context.Background())
	p.line.dial()
	for {
		move, s, _, _ := p.updater.Look()
		ctx, interrupt := context.WithCancel(context.Background())
		p.move, p.interrupt = move, interrupt
		if err := p.updater.Do(ctx, move, s); err != nil && ctx.Err() == nil {
			p.Sleep(context.Background(), time.Second)
		}
		interrupt()
	}
}

// changed has the line say what is new, a moment later, and interrupts the move if another has become due.
func (p *process) changed() {
	if !p.isDaemon {
		return
	}
	p.after(p.w.Within(2*time.Millisecond), func() {
		p.line.speak()
		if move, _, _, _ := p.updater.Look(); move != p.move && p.interrupt != nil {
			p.interrupt()
			p.rouse()
		}
	})
}

func (p *process) rouse() {
	if p.asleep != nil && p.asleep.Err() != nil {
		p.resume()
	}
}

// instant is a point at which the process may be slow, or die, or the machine lose power.
func (p *process) instant() {
	switch {
	case !p.running:
	case p.w.Fault(150):
		p.Kill(p.w.Within(simulation.Pick(p.w, time.Second, 40*time.Second)))
	case p.w.Fault(149):
		p.w.Logf(p.label, "loses power")
		p.CutPower(p.w.Within(10 * time.Second))
	case p.w.OneIn(4):
		p.Sleep(context.Background(), p.w.Within(10*time.Millisecond))
	}
}

func (p *process) Now() time.Time { return simulation.Epoch.Add(p.w.Now) }

func (p *process) Sleep(ctx context.Context, d time.Duration) bool {
	if ctx.Err() != nil {
		return false
	}
	p.sleeps++
	this := p.sleeps
	p.after(d+p.w.Within(2*d), func() {
		if p.sleeps == this && p.asleep != nil {
			p.resume()
		}
	})
	if p.asleep = ctx; !p.yield(struct{}{}) {
		panic(errKilled)
	}
	p.asleep = nil
	return ctx.Err() == nil
}

func (p *process) Tick(tick func(first bool) time.Duration) func() {
	stopped := false
	var again func(wait time.Duration)
	again = func(wait time.Duration) {
		if wait > 0 {
			p.after(wait, func() {
				if !stopped {
					again(tick(false))
					p.rouse()
				}
			})
		}
	}
	again(tick(true))
	return func() { stopped = true }
}

func (p *process) Read() (journal.State, <-chan struct{}) { return p.journal, nil }

func (p *process) Note(edit func(*journal.State)) { _ = p.change(edit, false) }

func (p *process) Update(edit func(*journal.State)) error { return p.change(edit, true) }

func (p *process) change(edit func(*journal.State), mustLast bool) error {
	p.instant()
	refused := p.copiesOnWrite && p.room() != nil
	if refused && mustLast {
		return p.room()
	}
	old := p.journal.Attempt
	p.journal.Outbox = slices.Clone(p.journal.Outbox)
	if edit(&p.journal); !refused {
		p.saved, p.journalled = p.journal, p.w.Now
	}
	a := &p.journal.Attempt
	if a.Step != old.Step {
		p.w.Logf(p.label, "journals %s %q %s%s", a.ID, a.Step, a.Failure, a.Message)
	}
	if a.Outcome == phase.Done && old.Outcome != phase.Done && a.Phase > phase.Fetched {
		p.around.Relies(p.name, a.ID, phase.Verified, "keep the change")
	}
	if old.ID != "" && a.ID == "" && old.SwitchBoot != "" && p.journal.Last.Phase != phase.Abandoned && p.serviceDown() {
		p.w.Violatef("P7: %s said %s with its service down", p.label, phase.Name(p.journal.Last.Phase))
	}
	p.changed()
	p.instant()
	return nil
}
