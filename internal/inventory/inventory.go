// Package inventory has what nodes and servers agree on about lists of packages. It does no I/O.
package inventory

import (
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/blob"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// MaxPackages is the length of the longest list that a node may send.
const MaxPackages = 20_000

// Digest names an inventory, as Assignment.inventory does.
func Digest(i *pb.Inventory) string {
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(i) // One that cannot be encoded cannot be sent either.
	return blob.Of(data).GetDigest()
}
