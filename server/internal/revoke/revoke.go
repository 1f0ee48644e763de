// Package revoke has the rules for the list of revoked SSH keys: what a person may add to it, and what a node may hand back
// after a restore. It reaches the store only through package state.
package revoke

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/internal/sshkey"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

const (
	// MaxEntries is the length of the list past which no key is revoked.
	MaxEntries = 2000
	// maxStored leaves room beyond that for lifts and for what nodes hand back, within what one write to the store takes.
	maxStored  = 3500
	maxComment = 60
)

// Signer signs the entries, each half of a signature with another key: that of the CA before the last change of CA, and
// that of the current CA. So a backup from either side of that change takes the entry back.
type Signer struct {
	// Trusted are the keys of the CAs that the fleet trusts, oldest first. Only those are believed.
	Trusted [][]byte
	// Former is the key of the last CA that was dropped, if any was.
	Former []byte
}

// SignerOf returns a fleet's.
func SignerOf(f *fleet.Fleet) Signer {
	return Signer{Trusted: f.Authorities.RevocationKeys, Former: f.Authorities.GetFormerRevocationKey()}
}

const half = sha256.Size / 2

func digest(key []byte, e *pb.KeyEntry) []byte {
	mac := hmac.New(sha256.New, key)
	for _, field := range []string{e.GetId(), e.GetFingerprint(), e.GetComment(), e.GetAuthor()} {
		fmt.Fprintf(mac, "%d:%s", len(field), field)
	}
	fmt.Fprintf(mac, "%t %d", e.GetLifted(), e.GetTime().GetSeconds())
	return mac.Sum(nil)
}

func (s Signer) signature(e *pb.KeyEntry) []byte {
	before, current := s.Trusted[0], s.Trusted[len(s.Trusted)-1]
	if len(s.Trusted) == 1 && len(s.Former) > 0 {
		before = s.Former
	}
	return slices.Concat(digest(before, e)[:half], digest(current, e)[half:])
}

func (s Signer) believes(e *pb.KeyEntry) bool {
	shown := e.GetSignature()
	return len(shown) == sha256.Size && slices.ContainsFunc(s.Trusted, func(key []byte) bool {
		right := digest(key, e)
		return hmac.Equal(shown[:half], right[:half]) || hmac.Equal(shown[half:], right[half:])
	})
}

// lost returns those of a node's entries that this fleet signed and that a list lacks, signed anew. One entry may have
// several signatures, so entries are compared as they would be signed now.
func (s Signer) lost(list, offered []*pb.KeyEntry) []*pb.KeyEntry {
	var believed, have []*pb.KeyEntry
	for _, e := range sshkey.Missing(list, offered) {
		if s.believes(e) {
			believed = append(believed, s.signed(e))
		}
	}
	if len(believed) == 0 {
		return nil
	}
	for _, e := range list {
		have = append(have, s.signed(e))
	}
	return sshkey.Missing(have, believed)
}

// signed returns the fields of an entry that a signature covers, with that signature.
func (s Signer) signed(e *pb.KeyEntry) *pb.KeyEntry {
	return &pb.KeyEntry{
		Id: e.GetId(), Lifted: e.GetLifted(), Fingerprint: e.GetFingerprint(), Comment: e.GetComment(), Author: e.GetAuthor(),
		Time: &timestamppb.Timestamp{Seconds: e.GetTime().GetSeconds()}, Signature: s.signature(e),
	}
}

func (s Signer) revocation(tx *state.Tx, author, fingerprint, comment string) *pb.KeyEntry {
	return s.signed(&pb.KeyEntry{Id: rand.Text()[:16], Fingerprint: fingerprint, Comment: comment, Author: author, Time: timestamppb.New(tx.Now)})
}

// draft returns a list that may be appended to.
func draft(f *fleet.Fleet) *record.KeyList {
	return &record.KeyList{Entries: slices.Clip(f.Keys.GetEntries()), RepeatedIds: slices.Clone(f.Keys.GetRepeatedIds())}
}

