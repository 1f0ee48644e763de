// Package revoked keeps revoked SSH keys out of every file that sshd reads. It works beside the updater and needs no slot, no
// journal and no server. It changes nothing in a file but the lines of such keys, and it saves those.
package revoked

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disk"
	"github.com/lockstep-fleet/lockstep/internal/sshkey"
)

// FileName is where the list and the removed lines are kept, in the daemon's directory.
const FileName = "revoked-keys.json"

// stored is what the file has.
type stored struct {
	List
	// Removed has the lines that are left out of each file, by final path.
	Removed map[string][]line `json:"removed,omitempty"`
}

// Filter is a machine's host.KeyFilter.
type Filter struct {
	// files gives up soon on a mount that hangs, and patient is the updater's.
	files, patient *host.Files
	file           string
	log            *slog.Logger
	// directory lists the users that are not in the machine's own files. It is nil if there can be none.
	directory host.UserLister

	// sweeping is held for a whole sweep.
	sweeping sync.Mutex
	// sweeps has a value after one has ended.
	sweeps chan struct{}

	// mu is held while a file of keys is read or written, and guards all below.
	mu sync.Mutex
	stored
	revoked sshkey.Set
	// unsaved says why the file lacks some of what is in memory.
	unsaved error
	// patterns only grow, since a running sshd may go by a config that is no longer on the disk.
	patterns sshkey.Patterns
	// denyLists are the files of sshd's RevokedKeys, by final path. A pattern may match one, which must keep its keys.
	denyLists map[string]bool
	// seen has the files that the sweeps have found since the list last changed.
	seen map[string]sighting
	// swept is the version of the list that the last sweep applied, and problem is what that sweep could not do.
	swept   string
	problem string
	listed  listing
	// inputs are the paths that the last sweep went by, sorted. They are nil unless it did all of its work.
	inputs []string
}

// Open reads the list, and puts the filter in front of the machine's files.
func Open(machine host.Host, stateDir string, log *slog.Logger) *Filter {
	f := &Filter{
		files: &host.Files{Root: machine.Files.Root, Owners: machine.Files.Owners, Background: true},
		file:  filepath.Join(stateDir, FileName), log: log, patient: machine.Files, directory: machine.ListUsers, sweeps: make(chan struct{}, 1),
		stored: stored{Removed: map[string][]line{}}, patterns: sshkey.Usual(), seen: map[string]sighting{},
	}
	data, err := os.ReadFile(f.file)
	if err == nil {
		err = json.Unmarshal(data, &f.stored)
	}
	if errors.Is(err, fs.ErrNotExist) {
		f.save() // This takes the room that a revocation will need on a full disk.
	} else if err != nil {
		log.Error("the list of revoked keys is damaged, and is fetched again", "path", f.file, "error", err)
		f.stored = stored{Removed: map[string][]line{}}
		_ = os.Rename(f.file, f.file+".damaged") // It may still have lines that someone wants.
	}
	if f.Removed == nil {
		f.Removed = map[string][]line{}
	}
	f.revoked = sshkey.Revoked(f.Entries)
	machine.Files.KeyFilter = f
	f.Patterns()
	return f
}

// Forget sets the list aside, for a machine that leaves its fleet: no other fleet could lift those revocations. The lines that
// were taken out stay out.
func Forget(stateDir string) error {
	file := filepath.Join(stateDir, FileName)
	if err := os.Rename(file, file+".former"); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// save does not fail its caller, since a key must go from a full disk too. Every sweep tries again.
func (f *Filter) save() {
	data, err := json.Marshal(f.stored)
	// The second write covers the file's twin, which would keep a line that came from a secret after its rotation.
	for range 2 {
		if err == nil {
			err = disk.Rewrite(f.file, data)
		}
	}
	f.unsaved = err
}

func (f *Filter) setRemoved(p string, removed []line) {
	if slices.EqualFunc(f.Removed[p], removed, line.equal) {
		return
	}
	if f.Removed[p] = removed; len(removed) == 0 {
		delete(f.Removed, p)
	}
	f.save()
}

// commit moves lines between a file and the saved ones, so that a kill at any point leaves each in one of the two.
func (f *Filter) commit(p string, removed []line, write func() error) error {
	if len(removed) >= len(f.Removed[p]) {
		f.setRemoved(p, removed)
	}
	if err := write(); err != nil {
		return err
	}
	f.setRemoved(p, removed)
	return nil
}

// Patterns implements host.KeyFilter.
func (f *Filter) Patterns() sshkey.Patterns { return f.search(f.files, nil).readSSHD() }

// Covers implements host.KeyFilter.
func (f *Filter) Covers(p string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	_, found := f.seen[p]
	return found || len(f.Removed[p]) > 0 || f.patterns.Match(p) && !f.denyLists[p]
}

// Strip implements host.KeyFilter.
func (f *Filter) Strip(text string) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.revoked.Strip(text)
}

// Read implements host.KeyFilter.
func (f *Filter) Read(p string, view host.KeyView, read func() (string, error)) (string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	text, err := read()
	if err != nil || len(f.Removed[p]) == 0 {
		return text, err
	}
	return join(slices.DeleteFunc(merge(text, f.Removed[p]), func(l line) bool { return l.Late && view == host.WithoutLateLines })), nil
}

// Write implements host.KeyFilter.
func (f *Filter) Write(p, text string, write func(string) error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	before := f.Removed[p]
	if len(before) > 0 {
		if kept := f.files.Preserved(p); f.files.Same(kept, p) {
			f.setRemoved(kept, before) // They go with the file that a rollback would put back.
		}
	}
	text, removed := split(merge(text, nil), f.revoked, false)
	err := f.commit(p, removed, func() error {
		err := write(text)
		if err != nil && len(before)+len(removed) > 0 && host.NoRoom(err) {
			if now, unread := f.text(p); unread == nil && now == text {
				return nil // A rollback has put the file back, and only the lines that are left out of it differed.
			}
		}
		return err
	})
	if err != nil {
		f.setRemoved(p, before)
	}
	return err
}

// PutBack implements host.KeyFilter. The preserved file loses its revoked keys before sshd can read it.
func (f *Filter) PutBack(p string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	kept := f.files.Preserved(p)
	info, _ := f.files.Stat(kept)
	if info.Kind != host.File || f.files.Same(kept, p) || len(f.revoked)+len(f.Removed) == 0 {
		return f.files.PutBack(p)
	}
	old, err := f.text(kept)
	if err == nil {
		_, err = f.edit(kept, old, nil, false)
	}
	if err == nil {
		err = f.commit(p, f.Removed[kept], func() error { return f.files.PutBack(p) })
	}
	if err == nil {
		f.setRemoved(kept, nil)
	}
	return err
}

// tooLarge is the error for a file that is not read, so that no user can fill the daemon's memory.
type tooLarge string

func (p tooLarge) Error() string {
	return fmt.Sprintf("%s is not read, because it is larger than %d MiB", string(p), sshkey.MaxFile>>20)
}

// text reads a regular file.
func (f *Filter) text(p string) (string, error) {
	file, err := f.files.Open(p)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return "", err
	} else if info.Size() > sshkey.MaxFile {
		return "", tooLarge(p)
	}
	data, err := io.ReadAll(io.LimitReader(file, info.Size())) // A file in /proc has no size, and may never end.
	return string(data), err
}
