package state

import (
	"slices"
	"testing"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

func TestJoinsPushNoPersonOutOfTheAuditTrail(t *testing.T) {
	const person, machine = record.AuditKind_AUDIT_KIND_PERSON, record.AuditKind_AUDIT_KIND_MACHINE
	audits := []*record.Audit{
		// The first release stored no kind.
		{Actor: "ann"},
		{Actor: "bob"},
		{Actor: "token a"},
		{Actor: "the restore", Action: "readmit node n1"},
		{Actor: "in other words", Kind: machine},
		{Actor: "token b", Kind: machine},
		{Actor: "ann", Kind: person},
	}
	got := surplus([]string{"0", "1", "2", "3", "4", "5", "6"}, audits, 2)
	if want := []string{"3", "2", "0"}; !slices.Equal(got, want) {
		t.Fatalf("dropped %v, want %v", got, want)
	}
}
