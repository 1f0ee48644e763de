package revise

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/expand"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
	"github.com/lockstep-fleet/lockstep/server/internal/pernode"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// noValues is the values_mark of a change that left no node with values of its own.
const noValues = "none"

// inputs is what a rendered config takes from each node, and what it has for single ones.
type inputs struct {
	needs      *record.Needs
	nodeValues *pb.Blob
	byNode     map[string]string
	// sent is set only in a viewer's plan.
	sent *sent
}

// sent is the merge of those of a pool's configs that a viewer has sent. Nothing else is expanded for a viewer, since a
// template of the viewer's own could tell of stored values by its errors, its cost or its time.
type sent struct {
	spec    *pb.Blob
	byNode  map[string]string
	sources renderer.Sources
	// whole means that the pool has no other config.
	whole bool
}

func (r *Reviser) newExpander(ctx context.Context, blobs map[string][]byte, viewer bool) *pernode.Expander {
	load := r.loader(ctx, blobs)
	return &pernode.Expander{Viewer: viewer, Stop: ctx.Err, Load: func(b *pb.Blob) ([]byte, error) {
		data, err := load(b.GetDigest())
		if err == nil && data == nil && b.GetSize() > 0 {
			err = errors.New("its blob is missing")
		}
		return data, err
	}}
}

// addInputs completes a merge that has templates or secrets.
func (w *rendering) addInputs(m *merge, rendered *renderer.Rendered, configs []*renderer.Config) (err error) {
	parts := expand.Parts(rendered.Spec)
	if len(parts) == 0 {
		return nil
	}
	if m.byNode = rendered.NodeValues; len(m.byNode) > 0 {
		if m.nodeValues, err = w.addMessage(&record.NodeValues{ByNode: m.byNode}); err != nil {
			return err
		}
		w.size += int(m.nodeValues.GetSize())
	}
	if w.viewer() {
		m.needs = &record.Needs{Templates: true, AllLabels: true}
		return w.addSent(m, configs)
	}
	batch, err := w.expander.Batch(m.spec.GetDigest(), rendered.Spec)
	if e, ok := errors.AsType[*expand.Error](err); ok {
		m.hash, m.diagnostics = "", append(m.diagnostics, &pb.Diagnostic{Severity: pb.Severity_SEVERITY_ERROR, Message: e.Error()})
		return nil
	} else if err != nil {
		return err
	}
	m.needs = needsOf(batch.Program, rendered.Sources())
	return nil
}

func needsOf(program *expand.Program, sources renderer.Sources) *record.Needs {
	labels := program.Uses().Labels
	needs := &record.Needs{Labels: labels.Names, AllLabels: labels.All}
	for _, part := range program.Parts {
		needs.Templates = needs.Templates || part.Template != nil
		for _, name := range part.Uses().Secrets {
			needs.Secrets = append(needs.Secrets, &record.SecretUse{Name: name, Path: part.Path, Config: sources.Config(part)})
		}
	}
	order := func(a, b *record.SecretUse) int {
		return cmp.Or(cmp.Compare(a.GetName(), b.GetName()), cmp.Compare(a.GetPath(), b.GetPath()))
	}
	slices.SortStableFunc(needs.Secrets, order)
	needs.Secrets = slices.CompactFunc(needs.Secrets, func(a, b *record.SecretUse) bool { return order(a, b) == 0 })
	return needs
}

func (w *rendering) addSent(m *merge, configs []*renderer.Config) (err error) {
	own := slices.DeleteFunc(slices.Clone(configs), func(c *renderer.Config) bool { return w.given[c.Name()] == nil })
	rendered, _ := renderer.Render(own) // The whole merge has told what is wrong.
	if rendered == nil || !expand.Needed(rendered.Spec) {
		return nil
	}
	m.sent = &sent{byNode: rendered.NodeValues, sources: rendered.Sources(), whole: len(own) == len(configs)}
	m.sent.spec, err = w.addMessage(rendered.Spec)
	return err
}

// setInputs gives a pool what goes with its merge, whether or not its target changes.
func (w *rendering) setInputs(name string, pool *record.Pool, m *merge) {
	// A viewer's plan reads no stored template, so it knows the needs only of a target that stays.
	if w.sent[name] = m.sent; !w.viewer() || pool.GetTarget().GetHash() != m.hash {
		pool.Needs = m.needs
	}
	switch {
	case !pool.GetNeeds().GetTemplates():
		pool.ValuesMark = ""
	case proto.Equal(pool.GetNodeValues(), m.nodeValues):
	case w.viewer() || severalDiffer(w.base.NodeValues[name], m.byNode):
		pool.ValuesMark = cmp.Or(m.nodeValues.GetDigest(), noValues)
	}
	pool.NodeValues = m.nodeValues
}

// severalDiffer says whether the values of more than one node differ.
func severalDiffer(before, after map[string]string) bool {
	count := 0
	for name, values := range after {
		if before[name] != values {
			count++
		}
	}
	for name := range before {
		if _, stays := after[name]; !stays {
			count++
		}
	}
	return count > 1
}
