package state

import (
	"fmt"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
)

// Format is the version of the keys below and of the records under them.
const Format = 1

// Keys under mirrored are kept in every server's memory.
const (
	mirrored = "fleet/"
	// clockKey is touched by every change, so that its version says how far a mirror must have come to be current.
	clockKey       = mirrored + "clock"
	headKey        = mirrored + "head"      // record.Revision
	epochKey       = mirrored + "epoch"     // record.Epoch
	userPrefix     = mirrored + "users/"    // <user>: record.User
	nodePrefix     = mirrored + "nodes/"    // <node>: record.Node
	progressPrefix = mirrored + "progress/" // <pool>: record.Progress
	failurePrefix  = mirrored + "failures/" // <pool>/<hash>/<node>: record.Failure
	serverPrefix   = mirrored + "servers/"  // <server>: its lease, in decimal, for as long as that lasts
	// versionPrefix + <pool> is touched by all that a grant depends on, except the head.
	versionPrefix = mirrored + "versions/"
)

// The other keys are read when they are needed.
const (
	authorityKey   = "authority"  // record.Authority
	tokenPrefix    = "tokens/"    // <id>: record.Token
	revisionPrefix = "revisions/" // <number>: record.Revision
	attemptPrefix  = "attempts/"  // <node>/<number>: record.Attempt
	departedPrefix = "departed/"  // <node>/<first number not its own>: record.Audit
	retiredPrefix  = "retired/"   // keys/<digest>, names/<node>: record.Retirement
	auditPrefix    = "audit/"     // <time>-<random>: record.Audit
	leaderLock     = "locks/leader"
	reviseLock     = "locks/revise"
)

func revisionKey(number int32) string { return fmt.Sprintf("%s%010d", revisionPrefix, number) }

func numbered(prefix, node string, number int64) string {
	return fmt.Sprintf("%s%s/%020d", prefix, node, number)
}

func failureKey(l fleet.Latch, node string) string {
	return failurePrefix + l.Pool + "/" + l.Hash + "/" + node
}
