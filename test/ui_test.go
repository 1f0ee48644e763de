//go:build external

package test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func serveUI(t *testing.T, config string) (process *rig.Process, address string) {
	process = rig.NewProcess(t, config+".ui.log", "lockstep", "ui", "--config", config, "--listen", rig.FreeAddress(t))
	process.Start()
	process.AwaitLog("Ctrl-C")
	return process, regexp.MustCompile(`http://\S+`).FindString(rig.Read(process.Log))
}

const workerCard = `[data-pool="worker"] `

func TestPageFollowsARolloutAndIsWorkedByKeyboard(t *testing.T) {
	t.Parallel()
	const markup = `<img src=x onerror=alert(1)><b>bold</b>`
	f := rig.NewFleet(t)
	nodes := f.Join(3)
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 1s, steps: [{nodes: 1, approve: true}, {nodes: 2, approve: true}]}"))
	_, address := serveUI(t, f.Path("data/admin.yaml"))
	page := openTab(newBrowser(t), t, address)
	page.shows(workerCard, "3 of 3 updated")
	page.await(`!location.href.includes("secret")`)

	original := f.Pool("worker").GetTarget()
	nodes[0].Shut("drain")
	nodes[2].Hook("health", "10-motd", `[ ! -e "$LOCKSTEP_ROOT/etc/motd" ] || { echo '`+markup+`'; exit 1; }`)
	f.OK("rollout", "pause", "worker")
	f.Apply(rig.Config("motd", rig.Files("/etc/motd", markup+"\u202egnp.exe\x1b[2J\n", "/etc/app.conf", "password=hunter2\n")))
	for _, n := range nodes {
		n.AwaitMessage("paused")
	}
	page.activate(workerCard + `[data-action="resume"]`)
	page.confirm("at most 1 at a time")
	page.shows(workerCard, "n1 holds the only slot")
	page.shows("#legend button", "Granted 1")
	const picture = `document.querySelector('` + workerCard + `canvas').toDataURL()`
	page.await(`window.before = ` + picture)

	// The open node's timeline grows as the node goes on.
	page.tabTo(workerCard + ".map")
	page.press(kb.End, kb.ArrowLeft, kb.ArrowLeft, kb.Enter)
	page.shows("#node h2", "n1")
	page.shows("#node .attempt", "Granted")
	nodes[0].Open("drain")
	page.shows("#node .attempt", "Verified")
	page.shows(workerCard, "1 of 3 updated")
	page.await(`window.before !== ` + picture)
	page.press(kb.Escape)
	page.await(`document.activeElement.matches(".map")`)

	// The focus also comes back if a frame hides the panel before the page hears of the new address.
	page.press(kb.Enter)
	page.await(`document.activeElement.matches("#node")`)
	page.await(`(document.activeElement.blur(), location.hash = "#/")`)
	page.await(`document.activeElement.matches(".map")`)

	// A question lapses when someone else answers it first.
	page.activate(`[data-action="approve"]`)
	page.shows("dialog", "Approve step 1 of pool worker?")
	f.OK("rollout", "approve", "worker", "--step", "1")
	page.shows(workerCard, "Approve step 2")
	page.shows("dialog", "The step has changed")
	page.activate("#confirm-yes")
	f.Run("rollout", "approve", "worker", "--step", "1").Refused(t, "is at step 2, not 1")
	page.press(kb.Escape)
	page.activate(`[data-action="approve"]`)
	page.confirm("goes on to all the rest")

	page.shows(workerCard, "Halted")
	page.shows("#attention", markup)
	page.activate(`[data-action="look"][data-of="Failed"]`)
	page.shows("#matches", "1 of 3 nodes")
	page.activate(workerCard + ".map")
	page.shows("#node .timeline", markup)
	page.press("/", "n2")
	page.shows("#matches", "0 of 3 nodes")

	page.activate("#to-revisions")
	page.shows("#revision ins", "+"+markup+`\u202egnp.exe\u001b[2J`)
	page.shows("#revision ins", "+password=(hidden)")
	page.await(`!document.querySelector("main img")`)

	page.activate(`[data-action="undo"]`)
	page.shows("dialog", "Go back from revision 3 to 2?")
	f.OK("apply", "-f", f.File(rig.RoleConfig("master", "other", rig.Files("/etc/other", "x"))))
	page.shows("dialog", "Revision 4 has appeared")
	page.press(kb.Escape)
	page.activate(`#history [href="#/revisions/2"]`)
	page.shows("#revision h2", "Revision 2")
	page.activate(`[data-action="undo"]`)
	page.confirm("2 nodes will drain and reboot")
	page.shows("#revision h2", "Revision 5")
	rig.Equal(t, "the target", f.Pool("worker").GetTarget(), original)

	page.activate("#to-fleet")
	page.activate(workerCard + `[data-action="pause"]`)
	page.confirm("No further node starts")
	rig.Equal(t, "paused", f.Pool("worker").GetPaused(), true)
}

