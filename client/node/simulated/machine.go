package simulated

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/hooks"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/simulation"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// loader is ostree under GRUB: two entries, a staged deployment that a power cut loses, and a trial of one boot.
type loader struct {
	first, second, staged, tried string
	unlocked, armed, spent       bool
}

func (l *loader) choose() string {
	if l.spent && l.second != "" {
		return l.second
	}
	l.armed, l.spent = false, l.armed || l.spent
	return l.first
}

func (l *loader) finalize(booted string) {
	if l.staged != "" && l.unlocked {
		l.first, l.second = l.staged, booted
	}
}

// machine is host.Boot, host.Loader and host.Guard.
type machine struct{ *process }

// forward checks that the open attempt, unless it is being undone, has the receipt that lets it do something.
func (p *process) forward(needs pb.Phase, to string) {
	p.instant()
	if a := p.journal.Attempt; a.Outcome == phase.None {
		if needs == phase.Staged && to != "run pre-reboot hooks" && a.Cost == pb.Cost_COST_REBOOT {
			needs = phase.Rebooting
		}
		p.around.Relies(p.name, a.ID, needs, to)
	}
}

func (n *node) bootID() string { return n.label + "-boot" + strconv.Itoa(n.boot) }

func (m machine) ID(context.Context) (string, error)             { return m.bootID(), nil }
func (machine) Arguments(context.Context) ([]string, error)      { return nil, nil }
func (machine) FIPS(context.Context) (bool, error)               { return false, nil }
func (machine) Inhibited(context.Context) error                  { return nil }
func (machine) GoingDown(context.Context) bool                   { return false }
func (machine) Arm(context.Context) error                        { return nil }
func (machine) Disarm(context.Context) error                     { return nil }
func (machine) Confinement() []string                            { return nil }
func (machine) Updaters(context.Context) ([]host.Updater, error) { return nil, nil }
func (machine) Spell(argument string) (string, error)            { return argument, nil }
func (machine) CanFallBack(context.Context) error                { return nil }
func (machine) Pull(context.Context, host.System) error          { return nil }

func (m machine) Reboot(context.Context) error {
	m.forward(phase.Rebooting, "reboot")
	m.reboot()
	return errKilled
}

func (m machine) Booted(context.Context) (host.Deployment, error) {
	return host.Deployment{Image: m.os}, nil
}

func (m machine) FellBack(context.Context) (bool, error) {
	return m.first == m.tried && m.os != m.first, nil
}

func (m machine) Stage(_ context.Context, s host.System) error {
	if m.forward(phase.Drained, "stage an OS"); m.room() != nil {
		return m.room()
	}
	m.staged, m.unlocked = s.OS.Image, false
	return nil
}

func (m machine) Try(_ context.Context, s host.System) error {
	m.forward(phase.Rebooting, "unlock an OS")
	m.loader = loader{first: m.os, staged: s.OS.Image, tried: s.OS.Image, unlocked: true, armed: true}
	return nil
}

func (m machine) Stay(context.Context) error {
	if m.instant(); m.os == m.first {
		m.armed, m.spent = m.os == m.tried, false
	}
	return nil
}

func (m machine) settle(on string) error {
	m.instant()
	m.loader = loader{first: on}
	return nil
}

func (m machine) Discard(context.Context) error                 { return m.settle(m.first) }
func (m machine) Keep(context.Context, host.System) error       { return m.settle(m.os) }
func (m machine) Revert(_ context.Context, s host.System) error { return m.settle(s.OS.Image) }

// files are two accounts, since of all that a plan changes only those are behind an interface.
type files struct {
	host.Accounts
	machine machine
}

func (files) PlaceKeys(context.Context) error { return nil }

func (f files) Get(_ context.Context, account host.Account) (host.Settings, error) {
	return host.Settings{host.Gecos: f.machine.files[account.Name[0]-'0']}, nil
}

func (f files) Set(_ context.Context, account host.Account, settings host.Settings) error {
	f.machine.forward(phase.Staged, "switch a file")
	if settings[host.Gecos] == f.machine.content(f.machine.journal.Attempt.Target) && f.machine.room() != nil { // What was there before takes no room.
		return f.machine.room()
	}
	f.machine.files[account.Name[0]-'0'] = settings[host.Gecos]
	return nil
}

type systemd struct {
	host.Systemd
	machine machine
}

func (systemd) DaemonReload(context.Context) error        { return nil }
func (systemd) Remember(context.Context, ...string) error { return nil }
func (systemd) ResetFailed(context.Context, string) error { return nil }

func (s systemd) Units(context.Context, ...string) (host.Units, error) {
	u := host.Unit{Name: "app.service", File: host.Loaded, State: host.Running, Ran: true}
	if s.machine.serviceDown() {
		u.State = host.Failed
	}
	return host.Units{u.Name: u}, nil
}

func (s systemd) Unit(ctx context.Context, name string) (host.Unit, error) {
	units, err := s.Units(ctx)
	return units[name], err
}

func (s systemd) QueueStart(context.Context, ...string) error {
	s.machine.startService()
	return nil
}

func (s systemd) Booting(context.Context) (bool, error) {
	return s.machine.w.Now < s.machine.settled, nil
}

func (s systemd) Restart(context.Context, string) error {
	m := s.machine
	m.forward(phase.Staged, "restart a service")
	m.startService()
	m.settled = min(m.settled, m.w.Now)
	return nil
}

// scripts are the hooks. Of the health checks, one judges the config, and one the machine.
type scripts struct{ *process }

func (scripts) IsAt(hooks.Kind, string, string) bool                      { return false }
func (scripts) RunFile(context.Context, hooks.Kind, string, string) error { return nil }

func (scripts) List(kind hooks.Kind) ([]string, error) {
	if kind == hooks.Health {
		return []string{"config", "machine"}, nil
	}
	return []string{"only"}, nil
}

var errHook = errors.New("exit status 1")

func (s scripts) Run(ctx context.Context, kind hooks.Kind, name string) error {
	switch kind {
	case hooks.Health:
		if mirror := s.around.Mirror(); name == "config" && mirror != nil && mirror.Has(simulation.FailsHealth, s.installed) {
			return errHook
		}
		if name == "config" && s.around.Config(s.active).Flaw == simulation.Unhealthy || name == "machine" && s.w.Now < s.sickUntil {
			return errHook
		}
		return nil
	case hooks.Drain:
		s.forward(phase.Granted, "drain")
		s.drained = true
	case hooks.PreReboot:
		s.forward(phase.Staged, "run pre-reboot hooks")
	}
	if !s.Sleep(ctx, s.w.Within(time.Second)) || s.w.Now < s.jammedUntil {
		return errHook
	}
	s.drained = s.drained && kind != hooks.Undrain
	return nil
}
