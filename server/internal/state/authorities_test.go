package state

import (
	"context"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/store"
)

func TestTheCAOfAnEarlierReleaseLeavesNoKeyBehind(t *testing.T) {
	s := openStore(t)
	certificate, key, err := pki.NewAuthority(time.Now())
	must(t, err)
	former, err := proto.Marshal(&record.Authority{Certificate: certificate, SealedKey: s.Seal(authorityKey, key)})
	must(t, err)
	_, err = s.Commit(t.Context(), store.Txn{Put: []store.Item{{Key: authorityKey, Value: former}}, Touch: []string{clockKey}})
	must(t, err)
	st := New(s)
	ctx, stop := context.WithCancel(t.Context())
	var mirror sync.WaitGroup
	defer mirror.Wait()
	defer stop()
	mirror.Go(func() { st.Mirror(ctx) })
	must(t, st.Sync(ctx))

	certificate, key, err = st.Authorities().Current().Successor(time.Now())
	must(t, err)
	must(t, st.Update(ctx, func(_ *fleet.Fleet, tx *Tx) error {
		tx.PutAuthorities(&record.Authorities{Pairs: []*record.KeyPair{{Certificate: certificate, Key: key}}})
		return nil
	}))
	item, err := s.Get(ctx, authorityKey)
	if must(t, err); item.Version != 0 {
		t.Error("the old CA is still in the store")
	}
}
