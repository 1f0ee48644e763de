// Package change compares a machine with a target, and moves it from one to the other and back.
//
// A plan holds the state before and after for all that differs, so applying it, or its reverse, ends in the same place
// from wherever a crash left off. Making a plan changes nothing but the daemon's own blobs.
package change

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Ledger is what Lockstep manages on a machine, with what each thing was before. That is recorded once, and comes back
// when no config names the thing any more.
type Ledger struct {
	Paths    map[string]OriginalPath    `json:"paths,omitempty"` // by final path
	Units    map[string]OriginalUnit    `json:"units,omitempty"`
	Accounts map[string]OriginalAccount `json:"accounts,omitempty"` // by Account.String
	Kernel   Kernel                     `json:"kernel,omitzero"`
	OS       *host.Deployment           `json:"os,omitempty"`
}

// Swap is something that differs.
type Swap[T any] struct {
	Before T `json:"before"`
	After  T `json:"after"`
}

func (s Swap[T]) reversed() Swap[T] { return Swap[T]{Before: s.After, After: s.Before} }

// Plan is all that differs between a machine and a target.
type Plan struct {
	Paths    []PathChange           `json:"paths,omitempty"` // by path, and so parents first
	Units    []UnitChange           `json:"units,omitempty"`
	Accounts []AccountChange        `json:"accounts,omitempty"` // groups first
	Kernel   *KernelChange          `json:"kernel,omitempty"`
	OS       *Swap[host.Deployment] `json:"os,omitempty"`

	Cost    pb.Cost             `json:"cost"`
	Actions []disruption.Action `json:"actions,omitempty"`
	Why     string              `json:"why"`
	// RestartsDaemon means that the plan changes the daemon's own service, which is then not among the actions.
	RestartsDaemon bool `json:"restartsDaemon,omitempty"`
	// DaemonEnabled means that it was enabled, and so must be afterwards.
	DaemonEnabled bool `json:"daemonEnabled,omitempty"`
	// Watched are more units that must be in good order afterwards.
	Watched []string `json:"watched,omitempty"`
	// Running are the units that ran before a reboot, or before reloads and restarts that reach them. They must be in good
	// order afterwards.
	Running []string `json:"running,omitempty"`
	// Reloaded are those of them that a reload reaches, and that must outlive it.
	Reloaded []string `json:"reloaded,omitempty"`
	// Idle are the units that a rule restarts, and that were stopped. A rollback leaves them so.
	Idle []string `json:"idle,omitempty"`
	// Brought are the units and templates that the machine lacked, and that did not run. A rollback stops them.
	Brought []string `json:"brought,omitempty"`
	// Rivals are the running units that those would push out. A rollback starts them again.
	Rivals []string `json:"rivals,omitempty"`
	// Ledger is the machine's once the plan is kept for good. It is stored by itself.
	Ledger Ledger `json:"-"`

	undo bool
	// priced is what the cost was judged from. A plan that was stored no longer has it.
	priced []disruption.Change
}

// Machine is a host and the daemon's blobs.
type Machine struct {
	host.Host
	Blobs *journal.Blobs
}

// Plan compares the machine with a spec whose blobs are on disk, and keeps a copy of every file that would be replaced.
// An error says why the machine cannot take the spec as things stand.
func (m Machine) Plan(ctx context.Context, ledger *Ledger, spec *pb.MachineSpec, policy *pb.DisruptionPolicy) (*Plan, error) {
	p := &planner{Machine: m, old: ledger, spec: spec, wanted: wantedAccounts(spec), Plan: &Plan{Ledger: Ledger{
		Paths: map[string]OriginalPath{}, Units: map[string]OriginalUnit{}, Accounts: map[string]OriginalAccount{},
	}}}
	for _, part := range []func(context.Context) error{
		p.planOS, p.planKernel, p.planAccounts, p.planPaths, p.planUnits, p.checkDatabase, p.checkText, p.checkGuards, p.checkRoom,
	} {
		if err := part(ctx); err != nil {
			return nil, err
		}
	}
	verdict := disruption.Judge(p.priced, policy)
	p.Cost, p.Actions, p.Why = verdict.Cost, verdict.Actions, verdict.Why
	if err := p.planServices(ctx); err != nil {
		return nil, err
	}
	p.Why = strings.Join(append([]string{p.Why}, p.notes...), "; ")
	return p.Plan, nil
}

