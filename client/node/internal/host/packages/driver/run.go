package driver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host/systemd"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
	"github.com/lockstep-fleet/lockstep/internal/text"
)

// RefreshWithin bounds the reading of the repositories' indexes, since a mirror that trickles passes every other time limit.
const RefreshWithin = 10 * time.Minute

// Command is a run of a tool that changes nothing of the machine's.
type Command struct {
	Name string
	Args []string
	Env  []string
	Dir  string
}

// Output is what a command printed.
type Output struct{ Out, Err string }

// Run returns the output also if the command fails. The error then has the end of the standard error.
func (c Command) Run(ctx context.Context) (Output, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, c.Name, c.Args...)
	cmd.Env = append(append(tool.Environment(), "LC_ALL=C.UTF-8", "LANGUAGE=C"), c.Env...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = c.Dir, &stdout, &stderr
	err := tool.Execute(ctx, cmd)
	if _, exited := errors.AsType[*exec.ExitError](err); exited && stderr.Len() > 0 {
		err = fmt.Errorf("%s: %s", c.Name, Brief(stderr.String()))
	} else if err != nil {
		err = fmt.Errorf("%s: %w", c.Name, err)
	}
	return Output{stdout.String(), stderr.String()}, err
}

var password = regexp.MustCompile(`://[^/\s]*@`)

// Brief makes a tool's words fit in a message, and leaves out the passwords in addresses.
func Brief(said string) string {
	const size = 700
	var lines []string
	for line := range strings.Lines(password.ReplaceAllString(said, "://")) {
		if words := strings.Fields(line); len(words) > 0 {
			lines = append(lines, strings.Join(words, " "))
		}
	}
	if said = strings.Join(lines, "\n"); len(said) > size {
		said = said[:size/2] + "…" + said[len(said)-size/2:]
	}
	return text.Line(said)
}

// Refresh runs something that reads the repositories' indexes, and puts its failure in words.
func Refresh(ctx context.Context, refresh func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, RefreshWithin)
	defer cancel()
	switch err := refresh(limited); {
	case err == nil || ctx.Err() != nil:
		return ctx.Err()
	case limited.Err() != nil:
		return fmt.Errorf("the repositories cannot be read: their indexes did not arrive in %s", text.Age(RefreshWithin))
	default:
		return fmt.Errorf("the repositories cannot be read: %w", err)
	}
}

// TimerOn says whether a timer runs now, or will after the next boot.
func TimerOn(ctx context.Context, timer string) (bool, error) {
	state, err := systemd.Manager{}.FileState(ctx, timer)
	if err != nil || state == "" {
		return false, err
	}
	active, err := systemd.Manager{}.Active(ctx, timer)
	return state == "enabled" || active, err
}
