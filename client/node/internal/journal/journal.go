// Package journal is the daemon's only memory: what the node runs, its open attempt, and the acknowledgements that
// have no receipt yet. An intent is durable here before anything acts on it.
//
// An OS rollback can bring back the previous release, which must be able to read what this one wrote. So within a
// format, fields are only ever added, and a release carries along those that it does not know.
package journal

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/disk"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Format is the version of the journal, and of the plans and ledgers that it names.
const Format = 1

// State is all that the journal holds.
type State struct {
	Format int `json:"format"`
	// Current is the rendered config that the node last kept for good, and Ledger the blob that goes with it.
	Current Ref    `json:"current,omitzero"`
	Ledger  string `json:"ledger,omitempty"`
	// Former is what it ran when it left a fleet, until it has a Current again.
	Former Ref `json:"former,omitzero"`
	// Attempt is zero if none is open.
	Attempt Attempt `json:"attempt,omitzero"`
	Outbox  []Ack   `json:"outbox,omitempty"`
	Report  Report  `json:"report,omitzero"`
	// Drifted lists the paths that were no longer Current's when the daemon last looked.
	Drifted []string `json:"drifted,omitempty"`
	// Services are the units that the update to Current touched. Unhealthy says how one of them, or a health check, failed
	// when the daemon last looked, which it does only while a rollout depends on that.
	Services  []string `json:"services,omitempty"`
	Unhealthy string   `json:"unhealthy,omitempty"`
	// Preview is a serialized NodePlan: what the attempt that waits for a grant would change, while the server asks for that.
	Preview []byte `json:"preview,omitempty"`
	// UndrainOwed means that an attempt ended with its undrain still failing.
	UndrainOwed bool `json:"undrainOwed,omitempty"`
	// Last is how the last attempt ended. It is only for people.
	Last Ending `json:"last,omitzero"`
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

// Reboot is a request for a rolling reboot.
type Reboot struct {
	ID         string `json:"id"`
	IfRequired bool   `json:"ifRequired,omitempty"`
}

// Step is what an attempt does next.
type Step string

// Attempt is one try at one target.
type Attempt struct {
	ID     string `json:"id"`
	From   string `json:"from,omitempty"`
	Target Ref    `json:"target"`
	Step   Step   `json:"step"`
	// Repair means that the target is what the node runs, and has drifted from.
	Repair bool `json:"repair,omitempty"`
	// Reboot is the rolling reboot that the attempt is for, if any.
	Reboot Reboot `json:"reboot,omitzero"`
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
	// Failing names the health checks that failed before the update, as of Checked.
	Failing []string  `json:"failing,omitempty"`
	Checked time.Time `json:"checked,omitzero"`

	// Drained means that a drain may have begun, so an undrain is owed.
	Drained bool `json:"drained,omitempty"`
	// Cordoned means that the server may have done its part of one.
	Cordoned bool `json:"cordoned,omitempty"`
	// DrainBoot, SwitchBoot and RebootFrom are the boots in which the drain ended, the switch began, and the latest
	// reboot was decided.
	DrainBoot  string `json:"drainBoot,omitempty"`
	SwitchBoot string `json:"switchBoot,omitempty"`
	RebootFrom string `json:"rebootFrom,omitempty"`
	// Reboots counts those of the update, or of its rollback.
	Reboots int `json:"reboots,omitempty"`
	// Leaving means that the next boot is chosen, so the shutdown may switch the files to go with it.
	Leaving bool `json:"leaving,omitempty"`
	// SeenBoot is the latest boot whose files were matched to its system, and Boots counts those since the switch.
	SeenBoot string `json:"seenBoot,omitempty"`
	Boots    int    `json:"boots,omitempty"`
	// Repaired is "old" or "new" if that boot had to have those files put in place.
	Repaired string `json:"repaired,omitempty"`
	// Process is the run of the daemon that decided to restart itself.
	Process string `json:"process,omitempty"`

	// Unrestored means that the rollback went on although something could not be restored, and must come back to that.
	Unrestored bool `json:"unrestored,omitempty"`

	// Refused is why the server will not let the attempt go on.
	Refused string `json:"refused,omitempty"`
	// Outcome is the phase that the attempt will end in, once that is settled, and Message goes with it.
	Outcome pb.Phase `json:"outcome,omitempty"`
	Message string   `json:"message,omitempty"`
	// Failure is the message of Failed.
	Failure string `json:"failure,omitempty"`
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
	// Preview is as in State.
	Preview []byte `json:"preview,omitempty"`
	// StillDrained is as in the protocol.
	StillDrained bool `json:"stillDrained,omitempty"`
}

// Is says whether two acknowledgements are of one phase of one attempt.
func (a Ack) Is(other Ack) bool { return a.Attempt == other.Attempt && a.Phase == other.Phase }

// Report is what holds the node up between two phases.
type Report struct {
	Problem pb.Problem `json:"problem"`
	Config  string     `json:"config"`
	Message string     `json:"message"`
}

// Journal is the open journal. Its methods may be called at the same time.
type Journal struct {
	Blobs *Blobs
	// Save makes the journal's bytes durable.
	Save func([]byte) error

	mu      sync.Mutex
	state   State
	saved   []byte
	foreign foreign
	changed chan struct{}
}

// FileName is the journal's name in its directory.
const FileName = "journal.json"

// Peek reads the journal in a directory, and changes nothing.
func Peek(dir string) (State, error) {
	s, _, err := load(filepath.Join(dir, FileName))
	return s, err
}

func load(path string) (s State, f foreign, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return State{Format: Format}, f, err
	}
	var version struct{ Format int }
	if err = json.Unmarshal(data, &version); err == nil && version.Format > Format {
		return s, f, fmt.Errorf("%s has format %d, and this release knows only %d; run the release that wrote it, or a later one", path, version.Format, Format)
	}
	if err = json.Unmarshal(data, &s); err != nil || version.Format < 1 {
		return s, f, fmt.Errorf("%s is damaged; restore it, or remove it to adopt the machine as it is, without the means to undo earlier changes", path)
	}
	f, err = foreignIn(data, s)
	return s, f, err
}

