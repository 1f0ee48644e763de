package identity

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

// Readmit gives a record to a node that joined after a restored backup was taken, as its certificate proves. For any other
// caller it does nothing.
func (j *Joins) Readmit(ctx context.Context, caller pki.Identity) error {
	issued := pki.Issued(caller.Certificate)
	lost := func(f *fleet.Fleet) bool {
		n := f.Nodes[caller.Name]
		if lost := f.Epoch.Lost(issued, time.Now()); n == nil || !lost {
			return lost
		}
		// Of two machines under one name, the later has replaced the earlier. A certificate's time has whole seconds.
		return !bytes.Equal(n.Key(), caller.KeyDigest) && !issued.Before(cmp.Or(n.GetKeyTime(), n.GetJoinTime()).AsTime().Truncate(time.Second))
	}
	for {
		var due bool
		if j.state.Peek(func(f *fleet.Fleet) { due = lost(f) }); !due {
			return nil
		}
		retired, unless, err := j.state.Retired(ctx, caller.Name, caller.KeyDigest, issued)
		if err != nil || retired {
			return err
		}
		_, err = j.state.Try(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
			if !lost(f) {
				return nil
			}
			rec := &record.Node{Name: caller.Name, JoinTime: timestamppb.New(issued), NextArchive: tx.Now.UnixMicro()}
			if replaced := f.Nodes[caller.Name]; replaced != nil {
				tx.RetireKey(replaced.Node)
				rec = replaced.Draft()
				fleet.ForgetMachine(rec)
				rec.KeyTime = timestamppb.New(issued)
			}
			rec.KeyDigest, rec.Labels = caller.KeyDigest, pki.Labels(caller.Certificate)
			rec.Restored = &record.Restored{Unheard: true, Hashes: rec.GetRestored().GetHashes(), Readmitted: true}
			for _, c := range unless {
				tx.Require(c)
			}
			tx.PutNode(rec)
			tx.AuditJoin(fleet.Restorer, "readmit node "+caller.Name+", which joined after the backup")
			return nil
		})
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}
