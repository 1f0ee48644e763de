package revise

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/expand"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/pernode"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// mostObstacles is how many different errors of templates are listed for one pool.
const mostObstacles = 20

// tryout expands a draft's templates for the nodes that the server knows.
type tryout struct {
	*draft
	reviser *Reviser
	// before and after are the fleet under the base and under the draft.
	before, after *fleet.Fleet
	specs         map[string]*pb.MachineSpec
	// excused are warnings of what the draft is not the cause of, so that --strict makes no errors of them.
	excused renderer.Diagnostics
}

// obstacle is one error, and the nodes that have it.
type obstacle struct {
	expand.Finding
	refuses bool
	nodes   []string
}

// fleetAfter returns a copy of a fleet with the draft as its head. It returns nil if nothing in the draft differs from node to node.
func (r *Reviser) fleetAfter(ctx context.Context, d *draft, before *fleet.Fleet) (*fleet.Fleet, error) {
	catalog := d.catalog()
	if len(d.valuedIn) == 0 && !slices.ContainsFunc(catalog.GetPools(), func(p *record.Pool) bool { return p.GetNeeds() != nil }) {
		return nil, nil
	}
	head, err := r.newHead(ctx, d.base.Number+1, catalog, d.blobs)
	if err != nil {
		return nil, err
	}
	after := before.Copy()
	after.SetHead(head)
	return after, nil
}

// tryTemplates adds an error for each mistake that the draft brings to a node, and returns the warnings that are excused.
func (r *Reviser) tryTemplates(ctx context.Context, d *draft, before, after *fleet.Fleet) (renderer.Diagnostics, error) {
	t := &tryout{draft: d, reviser: r, before: before, after: after, specs: map[string]*pb.MachineSpec{}}
	for _, name := range slices.Sorted(maps.Keys(d.pools)) {
		if d.pools[name].GetNeeds() == nil || d.viewer() && d.sent[name] == nil || len(d.diagnostics)+len(t.excused) >= maxFindings {
			continue
		}
		switch err := t.pool(ctx, name); {
		case errors.Is(err, pernode.ErrBudget) && d.guarded && !d.force:
			d.diagnostics = append(d.diagnostics, &pb.Diagnostic{Severity: pb.Severity_SEVERITY_ERROR, Message: fmt.Sprintf(
				"in pool %s: %v; put long loops in files that read nothing of the node, or pass --force to leave the rest unchecked",
				name, err)})
			return t.excused, nil
		case errors.Is(err, pernode.ErrBudget), errors.Is(err, pernode.ErrViewerBudget):
			return append(t.excused, &pb.Diagnostic{Severity: pb.Severity_SEVERITY_WARNING, Message: fmt.Sprintf(
				"in pool %s: %v, so the remaining nodes are not checked", name, err)}), nil
		case err != nil:
			return nil, err
		}
	}
	return t.excused, nil
}

func (t *tryout) batch(ctx context.Context, spec *pb.Blob) (*expand.Batch, error) {
	digest := spec.GetDigest()
	if t.specs[digest] == nil {
		data, err := t.reviser.loader(ctx, t.blobs)(digest)
		if len(t.specs) > 2 {
			clear(t.specs)
		}
		t.specs[digest] = &pb.MachineSpec{}
		if err := errors.Join(err, proto.Unmarshal(data, t.specs[digest])); err != nil {
			return nil, err
		}
	}
	return t.expander.Batch(digest, t.specs[digest])
}

