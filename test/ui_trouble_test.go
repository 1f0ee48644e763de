//go:build external

package test

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// It takes over two minutes, since that is how long the server gives a reboot.
func TestPageListsANodeThatDiedInItsReboot(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	_, session := f.Agent("n1", f.Token)
	assigned, _ := session.Assignment()
	n := f.Node("n1")
	for _, reached := range []pb.Phase{phase.Fetched, phase.Drained, phase.Staged, phase.Rebooting} {
		rig.Must(t, session.Acknowledge(t.Context(), &pb.Acknowledgement{
			Attempt: "x", Phase: reached, Target: assigned.GetTarget(), Cost: pb.Cost_COST_REBOOT,
		}))
		if reached == phase.Fetched {
			n.Await(phase.Granted)
		}
	}
	session.Close()
	rebooted := n.Status().GetPhaseTime().AsTime()
	_, address := serveUI(t, f.Path("data/admin.yaml"))
	page := openTab(newBrowser(t), t, address)
	page.shows("#legend button", "Offline 1")

	rig.Eventually(t, "the reboot has taken a minute", func() bool { return time.Since(rebooted) > time.Minute })
	page.shows("#legend button", "Rebooting 1")
	page.shows("#attention", "No node needs attention")

	page.shows("#attention li", "n1 Overdue")
	page.shows("#attention li", "lockstep node release n1")
	page.shows("#legend button", "Rebooting 0")
	page.await(`document.querySelector('.bar [data-look="overdue"]')`)

	f.OK("node", "release", "n1")
	page.shows("#attention li", "n1 Held")
}

// lossyLink passes TCP on to an address. While it is deaf, requests arrive and answers are lost.
type lossyLink struct {
	address string
	deaf    atomic.Bool
}

func newLossyLink(t *testing.T, target string) *lossyLink {
	link := &lossyLink{address: rig.FreeAddress(t)}
	listener, err := net.Listen("tcp", link.address)
	rig.Must(t, err)
	var running sync.WaitGroup
	t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
	running.Go(func() {
		for caller, err := listener.Accept(); err == nil; caller, err = listener.Accept() {
			running.Go(func() { link.serve(caller, target) })
		}
	})
	return link
}

func (l *lossyLink) serve(caller net.Conn, target string) {
	defer func() { _ = caller.Close() }()
	callee, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	var answers sync.WaitGroup
	answers.Go(func() {
		lost := false // TLS cannot go on after a gap.
		for buffer := make([]byte, 32<<10); ; {
			n, err := callee.Read(buffer)
			if err != nil {
				return
			}
			if lost = lost || l.deaf.Load(); !lost {
				_, _ = caller.Write(buffer[:n])
			}
		}
	})
	_, _ = io.Copy(callee, caller)
	_ = callee.Close()
	answers.Wait()
}

func TestPageSaysThatAChangeMayHaveBeenMadeAndRecovers(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	f.Join(1)
	f.Roll(rig.Config("a", rig.Files("/etc/a", "one")))
	link, config := newLossyLink(t, f.Address), f.Path("through-link.yaml")
	rig.Write(t, config, strings.ReplaceAll(rig.Read(f.Path("data/admin.yaml")), f.Address, link.address), 0o600)
	_, address := serveUI(t, config)
	ui, err := url.Parse(address)
	rig.Must(t, err)

	// The first answer to each of these calls is lost: Pause's before `lockstep ui`, and the others' after it.
	var called sync.Map
	onward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: ui.Host})
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch _, again := called.LoadOrStore(r.URL.Path, true); {
		case !again && r.URL.Path == "/api/PausePool":
			link.deaf.Store(true)
		case !again && (r.URL.Path == "/api/Undo" || r.URL.Path == "/api/DiffRevision"):
			onward.ServeHTTP(httptest.NewRecorder(), r)
			w.Header().Set("Content-Length", "1") // The answer breaks off.
			return
		}
		onward.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	page := openTab(newBrowser(t), t, front.URL+"/#"+ui.Fragment)
	page.outage.Store(true)
	const usable = `document.querySelector("#confirm-yes").ariaDisabled === "false"`

	page.activate(workerCard + `[data-action="pause"]`)
	page.shows("dialog", "No further node starts")
	page.activate("#confirm-yes")
	page.shows("#confirm-error", "the change may have been made")
	rig.Equal(t, "paused", f.Pool("worker").GetPaused(), true)
	link.deaf.Store(false)
	page.shows("#confirm-error", "Pool worker is paused now")
	page.await(usable)
	page.confirm("Pause pool worker?")

	t.Log("a question that could not be worked out can be tried again")
	page.activate("#to-revisions")
	page.shows("#revision", "did not answer")
	called.Delete("/api/DiffRevision")
	page.activate(`[data-action="undo"]`)
	page.shows("#confirm-yes", "Try again")
	page.activate("#confirm-yes")
	page.shows("dialog", "A new revision gets")

	t.Log("an undo that went through is not offered again")
	page.activate("#confirm-yes")
	page.shows("#confirm-error", "the change may have been made. Revision 3 has appeared")
	page.await(`!(` + usable + `)`)
	page.press(kb.Escape)
	page.shows("#revision h2", "Revision 3")
}