func put(tx *state.Tx, list *record.KeyList, limit int) error {
	if len(list.GetEntries()) > limit {
		return status.Errorf(codes.ResourceExhausted, "this would take the list of revoked keys past its limit of %d entries, and nothing "+
			"was changed; drop the key from the configs, or add it to a file that sshd's RevokedKeys names", limit)
	}
	tx.PutKeys(list)
	return nil
}

// Revoke revokes keys, whose fingerprints have been checked. It returns those that were revoked already.
func (s Signer) Revoke(f *fleet.Fleet, tx *state.Tx, author string, keys []*pb.PublicKey) (already []string, err error) {
	list, named, limit := draft(f), sshkey.Set{}, maxStored
	var all []string
	for _, key := range keys {
		fingerprint := key.GetFingerprint()
		switch {
		case named[fingerprint]:
			continue
		case f.Keys.Revoked[fingerprint]:
			already = append(already, fingerprint)
		default:
			list.Entries = append(list.Entries, s.revocation(tx, author, fingerprint, text.Clip(text.Line(key.GetComment()), maxComment)))
			limit = MaxEntries
		}
		all, named[fingerprint] = append(all, fingerprint), true
	}
	for _, e := range sshkey.InForce(f.Keys.GetEntries()) {
		if named[e.GetFingerprint()] && !slices.Contains(list.GetRepeatedIds(), e.GetId()) {
			list.RepeatedIds = append(list.RepeatedIds, e.GetId())
		}
	}
	tx.Audit(author, "revoke key "+text.Some(all, 100, ", "))
	return already, put(tx, list, limit)
}

// Unrevoke lifts the revocations of some keys that the store has. One that a restore has lost is not lifted unseen.
func (s Signer) Unrevoke(f *fleet.Fleet, tx *state.Tx, author string, fingerprints []string) error {
	for _, fingerprint := range fingerprints {
		if !f.Keys.Revoked[fingerprint] {
			return status.Errorf(codes.NotFound, "the key %s is not revoked; `lockstep key list` lists those that are", fingerprint)
		}
	}
	list := draft(f)
	for _, e := range sshkey.InForce(f.Keys.GetEntries()) {
		if slices.Contains(fingerprints, e.GetFingerprint()) {
			lift := &pb.KeyEntry{Id: e.GetId(), Lifted: true, Fingerprint: e.GetFingerprint(), Author: author, Time: timestamppb.New(tx.Now)}
			list.Entries = append(list.Entries, s.signed(lift))
			list.RepeatedIds = slices.DeleteFunc(list.RepeatedIds, func(id string) bool { return id == e.GetId() })
		}
	}
	tx.Audit(author, "unrevoke key "+text.Some(fingerprints, 100, ", "))
	return put(tx, list, maxStored)
}

// TakeBack adds those of a node's entries that this fleet signed and that the store has lost.
func (s Signer) TakeBack(f *fleet.Fleet, tx *state.Tx, node string, entries []*pb.KeyEntry) error {
	list := draft(f)
	for _, e := range s.lost(f.Keys.GetEntries(), entries) {
		list.Entries = append(list.Entries, e)
		// An admin may have revoked the key again since this lift was lost, and been told that it is revoked already.
		if i := slices.Index(list.GetRepeatedIds(), e.GetId()); e.GetLifted() && i >= 0 {
			old := list.Entries[slices.IndexFunc(list.Entries, func(other *pb.KeyEntry) bool { return other.GetId() == e.GetId() })]
			again := s.revocation(tx, old.GetAuthor(), old.GetFingerprint(), old.GetComment())
			list.Entries, list.RepeatedIds[i] = append(list.Entries, again), again.GetId()
		}
	}
	added := len(list.GetEntries()) - len(f.Keys.GetEntries())
	if added == 0 {
		return nil
	}
	tx.Audit(fleet.Restorer, fmt.Sprintf("node %s hands back what the store had lost of the revoked keys (entries: %d)", node, added))
	return put(tx, list, maxStored)
}
