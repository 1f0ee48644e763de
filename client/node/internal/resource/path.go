package resource

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// paths are files, directories and links, whichever section of a config names them.
type paths struct{}

// PathChange is a final path that differs.
type PathChange struct {
	Path string `json:"path"`
	// Name is what a disruption rule matches. It is empty for a path that is only changed along with something else.
	Name string `json:"name,omitempty"`
	// Wanted means that the target names the path. Otherwise it is being given back, or made to hold something.
	Wanted bool `json:"wanted,omitempty"`
	Swap[Entry]
	// Edited means that someone has written to the file since Lockstep did.
	Edited bool `json:"edited,omitempty"`
	// Secret means that the file has one, before or after, so that no copy of it is saved.
	Secret bool `json:"secret,omitempty"`
	// WithHome means that Before is not on the disk yet, and comes with a user's home.
	WithHome bool `json:"withHome,omitempty"`
	// Inode is that of a file which may be changed in place although it has other names.
	Inode uint64 `json:"inode,omitempty"`

	// unit is the one that the path enables, if any.
	unit string
	// rule is the target's, or for a path that is given back, that of the config which is left.
	rule *pb.Rule
}

// inPlace says whether the path keeps the inode that it has now, and only gets other attributes. A file whose contents are known
// never does, since whoever could write to it may still have it open.
func (c PathChange) inPlace(now host.Kind) bool {
	return now == c.After.Kind && (now == host.Directory || now == host.File && c.After.Digest == "")
}

var shapes = map[desired.Shape]host.Kind{
	desired.File: host.File, desired.Directory: host.Directory, desired.Symlink: host.Symlink, desired.Hardlink: hardlink,
}

// InfoOf returns what a spec asks of a path, but for its owner.
func InfoOf(w desired.Path) host.Info {
	return host.Info{Kind: shapes[w.Shape], Mode: w.Mode, Target: w.Target}
}

// plan takes the paths in order, and so parents first. The targets of hard links are known only after that.
func (paths) plan(ctx context.Context, p *planner) error {
	for _, name := range slices.Sorted(maps.Keys(p.want.Paths)) {
		if err := p.adopt(ctx, name, p.want.Paths[name]); err != nil {
			return err
		}
	}
	for _, final := range slices.Sorted(maps.Keys(p.goals)) {
		if g := p.goals[final]; g.Kind == hardlink {
			target, err := p.Resolve(desired.Linked(final, g.Target), false)
			if err != nil {
				return err
			}
			g.Target = target
			p.setGoal(final, g.Entry, g.record)
		}
	}
	return nil
}

// setGoal makes a path Lockstep's.
func (v *View) setGoal(final string, want Entry, record ManagedPath) {
	record.Want = new(want)
	record.Want.Xattrs = "" // They are the machine's, and no change of them is drift.
	if record.Shared {
		record.Digest, record.Want.Digest = "", ""
	}
	v.goals[final] = goal{want, record}
}

// adopt sets the goal for a path that the config names.
func (p *planner) adopt(ctx context.Context, name string, w desired.Path) error {
	final, err := p.Resolve(name, w.FollowsLink())
	if err != nil {
		return err
	}
	old, known := p.old.Paths[final]
	original, err := p.original(ctx, final, w.Shared())
	if err == nil {
		original.Entry, err = p.withoutNamedKeys(ctx, name, final, w, original.Entry)
	}
	if err != nil {
		return err
	}
	other, taken := p.goals[final]
	want := Entry{Info: InfoOf(w)}
	switch {
	case w.Shape == desired.Unmasked:
		now, err := p.Files.Stat(final)
		if masked := original.Target == desired.DevNull || now.Target == desired.DevNull && original.Kind == host.Absent; err != nil || !masked || taken {
			return err
		}
	case w.Shared() && original.Kind != host.File && original.Kind != host.Absent:
		return fmt.Errorf("%s is a %s, and the config gives no contents for the file that would replace it", name, original.Kind)
	case w.Shape == desired.File && (!w.Shared() || known && !old.Shared):
		// A file that becomes shared first gets its original contents back.
		if want.Digest, err = p.compose(ctx, name, w, original.Entry); err != nil {
			return err
		}
	}
	if want.UID, err = p.owner(ctx, w.User, false); err == nil {
		want.GID, err = p.owner(ctx, w.Group, true)
	}
	if err != nil {
		return about(name, err)
	}
	inPlace := w.Shape == desired.Directory || w.Shape == desired.File && w.Contents == nil
	if original.Kind == want.Kind {
		want.Info = Keeping(w.Keep, want.Info, original.Info)
		switch {
		case !inPlace && cmp.Or(original.Xattrs, host.NoXattrs) == host.NoXattrs:
		case !inPlace && want.Digest != original.Digest:
			want.Xattrs = host.NoXattrs // They were given to other contents.
		default:
			want.Xattrs = original.Xattrs
		}
	} else if inPlace && old.InPlace && (old.Want == nil || old.Want.Kind == want.Kind) {
		want.Xattrs, _ = p.Files.Xattrs(final) // Lockstep made the path, and it may be gone.
	}
	if w.Shared() && exposes(original.Info, want.Info) { // Appending nothing makes the contents part of the original.
		w.Appends = []*pb.Blob{blob.Of(nil)}
		return p.adopt(ctx, name, w)
	}
	if taken && other.Entry != want {
		return fmt.Errorf("%s and %s are the same path on this machine, and the config wants them to differ", other.record.Name, name)
	}
	original.Name, original.Shared, original.InPlace, original.Rule = name, w.Shared(), inPlace, w.Rule
	original.Secret = p.HasSecret != nil && p.HasSecret(name)
	p.setGoal(final, want, original)
	return nil
}

