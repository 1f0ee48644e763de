package forecast

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/expand"
	"github.com/lockstep-fleet/lockstep/internal/sensitive"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/pernode"
)

// maxVariants is how many different diffs of its nodes' own files a pool's plan shows. The most common come first.
const maxVariants = 10

// signature tells how the files that come of templates and secrets change on one node.
type signature struct {
	// paths says which of them change, and lines also how. Nodes with the same lines may differ in those around them, which
	// whole covers.
	paths, lines, whole string
	// blocked is why the node cannot expand its target, or "".
	blocked string
}

// expansion is a side for one node.
type expansion struct {
	*side
	batch *expand.Batch
	// outcomes is nil if the side is not expanded.
	outcomes []*expand.Outcome
}

// way is one node's way from what it runs to its target.
type way struct {
	from, to expansion
	// unsure has the paths at which the node may have other contents than its expansion says.
	unsure  map[string]bool
	blocked string
}

// expandFor leaves a side unexpanded if that fails, or if the plan has no more steps to spend.
func (f *forecaster) expandFor(s *side, inputs *pb.Inputs, n *node) (_ expansion, failure *expand.Error) {
	if len(s.parts) == 0 || inputs == nil || f.unexpanded {
		return expansion{side: s}, nil
	}
	e := expansion{side: s}
	var err error
	if e.batch, err = f.expander.Batch(s.digest, s.Spec); err == nil {
		e.outcomes, err = f.expander.Outcomes(e.batch, inputs, f.Fleet.Facts(n.placed))
	}
	if failure, _ = errors.AsType[*expand.Error](err); failure == nil && !errors.Is(err, pernode.ErrBudget) && !errors.Is(err, pernode.ErrViewerBudget) {
		f.err = cmp.Or(f.err, err)
	}
	for _, outcome := range e.outcomes {
		failure = cmp.Or(failure, outcome.Err)
	}
	if failure != nil {
		e.outcomes = nil
	}
	return e, failure
}

func (f *forecaster) wayOf(n *node, target *side) way {
	w, running := way{unsure: map[string]bool{}}, cmp.Or(f.running(n.GetCurrent()), nothing)
	var failure *expand.Error
	w.to, failure = f.expandFor(target, n.inputs, n)
	if w.blocked = obstacle(n, w.to, failure); w.blocked != "" {
		return w
	}
	// The server keeps no old inputs, so it knows those of a node only if they are still its present ones.
	values, secrets := fleet.InputsHash(n.GetCurrent().GetHash())
	hadValues, hadSecrets := fleet.InputsHash(n.wanted)
	if w.from = (expansion{side: running}); values == hadValues && (w.to.outcomes != nil || len(target.parts) == 0) {
		w.from, _ = f.expandFor(running, n.hadInputs, n)
	}
	mayDiffer := values != hadValues || n.mayGetOtherInputs || running.Spec.GetValues() != target.Spec.GetValues()
	for i, part := range running.parts {
		names := []string{part.Blob.GetSecret()}
		if w.from.outcomes != nil {
			names = w.from.outcomes[i].Secrets
		} else if part.Blob.GetTemplate() {
			names = slices.Collect(maps.Keys(n.hadInputs.GetSecrets()))
			w.unsure[part.Path] = w.unsure[part.Path] || mayDiffer || w.to.outcomes != nil
		}
		for _, name := range names {
			// A viewer's plan has no versions but those of a target that stays.
			rotates := !f.Blinded && n.hadInputs.GetSecrets()[name] != n.inputs.GetSecrets()[name]
			w.unsure[part.Path] = w.unsure[part.Path] || secrets != hadSecrets || n.from != n.placed.Pool && f.Blinded || rotates
		}
	}
	return w
}

// obstacle says why a node cannot expand its target, or returns "".
func obstacle(n *node, to expansion, failure *expand.Error) string {
	hasConnected := n.GetCapabilities() != nil
	switch {
	case len(to.parts) > 0 && hasConnected && fleet.ReportsOnlyChanges(n.Node):
		return "its daemon is too old for templates and secrets; upgrade lockstep-node"
	case failure != nil:
		return failure.Error()
	}
	for i, outcome := range to.outcomes {
		for _, name := range outcome.Secrets {
			if n.inputs.GetSecrets()[name] == "" {
				return fmt.Sprintf("%s: neither the node nor its pool has the secret %q", to.parts[i].Path, name)
			}
		}
	}
	return ""
}

