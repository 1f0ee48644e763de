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
	"strconv"
	"time"

	"github.com/godbus/dbus/v5"
)

const (
	socket      = "/run/systemd/private"
	destination = "org.freedesktop.systemd1"
	managerPath = "/org/freedesktop/systemd1"
	manager     = destination + ".Manager."
	// answerWithin bounds a call that waits for no job. A reload of many units on a busy machine takes a while.
	answerWithin = 90 * time.Second
)

// Running says whether systemd manages this machine.
func Running() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

type bus struct {
	*dbus.Conn
	manager dbus.BusObject
}

// session runs do on a new connection.
func session(ctx context.Context, do func(bus) error) error {
	conn, err := dbus.Dial("unix:path="+socket, dbus.WithContext(ctx), dbus.WithSignalHandler(dbus.NewSequentialSignalHandler()))
	if err != nil {
		return fmt.Errorf("reaching systemd: %w", err)
	}
	defer func() { _ = conn.Close() }()
	b := bus{conn, conn.Object(destination, managerPath)}
	if err = conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Geteuid()))}); err == nil {
		err = b.greet(ctx)
	}
	if err != nil {
		return fmt.Errorf("reaching systemd: %w", err)
	}
	return do(b)
}

// greet pings until it is answered. systemd leaves a message that arrives with the end of the handshake unread until
// the next one comes.
func (b bus) greet(ctx context.Context) error {
	for wait := 2 * time.Millisecond; ; wait *= 2 {
		ping, cancel := context.WithTimeout(ctx, wait)
		err := b.manager.CallWithContext(ping, "org.freedesktop.DBus.Peer.Ping", 0).Err
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return err
		}
	}
}

// call is a session that waits for no job.
func call(ctx context.Context, do func(context.Context, bus) error) error {
	ctx, cancel := context.WithTimeout(ctx, answerWithin)
	defer cancel()
	return session(ctx, func(b bus) error { return do(ctx, b) })
}

func property[T any](ctx context.Context, object dbus.BusObject, of, name string, value *T) error {
	var variant dbus.Variant
	if err := object.CallWithContext(ctx, "org.freedesktop.DBus.Properties.Get", 0, destination+"."+of, name).Store(&variant); err != nil {
		return err
	}
	return variant.Store(value)
}

func (b bus) unit(ctx context.Context, name string) (dbus.BusObject, error) {
	var path dbus.ObjectPath
	err := b.manager.CallWithContext(ctx, manager+"LoadUnit", 0, name).Store(&path)
	return b.Object(destination, path), err
}

// job queues a job, and returns its result.
func (b bus) job(ctx context.Context, method, unit string) (string, error) {
	signals := make(chan *dbus.Signal, 16) // A direct connection gets them all without asking.
	b.Signal(signals)
	var queued dbus.ObjectPath
	if err := b.manager.CallWithContext(ctx, manager+method, 0, unit, "replace").Store(&queued); err != nil {
		return "", err
	}
	for signal := range signals {
		var id uint32
		var path dbus.ObjectPath
		var name, result string
		if signal.Name == manager+"JobRemoved" && dbus.Store(signal.Body, &id, &path, &name, &result) == nil && path == queued {
			return result, nil
		}
	}
	if ctx.Err() != nil {
		return "", errors.New("its job has not finished")
	}
	return "", errors.New("systemd hung up before its job finished")
}

// is says whether an error is systemd's, with one of some names.
func is(err error, names ...string) bool {
	named, _ := errors.AsType[dbus.Error](err)
	for _, name := range names {
		if named.Name == "org.freedesktop."+name {
			return true
		}
	}
	return false
}
