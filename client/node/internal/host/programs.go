package host

import (
	"context"
	"regexp"
)

// Purpose is why a program is run.
type Purpose string

// The purposes, as a sandbox logs them.
const (
	Check Purpose = "check"
	Run   Purpose = "run"
)

// Programs are those of the machine's that check a config, or make it take effect, and those that already run.
type Programs interface {
	// Has says whether a program is there. A name without a slash is looked for on the PATH.
	Has(program string) bool
	// Run runs a program with its arguments, and no shell. Its error has the end of what the program printed.
	Run(ctx context.Context, purpose Purpose, command []string) error
	// Complaints runs a check, and returns the lines of its output that match a pattern, whatever its exit status.
	Complaints(ctx context.Context, command []string, pattern *regexp.Regexp) ([]string, error)
	// Stale lists the services with a process that runs code from one of some paths, where that has since been replaced.
	Stale(ctx context.Context, paths []string) (units []string, err error)
}