// Keep returns the plan for a target with the same content as the machine's: to do nothing.
func Keep(ledger *Ledger) *Plan {
	return &Plan{Cost: pb.Cost_COST_UNCHANGED, Why: "the content is the same", Ledger: *ledger}
}

type planner struct {
	Machine
	*Plan
	old    *Ledger
	spec   *pb.MachineSpec
	wanted map[string]wantedAccount
	notes  []string
}

// note tells of something that the config asks for, and that does not apply to this machine.
func (p *planner) note(text string) { p.notes = append(p.notes, text) }

// The names under which the parts of the system are priced.
const (
	pricedOS     = "the OS"
	pricedKernel = "kernel arguments"
)

func (p *planner) price(kind disruption.Kind, name string) {
	p.priced = append(p.priced, disruption.Change{Kind: kind, Name: name})
}

// checkText refuses to touch what could not be put back: plans and ledgers are JSON, which holds only UTF-8.
func (p *planner) checkText(context.Context) error {
	texts := map[string][]string{}
	for final, original := range p.Ledger.Paths {
		texts["the path or link "+final] = []string{final, original.Target}
	}
	for _, c := range p.Paths {
		texts["the path or link "+c.Path] = append(texts["the path or link "+c.Path], c.Before.Target, c.After.Target)
	}
	for _, c := range p.Accounts {
		texts[c.String()] = slices.Collect(maps.Values(c.Before))
	}
	if p.Kernel != nil {
		texts["the kernel's command line"] = p.Kernel.Before
	}
	for _, what := range slices.Sorted(maps.Keys(texts)) {
		if !utf8.ValidString(strings.Join(texts[what], " ")) {
			return fmt.Errorf("%s has bytes that are not UTF-8, so it could not be put back; change it by hand first", what)
		}
	}
	return nil
}

// about says what an error is about, if there is one.
func about(what string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", what, err)
}

// Empty says whether the plan changes nothing, as that of a mere reboot does.
func (p *Plan) Empty() bool {
	return len(p.Paths)+len(p.Units)+len(p.Accounts) == 0 && p.Kernel == nil && p.OS == nil
}

// Reboot makes the plan end in a reboot, if it does not yet.
func (p *Plan) Reboot(why string) {
	if p.Cost < pb.Cost_COST_REBOOT {
		p.Cost, p.Actions, p.Why = pb.Cost_COST_REBOOT, nil, why
	}
}

// Reverse returns the plan that undoes this one.
func (p *Plan) Reverse() *Plan {
	r := &Plan{undo: true, Actions: p.Actions, Paths: slices.Clone(p.Paths), Units: slices.Clone(p.Units), Accounts: slices.Clone(p.Accounts)}
	if p.Cost < pb.Cost_COST_REBOOT {
		r.Running, r.Reloaded, r.Idle, r.Brought, r.Rivals = p.Running, p.Reloaded, p.Idle, p.Brought, p.Rivals
	}
	for i := range r.Paths {
		r.Paths[i].Swap = r.Paths[i].reversed()
	}
	for i := range r.Units {
		r.Units[i].Swap, r.Units[i].Preset = r.Units[i].reversed(), false
	}
	for i := range r.Accounts {
		r.Accounts[i].Swap = r.Accounts[i].reversed()
	}
	if p.Kernel != nil {
		r.Kernel = &KernelChange{p.Kernel.reversed(), p.Kernel.Own.reversed()}
	}
	if p.OS != nil {
		r.OS = new(p.OS.reversed())
	}
	return r
}

// Blobs lists the copies of originals that a ledger depends on.
func (l *Ledger) Blobs() []string {
	var digests []string
	for _, original := range l.Paths {
		if original.Digest != "" {
			digests = append(digests, original.Digest)
		}
	}
	return digests
}
