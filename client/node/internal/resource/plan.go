package resource

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/sshkey"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// kind is one kind of thing that a config manages.
type kind interface {
	// plan says what is to be. A kind that is made of paths sets goals for them, so that each path has one owner.
	plan(context.Context, *planner) error
	// vet runs once the paths that differ are known, and finds all that apply could refuse.
	vet(context.Context, *planner) error
	summarize(context.Context, *planner) []line
	// apply returns its tasks, which work from any state between the plan's before and its after.
	apply(context.Context, Machine, *Plan) []func() error
	// check says what apply has yet to do.
	check(context.Context, Machine, *Plan) error
	reverse(p, back *Plan)
}

// kinds is in the order in which they are planned and applied, in a rollback too: accounts own paths, and paths hold units.
var kinds = []kind{boot{}, packages{}, accounts{}, paths{}, units{}, live{}}

// Ledger is what Lockstep manages on a machine, with what each thing was before. That is recorded once, and comes back
// when no config names the thing any more.
type Ledger struct {
	Paths    map[string]ManagedPath     `json:"paths,omitempty"` // by final path
	Units    map[string]OriginalUnit    `json:"units,omitempty"`
	Accounts map[string]OriginalAccount `json:"accounts,omitempty"` // by Account.String
	Kernel   Kernel                     `json:"kernel,omitzero"`
	OS       *host.Deployment           `json:"os,omitempty"`
	Packages map[string]ManagedPackage  `json:"packages,omitempty"`
	Patch    *KeptPatch                 `json:"patch,omitempty"`
	Live     map[string]string          `json:"live,omitempty"`
}

// NewLedger returns an empty one.
func NewLedger() Ledger {
	return Ledger{Paths: map[string]ManagedPath{}, Units: map[string]OriginalUnit{}, Accounts: map[string]OriginalAccount{}}
}

// Swap is something that differs.
type Swap[T any] struct {
	Before T `json:"before"`
	After  T `json:"after"`
}

func (s Swap[T]) reversed() Swap[T] { return Swap[T]{Before: s.After, After: s.Before} }

// Plan is all that differs between a machine and a target.
type Plan struct {
	Paths []PathChange `json:"paths,omitempty"` // by path, and so parents first
	// Parents are the directories above those paths, for a rollback that finds one gone.
	Parents map[string]host.Info `json:"parents,omitempty"`
	// Units are those whose links can be worked out only when the plan is applied, since they may come with a new OS.
	Units    []UnitChange    `json:"units,omitempty"`
	Accounts []AccountChange `json:"accounts,omitempty"` // groups first
	// AccountFiles are the files that those accounts and their keys are kept in.
	AccountFiles []string               `json:"accountFiles,omitempty"`
	Kernel       *KernelChange          `json:"kernel,omitempty"`
	OS           *Swap[host.Deployment] `json:"os,omitempty"`
	Packages     *PackagePlan           `json:"packages,omitempty"`
	Live         []LiveChange           `json:"live,omitempty"`
	Checks       []FileCheck            `json:"checks,omitempty"`
	// NoFallback means that the machine cannot fall back from the new OS or kernel arguments, and that its pool accepts that.
	NoFallback bool `json:"noFallback,omitempty"`
	// Keys are those that the two configs name. It is nil unless the target drops one.
	Keys *Swap[host.NamedKeys] `json:"keys,omitempty"`
	Services

	Cost pb.Cost `json:"cost"`
	Why  string  `json:"why"`
	// Ledger is the machine's once the plan is kept for good. It is stored by itself.
	Ledger Ledger `json:"-"`

	undo bool
	// shelved are the paths that Shelve took out.
	shelved []PathChange
	// lines are what the cost was judged from. A plan that was stored no longer has them.
	lines []line
}

// Machine is a host and the daemon's blobs.
type Machine struct {
	host.Host
	Blobs *journal.Blobs
}

