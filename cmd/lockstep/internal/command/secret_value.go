package command

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/lockstep-fleet/lockstep/internal/wire"
)

// terminalLine is where a terminal cuts a line off without saying so: 1024 bytes on macOS, and 4096 on Linux, with the newline.
const terminalLine = 1023

// readSecret reads a secret's value from standard input, and no more of it than shows that it is too long.
func (a *app) readSecret(ctx context.Context, name string) (value []byte, err error) {
	if file, ok := a.stdin.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		value, err = a.askSecret(ctx, int(file.Fd()), name)
	} else {
		value, err = interruptible(ctx, func() ([]byte, error) { return io.ReadAll(io.LimitReader(a.stdin, wire.MaxSecretBytes+1)) })
	}
	if err != nil {
		return nil, err
	}
	return value, wire.CheckSecretValue(value)
}

func (a *app) askSecret(ctx context.Context, terminal int, name string) ([]byte, error) {
	before, err := term.GetState(terminal)
	if err != nil {
		return nil, err
	}
	// After an interrupt the read goes on, and would leave the echo off.
	defer func() { _ = term.Restore(terminal, before) }()
	fmt.Fprintf(a.stderr, "Value of %s (one line, not shown): ", name)
	value, err := interruptible(ctx, func() ([]byte, error) { return term.ReadPassword(terminal) })
	fmt.Fprintln(a.stderr)
	if len(value) >= terminalLine {
		return nil, errors.New("a terminal may cut so long a line short; give the value from a file or a pipe")
	}
	return value, err
}

// isLineWithNewline says whether a value is what echo makes of a password. A key in PEM is meant to end in a newline.
func isLineWithNewline(value []byte) bool {
	return utf8.Valid(value) && bytes.IndexByte(value, '\n') == len(value)-1
}
