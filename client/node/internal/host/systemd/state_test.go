package systemd

import (
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

func TestEachState(t *testing.T) {
	const long, short, looping = time.Hour, time.Second, host.Crashing
	for name, c := range map[string]struct {
		state
		want host.UnitState
	}{
		"steady":                     {state{active: "active", sub: "running", up: long, unchanged: long}, host.Running},
		"steady after old crashes":   {state{active: "active", sub: "running", up: long, unchanged: long, restarts: 2}, host.Running},
		"a task that has just ended": {state{active: "active", sub: "exited", up: short, unchanged: short}, host.Running},
		"not started":                {state{active: "inactive", sub: "dead"}, host.Stopped},
		"waiting to start":           {state{active: "inactive", sub: "dead", queued: true}, host.Starting},
		"starting":                   {state{active: "activating", sub: "start"}, host.Starting},
		"on its way down":            {state{active: "deactivating", sub: "stop-sigterm", up: long}, host.Stopping},
		"just started":               {state{active: "active", sub: "running", up: short, unchanged: short}, host.Settling},
		"started during the call":    {state{active: "active", sub: "running", up: -short, unchanged: -short}, host.Settling},
		"just reloaded":              {state{active: "active", sub: "running", up: long, unchanged: short}, host.Settling},
		"reloaded after old crashes": {state{active: "active", sub: "running", up: long, unchanged: short, restarts: 2}, host.Settling},
		"reloads after old crashes":  {state{active: "reloading", sub: "reload", queued: true, up: long, restarts: 2}, host.Starting},
		"failed":                     {state{active: "failed", sub: "failed"}, host.Failed},
		"waiting to be restarted":    {state{active: "activating", sub: "auto-restart"}, looping},
		"restart queued":             {state{active: "inactive", sub: "dead", queued: true, restarts: 1}, looping},
		"restarting":                 {state{active: "activating", sub: "start-pre", restarts: 1}, looping},
		"loops slowly":               {state{active: "active", sub: "running", up: 5 * short, unchanged: 5 * short, restarts: 1}, looping},
		"just restarted":             {state{active: "active", sub: "running", up: short, unchanged: short, restarts: 1}, looping},
	} {
		if got := c.judge(); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
