package forecast

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// native renders the body of a config of the lockstep variant.
func (w *world) native(body string) *pb.RenderedRef {
	w.Helper()
	text := "{variant: lockstep, version: 1.0.0, " + body + "}"
	objects, found := renderer.Read([]renderer.File{{Name: "a.yaml", Data: []byte(text)}}, renderer.Options{Pool: "worker"})
	if objects == nil {
		w.Fatal(found)
	}
	for _, data := range objects.Contents {
		w.put(string(data))
	}
	rendered, _ := renderer.Render(objects.Configs)
	return w.ref(rendered.Spec)
}

func withApt(current *pb.RenderedRef, drifted ...string) *record.Node {
	return &record.Node{
		Name: "n", Current: current, ProtocolLevel: 2, Capabilities: &pb.Capabilities{PackageManager: "apt"}, Report: &pb.Report{Drifted: drifted},
	}
}

func oneFile(keys string) string { return "storage: {files: [{path: /etc/x, " + keys + "}]}" }

func TestWhatPackagesRulesAndAccountsCost(t *testing.T) {
	const one, two = "contents: {inline: a}, ", "contents: {inline: b}, "
	for _, c := range []struct{ before, after, want string }{
		{"", "packages: [nginx]", "unchanged to restart"},
		{"packages: [nginx]", "", "unchanged to restart"},
		{"packages: [nginx]", "packages: [{name: nginx, absent: true}]", "restart to restart"},
		{"", "packages: [libc6]", "unchanged to restart"},
		{"", "packages: [{name: libc6, version: 2}]", "unchanged to reboot"},
		{"packages: [{name: libc6, version: 1}]", "packages: [{name: libc6, version: 2}]", "reboot to reboot"},
		{"packages: [{name: libc6, version: 1}]", "packages: [libc6]", "unchanged to unchanged"},
		{oneFile(one + "on_change: reboot"), oneFile(two + "on_change: [{reload: a}]"), "reload to reload: reload a.service"},
		{oneFile(one + "on_change: [{run: [a, secret]}]"), "", "unchanged to restart: run a"},
		{oneFile(one + "on_change: none"), oneFile(two), "reboot to reboot"},
		{oneFile(one + "on_change: none"), oneFile(one + "on_change: reboot, check: [a, secret]"), "unchanged to unchanged"},
		{oneFile(one), oneFile("absent: true, on_change: none"), "write to write"},
		{"", "systemd: {units: [{name: a.service, enabled: true}]}", "unchanged to restart: restart a.service"},
		{"", "passwd: {users: [{name: ann}], groups: [{name: ops}]}", "unchanged to write"},
		{"passwd: {users: [{name: ann}]}", "passwd: {users: [{name: ann, ssh_keys_exclusive: true}]}", "unchanged to write"},
	} {
		w := newWorld(t)
		before := w.native(c.before)
		plan := w.plan(before, w.native(c.after), withApt(before))
		f := plan.GetForecasts()[0]
		got := disruption.CostName(f.GetLeastCost()) + " to " + disruption.CostName(f.GetCost())
		if len(f.GetActions()) > 0 {
			got += ": " + disruption.Spell(f.GetActions())
		}
		if got != c.want || len(plan.GetDifferences()) == 0 || strings.Contains(plan.String(), "secret") {
			t.Errorf("from %q to %q: got %s, want %s, in\n%v", c.before, c.after, got, c.want, plan)
		}
	}
}

func TestArgumentsAreShownOnlyWithSecrets(t *testing.T) {
	for contents, want := range map[pb.Disclosure]string{
		pb.Disclosure_DISCLOSURE_UNSPECIFIED: "check or run:  -> with other arguments",
		pb.Disclosure_DISCLOSURE_ALL:         `check: a 1 -> a "2 3"`,
	} {
		w := newWorld(t)
		w.contents = contents
		d := w.plan(w.native(oneFile("check: [a, 1]")), w.native(oneFile("check: [a, 2 3]"))).GetDifferences()[0].GetDetails()[0]
		if got := fmt.Sprintf("%s: %s -> %s", d.GetName(), d.GetBefore(), d.GetAfter()); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestDriftIsRepairedByItsRule(t *testing.T) {
	w := newWorld(t)
	w.becomes = &pb.PoolSpec{Rollout: &pb.RolloutPolicy{Drift: pb.DriftPolicy_DRIFT_POLICY_REPAIR}}
	target := w.native("packages: [nginx], " + oneFile("on_change: [{reload: a}]"))
	f := w.plan(target, target, withApt(target, "/etc/x", "package nginx")).GetForecasts()[0]
	if f.GetCost() != pb.Cost_COST_RESTART || !slices.Equal(f.GetCauses()[0].GetChanges(), []string{"package nginx (drifted)"}) {
		t.Errorf("got %v", f)
	}
}

func TestAnOlderDaemonRebootsForAnAccount(t *testing.T) {
	w := newWorld(t)
	before := w.native("")
	plan := w.plan(before, w.native("passwd: {users: [{name: ann}]}"), &record.Node{Name: "n", Current: before, ProtocolLevel: 1})
	if plan.GetTally().GetReboot() != 1 {
		t.Errorf("got %v", plan)
	}
}

func TestAPlanSaysWhatPackagesMayDoBesides(t *testing.T) {
	w := newWorld(t)
	none, nginx := w.native(""), w.native("packages: [nginx]")
	for _, c := range []struct {
		before, after *pb.RenderedRef
		node          *record.Node
		want          string
	}{
		{none, nginx, withApt(none), "A node whose packages need a newer libc"},
		{none, nginx, &record.Node{Name: "n", Current: none}, "Blocked, as the target has packages"},
		{nginx, none, withApt(nginx), ""},
		{none, w.native("packages: [nginx], " + oneFile("on_change: reboot")), withApt(none), ""},
	} {
		notes := w.plan(c.before, c.after, c.node).GetNotes()
		if len(notes) != min(len(c.want), 1) || !strings.HasPrefix(strings.Join(notes, ""), c.want) {
			t.Errorf("got %q, want %q", notes, c.want)
		}
	}
}
