package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
)

const (
	// failedFile lists the units that count as failed, and exitingFile those that exit with success as soon as they start.
	failedFile  = "/run/failed-units"
	exitingFile = "/run/exiting-units"
	// unitsFile has the units that were started or stopped in this boot.
	unitsFile = stateDir + "/units.json"
)

// systemd keeps track of which units run. It reads Wants=, Requires=, PartOf=, Conflicts=, Type=oneshot and RemainAfterExit=
// from their files, and every job ends at once. A service that has no file counts as shipped with the OS, and running.
type systemd struct{ sandbox }

// history is what has happened to a unit in this boot.
type history struct {
	Active bool `json:"active,omitempty"`
	// Own means that it had a file, and so is gone without one.
	Own bool `json:"own,omitempty"`
}

// manager is systemd for the length of one call.
type manager struct {
	systemd
	started         map[string]history
	failed, exiting []string
}

// with runs do, and saves what it changed.
func (s systemd) with(do func(*manager) error) error {
	before, err1 := s.read(unitsFile)
	failed, err2 := s.read(failedFile)
	exiting, err3 := s.read(exitingFile)
	m := &manager{systemd: s, failed: strings.Fields(failed), exiting: strings.Fields(exiting)}
	if err := errors.Join(err1, err2, err3, json.Unmarshal([]byte(before), &m.started)); err != nil {
		return err
	}
	err := do(m)
	if after, _ := json.Marshal(m.started); string(after)+"\n" != before { // It has only booleans.
		err = errors.Join(err, s.remember(unitsFile, string(after)+"\n"))
	}
	return err
}

func (m *manager) describe(name string) (u host.Unit, own bool) {
	file := path.Join(disruption.UnitDir, name)
	info, _ := m.files.Stat(file)
	if template, _ := host.SplitUnit(name); info.Kind == host.Absent {
		file = path.Join(disruption.UnitDir, template)
		info, _ = m.files.Stat(file)
	}
	text, _ := m.read(file)
	dropins, _ := m.files.List(file + ".d")
	for _, dropin := range slices.Sorted(slices.Values(dropins)) {
		more, _ := m.read(path.Join(file+".d", dropin))
		text += "\n" + more
	}
	settings := map[string][]string{}
	options, _ := unit.DeserializeOptions(strings.NewReader(text))
	for _, option := range options {
		settings[option.Name] = append(settings[option.Name], strings.Fields(option.Value)...)
	}
	own = info.Kind != host.Absent
	past, ran := m.started[name]
	u = host.Unit{
		Name: name, Ran: ran, Oneshot: slices.Contains(settings["Type"], "oneshot"), Conflicts: settings["Conflicts"],
		Needs: slices.Concat(settings["Requires"], settings["PartOf"]), Pulls: slices.Concat(settings["Wants"], settings["Requires"]),
	}
	u.Job = u.Oneshot && !slices.ContainsFunc(settings["RemainAfterExit"], func(on string) bool { return on == "yes" || on == "true" })
	if info.Target != "/dev/null" && (own || !past.Own) {
		u.File = host.Loaded
	}
	switch {
	case slices.Contains(m.failed, name) && (u.File == host.Loaded || past.Active):
		u.State = host.Failed
	case u.Job || slices.Contains(m.exiting, name):
		u.Exited = ran
	case past.Active, !ran && !own && path.Ext(name) == ".service":
		u.State = host.Running
	}
	return u, own
}

func (m *manager) start(name string) {
	u, own := m.describe(name)
	if u.File == host.Gone || m.started[name].Active {
		return
	}
	m.started[name] = history{Active: true, Own: own}
	for _, other := range slices.Sorted(maps.Keys(m.started)) {
		if o, _ := m.describe(other); slices.Contains(u.Conflicts, other) || slices.Contains(o.Conflicts, name) {
			m.stop(other)
		}
	}
	for _, pulled := range u.Pulls {
		m.start(pulled)
	}
	m.started[name] = history{Active: !u.Job && !slices.Contains(m.exiting, name), Own: own}
}

func (m *manager) stop(name string) {
	_, own := m.describe(name)
	m.started[name] = history{Own: own || m.started[name].Own}
}

// enabled lists the units that some target wants.
func (s systemd) enabled() (names []string) {
	dirs, _ := s.files.List(disruption.UnitDir)
	for _, dir := range dirs {
		if ext := path.Ext(dir); ext == ".wants" || ext == ".requires" {
			links, _ := s.files.List(path.Join(disruption.UnitDir, dir))
			names = append(names, links...)
		}
	}
	slices.Sort(names)
	return names
}

func (s systemd) boot() error {
	return s.with(func(m *manager) error {
		clear(m.started)
		for _, name := range s.enabled() {
			m.start(name)
		}
		return nil
	})
}

func (s systemd) Units(_ context.Context, names ...string) (host.Units, error) {
	units := host.Units{}
	return units, s.with(func(m *manager) error {
		for _, name := range slices.Concat(names, m.failed, slices.Collect(maps.Keys(m.started))) {
			if u, _ := m.describe(name); u.State != host.Stopped || slices.Contains(names, name) {
				units[name] = u
			}
		}
		return nil
	})
}

func (s systemd) Unit(ctx context.Context, name string) (host.Unit, error) {
	units, err := s.Units(ctx, name)
	return units[name], err
}

// job logs an action on a unit, and carries it out.
func (s systemd) job(verb, name string, do func(*manager)) error {
	return s.with(func(m *manager) error {
		do(m)
		s.logJob(verb, name, slices.Contains(m.failed, name))
		return s.log(fmt.Sprint(verb, " ", name))
	})
}

func (s systemd) Restart(_ context.Context, name string) error {
	return s.job("restart", name, func(m *manager) { m.stop(name); m.start(name) })
}

func (s systemd) QueueStart(_ context.Context, names ...string) (err error) {
	for _, name := range names {
		err = errors.Join(err, s.job("start", name, func(m *manager) { m.stop(name); m.start(name) }))
	}
	return err
}

func (s systemd) QueueStop(_ context.Context, name string) error {
	return s.job("stop", name, func(m *manager) { m.stop(name) })
}

func (s systemd) Reload(_ context.Context, name string) error {
	return s.job("reload", name, func(*manager) {})
}

func (s systemd) DaemonReload(context.Context) error      { return s.log("daemon-reload") }
func (systemd) ResetFailed(context.Context, string) error { return nil }
func (systemd) Remember(context.Context, ...string) error { return nil }
func (systemd) Booting(context.Context) (bool, error)     { return false, nil }
