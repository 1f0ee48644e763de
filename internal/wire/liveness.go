package wire

import (
	"net"
	"time"
)

const (
	// QuickHeartbeat is that of every node in a small fleet, and in a large one of those that a rollout depends on.
	QuickHeartbeat   = 15 * time.Second
	slowestHeartbeat = 2 * time.Minute
	longestSpread    = time.Minute
	// PromptHeartbeat is that of a node whose next heartbeat the server waits for.
	PromptHeartbeat = 3 * time.Second
	// HeartbeatGrace is how late a heartbeat may be.
	HeartbeatGrace = 10 * time.Second
	// NodeHandshake is how long a node may take to connect. It may have to queue behind a whole fleet.
	NodeHandshake = 20 * time.Second
	// Patience is how long a machine may owe an answer to a probe or a ping. gRPC makes it TCP's user timeout.
	Patience = QuickHeartbeat + HeartbeatGrace
	// LastPing is how long a node's connection is silent before gRPC pings it. Heartbeats come sooner, so this ends only
	// the connections that have no session, or one that is stuck in a write.
	LastPing = 3 * time.Minute
	// ConflictQuiet is how long one of two machines with one identity must be silent to count as gone. A daemon that is
	// turned away tries again three times in it.
	ConflictQuiet = 30 * time.Second
)

// Heartbeat is that of a node at rest. It keeps a fleet to about 100 a second, and doubles so that a growing one seldom
// needs new assignments.
func Heartbeat(nodes int) time.Duration {
	every := QuickHeartbeat
	for every < slowestHeartbeat && nodes > 100*int(every/time.Second) {
		every *= 2
	}
	return every
}

// Spread is how long a fleet is given to connect again, which keeps it to about 1,000 nodes a second. It is 0 for as long as
// the heartbeat is quick, and doubles as that does.
func Spread(nodes int) time.Duration {
	var spread time.Duration
	for fit := 1500; nodes > fit && spread < longestSpread; fit *= 2 {
		spread = min(max(2*spread, 2500*time.Millisecond), longestSpread)
	}
	return spread
}

// Probes are TCP's keepalive. They notice a lost machine between slow heartbeats, and take only the kernel's time.
var Probes = net.KeepAliveConfig{Enable: true, Idle: 15 * time.Second, Interval: 2 * time.Second, Count: 5}
