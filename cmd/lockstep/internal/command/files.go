package command

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/input"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

// roleUsage describes --pool where it selects nothing.
const roleUsage = "role `NAME` for configs that name none"

// sources are the flags that say which files to read.
type sources struct {
	paths []string
	pool  string
}

func (a *app) sourceFlags(cmd *cobra.Command, s *sources, poolUsage string) {
	cmd.Flags().StringArrayVarP(&s.paths, "filename", "f", nil, "`PATH` of a file or a folder, or - for standard input (repeatable)")
	a.nameFlag(cmd, &s.pool, "pool", poolUsage, poolNames)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if len(s.paths) == 0 || slices.Contains(s.paths, "") {
			return usageError("missing -f PATH; give a file, a folder, or - for standard input")
		}
		return nil
	}
}

func (a *app) read(ctx context.Context, s sources) ([]renderer.File, error) {
	return interruptible(ctx, func() ([]renderer.File, error) {
		return input.Read(s.paths, a.stdin, func(path string) { a.note("skipped " + path + ": not a .yaml, .yml or .json file") })
	})
}

// interruptible abandons work when ctx ends. Neither a read from a pipe nor the renderer can be cancelled, and the process
// is about to exit.
func interruptible[T any](ctx context.Context, work func() (T, error)) (T, error) {
	var result, nothing T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = work()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return nothing, ctx.Err()
	}
}

// diagnose prints diagnostics, and returns an error if they refuse the input.
func (a *app) diagnose(found renderer.Diagnostics) error {
	if len(found) > 0 {
		fmt.Fprintln(a.stderr, found.String())
	}
	mistakes := 0
	for _, d := range found {
		if d.GetSeverity() == pb.Severity_SEVERITY_ERROR {
			mistakes++
		}
	}
	if mistakes > 0 {
		return fmt.Errorf("refused because of %s", text.Count(mistakes, "error"))
	}
	return nil
}
