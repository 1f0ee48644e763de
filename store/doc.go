// Package store keeps keys and sealed blobs in etcd, over a member of its own or an external cluster.
//
// It is the only package that knows etcd, and it knows nothing of fleets. All its keys are under "/lockstep/".
//
// With an external cluster, a store uses one member at a time. It probes all members twice a second, and moves when its member
// fails or lags a second behind another. It logs in once for each member, and again when its token ends.
//
// A server that finds a store of format 1 marks it as format 2, and the leader then seals its records.
//
// etcd's history is kept for 10 to 20 s in the embedded member, and for 1 to 2 minutes in an external cluster that the store
// compacts. The embedded member is defragmented when it has room to give back. Blobs are stored under keyed hashes.
//
// To change the seal key, the embedded member is copied to a new member, and the old member's files are deleted. An external
// cluster is rewritten in place, compacted along the way, and defragmented when it nears its quota.
//
// The tests run on the embedded member. "go test ./store -etcd=password" runs them on an external etcd as a user who is not root,
// and -etcd=3.4 does so with the etcd in $PATH.
package store
