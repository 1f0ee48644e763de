//go:build external

package test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// tab is a page in headless Chromium. Whatever it writes to the console or asks of another origin fails the test.
type tab struct {
	t   *testing.T
	ctx context.Context
	// outage allows the browser's own notes of requests that failed.
	outage atomic.Bool
}

func newBrowser(t *testing.T) context.Context {
	program, err := exec.LookPath("chromium")
	rig.Must(t, err)
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(program), chromedp.WindowSize(1400, 900), chromedp.StartTimeout(rig.Patience),
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.*"))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, stop := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	t.Cleanup(stop)
	ctx, stop = chromedp.NewContext(ctx)
	t.Cleanup(stop)
	rig.Must(t, chromedp.Do(ctx))
	return ctx
}

func openTab(browser context.Context, t *testing.T, address string) *tab {
	ctx, stop := chromedp.NewContext(browser, chromedp.WithNewWindow(true))
	p := &tab{t: t, ctx: ctx}
	p.do()
	var watching sync.WaitGroup
	t.Cleanup(func() {
		if t.Failed() {
			text, _ := chromedp.Run(ctx, chromedp.Evaluate[string]("document.body.innerText"))
			t.Logf("the page:\n%s", text)
		}
		stop()
		watching.Wait()
	})
	console, requests := chromedp.Console(ctx), chromedp.Events(ctx, network.RequestWillBeSent)
	watching.Go(func() {
		for said, err := range console {
			if err == nil && (!p.outage.Load() || !strings.HasPrefix(said.Text, "Failed to load resource")) {
				t.Errorf("on the console: %s (%s:%d)", said.Text, said.URL, said.Line+1)
			}
		}
	})
	origin, _, _ := strings.Cut(address, "#")
	watching.Go(func() {
		for sent, err := range requests {
			if err == nil && !strings.HasPrefix(sent.Request.URL, origin) {
				t.Errorf("the page asked for %s", sent.Request.URL)
			}
		}
	})
	p.do(chromedp.Navigate(address))
	return p
}

func (p *tab) do(actions ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	rig.Must(p.t, chromedp.Do(p.ctx, actions...))
}

func (p *tab) holds(expression string) bool {
	p.t.Helper()
	holds, err := chromedp.Run(p.ctx, chromedp.Evaluate[bool]("Boolean("+expression+")"))
	rig.Must(p.t, err)
	return holds
}

func (p *tab) await(expression string) {
	p.t.Helper()
	rig.Eventually(p.t, expression, func() bool { return p.holds(expression) })
}

// shows waits until an element is in sight and has some text.
func (p *tab) shows(selector, text string) {
	p.t.Helper()
	p.await(fmt.Sprintf("[...document.querySelectorAll(%q)].some(e => e.checkVisibility() && e.innerText.replace(/\\s+/g, ' ').includes(%q))", selector, text))
}

func (p *tab) press(keys ...string) {
	p.t.Helper()
	p.do(chromedp.KeyEvent(strings.Join(keys, "")))
}

// tabTo presses Tab until an element has the focus.
func (p *tab) tabTo(selector string) {
	p.t.Helper()
	rig.Eventually(p.t, "Tab reaches "+selector, func() bool {
		for range 10 {
			if p.holds(fmt.Sprintf("document.activeElement.matches(%q)", selector+":focus-visible")) {
				return true
			}
			p.press(kb.Tab)
		}
		return false
	})
}

// activate presses a button or follows a link, by keyboard.
func (p *tab) activate(selector string) {
	p.t.Helper()
	p.tabTo(selector)
	p.press(kb.Enter)
}

// confirm waits until the dialog says something, and agrees.
func (p *tab) confirm(says string) {
	p.t.Helper()
	p.shows("dialog", says)
	p.activate("#confirm-yes")
	p.await(`!document.querySelector("dialog").open`)
}
