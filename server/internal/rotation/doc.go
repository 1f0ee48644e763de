// Package rotation has the rules for replacing the fleet's CA: how that begins, what still depends on the old CA, and when
// that may be dropped. It reaches the store only through package state.
//
// During a rotation, a server shows the new CA to a client that names it in ALPN, and the old CA to all others. Lockstep's clients
// name and trust only the CA of their own certificate.
//
// These count as left on the old CA:
//   - A running server, until it has written its new admin.yaml.
//   - A node, until it has opened a session with a new certificate, and after the finish until it has dropped the old CA.
//   - A user, until they have renewed and no old copy of their credentials has called since. The user admin counts only once an
//     old copy has called.
//   - A join token from before the rotation, until it is revoked, expired or used up.
//   - A node or user that a forced finish cut off, until it is replaced, deleted or revoked.
package rotation
