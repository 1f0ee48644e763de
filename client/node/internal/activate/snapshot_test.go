package activate

import (
	"maps"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

func TestWhatADrainStartsOrStopsNeedNotRun(t *testing.T) {
	running := func(names ...string) host.Units {
		units := host.Units{}
		for _, name := range names {
			units[name] = host.Unit{Name: name, State: host.Running, File: host.Loaded}
		}
		return units
	}
	got := Take(running("sshd.service", "maintenance.service"), Take(running("sshd.service", "app.service"), nil))
	if want := (Snapshot{"sshd.service": Steady, "app.service": Drained, "maintenance.service": Busy}); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
