// Package systemd drives the real service manager over D-Bus.
//
// It uses the manager's own socket and not the system bus, which is not there early in boot or late in shutdown, and
// which a bad config can break. Each operation has its own connection, so the manager may be re-executed at any time.
package systemd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/lockstep-fleet/lockstep/client/node/internal/progress"
	"github.com/lockstep-fleet/lockstep/internal/backoff"
)

const (
	// answerWithin bounds a call that waits for no job. A reload of many units on a busy machine takes a while.
	answerWithin = 90 * time.Second
	pollEvery    = 100 * time.Millisecond
)

// Manager implements host.Systemd.
type Manager struct{}

// Running says whether systemd manages this machine.
func Running() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

func dial(ctx context.Context) (*dbus.Conn, error) {
	conn, err := dbus.Dial("unix:path=/run/systemd/private", dbus.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	err = conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Geteuid()))})
	// systemd leaves a message that arrives with the end of the handshake unread until the next one comes.
	for wait := 2 * time.Millisecond; err == nil || errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil; wait *= 2 {
		ping, cancel := context.WithTimeout(ctx, wait)
		err = conn.Object("org.freedesktop.systemd1", "/").CallWithContext(ping, "org.freedesktop.DBus.Peer.Ping", 0).Err
		if cancel(); err == nil {
			return conn, nil
		}
	}
	return nil, errors.Join(err, conn.Close())
}

// session runs do on a new connection. If systemd is not there or hangs up, as it does when it is re-executed, do runs again.
func session(ctx context.Context, do func(*sd.Conn) error) error {
	defer progress.Awaiting(ctx)()
	for seen := time.Now(); ; {
		// The library dials once for calls and once for signals. One connection serves both, and each handshake takes milliseconds.
		conn, err := sd.NewConnection(sync.OnceValues(func() (*dbus.Conn, error) { return dial(ctx) }))
		if err == nil {
			err = do(conn)
			_, answered := errors.AsType[dbus.Error](err)
			connected := conn.Connected()
			if conn.Close(); err == nil || answered || connected && !errors.Is(err, syscall.EPIPE) || ctx.Err() != nil {
				return err
			}
			seen = time.Now()
		}
		if time.Since(seen) > answerWithin || !backoff.Sleep(ctx, pollEvery) {
			return fmt.Errorf("reaching systemd: %w", err)
		}
	}
}

// call is a session that waits for no job.
func call(ctx context.Context, do func(context.Context, *sd.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, answerWithin)
	defer cancel()
	return session(ctx, func(conn *sd.Conn) error { return do(ctx, conn) })
}

// is says whether an error is systemd's, with one of some names.
func is(err error, names ...string) bool {
	named, _ := errors.AsType[dbus.Error](err)
	return slices.Contains(names, strings.TrimPrefix(named.Name, "org.freedesktop."))
}
