package revoked

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/sshkey"
	"github.com/lockstep-fleet/lockstep/internal/text"
)

// maxRemoved keeps a user who adds copy after copy to one file from filling the daemon's directory. Past it they are not saved.
const maxRemoved = 1 << 20

// sighting is a file as it was when it had no revoked key.
type sighting struct {
	// stamp is zero if it cannot be relied on.
	stamp host.Stamp
	sum   [sha256.Size]byte
}

// Sweep implements host.KeyFilter. It also puts back the lines of keys that are no longer revoked.
func (f *Filter) Sweep(ctx context.Context) {
	f.sweeping.Lock()
	defer f.sweeping.Unlock()
	f.mu.Lock()
	version, inForce, edited, listed := f.Version, len(f.revoked) > 0, slices.Sorted(maps.Keys(f.Removed)), f.listed
	f.inputs = nil
	f.mu.Unlock()

	s := f.search(f.files, ctx.Done())
	if inForce {
		s.find()
		s.fail(listed.err)
	} else {
		s.readSSHD()
		s.failures = nil
	}
	for _, p := range slices.Sorted(maps.Keys(s.found)) {
		if ctx.Err() == nil {
			s.fail(f.sweepFile(p, s.found[p].foreignLink))
		}
	}
	for _, p := range edited {
		if ctx.Err() == nil && s.found[p] == nil {
			f.revisit(p)
		}
	}
	if ctx.Err() != nil {
		return
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.unsaved != nil {
		f.save()
	}
	if f.unsaved != nil && inForce {
		s.fail(fmt.Errorf("saving the list: %w", f.unsaved))
	}
	if !inForce || f.directory == nil || listed.asked {
		f.swept = version
	}
	if len(s.failures) == 0 && f.unsaved == nil && f.swept == f.Version {
		f.inputs = slices.Compact(slices.Sorted(slices.Values(append(s.examined(), edited...))))
	}
	f.noteProblem(s.failures)
	select {
	case f.sweeps <- struct{}{}:
	default:
	}
}

// revisit looks after a file that has had lines taken out, and that the search did not find.
func (f *Filter) revisit(p string) {
	preserved := path.Base(path.Dir(p)) == host.UndoDir
	if info, _ := f.files.Stat(p); info.Kind == host.File && !preserved {
		_ = f.sweepFile(p, "") // sshd does not read it, and the next sweep tries again.
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	lifted := func(l line) bool { return !f.revoked.Has(string(l.Text)) }
	switch info, err := f.files.Stat(p); {
	case err != nil, info.Kind != host.Absent:
	case preserved:
		f.setRemoved(p, nil) // The update that preserved it is over.
	case slices.ContainsFunc(f.Removed[p], lifted) && !f.mayBeUnmounted(p):
		// Otherwise the key would come back in the file of whoever next has that home, however much later.
		f.setRemoved(p, slices.DeleteFunc(slices.Clone(f.Removed[p]), lifted))
	}
}

// mayBeUnmounted says whether the way to a missing file ends at an empty directory above the file's own, as it does at a mount point.
func (f *Filter) mayBeUnmounted(p string) bool {
	for dir := path.Dir(p); dir != "/"; dir = path.Dir(dir) {
		info, err := f.files.Stat(dir)
		if err != nil {
			return true
		} else if info.Kind == host.Directory {
			return dir != path.Dir(p) && len(f.search(f.files, nil).list(dir)) == 0
		}
	}
	return false
}

func (f *Filter) noteProblem(failures []error) {
	var causes []string
	for _, err := range failures {
		causes = append(causes, err.Error())
	}
	problem := text.Clip(text.Line(text.Some(slices.Compact(slices.Sorted(slices.Values(causes))), 3, "; ")), 1024)
	if problem != "" && problem != f.problem {
		f.log.Error("a revoked key may still log in; trying again", "error", problem)
	}
	f.problem = problem
}

// sweepFile makes one file what the list says. While its stamp stays the same, it is not read again.
func (f *Filter) sweepFile(p, foreignLink string) error {
	stamp, settled := f.files.Stamp(p)
	f.mu.Lock()
	defer f.mu.Unlock()
	last, known := f.seen[p]
	if settled && last.stamp == stamp {
		return nil
	}
	old, err := f.text(p)
	if err != nil {
		return err
	}
	clean := f.revoked.Strip(old)
	if foreignLink != "" {
		if clean != old {
			return fmt.Errorf("%s leads through a user's link to %s, which has a revoked key and is not that user's; "+
				"remove the link or the key", foreignLink, p)
		}
		return nil
	}
	// A copy is late if the file is again what the last sweep left.
	late := known && last.sum == sha256.Sum256([]byte(clean))
	now, err := f.edit(p, old, nil, late)
	if err != nil && clean != old {
		return err
	}
	if err != nil || !settled || now != old {
		stamp = host.Stamp{}
	}
	f.seen[p] = sighting{stamp, sha256.Sum256([]byte(now))}
	return nil // A line that cannot be put back yet lets no revoked key in.
}

// edit gives a file that holds a text the lines that belong there, less those of the dropped keys, and returns its new text.
func (f *Filter) edit(p, old string, dropped sshkey.Set, late bool) (string, error) {
	all := slices.DeleteFunc(merge(old, f.Removed[p]), func(l line) bool { return dropped.Has(string(l.Text)) })
	now, removed := split(all, f.revoked, late)
	size := 0
	removed = slices.DeleteFunc(removed, func(l line) bool { size += len(l.Text); return size > maxRemoved })
	err := f.commit(p, removed, func() error {
		if now == old {
			return nil
		}
		return f.files.Edit(p, old, now)
	})
	if err != nil {
		return old, err
	}
	if now != old {
		f.log.Info("edited a file of SSH keys", "path", p, "revoked lines", len(removed))
	}
	return now, nil
}
