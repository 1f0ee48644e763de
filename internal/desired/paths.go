package desired

import (
	"path"
	"slices"

	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// DevNull is where the link points that masks a unit.
const DevNull = "/dev/null"

// Shape is what a path is to be. The values are shown to people as they are.
type Shape string

// The shapes.
const (
	File      Shape = "file"
	Directory Shape = "directory"
	Symlink   Shape = "symbolic link"
	Hardlink  Shape = "hard link"
	// Absent is what `absent: true` and an empty drop-in ask for.
	Absent Shape = "absent"
	// Unmasked asks only that the path is not a link to DevNull.
	Unmasked Shape = "not masked"
)

// Key names an entry of a config, as its origin does: "file" and its path, or "dropin" and "app.service/a.conf".
type Key struct{ Kind, Name string }

// Path is what a spec says of one path. The zero value is that of a path which it does not name.
type Path struct {
	// From is the entry that asks for it.
	From        Key
	Shape       Shape
	Mode        uint32
	User, Group *pb.Owner
	// Keep names the attributes that an existing file or directory keeps.
	Keep *pb.Keep
	// Target is a link's, as the config spells it.
	Target string
	// Contents is nil if a file keeps the machine's own, which Appends then follow.
	Contents *pb.Blob
	Appends  []*pb.Blob
	// Rule is nil if only the disruption policy says what follows a change.
	Rule *pb.Rule
}

// Parts returns the contents that the config gives, in order.
func (p Path) Parts() []*pb.Blob {
	if p.Contents == nil {
		return p.Appends
	}
	return slices.Concat([]*pb.Blob{p.Contents}, p.Appends)
}

// Shared says whether the config sets only a file's mode and owner, and leaves all of its contents to the machine.
func (p Path) Shared() bool { return p.Shape == File && len(p.Parts()) == 0 }

// FollowsLink says whether a symbolic link at the path is followed, and not replaced.
func (p Path) FollowsLink() bool { return p.Shape == Directory && p.Keep != nil }

// Linked returns the path that a link at a path points to.
func Linked(link, target string) string {
	if path.IsAbs(target) {
		return path.Clean(target)
	}
	return path.Join(path.Dir(link), target)
}

// paths takes the units first, so that a file at a unit's path stands in place of the wish to unmask that unit.
func paths(spec *pb.MachineSpec) map[string]Path {
	all := map[string]Path{}
	for _, unit := range spec.GetUnits() {
		addUnit(all, unit)
	}
	for _, f := range spec.GetFiles() {
		all[f.GetPath()] = Path{
			From: Key{"file", f.GetPath()}, Shape: File, Contents: f.GetContents(), Appends: f.GetAppends(),
			Mode: f.GetMode(), User: f.GetUser(), Group: f.GetGroup(), Keep: f.GetKeep(), Rule: f.GetRule(),
		}
	}
	for _, d := range spec.GetDirectories() {
		all[d.GetPath()] = Path{
			From: Key{"directory", d.GetPath()}, Shape: Directory,
			Mode: d.GetMode(), User: d.GetUser(), Group: d.GetGroup(), Keep: d.GetKeep(), Rule: d.GetRule(),
		}
	}
	for _, l := range spec.GetLinks() {
		link := Path{From: Key{"link", l.GetPath()}, Shape: Hardlink, Target: l.GetTarget(), Rule: l.GetRule()}
		if !l.GetHard() {
			link.Shape, link.User, link.Group = Symlink, l.GetUser(), l.GetGroup()
		}
		all[l.GetPath()] = link
	}
	for _, a := range spec.GetAbsentPaths() {
		all[a.GetPath()] = Path{From: Key{"absent", a.GetPath()}, Shape: Absent, Rule: a.GetRule()}
	}
	return all
}

func addUnit(all map[string]Path, unit *pb.Unit) {
	file, from := disruption.UnitDir+"/"+unit.GetName(), Key{"unit", unit.GetName()}
	switch {
	case unit.GetMask():
		all[file] = Path{From: from, Shape: Symlink, Target: DevNull, Rule: unit.GetRule()}
	case unit.GetContents() != nil:
		all[file] = Path{From: from, Shape: File, Mode: 0o644, Contents: unit.GetContents(), Rule: unit.GetRule()}
	case unit.Mask != nil:
		all[file] = Path{From: from, Shape: Unmasked, Rule: unit.GetRule()}
	}
	for _, d := range unit.GetDropins() {
		dropin, from := file+".d/"+d.GetName(), Key{"dropin", unit.GetName() + "/" + d.GetName()}
		if d.GetContents().GetSize() > 0 {
			all[dropin] = Path{From: from, Shape: File, Mode: 0o644, Contents: d.GetContents(), Rule: d.GetRule()}
		} else if d.GetContents() != nil {
			all[dropin] = Path{From: from, Shape: Absent, Rule: d.GetRule()}
		}
	}
}
