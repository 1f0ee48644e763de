package sandbox

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// failingFile lists the programs that count as failing.
const failingFile = "/run/failing-programs"

// programs has every program, and runs none.
type programs struct{ sandbox }

func (programs) Has(string) bool { return true }

func (p programs) Run(_ context.Context, purpose host.Purpose, command []string) error {
	failing, err := p.read(failingFile)
	if err == nil && slices.Contains(strings.Fields(failing), command[0]) {
		err = errors.New(command[0] + ": exit status 1")
	}
	return errors.Join(err, p.log(string(purpose)+" "+strings.Join(command, " ")))
}

func (p programs) Complaints(ctx context.Context, command []string, _ *regexp.Regexp) ([]string, error) {
	return nil, p.Run(ctx, host.Check, command)
}

func (programs) Stale(context.Context, []string) ([]string, error) { return nil, nil }
