// Package pernode expands pools' templates for the nodes that the server knows, within a budget for one call. It never reads
// a secret's value, and does no I/O of its own.
package pernode

import (
	"errors"

	"github.com/lockstep-fleet/lockstep/internal/expand"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// The budget is in steps. It grows with each node, so that a large fleet may take its time and a costly template is stopped
// after a few nodes.
const (
	baseBudget = 20_000_000
	nodeBudget = 20_000
	// firstLook is spent before the rest is estimated. It is all that a viewer's call gets, however large the fleet is.
	firstLook = 5_000_000
	// maxBatches is how many compiled specs are kept at a time.
	maxBatches = 4
)

// ErrBudget means that the templates cost too much for the number of nodes.
var ErrBudget = errors.New("the templates take too many steps to expand them for every node")

// ErrViewerBudget means that a viewer's call has had its share, although the templates are within the limits.
var ErrViewerBudget = errors.New("a viewer's plan expands no more than this")

// Expander serves one call.
type Expander struct {
	// Load reads a template.
	Load func(*pb.Blob) ([]byte, error)
	// Stop returns an error once the call is over. It may be nil.
	Stop   func() error
	Viewer bool
	// Left is how many nodes of the same pool are still to come, if that is known.
	Left int

	batches      map[string]*expand.Batch
	spent, nodes int
	// latest is what the last two nodes cost. A pool's first also pays for what the others share.
	latest [2]int
}

// Batch compiles a spec, which is known by the digest of its blob.
func (e *Expander) Batch(digest string, spec *pb.MachineSpec) (*expand.Batch, error) {
	if b := e.batches[digest]; b != nil {
		return b, nil
	}
	program, err := expand.Compile(spec, e.Load)
	if err != nil {
		return nil, err
	}
	if e.batches == nil || len(e.batches) == maxBatches {
		e.batches = map[string]*expand.Batch{}
	}
	e.batches[digest] = program.Batch()
	return e.batches[digest], nil
}

// Outcomes expands a batch's parts for one node.
func (e *Expander) Outcomes(b *expand.Batch, inputs *pb.Inputs, facts map[string]string) (outcomes []*expand.Outcome, err error) {
	err = e.spend(b, func() { outcomes = b.Outcomes(inputs, facts) })
	return outcomes, err
}

// Try is expand.Batch.Try within the budget.
func (e *Expander) Try(b *expand.Batch, nodeValues map[string]string) (found []expand.Finding, err error) {
	err = e.spend(b, func() { found = b.Try(nodeValues) })
	return found, err
}

func (e *Expander) spend(b *expand.Batch, work func()) error {
	if e.Stop != nil {
		if err := e.Stop(); err != nil {
			return err
		}
	}
	switch expected := e.spent + e.Left*min(e.latest[0], e.latest[1]); {
	case e.spent <= firstLook:
	case expected > baseBudget+(e.nodes+e.Left)*nodeBudget:
		return ErrBudget
	case e.Viewer:
		return ErrViewerBudget
	}
	before := b.Work
	work()
	e.spent, e.nodes = e.spent+b.Work-before, e.nodes+1
	e.latest = [2]int{e.latest[1], b.Work - before}
	return nil
}
