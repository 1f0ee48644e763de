package systemd

import (
	"context"
	"math"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/lockstep-fleet/lockstep/internal/backoff"
)

// Aside is a short command that must not end with the daemon, and so runs in a transient service.
type Aside struct {
	Unit, Description string
	Command           []string
	// Finally runs once every process of Command has ended, however it ended. It has systemd's $EXIT_STATUS.
	Finally []string
}

// RunAside waits for an earlier run of the same unit, and then for its own. It works early in boot and during a shutdown.
func (m Manager) RunAside(ctx context.Context, a Aside) error {
	finally := sd.PropExecStart(a.Finally, false)
	finally.Name = "ExecStopPost"
	properties := []sd.Property{
		sd.PropDescription(a.Description),
		sd.PropType("oneshot"),
		sd.PropExecStart(a.Command, false),
		finally,
		{Name: "DefaultDependencies", Value: dbus.MakeVariant(false)},
		{Name: "IgnoreOnIsolate", Value: dbus.MakeVariant(true)},
		{Name: "TimeoutStopUSec", Value: dbus.MakeVariant(uint64(math.MaxUint64))},
		{Name: "OOMScoreAdjust", Value: dbus.MakeVariant(int32(-1000))},
	}
	start := func(conn *sd.Conn, ctx context.Context, unit, _ string, result chan<- string) (int, error) {
		return conn.StartTransientUnitContext(ctx, unit, "fail", properties, result)
	}
	for {
		err := await(ctx, start, "running", a.Unit)
		if err != nil {
			_ = m.ResetFailed(ctx, a.Unit) // A failed unit would keep its name taken.
		}
		if !is(err, "systemd1.UnitExists") || !backoff.Sleep(ctx, pollEvery) {
			return err
		}
	}
}
