package identity

import (
	"bytes"
	"context"
	"errors"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

// Readmit gives a record to a node that joined after a restored backup was taken, as its certificate proves. For any other
// caller it does nothing.
func (d *Door) Readmit(ctx context.Context, caller pki.Identity) error {
	issued := pki.Issued(caller.Certificate)
	lost := func(f *state.Fleet) bool {
		n := f.Nodes[caller.Name]
		return f.Epoch.Lost(issued) && (n == nil || n.GetRestored().GetUnheard() && !bytes.Equal(n.Key(), caller.KeyDigest))
	}
	for {
		var due bool
		if d.state.Peek(func(f *state.Fleet) { due = lost(f) }); !due {
			return nil
		}
		if retired, err := d.state.Retired(ctx, caller.KeyDigest); err != nil || retired {
			return err
		}
		_, err := d.state.Try(ctx, func(f *state.Fleet, tx *state.Tx) error {
			if !lost(f) {
				return nil
			}
			rec := &record.Node{Name: caller.Name, JoinTime: timestamppb.New(issued), Restored: &record.Restored{Unheard: true}}
			rec.NextArchive = tx.Now.UnixMicro()
			if replaced := f.Nodes[caller.Name]; replaced != nil {
				tx.Retire(replaced.Node)
				rec = replaced.Draft()
			}
			rec.KeyDigest, rec.Labels = caller.KeyDigest, pki.Labels(caller.Certificate)
			rec.Restored = &record.Restored{Unheard: true, Hashes: rec.GetRestored().GetHashes(), Readmitted: true}
			tx.RequireUnretired(caller.KeyDigest)
			tx.PutNode(rec)
			tx.Audit(state.RestoreActor, state.Readmit+caller.Name+", which joined after the backup")
			return nil
		})
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}
