package state

import (
	"slices"
	"testing"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

func TestJoinsPushNoPersonOutOfTheAuditTrail(t *testing.T) {
	var audits []*record.Audit
	for _, actor := range []string{"ann", "bob", "token a", "token a", "token b", "token b", "ann"} {
		audits = append(audits, &record.Audit{Actor: actor})
	}
	got := surplus([]string{"0", "1", "2", "3", "4", "5", "6"}, audits, 2)
	if want := []string{"3", "2", "0"}; !slices.Equal(got, want) {
		t.Fatalf("dropped %v, want %v", got, want)
	}
}
