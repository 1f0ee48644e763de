// Package wire has the words that clients and servers agree on outside the API's messages.
package wire

const (
	// ServersHeader is the header of a node's session that lists the addresses which the fleet's servers advertise.
	ServersHeader = "lockstep-servers"
	// ProofHeader is the header in which a node opens its session with the latest proof that a server gave it.
	ProofHeader = "lockstep-proof-bin"
	// ViewerHeader makes an admin's call that of a viewer, if it has the value "viewer".
	ViewerHeader = "lockstep-as"
	// NodeProtocol is offered in ALPN, beside h2, by a node that opens a session. A busy server lets everyone else go first.
	NodeProtocol = "lockstep-node"
)

// Window is how many bytes may be in flight on a connection. With a fixed one gRPC sends no pings to measure the link,
// which would double the packets of a session.
const Window = 4 << 20

// WriteBuffer is the size of the buffer that a connection borrows while it has something to send.
const WriteBuffer = 4 << 10

// BackupMagic is how every backup begins.
const BackupMagic = "lockstep backup\n"
