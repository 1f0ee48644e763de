// Package job runs dpkg or rpm in a systemd unit of its own, which outlives the daemon.
package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host/systemd"
	"github.com/lockstep-fleet/lockstep/client/node/internal/progress"
	"github.com/lockstep-fleet/lockstep/internal/backoff"
	"github.com/lockstep-fleet/lockstep/internal/disk"
	"github.com/lockstep-fleet/lockstep/internal/text"
)

const (
	// Unit is the transient service. There is one at a time.
	Unit = "lockstep-packages.service"
	// Dir has the last job's script, output and exit status. It is in memory, so a job can run on a disk that is full.
	Dir = "/run/lockstep-packages"
	// Log is the last job's output.
	Log = Dir + "/log"

	scriptFile = Dir + "/script"
	statusFile = Dir + "/status"
	pollEvery  = 100 * time.Millisecond
	// startWithin is how long systemd may refuse to start the unit. It refuses during a shutdown, which ends the daemon sooner.
	startWithin = 30 * time.Second
)

var (
	// ErrLocked means that another program took the database's lock first, and that the job changed nothing.
	ErrLocked = errors.New("another program holds the package database's lock")
	// ErrKilled means that the job was ended by force.
	ErrKilled = errors.New("the package manager was killed")
)

// Failure is a job that ran to its end, and failed. It is the end of the output.
type Failure string

func (f Failure) Error() string { return string(f) }

// Job is a shell script in three parts.
type Job struct {
	// First may end the script with Locked.
	First string
	// Work runs in a subshell, and its status is the job's.
	Work string
	// Last always follows Work, once all is on the disk. It finds Work's status in $status.
	Last string
}

// Locked is the status with which First says that the lock is taken.
const Locked = "75"

// Command returns a line of a script that runs a command with exactly these arguments.
func Command(args ...string) string {
	quoted := make([]string, len(args))
	for i, arg := range args {
		quoted[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}

func (j Job) script() string {
	return `exec >>` + Log + ` 2>&1 </dev/null
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LC_ALL=C.UTF-8
umask 022
report() { echo "$1" >` + statusFile + `; exit 0; }
` + j.First + `
(
` + j.Work + `
)
status=$?
[ $status = 0 ] || status=1
for dir in / /etc /usr /var /var/lib /boot /opt; do [ ! -d $dir ] || echo $dir; done | xargs sync -f
` + j.Last + `
report $status
`
}

// Run starts a job and waits for it. If ctx ends, the job goes on. The caller makes sure that no other job runs.
func (j Job) Run(ctx context.Context) error {
	err := errors.Join(os.MkdirAll(Dir, 0o700), os.RemoveAll(statusFile), os.RemoveAll(Log), disk.Write(scriptFile, []byte(j.script()), 0o600))
	if err != nil {
		return err
	}
	if err := runUnit(ctx); err != nil {
		return err
	}
	status, err := disk.ReadText(statusFile)
	if err != nil {
		return err
	}
	switch strings.TrimSpace(status) {
	case "0":
		return nil
	case Locked:
		return ErrLocked
	case "":
		return fmt.Errorf("%w: %s", ErrKilled, tail())
	}
	return Failure(tail())
}

// runUnit tries again until the script has begun. systemd may not yet have forgotten the last unit of that name.
func runUnit(ctx context.Context) error {
	defer progress.Awaiting(ctx)()
	for began := time.Now(); ; {
		refused := systemd.Manager{}.StartWork(ctx, Unit, "Lockstep changes packages", "/bin/sh", scriptFile)
		if err := Wait(ctx); err != nil {
			return err
		}
		_, silent := os.Stat(Log)
		if silent == nil {
			return nil
		}
		if time.Since(began) > startWithin {
			return fmt.Errorf("%s did not start: %w", Unit, cmp.Or(refused, silent))
		}
		backoff.Sleep(ctx, 5*pollEvery)
	}
}

func tail() string {
	const size = 900
	log, _ := disk.ReadText(Log) // The job may have been killed before it printed.
	if len(log) > size {
		log = "…" + log[len(log)-size:]
	}
	return text.Line(log)
}

// Running says whether a job runs. If none has begun since the boot, systemd is not asked.
func Running(ctx context.Context) (bool, error) {
	if _, err := os.Stat(scriptFile); errors.Is(err, os.ErrNotExist) {
		return false, nil
	}
	return systemd.Manager{}.Working(ctx, Unit)
}

// Wait returns once no job runs.
func Wait(ctx context.Context) error { return until(ctx, func() {}) }

// Abort kills the job, if one runs.
func Abort(ctx context.Context) error {
	// A unit that has just ended, or not yet begun, refuses the signal. The next look settles either.
	return until(ctx, func() { _ = systemd.Manager{}.Kill(ctx, Unit) })
}

func until(ctx context.Context, meanwhile func()) error {
	defer progress.Awaiting(ctx)()
	for {
		running, err := Running(ctx)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil || !running {
			return err
		}
		meanwhile()
		backoff.Sleep(ctx, pollEvery)
	}
}
