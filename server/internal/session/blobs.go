package session

import (
	"bytes"
	"context"
	"errors"

	"github.com/lockstep-fleet/lockstep/internal/blob"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

// errNotYours is the same whether or not the blob exists, so that a node cannot test guesses at other pools' contents.
const errNotYours = refusal("that is not part of this node's target")

const errLost = refusal("part of the target is missing or damaged in the server's store")

const (
	// cacheBytes is what each of the two caches may hold.
	cacheBytes = 32 << 20
	// entryBytes is what a chunk counts for beside its bytes, and digestBytes what a digest in a set counts for.
	entryBytes, digestBytes = 256, 100
)

type chunkKey struct {
	digest string
	offset int64
}

// blobs serves each node the blobs of its own target, and no others.
type blobs struct {
	chunks *cache[chunkKey, []byte]
	// needed has, by the digest of a spec, the digests of the blobs that it names.
	needed *cache[string, map[string]bool]
}

func newBlobs(st *state.State, s *store.Store) *blobs {
	readChunk := func(ctx context.Context, key chunkKey) ([]byte, error) {
		data, err := s.Chunk(ctx, key.digest, key.offset)
		return bytes.Clone(data), err // Part of a chunk would hold on to all of it.
	}
	readNeeded := func(ctx context.Context, digest string) (map[string]bool, error) {
		spec, needed := &pb.MachineSpec{}, map[string]bool{}
		err := st.Load(ctx, digest, spec)
		for _, one := range blob.Needed(spec) {
			needed[one.GetDigest()] = true
		}
		return needed, err
	}
	return &blobs{
		chunks: newCache(cacheBytes, func(data []byte) int { return entryBytes + len(data) }, readChunk),
		needed: newCache(cacheBytes, func(set map[string]bool) int { return entryBytes + digestBytes*len(set) }, readNeeded),
	}
}

// chunk takes the target that the server assigned, never one that the node named.
func (b *blobs) chunk(ctx context.Context, target *pb.RenderedRef, req *pb.ChunkRequest) ([]byte, error) {
	if target == nil {
		return nil, errNotYours
	}
	if spec := target.GetSpec().GetDigest(); req.GetDigest() != spec {
		needed, err := b.needed.get(ctx, spec)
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
