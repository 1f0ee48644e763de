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
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// Format is the version of the journal, and of the plans and ledgers that it names.
const Format = 1

// PackageFormat is the journal's only while an attempt is under way that a daemon of the first release would undo in part, and
// then call rolled back. Such a daemon refuses to run on it, and leaves the attempt to the guard's spare.
const PackageFormat = 2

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
	data, err := disk.ReadRewritten(path)
	if err != nil {
		return State{Format: Format}, f, err
	}
	var version struct {
		Format  int
		Attempt json.RawMessage
	}
	if err = json.Unmarshal(data, &version); err == nil && version.Format > Format && (version.Format > PackageFormat || version.Attempt == nil) {
		return s, f, fmt.Errorf("%s has format %d, and this release knows only %d; run the release that wrote it, or a later one", path, version.Format, Format)
	}
	if err = json.Unmarshal(data, &s); err != nil || version.Format < 1 {
		return s, f, fmt.Errorf("%s is damaged; %s", path, wayOut(filepath.Dir(path)))
	}
	f, err = foreignIn(data, s)
	return s, f, err
}

// Open reads the journal in a directory, or starts an empty one. The caller holds the directory's lock.
func Open(dir string) (_ *Journal, err error) {
	path, blobs := filepath.Join(dir, FileName), filepath.Join(dir, "blobs")
	j := &Journal{changed: make(chan struct{}), Save: func(data []byte) error { return disk.Rewrite(path, data) }}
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
func (j *Journal) Update(edit func(*State)) error { return j.change(edit, true) }

// Note is Update for what the server must hear of even if the disk takes no write, and for what a restart may lose: a report,
// or a receipt. The state changes whether or not it can be saved.
func (j *Journal) Note(edit func(*State)) { _ = j.change(edit, false) }

func (j *Journal) change(edit func(*State), mustLast bool) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	next := j.state
	next.Outbox = slices.Clone(next.Outbox)
	edit(&next)
	data, err := j.foreign.encode(next)
	if err == nil && !slices.Equal(data, j.saved) {
		if j.saved, err = nil, j.Blobs.sync(); err == nil {
			err = j.Save(data)
		}
	}
	if err == nil {
		j.saved = data
	} else if mustLast {
		return fmt.Errorf("writing the journal: %w", err)
	}
	if !reflect.DeepEqual(next, j.state) {
		j.state = next
		close(j.changed)
		j.changed = make(chan struct{})
	}
	return nil
}

// wayOut says what to do if the journal in a directory, or a record that it names, cannot be read.
func wayOut(dir string) string {
	return "restore it from a backup, or stop lockstep-node, delete " + filepath.Join(dir, FileName) +
		" and start it again, which adopts the machine as it is, without the means to undo earlier changes"
}
