package state

import (
	"fmt"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
)

// Format is the version of the keys below and of the records under them.
const Format = 2

// Keys under mirrored are kept in every server's memory.
const (
	mirrored = "fleet/"
	// clockKey is touched by every change, so that its version says how far a mirror must have come to be current.
	clockKey       = mirrored + "clock"
	headKey        = mirrored + "head"      // record.Revision
	epochKey       = mirrored + "epoch"     // record.Epoch
	historyKey     = mirrored + "history"   // record.History
	userPrefix     = mirrored + "users/"    // <user>: record.User
	nodePrefix     = mirrored + "nodes/"    // <node>: record.Node
	progressPrefix = mirrored + "progress/" // <pool>: record.Progress
	failurePrefix  = mirrored + "failures/" // <pool>/<hash>[+<patch>]/<node>: record.Failure
	serverPrefix   = mirrored + "servers/"  // <server>: its lease, in decimal, for as long as that lasts
	// versionPrefix + <pool> is touched by all that a grant depends on, except the head.
	versionPrefix   = mirrored + "versions/"
	pagePrefix      = mirrored + "pages/"       // <number>: record.PackagePage
	inventoryPrefix = mirrored + "inventories/" // <node>: record.Inventory
	factsPrefix     = mirrored + "facts/"       // <node>: record.Facts
	provenKey       = mirrored + "proven"       // record.Versions
	surveyPrefix    = mirrored + "surveys/"     // <id>: record.Survey
	answerPrefix    = mirrored + "answers/"     // <id>/<node>: record.Answer
	questionPrefix  = mirrored + "questions/"   // <id>/<node>: record.Question
	secretPrefix    = mirrored + "secrets/"     // pool/<pool>/<name>, node/<node>/<name>: record.Secret
	receiverPrefix  = mirrored + "receivers/"   // <name>: record.Receiver
	queuePrefix     = mirrored + "queues/"      // <receiver's id>/<sequence>-<id>: record.Notification
	announcedPrefix = mirrored + "announced/"   // <pool>: record.Announced
	// pagesUsedKey is touched when a list of packages is stored, and pagesCollectedKey when pages are deleted. Each of those
	// depends on the other's key.
	pagesUsedKey      = mirrored + "pages-used"
	pagesCollectedKey = mirrored + "pages-collected"
	// keyListKey holds the revoked SSH keys, as a record.KeyList.
	keyListKey = mirrored + "revoked-keys"
	// authoritiesKey holds the CAs, as a record.Authorities, and rotationKey a record.Rotation while there are two.
	authoritiesKey = mirrored + "authorities"
	rotationKey    = mirrored + "rotation"
	// revocationKey is touched when a user, a token or a node's key is revoked.
	revocationKey = mirrored + "revocation"
)

// The other keys are read when they are needed.
const (
	authorityKey   = "authority"  // record.Authority, from an earlier release
	tokenPrefix    = "tokens/"    // <id>: record.Token
	revisionPrefix = "revisions/" // <number>: record.Revision
	attemptPrefix  = "attempts/"  // <node>/<number>: record.Attempt
	departedPrefix = "departed/"  // <node>/<first number not its own>: record.Audit
	retiredPrefix  = "retired/"   // keys/<digest>, names/<node>: record.Retirement
	auditPrefix    = "audit/"     // <time>-<random>: record.Audit
	sealedKey      = "sealed"     // exists once the records of format 1 are sealed
	// replyPrefix + <id of a question> has a lockstep.v1.Answer.
	replyPrefix = "replies/"
	// failureLogPrefix + <node>/<number>/update, or rollback, has a lockstep.v1.FailureLog.
	failureLogPrefix = "failure-logs/"
	// secretValuePrefix has a record.SecretValue for each key under secretPrefix.
	secretValuePrefix = "secret-values/"
	leaderLock        = "locks/leader"
	reviseLock        = "locks/revise"
)

func revisionKey(number int32) string { return fmt.Sprintf("%s%010d", revisionPrefix, number) }

func numbered(prefix, node string, number int64) string {
	return fmt.Sprintf("%s%s/%020d", prefix, node, number)
}

func failureKey(l fleet.Latch, node string) string {
	if l.Patch != "" {
		return failurePrefix + l.Pool + "/" + l.Hash + "+" + l.Patch + "/" + node
	}
	return failurePrefix + l.Pool + "/" + l.Hash + "/" + node
}

func pageKey(number int64) string { return fmt.Sprint(pagePrefix, number) }

func answerKey(survey, node string) string { return answerPrefix + survey + "/" + node }
