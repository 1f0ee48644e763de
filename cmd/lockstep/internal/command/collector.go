package command

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"
)

const (
	// garbageBytes is how much garbage a server lets pile up, within the bounds of gcPercent.
	garbageBytes   = 272 << 20
	leastGCPercent = 25
	mostGCPercent  = 200
)

// gcPercent is the GOGC for a process that has so many bytes in use. Go's own 100 would double the memory of a large
// fleet, nearly all of which belongs to connections that last.
func gcPercent(inUse uint64) int {
	return int(min(max(100*garbageBytes/max(inUse, 1), leastGCPercent), mostGCPercent))
}

// paceCollector follows gcPercent until it is stopped, unless the user has tuned the collector.
func paceCollector(ctx context.Context) (stop func()) {
	if os.Getenv("GOGC") != "" {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var pacing sync.WaitGroup
	pacing.Go(func() {
		inUse := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
		for percent, tick := 100, time.Tick(time.Second); ; {
			select {
			case <-ctx.Done():
				return
			case <-tick:
			}
			metrics.Read(inUse)
			if next := gcPercent(inUse[0].Value.Uint64() + inUse[1].Value.Uint64()); next != percent {
				percent = next
				debug.SetGCPercent(percent)
			}
		}
	})
	return func() {
		cancel()
		pacing.Wait()
	}
}
