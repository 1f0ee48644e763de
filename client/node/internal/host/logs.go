package host

import (
	"context"
	"time"
)

// LogEntry is one message in a machine's journal. Its text is as a program wrote it, and may have several lines.
type LogEntry struct {
	Time         time.Time
	Source, Text string
}

// Logs passes what some units logged to take, newest first, until take returns false.
type Logs func(ctx context.Context, units []string, take func(LogEntry) bool) error

// UnitError is a failure that a unit's log may explain.
type UnitError struct {
	Unit string
	Err  error
}

func (e UnitError) Error() string { return e.Err.Error() }
func (e UnitError) Unwrap() error { return e.Err }
