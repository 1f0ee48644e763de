package wire

import (
	"net"
	"time"
)

// A connection's ends learn that the other machine is gone from TCP's keepalive, which costs a server with thousands of
// them nothing but the kernel's time. gRPC's pings are for what that cannot see: a frozen process, or a proxy in between.
const (
	// Patience is how long a machine may owe an answer, to a probe or to a ping. gRPC makes it TCP's user timeout.
	Patience = 25 * time.Second
	// ServerPing is how long a server lets a connection be silent before it pings, unless it is told otherwise.
	ServerPing = 90 * time.Second
	// NodePing is longer, so that a node pings only a server that has gone silent.
	NodePing = 2 * time.Minute
)

// Probes end a connection once its other end has been silent for Patience.
var Probes = net.KeepAliveConfig{Enable: true, Idle: 15 * time.Second, Interval: 2 * time.Second, Count: 5}
