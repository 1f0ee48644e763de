package resource

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/text"
	"github.com/lockstep-fleet/lockstep/internal/wellknown"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// programDirs is the PATH that systemd gives the daemon.
var programDirs = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}

// FileCheck is a program that must succeed once a plan's files are in place.
type FileCheck struct {
	// Path is the first one that asked for it.
	Path    string   `json:"path"`
	Command []string `json:"command"`
	// Required means that the target names it, so that a machine which lacks the program fails.
	Required bool `json:"required,omitempty"`
	// These are as in the table.
	RuntimeDir string `json:"runtimeDir,omitempty"`
	Complaint  string `json:"complaint,omitempty"`
}

// planChecks lists the checks of the paths that differ: the table's, which guard every format, and the config's own.
func (p *planner) planChecks() error {
	add := func(check FileCheck) {
		if i := slices.IndexFunc(p.Checks, func(c FileCheck) bool { return slices.Equal(c.Command, check.Command) }); i >= 0 {
			p.Checks[i].Required = p.Checks[i].Required || check.Required
		} else if len(check.Command) > 0 {
			p.Checks = append(p.Checks, check)
		}
	}
	for _, c := range p.Paths {
		if c.Name == "" || c.Before == c.After {
			continue
		}
		known, _ := wellknown.Lookup(c.Name)
		if c.After.Kind != host.Directory || !slices.Contains(known.Check, wellknown.File) {
			add(FileCheck{Path: c.Name, Command: wellknown.ForPath(known.Check, c.Name), RuntimeDir: known.RuntimeDir, Complaint: known.Complaint})
		}
		add(FileCheck{Path: c.Name, Command: c.rule.GetCheck(), Required: c.Wanted})
	}
	for _, check := range p.Checks {
		if check.Required && !p.willHave(check.Command[0]) {
			return fmt.Errorf("the check of %s needs the program %s, which is not on this machine; install it, or correct the name", check.Path, check.Command[0])
		}
	}
	return nil
}

// willHave says whether the machine has a program after the update, or may, through a package.
func (p *planner) willHave(program string) bool {
	places := []string{program}
	if !strings.Contains(program, "/") {
		places = nil
		for _, dir := range programDirs {
			places = append(places, path.Join(dir, program))
		}
	}
	lost := false
	for _, place := range places {
		final, e := p.follow(place)
		if e.Kind == host.File && e.Mode&0o111 != 0 && !p.shipped.goes(final) || e.Kind == hardlink {
			return true
		}
		lost = lost || p.changes(final) || p.shipped.goes(final)
	}
	return p.installs() || !lost && p.Programs.Has(program)
}

// planProgram settles an action that runs a program. One that only the config which is left asks for may find its program gone.
func (p *planner) planProgram(action *disruption.Action) error {
	switch {
	case action.IfInUse || p.willHave(action.Command[0]):
	case p.asksFor(*action):
		return fmt.Errorf("an on_change runs %s, which is not on this machine; install it, or correct the name", action.Command[0])
	default:
		action.IfInUse = true
	}
	return nil
}

// asksFor says whether a rule of the target has an action.
func (p *planner) asksFor(action disruption.Action) bool {
	has := func(rule *pb.Rule) bool {
		return slices.ContainsFunc(rule.GetActions(), func(a *pb.Action) bool {
			return action.Same(disruption.Action{Type: a.GetType(), Unit: a.GetUnit(), Command: a.GetCommand()})
		})
	}
	for _, w := range p.want.Paths {
		if has(w.Rule) {
			return true
		}
	}
	for _, unit := range p.want.Units {
		if has(unit.GetRule()) {
			return true
		}
	}
	return false
}

// applies says whether a command has anything to work on. It has not if it names a path that the plan, or its undoing, has removed.
func (m Machine) applies(p *Plan, command []string, required bool) bool {
	gone := func(argument string) bool {
		named := func(c PathChange) bool { return c.Name == argument }
		if !slices.ContainsFunc(p.Paths, named) && !slices.ContainsFunc(p.shelved, named) {
			return false
		}
		_, e := m.Disk().follow(argument)
		return e.Kind == host.Absent
	}
	return !slices.ContainsFunc(command[1:], gone) && (required || !gone(command[0]) && m.Programs.Has(command[0]))
}

// RunChecks runs a plan's checks on the machine's own tree, and stops at the first that fails.
func (m Machine) RunChecks(ctx context.Context, p *Plan) error {
	for _, check := range p.Checks {
		if !m.applies(p, check.Command, check.Required) {
			continue
		}
		if dir, _ := m.Files.Stat(check.RuntimeDir); check.RuntimeDir != "" && dir.Kind == host.Absent {
			_ = m.Files.Mkdir(check.RuntimeDir, host.Info{Kind: host.Directory, Mode: 0o755}) // Otherwise the check says what it lacks.
		}
		if err := m.runCheck(ctx, check); err != nil {
			return fmt.Errorf("the check of %s failed: %w", check.Path, err)
		}
	}
	return nil
}

func (m Machine) runCheck(ctx context.Context, check FileCheck) error {
	if check.Complaint == "" {
		return m.Programs.Run(ctx, host.Check, check.Command)
	}
	pattern, err := regexp.Compile(check.Complaint)
	if err != nil {
		return err
	}
	complaints, err := m.Programs.Complaints(ctx, check.Command, pattern)
	if len(complaints) > 0 {
		return fmt.Errorf("%s: %s", check.Command[0], text.Some(complaints, 3, "; "))
	}
	return err
}

// RunProgram carries out an action that runs one. A rollback leaves it out if the program came with the update.
func (m Machine) RunProgram(ctx context.Context, p *Plan, action disruption.Action) error {
	if !m.applies(p, action.Command, !action.IfInUse && !p.undo) {
		return nil
	}
	return m.Programs.Run(ctx, host.Run, action.Command)
}