// Open reads the journal in a directory, or starts an empty one. The caller holds the directory's lock.
func Open(dir string) (_ *Journal, err error) {
	path, blobs := filepath.Join(dir, FileName), filepath.Join(dir, "blobs")
	j := &Journal{changed: make(chan struct{}), Save: func(data []byte) error { return disk.Write(path, data, 0o600) }}
	if j.state, j.foreign, err = load(path); errors.Is(err, fs.ErrNotExist) {
		err = j.begin(blobs)
	}
	if err != nil {
		return nil, err
	}
	// A write that was cut short leaves its temporary file behind.
	leftovers, _ := filepath.Glob(filepath.Join(dir, ".*.json*"))
	for _, leftover := range leftovers {
		_ = os.Remove(leftover)
	}
	j.Blobs, err = openBlobs(blobs)
	return j, err
}

// begin starts a new journal. Blobs that are there already belong to one that was lost, and hold the only copies of the
// machine's originals, so they are set aside where no sweep reaches them.
func (j *Journal) begin(blobs string) error {
	if err := os.Rename(blobs, fmt.Sprintf("%s.orphaned-%d", blobs, time.Now().UnixNano())); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	data, err := j.foreign.encode(j.state)
	if err != nil {
		return err
	}
	return j.Save(data)
}

// Read returns the state, and a channel that is closed when it changes.
func (j *Journal) Read() (State, <-chan struct{}) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.state, j.changed
}

// Update changes the state, durably, along with every blob put so far. After an error the state is as it was.
func (j *Journal) Update(edit func(*State)) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	next := j.state
	next.Outbox = slices.Clone(next.Outbox)
	edit(&next)
	data, err := j.foreign.encode(next)
	if err != nil || slices.Equal(data, j.saved) {
		return err
	}
	j.saved = nil
	if err = j.Blobs.sync(); err == nil {
		err = j.Save(data)
	}
	if err != nil {
		return fmt.Errorf("writing the journal: %w", err)
	}
	j.state, j.saved = next, data
	close(j.changed)
	j.changed = make(chan struct{})
	return nil
}
