// Package forecast says what a new revision would change in each pool, and what that would make each node do.
//
// It mirrors how a node turns its config and its target into changes, and prices them with the node's own package plan. It
// cannot see a node's disk, so where the answer depends on that, it gives the least and the most. It does no I/O of its own.
//
// A node may do less than the forecast in these cases:
//
//   - A path, kernel argument, image, package, user or account setting starts or stops being managed. The machine's own may be
//     the same, and a machine keeps a package or a user that it had before.
//   - A unit whose file no config gives is enabled or disabled. It may be so already, or have nothing to link.
//   - The node has no config yet, or is in the middle of an update.
//   - The node reports drift. An update puts all drift right under drift: Repair and on a daemon of protocol level 1. Otherwise
//     it writes only the drifted paths that it changes, and those whose templates read facts.
//   - The node has yet to take its present values, labels or secrets. The server keeps no earlier ones, so any expanded file
//     may change.
//
// An apply can also start nodes whose target stays the same. Nodes that lag behind are counted if the apply lifts a pause,
// changes a limit, order, step, window or boot fallback of a pool that is not paused, raises the limit on the cost, or changes
// what the disruption policy has them do. They are also counted if they move to a pool with the same target, because failures
// and approvals stay with the old pool.
package forecast
