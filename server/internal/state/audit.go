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

// keptAudits holds for people and for machines apart, so that a fleet's joining pushes out nothing that a person did.
const keptAudits = 10_000

// Audit records who makes this change, and marks it in the history. The pools are all that the action tells of. Without
// any, no user who is confined to pools reads the record.
func (tx *Tx) Audit(actor, action string, pools ...string) {
	tx.Mark()
	tx.audit(record.AuditKind_AUDIT_KIND_PERSON, actor, action, pools)
}

// AuditJoin records that a machine has let itself in, or has fetched its config for that.
func (tx *Tx) AuditJoin(actor, action string, pools ...string) {
	tx.audit(record.AuditKind_AUDIT_KIND_MACHINE, actor, action, pools)
}

func (tx *Tx) audit(kind record.AuditKind, actor, action string, pools []string) {
	key := fmt.Sprintf("%s%020d-%s", auditPrefix, tx.Now.UnixNano(), rand.Text()[:6])
	tx.put(key, &record.Audit{Time: timestamppb.New(tx.Now), Actor: actor, Action: action, Kind: kind, Pools: pools})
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
	seen := map[record.AuditKind]int{}
	for i, audit := range slices.Backward(audits) {
		kind := kindOf(audit)
		seen[kind]++
		if seen[kind] > keep {
			doomed = append(doomed, keys[i])
		}
	}
	return doomed
}

// kindOf goes by the words only for a record that has no kind. Those words are stored, and so can no longer change.
func kindOf(audit *record.Audit) record.AuditKind {
	switch {
	case audit.GetKind() != record.AuditKind_AUDIT_KIND_UNSPECIFIED:
		return audit.GetKind()
	case strings.HasPrefix(audit.GetActor(), "token "), strings.HasPrefix(audit.GetAction(), "readmit node "):
		return record.AuditKind_AUDIT_KIND_MACHINE
	}
	return record.AuditKind_AUDIT_KIND_PERSON
}
