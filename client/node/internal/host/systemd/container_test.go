//go:build realhost

package systemd

import (
	"context"
	"os"
	"sync"
	"testing"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// define makes a service from the lines of its [Service] section.
func define(t *testing.T, name, lines string) {
	t.Helper()
	if os.Getenv("LOCKSTEP_IN_CONTAINER") == "" {
		t.Fatal("this test changes the machine's units; test/realhost/run runs it in a container")
	}
	must(t, os.WriteFile("/run/systemd/system/"+name, []byte("[Unit]\nStartLimitIntervalSec=0\n[Service]\n"+lines+"\n"), 0o644))
	must(t, Manager{}.DaemonReload(t.Context()))
}

func stateOf(t *testing.T, name string) host.UnitState {
	var unit host.Unit
	err := call(t.Context(), func(ctx context.Context, conn *sd.Conn) (err error) {
		unit, err = describe(ctx, conn, name, 0)
		return err
	})
	if err != nil {
		t.Error(err)
		return host.Failed
	}
	return unit.State
}

// neverInOrder asks without a pause, and from several sides, until a service is known to be broken.
func neverInOrder(t *testing.T, name string) {
	var askers sync.WaitGroup
	for range 4 {
		askers.Go(func() {
			for state := host.Starting; state != host.Failed && state != host.Crashing; {
				if state = stateOf(t, name); state == host.Running {
					t.Errorf("%s was steady on its way down", name)
					return
				}
			}
		})
	}
	askers.Wait()
}

func TestContainedServiceIsNotInOrderWhileItDies(t *testing.T) {
	for name, lines := range map[string]string{"dies.service": "", "latin.service": `ExecStartPre=/bin/true caf\xe9`, "loops.service": "Restart=always\nRestartSec=50ms"} {
		define(t, name, "ExecStart=/bin/sh -c 'sleep 0.02; exit 1'\n"+lines)
		for try := 0; try < 10 && !t.Failed(); try++ {
			must(t, Manager{}.Restart(t.Context(), name))
			neverInOrder(t, name)
		}
		must(t, Manager{}.Stop(t.Context(), name))
	}
}

func TestContainedServiceMustOutliveItsReload(t *testing.T) {
	const name = "reloaded.service"
	define(t, name, `ExecStart=/bin/sh -c 'trap "sleep 0.5; exit 1" HUP; sleep infinity & wait'`+"\nExecReload=/bin/sh -c 'kill -HUP $MAINPID'")
	must(t, Manager{}.Start(t.Context(), name))
	for stateOf(t, name) != host.Running {
		time.Sleep(100 * time.Millisecond)
	}
	must(t, Manager{}.DaemonReload(t.Context()))
	if state := stateOf(t, name); state != host.Running {
		t.Fatalf("after the manager's reload, the service's state is %d", state)
	}
	must(t, Manager{}.Reload(t.Context(), name))
	neverInOrder(t, name)
}

func TestContainedUnitsThatAreNotThere(t *testing.T) {
	define(t, "template@.service", "ExecStart=/bin/false")
	for _, name := range []string{"run-u7.service", "no name.service", "template@.service", "template@idle.service"} {
		if state := stateOf(t, name); state != host.Stopped {
			t.Errorf("the state of %s is %d", name, state)
		}
	}
}

func TestContainedServiceIsSteadyWhenItSaidItWouldBe(t *testing.T) {
	const name = "steady.service"
	define(t, name, "ExecStart=/bin/sleep infinity")
	began := time.Now()
	must(t, Manager{}.Restart(t.Context(), name))
	unit, err := Manager{}.Unit(t.Context(), name)
	must(t, err)
	if unit.State == host.Settling && unit.SteadyAt.Sub(began) < steadyAfter {
		t.Errorf("the service is to be steady %s after its restart", unit.SteadyAt.Sub(began))
	}
	time.Sleep(time.Until(unit.SteadyAt))
	if state := stateOf(t, name); state != host.Running || time.Since(began) < steadyAfter {
		t.Errorf("%s after its restart, the service's state is %d", time.Since(began), state)
	}
}

func TestContainedMountIsListedOnlyIfItHasAFile(t *testing.T) {
	const filed = `srv-a\x2db.mount`
	must(t, os.WriteFile("/run/systemd/system/"+filed, []byte("[Mount]\nWhat=tmpfs\nWhere=/srv/a-b\nType=tmpfs\n"), 0o644))
	define(t, "mounter.service", "Type=oneshot\nExecStart=/bin/mount --mkdir -t tmpfs tmpfs /srv/other")
	must(t, Manager{}.Start(t.Context(), "mounter.service"))
	must(t, Manager{}.Start(t.Context(), filed))
	units, err := Manager{}.Units(t.Context())
	must(t, err)
	if _, listed := units["srv-other.mount"]; listed || units[filed].State != host.Running {
		t.Errorf("the mount with a file is %+v, and the one without is %+v", units[filed], units["srv-other.mount"])
	}
}
