// Package demo shows a rollout and a rollback on a fleet that lives in this process, and checks all that it claims.
// It touches nothing outside its temporary folder.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/progress"
)

// Options says how large a demo is, and where it is shown.
type Options struct {
	Nodes int
	// Keep leaves the fleet running afterwards, until the context ends.
	Keep bool
	Out  io.Writer
	// Screen is the terminal behind Out, if there is one.
	Screen *progress.Screen
}

// Run plays the demo. With Keep, the end of ctx is no error.
func Run(ctx context.Context, opts Options) (err error) {
	dir, err := os.MkdirTemp("", "lockstep-demo-")
	if err != nil {
		return fmt.Errorf("%w; set TMPDIR to a folder that you can write to", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	alive, crashed := context.WithCancelCause(ctx)
	defer crashed(nil)
	s := story{Options: opts, fleet: newFleet(dir, opts.Nodes, crashed)}
	defer s.stop()

	if err = s.tell(alive); err == nil && opts.Keep {
		if err = s.invite(); err == nil {
			<-alive.Done()
		}
	} else if err == nil {
		s.say("\nTo try it yourself on a fleet like this one, run: lockstep demo --keep")
		return nil
	}
	switch {
	case ctx.Err() != nil && opts.Keep:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case alive.Err() != nil:
		return context.Cause(alive)
	}
	return err
}

func (s *story) tell(ctx context.Context) error {
	// The limit is far above what a slow machine needs. It turns a hang into a message.
	limit := time.Minute + time.Duration(s.Nodes)*time.Second
	for i, act := range []struct {
		title string
		play  func(context.Context) error
	}{
		{"Start a fleet", s.start},
		{"Install a service, with no reboot", s.service},
		{"Roll out a change that needs a reboot", s.goodChange},
		{"Roll out a bad change", s.badChange},
		{"Delete the bad config", s.repair},
	} {
		if i > 0 {
			s.say("")
		}
		s.heading(fmt.Sprintf("%d. %s", i+1, act.title))
		ctx, cancel := context.WithTimeout(ctx, limit)
		err := act.play(ctx)
		cancel()
		if err != nil {
			return fmt.Errorf("the demo failed at step %d (%s): %w", i+1, act.title, err)
		}
	}
	return nil
}

func (s *story) invite() error {
	sample := filepath.Join(s.dir, "motd.yaml")
	if err := os.WriteFile(sample, []byte(configManifest("50-motd", "/etc/motd", "Managed by Lockstep\n")), 0o644); err != nil {
		return err
	}
	address, err := s.startPage()
	if err != nil {
		return err
	}
	s.say("")
	s.heading("The fleet stays up. Follow it in a browser:")
	s.say("\n  " + address + "\n")
	s.heading("In another terminal, try:")
	program := shellWord(os.Args[0])
	if strings.ContainsRune(os.Args[0], filepath.Separator) {
		// The other terminal may be in another folder.
		if path, err := filepath.Abs(os.Args[0]); err == nil {
			program = shellWord(path)
		}
	}
	s.say("")
	for _, command := range []string{
		"export LOCKSTEP_CONFIG=" + shellWord(s.configFile()),
		program + " get nodes",
		program + " apply -f " + shellWord(sample) + " --wait",
		"cat " + shellWord(filepath.Join(s.root(s.names[0]), "etc", "motd")),
		program + " get events " + s.names[0],
		program + " rollout undo --wait",
	} {
		s.say("  " + command)
	}
	s.say("\nPress Ctrl-C to stop it and remove its files.")
	return nil
}

var plainWord = regexp.MustCompile(`^[\w./+-]+$`)

func shellWord(s string) string {
	if plainWord.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
