package state

import (
	"context"
	"encoding/hex"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/store"
)

func retiredKey(key []byte) string   { return retiredPrefix + "keys/" + hex.EncodeToString(key) }
func retiredName(name string) string { return retiredPrefix + "names/" + name }

// RetireKey records that a node's key no longer speaks for it, so that it is not taken for one that a restore lost.
func (tx *Tx) RetireKey(n *record.Node) {
	tx.markRemoval(n.GetKeyDigest())
	tx.put(retiredKey(n.GetKeyDigest()), &record.Retirement{Time: timestamppb.New(tx.Now)})
}

// RetireName does the same for every key that has had a name so far, if a restore may have lost some.
func (tx *Tx) RetireName(name string) {
	if tx.fleet.Epoch.Readmitting(tx.Now) {
		tx.put(retiredName(name), &record.Retirement{Time: timestamppb.New(tx.Now)})
	}
}

// Retired says whether a node's certificate has been retired, and returns the conditions under which that answer stands.
func (s *State) Retired(ctx context.Context, name string, key []byte, issued time.Time) (bool, []store.Condition, error) {
	byKey, err := s.store.Get(ctx, retiredKey(key))
	if err != nil {
		return false, nil, err
	}
	byName, err := s.store.Get(ctx, retiredName(name))
	retirement := &record.Retirement{}
	if err == nil {
		err = s.open(byName, retirement)
	}
	return byKey.Version != 0 || issued.Before(retirement.GetTime().AsTime()),
		[]store.Condition{{Key: byKey.Key, Version: byKey.Version}, {Key: byName.Key, Version: byName.Version}}, err
}

// spentRetirements returns the keys of those that no restore, past or to come, has a use for.
func (s *State) spentRetirements(ctx context.Context, now time.Time) (doomed []string, err error) {
	var needed bool
	if err := s.Read(ctx, func(f *fleet.Fleet) error { needed = f.Epoch.Readmitting(now); return nil }); err != nil || needed {
		return nil, err
	}
	keys, retirements, err := list[record.Retirement](ctx, s, retiredPrefix)
	for i, r := range retirements {
		if now.Sub(r.GetTime().AsTime()) > Retention {
			doomed = append(doomed, keys[i])
		}
	}
	return doomed, err
}
