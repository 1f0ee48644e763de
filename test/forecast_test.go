package test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestAPlanTellsOnlyOfWaitsThatTheRolloutWillHave(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	f.Join(2)
	f.Roll(versioned("1"))
	f.Apply(rig.Pool("worker", "rollout: {after: [master], steps: [{nodes: 1, approve: true}]}"))
	f.Apply(versioned("2"))
	rig.Eventually(t, "the step waits", func() bool { return f.Pool("worker").GetAwaitingApproval() })

	const approval, upstream = "waits for approval", "waits until these pools"
	notes := func(plan string) []bool {
		return []bool{strings.Contains(plan, approval), strings.Contains(plan, upstream)}
	}
	rig.Equal(t, "the waits of a new target", notes(f.OK("plan", "-f", f.File(versioned("3")))), []bool{true, false})
	rig.Equal(t, "the waits of the last good one", notes(f.OK("plan", "-f", f.File(versioned("1")))), []bool{false, false})
	undo, err := f.API.Admin().DiffRevision(t.Context(), &pb.DiffRevisionRequest{Number: 3, Base: 4})
	rig.Must(t, err)
	rig.Equal(t, "the nodes that the undo reboots", undo.GetPools()[0].GetTally().GetReboot(), 1)
	rig.Equal(t, "the waits of the undo", notes(undo.String()), []bool{false, false})
	f.OK("rollout", "undo", "--wait")

	master := f.Machine("m1", "--token", strings.TrimSpace(f.OK("token", "create", "--label", "node-role.kubernetes.io/master=")))
	master.Start()
	rig.Eventually(t, "the master is updated", func() bool { return f.Pool("master").GetUpdatedCount() == 1 })
	both := f.File(versioned("3"), rig.RoleConfig("master", "m", rig.Files("/etc/m", "1")))
	rig.Equal(t, "the waits of a change for both pools", notes(f.OK("plan", "-f", both)), []bool{true, true})
}

func TestAChangeThatARuleMakesRebootlessWaitsForNoWindow(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	opens := time.Now().UTC().Add(12 * time.Hour)
	f.Apply(rig.Pool("worker", fmt.Sprintf(`rollout: {windows: [{start: "%s", length: 1h}]}`, opens.Format("15:04"))))
	rig.Contains(t, f.OK("plan", "-f", f.File(versioned("1"))), "wait for one of the pool's windows")
	f.Apply(versioned("1"))
	n.AwaitMessage("waiting for a window")
	boot := n.BootID()

	f.Apply(`apiVersion: operator.openshift.io/v1
kind: MachineConfiguration
metadata: {name: cluster}
spec: {nodeDisruptionPolicy: {files: [{path: /etc/version, actions: [{type: None}]}]}}
`)
	f.Settle()
	rig.Equal(t, "the file", n.Read("/etc/version"), "1")
	rig.Equal(t, "the boot", n.BootID(), boot)
}
