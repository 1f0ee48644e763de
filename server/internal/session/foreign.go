package session

import (
	"cmp"
	"context"
	"errors"

	"google.golang.org/grpc/metadata"

	"github.com/lockstep-fleet/lockstep/internal/wire"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/store"
)

// foreign says whether a node runs a config from elsewhere, all of which its pool's target would take away. It may bring one
// to its first session, as after a fleet was lost. A daemon that keeps no proof may also bring one from a past that the
// store has lost.
func (c *session) foreign(ctx context.Context, hello *pb.Hello) (bool, error) {
	brought, first := cmp.Or(hello.GetCurrent(), hello.GetFormer()), c.former == ""
	proves := len(metadata.ValueFromIncomingContext(ctx, wire.ProofHeader)) > 0
	if brought.GetSpec().GetSize() == 0 || proves && !first {
		return false, nil
	}
	var expected, otherPool bool
	c.state.Peek(func(f *fleet.Fleet) {
		n, hash := cmp.Or(f.Nodes[c.node.Name], &fleet.Node{}), brought.GetHash()
		onRecord := hash == n.GetCurrent().GetHash() || hash == n.GetAttempt().GetTarget().GetHash()
		expected = hash == f.Want(n).GetHash() || onRecord && !first
		otherPool = fleet.RenderedFor(brought) != n.Pool
	})
	if expected || first && otherPool {
		return !expected, nil
	}
	_, err := c.blobs.chunks.read(ctx, chunkKey{digest: brought.GetSpec().GetDigest()})
	if errors.Is(err, store.ErrNotFound) {
		return true, nil
	}
	return false, err
}
