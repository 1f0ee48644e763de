package activate

import (
	"fmt"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

func TestDiff(t *testing.T) {
	const app, other = "app.service", "other.service"
	type names = []string
	ran := Snapshot{app: Steady}
	in := func(state host.UnitState) host.Unit { return host.Unit{State: state, File: host.Loaded} }
	for _, c := range []struct {
		name    string
		before  Snapshot
		now     host.Units
		touched Touched
		want    string
	}{
		{"nothing differs", ran, host.Units{app: in(host.Running)}, Touched{}, "[] stop [] start []"},
		{"a unit that ran is started again", ran, host.Units{app: in(host.Stopped)}, Touched{},
			"[app.service ran before the update, and has stopped] stop [] start [app.service]"},
		{"but not if its own restart ended it", ran, host.Units{app: {File: host.Loaded, Exited: true}}, Touched{Restarted: names{app}},
			"[app.service has stopped] stop [] start []"},
		{"a unit that the update started must run", nil, host.Units{app: in(host.Crashing)}, Touched{Restarted: names{app}},
			"[app.service keeps failing] stop [] start []"},
		{"it is too early to tell", ran, host.Units{app: in(host.Settling)}, Touched{Restarted: names{app}},
			"[app.service has only just started] stop [] start []"},
		{"a finished job is fine", nil, host.Units{app: {File: host.Loaded, Job: true}}, Touched{Restarted: names{app}}, "[] stop [] start []"},
		{"so is a failed condition", ran, host.Units{app: {File: host.Loaded, Skipped: true}}, Touched{Restarted: names{app}}, "[] stop [] start []"},
		{"what had failed is not held against the update", Snapshot{app: Broken}, host.Units{app: in(host.Failed)}, Touched{Watched: names{app}},
			"[] stop [] start []"},
		{"what others started is left alone", nil, host.Units{other: in(host.Running)}, Touched{Back: true}, "[] stop [] start []"},
		{"a disabled unit stops, with what needs it", Snapshot{app: Steady, other: Steady},
			host.Units{app: in(host.Running), other: {State: host.Running, File: host.Loaded, Needs: names{app}}}, Touched{Disabled: names{app}},
			"[app.service has not stopped other.service ran before the update, and has not stopped] stop [app.service other.service] start []"},
		{"a unit may give way to its rival", ran, host.Units{app: in(host.Stopped), other: {State: host.Running, File: host.Loaded, Conflicts: names{app}}},
			Touched{Restarted: names{other}}, "[] stop [] start []"},
		{"a rollback stops what the update brought, and starts its rival", ran,
			host.Units{app: in(host.Stopped), other: {State: host.Running, Conflicts: names{app}}}, Touched{Back: true, Brought: names{other}},
			"[app.service ran before the update, and has stopped other.service has not stopped] stop [other.service] start [app.service]"},
		{"a rollback keeps trying a failed unit", ran, host.Units{app: in(host.Failed)}, Touched{Back: true, Restarted: names{app}},
			"[app.service has failed] stop [] start [app.service]"},
		{"a boot need not start what was started by hand", ran, host.Units{app: in(host.Stopped)}, Touched{Rebooted: true}, "[] stop [] start []"},
		{"but what it started must run", Snapshot{app: Drained}, host.Units{app: {State: host.Failed, File: host.Loaded, Ran: true}}, Touched{Rebooted: true},
			"[app.service ran before the update, and has failed] stop [] start []"},
	} {
		for name, u := range c.now {
			u.Name = name
			c.now[name] = u
		}
		d := Diff(c.before, c.now, c.touched)
		if got := fmt.Sprint(d.Faults, " stop ", d.Stop, " start ", d.Start); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", c.name, got, c.want)
		}
	}
}
