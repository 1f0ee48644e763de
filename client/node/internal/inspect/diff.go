package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/client/node/internal/update"
	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/expand"
	"github.com/lockstep-fleet/lockstep/internal/inspection"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// comparison is the making of one diff. It is no plan: a plan stops at the first path that cannot be changed, copies files, and
// may download packages.
type comparison struct {
	*Inspector
	ledger      *resource.Ledger
	expanded    *expand.Result
	want        *desired.State
	pending     bool
	showSecrets bool

	// shown is how many bytes of contents have been compared line by line.
	shown   int
	paths   []*pb.PathDiff
	changes []disruption.Change
}

func (i *Inspector) diff(ctx context.Context, assigned *pb.Assignment, req *pb.DiffNodeRequest) (*pb.NodeDiff, error) {
	if assigned.GetTarget() == nil {
		return nil, errors.New("it has no target to compare its files with")
	}
	ctx, cancel := context.WithTimeout(ctx, inspection.NodeTime)
	defer cancel()
	s, _ := i.journal.Read()
	c := &comparison{Inspector: i, pending: assigned.GetTarget().GetHash() != s.Current.Hash, showSecrets: req.GetShowSecrets()}
	var err error
	if c.ledger, err = i.ledgerOfDisk(ctx, s); err != nil {
		return nil, err
	}
	if c.expanded, err = i.space.PeekWant(ctx, assigned); err != nil {
		return nil, err
	}
	c.want = desired.Of(c.expanded.Spec)
	c.compareEnablement()
	c.comparePackages(s.Drifted)
	goals := c.goals(ctx)
	// If the time runs out, it does so on the largest files.
	slices.SortFunc(goals, func(a, b goal) int { return cmp.Or(cmp.Compare(a.size(), b.size()), cmp.Compare(a.name, b.name)) })
	for _, g := range goals {
		c.compare(ctx, g)
	}
	slices.SortStableFunc(c.paths, func(a, b *pb.PathDiff) int { return cmp.Compare(a.GetPath(), b.GetPath()) })
	c.blank()
	diff := &pb.NodeDiff{Config: assigned.GetTarget().GetName(), Pending: c.pending, Paths: c.paths}
	if !c.pending {
		diff.RepairCost = disruption.Judge(c.changes, assigned.GetDisruption()).Cost
	}
	return inspection.Diff(diff), nil
}

// ledgerOfDisk is the node's ledger, with the paths and the secrets that an update under way has written.
func (i *Inspector) ledgerOfDisk(ctx context.Context, s journal.State) (*resource.Ledger, error) {
	ledger, err := i.space.Ledger(ctx, s)
	if err == nil {
		ledger, err = i.machine.NormalizeLedger(ctx, ledger)
	}
	if err != nil || !update.Switched(s.Attempt) {
		return ledger, err
	}
	next, err := i.space.Ledger(ctx, journal.State{Ledger: s.Attempt.Ledger})
	if err != nil {
		return nil, err
	}
	for final, coming := range next.Paths {
		managed, known := ledger.Paths[final]
		if !known {
			managed = coming
		}
		managed.Secret = managed.Secret || coming.Secret
		ledger.Paths[final] = managed
	}
	return ledger, nil
}

func (c *comparison) compare(ctx context.Context, g goal) {
	out := &pb.PathDiff{Path: g.name}
	change := disruption.Change{Kind: disruption.Path, Name: g.name, Rule: g.rule}
	now, err := c.machine.Files.Stat(g.final)
	aspects := c.aspects(now, g)
	if err = cmp.Or(g.err, err); err == nil && len(g.parts) > 0 {
		var differ bool
		if differ, err = c.compareContents(ctx, g, now, out, &change); differ && now.Kind == host.File {
			aspects = slices.Insert(aspects, 0, "has other contents")
		}
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		aspects = []string{"could not be compared in " + inspection.NodeTime.String()}
	case err != nil:
		aspects = []string{"cannot be compared: " + err.Error()}
	case len(aspects) == 0:
		return
	case g.givenBack:
		aspects = append(aspects, "no config names it any more")
	}
	out.Summary = strings.Join(aspects, "; ")
	c.paths, c.changes = append(c.paths, out), append(c.changes, change)
}

var kindNames = map[host.Kind]string{host.Symlink: "symbolic link", host.Special: "device, socket or pipe"}

func kindName(k host.Kind) string { return cmp.Or(kindNames[k], string(k)) }

// aspects says how a path differs, but for its contents.
func (c *comparison) aspects(now host.Info, g goal) (aspects []string) {
	switch linked := g.Target != "" && g.Kind != host.Symlink; {
	case now.Kind == host.Absent && g.Kind == host.Absent, linked && c.machine.Files.Same(g.final, g.Target):
		return nil
	case now.Kind == host.Absent:
		return []string{"is missing"}
	case g.Kind == host.Absent:
		return []string{"is a " + kindName(now.Kind) + " that should not be there"}
	case linked:
		return []string{"is not a hard link to " + g.Target}
	case now.Kind != g.Kind:
		return []string{"is a " + kindName(now.Kind) + ", not a " + kindName(g.Kind)}
	}
	if now.Target != g.Target {
		aspects = append(aspects, fmt.Sprintf("points to %s, not %s", now.Target, g.Target))
	}
	if now.Mode != g.Mode {
		aspects = append(aspects, fmt.Sprintf("has mode %04o, not %04o", now.Mode, g.Mode))
	}
	if g.newOwner != "" {
		aspects = append(aspects, "does not belong to the new "+g.newOwner)
	} else if now.Owner != g.Owner {
		aspects = append(aspects, fmt.Sprintf("belongs to %d:%d, not %d:%d", now.UID, now.GID, g.UID, g.GID))
	}
	return aspects
}

// compareEnablement looks at the links that the node has made or removed for units, as far as the want still asks for that.
func (c *comparison) compareEnablement() {
	for _, final := range slices.Sorted(maps.Keys(c.ledger.Paths)) {
		managed := c.ledger.Paths[final]
		if managed.Unit == "" || managed.Want == nil || managed.Unwatched {
			continue
		}
		unit, enabled := c.want.Units[managed.Unit], managed.Want.Kind != host.Absent
		if c.pending && (unit == nil || unit.Enabled == nil || unit.GetEnabled() != enabled) {
			continue
		}
		if now, err := c.machine.Files.Stat(final); err == nil && now.Kind == managed.Want.Kind {
			continue
		}
		summary := "the unit is enabled by " + final + ", and should not be"
		if enabled {
			summary = "the unit lacks its link " + final
		}
		c.paths = append(c.paths, &pb.PathDiff{Path: managed.Name, Summary: summary})
		c.changes = append(c.changes, disruption.Change{Kind: disruption.Enablement, Name: managed.Unit, Rule: unit.GetRule()})
	}
}

// comparePackages goes by the node's last look for drift, since a package manager may be at work.
func (c *comparison) comparePackages(drifted []string) {
	for name := range c.ledger.Packages {
		if label := disruption.PackageLabel(name); slices.Contains(drifted, label) {
			c.paths = append(c.paths, &pb.PathDiff{Path: label, Summary: "is not as the config has it"})
			c.changes = append(c.changes, disruption.Change{Kind: disruption.Package, Name: name})
		}
	}
}

func (c *comparison) blank() {
	var summaries []string
	for _, p := range c.paths {
		summaries = append(summaries, p.GetSummary())
	}
	for n, summary := range c.secrets.Lines(summaries) {
		c.paths[n].Summary = summary
	}
}
