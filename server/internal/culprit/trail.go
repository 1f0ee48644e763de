package culprit

import (
	"context"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// trail is what the revisions have meant for one subject.
type trail struct {
	// stages are oldest first. If the trail is whole, the node ran the first of them. The last is the latest revision's.
	stages []*stage
	whole  bool
	// relabelled means that the node ran the first stage's rendered config with other labels or values.
	relabelled bool
	// secret is the last to be set of those that the node gets, if any.
	secret *fleet.Secret
}

// from returns the trail without the stages before one. It leaves t as it is, since trails are kept.
func (t *trail) from(i int) *trail {
	rest, first := *t, *t.stages[i]
	first.selectors = t.stages[0].selectors
	rest.stages = append([]*stage{&first}, t.stages[i+1:]...)
	return &rest
}

// stage is one revision as a node would have had it with its present labels and secrets.
type stage struct {
	info *pb.Revision
	// pool is nil if the node would have had none.
	pool *record.Pool
	// want and target are hashes.
	want, target string
	configs      selection
	// reselected has the older configs as this revision's pools would select them. Where that differs from the stage before,
	// a pool has changed, and not a config.
	reselected selection
	// selectors is set in the first and the last stage.
	selectors selectors
}

func (s *stage) number() int32 { return s.info.GetNumber() }

// held says whether the stage's configs are not those of its target.
func (s *stage) held() bool { return s.pool.GetHeld() != "" }

// walk makes the subjects' trails. It reads each revision once, newest first, and no further back than it must. It changes f.
func walk(ctx context.Context, st *state.State, f *fleet.Fleet, subjects []subject) (map[subject]*trail, error) {
	revisions, err := st.Revisions(ctx)
	if err != nil {
		return nil, err
	}
	trails, head := map[subject]*trail{}, f.Head
	for _, s := range subjects {
		trails[s] = &trail{secret: lastSecret(f, s)}
	}
	open := slices.Collect(maps.Keys(trails))
	var newer *revision
	for _, stored := range slices.Backward(revisions) {
		number := stored.GetInfo().GetNumber()
		if number > head.Number || len(open) == 0 {
			continue
		}
		if f.Head = head; number < head.Number {
			if f.Head, err = load(ctx, st, stored); err != nil {
				return nil, err
			}
		}
		r := newRevision(f.Head.Catalog, newer)
		open = slices.DeleteFunc(open, func(s subject) bool { return trails[s].extend(s, stageOf(f, s, stored.GetInfo(), r), r) })
		newer = r
	}
	return trails, nil
}

func load(ctx context.Context, st *state.State, stored *record.Revision) (*fleet.Head, error) {
	catalog := &record.Catalog{}
	if err := st.Load(ctx, stored.GetCatalog().GetDigest(), catalog); err != nil {
		return nil, err
	}
	return fleet.NewHead(stored.GetInfo().GetNumber(), catalog, func(digest string, into proto.Message) error {
		return st.Load(ctx, digest, into)
	})
}

func stageOf(f *fleet.Fleet, s subject, info *pb.Revision, r *revision) *stage {
	st := &stage{info: info, pool: f.Head.Pools[s.pool]}
	if s.node != "" {
		n := &fleet.Node{Node: f.Nodes[s.node].Node}
		n.Pool, _ = f.Head.Place(fleet.Labels(n.Node))
		st.pool, st.want = f.Head.Pools[n.Pool], f.Want(n).GetHash()
	}
	if st.target = f.TargetOf(st.pool).GetHash(); s.node == "" {
		st.want = st.target
	}
	st.configs = r.own.of(st.pool)
	return st
}

// extend puts an older stage before the others, and says whether there is no need to go further back.
func (t *trail) extend(s subject, older *stage, r *revision) (done bool) {
	if len(t.stages) == 0 {
		older.selectors = r.selectors()
	} else {
		t.stages[0].reselected = r.byNewerPools.of(t.stages[0].pool)
	}
	t.stages = slices.Insert(t.stages, 0, older)
	switch {
	case s.untried(), s.newcomer && older.number() < s.finished:
		return true
	case s.node != "" && s.ran == "" && len(t.stages) > 1 && t.stages[1].info.GetTime().AsTime().Before(s.joined):
		return true // A machine was never as a revision says that was over before it joined.
	case older.held():
		return false
	case s.ranExactly(older):
		t.whole, older.selectors = true, r.selectors()
		return true
	case s.ranConfigOf(older) && older.number() > 1: // An older revision may have the same config, and the values that it ran.
		return false
	}
	for i, st := range slices.Backward(t.stages) {
		if s.ranConfigOf(st) {
			t.stages, t.whole, t.relabelled = t.stages[i:], true, true
			return true
		}
	}
	return false
}

// ranExactly says whether a stage is what the subject ran, secrets aside.
func (s subject) ranExactly(st *stage) bool {
	switch {
	case s.node == "":
		return st.pool.GetTargetRevision() == s.finished
	case s.ran == "":
		return len(st.configs) == 0
	}
	had, _ := fleet.InputsHash(s.ran)
	gets, _ := fleet.InputsHash(st.want)
	return s.ranConfigOf(st) && had == gets
}

func (s subject) ranConfigOf(st *stage) bool {
	return s.ran != "" && !st.held() && fleet.ConfigHash(s.ran) == fleet.ConfigHash(st.want)
}

// lastSecret returns the secret that has changed last, of those that a subject's node gets.
func lastSecret(f *fleet.Fleet, s subject) (last *fleet.Secret) {
	if s.node == "" {
		return nil
	}
	for _, use := range f.Head.Pools[s.pool].GetNeeds().GetSecrets() {
		secret := f.Secret(f.Nodes[s.node], use.GetName())
		if secret != nil && (last == nil || secret.GetChangedAt() > last.GetChangedAt()) {
			last = secret
		}
	}
	return last
}