func TestPageShowsAViewerLessAndSaysWhenItIsStale(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	f.Join(1)
	f.Roll(rig.Config("motd", rig.Files("/etc/motd", "for admins only\n")))
	cli, address := serveUI(t, f.User("vera", "viewer"))
	browser := newBrowser(t)
	page := openTab(browser, t, address)
	page.shows("#caller", "vera viewer")
	page.shows(workerCard, "1 of 1 updated")
	page.activate("#to-revisions")
	page.shows("#revision", "contents are not shown")
	page.await(`!document.querySelector(".actions button") && !document.body.textContent.includes("for admins only")`)

	// Neither a reload nor a second tab needs the secret.
	page.do(chromedp.Reload())
	page.shows("#revision", "/etc/motd")
	origin, _, _ := strings.Cut(address, "#")
	page.outage.Store(true)
	page = openTab(browser, t, origin)
	page.shows("#live", "Live")
	page.outage.Store(true)

	for _, outage := range []struct {
		says  string
		begin func() (end func())
	}{
		{"the server does not answer", f.Server.Freeze},
		{"lockstep ui does not answer", cli.Freeze},
		{"cannot reach the server", func() func() { f.Server.Kill(); return f.Restart }},
	} {
		end := outage.begin()
		page.shows("#stale", outage.says)
		page.shows("#stale", "Stale since")
		page.shows("#live", "Stale")
		end()
		page.shows("#live", "Live")
	}
	f.OK("node", "hold", "n1")
	page.shows("#attention", "held by admin")
	f.OK("node", "delete", "n1")
	page.shows("#attention", "No node has joined")

	f.OK("user", "revoke", "vera")
	page.shows("#stale", "revoked")
}

func TestPageSaysWhatAnActionSetsOffElsewhere(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	canaryFirst(t, f)
	_, address := serveUI(t, f.Path("data/admin.yaml"))
	page := openTab(newBrowser(t), t, address)
	page.activate(`[data-action="approve"]`)
	page.shows("dialog", "That ends this pool's rollout")
	page.confirm("may start when it has finished: worker")

	f.Apply(rig.Pool("worker", "paused: true"))
	page.activate("#to-revisions")
	page.shows("#revision", "+paused: true")
	page.activate(`[data-action="undo"]`)
	page.shows("dialog del", "-paused: true")
}

func TestPageSaysWhatARestoreHoldsBack(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	f.Roll(versioned("1"))
	backUp(t, f)
	f.Roll(versioned("2"))
	loseDisk(t, f)
	restore(t, f)
	n.AwaitMessage("runs a newer config")
	_, address := serveUI(t, f.Path("data/admin.yaml"))
	page := openTab(newBrowser(t), t, address)
	page.activate(workerCard + `[data-action="resume"]`)
	page.confirm("No node goes yet")
	page.activate("#to-revisions")
	page.activate(`[data-action="undo"]`)
	page.shows("dialog", "a config that a restore lost, and the target may be older, so no node starts")
}
