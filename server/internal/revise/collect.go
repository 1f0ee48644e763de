package revise

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

const (
	// KeptRevisions is how many revisions stay on record.
	KeptRevisions = 100
	// keptWhenTight is how many stay once etcd is more than tightPercent full, if the others take up room.
	keptWhenTight = 2
	tightPercent  = 60
)

// Collect deletes old revisions and records, and the blobs and pages that nothing needs. It keeps all that a node runs, is moving
// to or could fall back to. It writes nothing if there is nothing to delete, and gives way with store.ErrConflict to anyone
// who makes a revision.
func (r *Reviser) Collect(ctx context.Context, now time.Time) error {
	return errors.Join(r.collect(ctx), r.state.Expire(ctx, now), r.state.CollectPages(ctx, now))
}

func (r *Reviser) collect(ctx context.Context) error {
	m := r.newMarks()
	var head *fleet.Head
	inUse, settled := map[string]bool{}, true
	err := r.state.Read(ctx, func(f *fleet.Fleet) error {
		head = f.Head
		for _, n := range f.Nodes {
			inUse[n.GetCurrent().GetSpec().GetDigest()] = true
			if !phase.Ends(fleet.LastEvent(n.GetAttempt()).GetPhase()) {
				inUse[n.GetAttempt().GetTarget().GetSpec().GetDigest()] = true
			}
		}
		for pool := range head.Pools {
			inUse[f.Progress[pool].GetCompleted().GetSpec().GetDigest()] = true
			settled = settled && (len(f.Members(pool)) == 0 || f.Progress[pool].GetCompleted().GetHash() == f.Target(pool).GetHash())
		}
		return nil
	})
	if err != nil {
		return err
	}
	revisions, err := r.state.Revisions(ctx)
	if err != nil {
		return err
	}
	usage, err := r.store.Usage(ctx)
	if err != nil {
		return err
	}
	kept, err := r.revisionsToKeep(ctx, revisions, usage)
	if err != nil {
		return err
	}
	// A config that nodes have yet to prove may have to be undone, however full etcd is.
	if !settled && slices.ContainsFunc(head.Catalog.GetConfigs(), func(c *record.Config) bool { return c.GetRevision() == head.Number }) {
		kept = max(kept, keptWhenTight)
	}
	old := max(len(revisions)-kept, 0)
	if err := r.state.DropRevisions(ctx, head, revisions[:old]); err != nil {
		return err
	}
	for _, revision := range revisions[old:] {
		if err := m.revision(ctx, revision); err != nil {
			return err
		}
	}
	for digest := range inUse {
		// Nodes name these, so they may not exist, or not be specs.
		if err := m.spec(ctx, digest); err != nil && !errors.Is(err, store.ErrNotFound) && !errors.Is(err, proto.Error) {
			return err
		}
	}
	if err := r.state.DropFailures(ctx, head, m.latches); err != nil {
		return err
	}
	_, err = r.store.CollectBlobs(ctx, m.blobs, state.Quiet(head)...)
	return err
}

// Tight says whether etcd is known to be so short of room that few revisions are kept.
func (r *Reviser) Tight(ctx context.Context) bool {
	usage, err := r.store.Usage(ctx)
	return err == nil && usage.Over(tightPercent)
}

// revisionsToKeep gives revisions up only if etcd is short of room and that frees some. What fills it may well be its
// own history, or the keys of others.
func (r *Reviser) revisionsToKeep(ctx context.Context, revisions []*record.Revision, usage store.Usage) (int, error) {
	count := len(revisions)
	if !usage.Over(tightPercent) || count < keptWhenTight {
		return KeptRevisions, nil
	}
	head, headErr := r.sizeOf(ctx, revisions[count-1:])
	previous, previousErr := r.sizeOf(ctx, revisions[count-2:count-1])
	latest, latestErr := r.sizeOf(ctx, revisions[count-keptWhenTight:])
	all, allErr := r.sizeOf(ctx, revisions)
	if err := errors.Join(headErr, previousErr, latestErr, allErr); err != nil {
		return 0, err
	}
	switch worthwhile := usage.Quota / 100; {
	case usage.Over(fullPercent) && previous-head > worthwhile:
		// The head has made room, but applies are refused, so none would ever push the previous revision out.
		return 1, nil
	case all-latest > worthwhile:
		return keptWhenTight, nil
	}
	return KeptRevisions, nil
}

// sizeOf returns the bytes that some revisions keep in the store together.
func (r *Reviser) sizeOf(ctx context.Context, revisions []*record.Revision) (int64, error) {
	m := r.newMarks()
	for _, revision := range revisions {
		if err := m.revision(ctx, revision); err != nil {
			return 0, err
		}
	}
	return m.size, nil
}

// marks is what one collection keeps.
type marks struct {
	*Reviser
	blobs   map[string]bool
	latches map[fleet.Latch]bool
	// opened holds the configs and specs whose own blobs are marked.
	opened map[string]bool
	// size is the bytes of the marked blobs.
	size int64
}

func (r *Reviser) newMarks() *marks {
	return &marks{Reviser: r, blobs: map[string]bool{}, opened: map[string]bool{}, latches: map[fleet.Latch]bool{}}
}

func (m *marks) revision(ctx context.Context, revision *record.Revision) error {
	catalog := &record.Catalog{}
	if err := m.state.Load(ctx, revision.GetCatalog().GetDigest(), catalog); err != nil {
		return err
	}
	m.mark(revision.GetCatalog())
	for _, rec := range catalog.GetConfigs() {
		if key := "config " + rec.GetBody().GetDigest(); !m.opened[key] {
			m.opened[key] = true
			config, err := decode(ctx, m.store, rec)
			if err != nil {
				return err
			}
			m.mark(append(config.Blobs(), rec.GetBody())...)
		}
	}
	for _, pool := range catalog.GetPools() {
		if pool.GetTarget() == nil {
			continue
		}
		m.latches[fleet.Latch{Pool: pool.GetSpec().GetName(), Hash: pool.GetTarget().GetHash()}] = true
		m.mark(pool.GetProvenance(), pool.GetNodeValues())
		if err := m.spec(ctx, pool.GetTarget().GetSpec().GetDigest()); err != nil {
			return err
		}
	}
	return nil
}

func (m *marks) spec(ctx context.Context, digest string) error {
	if m.opened["spec "+digest] {
		return nil
	}
	m.opened["spec "+digest], m.blobs[digest] = true, true
	spec := &pb.MachineSpec{}
	if err := m.state.Load(ctx, digest, spec); err != nil {
		return err
	}
	m.size += int64(proto.Size(spec))
	m.mark(append(blob.Needed(spec), spec.GetFirstBoot())...)
	return nil
}

func (m *marks) mark(blobs ...*pb.Blob) {
	for _, b := range blobs {
		if b.GetRemote() == nil && !m.blobs[b.GetDigest()] {
			m.blobs[b.GetDigest()] = true
			m.size += b.GetSize()
		}
	}
}
