package test

import (
	"crypto/rand"
	"os/exec"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func (a *agent) isTurnedAway() {
	a.t.Helper()
	rig.Equal(a.t, "the code for its hello", status.Code(a.dial()), codes.Aborted)
}

func TestACopiedMachineGetsNoGrantUntilOneIsGone(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	original := f.Join(1)[0]
	twin := f.Machine("twin", "--name", "n1")
	thaw := original.Freeze()
	rig.Must(t, exec.Command("cp", "-a", original.Root, twin.Root).Run())
	thaw()
	rig.Write(t, twin.Root+"/proc/sys/kernel/random/boot_id", "another boot\n", 0o644)
	twin.Start()

	original.AwaitMessage("two machines")
	rig.Contains(t, f.OK("get", "nodes"), "Cloned", "`lockstep token create --replace n1`")
	rig.Equal(t, "the metric", gauge(t, f, "lockstep_node_two_machines", `node="n1"`), 1)
	f.Run("rollout", "status", "worker", "--wait", "--timeout", "1s").Refused(t, "two machines")
	f.Run("apply", "-f", f.File(versioned("1")), "--wait", "--timeout", "3s").Refused(t, "two machines")
	rig.Equal(t, "hooks", f.HookLog(), nil)

	original.Kill()
	f.Settle()
	rig.Equal(t, "the file of the machine that is left", twin.Read("/etc/version"), "1")
	rig.Equal(t, "series", len(f.Series("lockstep_node_two_machines")), 0)
}

func TestASlotServesOneMachine(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	original := joinAgent(t, f, "n1")
	early := original.copy()
	f.Apply(versioned("1"))
	original.fetch()
	late := original.copy()
	original.takeGrant()

	t.Log("a copy that knows the attempt does not learn of its grant, and the original's heartbeat gives it away")
	late.isTurnedAway()
	original.AwaitMessage("two machines")

	t.Log("no copy steps in while the original reboots")
	original.say(phase.Drained, phase.Staged, phase.Rebooting)
	original.hangUp()
	early.isTurnedAway()
	late.isTurnedAway()
	original.AwaitMessage("`lockstep node release n1`")
	rebooted := original.copy()
	rebooted.connect()
	rebooted.say(phase.Verified, phase.Done)
	early.isTurnedAway()
	rig.Equal(t, "updated", f.Pool("worker").GetUpdatedCount(), 0)

	t.Log("a new key cuts them all off")
	replacement := newAgent(t, f, "n1", strings.TrimSpace(f.OK("token", "create", "--replace", "n1")))
	rig.Equal(t, "two machines", replacement.Status().GetTwoMachines(), false)
	rig.Equal(t, "the code for a copy", status.Code(early.dial()), codes.PermissionDenied)
	replacement.connect()
	replacement.fetch()
	replacement.update()
	f.Settle()
}

func TestAProcessThatTakesOverALiveSessionWaitsForItsGrant(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	original := joinAgent(t, f, "n1")
	f.Apply(versioned("1"))
	other := original.copy()
	other.connect()
	other.fetch()
	other.waits()
	other.AwaitMessage("waiting to see that the earlier one is gone")
	rig.Equal(t, "two machines", other.Status().GetTwoMachines(), false)
	other.update()
}

func TestARestartOrARebootCostsNoWait(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := joinAgent(t, f, "n1")
	comeBack := func(boot string) {
		t.Helper()
		n.hangUp()
		n.hello.Process, n.hello.BootId = rand.Text(), boot
		n.connect()
		if message := n.Status().GetMessage(); strings.Contains(message, "daemon") || strings.Contains(message, "machines") {
			t.Fatalf("in %s, the node's message is %q", phase.Name(n.hello.GetPhase()), message)
		}
	}
	comeBack("second boot")
	f.Apply(versioned("1"))
	n.fetch()
	rig.Eventually(t, "it is granted", n.granted)
	comeBack("second boot")
	n.takeGrant()
	for _, p := range []pb.Phase{phase.Drained, phase.Staged, phase.Rebooting, phase.Verified, phase.Done} {
		comeBack(rand.Text())
		n.say(p)
	}
	rig.Equal(t, "updated", f.Pool("worker").GetUpdatedCount(), 1)
}
