package forecast

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// shape is what a path is to be. The values are shown as they are.
type shape string

const (
	file      shape = "file"
	directory shape = "directory"
	symlink   shape = "symbolic link"
	hardlink  shape = "hard link"
	// absent is for an empty drop-in.
	absent shape = "absent"
	// unmasked asks only that the path is not a link to /dev/null.
	unmasked shape = "not masked"
)

// machines is the value of an attribute that a config leaves to the machine.
const machines = "as on the machine"

// wish is what a spec says of one path, whichever section says it. The zero value is that of a path that it does not name.
type wish struct {
	entry
	shape                     shape
	mode, user, group, target string
	// private means that not everyone may read the file, or enter the directory.
	private  bool
	contents *pb.Blob
	appends  []*pb.Blob
}

// parts are the contents that the config gives, in order.
func (w wish) parts() []*pb.Blob {
	if w.contents == nil {
		return w.appends
	}
	return slices.Concat([]*pb.Blob{w.contents}, w.appends)
}

func wishes(spec *pb.MachineSpec) map[string]wish {
	all := map[string]wish{}
	for _, u := range spec.GetUnits() {
		path, of := disruption.UnitDir+"/"+u.GetName(), entry{"unit", u.GetName()}
		switch {
		case u.GetMask():
			all[path] = wish{entry: of, shape: symlink, target: "/dev/null", user: root, group: root}
		case u.GetContents() != nil:
			all[path] = unitFile(of, u.GetContents())
		case u.Mask != nil:
			all[path] = wish{entry: of, shape: unmasked}
		}
		for _, d := range u.GetDropins() {
			if of := (entry{"dropin", u.GetName() + "/" + d.GetName()}); d.GetContents().GetSize() > 0 {
				all[path+".d/"+d.GetName()] = unitFile(of, d.GetContents())
			} else if d.GetContents() != nil {
				all[path+".d/"+d.GetName()] = wish{entry: of, shape: absent}
			}
		}
	}
	for _, f := range spec.GetFiles() {
		w := wish{entry: entry{"file", f.GetPath()}, shape: file, contents: f.GetContents(), appends: f.GetAppends()}
		w.mode, w.user, w.group = attributes(f.GetMode(), f.GetUser(), f.GetGroup(), f.GetKeep())
		w.private = f.GetMode()&0o004 == 0
		all[f.GetPath()] = w
	}
	for _, d := range spec.GetDirectories() {
		w := wish{entry: entry{"directory", d.GetPath()}, shape: directory, private: d.GetMode()&0o001 == 0}
		w.mode, w.user, w.group = attributes(d.GetMode(), d.GetUser(), d.GetGroup(), d.GetKeep())
		all[d.GetPath()] = w
	}
	for _, l := range spec.GetLinks() {
		w := wish{entry: entry{"link", l.GetPath()}, shape: hardlink, target: l.GetTarget()}
		if !l.GetHard() {
			w.shape, w.user, w.group = symlink, owner(l.GetUser()), owner(l.GetGroup())
		}
		all[l.GetPath()] = w
	}
	return all
}

func unitFile(of entry, contents *pb.Blob) wish {
	return wish{entry: of, shape: file, mode: "0644", user: root, group: root, contents: contents}
}

func attributes(bits uint32, u, g *pb.Owner, keep *pb.Keep) (mode, user, group string) {
	unless := func(kept bool, value string) string {
		if kept {
			return machines
		}
		return value
	}
	return unless(keep.GetMode(), fmt.Sprintf("%04o", bits)), unless(keep.GetUser(), owner(u)), unless(keep.GetGroup(), owner(g))
}

const root = "root"

func owner(o *pb.Owner) string {
	if o.GetId() == 0 {
		return cmp.Or(o.GetName(), root)
	}
	return cmp.Or(o.GetName(), strconv.FormatUint(uint64(o.GetId()), 10))
}

// ErrNoPath means that a spec does not name a path.
var ErrNoPath = errors.New("is not in the config")

// File returns the blobs that make up a path's contents, and whether they only follow the machine's own. Its errors read on
// from the path.
func File(spec *pb.MachineSpec, path string) (parts []*pb.Blob, appended bool, err error) {
	switch w := wishes(spec)[path]; {
	case w.shape == "" || w.shape == absent || w.shape == unmasked:
		return nil, false, ErrNoPath
	case w.shape == directory:
		return nil, false, errors.New("is a directory")
	case w.shape != file:
		return nil, false, fmt.Errorf("is a %s to %s", w.shape, w.target)
	case len(w.parts()) == 0:
		return nil, false, errors.New("keeps the contents that each machine has")
	case !local(w.parts()):
		return nil, false, fmt.Errorf("is not on the server, as nodes download it from %s", text.RemoteURL(remotes(w.parts())[0].GetUrl()))
	default:
		return w.parts(), w.contents == nil, nil
	}
}
