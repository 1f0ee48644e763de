package workspace

import (
	"context"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/expand"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// outdated is the last answer of Outdated, and what that was made from.
type outdated struct {
	record    string
	expansion *expansion
	facts     map[string]string
	paths     []string
}

func (d *Disk) facts(ctx context.Context) map[string]string {
	if d.Machine.Facts == nil {
		return nil
	}
	return d.Machine.Facts(ctx)
}

// usedFacts returns those of some facts that the files' templates can read.
func usedFacts(files map[string]expand.Used, facts map[string]string) map[string]string {
	used := map[string]string{}
	for _, file := range files {
		for _, key := range file.Facts {
			used[key] = facts[key]
		}
	}
	return used
}

// Outdated lists the paths whose templates would come to something else with the facts that the machine has now. It is cheap to
// call often.
func (d *Disk) Outdated(ctx context.Context, s journal.State) []string {
	of := s.Expansion.Of(s.Current)
	if last := &d.outdated; last.expansion == nil || last.record != of.Record {
		e, err := d.expansion(ctx, of)
		if err != nil {
			return nil
		}
		*last = outdated{record: of.Record, expansion: e, facts: e.Facts}
	}
	e := d.outdated.expansion
	if len(e.Facts) == 0 {
		return nil
	}
	all := d.facts(ctx)
	if facts := usedFacts(e.Files, all); !maps.Equal(facts, d.outdated.facts) {
		paths := d.compareFacts(ctx, s.Current, e, all)
		if ctx.Err() == nil {
			d.outdated.facts, d.outdated.paths = facts, paths
		}
	}
	return d.outdated.paths
}

// compareFacts expands a want again. If that fails, every path that reads a changed fact is outdated.
func (d *Disk) compareFacts(ctx context.Context, want journal.Ref, e *expansion, facts map[string]string) (paths []string) {
	for path, file := range e.Files {
		if slices.ContainsFunc(file.Facts, func(key string) bool { return facts[key] != e.Facts[key] }) {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	inputs := &pb.Inputs{}
	spec, unread := d.spec(ctx, want.Spec)
	frozen, lost := d.spec(ctx, e.Spec)
	if unread != nil || lost != nil || proto.Unmarshal(e.Inputs, inputs) != nil {
		return paths
	}
	result, _, err := d.expand(ctx, spec, inputs, facts)
	if err != nil {
		return paths
	}
	before, after := desired.Of(frozen).Paths, desired.Of(result.Spec).Paths
	return slices.DeleteFunc(paths, func(path string) bool { return sameContents(before[path], after[path]) })
}
