package test

import (
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestASoakEndsOnlyOnAHealthyReportThatWasAskedFor(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	canary, other := joinAgent(t, f, "canary"), joinAgent(t, f, "other")
	f.Apply(rig.Pool("worker", "maxUnavailable: 2", "rollout: {steps: [{nodes: 1, soak: 1s, approve: true}]}"), versioned("1"))
	canary.fetch()
	canary.update()
	other.fetch()

	t.Log("neither an approval nor a report that was not asked for passes the step")
	first := canary.nextHealthRequest(0)
	f.OK("rollout", "approve", "worker")
	canary.report(&pb.Report{Drifted: []string{"/etc/a"}})
	other.waits()
	rig.Contains(t, f.OK("status"), "waits for a health report from canary")
	rig.Equal(t, "the metric", f.Series("lockstep_pool_waiting"),
		[]string{`lockstep_pool_waiting{pool="worker",reason="WaitingForNodes"} 1`})

	t.Log("an unhealthy answer starts the soak over, and the old number is void")
	canary.report(&pb.Report{HealthRequest: first, Unhealthy: "the disk is full"})
	awaitStatus(t, f, "the disk is full")
	canary.report(&pb.Report{HealthRequest: first})
	second := canary.nextHealthRequest(first)
	other.waits()

	t.Log("a new leader asks again")
	f.Server.Kill()
	f.Restart()
	canary.hello.Report = &pb.Report{HealthRequest: first}
	other.connect()
	canary.connect()
	third := canary.nextHealthRequest(second)
	other.waits()

	canary.report(&pb.Report{HealthRequest: third})
	other.update()
	f.Settle()
}

func TestAFrozenCanaryDoesNotPassItsSoak(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	nodes := f.Join(2)
	canary, other := nodes[0], nodes[1]
	f.Apply(rig.Pool("worker", "maxUnavailable: 2", "paused: true", "rollout: {steps: [{nodes: 1, soak: 4s}]}"), versioned("1"))
	canary.Await(phase.Fetched)
	other.Await(phase.Fetched)
	f.Apply(rig.Pool("worker", "maxUnavailable: 2", "rollout: {steps: [{nodes: 1, soak: 4s}]}"))
	canary.Await(phase.Done)
	thaw := canary.Freeze()
	awaitStatus(t, f, "waits for a health report from n1")
	rig.Steadily(t, "the other node waits", func() bool { return other.Status().GetPhase() == phase.Fetched })
	thaw()
	f.Settle()
}

func TestAHeartbeatEndsTheSoakOfALevelOneCanary(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	old := newAgent(t, f, "old", f.Token)
	old.hello = &pb.Hello{BootId: "this boot"}
	old.connect()
	old.settle()
	recent, other := joinAgent(t, f, "recent"), joinAgent(t, f, "other")
	f.Apply(rig.Pool("worker", "maxUnavailable: 2", "rollout: {steps: [{nodes: 2, soak: 1s}]}"), versioned("1"))
	for _, canary := range []*agent{old, recent} {
		canary.fetch()
		canary.update()
	}
	other.fetch()
	request := recent.nextHealthRequest(0)
	awaitStatus(t, f, "waits for a health report from recent;")

	t.Log("its next report does not take that back, and the wait writes nothing")
	old.report(&pb.Report{Drifted: []string{"/etc/a"}})
	rig.Contains(t, f.OK("status"), "waits for a health report from recent;")
	revision := gauge(t, f, "lockstep_store_revision", "")
	other.waits()
	rig.Equal(t, "the store's revision", gauge(t, f, "lockstep_store_revision", ""), revision)

	recent.report(&pb.Report{HealthRequest: request})
	other.takeGrant()
}

func TestARestoreVoidsTheHealthRequest(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	canary, other := joinAgent(t, f, "canary"), joinAgent(t, f, "other")
	f.Apply(rig.Pool("worker", "rollout: {steps: [{nodes: 1, soak: 1s, approve: true}]}"), versioned("1"))
	canary.fetch()
	canary.update()
	other.fetch()
	before := canary.nextHealthRequest(0)
	canary.hello.Report = &pb.Report{HealthRequest: before}
	canary.report(canary.hello.GetReport())
	awaitStatus(t, f, "`lockstep rollout approve worker`")

	backUp(t, f)
	loseDisk(t, f)
	restore(t, f)
	f.Connect()
	canary.connect()
	other.connect()
	f.OK("rollout", "resume", "worker")
	f.OK("rollout", "approve", "worker")
	after := canary.nextHealthRequest(before)
	other.waits()
	canary.report(&pb.Report{HealthRequest: after})
	other.takeGrant()
}

func TestAnIllNodeUsesUpTheBudgetAndIsNoCanary(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	ill, well := joinAgent(t, f, "ill"), joinAgent(t, f, "well")
	f.Apply(rig.Pool("worker", "maxUnavailable: 2", "rollout: {steps: [{nodes: 1, approve: true}]}"), versioned("1"))
	ill.fetch("health.d/db")
	rig.Equal(t, "with its Fetched", ill.Status().GetUnhealthy(), "health.d/db failed before the update")
	ill.waits()
	ill.AwaitMessage("an unhealthy node is no canary")

	t.Log("where it leaves the healthy node no room, it goes first")
	f.Apply(rig.Pool("worker", "rollout: {steps: [{nodes: 1, approve: true}]}"))
	well.fetch()
	ill.takeGrant()

	t.Log("it stays ill, which is no failure")
	rig.Must(t, ill.acknowledge(&pb.Acknowledgement{Phase: phase.Failed, Reason: pb.FailureReason_FAILURE_REASON_STILL_UNHEALTHY}))
	ill.say(phase.RolledBack)
	target := f.Pool("worker").GetTarget()
	ill.report(&pb.Report{Problem: pb.Problem_PROBLEM_BLOCKED, Config: target, Message: "still ill", Unhealthy: "db is down"})
	well.waits()
	rig.Equal(t, "conditions", f.Conditions(), "Updating:NodesUnhealthy Degraded:NodesBlocked")
	rig.Contains(t, f.OK("status"), "waiting for unhealthy nodes (ill)", "db is down", "`lockstep node hold`")

	t.Log("once it is cured, the healthy node still has to prove the step")
	ill.fetch("health.d/db")
	ill.update()
	rig.Equal(t, "after Done", ill.Status().GetUnhealthy(), "")
	well.update()
	awaitStatus(t, f, "`lockstep rollout approve worker`")
}

func TestALevelOneNodeIsNotIllBeyondItsAttempt(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	old := newAgent(t, f, "old", f.Token)
	old.hello.ProtocolLevel, old.hello.Process = 0, ""
	old.connect()
	old.fetch("health.d/db")
	rig.Equal(t, "after Fetched", old.Status().GetUnhealthy(), "health.d/db failed before the update")
	old.takeGrant()
	old.say(phase.Abandoned)
	rig.Equal(t, "after Abandoned", old.Status().GetUnhealthy(), "")
	old.fetch("health.d/db")
	old.update()
	rig.Equal(t, "after Done", old.Status().GetUnhealthy(), "health.d/db failed before the update")
}

func TestANodeThatSaysNotNowGivesItsSlotBackAndGoesLast(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	busy, second, third := joinAgent(t, f, "busy"), joinAgent(t, f, "second"), joinAgent(t, f, "third")
	f.Apply(versioned("1"))
	busy.fetch()
	busy.takeGrant()
	second.fetch()
	third.fetch()
	rig.Must(t, busy.acknowledge(&pb.Acknowledgement{Phase: phase.Abandoned, Postponed: true}))
	busy.report(&pb.Report{Problem: pb.Problem_PROBLEM_POSTPONED, Message: "a backup is running"})
	second.takeGrant()
	rig.Contains(t, f.OK("get", "nodes", "busy"), "Postponed", "will ask again: a backup is running")
	rig.Equal(t, "the metric", gauge(t, f, "lockstep_node_postponed", `node="busy"`), 1)
	rig.Equal(t, "failures", f.Pool("worker").GetFailedCount(), 0)

	busy.fetch()
	second.update()
	third.update()
	busy.update()
	f.Settle()
}

func TestAStuckNodeSaysSoAndGetsNoSlot(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := joinAgent(t, f, "n1")
	f.OK("rollout", "pause", "worker")
	f.Apply(versioned("1"))
	n.fetch()
	n.report(&pb.Report{Problem: pb.Problem_PROBLEM_STUCK, Message: "/mnt/nfs does not answer"})
	f.OK("rollout", "resume", "worker")
	n.waits()
	rig.Contains(t, f.OK("get", "nodes"), "Stuck", "stuck: /mnt/nfs does not answer")
	rig.Equal(t, "the metric", gauge(t, f, "lockstep_node_stuck", `node="n1"`), 1)
	n.report(nil)
	n.takeGrant()
}

func TestARollbackThatGivesWayPassesItsSlotOn(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	broken, other := joinAgent(t, f, "broken"), joinAgent(t, f, "other")
	f.Apply(versioned("1"))
	broken.fetch()
	broken.takeGrant()
	broken.say(phase.Drained, phase.Staged, phase.Failed)
	f.Apply(versioned("2"))
	other.fetch()

	rig.IsRefusal(t, "Abandoned after Failed, back in service", broken.acknowledge(&pb.Acknowledgement{Phase: phase.Abandoned}))
	rig.Must(t, broken.acknowledge(&pb.Acknowledgement{Phase: phase.Abandoned, StillDrained: true}))
	other.waits()
	rig.Equal(t, "its slot", broken.Status().GetSlotPool(), "worker")
	broken.fetch()
	broken.update()
	other.takeGrant()
}

func TestAPlanPricesDriftOnlyForADaemonThatPutsItRight(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	keys := func(key string) string {
		return rig.Config("keys", rig.Ignition(`passwd: {users: [{name: root, sshAuthorizedKeys: ["ssh-ed25519 `+key+`"]}]}`))
	}
	f.Apply(versioned("1"), keys("AAAA"))
	old := newAgent(t, f, "old", f.Token)
	old.hello = &pb.Hello{}
	old.connect()
	old.settle()
	for _, n := range []*agent{old, joinAgent(t, f, "recent")} {
		n.report(&pb.Report{Drifted: []string{"/etc/version"}})
	}
	plan, err := f.API.Plan(t.Context(), &pb.PlanRequest{Apply: &pb.ApplyRequest{Manifests: []*pb.Manifest{{Text: keys("BBBB")}}}})
	rig.Must(t, err)
	costs := map[string]pb.Cost{}
	for _, forecast := range plan.GetPools()[0].GetForecasts() {
		costs[forecast.GetNodes()[0]] = forecast.GetCost()
	}
	rig.Equal(t, "costs", costs, map[string]pb.Cost{"old": pb.Cost_COST_REBOOT, "recent": pb.Cost_COST_WRITE})
}
