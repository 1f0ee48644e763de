package command

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/input"
	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/pin"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

// roleUsage describes --pool where it selects nothing.
const roleUsage = "role `NAME` for configs that name none"

// sources are the flags that say which files to read.
type sources struct {
	paths    []string
	pool     string
	filesDir string
	offline  bool
}

func (a *app) sourceFlags(cmd *cobra.Command, s *sources, poolUsage string) {
	cmd.Flags().StringArrayVarP(&s.paths, "filename", "f", nil, "`PATH` of a file or a folder, or - for standard input (repeatable)")
	a.nameFlag(cmd, &s.pool, "pool", poolUsage, poolNames)
	cmd.Flags().StringVar(&s.filesDir, "files-dir", "", "`DIR` that Butane's local paths lead into (default: each file's own folder)")
	must(cmd.MarkFlagDirname("files-dir"))
	cmd.Flags().BoolVar(&a.strict, "strict", false, "take warnings for errors")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if len(s.paths) == 0 || slices.Contains(s.paths, "") {
			return usageError("missing -f PATH; give a file, a folder, or - for standard input")
		}
		return nil
	}
}

func (*app) pinFlags(cmd *cobra.Command, s *sources) {
	cmd.Flags().BoolVar(&s.offline, "offline", false, "contact no registry or web server, and refuse what is not pinned already")
}

// read finds, reads and checks the files, and prints what is wrong with them.
func (a *app) read(from sources, opts renderer.Options) (*input.Input, *renderer.Objects, error) {
	in, err := input.Find(from.paths, from.filesDir, a.stdin)
	if err != nil {
		return nil, nil, err
	}
	opts.Pool = from.pool
	objects, found := in.Read(opts)
	return in, objects, a.diagnose(once(once(found, input.ErrTooLarge), pin.ErrFull))
}

// once keeps only the first finding that tells of a limit on the whole input.
func once(found renderer.Diagnostics, limit error) renderer.Diagnostics {
	told := 0
	return slices.DeleteFunc(found, func(d *pb.Diagnostic) bool {
		if !strings.HasSuffix(d.GetMessage(), limit.Error()) {
			return false
		}
		told++
		return told > 1
	})
}

// objects reads the files for a command that uses no network.
func (a *app) objects(_ context.Context, from sources) (*renderer.Objects, error) {
	_, objects, err := a.read(from, renderer.Options{})
	if err != nil {
		return nil, err
	}
	// An apply leaves this to the server, which knows the fleet's disruption policy.
	return objects, a.diagnose(objects.CheckRules(nil))
}

// request reads the files and pins what they refer to, so that the server needs nothing else.
func (a *app) request(ctx context.Context, from sources) (*pb.ApplyRequest, error) {
	return interruptible(ctx, func() (*pb.ApplyRequest, error) {
		opts, pinner := renderer.Options{ForApply: true, Pin: pin.Offline}, pin.New(ctx)
		if !from.offline {
			opts.Pin = pinner.Pin
		}
		in, _, err := a.read(from, opts)
		if err != nil {
			return nil, err
		}
		return &pb.ApplyRequest{
			Manifests: in.Manifests(), SkippedFiles: in.Skipped(), Pins: pinner.Pins(), Pool: from.pool, Strict: a.strict,
		}, nil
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
	if a.strict {
		found = found.Strict()
	}
	if a.said == nil {
		a.said = map[string]bool{}
	}
	mistakes := 0
	for _, d := range found {
		// The server reads the files again, and finds the same.
		if line := (renderer.Diagnostics{d}).String(); !a.said[line] {
			a.said[line] = true
			fmt.Fprintln(a.stderr, line)
		}
		if d.GetSeverity() == pb.Severity_SEVERITY_ERROR {
			mistakes++
		}
	}
	if mistakes > 0 {
		return fmt.Errorf("refused because of %s", text.Count(mistakes, "error"))
	}
	return nil
}