func (t *tryout) pool(ctx context.Context, name string) error {
	members := t.after.Members(name)
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(members)), func(node string) bool {
		return members[node].GetWithheld() || !t.bearing[name] && !t.altered(members[node])
	})
	if len(names) == 0 && !t.bearing[name] {
		return nil
	}
	spec, byNode := t.pools[name].GetTarget().GetSpec(), t.after.Head.NodeValues[name]
	if own := t.sent[name]; own != nil {
		spec, byNode = own.spec, own.byNode
	}
	batch, err := t.batch(ctx, spec)
	if e, ok := errors.AsType[*expand.Error](err); ok {
		return t.tell(ctx, name, []*obstacle{{Finding: expand.Finding{Err: e}, refuses: !t.restored}})
	} else if err != nil {
		return err
	}
	if len(names) == 0 {
		return t.emptyPool(ctx, name, batch, byNode)
	}
	var found []*obstacle
	defer func() { t.expander.Left = 0 }()
	for i, node := range names {
		if i > 1 { // The cost of another pool's nodes says nothing of these.
			t.expander.Left = len(names) - i
		}
		own, err := t.node(ctx, members[node], batch, byNode[node])
		if err != nil {
			return cmp.Or(t.tell(ctx, name, found), err)
		}
		for _, o := range own {
			i := slices.IndexFunc(found, func(other *obstacle) bool { return *other.Err == *o.Err && other.refuses == o.refuses })
			switch {
			case i >= 0:
				found[i].nodes = append(found[i].nodes, node)
			case len(found) < mostObstacles || o.refuses && !slices.ContainsFunc(found, func(o *obstacle) bool { return o.refuses }):
				o.nodes, found = []string{node}, append(found, o)
			}
			if o.refuses && o.Err.Kind == expand.Limit { // Each further node would take as long.
				return t.tell(ctx, name, found)
			}
		}
	}
	return t.tell(ctx, name, found)
}

// altered says whether the draft gives a node another want.
func (t *tryout) altered(n *fleet.Node) bool {
	return t.after.Want(n).GetHash() != t.before.Want(t.before.Nodes[n.GetName()]).GetHash()
}

// node returns what would block a node.
func (t *tryout) node(ctx context.Context, n *fleet.Node, batch *expand.Batch, values string) ([]*obstacle, error) {
	inputs := t.after.Inputs(n)
	if t.viewer() {
		inputs = &pb.Inputs{Node: n.GetName(), Labels: fleet.Labels(n.Node), Values: values}
	}
	findings, err := blockers(t.expander, t.after, n, batch, inputs)
	if err != nil || len(findings) == 0 {
		return nil, err
	}
	had, err := t.hadBefore(ctx, n)
	var found []*obstacle
	for _, f := range findings {
		refuses := !t.restored && !had(f.Err)
		switch own := t.sent[n.Pool]; f.Err.Kind {
		case expand.MissingFact, expand.BadFact: // A node's own word must not stop anyone's apply.
			refuses = false
		case expand.MissingValue, expand.Mistake:
			if own != nil && !own.whole { // The stored values may have what it takes.
				continue
			}
		}
		found = append(found, &obstacle{Finding: f, refuses: refuses})
	}
	return found, err
}

// hadBefore returns a test of whether a node had an error before the draft. The line does not count, since an edit moves it.
func (t *tryout) hadBefore(ctx context.Context, n *fleet.Node) (had func(*expand.Error) bool, err error) {
	old := t.before.Nodes[n.GetName()]
	var findings []expand.Finding
	switch inputs := t.before.Inputs(old); {
	case t.viewer():
		blocked := t.before.Problem(old) == pb.Problem_PROBLEM_BLOCKED
		return func(e *expand.Error) bool { return blocked && e.Kind != expand.Limit }, nil
	case !t.altered(n):
		return func(*expand.Error) bool { return true }, nil
	case inputs != nil:
		var batch *expand.Batch
		if batch, err = t.batch(ctx, t.before.Head.Pools[old.Pool].GetTarget().GetSpec()); err == nil {
			findings, err = blockers(t.expander, t.before, old, batch, inputs)
		}
	}
	return func(e *expand.Error) bool {
		return slices.ContainsFunc(findings, func(f expand.Finding) bool { return f.Err.Path == e.Path && f.Err.Problem == e.Problem })
	}, err
}

// blockers returns the errors of a node's expansion, and the secrets that it takes and the node lacks.
func blockers(e *pernode.Expander, f *fleet.Fleet, n *fleet.Node, batch *expand.Batch, inputs *pb.Inputs) (found []expand.Finding, err error) {
	outcomes, err := e.Outcomes(batch, inputs, f.Facts(n))
	for i, outcome := range outcomes {
		part, secrets := batch.Parts[i], outcome.Secrets
		if outcome.Err != nil {
			found, secrets = append(found, expand.Finding{Part: part, Err: outcome.Err}), part.Uses().Secrets
		}
		if outcome.Err != nil && outcome.Err.Kind == expand.Limit {
			break
		}
		for _, name := range secrets {
			if f.Secret(n, name) == nil {
				found = append(found, lacksSecret(part, name, n.Pool))
			}
		}
	}
	return found, err
}

