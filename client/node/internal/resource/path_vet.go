package resource

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

const (
	// headroom is left free on each file system, for whatever else writes there.
	headroom = 16 << 20
	block    = 4096
	// spareDaemon is room for the copy of the daemon that the guard runs.
	spareDaemon = 32 << 20
	// maxTarget is the length of the longest link that every file system takes. XFS sets it.
	maxTarget = 1023
)

func (paths) vet(_ context.Context, p *planner) error {
	for final, managed := range p.Ledger.Paths {
		if err := storable("the path or link "+final, final, managed.Target); err != nil {
			return err
		}
	}
	needed, own := map[uint64]uint64{}, int64(spareDaemon)
	for i := range p.Paths {
		c := &p.Paths[i]
		if err := storable("the path or link "+c.Path, c.Before.Target, c.After.Target); err != nil {
			return err
		}
		if c.Before == c.After && c.After.Kind != hardlink {
			continue
		}
		inode, names := p.Files.Inode(c.Path)
		inPlace := c.inPlace(c.Before.Kind)
		room, err := p.Files.Room(c.Path, !inPlace)
		if err != nil {
			return err
		}
		old, known := p.old.Paths[c.Path]
		adopts := p.goals[c.Path].record.InPlace && (!known || old.Shared) // What it holds now goes into the new file.
		if why := p.obstacle(*c, room, names > 1 && (inPlace || adopts)); why != "" {
			return fmt.Errorf("%s cannot be written, because %s; change that, or the config", c.Path, why)
		}
		if c.Edited {
			own += p.Blobs.Size(c.Before.Digest)
		}
		if inPlace {
			c.Inode = inode
		} else if c.After.Kind != host.Absent {
			needed[room.Device] += block + uint64(p.Blobs.Size(c.After.Digest))
			if err := fits(c.Path, needed[room.Device], room); err != nil {
				return err
			}
		}
	}
	if p.Empty() {
		return nil
	}
	return p.CheckDownload(own)
}

// obstacle says why a change could not be written, or returns "". Twinned means that it changes or appends to an inode that
// has other names.
func (p *planner) obstacle(c PathChange, room host.Room, twinned bool) string {
	switch after := c.After; {
	case room.Obstacle != "":
		return room.Obstacle
	case room.FAT && (after.Kind == host.Symlink || after.Kind == hardlink || after.Owner != host.Owner{}):
		return "FAT has no links and no owners"
	case after.Kind == host.Symlink && (after.Target == "" || len(after.Target) > maxTarget && c.Wanted):
		return fmt.Sprintf("a link's target must have 1 to %d bytes", maxTarget)
	case after.Kind == hardlink:
		return p.linkObstacle(after.Target, room)
	case twinned && after.Kind == host.File && !p.ownTwins(c.Path):
		return "it has other hard links, so a user could have put another's file there"
	}
	return ""
}

func (p *planner) linkObstacle(target string, room host.Room) string {
	future, _ := p.stat(target)
	now, _ := p.Files.Stat(target)
	there, err := p.Files.Room(target, false)
	switch {
	case future.Kind != host.File, now.Kind != host.File && !p.changes(target) && p.goals[target].Kind == host.File:
		return "it is a hard link to " + target + ", which is not a regular file"
	case err != nil || !there.SameMount(room):
		return "it is a hard link to " + target + ", which is on another mount"
	}
	return there.Obstacle
}

func (p *Plan) changes(final string) bool {
	_, found := slices.BinarySearchFunc(p.Paths, final, func(c PathChange, final string) int { return strings.Compare(c.Path, final) })
	return found
}

// ownTwins says whether a file's other names are harmless: root alone could have put it in its place, or Lockstep made them all.
func (p *planner) ownTwins(final string) bool {
	if dir, err := p.Files.Stat(path.Dir(final)); path.Dir(final) == "/" || err == nil && dir.RootsAlone() {
		return true
	}
	_, names := p.Files.Inode(final)
	for other, managed := range p.old.Paths {
		if managed.Want != nil && managed.Want.Kind == hardlink && p.Files.Same(other, final) {
			names--
		}
	}
	return names == 1
}

// storable refuses to touch what could not be put back: plans and ledgers are JSON, which holds only UTF-8.
func storable(what string, texts ...string) error {
	if slices.ContainsFunc(texts, func(text string) bool { return !utf8.ValidString(text) }) {
		return fmt.Errorf("%s has bytes that are not UTF-8, so it could not be put back; change it by hand first", what)
	}
	return nil
}

// CheckDownload says whether the daemon's state directory has room for some more bytes.
func (m Machine) CheckDownload(size int64) error {
	const blobs = host.StateDir + "/blobs"
	room, err := m.Files.Room(blobs, false)
	if err != nil || size == 0 {
		return nil // What cannot be measured, as behind a link to another disk, fails when it is written.
	}
	return fits(blobs, uint64(size), room)
}

func fits(p string, needed uint64, room host.Room) error {
	if room.Full {
		return fmt.Errorf("there is no disk space for %s: its file system has no inode left; delete some files", p)
	}
	if needed += headroom; needed > room.Free {
		return fmt.Errorf("there is no disk space for %s: its file system needs %d MiB free, and has %d; make room", p, (needed+1<<20-1)>>20, room.Free>>20)
	}
	return nil
}
