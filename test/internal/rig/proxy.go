package rig

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// Proxy passes TCP on to one address, and can be a partition. As in a real one, nothing is refused or reset: bytes and
// hang-ups wait, and arrive late once it heals.
type Proxy struct {
	Address string

	answered atomic.Int64

	mu      sync.Mutex
	changed *sync.Cond
	// cuts counts the partitions by what a connection's first bytes hold. All hold the empty string.
	cuts    map[string]int
	trigger func(request []byte) bool
	closed  bool
}

// NewProxy listens on loopback until the test ends.
func NewProxy(t testing.TB, target string) *Proxy {
	p := &Proxy{Address: FreeAddress(t), cuts: map[string]int{}}
	p.changed = sync.NewCond(&p.mu)
	listener, err := net.Listen("tcp", p.Address)
	Must(t, err)
	life, end := context.WithCancel(context.WithoutCancel(t.Context()))
	var running sync.WaitGroup
	running.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			running.Go(func() { p.serve(life, conn, target) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		end()
		p.edit(func() { p.closed = true })
		running.Wait()
	})
	return p
}

// Answered is how many bytes have passed toward callers.
func (p *Proxy) Answered() int64 { return p.answered.Load() }

// Cut stops all traffic. Partitions may overlap, and traffic flows once all have healed.
func (p *Proxy) Cut() (heal func()) { return p.cutFrom("") }

func (p *Proxy) cutFrom(mark string) (heal func()) {
	p.edit(func() { p.cuts[mark]++ })
	return func() { p.edit(func() { p.cuts[mark]-- }) }
}

// CutAfter lets the next request that holds a text through, and cuts the one proxy that carried it before the answer can pass.
func CutAfter(text string, proxies ...*Proxy) {
	var sprung atomic.Bool
	for _, p := range proxies {
		p.edit(func() {
			p.trigger = func(request []byte) bool { return bytes.Contains(request, []byte(text)) && !sprung.Swap(true) }
		})
	}
}

func (p *Proxy) edit(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.changed.Broadcast()
}

// admit waits until a connection that began with opening may pass data on.
func (p *Proxy) admit(opening, data []byte, request bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.isCut(opening) && !p.closed {
		p.changed.Wait()
	}
	if request && p.trigger != nil && p.trigger(data) {
		p.cuts[""]++
	}
}

func (p *Proxy) isCut(opening []byte) bool {
	for mark, count := range p.cuts {
		if count > 0 && bytes.Contains(opening, []byte(mark)) {
			return true
		}
	}
	return false
}

// serve relies on the caller speaking first, as it does in TLS and HTTP.
func (p *Proxy) serve(life context.Context, caller net.Conn, target string) {
	ctx, hangUp := context.WithCancel(life)
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = caller.Close() })
	opening := make([]byte, 4096)
	n, err := caller.Read(opening)
	if opening = opening[:n]; err != nil {
		return
	}
	p.admit(opening, opening, true)
	callee, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = callee.Close() })
	if _, err := callee.Write(opening); err != nil {
		return
	}
	pass := func(from, to net.Conn) {
		defer hangUp()
		for buffer := make([]byte, 32<<10); ; {
			n, ended := from.Read(buffer)
			p.admit(opening, buffer[:n], from == caller)
			if from == callee {
				p.answered.Add(int64(n))
			}
			if _, err := to.Write(buffer[:n]); err != nil || ended != nil {
				return
			}
		}
	}
	var answers sync.WaitGroup
	answers.Go(func() { pass(callee, caller) })
	pass(caller, callee)
	answers.Wait()
}
