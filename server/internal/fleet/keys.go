package fleet

import (
	"crypto/sha256"
	"encoding/hex"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/sshkey"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// Keys is the list of revoked keys. The zero value is an empty list.
type Keys struct {
	*record.KeyList
	// Revoked has the keys with a revocation in force.
	Revoked sshkey.Set

	version string
	// lengths says how many entries the list had at each of its versions.
	lengths map[string]int
}

// NewKeys reads a list, which may be nil. A version is a hash of all entries so far, so a store that went back in time and then
// went on gives out no version of the lost past for another list.
func NewKeys(list *record.KeyList) Keys {
	k := Keys{KeyList: list, Revoked: sshkey.Revoked(list.GetEntries()), lengths: map[string]int{}}
	for i, e := range list.GetEntries() {
		sum := sha256.Sum256(append([]byte(k.version), e.GetSignature()...))
		k.version = hex.EncodeToString(sum[:12])
		k.lengths[k.version] = i + 1
	}
	return k
}

// Version is empty while the list is.
func (k Keys) Version() string { return k.version }

// LengthAt says how many entries the list had at a version, if it ever had that version.
func (k Keys) LengthAt(version string) (length int, known bool) {
	length, known = k.lengths[version]
	return length, known || version == ""
}

// Done says whether a node has acknowledged the whole of a list that is not empty.
func (k Keys) Done(p *record.KeyProgress) bool {
	return k.version != "" && int(p.GetAcknowledged()) == len(k.GetEntries())
}

// KeysAcknowledged returns how many of the list's entries a node can be trusted to have applied, and why it may lack later ones.
func (f *Fleet) KeysAcknowledged(n *Node) (int, pb.PendingReason) {
	count := int(n.GetKeys().GetAcknowledged())
	switch {
	case n.GetConflict() != nil:
		return 0, pb.PendingReason_PENDING_REASON_TWO_MACHINES
	case n.GetKeys().GetProblem() != "":
		return 0, pb.PendingReason_PENDING_REASON_FAILING
	case !f.Connected(n):
		return count, pb.PendingReason_PENDING_REASON_OFFLINE
	case n.GetKeys() == nil:
		return 0, pb.PendingReason_PENDING_REASON_UNSUPPORTED
	}
	return count, pb.PendingReason_PENDING_REASON_WORKING
}

// awaitNodesFor is how long after a restore the first node may take to come back. The wait must end, since the fleet may have
// been lost along with its server.
const awaitNodesFor = 2 * time.Minute

// AwaitsKeys says whether nodes may be about to hand back revocations that a restore lost.
func (f *Fleet) AwaitsKeys(now time.Time) bool {
	gaps := f.Epoch.GetGaps()
	if len(gaps) == 0 {
		return false
	}
	heard := len(f.Nodes) == 0
	for _, n := range f.Nodes {
		if n.GetKeys().GetAhead() && f.Connected(n) {
			return true
		}
		heard = heard || !n.GetRestored().GetUnheard()
	}
	return !heard && now.Sub(gaps[len(gaps)-1].GetEndTime().AsTime()) < awaitNodesFor
}
