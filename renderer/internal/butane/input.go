package butane

import (
	"io/fs"
	"path"
	"strings"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer/internal/content"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// entryCost is what a tree's entry or a line of a key file counts for besides its bytes. It bounds how many of them a
// short document can ask for.
const entryCost = 1 << 10

// input reads local paths, and keeps what a document expands to within the limits.
type input struct {
	local Local
	store *content.Store
	// budget is a copy of the store's count. Contents go on it alone, as the store counts them when they are decoded.
	budget content.Store
	spent  int
	// full is set, and nothing more is read, once the limit of the input is passed.
	full bool
}

func newInput(local Local, store *content.Store) input {
	return input{local: local, store: store, budget: *store}
}

// admit reports whether contents of a size may go into the result.
func (in *input) admit(size int, at manifest.Value) bool {
	if !in.charge(size, at) {
		// The store will not get to see them, and many refusals must add up to the limit too.
		_ = in.store.Charge(size)
		return false
	}
	in.spent += size
	return true
}

// admitOverhead is admit for what the store does not count by itself.
func (in *input) admitOverhead(size int, at manifest.Value) bool {
	// The budget is never behind the store, so it gives the same answer.
	_ = in.store.Charge(size)
	return in.charge(size, at)
}

func (in *input) charge(size int, at manifest.Value) bool {
	if in.full {
		return false
	}
	err := in.budget.Charge(size)
	if err != nil {
		at.Errorf("%v", err)
		in.full = in.budget.Charge(0) != nil
	}
	return err == nil
}

// forfeit has the store count contents that will never be decoded, so that they too add up over many documents.
func (in *input) forfeit() { _ = in.store.Charge(in.spent) }

// open returns the clean form of a local path, and what is there.
func (in *input) open(name string, tree bool, at manifest.Value) (string, []*lockstepv1.LocalFile, bool) {
	clean := path.Clean(name)
	switch {
	case !in.charge(0, at):
	case name == "":
		at.Errorf("the local path is missing; write one that is relative to this file's folder, or to --files-dir")
	case ignition.HasControl(name):
		at.Errorf("the local path has a control character, such as a line break; write a path here, not the contents")
	case path.IsAbs(name):
		at.Errorf("the local path %s is absolute; write it relative to this file's folder, or to --files-dir", manifest.Quote(name))
	case !fs.ValidPath(clean):
		at.Errorf("the local path %s leaves the folder; move what it names inside, or pass --files-dir with a folder "+
			"that holds it, and write the path from there", manifest.Quote(name))
	case in.local == nil:
		at.Errorf("there is no folder to find the local path %s in; pass --files-dir", manifest.Quote(name))
	default:
		entries, err := in.local(clean, tree)
		switch {
		case err != nil:
			at.Errorf("cannot read the local path %s: %v", manifest.Quote(name), err)
		case len(entries) == 0:
			at.Errorf("there is nothing at the local path %s; correct it, or pass --files-dir", manifest.Quote(name))
		default:
			return clean, entries, true
		}
	}
	return "", nil, false
}

// file returns the bytes of a local file, which the caller must have admitted before it copies them.
func (in *input) file(name string, at manifest.Value) ([]byte, bool) {
	_, entries, ok := in.open(name, false, at)
	if !ok {
		return nil, false
	}
	if entry := entries[0]; entry == nil || entry.GetFolder() || entry.GetLink() != "" {
		at.Errorf("the local path %s is not a file; name a file, or copy a folder with storage.trees", manifest.Quote(name))
		return nil, false
	}
	return entries[0].GetData(), true
}

// below returns the path of a tree's entry within the tree.
func below(root, entry string) (string, bool) {
	switch {
	case !fs.ValidPath(entry):
		return "", false
	case entry == root:
		return ".", true
	case root == ".":
		return entry, true
	}
	return strings.CutPrefix(entry, root+"/")
}
