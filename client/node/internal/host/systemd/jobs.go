package systemd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/backoff"
)

const (
	// helperPrefix begins the names of the transient units through which other units are started, stopped or remembered.
	helperPrefix = "lockstep-helper-"
	memory       = helperPrefix + "memory.service"
)

// method is one of the library's calls that queue a job.
type method func(conn *sd.Conn, ctx context.Context, unit, mode string, result chan<- string) (int, error)

// await queues a job, and waits for its result. A job outlasts systemd's re-execution, but its signal may be lost, so after a
// hang-up the job is looked for until it is gone, and the unit's state stands for its result.
func await(ctx context.Context, queue method, doing, unit string) error {
	id := 0
	err := session(ctx, func(conn *sd.Conn) (err error) {
		results, resumed := make(chan string, 1), id != 0
		if !resumed {
			if id, err = queue(conn, ctx, unit, "replace", results); err != nil {
				return err
			}
		}
		for conn.Connected() {
			select {
			case result := <-results:
				return jobError(result, unit)
			case <-time.After(pollEvery):
			}
			if resumed {
				jobs, err := conn.ListJobsContext(ctx)
				if err != nil {
					return err
				} else if !slices.ContainsFunc(jobs, func(job sd.JobStatus) bool { return int(job.Id) == id }) {
					return lostResult(ctx, conn, doing, unit)
				}
			}
		}
		return errors.New("its job has not finished")
	})
	if err != nil {
		return fmt.Errorf("%s %s: %w", doing, unit, err)
	}
	return nil
}

func lostResult(ctx context.Context, conn *sd.Conn, doing, unit string) error {
	u, err := describe(ctx, conn, unit, 0)
	switch {
	case err != nil:
		return err
	case u.Broken():
		return jobError("failed", unit)
	case doing != reloading || path.Ext(unit) != ".service":
		return nil
	}
	result, err := conn.GetServicePropertyContext(ctx, unit, "ReloadResult")
	if err == nil && result.Value.Value() != "success" {
		return jobError("failed", unit)
	}
	return err
}

func jobError(result, unit string) error {
	if result == "done" {
		return nil
	}
	return host.UnitError{Unit: unit, Err: fmt.Errorf("the job's result is %q", result)}
}

const reloading = "reloading"

// Reload implements host.Systemd.
func (m Manager) Reload(ctx context.Context, unit string) error {
	if active, err := m.Active(ctx, unit); err != nil || !active {
		return err
	}
	before, err := masterOf(ctx, unit)
	began := time.Now()
	if err == nil {
		err = await(ctx, (*sd.Conn).ReloadUnitContext, reloading, unit)
	}
	if is(err, "systemd1.JobTypeNotApplicable") {
		return fmt.Errorf("%s has no ExecReload=, so it cannot be reloaded; make its rule a Restart", unit)
	} else if err != nil {
		return err
	}
	return before.awaitNewWorker(ctx, time.Since(began))
}

// Restart forgets earlier failures, so that the start limit which a bad config used up does not refuse the good one.
func (m Manager) Restart(ctx context.Context, unit string) error {
	if err := m.ResetFailed(ctx, unit); err != nil {
		return err
	}
	return await(ctx, (*sd.Conn).RestartUnitContext, "restarting", unit)
}

// Start waits for the job's result.
func (Manager) Start(ctx context.Context, unit string) error {
	return await(ctx, (*sd.Conn).StartUnitContext, "starting", unit)
}

// Stop waits for the job's result, and leaves the unit not failed.
func (m Manager) Stop(ctx context.Context, unit string) error {
	if err := await(ctx, (*sd.Conn).StopUnitContext, "stopping", unit); err != nil && !is(err, "systemd1.NoSuchUnit") {
		return err
	}
	return m.ResetFailed(ctx, unit)
}

// ResetFailed implements host.Systemd.
func (Manager) ResetFailed(ctx context.Context, unit string) error {
	err := call(ctx, func(ctx context.Context, conn *sd.Conn) error { return conn.ResetFailedUnitContext(ctx, unit) })
	if is(err, "systemd1.NoSuchUnit") {
		return nil
	}
	return err
}

// QueueStart implements host.Systemd. Jobs are ordered only if they are queued together, as those that one unit wants are.
func (Manager) QueueStart(ctx context.Context, units ...string) error {
	return startHelper(ctx, helperPrefix+strings.ToLower(rand.Text())+".service", sd.PropWants(units...))
}

// QueueStop implements host.Systemd.
func (Manager) QueueStop(ctx context.Context, unit string) error {
	mode := "ignore-requirements"
	if path.Ext(unit) == ".mount" { // It cannot be unmounted while a service works in it.
		mode = "replace"
	}
	err := call(ctx, func(ctx context.Context, conn *sd.Conn) error {
		_, err := conn.StopUnitContext(ctx, unit, mode, nil)
		return err
	})
	switch {
	case is(err, "systemd1.OnlyByDependency"): // It has RefuseManualStop=.
		return startHelper(ctx, helperPrefix+strings.ToLower(rand.Text())+".service", sd.PropConflicts(unit))
	case is(err, "systemd1.NoSuchUnit"):
		return nil
	}
	return err
}

// Remember implements host.Systemd. systemd unloads a stopped unit that no other refers to, and with it the reason why it
// stopped. An order is the one reference that does nothing else.
func (m Manager) Remember(ctx context.Context, names ...string) error {
	if err := m.Stop(ctx, memory); err != nil || len(names) == 0 {
		return err
	}
	for { // The former one is unloaded a moment after it has stopped.
		err := startHelper(ctx, memory, sd.PropBefore(names...), sd.PropRemainAfterExit(true))
		if !is(err, "systemd1.UnitExists") || !backoff.Sleep(ctx, pollEvery) {
			return err
		}
	}
}

// startHelper queues the start of a transient unit that does nothing but have some properties.
func startHelper(ctx context.Context, name string, properties ...sd.Property) error {
	properties = append(properties, sd.PropExecStart([]string{"/bin/true"}, false), sd.PropDescription("Lockstep's helper"),
		sd.Property{Name: "DefaultDependencies", Value: dbus.MakeVariant(false)},
		sd.Property{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")})
	return call(ctx, func(ctx context.Context, conn *sd.Conn) error {
		_, err := conn.StartTransientUnitContext(ctx, name, "replace", properties, nil)
		return err
	})
}

// Active says whether a unit runs or is starting.
func (Manager) Active(ctx context.Context, unit string) (active bool, err error) {
	err = call(ctx, func(ctx context.Context, conn *sd.Conn) error {
		state, err := conn.GetUnitPropertyContext(ctx, unit, "ActiveState")
		if err != nil {
			return err
		}
		u, err := describe(ctx, conn, unit, 0)
		active = u.Up() || u.State == host.Crashing && state.Value.Value() == "active"
		return err
	})
	return active, err
}
