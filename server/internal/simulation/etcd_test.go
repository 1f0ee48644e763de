package simulation

import (
	"context"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

const leaderLock = "locks/leader"

// cause is who commits a transaction, and why.
type cause struct {
	server *server
	kind   kind
	// node is the one that it is about, if any, and ended says whether that acknowledges the end of its attempt.
	node  string
	ended bool
	// lease and clock are the leader's as it decided.
	lease int64
	clock time.Time
	// then runs if it commits, before the checks.
	then func()
}

type kind string

const (
	byLeader   kind = "the leader"
	byHello    kind = "a hello"
	byAck      kind = "an acknowledgement"
	bySession  kind = "a session"
	byOperator kind = "an operator"
	byLease    kind = "a lease"
)

// revision is what one commit changed of the mirrored keys. It is decoded once, for all mirrors.
type revision struct {
	items []store.Item
	edits state.Edits
}

// etcd is a store that is never wrong.
type etcd struct {
	versions map[string]int64
	log      []revision
	blobs    map[string]proto.Message
	// forgetful is for a run with a restore, in which the record is not the whole story that the checks take it for.
	forgetful bool
}

func (e *etcd) load(_ context.Context, digest string, into proto.Message) error {
	proto.Merge(into, e.blobs[digest])
	return nil
}

// unsealed keeps records as they are, which is quicker.
type unsealed struct{}

func (unsealed) Seal(_ string, value []byte) []byte             { return value }
func (unsealed) Unseal(_ string, sealed []byte) ([]byte, error) { return sealed, nil }

// commit says whether the transaction's conditions held.
func (r *run) commit(txn *store.Txn, why cause) bool {
	for _, c := range txn.If {
		if r.versions[c.Key] != c.Version {
			return false
		}
	}
	var items []store.Item
	write := func(key string, value []byte, version int64) {
		if r.versions[key] = version; strings.HasPrefix(key, "fleet/") {
			items = append(items, store.Item{Key: key, Value: value, Version: version})
		}
	}
	version := int64(len(r.log) + 1)
	for _, item := range txn.Put {
		write(item.Key, item.Value, version)
	}
	for _, key := range txn.Touch {
		write(key, nil, version)
	}
	for _, key := range txn.Delete {
		write(key, nil, 0)
	}
	edits, err := r.truth.Decode(context.Background(), store.Update{Items: items})
	if err != nil {
		r.Violatef("a record cannot be read: %v", err)
	}
	r.log = append(r.log, revision{items, edits})
	r.truth.Apply(edits)
	if why.then != nil {
		why.then()
	}
	if !r.forgetful {
		r.truth.Peek(func(f *fleet.Fleet) { r.checkCommit(f, txn, why) })
	}
	for _, s := range r.servers {
		s.watch()
	}
	return true
}
