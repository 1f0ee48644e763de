package apt

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/driver"
	"github.com/lockstep-fleet/lockstep/client/node/internal/progress"
	"github.com/lockstep-fleet/lockstep/internal/backoff"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// leftovers are the endings under which dpkg and its helper keep other versions of a conffile.
var leftovers = []string{".dpkg-dist", ".dpkg-new", ".dpkg-old", ".dpkg-tmp", ".dpkg-bak", ".dpkg-backup", ".dpkg-remove"}

// Save implements driver.Driver.
func (d *Driver) Save(ctx context.Context, changes []host.PackageChange) (map[string]driver.Saved, error) {
	now, unread := d.readStatus()
	diverted, err := readDiversions()
	if err := errors.Join(unread, err); err != nil {
		return nil, err
	}
	all := map[string]driver.Saved{}
	for _, c := range changes {
		if err := d.refresh(ctx, c, now[c.Name], diverted); err != nil {
			return nil, err
		}
		coming, _ := d.store.Archive(c.After.Archive) // A removal has none.
		saved, paths := driver.Saved{Recorded: now[c.Name].raw("Conffiles")}, slices.Collect(maps.Keys(coming.Conffiles))
		for _, f := range parseConffiles(saved.Recorded) {
			paths = append(paths, f.path)
		}
		slices.Sort(paths)
		for _, path := range slices.Compact(paths) {
			places := []string{diverted.place(c.Name, path)}
			// dpkg follows a conffile that is a link.
			if target, err := filepath.EvalSymlinks(places[0]); err == nil && target != places[0] {
				places = append(places, target)
			}
			for _, place := range places {
				// A package that is taken away again keeps its conffiles. dpkg would take their absence for a deletion.
				if c.Before.Version != "" {
					saved.Paths = append(saved.Paths, place)
				}
				for _, ending := range leftovers {
					saved.Leftovers = append(saved.Leftovers, place+ending)
				}
			}
		}
		all[c.Name] = saved
	}
	return all, nil
}

// refresh makes a rebuilt archive again if the package's files have changed since it was fetched.
func (d *Driver) refresh(ctx context.Context, c host.PackageChange, p stanza, diverted diversions) error {
	if c.Before.Archive == "" {
		return nil
	}
	a, err := d.store.Intact(ctx, c.Before.Archive)
	if err != nil || a.Rebuilt.IsZero() || !p.present() || p.get("Version") != a.Version || !changedSince(a, p, diverted) {
		return err
	}
	dir, done, err := d.store.Scratch(ctx, "rebuild")
	if err != nil {
		return err
	}
	defer done()
	_, err = d.rebuild(ctx, dir, p, a.Name, a.Secret)
	return err
}

// relist adds paths to those that dpkg has for a package, and takes others away.
func relist(p stanza, add, drop []string) error {
	before, err := listed(p)
	after := driver.Filter(before, func(path string) bool { return !slices.Contains(drop, path) })
	after = append(after, driver.Filter(add, func(path string) bool { return !slices.Contains(before, path) })...)
	if err != nil || slices.Equal(before, after) {
		return err
	}
	return disk.Write(infoPrefix(p)+"list", []byte(strings.Join(append(after, ""), "\n")), 0o644)
}

// Incomplete implements driver.Driver. A file that had moved to another package is lost if its old package came back first.
func (d *Driver) Incomplete(changes []host.PackageChange) (names []string) {
	now, _ := d.readStatus() // Check reports a database that cannot be read.
	for _, c := range changes {
		a, _ := d.store.Archive(c.After.Archive) // A removal has none.
		paths, _ := listed(now[c.Name])
		slices.Sort(paths)
		if slices.ContainsFunc(a.Paths, func(path string) bool { _, found := slices.BinarySearch(paths, path); return !found }) {
			names = append(names, c.Name)
		}
	}
	return names
}

// Finish implements driver.Driver. dpkg has no command that sets a conffile's hash, so the status file is edited, under its locks.
func (d *Driver) Finish(ctx context.Context, changes []host.PackageChange, saved map[string]driver.Saved) error {
	for _, name := range []string{frontendLock, databaseLock} {
		file, err := lock(ctx, name)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
	}
	return errors.Join(d.setMarks(changes), d.setRecords(changes, saved))
}

func (d *Driver) setMarks(changes []host.PackageChange) error {
	marks, err := d.readMarks()
	before := marks.String()
	for _, c := range changes {
		if delete(marks, c.Name); c.After.Automatic {
			marks[c.Name] = d.mark(c.Name)
		}
	}
	if err != nil || marks.String() == before {
		return err
	}
	return disk.Write(marksFile, []byte(marks.String()), 0o644)
}

// setRecords changes only the stanzas that differ, and leaves every other byte of the status file as it is.
func (d *Driver) setRecords(changes []host.PackageChange, saved map[string]driver.Saved) error {
	now, unread := d.readStatus()
	before, err := disk.ReadText(statusFile)
	if err := errors.Join(unread, err); err != nil {
		return err
	}
	text := before
	for _, c := range changes {
		if p := now[c.Name]; driver.Moves(c) && c.After.Version != "" && p.get("Version") == c.After.Version {
			restored, err := d.recorded(p, c, saved)
			if err != nil {
				return err
			}
			if !slices.Equal(restored, p) && journal() != nil {
				return errors.New("another program's dpkg was interrupted; run `dpkg --configure -a`")
			}
			text = strings.Replace(text, p.String(), restored.String(), 1)
		}
	}
	if text == before {
		return nil
	}
	return disk.Write(statusFile, []byte(text), 0o644)
}

// recorded returns a package's stanza with the hold and the record of its conffiles that it had.
func (d *Driver) recorded(p stanza, c host.PackageChange, all map[string]driver.Saved) (stanza, error) {
	saved, undone := all[c.Name]
	if !undone {
		a, err := d.store.Archive(c.After.Archive)
		if err != nil || a.Rebuilt.IsZero() {
			return p, err
		}
		saved.Recorded = a.Recorded
	}
	if _, flag, state := p.status(); saved.Held {
		p = p.with("Status", "hold "+flag+" "+state)
	}
	var add, drop []string
	for _, f := range parseConffiles(saved.Recorded) {
		if _, err := os.Lstat(f.path); err == nil || !f.obsolete {
			add = append(add, f.path)
		}
	}
	for _, f := range parseConffiles(p.raw("Conffiles")) {
		if f.obsolete && !slices.Contains(add, f.path) {
			drop = append(drop, f.path)
		}
	}
	return p.with("Conffiles", saved.Recorded), relist(p, add, drop)
}

// lock takes one of dpkg's locks. The lock belongs to the open file, so it lasts when Holder closes another.
func lock(ctx context.Context, name string) (*os.File, error) {
	file, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o640)
	if err != nil {
		return nil, err
	}
	defer progress.Awaiting(ctx)()
	for {
		err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
		if err == nil {
			return file, nil
		}
		if !errors.Is(err, unix.EAGAIN) || !backoff.Sleep(ctx, 200*time.Millisecond) {
			return nil, errors.Join(ctx.Err(), err, file.Close())
		}
	}
}
