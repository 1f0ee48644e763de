//go:build external

package chaos

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// judgeHooks returns the most nodes that were out at once. A node is out from the start of its drain hook to that of its
// undrain hook. Either may run more than once.
func judgeHooks(log []string, limit int) (most int, err error) {
	out := map[string]bool{}
	for i, line := range log {
		switch node, hook, _ := strings.Cut(line, " "); {
		case hook == "drain":
			out[node] = true
		case hook == "undrain":
			delete(out, node)
		case !out[node]:
			return most, fmt.Errorf("hook %d: %s reboots while it is in service", i+1, node)
		}
		if most = max(most, len(out)); most > limit {
			return most, fmt.Errorf("hook %d: more than %d are out: %v", i+1, limit, slices.Sorted(maps.Keys(out)))
		}
	}
	if len(out) > 0 {
		return most, fmt.Errorf("still drained at the end: %v", slices.Sorted(maps.Keys(out)))
	}
	return most, nil
}

// receipt is a phase of one attempt of one node.
type receipt struct{ Node, Attempt, Phase string }

// receipts reads a daemon's log, which is JSON. A phase that was acknowledged again after a crash counts once.
func receipts(log string) map[receipt]bool {
	found := map[receipt]bool{}
	for line := range strings.Lines(log) {
		var entry struct {
			receipt
			Msg string
		}
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Msg == "got a receipt" {
			found[entry.receipt] = true
		}
	}
	return found
}

// judgeRecord checks that every phase with a receipt is on record, and that none is there twice.
func judgeRecord(got map[receipt]bool, events []*pb.Event) error {
	var wrong []error
	recorded := map[receipt]bool{}
	for _, e := range events {
		r := receipt{e.GetNode(), e.GetAttempt(), phase.Name(e.GetPhase())}
		if recorded[r] {
			wrong = append(wrong, fmt.Errorf("%v is on record twice", r))
		}
		recorded[r] = true
	}
	for r := range got {
		if !recorded[r] {
			wrong = append(wrong, fmt.Errorf("%v got a receipt, and is not on record", r))
		}
	}
	return errors.Join(wrong...)
}

func TestTheJudgesFindViolations(t *testing.T) {
	hooks := func(log ...string) error {
		_, err := judgeHooks(log, 1)
		return err
	}
	staged := &pb.Event{Node: "a", Attempt: "x", Phase: phase.Staged}
	got := receipts(`{"msg":"got a receipt","node":"a","attempt":"x","phase":"Staged"}` + "\n")
	for says, err := range map[string]error{
		"<nil>":                  errors.Join(hooks("a drain", "a drain", "a pre-reboot", "a undrain", "b drain", "b undrain"), judgeRecord(got, []*pb.Event{staged})),
		"more than 1 are out":    hooks("a drain", "b drain", "a undrain", "b undrain"),
		"while it is in service": hooks("a pre-reboot"),
		"still drained":          hooks("a drain"),
		"is not on record":       judgeRecord(got, nil),
		"is on record twice":     judgeRecord(got, []*pb.Event{staged, staged}),
	} {
		if !strings.Contains(fmt.Sprint(err), says) {
			t.Errorf("got %v, want %s", err, says)
		}
	}
}
