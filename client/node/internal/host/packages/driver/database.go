package driver

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disk"
	"github.com/lockstep-fleet/lockstep/internal/text"
)

// Package is a package in the database.
type Package struct {
	host.InstalledPackage
	// Unfinished is the state of a package that is not wholly installed, such as half-configured.
	Unfinished string
	// Triggered means that it is installed, but for triggers that have yet to run.
	Triggered bool
	// SideBySide means that other versions may be installed beside it.
	SideBySide bool
}

// Database has each package's versions by its name, the latest last.
type Database map[string][]Package

// Latest returns the zero value for a package that is not there.
func (db Database) Latest(name string) Package {
	if all := db[name]; len(all) > 0 {
		return all[len(all)-1]
	}
	return Package{}
}

// Find returns one version of a package.
func (db Database) Find(name, version string) (Package, bool) {
	for _, p := range db[name] {
		if p.Version == version {
			return p, true
		}
	}
	return Package{}, false
}

// Has says whether a package is wholly installed. An empty version is any.
func (db Database) Has(name, version string) bool {
	return slices.ContainsFunc(db[name], func(p Package) bool { return p.Unfinished == "" && (version == "" || p.Version == version) })
}

// Made says whether a change's package has the version that it has after the change, whatever its mark.
func (db Database) Made(c host.PackageChange) bool {
	if c.After.Version != "" {
		return db.Has(c.Name, c.After.Version)
	}
	_, there := db.Find(c.Name, c.Before.Version)
	return len(db[c.Name]) == 0 || !there && db.Latest(c.Name).SideBySide
}

// Describe says what the machine has of a package.
func (db Database) Describe(name string) string {
	var versions []string
	for _, p := range db[name] {
		if p.Unfinished != "" {
			p.Version += " (" + p.Unfinished + ")"
		}
		versions = append(versions, p.Version)
	}
	if versions == nil {
		return name + " is not installed"
	}
	return name + " is at " + strings.Join(versions, " and ")
}

// Whole says which packages are only partly installed.
func (db Database) Whole() error {
	var broken []string
	for name, versions := range db {
		if slices.ContainsFunc(versions, func(p Package) bool { return p.Unfinished != "" }) {
			broken = append(broken, db.Describe(name))
		}
	}
	if slices.Sort(broken); broken != nil {
		return fmt.Errorf("the package database is not whole: %s", text.Some(broken, 5, ", "))
	}
	return nil
}

// Stamp changes when one of some files does. A file that is empty counts as one that is not there.
func Stamp(paths ...string) string {
	var stamp strings.Builder
	for _, path := range paths {
		var s unix.Stat_t
		if unix.Stat(path, &s) == nil && s.Size > 0 {
			fmt.Fprintln(&stamp, path, s.Ino, s.Size, s.Mtim)
		}
	}
	return stamp.String()
}

// Holder names the program that has a POSIX lock on one of some files, or returns "".
func Holder(paths ...string) string {
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			continue
		}
		lock := syscall.Flock_t{Type: syscall.F_RDLCK}
		err = syscall.FcntlFlock(file.Fd(), syscall.F_GETLK, &lock)
		if _ = file.Close(); err == nil && lock.Type != syscall.F_UNLCK {
			return Process(int(lock.Pid))
		}
	}
	return ""
}

// Process names a process for a person.
func Process(pid int) string {
	if name, _ := disk.ReadText(fmt.Sprintf("/proc/%d/comm", pid)); name != "" {
		return fmt.Sprintf("%s (process %d)", text.Line(name), pid)
	}
	return "another program"
}
