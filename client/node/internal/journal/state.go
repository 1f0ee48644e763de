package journal

import (
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/activate"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// State is all that the journal holds.
type State struct {
	Format int `json:"format"`
	// Current is the rendered config that the node last kept for good, and Ledger the blob that goes with it.
	Current Ref    `json:"current,omitzero"`
	Ledger  string `json:"ledger,omitempty"`
	// Expansion is what the templates and the secrets of Current came to.
	Expansion Expansion `json:"expansion,omitzero"`
	// Former is what it ran when it left a fleet, until it has a Current again.
	Former Ref `json:"former,omitzero"`
	// Proof is the latest that a server gave, by which it notices that its store went back in time.
	Proof []byte `json:"proof,omitempty"`
	// ReconnectSpread is the last assignment's. It is kept so that a large fleet that has rebooted does not dial every server at once.
	ReconnectSpread time.Duration `json:"reconnectSpread,omitempty"`
	// Attempt is zero if none is open.
	Attempt Attempt `json:"attempt,omitzero"`
	Outbox  []Ack   `json:"outbox,omitempty"`
	Report  Report  `json:"report,omitzero"`
	// Drifted lists the paths that were no longer Current's when the daemon last looked.
	Drifted []string `json:"drifted,omitempty"`
	// Unrepairable are those of them that drifted during the very update that wrote them. A repair would never end.
	Unrepairable []string `json:"unrepairable,omitempty"`
	// Services are the units that the update to Current touched, and Running those of them that it left running.
	Services []string `json:"services,omitempty"`
	Running  []string `json:"running,omitempty"`
	// Unhealthy says how one of those units, or a health check, failed when the daemon last looked, which it does only while a
	// rollout depends on that. HealthRequest is the server's request that this look answers.
	Unhealthy     string `json:"unhealthy,omitempty"`
	HealthRequest int64  `json:"-"`
	// StayedUnhealthy is the hash of a target on which the node stayed as unhealthy as it was before.
	StayedUnhealthy string `json:"stayedUnhealthy,omitempty"`
	// Postponed counts the attempts in a row to which a drain hook said "not now".
	Postponed int `json:"postponed,omitempty"`
	// Preview is a serialized NodePlan: what the attempt that waits for a grant would change, while the server asks for that.
	Preview []byte `json:"preview,omitempty"`
	// UndrainOwed means that an attempt ended with the node still out of service.
	UndrainOwed bool `json:"undrainOwed,omitempty"`
	// UnmetBaseline is the baseline of a rollback that gave way before it had converged. The node is out of service until it is met.
	UnmetBaseline *Baseline `json:"unmetBaseline,omitempty"`
	// FailedUnits are those whose logs the server has yet to get.
	FailedUnits []FailedUnit `json:"failedUnits,omitempty"`
	// Last is how the last attempt ended. It is only for people.
	Last Ending `json:"last,omitzero"`
}

// FailedUnit is a unit that failed an attempt, or its rollback.
type FailedUnit struct {
	Attempt  string    `json:"attempt"`
	Rollback bool      `json:"rollback,omitempty"`
	Unit     string    `json:"unit"`
	Time     time.Time `json:"time"`
	// Since is when the attempt began. Earlier lines may have a secret's former value, which the daemon no longer knows to blank.
	Since time.Time `json:"since,omitzero"`
	// Log is a serialized UnitLog, once that has been read.
	Log []byte `json:"log,omitempty"`
}

// Unread says whether the unit's log has yet to be read.
func (f FailedUnit) Unread() bool { return len(f.Log) == 0 }

// Is says whether two notes are of one failure.
func (f FailedUnit) Is(other FailedUnit) bool {
	return f.Attempt == other.Attempt && f.Rollback == other.Rollback && f.Time.Equal(other.Time)
}

// Ending is the end of an attempt.
type Ending struct {
	Target  string   `json:"target"`
	Phase   pb.Phase `json:"phase"`
	Message string   `json:"message,omitempty"`
}

// Ref names a rendered config.
type Ref struct {
	Name     string `json:"name"`
	Hash     string `json:"hash"`
	Spec     string `json:"spec"`
	SpecSize int64  `json:"specSize"`
}

// Expansion names what the templates and the secrets of a want came to. It is zero for a want that has neither.
type Expansion struct {
	// Hash is the want's.
	Hash string `json:"hash"`
	// Record is the blob that has the rest.
	Record string `json:"record"`
	// Secrets has their versions, by name.
	Secrets map[string]string `json:"secrets,omitempty"`
	// Refreshed is when a repair last took in other facts.
	Refreshed time.Time `json:"refreshed,omitzero"`
}

// Of returns the expansion if it is a want's, and otherwise none. A release that knows of none carries the last one along.
func (e Expansion) Of(want Ref) Expansion {
	if e.Hash != want.Hash {
		return Expansion{}
	}
	return e
}

// Reboot is a request for a rolling reboot.
type Reboot struct {
	ID         string `json:"id"`
	IfRequired bool   `json:"ifRequired,omitempty"`
}

// Patch is as in the protocol. Its packages have spaces between them.
type Patch struct {
	ID                string `json:"id"`
	Security          bool   `json:"security,omitempty"`
	Packages          string `json:"packages,omitempty"`
	AllowIrreversible bool   `json:"allowIrreversible,omitempty"`
	Undo              string `json:"undo,omitempty"`
}

// Step is what an attempt does next.
type Step string

// Attempt is one try at one target.
type Attempt struct {
	ID     string `json:"id"`
	From   string `json:"from,omitempty"`
	Target Ref    `json:"target"`
	Step   Step   `json:"step"`
	// Expansion is the target's. It is made once, so the attempt goes by the facts that it began with.
	Expansion Expansion `json:"expansion,omitzero"`
	// Began is when the target was fetched.
	Began time.Time `json:"began,omitzero"`
	// Repair means that the attempt is to put drift right. RepairID is set if a person asked for that.
	Repair   bool   `json:"repair,omitempty"`
	RepairID string `json:"repairId,omitempty"`
	// Reboot is the rolling reboot that the attempt is for, if any.
	Reboot Reboot `json:"reboot,omitzero"`
	// Patch is the one that the attempt is for, if any.
	Patch Patch `json:"patch,omitzero"`
	// Elapsed is how long the daemon has run in this step. No clock's jump, and no time switched off, adds to it.
	Elapsed time.Duration `json:"elapsed,omitempty"`
	// Phase is the latest that was reached, with or without a receipt.
	Phase pb.Phase `json:"phase"`
	// Cost is the most that the attempt may still do.
	Cost pb.Cost `json:"cost"`
	// Plan is the blob of the latest plan.
	Plan string `json:"plan"`
	// Ledger is the blob of the ledger that the machine has once that plan is kept.
	Ledger string `json:"ledger"`
	// Policy is a serialized Assignment with the timeouts and the disruption policy, for when no server is there to ask.
	Policy []byte `json:"policy"`
	Baseline
	Drain
	Boots
	Switch
	Installation
	Settled
}

// Baseline is how the machine stood before the update, which is what the update and its rollback are judged by.
type Baseline struct {
	// Failing names the health checks that failed before the drain, and FailingDrained those that failed only after it.
	Failing        []string          `json:"failing,omitempty"`
	FailingDrained []string          `json:"failingDrained,omitempty"`
	Units          activate.Snapshot `json:"units,omitempty"`
	// Confinement is the daemon's, as host.Guard tells it.
	Confinement []string `json:"confinement,omitempty"`
}

// Drain is how far an attempt has taken the node out of service.
type Drain struct {
	// Drained means that a drain may have begun, so an undrain is owed.
	Drained bool `json:"drained,omitempty"`
	// Cordoned means that the server may have done its part of one.
	Cordoned bool `json:"cordoned,omitempty"`
	// DrainBoot is the boot in which the drain ended.
	DrainBoot string `json:"drainBoot,omitempty"`
	// InService means that the node was undrained ahead of time, for the checks that a drain makes fail.
	InService bool `json:"inService,omitempty"`
}

// Boots is what an attempt knows of the machine's boots since the switch.
type Boots struct {
	// SwitchBoot and RebootFrom are the boots in which the switch began, and the latest reboot was decided.
	SwitchBoot string `json:"switchBoot,omitempty"`
	RebootFrom string `json:"rebootFrom,omitempty"`
	// Reboots counts those of the update, or of its rollback.
	Reboots int `json:"reboots,omitempty"`
	// Leaving means that the next boot is chosen, so the shutdown may switch the files to go with it.
	Leaving bool `json:"leaving,omitempty"`
	// SeenBoot is the latest boot whose files were matched to its system, and Seen counts those since the switch.
	SeenBoot string `json:"seenBoot,omitempty"`
	Seen     int    `json:"boots,omitempty"`
	// Repaired is "old" or "new" if that boot had to have those files put in place.
	Repaired string `json:"repaired,omitempty"`
}

// Switch is how far the switch, or its undoing, has come.
type Switch struct {
	// Written means that the new files were once seen in place, all together. What differs from then on is drift.
	Written bool `json:"written,omitempty"`
	// Unseen means that no service has been told of the new files yet, so that none need be told of the old ones.
	Unseen bool `json:"unseen,omitempty"`
	// Acted counts the plan's actions that have worked, and Repeated those that the rollback is done with.
	Acted    int `json:"acted,omitempty"`
	Repeated int `json:"repeated,omitempty"`
	// Process is the run of the daemon that decided to restart itself.
	Process string `json:"process,omitempty"`
	// Brought are the units that ran for the update alone when the rollback began. It is nil until then.
	Brought []string `json:"brought,omitzero"`
	// Unrestored means that the rollback went on although something could not be restored, and must come back to that.
	Unrestored bool `json:"unrestored,omitempty"`
	// SecondRound means that the rollback has begun again, for files that it missed.
	SecondRound bool `json:"secondRound,omitempty"`
}

// Installation is how far an attempt's packages have come.
type Installation struct {
	// Installed means that they were once in place, and that the plan is no longer provisional.
	Installed bool `json:"installed,omitempty"`
	// FilesBack means that the rollback is done with the plan's files, and has turned to its packages.
	FilesBack bool `json:"filesBack,omitempty"`
	// Killed means that the package manager was ended for an operator.
	Killed bool `json:"killed,omitempty"`
}

// Settled is what is known of an attempt's end.
type Settled struct {
	// Refused is why the server will not let the attempt go on, and Stuck is why the daemon could not.
	Refused string `json:"refused,omitempty"`
	Stuck   string `json:"stuck,omitempty"`
	// NotNow means that a drain hook has put the attempt off.
	NotNow bool `json:"notNow,omitempty"`
	// Outcome is the phase that the attempt will end in, once that is settled, and Message goes with it.
	Outcome pb.Phase `json:"outcome,omitempty"`
	Message string   `json:"message,omitempty"`
	// Failure and Reason are those of Failed.
	Failure string           `json:"failure,omitempty"`
	Reason  pb.FailureReason `json:"reason,omitempty"`
}

// Ack is an acknowledgement that has no receipt yet.
type Ack struct {
	Attempt string           `json:"attempt"`
	Phase   pb.Phase         `json:"phase"`
	Target  Ref              `json:"target"`
	Message string           `json:"message,omitempty"`
	Cost    pb.Cost          `json:"cost,omitempty"`
	Failing []string         `json:"failing,omitempty"`
	Reason  pb.FailureReason `json:"reason,omitempty"`
	Reboot  string           `json:"reboot,omitempty"`
	Repair  string           `json:"repair,omitempty"`
	Hook    string           `json:"hook,omitempty"`
	Patch   string           `json:"patch,omitempty"`
	// Packages is a serialized Survey with the changes of packages.
	Packages []byte `json:"packages,omitempty"`
	// Preview is as in State.
	Preview []byte `json:"preview,omitempty"`
	// StillDrained and Postponed are as in the protocol.
	StillDrained bool `json:"stillDrained,omitempty"`
	Postponed    bool `json:"postponed,omitempty"`
}

// Is says whether two acknowledgements are of one phase of one attempt.
func (a Ack) Is(other Ack) bool { return a.Attempt == other.Attempt && a.Phase == other.Phase }

// Report is what holds the node up between two phases.
type Report struct {
	Problem pb.Problem `json:"problem"`
	Config  string     `json:"config"`
	Message string     `json:"message"`
	Hook    string     `json:"hook,omitempty"`
	Hash    string     `json:"hash,omitempty"`
}

// IsAbout says whether a report's problem is with a want.
func (r Report) IsAbout(want Ref) bool {
	return r.Config == want.Name && (r.Hash == "" || r.Hash == want.Hash)
}