// Options are what a plan depends on besides the machine and the spec.
type Options struct {
	Policy *pb.DisruptionPolicy
	// Repair means that drift is put right. Otherwise a path that the update does not change is left as it is.
	Repair bool
	// FallbackOptional lets a machine take a new system even if it could not fall back to the old one.
	FallbackOptional bool
	// Kept is the spec that the machine last kept, if that is known.
	Kept *pb.MachineSpec
	// Patch is the one that the update is also for, if any.
	Patch *pb.Patch
	// Fetch turns a request into a transaction whose archives are stored.
	Fetch Resolver
	// Proven is a serialized ProvenVersions, for whoever makes Fetch.
	Proven *pb.Blob
	// HasSecret says whether the contents for a path, as the config spells it, have one. If it is nil, none do.
	HasSecret func(path string) bool
}

type planner struct {
	*View
	*Plan
	Options
	want *desired.State
	// accounts has the settings that each account that is or was managed will have. They are nil for one that will not exist.
	accounts map[host.Account]host.Settings
	// keys are the SSH keys that the machine's config and the target name, and keyPatterns say which files hold keys.
	keyPatterns sshkey.Patterns
	keys        []host.NamedKeys
	notes       []string
	// lasting are the live settings that only a boot takes back.
	lasting []string

	// work is for a first plan, and shipped for one that changes packages.
	work    packageWork
	shipped shipped
	// A second plan follows the provisional one. Rewritten are the managed paths to which its packages have written.
	provisional *Plan
	rewritten   map[string]bool
}

// Plan compares the machine with a spec whose blobs are on disk, and keeps a copy of every file that would be replaced.
// An error says why the machine cannot take the spec as things stand.
func (m Machine) Plan(ctx context.Context, ledger *Ledger, want *desired.State, options Options) (*Plan, error) {
	p, err := m.newPlanner(ctx, ledger, want, options)
	if err == nil {
		err = p.run(ctx)
	}
	if err != nil {
		return nil, err
	}
	return p.Plan, nil
}

func (m Machine) newPlanner(ctx context.Context, ledger *Ledger, want *desired.State, options Options) (*planner, error) {
	if m.Unmanageable != nil {
		return nil, m.Unmanageable
	}
	ledger, err := m.NormalizeLedger(ctx, ledger)
	if err != nil {
		return nil, err
	}
	plan := &Plan{Ledger: NewLedger(), Parents: map[string]host.Info{}}
	return &planner{View: m.view(m.followMoves(ledger)), Plan: plan, Options: options, want: want}, nil
}

func (p *planner) run(ctx context.Context) error {
	p.planDrop(ctx)
	for _, k := range kinds {
		if err := k.plan(ctx, p); err != nil {
			return err
		}
	}
	if err := p.comparePaths(ctx); err != nil {
		return err
	}
	for _, k := range kinds {
		if err := k.vet(ctx, p); err != nil {
			return err
		}
		p.lines = append(p.lines, k.summarize(ctx, p)...)
	}
	if err := p.vetKubelet(ctx); err != nil {
		return err
	}
	if err := p.price(); err != nil {
		return err
	}
	if err := p.planServices(ctx); err != nil {
		return err
	}
	p.Why = strings.Join(append([]string{p.Why}, p.notes...), "; ")
	return p.planChecks()
}

// Keep returns the plan for a target with the same content as the machine's: to do nothing.
func Keep(ledger *Ledger) *Plan {
	return &Plan{Cost: pb.Cost_COST_UNCHANGED, Why: "the content is the same", Ledger: *ledger}
}

// note tells of something that the config asks for, and that does not apply to this machine.
func (p *planner) note(text string) { p.notes = append(p.notes, text) }

// Empty says whether the plan changes nothing, as that of a mere reboot does.
func (p *Plan) Empty() bool {
	return len(p.Paths)+len(p.Units)+len(p.Accounts) == 0 && p.Kernel == nil && p.OS == nil && p.Packages == nil
}

