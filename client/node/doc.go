// Package node is the daemon that runs on each machine. It dials out, listens on no port, and takes each step of an
// update only once the one before is on record.
//
// It links no etcd, Kubernetes or Ignition: all that it knows of a config is the rendered result.
//
// # State on disk
//
// The daemon keeps these in /var/lib/lockstep:
//
//   - identity.json: its name, key, certificate, CAs and servers.
//   - ticket: its TLS session ticket, which is as secret as the key. Without it, the next handshake is a full one.
//   - contact: locked while the daemon runs. It says why the daemon has no session.
//   - journal.json: what the node runs, its open attempt, and the acknowledgements that have no receipt. It is padded, and swaps
//     names with journal.json.next, so that a write needs no new block. A release undoes a step that it does not know.
//   - blobs/: specs, contents, secrets, plans, undo copies and the ledger of originals, by SHA-256. A ledger from a later release
//     blocks the node.
//   - saved/: copies of hand edits that an update replaced.
//   - .lockstep-undo/: what the update under way has replaced.
//   - spare: the guard's copy of the daemon, only during an update.
//   - accounts.json: where keys are, which ids are reserved, unfinished steps, and the keys that ssh_keys_exclusive took out.
//   - revoked-keys.json: the list of revoked keys, and the lines that were taken out. It is padded as the journal is, and
//     "lockstep-node leave" renames it.
//   - deployments.json: the two deployments of a change of OS.
//   - layered-by-hand: the layered packages that are not Lockstep's.
//   - packages/: archives, saved configuration files and private indexes.
//
// # What the daemon tells the server
//
// A held node sends its plan again within seconds of a change to the disruption policy or to a managed path, and otherwise looks
// about every 10 s. Very large files make both slower. The server writes the plan to etcd only when it has changed.
//
// Between updates the daemon watches the times of the files that its findings depend on, and checks the machine again when one
// changes. The findings come from the same code that would block the node. The server stores only the unusual ones, without
// secrets.
//
// After a restore, the events that the server takes from a node's first hello are marked "as the node said after the restore".
package node
