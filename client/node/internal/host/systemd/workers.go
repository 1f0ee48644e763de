package systemd

import (
	"context"
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/prometheus/procfs"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/backoff"
)

// reloadedByWorkers has the programs whose reload only sends a signal. Their master starts new workers if it can use its config,
// and otherwise keeps the old ones, as when a port is taken.
var reloadedByWorkers = map[string]struct {
	// trial is how long a new worker must last once it has read the config. HAProxy's binds the ports itself.
	trial time.Duration
	// serving is the title of a worker that has not been told to go. nginx also starts a new worker when one crashes.
	serving string
}{
	"nginx":   {serving: "nginx: worker process"},
	"haproxy": {trial: 3 * time.Second},
}

// masterIdle is how long a master may use no CPU, as while it resolves names, before it counts as having given up.
const masterIdle = 15 * time.Second

// master is the main process of such a program, and the workers that it had before a reload.
type master struct {
	unit    string
	process procfs.Proc
	program string
	workers map[int]bool
}

// masterOf returns a master with no workers if the unit is not such a program.
func masterOf(ctx context.Context, unit string) (m master, err error) {
	if m.unit = unit; path.Ext(unit) != ".service" {
		return m, nil
	}
	var pid uint32
	var pidFile string
	err = call(ctx, func(ctx context.Context, conn *sd.Conn) error {
		service, err := conn.GetUnitTypePropertiesContext(ctx, unit, "Service")
		pid, _ = service["MainPID"].(uint32)
		pidFile, _ = service["PIDFile"].(string)
		return err
	})
	var gone error
	if m.process, gone = procfs.NewProc(int(pid)); gone == nil {
		m.program, _ = m.process.Comm() // A process that has ended is no master.
	}
	if _, known := reloadedByWorkers[m.program]; !known {
		return m, err
	}
	// After an upgrade the old master stays the main process until its last request ends, and only the file names the new one.
	written, _ := os.ReadFile(pidFile)
	successor, _ := strconv.Atoi(strings.TrimSpace(string(written)))
	if process, gone := procfs.NewProc(successor); gone == nil {
		if program, _ := process.Comm(); program == m.program {
			m.process = process
		}
	}
	m.workers, err = m.children()
	return m, err
}

func (m master) children() (map[int]bool, error) {
	all, err := procfs.AllProcs()
	children := map[int]bool{}
	for _, p := range all {
		if stat, err := p.Stat(); err == nil && stat.PPID == m.process.PID && stat.State != "Z" {
			children[p.PID] = true
		}
	}
	return children, err
}

// hasOldWorker says whether a worker from before the reload is known to serve still.
func (m master) hasOldWorker() bool {
	for pid := range m.workers {
		if worker, gone := procfs.NewProc(pid); gone == nil {
			if title, _ := worker.CmdLine(); len(title) > 0 && title[0] == reloadedByWorkers[m.program].serving {
				return true
			}
		}
	}
	return false
}

// awaitNewWorker says whether a reload has taken effect: a new worker lasts, and no old one is known to serve. The unit's reload
// command reads the config too, so the time that it took tells how long the program needs for that. A master that has ended is
// left to the health check.
func (m master) awaitNewWorker(ctx context.Context, reading time.Duration) error {
	if len(m.workers) == 0 {
		return nil
	}
	trial := reloadedByWorkers[m.program].trial
	if trial > 0 {
		trial += 2 * reading
	}
	seen, busy, cpu := map[int]time.Time{}, time.Now(), 0.0
	for time.Since(busy) < masterIdle+2*reading {
		stat, gone := m.process.Stat()
		children, err := m.children()
		if gone != nil || err != nil {
			return err
		}
		for pid := range children {
			if seen[pid].IsZero() {
				seen[pid] = time.Now()
			}
			if !m.workers[pid] && time.Since(seen[pid]) >= trial && !m.hasOldWorker() {
				return nil
			}
		}
		if stat.CPUTime() != cpu {
			busy, cpu = time.Now(), stat.CPUTime()
		}
		if !backoff.Sleep(ctx, 100*time.Millisecond) {
			break
		}
	}
	return fmt.Errorf("%s %s: %w", reloading, m.unit, host.UnitError{Unit: m.unit, Err: fmt.Errorf("no new workers of %s took over in time, and its error log may say why; "+
		"a port may be taken, and one that moves to another address needs `on_change: [{restart: %s}]`", m.program, m.unit)})
}
