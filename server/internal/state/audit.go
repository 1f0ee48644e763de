package state

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

const (
	// TokenActor and a token's id is the actor for a machine that joins. No user's name has a space.
	TokenActor = "token "
	// Readmit begins the action for a machine that joined after a restored backup.
	Readmit = "readmit node "
	// keptAudits holds for people and for machines apart, so that a fleet's joining pushes out nothing that a person did.
	keptAudits = 10_000
)

// Audit records who makes this change.
func (tx *Tx) Audit(actor, action string) {
	key := fmt.Sprintf("%s%020d-%s", auditPrefix, tx.Now.UnixNano(), rand.Text()[:6])
	tx.put(key, &record.Audit{Time: timestamppb.New(tx.Now), Actor: actor, Action: action})
}

// Audits reads the audit trail, oldest first.
func (s *State) Audits(ctx context.Context) ([]*record.Audit, error) {
	_, audits, err := list[record.Audit](ctx, s, auditPrefix)
	return audits, err
}

func (s *State) surplusAudits(ctx context.Context) ([]string, error) {
	keys, audits, err := list[record.Audit](ctx, s, auditPrefix)
	return surplus(keys, audits, keptAudits), err
}

// surplus returns the keys of all but the latest audit records of each kind.
func surplus(keys []string, audits []*record.Audit, keep int) (doomed []string) {
	seen := map[bool]int{}
	for i, audit := range slices.Backward(audits) {
		machine := strings.HasPrefix(audit.GetActor(), TokenActor) || strings.HasPrefix(audit.GetAction(), Readmit)
		if seen[machine]++; seen[machine] > keep {
			doomed = append(doomed, keys[i])
		}
	}
	return doomed
}
