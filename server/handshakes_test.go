package server

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	"github.com/lockstep-fleet/lockstep/internal/wire"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
)

// deaf is the connection of a peer that sends its hello and then stalls.
type deaf struct {
	net.Conn
	until <-chan struct{}
}

func (d deaf) Read([]byte) (int, error) {
	<-d.until
	return 0, net.ErrClosed
}

func TestNodesTakeTurnsAtHandshakesAndNoOneElseWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		certificate, key, err := pki.NewAuthority(time.Now())
		if err != nil {
			t.Fatal(err)
		}
		ca, err := pki.LoadAuthority(certificate, key)
		if err != nil {
			t.Fatal(err)
		}
		roots := x509.NewCertPool()
		roots.AddCert(ca.Certificate)
		gate := newOrderlyTLS(tlsConfig(func(*tls.ClientHelloInfo) fleet.Authorities { return fleet.Authorities{All: []*pki.Authority{ca}} }, nil))
		var peers sync.WaitGroup
		t.Cleanup(peers.Wait)
		handshake := func(stalls bool, protocols ...string) error {
			near, far := net.Pipe()
			if stalls {
				far = deaf{far, t.Context().Done()}
			}
			peers.Go(func() {
				defer func() { _ = far.Close() }()
				_ = tls.Client(far, &tls.Config{RootCAs: roots, ServerName: pki.ServerName, NextProtos: protocols}).Handshake()
			})
			defer func() { _ = near.Close() }()
			_, _, err := gate.ServerHandshake(near)
			return err
		}

		for range cap(gate.turns) + 1 {
			peers.Go(func() { _ = handshake(true, "h2", wire.NodeProtocol) })
		}
		synctest.Wait()
		if err := handshake(false, "h2", wire.NodeProtocol); err != nil {
			t.Errorf("a node behind stalled ones: %v", err)
		}

		for range cap(gate.turns) {
			gate.turns <- struct{}{}
		}
		if err := handshake(false, "h2"); err != nil {
			t.Errorf("an operator, with every turn taken: %v", err)
		}
		if err := handshake(false, "h2", wire.NodeProtocol); !errors.Is(err, errBusy) {
			t.Errorf("a node, with every turn taken: %v", err)
		}
	})
}
