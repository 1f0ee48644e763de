package test

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// templated returns a config whose one file is a template. More has its other keys, a line each.
func templated(path, template string, more ...string) string {
	return fmt.Sprintf("variant: lockstep\nversion: 1.0.0\nname: app\npools: [worker]\non_change: none\n"+
		"storage: {files: [{path: %s, template: true, contents: {inline: %q}}]}\n%s\n", path, template, strings.Join(more, "\n"))
}

// grants returns the nodes that have been granted a slot, in order.
func grants(t *testing.T, f *rig.Fleet) (nodes []string) {
	t.Helper()
	events, err := f.API.Events(t.Context(), &pb.ListEventsRequest{})
	rig.Must(t, err)
	for _, event := range events {
		if event.GetPhase() == phase.Granted {
			nodes = append(nodes, event.GetNode())
		}
	}
	return nodes
}

// crowd is nodes that take every new want at the cost of a write, and count how many hold a slot at once.
type crowd struct {
	mu                     sync.Mutex
	granted                []string
	attempts, holding, top int
}

func (c *crowd) note(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

func (c *crowd) run(ctx context.Context, name string, session *client.Session) {
	await := func(holds func(*pb.Assignment) bool) *pb.Assignment {
		for ctx.Err() == nil {
			assigned, changed := session.Assignment()
			if holds(assigned) {
				return assigned
			}
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
		return nil
	}
	for current := ""; ctx.Err() == nil; {
		id, target := rand.Text(), await(func(a *pb.Assignment) bool { return a.GetTarget().GetHash() != current }).GetTarget()
		say := func(p pb.Phase) { // An error shows as a rollout that does not end.
			_ = session.Acknowledge(ctx, &pb.Acknowledgement{Attempt: id, Phase: p, Target: target, Cost: pb.Cost_COST_WRITE})
		}
		c.note(func() { c.attempts++ })
		say(phase.Fetched)
		await(func(a *pb.Assignment) bool { return a.GetGrant().GetAttempt() == id })
		c.note(func() { c.granted, c.holding, c.top = append(c.granted, name), c.holding+1, max(c.top, c.holding+1) })
		say(phase.Staged)
		say(phase.Verified)
		c.note(func() { c.holding-- })
		say(phase.Done)
		current = target.GetHash()
	}
}

func TestInAPoolOfAThousandOneValueUpdatesOneNodeAndATemplateTakesTheSteps(t *testing.T) {
	long.Test(t)
	t.Parallel()
	nodes := 1000
	if rig.Race() {
		nodes = 100
	}
	f := rig.NewFleet(t)
	config := func(template string, seventh int) string {
		values := []string{"node_values:"}
		for i := range nodes {
			values = append(values, fmt.Sprintf("  n%d: {id: %d}", i, map[bool]int{true: seventh, false: i}[i == 7]))
		}
		return templated("/etc/id", template, values...)
	}
	f.Apply(rig.Pool("worker", "maxUnavailable: 100%"), config("{{ .Values.id }}", 7))
	var c crowd
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for i := range nodes {
		_, session := f.Agent(fmt.Sprint("n", i), f.Token)
		running.Go(func() { c.run(t.Context(), fmt.Sprint("n", i), session) })
	}
	f.Settle()
	f.Roll(rig.Pool("worker", "maxUnavailable: 50", "rollout: {steps: [{nodes: 2, approve: true}]}"))
	target := f.Pool("worker").GetTarget()

	c.note(func() { c.granted, c.attempts, c.top = nil, 0, 0 })
	f.Roll(config("{{ .Values.id }}", 7000))
	c.note(func() {
		rig.Equal(t, "the nodes that got a slot", c.granted, []string{"n7"})
		rig.Equal(t, "the attempts", c.attempts, 1)
		c.granted = nil
	})
	rig.Equal(t, "the target", f.Pool("worker").GetTarget(), target)

	f.Apply(config("id={{ .Values.id }}", 7000))
	rig.Eventually(t, "the step waits", func() bool { return f.Pool("worker").GetAwaitingApproval() })
	rig.Steadily(t, "only the canaries have gone", func() bool { return f.Pool("worker").GetUpdatedCount() == 2 })
	f.OK("rollout", "approve", "worker")
	f.Settle()
	c.note(func() {
		rig.Equal(t, "the slots", len(c.granted), nodes)
		rig.Equal(t, fmt.Sprint(c.top, " at once is within the limit"), c.top <= 50, true)
	})
}

func TestAChangeCostsOnlyTheNodesThatItAltersAndOnlyThoseAreCanaries(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	machines := f.Join(3)
	config := func(more ...string) string {
		return templated("/etc/app", `{{ .Node.Name }} {{ .Values.workers }} {{ get .Node.Labels "rack" | default "-" }}`, more...)
	}
	files := func() []string {
		return []string{machines[0].Read("/etc/app"), machines[1].Read("/etc/app"), machines[2].Read("/etc/app")}
	}
	f.Roll(config("values: {workers: 4}", "node_values: {n1: {workers: 16}}"))
	rig.Equal(t, "the files", files(), []string{"n1 16 -", "n2 4 -", "n3 4 -"})
	f.Roll(rig.Pool("worker", "maxUnavailable: 3", "rollout: {steps: [{nodes: 1, approve: true}]}"))
	before := len(grants(t, f))

	t.Log("a label that a template reads takes a slot, and another does not")
	f.OK("rollout", "pause", "worker")
	f.OK("node", "label", "n2", "rack=r7")
	f.OK("node", "label", "n3", "colour=red")
	rig.Equal(t, "who has inputs to take", []bool{machines[1].Status().GetInputsPending(), machines[2].Status().GetInputsPending()}, []bool{true, false})
	f.OK("rollout", "resume", "worker")
	f.Settle()
	rig.Equal(t, "the grants", grants(t, f)[before:], []string{"n2"})

	t.Log("n1 has a value of its own, so it is no canary for the pool's")
	f.Apply(config("values: {workers: 8}", "node_values: {n1: {workers: 16}}"))
	rig.Eventually(t, "the step waits", func() bool { p := f.Pool("worker"); return p.GetAwaitingApproval() && p.GetUpdatedCount() == 2 })
	rig.Equal(t, "the grants", len(grants(t, f)[before:]), 2)
	f.OK("rollout", "approve", "worker")
	f.Settle()
	rig.Equal(t, "the files", files(), []string{"n1 16 -", "n2 8 r7", "n3 8 -"})

	t.Log("new values for several nodes go through the steps too")
	f.Apply(config("values: {workers: 8}", "node_values: {n1: {workers: 1}, n2: {workers: 2}}"))
	rig.Eventually(t, "the step waits", func() bool { return f.Pool("worker").GetAwaitingApproval() })
	rig.Equal(t, "the grants", len(grants(t, f)[before:]), 4)
	f.OK("rollout", "approve", "worker")
	f.Settle()

	t.Log("a change that alters no node has no step to pass")
	before = len(grants(t, f))
	f.Roll(config("values: {workers: 8, unused: 1}", "node_values: {n1: {workers: 1}, n2: {workers: 2}}"))
	rig.Eventually(t, "the steps are passed", func() bool { return f.Pool("worker").GetStep() == 0 })
	rig.Equal(t, "the grants", len(grants(t, f)), before)
}

func TestAFailureOnANodesOwnValueEndsWithThatValue(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	machines := f.Join(2)
	machines[0].Hook("health", "10-app", `! grep -q bad "$LOCKSTEP_ROOT/etc/app"`)
	config := func(value string) string {
		return templated("/etc/app", "{{ .Values.mode }}", "values: {mode: good}", "node_values: {n1: {mode: "+value+"}}")
	}
	f.Roll(rig.Pool("worker", "rollout: {healthTimeout: 1s}"), config("good"))
	f.Apply(config("bad"))
	machines[0].Await(phase.RolledBack)
	rig.Equal(t, "the pool is halted", f.Pool("worker").GetHalted(), true)

	f.OK("node", "label", "n1", "colour=red")
	rig.Steadily(t, "a label that nothing reads is no reason to try again", func() bool { return f.Pool("worker").GetHalted() })
	f.Roll(config("better"))
	rig.Equal(t, "the file", machines[0].Read("/etc/app"), "better")

	f.Apply(config("bad"))
	machines[0].Await(phase.RolledBack)
	f.OK("rollout", "undo", "--wait")
	rig.Eventually(t, "no failure is left", func() bool { return f.Pool("worker").GetFailedCount() == 0 })
}

func TestANodeThatJoinsWithoutItsValueIsBlockedUntilItHasOne(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	f.Join(1)
	f.Roll(templated("/etc/id", "{{ .Values.shard }}", "node_values: {n1: {shard: 1}}"))
	late := f.Machine("late")
	late.Start()
	late.AwaitMessage("shard")
	rig.Equal(t, "its problem", late.Status().GetProblem(), pb.Problem_PROBLEM_BLOCKED)
	f.Roll(templated("/etc/id", "{{ .Values.shard }}", "node_values: {n1: {shard: 1}, late: {shard: 2}}"))
	rig.Equal(t, "its file", late.Read("/etc/id"), "2")
}

func TestAChangeOfAFactIsDriftAndItsRepairMakesNoLoop(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	m := f.Join(1)[0]
	rename := func(name string) { rig.Write(t, filepath.Join(m.Root, "etc/hostname"), name+"\n", 0o644) }
	f.Roll(templated("/etc/app", `{{ .Facts.hostname }}{{ if eq .Facts.reboot_required "never" }}!{{ end }}`))
	rig.Write(t, filepath.Join(m.Root, "run/reboot-required"), "", 0o644)
	rig.Eventually(t, "the server knows", func() bool { return m.Status().GetFacts()["reboot_required"] == "true" })
	rig.Equal(t, "the drift for a fact that changes no byte", m.Status().GetDrifted(), nil)
	rig.Must(t, os.Remove(filepath.Join(m.Root, "run/reboot-required")))

	rename("renamed")
	m.AwaitDrift("/etc/app")
	f.OK("rollout", "reboot", "worker", "--wait")
	rig.Equal(t, "the file keeps the fact that it had", m.Read("/etc/app"), "n1")

	f.Apply(rig.Pool("worker", "rollout: {drift: Repair}"))
	rig.Eventually(t, "it is repaired", func() bool { return m.Read("/etc/app") == "renamed" })
	f.Settle()
	before := len(grants(t, f))
	rename("renamed-again") // So it might be by a service that read the file.
	m.AwaitDrift("/etc/app")
	rig.Steadily(t, "there is no second repair", func() bool { return len(grants(t, f)) == before })

	t.Log("a template that feeds its own fact is written once")
	f.Roll(templated("/etc/hostname", "{{ .Facts.hostname }}x"))
	m.AwaitDrift("/etc/hostname")
	rig.Steadily(t, "it stays", func() bool { return m.Read("/etc/hostname") == "renamed-againx" })
	rig.Equal(t, "the grants", slices.Compact(grants(t, f)[before:]), []string{"n1"})
}
