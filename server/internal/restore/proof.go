package restore

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// Signer signs the proofs that nodes keep. It is a key of one of the fleet's CAs.
type Signer []byte

// SignerOf returns that of the oldest CA, so that during a rotation a copy of the store from before can open the proofs.
func SignerOf(f *fleet.Fleet) Signer { return f.Authorities.ProofKeys[0] }

// signature binds a proof to a node's key, so that no other node can show it.
func (s Signer) signature(nodeKey, body []byte) []byte {
	mac := hmac.New(sha256.New, s)
	mac.Write(nodeKey)
	mac.Write(body)
	return mac.Sum(nil)
}

func (s Signer) sign(nodeKey []byte, p position, now time.Time) []byte {
	body, _ := proto.Marshal(&record.Proof{ // It has only numbers.
		Count: p.count, Id: p.id, Joined: p.joined, Archive: p.archive, Phases: p.phases, Time: timestamppb.New(now),
	})
	return append(s.signature(nodeKey, body), body...)
}

// Open returns the proof that a node shows, or nil if this fleet did not sign it for that node's key.
func (s Signer) Open(nodeKey, signed []byte) *record.Proof {
	if len(signed) < sha256.Size || !hmac.Equal(signed[:sha256.Size], s.signature(nodeKey, signed[sha256.Size:])) {
		return nil
	}
	proof := &record.Proof{}
	if proto.Unmarshal(signed[sha256.Size:], proof) != nil {
		return nil
	}
	return proof
}

// position is how far the store has come: in people's changes, and in one node's attempts. Neither ever goes back.
type position struct {
	count   int64
	id      uint64
	joined  int64
	archive int64
	phases  int32
}

func positionOf(f *fleet.Fleet, n *fleet.Node) position {
	p := position{
		count:   f.History.GetCount(),
		joined:  n.GetJoinTime().AsTime().UnixMicro(),
		archive: n.GetNextArchive(),
		phases:  int32(len(n.GetAttempt().GetEvents())),
	}
	if ids := f.History.GetIds(); len(ids) > 0 {
		p.id = ids[len(ids)-1]
	}
	return p
}

// Lost says whether the store lacks something that a node's proof tells of. It means nothing on a mirror that lags.
func Lost(f *fleet.Fleet, name string, nodeKey []byte, proof *record.Proof) bool {
	if proof == nil {
		return false
	}
	shown := position{proof.GetCount(), proof.GetId(), proof.GetJoined(), proof.GetArchive(), proof.GetPhases()}
	return lacks(f, name, nodeKey, shown)
}

func lacks(f *fleet.Fleet, name string, nodeKey []byte, shown position) bool {
	ids, age := f.History.GetIds(), f.History.GetCount()-shown.count
	switch {
	case shown.count < f.Epoch.GetBeganAt(): // Whatever was lost then, that epoch has seen to it.
		return false
	case age < 0, age < int64(len(ids)) && ids[len(ids)-1-int(age)] != shown.id:
		return true
	}
	n := f.Nodes[name]
	if n == nil || !bytes.Equal(n.GetKeyDigest(), nodeKey) || positionOf(f, n).joined != shown.joined {
		// Unless the node may have been removed since, the store has lost its joining.
		removed := func(r *record.Removal) bool {
			return r.GetCount() > shown.count && bytes.Equal(r.GetKeyDigest(), nodeKey)
		}
		return f.History.GetForgottenRemoval() <= shown.count && !slices.ContainsFunc(f.History.GetRemovals(), removed)
	}
	stored := positionOf(f, n)
	return stored.archive < shown.archive || stored.archive == shown.archive && stored.phases < shown.phases
}

// ErrWentBack ends a session under which the store went back. The node shows its proof when it opens the next.
var ErrWentBack = errors.New("it has gone back in time")

// Prover makes the proofs of one session.
type Prover struct {
	Signer Signer
	told   position
	unsent []byte
}

// Look makes a proof if the store has moved on. It says whether that is by a person's change, which is worth a message of
// its own. A node's own phases are proved along with their receipts.
func (p *Prover) Look(f *fleet.Fleet, n *fleet.Node, now time.Time) (news bool, err error) {
	stored, first := positionOf(f, n), p.told == position{}
	if stored == p.told {
		return false, nil
	}
	if !first && lacks(f, n.GetName(), n.GetKeyDigest(), p.told) {
		return false, ErrWentBack
	}
	news = stored.count != p.told.count
	p.told, p.unsent = stored, p.Signer.sign(n.GetKeyDigest(), stored, now)
	return news, nil
}

// Take returns the proof for the next message, or nil if the node has been sent the latest.
func (p *Prover) Take() []byte {
	proof := p.unsent
	p.unsent = nil
	return proof
}