// Shelve takes out of a plan all that Apply would do. That is for the times when it does not describe the machine: before its
// packages are installed, and from when their removal begins.
func (p *Plan) Shelve() {
	p.shelved = p.Paths
	p.Paths, p.Units, p.Accounts, p.AccountFiles, p.Live = nil, nil, nil, nil, nil
	if p.Packages.Provisional {
		p.Kernel = nil
	}
}

// BeyondFirstFormat says whether a daemon of the first release would pass over some of the plan, and so of its rollback.
func (p *Plan) BeyondFirstFormat() bool {
	return p.Packages != nil || len(p.Live) > 0 ||
		slices.ContainsFunc(p.Actions, func(a disruption.Action) bool { return a.Command != nil }) ||
		slices.ContainsFunc(p.Accounts, func(c AccountChange) bool { return c.Before[host.Exclusive] != c.After[host.Exclusive] })
}

// Reboot makes the plan end in a reboot, if it does not yet.
func (p *Plan) Reboot(why string) {
	if p.Cost < pb.Cost_COST_REBOOT {
		p.Cost, p.Why = pb.Cost_COST_REBOOT, why
	}
}

// Reverse returns the plan that undoes this one.
func (p *Plan) Reverse() *Plan {
	back := &Plan{undo: true, Services: p.Services, Cost: p.Cost, shelved: p.shelved}
	for _, k := range kinds {
		k.reverse(p, back)
	}
	return back
}

// Apply makes accounts, files and enablement what the plan says. An update stops at the first task that fails, but an undo
// does all that it can.
func (m Machine) Apply(ctx context.Context, p *Plan) error {
	var tasks []func() error
	for _, k := range kinds {
		tasks = append(tasks, k.apply(ctx, m, p)...)
	}
	tasks = append(tasks, func() error { return m.Accounts.PlaceKeys(ctx) }) // The files may have changed where sshd reads them.
	defer m.Files.Keys().Sweep(ctx)                                          // So may a file that has a revoked key, or a new home may have come with one.
	tasks = append(tasks, func() error { return m.flushBoot(ctx, p) })
	var first error
	for _, task := range tasks {
		if ctx.Err() != nil || first != nil && !p.undo {
			return cmp.Or(first, ctx.Err())
		}
		if err := task(); first == nil {
			first = err
		}
	}
	return first
}

// Check says what Apply has yet to do.
func (m Machine) Check(ctx context.Context, p *Plan) error {
	for _, k := range kinds {
		if err := k.check(ctx, m, p); err != nil {
			return err
		}
	}
	return nil
}

// Release drops the inodes that Apply kept for a rollback.
func (m Machine) Release(p *Plan) {
	all := slices.Clone(p.AccountFiles)
	for _, c := range slices.Concat(p.Paths, p.shelved) {
		all = append(all, c.Path)
	}
	if p.Packages != nil {
		m.Release(p.Packages.First)
	}
	m.Files.Release(all)
}

// line is one change, as it is priced and as it is shown. A change with no name is only made along with another.
type line struct {
	disruption.Change
	shown []*pb.NodeChange
}

func (p *planner) price() error {
	var changes []disruption.Change
	for _, l := range p.lines {
		if l.Name != "" {
			changes = append(changes, l.Change)
		}
	}
	verdict := disruption.Judge(changes, p.Policy)
	p.Cost, p.Why, p.Actions = verdict.Cost, verdict.Why, slices.Concat(verdict.Actions, verdict.AfterBoot)
	if len(changes) == 0 && !p.Empty() {
		p.Cost, p.Why = pb.Cost_COST_WRITE, "write for the directories and links that go with the config"
	}
	if p.provisional != nil {
		if err := p.keepToProvisional(); err != nil {
			return err
		}
	} else if p.Packages != nil && p.Packages.Kernel {
		p.Reboot("reboot for a kernel")
	}
	if p.Cost == pb.Cost_COST_REBOOT {
		p.Live = nil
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