func lacksSecret(part expand.Part, name, pool string) expand.Finding {
	return expand.Finding{Part: part, Err: &expand.Error{Path: part.Path, Kind: expand.MissingSecret, Key: name, Problem: fmt.Sprintf(
		"the pool has no secret %q: set it first with `lockstep secret set %[1]s --pool %s`, or with --node for each node", name, pool)}}
}

// emptyPool finds what it can of a pool that has no nodes.
func (t *tryout) emptyPool(ctx context.Context, name string, batch *expand.Batch, byNode map[string]string) error {
	old := t.base.Pools[name]
	if !t.viewer() && t.pools[name].GetTarget().GetHash() == old.GetTarget().GetHash() {
		return nil
	}
	findings, err := t.expander.Try(batch, byNode)
	var found []*obstacle
	for _, f := range findings {
		if own := t.sent[name]; own == nil || own.whole || f.Err.Kind == expand.Limit {
			found = append(found, &obstacle{Finding: f, refuses: !t.restored && f.Err.Kind != expand.MissingValue})
		}
	}
	for _, part := range batch.Parts {
		for _, secret := range part.Uses().Secrets {
			if t.after.Secrets[fleet.Holder{Pool: name}][secret] == nil {
				refuses := !t.restored && len(fleet.UsesOf(old, secret)) == 0
				found = append(found, &obstacle{Finding: lacksSecret(part, secret, name), refuses: refuses})
			}
		}
	}
	return cmp.Or(t.tell(ctx, name, found), err)
}

// tell words a pool's obstacles.
func (t *tryout) tell(ctx context.Context, name string, found []*obstacle) error {
	if len(found) == 0 {
		return nil
	}
	sources, err := t.sources(ctx, name)
	if err != nil {
		return err
	}
	for _, o := range found {
		if o.Err.Kind == expand.MissingSecret && t.base.Pools[name] == nil {
			o.Err.Problem += "; since the pool is new, apply it without this config before that"
		}
		preface, nodes := "in pool "+name, text.Some(o.nodes, 5, ", ")
		switch {
		case o.refuses && nodes == "":
		case o.refuses:
			preface += ", for " + nodes
		default:
			preface += ", " + cmp.Or(nodes, "a new node") + " would be blocked"
		}
		diagnostic := sources.Diagnose(o.Part, o.Err, preface+": ")
		if config := sources.Config(o.Part); diagnostic.GetFile() == "" {
			diagnostic.File = t.configs[config].GetFile()
		}
		if o.refuses {
			t.diagnostics = append(t.diagnostics, diagnostic)
		} else {
			diagnostic.Severity, t.excused = pb.Severity_SEVERITY_WARNING, append(t.excused, diagnostic)
		}
	}
	return nil
}

func (t *tryout) sources(ctx context.Context, pool string) (renderer.Sources, error) {
	if own := t.sent[pool]; own != nil {
		return own.sources, nil
	}
	selected, err := fleet.SelectionsOf(t.after.Head.Catalog).Of(t.pools[pool].GetSpec())
	if err != nil {
		return renderer.Sources{}, err
	}
	configs, err := t.reviser.configs.load(ctx, selected.Configs, t.given)
	if err != nil {
		return renderer.Sources{}, err
	}
	return renderer.SourcesOf(configs), nil
}

// unknownNodes returns a notice for each given config that has values for names which are no nodes of its pools.
func (d *draft) unknownNodes(after *fleet.Fleet) (found renderer.Diagnostics) {
	for _, name := range slices.Sorted(maps.Keys(d.valuedIn)) {
		found = append(found, d.given[name].UnknownNodes(func(node string) bool {
			return after.Nodes[node] != nil && d.valuedIn[name][after.Nodes[node].Pool]
		})...)
	}
	return found
}
