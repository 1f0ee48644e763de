// Package wire has the words that clients and servers agree on outside the API's messages.
package wire

const (
	// ServersHeader is the header of a node's session that lists the addresses which the fleet's servers advertise.
	ServersHeader = "lockstep-servers"
	// NoEtcd begins the message of a call that a server turned away unread, so that nothing of it was carried out.
	NoEtcd = "the server cannot reach etcd"
)
