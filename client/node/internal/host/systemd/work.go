package systemd

import (
	"context"
	"math"
	"syscall"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

// StartWork starts a command in a transient service that nothing but Kill ends: a stop, and so a shutdown, waits for it.
// It succeeds if a service of that name is there already.
func (Manager) StartWork(ctx context.Context, unit, description string, command ...string) error {
	properties := []sd.Property{
		sd.PropDescription(description),
		sd.PropExecStart(command, false),
		sd.PropAfter("dbus.service", "local-fs.target"),
		{Name: "KillMode", Value: dbus.MakeVariant("mixed")},
		{Name: "KillSignal", Value: dbus.MakeVariant(int32(syscall.SIGCONT))},
		{Name: "TimeoutStopUSec", Value: dbus.MakeVariant(uint64(math.MaxUint64))},
		{Name: "OOMPolicy", Value: dbus.MakeVariant("continue")},
		{Name: "IgnoreSIGPIPE", Value: dbus.MakeVariant(false)},
		{Name: "IgnoreOnIsolate", Value: dbus.MakeVariant(true)},
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
	}
	return call(ctx, func(ctx context.Context, conn *sd.Conn) error {
		_, err := conn.StartTransientUnitContext(ctx, unit, "fail", properties, nil)
		if is(err, "systemd1.UnitExists") {
			return nil
		}
		return err
	})
}

// Working says whether a unit has processes, or is about to.
func (Manager) Working(ctx context.Context, unit string) (working bool, err error) {
	err = call(ctx, func(ctx context.Context, conn *sd.Conn) error {
		units, err := conn.ListUnitsByPatternsContext(ctx, nil, []string{unit})
		working = len(units) > 0 && (units[0].JobId != 0 || units[0].ActiveState != "inactive" && units[0].ActiveState != "failed")
		return err
	})
	return working, err
}

// Kill sends SIGKILL to all the processes of a unit.
func (Manager) Kill(ctx context.Context, unit string) error {
	return call(ctx, func(ctx context.Context, conn *sd.Conn) error {
		return conn.KillUnitWithTarget(ctx, unit, sd.All, int32(syscall.SIGKILL))
	})
}
