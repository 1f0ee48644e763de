package timeline

import (
	"slices"
	"unique"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// span sums up one attempt. A fleet of 10,000 nodes has 330,000 of them.
type span struct {
	number int64
	// These are the sequences of its first, second and last events, or 0 if it has none. The second is kept because all of a
	// pool's nodes begin their attempts at once, and then wait for a slot for most of the rollout.
	first, second, last int64
	pool                unique.Handle[string]
	hasLog              bool
}

func spanOf(number int64, a *record.Attempt) span {
	s := span{number: number, pool: unique.Make(a.GetPool()), hasLog: a.GetLogNumber() != 0}
	sequences := make([]int64, 0, 16)
	for _, e := range a.GetEvents() {
		sequences = append(sequences, e.GetSequence())
	}
	if slices.Sort(sequences); len(sequences) > 0 {
		s.first = sequences[0]
		s.second = sequences[min(1, len(sequences)-1)]
		s.last = sequences[len(sequences)-1]
	}
	return s
}

// earliestFrom returns the lowest sequence that any of its events from a sequence on can have.
func (s span) earliestFrom(sequence int64) int64 {
	if s.first >= sequence {
		return s.first
	}
	return max(s.second, sequence)
}
