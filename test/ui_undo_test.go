//go:build external

package test

import (
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestPagePromisesNoApprovalThatAnUndoWouldNotWaitFor(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	f.Join(3)
	f.Roll(rig.Config("a", rig.Files("/etc/a", "good")))
	good := f.Pool("worker").GetTarget()
	f.Apply(rig.Pool("worker", "rollout: {steps: [{nodes: 2, approve: true}]}"))
	f.Apply(rig.Config("a", rig.Files("/etc/a", "bad")))
	_, address := serveUI(t, f.Path("data/admin.yaml"))
	page := openTab(newBrowser(t), t, address)
	page.shows(workerCard, "Approve step 1")

	page.activate("#to-revisions")
	page.activate(`[data-action="undo"]`)
	page.shows("dialog", "2 nodes will drain and reboot")
	const promised = `/waits? for (an )?approval/.test(document.querySelector("dialog").innerText)`
	rig.Equal(t, "the question promises an approval", page.holds(promised), false)
	page.confirm("Go back from revision 4 to 3?")
	f.Settle()
	rig.Equal(t, "the target", f.Pool("worker").GetTarget(), good)
}
