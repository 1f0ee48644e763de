package systemd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/lockstep-fleet/lockstep/client/node/internal/progress"
	"github.com/lockstep-fleet/lockstep/internal/backoff"
)

const (
	// downWithin is how long logind may delay a shutdown, and then how long that may take to get round to this process.
	downWithin = 30 * time.Minute
	// logindWithin bounds a call to logind, which a bad config can make hang.
	logindWithin = 10 * time.Second
	logind       = "org.freedesktop.login1"
	// skipInhibitors is the flag without which logind refuses even root while there is a block lock, from systemd 257 on.
	skipInhibitors uint64 = 1 << 4
	// firstUserID is where the ids of root and the system's accounts end.
	firstUserID = 1000
)

// askLogind makes one call on the system bus. It starts neither logind nor the bus: early in boot that would wait for the caller,
// and in emergency mode it would start the boot again.
func askLogind(ctx context.Context, method string, args []any, results ...any) error {
	defer progress.Awaiting(ctx)()
	ctx, cancel := context.WithTimeout(ctx, logindWithin)
	defer cancel()
	err := session(ctx, func(conn *sd.Conn) error {
		for _, unit := range []string{"dbus.service", "systemd-logind.service"} {
			state, err := conn.GetUnitPropertyContext(ctx, unit, "ActiveState")
			if err != nil {
				return err
			}
			if state.Value.Value() != "active" {
				return errors.New(unit + " does not run")
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	bus, err := dbus.Connect("unix:path=/run/dbus/system_bus_socket", dbus.WithContext(ctx))
	if err != nil {
		return err
	}
	answer := bus.Object(logind, "/org/freedesktop/login1").CallWithContext(ctx, method, dbus.FlagNoAutoStart, args...)
	return answer.Store(results...) // The end of ctx closes the connection.
}

// lock is one of logind's inhibitors.
type lock struct {
	What, Who, Why, Mode string
	UID, PID             uint32
}

// holdsReboot says whether a reboot waits for the lock. The mode block-weak is not meant to bind root. Nor does the lock of an
// ordinary user count: polkit lets anyone at the console take one, who could then keep a drained node out of service.
func (l lock) holdsReboot() bool {
	return l.Mode == "block" && l.UID < firstUserID && slices.Contains(strings.Split(l.What, ":"), "shutdown")
}

// Inhibited implements host.Boot.
func (Manager) Inhibited(ctx context.Context) error {
	var locks []lock
	_ = askLogind(ctx, logind+".Manager.ListInhibitors", nil, &locks) // Without logind there are no locks.
	if i := slices.IndexFunc(locks, lock.holdsReboot); i >= 0 {
		return fmt.Errorf("%s holds a lock on shutdown (%s), in process %d", locks[i].Who, locks[i].Why, locks[i].PID)
	}
	return nil
}

// GoingDown implements host.Boot.
func (Manager) GoingDown(ctx context.Context) bool {
	var preparing bool
	err := askLogind(ctx, "org.freedesktop.DBus.Properties.Get", []any{logind + ".Manager", "PreparingForShutdown"}, &preparing)
	return err == nil && preparing
}

// Reboot waits to be stopped by the shutdown. It asks logind first, which gives the holders of delay locks their time, as the
// kubelet needs to stop its pods. Unlike `systemctl reboot`, neither way turns into a soft reboot or a kexec.
func (m Manager) Reboot(ctx context.Context) error {
	defer progress.Awaiting(ctx)()
	const interactive = false
	if askLogind(ctx, logind+".Manager.Reboot", []any{interactive}) != nil {
		_ = askLogind(ctx, logind+".Manager.RebootWithFlags", []any{skipInhibitors})
	}
	for began := time.Now(); m.GoingDown(ctx) && time.Since(began) < downWithin; {
		backoff.Sleep(ctx, time.Second)
	}
	// This is for a logind that is not there, that has refused, or that has forgotten the reboot in a restart.
	err := call(ctx, func(ctx context.Context, conn *sd.Conn) error {
		_, err := conn.StartUnitContext(ctx, "reboot.target", "replace-irreversibly", nil)
		return err
	})
	// A transaction is destructive if a shutdown is under way already.
	if err != nil && !is(err, "systemd1.TransactionIsDestructive", "systemd1.ShuttingDown") {
		return fmt.Errorf("rebooting: %w", err)
	}
	if !backoff.Sleep(ctx, downWithin) {
		return ctx.Err()
	}
	return fmt.Errorf("the machine is still up %s after it was told to reboot", downWithin)
}

// SoftReboots counts those since the kernel started. Before release 256, systemd does not count them.
func (Manager) SoftReboots(ctx context.Context) (count uint32, err error) {
	err = call(ctx, func(ctx context.Context, conn *sd.Conn) error {
		text, err := conn.GetManagerPropertyContext(ctx, "SoftRebootsCount")
		if is(err, "DBus.Error.UnknownProperty") {
			return nil
		} else if err != nil {
			return err
		}
		n, err := strconv.ParseUint(strings.TrimPrefix(text, "@u "), 10, 32)
		count = uint32(n)
		return err
	})
	return count, err
}