// Keeping returns want with the attributes of the original that a config leaves to the machine.
func Keeping(keep *pb.Keep, want, original host.Info) host.Info {
	if keep.GetUser() {
		want.UID = original.UID
	}
	if keep.GetGroup() {
		want.GID = original.GID
	}
	if keep.GetMode() {
		want.Mode = original.Mode
		if want.Kind == host.File && want.Owner != original.Owner {
			want.Mode &^= setID // As with chown, a program does not come to run as its new owner.
		}
	}
	return want
}

// compose returns the digest of a file's whole contents. Appending starts from the original, and so adds nothing twice.
func (p *planner) compose(ctx context.Context, name string, w desired.Path, original Entry) (string, error) {
	var parts []string
	if w.Contents == nil && original.Kind == host.File {
		parts = append(parts, original.Digest)
	} else if w.Contents == nil && original.Kind != host.Absent {
		return "", fmt.Errorf("%s is a %s, so it cannot be appended to; name the real file in the config", name, original.Kind)
	}
	for _, b := range w.Parts() {
		if b.GetDigest() != EmptyDigest {
			parts = append(parts, b.GetDigest())
		}
	}
	if len(parts) == 1 {
		return parts[0], nil
	}
	return p.Blobs.Put(func(out io.Writer) error {
		for _, part := range parts {
			if err := p.Blobs.Copy(ctx, out, part); err != nil {
				return err
			}
		}
		return nil
	})
}

func (p *planner) owner(ctx context.Context, o *pb.Owner, group bool) (uint32, error) {
	if o.GetName() == "" {
		return o.GetId(), nil
	}
	return p.id(ctx, host.Account{Group: group, Name: o.GetName()})
}

func (paths) reverse(p, back *Plan) {
	back.Parents = p.Parents
	for _, c := range p.Paths {
		c.Swap, c.Edited = c.reversed(), false
		back.Paths = append(back.Paths, c)
	}
}

func (paths) summarize(ctx context.Context, p *planner) (lines []line) {
	for _, c := range p.Paths {
		l := line{Change: disruption.Change{Kind: disruption.Path, Name: c.Name, Rule: c.rule}, shown: []*pb.NodeChange{c.summary()}}
		if p.rewrites(c) || p.onlyRevoked(ctx, c) {
			l.Name = ""
		}
		l.Contents = func() (before, after []byte, err error) {
			if before, err = p.settings(ctx, c.Before.Digest); err == nil {
				after, err = p.settings(ctx, c.After.Digest)
			}
			return before, after, err
		}
		// With a new OS, a path that does not differ is only set again. A unit's links stand as its enablement.
		if c.unit == "" && (c.Before != c.After || p.OS == nil) && (c.Name != "" || path.Ext(c.Path) != ".wants") {
			lines = append(lines, l)
		}
	}
	return lines
}

func (c PathChange) summary() *pb.NodeChange {
	out := &pb.NodeChange{Subject: pb.NodeChangeSubject_NODE_CHANGE_SUBJECT_PATH, Name: cmp.Or(c.Name, c.Path), Effect: changed}
	var details []string
	differs := func(is bool, aspect, detail string) {
		if is {
			out.Aspects, details = append(out.Aspects, aspect), append(details, cmp.Or(detail, aspect))
		}
	}
	switch before, after := c.Before, c.After; {
	case before.Kind == host.Absent:
		out.Effect, details = created, []string{string(after.Kind)}
	case after.Kind == host.Absent:
		out.Effect, details = removed, []string{string(before.Kind)}
	case before.Kind != after.Kind:
		differs(true, "kind", fmt.Sprintf("%s to %s", before.Kind, after.Kind))
	default:
		differs(before.Digest != after.Digest || after.Kind == hardlink, "contents", "")
		differs(before.Target != after.Target, "target", "")
		differs(before.Mode != after.Mode, "mode", fmt.Sprintf("mode %04o to %04o", before.Mode, after.Mode))
		differs(before.Owner != after.Owner, "owner", fmt.Sprintf("owner %d:%d to %d:%d", before.UID, before.GID, after.UID, after.GID))
	}
	if !c.Wanted && c.Name != "" {
		details = append(details, "no config names it any more")
	}
	out.Detail = strings.Join(details, ", ")
	return out
}
