package expand

import (
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/lockstep-fleet/lockstep/internal/blob"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// maxRemembered is how many bytes of outcomes a batch keeps.
const maxRemembered = 16 << 20

// Batch expands a program for many nodes, with placeholders for secrets. A part is expanded once for all nodes that are alike
// in what it can read.
type Batch struct {
	*Program
	// Work is what it has really done, in steps.
	Work int

	remembered map[likeness]*Outcome
	size       int
}

// Outcome is one part for one node. Nodes may share it.
type Outcome struct {
	Data   []byte
	Digest string
	// Secrets are the names of those that it takes.
	Secrets []string
	// Err is nil if the part was expanded.
	Err *Error

	cost Cost
}

type likeness struct {
	part  int
	reads string
}

// Batch begins a batch.
func (p *Program) Batch() *Batch { return &Batch{Program: p, remembered: map[likeness]*Outcome{}} }

// Outcomes expands all parts for a node, in their order. It goes on after an error, unless that is a limit: then the parts
// that are left have the same outcome.
func (b *Batch) Outcomes(inputs *pb.Inputs, facts map[string]string) []*Outcome {
	run := b.For(Node{Inputs: inputs, Facts: facts, Secret: Placeholder})
	b.Work += len(inputs.GetValues())
	outcomes := make([]*Outcome, len(b.Parts))
	for i := range b.Parts {
		if i > 0 && outcomes[i-1].Err != nil && outcomes[i-1].Err.Kind == Limit {
			outcomes[i] = outcomes[i-1]
		} else {
			outcomes[i] = b.outcome(run, i)
		}
	}
	return outcomes
}

func (b *Batch) outcome(run *Run, i int) *Outcome {
	uses, before := b.Parts[i].Uses(), run.spent
	key := likeness{i, run.reads(uses)}
	b.Work += 4 + len(key.reads)/bytesPerStep
	if o := b.remembered[key]; o != nil {
		after := Cost{before.Steps + o.cost.Steps, before.Bytes + o.cost.Bytes}
		if after.Steps <= maxSpecSteps && after.Bytes <= maxSpecBytes {
			run.spent = after
			return o
		}
	}
	out, err := run.Expand(b.Parts[i])
	o := &Outcome{Data: out.Data, Secrets: out.Secrets, cost: Cost{run.spent.Steps - before.Steps, run.spent.Bytes - before.Bytes}}
	o.Digest = blob.Of(o.Data).GetDigest()
	o.Err, _ = errors.AsType[*Error](err)
	b.Work += o.cost.Work()
	// An error may name what the part cannot read, or come of what other parts have spent.
	if size := len(key.reads) + cap(o.Data) + 256; o.Err == nil && !uses.Name && b.size+size <= maxRemembered {
		b.remembered[key], b.size = o, b.size+size
	}
	return o
}

// reads spells all that a template can read of the node.
func (r *Run) reads(uses Uses) string {
	var form []byte
	add := func(s string) { form = append(append(strconv.AppendInt(form, int64(len(s)), 10), ':'), s...) }
	addKeys := func(keys Keys, has map[string]string) {
		for _, key := range keys.Of(has) {
			if s, ok := has[key]; ok {
				add(key)
				add(s)
			}
		}
		form = append(form, '/')
	}
	addKeys(uses.Labels, r.node.Inputs.GetLabels())
	addKeys(uses.Facts, r.node.Facts)
	if r.err != nil || uses.Values.All || slices.ContainsFunc(uses.Values.Names, func(key string) bool { return r.own[key] != nil }) {
		add(r.node.Inputs.GetValues())
	}
	return string(form)
}

// Finding is an error of a part.
type Finding struct {
	Part Part
	Err  *Error
}

// Try finds what it can without a real node: the limits, and what is wrong with templates that read no label and no fact.
// It takes the first node that has values of its own, if there is one.
func (b *Batch) Try(nodeValues map[string]string) (found []Finding) {
	inputs, named := &pb.Inputs{Node: "node"}, len(nodeValues) > 0
	if named {
		inputs.Node = slices.Min(slices.Collect(maps.Keys(nodeValues)))
		inputs.Values = nodeValues[inputs.Node]
	}
	for i, o := range b.Outcomes(inputs, nil) {
		switch uses := b.Parts[i].Uses(); {
		case o.Err == nil:
		case o.Err.Kind == Limit:
			return append(found, Finding{b.Parts[i], o.Err})
		case !uses.Labels.Any() && !uses.Facts.Any() && (named || !uses.Name || o.Err.Kind == MissingValue):
			found = append(found, Finding{b.Parts[i], o.Err})
		}
	}
	return found
}
