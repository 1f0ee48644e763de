//go:build external

package test

import (
	"fmt"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/lockstep-fleet/lockstep/client"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// cursorIs waits until the map's cursor is on a node, and the cell under it has a look's colour.
func (p *tab) cursorIs(label, look string) {
	p.t.Helper()
	p.await(fmt.Sprintf(`(() => {
		const map = document.activeElement, cursor = map.querySelector(".cursor"), canvas = map.querySelector("canvas");
		const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
		copy.drawImage(canvas, 0, 0);
		const { data } = copy.getImageData(cursor.offsetLeft, cursor.offsetTop, cursor.offsetWidth, cursor.offsetHeight);
		const colour = getComputedStyle(canvas).getPropertyValue("--%s") + "ff";
		const pixels = Array.from(data, (byte) => byte.toString(16).padStart(2, "0")).join("").match(/.{8}/g);
		return cursor.ariaLabel.startsWith(%q) && pixels.some((pixel) => "#" + pixel === colour);
	})()`, look, label))
}

func TestPageMapsALargePoolWithABlockedAndAnUnhealthyNode(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	sessions := map[int]*client.Session{}
	for i := 1; i <= 64; i++ {
		_, sessions[i] = f.Agent(fmt.Sprint("n", i), f.Token)
	}
	_, address := serveUI(t, f.Path("data/admin.yaml"))
	page := openTab(newBrowser(t), t, address)
	page.shows(workerCard, "0 of 64 updated")
	page.tabTo(workerCard + ".map")
	page.press(kb.End)
	page.cursorIs("n64, Waiting", "waiting")
	const cursorWidth = `document.querySelector('` + workerCard + `.cursor').offsetWidth`
	page.await(cursorWidth + ` < 20`)

	rig.Must(t, sessions[9].Report(t.Context(), &pb.Report{
		Problem: pb.Problem_PROBLEM_BLOCKED, Config: f.Pool("worker").GetTarget(), Message: "no room on /etc",
	}))
	rig.Must(t, sessions[62].Report(t.Context(), &pb.Report{Unhealthy: "10-app: connection refused"}))
	page.shows("#legend button", "Blocked 1")
	page.shows("#legend button", "Unhealthy 1")
	page.shows(workerCard, "1 blocked")
	page.shows("#attention li", "no room on /etc")
	page.shows("#attention li", "n62 Unhealthy")

	page.press("n")
	page.cursorIs("n9, Blocked", "blocked")
	page.press("n")
	page.cursorIs("n62, Unhealthy", "unhealthy")
	page.press(kb.Enter)
	page.shows("#node", "10-app: connection refused")
	page.press(kb.Escape)
	page.await(`document.activeElement.matches(".map")`)

	t.Log("a cell is drawn again when its node recovers, and a few nodes get tiles with names")
	rig.Must(t, sessions[62].Report(t.Context(), &pb.Report{}))
	page.cursorIs("n62, Waiting", "waiting")
	page.activate(`[data-action="look"][data-of="Blocked"]`)
	page.shows("#matches", "1 of 64 nodes")
	page.tabTo(workerCard + ".map")
	page.cursorIs("n9, Blocked", "blocked")
	page.await(cursorWidth + ` > 100`)
}
