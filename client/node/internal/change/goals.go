package change

import (
	"context"
	"fmt"
	"io"
	"path"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/blob"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

var emptyDigest = blob.Of(nil).GetDigest()

// adopt turns a wish into a goal, and records the path's original if that is not yet done.
func (t *tree) adopt(ctx context.Context, w wish) error {
	final, err := t.resolve(w.name, w.info.Kind == host.Directory)
	if err != nil {
		return err
	}
	shared := w.info.Kind == host.File && w.contents == nil && len(w.appends) == 0
	original, known := t.old.Paths[final]
	if !known || original.Shared && !shared {
		now, err := t.capture(ctx, final, !shared)
		if err != nil {
			return err
		}
		// Until now a shared file's contents were the machine's, even if Lockstep made the file.
		switch {
		case !known, now.Kind != host.File, original.Kind == host.Absent && now.Digest != emptyDigest:
			original.Entry = now
		case original.Kind == host.File:
			original.Digest = now.Digest
		}
	}
	other, taken := t.goals[final]
	if w.unmask {
		if masked, err := t.masked(final, original); err != nil || !masked || taken {
			return err
		}
	}
	want := Entry{Info: w.info}
	switch {
	case shared && original.Kind != host.File && original.Kind != host.Absent:
		return fmt.Errorf("%s is a %s, and the config gives no contents for the file that would replace it", w.name, original.Kind)
	case w.info.Kind == host.File && (!shared || known && !original.Shared):
		// A file that becomes shared first gets its original contents back.
		if want.Digest, err = t.compose(ctx, w, original); err != nil {
			return err
		}
	}
	if want.UID, want.User, err = t.owner(ctx, w.user, false); err == nil {
		want.GID, want.Group, err = t.owner(ctx, w.group, true)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", w.name, err)
	}
	if original.Kind == want.Kind {
		want.Info = keeping(w.keep, want.Info, original.Info)
	}
	if taken && other.Entry != want {
		return fmt.Errorf("%s and %s are the same path on this machine, and the config wants them to differ", other.name, w.name)
	}
	if original.Name, original.Shared, original.Want = w.name, shared, new(want); shared {
		original.Digest, original.Want.Digest = "", ""
	}
	t.goals[final], t.Ledger.Paths[final] = goal{want, w.name, true}, original
	return nil
}

func keeping(keep *pb.Keep, want, original host.Info) host.Info {
	if keep.GetMode() {
		want.Mode = original.Mode
	}
	if keep.GetUser() {
		want.UID = original.UID
	}
	if keep.GetGroup() {
		want.GID = original.GID
	}
	return want
}

// masked says whether a unit's path is a mask that the machine had of its own.
func (t *tree) masked(final string, original OriginalPath) (bool, error) {
	now, err := t.Files.Stat(final)
	return original.Target == devNull || now.Target == devNull && original.Kind == host.Absent, err
}

// compose returns the digest of a file's whole contents. Appending starts from the original, and so adds nothing twice.
func (t *tree) compose(ctx context.Context, w wish, original OriginalPath) (string, error) {
	var parts []string
	switch {
	case w.contents != nil:
		parts = append(parts, w.contents.GetDigest())
	case original.Kind == host.File:
		parts = append(parts, original.Digest)
	case original.Kind != host.Absent:
		return "", fmt.Errorf("%s is a %s, so it cannot be appended to; name the real file in the config", w.name, original.Kind)
	}
	for _, b := range w.appends {
		parts = append(parts, b.GetDigest())
	}
	if len(parts) == 1 {
		return parts[0], nil
	}
	return t.Blobs.Put(func(out io.Writer) error {
		for _, part := range parts {
			if err := t.Blobs.Copy(ctx, out, part); err != nil {
				return err
			}
		}
		return nil
	})
}

// owner returns an id, or the name if the id is not known yet.
func (t *tree) owner(ctx context.Context, o *pb.Owner, group bool) (uint32, string, error) {
	if o.GetName() == "" {
		return o.GetId(), "", nil
	}
	id, known, err := t.id(ctx, host.Account{Group: group, Name: o.GetName()})
	if !known {
		return 0, o.GetName(), err
	}
	return id, "", err
}

// giveBack sets the goal for a path that the target no longer names.
func (t *tree) giveBack(ctx context.Context, final string, original OriginalPath) error {
	if theirs, err := t.repurposed(final, original); err != nil || theirs {
		return err
	}
	if original.Shared {
		// The contents are the machine's: one that it deleted stays deleted, and one that it has written to stays.
		now, err := t.observe(ctx, final, original.Kind == host.Absent)
		if err != nil || now.Kind != host.File || original.Kind == host.Absent && now.Digest != emptyDigest {
			return err
		}
	}
	if original.Digest != "" && !t.Blobs.Has(ctx, original.Digest) {
		return fmt.Errorf("%s cannot be given back, because the copy of its original (/var/lib/lockstep/blobs/%s) is lost; "+
			"put that back, or keep the path in a config", final, original.Digest)
	}
	t.goals[final] = goal{Entry: original.Entry, name: original.Name}
	return nil
}

// makeRoom sets goals for the directories above a path that will exist.
func (t *tree) makeRoom(final string) error {
	if t.goals[final].Kind == host.Absent {
		return nil
	}
	for dir := path.Dir(final); dir != "/"; dir = path.Dir(dir) {
		g, planned := t.goals[dir]
		now, err := t.Files.Stat(dir)
		switch {
		case err != nil:
			return err
		case planned && g.Kind == host.Directory, !planned && now.Kind == host.Directory:
			continue
		case planned && (g.wanted || g.Kind != host.Absent), !planned && now.Kind != host.Absent:
			return fmt.Errorf("%s cannot be written, because %s is not a directory; move that away, or change the config", final, dir)
		}
		// The machine had nothing here. If the directory was only ever a container, its mode is not Lockstep's concern.
		if g.Entry = plainDirectory; now.Kind == host.Directory && g.name == "" {
			g.Info = now
		}
		t.goals[dir], t.Ledger.Paths[dir] = g, OriginalPath{}
	}
	return nil
}
