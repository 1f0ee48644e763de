package timeline

import (
	"context"

	"github.com/lockstep-fleet/lockstep/server/internal/budget"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// attemptsPerCheck is how many attempts are read between two looks at the garbage. They leave a few megabytes of it.
const attemptsPerCheck = 2000

// archiveReader reads earlier attempts, and keeps a long read from piling up garbage.
type archiveReader struct {
	state     *state.State
	unchecked int
}

func (r *archiveReader) read(ctx context.Context, ranges []state.ArchiveRange) ([][]state.Archived, error) {
	if r.unchecked >= attemptsPerCheck {
		r.unchecked = 0
		budget.CollectGarbage()
	}
	found, err := r.state.ReadArchive(ctx, ranges)
	for _, attempts := range found {
		r.unchecked += len(attempts)
	}
	return found, err
}