// contents returns what a path is made of: the digests, and a function that reads the bytes.
func (f *forecaster) contents(e expansion, path string) (digests string, size int64, read func() string) {
	parts, own := e.Paths[path].Parts(), map[int][]byte{}
	for i, b := range parts {
		at, dynamic := e.partAt[b]
		if !dynamic || e.outcomes == nil {
			digests, size = digests+identity(b), size+b.GetSize()
			continue
		}
		own[i] = e.outcomes[at].Data
		digests, size = digests+"sha256-"+e.outcomes[at].Digest, size+int64(len(own[i]))
	}
	return digests, size, func() string {
		var all strings.Builder
		for i, b := range parts {
			data, expanded := own[i]
			if !expanded && b.GetRemote() == nil && b.GetSize() > 0 {
				if f.made[b.GetDigest()] == nil { // Each node would read it again.
					f.made[b.GetDigest()] = f.load(b.GetDigest())
				}
				data = f.made[b.GetDigest()]
			}
			all.Write(data)
		}
		return all.String()
	}
}

func (f *forecaster) signatureOf(w way) signature {
	if w.blocked != "" {
		return signature{blocked: w.blocked}
	}
	paths, lines, whole := sha256.New(), sha256.New(), sha256.New()
	fmt.Fprintln(paths, w.from.outcomes == nil, w.to.outcomes == nil)
	for _, path := range union(w.from.dynamic, w.to.dynamic) {
		before, oldSize, readOld := f.contents(w.from, path)
		after, newSize, readNew := f.contents(w.to, path)
		// An empty drop-in is none, which changes more than its contents.
		if fmt.Fprintln(paths, before == after, w.unsure[path], oldSize == 0, newSize == 0); before == after || !f.shows(w, path) {
			continue
		}
		pair := before + "/" + after
		if _, known := f.edits[pair]; !known && max(oldSize, newSize) <= maxFile && oldSize+newSize <= f.uncompared {
			f.uncompared -= oldSize + newSize
			f.edits[pair] = changedLines(readOld(), readNew())
		}
		fmt.Fprintln(lines, path, cmp.Or(f.edits[pair], pair))
		fmt.Fprintln(whole, path, pair)
	}
	which := string(paths.Sum(nil))
	return signature{paths: which, lines: which + string(lines.Sum(nil)), whole: string(whole.Sum(nil))}
}

// shows says whether a plan may have a diff of a path. If not, groups by its diff would look alike, and give away which nodes
// have the same contents.
func (f *forecaster) shows(w way, path string) bool {
	switch {
	case w.from.dynamic[path] && w.from.outcomes == nil, w.to.dynamic[path] && w.to.outcomes == nil:
		return false
	case f.Contents == pb.Disclosure_DISCLOSURE_UNSPECIFIED:
		return sensitive.Path(path, w.from.Paths) == "" && sensitive.Path(path, w.to.Paths) == ""
	}
	return f.Contents == pb.Disclosure_DISCLOSURE_ALL
}

// changedLines is a digest of the lines that a diff takes out and puts in.
func changedLines(before, after string) string {
	sum := sha256.New()
	for _, edit := range udiff.Lines(before, after) {
		fmt.Fprintf(sum, "%q%q", before[edit.Start:edit.End], edit.New)
	}
	return string(sum.Sum(nil))
}

// sign gives each node whose way has templates or secrets its signature. The rarer ones lose their lines.
func (f *forecaster) sign(members []*node, target *side, all bool) {
	counts := map[string]int{}
	var order []string
	for _, n := range members {
		dynamic := len(target.parts) > 0 || fleet.BeyondConfig(n.GetCurrent().GetHash()) != ""
		if idle := n.want == n.wanted && n.from == n.placed.Pool && !all; !dynamic || idle || n.GetCurrent().GetHash() == n.want {
			continue
		}
		n.signature = f.signatureOf(f.wayOf(n, target))
		if counts[n.lines]++; counts[n.lines] == 1 {
			order = append(order, n.lines)
		}
	}
	slices.SortStableFunc(order, func(a, b string) int { return cmp.Compare(counts[b], counts[a]) })
	shown := order[:min(len(order), maxVariants)]
	for _, n := range members {
		if !slices.Contains(shown, n.lines) {
			n.lines = ""
		}
	}
}

// sidesOf returns the ends of the way of a group of nodes that have the same signature, as the first of them has them.
func (f *forecaster) sidesOf(group []*node, target *side) (from, to *side) {
	n := group[0]
	w := f.wayOf(n, target)
	from, to = f.sideOf(w.from), f.sideOf(w.to)
	from.unsure = w.unsure
	if slices.ContainsFunc(group, func(other *node) bool { return other.whole != n.whole }) {
		to.sample = n.GetName()
	}
	to.varies = n.lines == "" && (to.sample != "" || len(group) == 1)
	return from, to
}

func (f *forecaster) sideOf(e expansion) *side {
	s := *e.side
	if e.outcomes == nil {
		return &s
	}
	contents := make([][]byte, len(e.outcomes))
	s.readsFacts = map[string]bool{}
	for i, part := range e.batch.Parts {
		contents[i] = e.outcomes[i].Data
		s.readsFacts[part.Path] = s.readsFacts[part.Path] || part.Uses().Facts.Any()
	}
	result := e.batch.With(contents)
	maps.Copy(f.made, result.Contents)
	s.State = desired.Of(result.Spec)
	return &s
}
