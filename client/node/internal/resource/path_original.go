package resource

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// imageRoot, before a path in /etc, is where ostree has that path as the booted image brings it.
const imageRoot = "/usr"

// Source is whose an original is, on a machine that ostree boots.
type Source string

// The sources. An original that is the image's changes with the image.
const (
	fromImage   Source = "image"
	fromMachine Source = "machine"
)

// ManagedPath is what the ledger keeps of a path. Its Entry is the original: what it held before Lockstep first wrote it.
type ManagedPath struct {
	Entry
	Source Source `json:"source,omitempty"`
	// Name is the path as the config spelt it, or for a unit's link that of the unit's file. It is empty for a path that only
	// goes with others.
	Name string `json:"name,omitempty"`
	// Unit is the one that the path enables, if that is why it is managed.
	Unit string `json:"unit,omitempty"`
	// Want is what Lockstep made of the path. If it is Unwatched, the machine may change that, which is no drift.
	Want      *Entry `json:"want,omitempty"`
	Unwatched bool   `json:"unwatched,omitempty"`
	// InPlace means that the config only adds to what the machine has there, whose extended attributes therefore stay.
	// Shared means that it sets no more than a file's mode and owner, and leaves the contents to the machine.
	InPlace bool `json:"inPlace,omitempty"`
	Shared  bool `json:"shared,omitempty"`
	// Secret means that Want has one.
	Secret bool `json:"secret,omitempty"`
	// Rule is the config's for the path, or for its unit. The path's removal follows it.
	Rule *pb.Rule `json:"rule,omitempty"`
}

// container says whether the path is a directory that was made only to hold something.
func (m ManagedPath) container() bool {
	return m.Name == "" && (m.Want == nil || m.Want.Kind == host.Directory)
}

// Blobs lists the copies of originals that a ledger depends on.
func (l *Ledger) Blobs() (digests []string) {
	for _, managed := range l.Paths {
		if managed.Digest != "" {
			digests = append(digests, managed.Digest)
		}
	}
	if l.Patch != nil {
		for _, original := range l.Patch.Originals {
			digests = append(digests, original.Digest)
		}
	}
	return digests
}

func (l *Ledger) secretPaths() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(l.Paths)), func(final string) bool { return !l.Paths[final].Secret })
}

// followMoves returns a ledger in which the paths of a directory that root has moved behind a link are where they now are.
func (m Machine) followMoves(old *Ledger) *Ledger {
	moved := *old
	moved.Paths = maps.Clone(old.Paths)
	for final, managed := range old.Paths {
		now, err := host.Resolve(final, false, func(p string) (host.Info, error) {
			if above, known := old.Paths[p]; known && !above.container() { // A link in its place is drift.
				return host.Info{Kind: host.Directory, Mode: 0o755}, nil
			}
			return m.Files.Stat(p)
		})
		if _, taken := old.Paths[now]; err == nil && !taken {
			delete(moved.Paths, final)
			moved.Paths[now] = managed
		}
	}
	return &moved
}

// original returns what a path would hold without Lockstep, and its source. The contents of a file that is to be shared are
// left out.
func (p *planner) original(ctx context.Context, final string, shared bool) (ManagedPath, error) {
	old, known, err := p.managed(final)
	if err != nil {
		return old, err
	}
	m := ManagedPath{Entry: old.Entry, Source: old.Source}
	if unshared := old.Shared && !shared; !known || unshared || old.InPlace || old.Shared {
		now, err := p.Capture(ctx, final, !known && !shared || unshared)
		switch {
		case err != nil:
			return m, err
		// Until now a shared file's contents were the machine's, even if Lockstep made the file.
		case !known, unshared && (now.Kind != host.File || m.Kind == host.Absent && now.Digest != EmptyDigest):
			m = ManagedPath{Entry: now}
		case now.Kind == m.Kind:
			if old.Shared || !capable(m.Info) { // A write clears capabilities, which the original contents keep.
				m.Xattrs = now.Xattrs
			}
			if unshared {
				m.Digest, m.Source = now.Digest, ""
			}
			if old.Shared && exposes(m.Info, now.Info) { // It is not known who wrote the contents.
				m.Mode &^= setID
			}
		}
	}
	if m.Kind == host.Absent {
		if m.Entry, err = p.captureMade(ctx, final); err != nil {
			return m, err
		}
	}
	m.Owner = p.renumbered(final, m.Info)
	if m.Source == "" && !shared && host.Within(final, "/etc") && p.OSTree() {
		if m.Source = fromMachine; known && m.Kind == host.Absent || p.asInImage(ctx, final, m.Entry) {
			m.Source = fromImage
		}
	}
	return m, nil
}

const setID = unix.S_ISUID | unix.S_ISGID

func capable(file host.Info) bool {
	return strings.Contains(string(file.Xattrs), "security.capability=")
}

// exposes says whether a file that runs with rights of its own becomes one that someone else can write to.
func exposes(from, to host.Info) bool {
	privileged := from.Mode&setID != 0 || capable(from)
	otherUser := to.UID != from.UID && to.UID != 0
	otherGroup := to.GID != from.GID && to.Mode&unix.S_IWGRP != 0
	widened := to.Mode&^from.Mode&(unix.S_IWGRP|unix.S_IWOTH) != 0
	return from.Kind == host.File && to.Kind == host.File && privileged && (otherUser || otherGroup || widened)
}

// OSTree says whether ostree booted the machine. Elsewhere /usr/etc holds some vendor defaults, and says nothing of /etc.
func (m Machine) OSTree() bool {
	booted, _ := m.Files.Stat("/run/ostree-booted")
	return booted.Kind != host.Absent
}

func (p *planner) asInImage(ctx context.Context, final string, e Entry) bool {
	shipped, err := p.observe(ctx, imageRoot+final, true)
	e.Xattrs = ""
	return err == nil && shipped == e
}

// giveBack sets the goal for a path that the target no longer names.
func (p *planner) giveBack(ctx context.Context, final string) error {
	old, known, err := p.managed(final)
	if err != nil || !known {
		return err
	}
	original, err := p.original(ctx, final, old.Shared)
	if err != nil {
		return err
	}
	switch {
	case old.Shared: // The contents are the machine's: a file that it deleted stays deleted, and one that it wrote to stays.
		now, err := p.observe(ctx, final, original.Kind == host.Absent)
		if err != nil || now.Kind != host.File || original.Kind == host.Absent && now.Digest != EmptyDigest {
			return err
		}
	case original.Source == fromImage:
		if original.Entry, err = p.Capture(ctx, imageRoot+final, true); err != nil {
			return err
		}
	case original.Digest != "" && !p.Blobs.Has(ctx, original.Digest):
		return fmt.Errorf("%s cannot be given back, because the copy of its original (%s/blobs/%s) is lost; "+
			"put that back, or keep the path in a config", final, host.StateDir, original.Digest)
	}
	p.goals[final] = goal{Entry: original.Entry, record: original}
	return nil
}
