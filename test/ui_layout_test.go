//go:build external

package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// inView waits until the first element that has some text is wholly on the screen, with nothing over it.
func (p *tab) inView(selector, text string) {
	p.t.Helper()
	p.await(fmt.Sprintf(`(() => {
		const e = [...document.querySelectorAll(%q)].find(e => e.checkVisibility() && e.innerText.includes(%q));
		const box = e?.getBoundingClientRect();
		return e && [box.top + 3, box.bottom - 3]
			.every(y => e.contains(document.elementFromPoint(box.left + box.width / 2, y)));
	})()`, selector, text))
}

func TestPageOnAPhone(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	f.Join(3)
	f.Apply(rig.Pool("database"), rig.Pool("infra"))
	f.OK("node", "label", "n1", "node-role.kubernetes.io/database=")
	f.OK("node", "label", "n2", "node-role.kubernetes.io/infra=")
	var configs []string
	for i := range 20 {
		path := "/etc/app/" + strings.Repeat("x", 1+2*i) + ".conf"
		configs = append(configs, rig.Config(fmt.Sprint("app-", i), rig.Files(path, "setting\n")))
	}
	f.Roll(configs...)
	_, address := serveUI(t, f.Path("data/admin.yaml"))
	page := openTab(newBrowser(t), t, address)
	page.do(chromedp.EmulateViewport(390, 664))
	page.shows(workerCard, "1 of 1 updated")

	page.tabTo("#search")
	page.press("hostname=n3")
	page.shows("#matches", "1 of 3 nodes")
	page.inView(workerCard+".map", "")
	page.await(`document.querySelector(".pool").matches('` + workerCard + `')`)
	page.shows(`[data-pool="infra"]`, "None of its nodes matches")

	page.activate("#to-revisions")
	page.shows("#revision .cost", "drain and reboot")
	page.await(`[...document.querySelectorAll(".cost")].every(cost =>
		cost.getBoundingClientRect().bottom <= cost.closest("summary").getBoundingClientRect().bottom)`)
	page.await(`document.documentElement.scrollWidth <= innerWidth`)

	page.activate(`[data-action="undo"]`)
	page.inView("#confirm-body p", "3 nodes will drain and reboot")
	page.inView("#confirm-yes", "Roll out revision 2")
}

func TestPageDrawsWhatDiffersInLongNames(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	differs := map[string]string{
		"ip-10-0-12-31.eu-central-1.compute.internal":             "12-31",
		"ip-10-0-12-32.eu-central-1.compute.internal":             "12-32",
		"ip-10-0-140-7.eu-central-1.compute.internal":             "140-7",
		"gke-production-cluster-default-pool-1a2b3c4d-x7k2":       "x7k2",
		"gke-production-cluster-default-pool-1a2b3c4d-m9q4":       "m9q4",
		"database-primary-01.rack-7.frankfurt.datacenter.example": "frankfurt",
		"database-primary-01.rack-7.amsterdam.datacenter.example": "amsterdam",
		"bastion": "bastion",
	}
	for name := range differs {
		f.Agent(name, f.Token)
	}
	_, address := serveUI(t, f.Path("data/admin.yaml"))
	page := openTab(newBrowser(t), t, address)
	page.shows(workerCard, "of 8 updated")
	page.await(`(() => {
		const drawing = CanvasRenderingContext2D.prototype, fillText = drawing.fillText;
		return drawing.fillText = function (text, ...place) {
			window.drawn?.push(text);
			fillText.call(this, text, ...place);
		};
	})()`)
	for _, width := range []int64{390, 1200} {
		page.await(`window.drawn = []`)
		page.do(chromedp.EmulateViewport(width, 900))
		page.await(`window.drawn.length >= 16`)
		drawn, err := chromedp.Run(page.ctx, chromedp.Evaluate[[]string]("window.drawn"))
		rig.Must(t, err)
		for name, part := range differs {
			if !slices.ContainsFunc(drawn, func(label string) bool { return strings.Contains(label, part) }) {
				t.Errorf("at %d px, no tile has the %q of %s: %q", width, part, name, drawn)
			}
		}
	}
}
