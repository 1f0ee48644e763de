package session

import (
	"context"
	"errors"
	"maps"
	"sync"

	"github.com/lockstep-fleet/lockstep/internal/blob"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

// errNotYours is the same whether or not the blob exists, so that a node cannot test guesses at other pools' contents.
const errNotYours = refusal("that is not part of this node's target")

const errLost = refusal("part of the target is missing or damaged in the server's store")

// blobs serves each node the blobs of its own target, and no others.
type blobs struct {
	state  *state.State
	chunks chunkCache

	mu sync.Mutex
	// needed has, by the digest of a spec, the digests of the blobs that it names.
	needed map[string]map[string]bool
}

// chunk takes the target that the server assigned, never one that the node named.
func (b *blobs) chunk(ctx context.Context, target *pb.RenderedRef, req *pb.ChunkRequest) ([]byte, error) {
	if target == nil {
		return nil, errNotYours
	}
	if spec := target.GetSpec().GetDigest(); req.GetDigest() != spec {
		needed, err := b.neededBy(ctx, spec)
		if errors.Is(err, store.ErrNotFound) {
			return nil, errLost
		} else if err != nil {
			return nil, err
		}
		if !needed[req.GetDigest()] {
			return nil, errNotYours
		}
	}
	data, err := b.chunks.get(ctx, chunkKey{req.GetDigest(), req.GetOffset()})
	if errors.Is(err, store.ErrNotFound) {
		return nil, errLost
	}
	return data, err
}

func (b *blobs) neededBy(ctx context.Context, digest string) (map[string]bool, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if needed := b.needed[digest]; needed != nil {
		return needed, nil
	}
	spec := &pb.MachineSpec{}
	if err := b.state.Load(ctx, digest, spec); err != nil {
		return nil, err
	}
	needed := map[string]bool{}
	for _, one := range blob.Needed(spec) {
		needed[one.GetDigest()] = true
	}
	targets := map[string]bool{}
	b.state.Peek(func(f *fleet.Fleet) {
		for _, pool := range f.Head.Pools {
			targets[pool.GetTarget().GetSpec().GetDigest()] = true
		}
	})
	maps.DeleteFunc(b.needed, func(old string, _ map[string]bool) bool { return !targets[old] })
	b.needed[digest] = needed
	return needed, nil
}
