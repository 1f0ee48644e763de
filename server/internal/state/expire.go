package state

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/store"
)

// Retention is how long a deleted node's events and an expired token stay on record.
const Retention = 7 * 24 * time.Hour

// DropRevisions deletes revisions, as long as the head is quiet.
func (s *State) DropRevisions(ctx context.Context, head *fleet.Head, revisions []*record.Revision) error {
	keys := make([]string, len(revisions))
	for i, revision := range revisions {
		keys[i] = revisionKey(revision.GetInfo().GetNumber())
	}
	return s.drop(ctx, keys, Quiet(head)...)
}

// DropFailures forgets the failures under every latch that is not kept, as long as the head is quiet. Those of a patch are
// kept only while it is under way.
func (s *State) DropFailures(ctx context.Context, head *fleet.Head, keep map[fleet.Latch]bool) error {
	var keys []string
	s.Peek(func(f *fleet.Fleet) {
		for whole, failures := range f.Failures {
			latch := whole
			underWay := latch.Patch != "" && latch.Patch == f.Progress[latch.Pool].GetPatch().GetId()
			if latch.Hash = fleet.ConfigHash(latch.Hash); !underWay && !keep[latch] {
				for node := range failures {
					keys = append(keys, failureKey(whole, node))
				}
			}
		}
	})
	return s.drop(ctx, keys, Quiet(head)...)
}

// Expire deletes old tokens and surveys, what is kept of nodes long deleted, and the oldest audit records.
func (s *State) Expire(ctx context.Context, now time.Time) error {
	if err := s.expireSurveys(ctx, now); err != nil {
		return err
	}
	var doomed []string
	keys, tokens, err := list[record.Token](ctx, s, tokenPrefix)
	if err != nil {
		return err
	}
	for i, token := range tokens {
		if now.Sub(token.GetInfo().GetExpireTime().AsTime()) > Retention {
			doomed = append(doomed, keys[i])
		}
	}

	keys, departures, err := list[record.Audit](ctx, s, departedPrefix)
	if err != nil {
		return err
	}
	for i, departure := range departures {
		if now.Sub(departure.GetTime().AsTime()) <= Retention {
			continue
		}
		node, number, _ := strings.Cut(strings.TrimPrefix(keys[i], departedPrefix), "/")
		attempts, err := s.store.List(ctx, attemptPrefix+node+"/")
		if err != nil {
			return err
		}
		for _, attempt := range attempts {
			if attempt.Key < attemptPrefix+node+"/"+number {
				doomed = append(doomed, attempt.Key)
			}
		}
		doomed = append(doomed, keys[i])
	}

	audits, err := s.surplusAudits(ctx)
	if err != nil {
		return err
	}
	retirements, err := s.spentRetirements(ctx, now)
	if err != nil {
		return err
	}
	doomed = slices.Concat(doomed, audits, retirements)
	slices.Sort(doomed)
	return s.drop(ctx, slices.Compact(doomed))
}

func (s *State) drop(ctx context.Context, keys []string, conditions ...store.Condition) error {
	for some := range slices.Chunk(keys, store.MaxOps) {
		if err := s.commit(ctx, &store.Txn{If: conditions, Delete: some}); err != nil {
			return err
		}
	}
	return nil
}
