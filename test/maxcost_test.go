package test

import (
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// withRule is a config whose one file has some contents and an on_change.
func withRule(contents, onChange string) string {
	return `{variant: lockstep, version: 1.0.0, name: app, pools: [worker],
  storage: {files: [{path: /etc/app.conf, contents: {inline: "` + contents + `"}, on_change: ` + onChange + `}]}}
`
}

func TestMaxCostRefusesACostlierForecast(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	joinAgent(t, f, "a")
	file := f.File(withRule("1", "[{restart: app}]"))
	for _, command := range [][]string{{"apply"}, {"apply", "--dry-run"}, {"plan"}} {
		refused := f.Run(append(command, "-f", file, "--max-cost", "reload")...)
		rig.Equal(t, "the exit code", refused.Code, 1)
		rig.Contains(t, refused.Stderr, "in pool worker: this may cost a restart on 1 node (a), and --max-cost is reload",
			"/etc/app.conf (its on_change: restart app.service)", "--max-cost restart")
	}
	rig.Contains(t, f.OK("apply", "-f", file, "--max-cost", "restart"), "revision 2")
}

func TestANodeThatFindsAChangeCostlierIsBlockedUntilTheLimitGoes(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	a := joinAgent(t, f, "a")
	limit := func(n *agent, want pb.Cost) {
		t.Helper()
		rig.Eventually(t, n.Name+" is told the limit "+want.String(), func() bool { return n.assignment().GetMaxCost() == want })
	}
	file := f.File(withRule("1", "none"))
	f.OK("apply", "-f", file, "--max-cost", "write")
	limit(a, pb.Cost_COST_WRITE)
	a.fetch() // It asks for a reboot, as a daemon that knows of no limit would.
	a.AwaitMessage("blocked: the update costs a reboot, and the apply allowed at most a write; to allow it, apply again with --max-cost reboot")
	rig.Equal(t, "the problem", a.Status().GetProblem(), pb.Problem_PROBLEM_BLOCKED)
	rig.Equal(t, "the blocked nodes", f.Pool("worker").GetBlockedCount(), 1)
	rig.Contains(t, f.OK("apply", "-f", file, "--max-cost", "write"), "no change")

	newcomer := newAgent(t, f, "b", strings.TrimSpace(f.OK("token", "create")))
	newcomer.connect()
	rig.Eventually(t, "the new node has a target", func() bool { return newcomer.assignment().GetTarget() != nil })
	limit(newcomer, pb.Cost_COST_UNSPECIFIED)

	f.OK("rollout", "pause", "worker")
	f.OK("rollout", "reboot", "worker")
	limit(a, pb.Cost_COST_UNSPECIFIED)
	f.OK("rollout", "reboot", "worker", "--cancel")
	limit(a, pb.Cost_COST_WRITE)
	f.OK("rollout", "resume", "worker")

	rig.Contains(t, f.OK("apply", "-f", file, "--max-cost", "drain"), "max-cost worker changed")
	limit(a, pb.Cost_COST_DRAIN)
	a.waits()
	rig.Contains(t, f.OK("plan", "-f", file, "--max-cost", "reboot"), "~ max-cost: drain -> reboot", "this apply changes what may hold them back")

	// A later target brings the node the same change, and so does the way back from that.
	motd := f.File(rig.Config("motd", rig.Files("/etc/motd", "hello")))
	for _, command := range [][]string{{"apply", "-f", motd}, {"rollout", "undo"}} {
		before := a.assignment().GetTarget().GetHash()
		rig.Contains(t, f.Run(command...).Stderr, "pool worker keeps the limit --max-cost drain")
		rig.Eventually(t, "the node has the new target", func() bool { return a.assignment().GetTarget().GetHash() != before })
		limit(a, pb.Cost_COST_DRAIN)
	}
	a.say(phase.Abandoned)
	a.fetch()
	a.waits()
	f.OK("apply", "-f", f.File(withRule("1", "none")), "--max-cost", "reboot")
	a.update()
}

func TestALimitEndsWithItsChange(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	first := f.File(rig.Config("cheap", rig.Files("/var/lib/kubelet/config.json", "{}")))
	f.OK("apply", "-f", first, "--max-cost", "write", "--wait")
	rig.Contains(t, f.OK("apply", "-f", first), "no change")

	// The way back removes a file that reboots, although the target that it goes to had a limit.
	f.Roll(rig.Config("other", rig.Files("/etc/other", "1")))
	boot := n.BootID()
	f.OK("rollout", "undo", "--wait")
	rig.Equal(t, "whether the node has rebooted", n.BootID() != boot, true)
}

func TestAPatchCarriesNoConfigPastItsLimit(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	a := newAgent(t, f, "a", f.Token)
	a.hello.Capabilities = &pb.Capabilities{PackageManager: "apt", Platform: "debian 12 amd64"}
	a.connect()
	a.settle()
	file := f.File(withRule("1", "none"))
	f.OK("apply", "-f", file, "--max-cost", "write")
	f.OK("rollout", "patch", "worker")
	limited := func() bool {
		return a.assignment().GetMaxCost() == pb.Cost_COST_WRITE && a.assignment().GetPatch() == nil
	}
	rig.Eventually(t, "the node is told the limit", limited)
	rig.Steadily(t, "the patch waits", limited)
	f.OK("apply", "-f", file, "--max-cost", "reboot")
	a.fetch()
	a.update()
	rig.Eventually(t, "the patch follows", func() bool { return a.assignment().GetPatch() != nil })
}
