package server

import (
	"crypto/tls"
	"errors"
	"net"
	"runtime"
	"slices"
	"time"

	"google.golang.org/grpc/credentials"

	"github.com/lockstep-fleet/lockstep/internal/wire"
)

// handshakeWait is how long a node may queue for its handshake. It would give up soon after, and the work would be wasted.
const handshakeWait = wire.NodeHandshake * 3 / 4

var errBusy = errors.New("too many nodes are connecting at once")

// orderlyTLS lets nodes take turns at the key exchange, so that a fleet that connects at once leaves time for everyone
// else. A turn ends when the server answers or waits, so a peer that stalls holds none.
type orderlyTLS struct {
	credentials.TransportCredentials
	turns chan struct{}
}

func newOrderlyTLS(config *tls.Config) orderlyTLS {
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if conn, ok := hello.Conn.(*queuedConn); ok && slices.Contains(hello.SupportedProtos, wire.NodeProtocol) {
			return nil, conn.awaitTurn()
		}
		return nil, nil
	}
	return orderlyTLS{credentials.NewTLS(config), make(chan struct{}, runtime.GOMAXPROCS(0))}
}

func (o orderlyTLS) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn := &queuedConn{Conn: raw, turns: o.turns}
	defer conn.endTurn()
	return o.TransportCredentials.ServerHandshake(conn)
}

func (o orderlyTLS) Clone() credentials.TransportCredentials {
	return orderlyTLS{o.TransportCredentials.Clone(), o.turns}
}

// queuedConn has its turn only within the handshake, which one goroutine does.
type queuedConn struct {
	net.Conn
	turns   chan struct{}
	hasTurn bool
}

func (c *queuedConn) awaitTurn() error {
	select {
	case c.turns <- struct{}{}:
		c.hasTurn = true
		runtime.Gosched() // Go runs a goroutine that has just been woken first, so turns would pass on ahead of all other work.
		return nil
	case <-time.After(handshakeWait):
		return errBusy
	}
}

func (c *queuedConn) endTurn() {
	if c.hasTurn {
		c.hasTurn = false
		<-c.turns
	}
}

func (c *queuedConn) Read(p []byte) (int, error) {
	c.endTurn()
	return c.Conn.Read(p)
}

func (c *queuedConn) Write(p []byte) (int, error) {
	c.endTurn()
	return c.Conn.Write(p)
}
