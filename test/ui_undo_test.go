//go:build external

package test

import (
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/lockstep-fleet/lockstep/internal/phase"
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

func TestPageLeadsAnEditorFromAHaltedPoolToTheUndoOfOneConfig(t *testing.T) {
	t.Parallel()
	const webCard, undo = `[data-pool="web"] `, `[data-action="undoConfigs"]`
	f := rig.NewFleet(t)
	f.Apply(rig.Pool("web", "rollout: {healthTimeout: 1s}"), rig.Pool("db"), rig.RoleConfig("web", "50-app", rig.Files("/etc/app", "good\n")))
	machines := map[string]*rig.Machine{}
	for _, pool := range []string{"web", "db"} {
		f.Token = strings.TrimSpace(f.OK("token", "create", "--label", "node-role.kubernetes.io/"+pool+"="))
		machines[pool] = f.Machine(pool + "-1")
		failsOnBadApp(machines[pool])
		machines[pool].Start()
		machines[pool].Await(phase.Done)
	}
	ann := f.User("ann", "editor", "--pool", "web")
	bad := f.File(rig.RoleConfig("web", "50-app", rig.Files("/etc/app", "bad\n")))
	rig.Contains(t, f.As(ann, "apply", "-f", bad, "-m", "Tune <b>the app</b>", "--wait").Stderr, "halted")
	machines["web"].Await(phase.RolledBack)
	f.Roll(rig.RoleConfig("db", "50-db", rig.Files("/etc/db", "later")))
	later, browser := f.Pool("db").GetTarget(), newBrowser(t)
	const cause = "Revision 3 by ann (Tune <b>the app</b>) changed 50-app"

	t.Log("an operator may steer, and is told who can undo")
	_, address := serveUI(t, f.User("otto", "operator"))
	page := openTab(browser, t, address)
	page.shows(webCard+".culprit", "An editor can take that back with lockstep rollout undo 50-app --to 2")
	page.shows(webCard+"button", "Pause")
	page.activate(webCard + ".culprit a")
	page.shows("#revision", "contents are not shown")
	page.await(`!document.querySelector('[data-action^="undo"]')`)

	_, address = serveUI(t, ann)
	page = openTab(browser, t, address)
	page.shows("#caller", "ann editor of web")
	page.shows(webCard, "Halted")
	page.shows(webCard+".culprit", cause)
	page.shows(webCard+undo, "Undo 50-app")
	page.activate(webCard + ".map")
	page.shows("#node .culprit", cause)
	page.shows("#node "+undo, "Undo 50-app")
	page.press(kb.Escape)

	page.activate(webCard + ".culprit a")
	page.shows("#revision .message", "Tune <b>the app</b>")
	page.shows("#revision ins", "+bad")
	page.await(`!document.querySelector('[data-action="undo"]')`)
	page.activate("#revision " + undo)
	page.shows("dialog", "changed config 50-app")
	page.confirm("Pool web: no node has anything to do")
	page.shows("#revision h2", "Revision 5")
	page.shows("#revision ins", "+good")
	page.activate("#to-fleet")
	page.shows(webCard, "1 of 1 updated")
	page.await(`!document.querySelector("#pools .culprit")`)
	rig.Equal(t, "the other pool's target", f.Pool("db").GetTarget(), later)
	rig.Equal(t, "the files", machines["web"].Read("/etc/app")+machines["db"].Read("/etc/db"), "good\nlater")
}
