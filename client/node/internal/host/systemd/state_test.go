package systemd

import (
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

func TestTroubleOfEachState(t *testing.T) {
	const long, short, looping = time.Hour, time.Second, "keeps failing"
	for name, c := range map[string]struct {
		state
		want string
	}{
		"steady":                     {state{active: "active", sub: "running", up: long, unchanged: long}, ""},
		"steady after old crashes":   {state{active: "active", sub: "running", up: long, unchanged: long, restarts: 2}, ""},
		"a task that has just ended": {state{active: "active", sub: "exited", up: short, unchanged: short}, ""},
		"not started":                {state{active: "inactive", sub: "dead"}, ""},
		"waiting to start":           {state{active: "inactive", sub: "dead", queued: true}, host.Starting},
		"starting":                   {state{active: "activating", sub: "start"}, host.Starting},
		"on its way down":            {state{active: "deactivating", sub: "stop-sigterm", up: long}, host.Starting},
		"just started":               {state{active: "active", sub: "running", up: short, unchanged: short}, host.JustStarted},
		"started during the call":    {state{active: "active", sub: "running", up: -short, unchanged: -short}, host.JustStarted},
		"just reloaded":              {state{active: "active", sub: "running", up: long, unchanged: short}, host.JustStarted},
		"reloaded after old crashes": {state{active: "active", sub: "running", up: long, unchanged: short, restarts: 2}, host.JustStarted},
		"reloads after old crashes":  {state{active: "reloading", sub: "reload", queued: true, up: long, restarts: 2}, host.Starting},
		"failed":                     {state{active: "failed", sub: "failed"}, "has failed"},
		"waiting to be restarted":    {state{active: "activating", sub: "auto-restart"}, looping},
		"restart queued":             {state{active: "inactive", sub: "dead", queued: true, restarts: 1}, looping},
		"restarting":                 {state{active: "activating", sub: "start-pre", restarts: 1}, looping},
		"loops slowly":               {state{active: "active", sub: "running", up: 5 * short, unchanged: 5 * short, restarts: 1}, looping},
		"just restarted":             {state{active: "active", sub: "running", up: short, unchanged: short, restarts: 1}, looping},
	} {
		c.load = "loaded"
		if got := c.trouble("a.service"); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
