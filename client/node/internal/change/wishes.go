package change

import (
	"cmp"
	"slices"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const devNull = "/dev/null"

// wish is what a spec says of one path, whichever section says it.
type wish struct {
	name        string
	info        host.Info
	user, group *pb.Owner
	contents    *pb.Blob
	appends     []*pb.Blob
	keep        *pb.Keep
	// unmask asks only that the path is not a link to /dev/null.
	unmask bool
}

// wishes lists them by path, and so parents first.
func wishes(spec *pb.MachineSpec) []wish {
	var all []wish
	for _, f := range spec.GetFiles() {
		all = append(all, wish{
			name: f.GetPath(), info: host.Info{Kind: host.File, Mode: f.GetMode()}, user: f.GetUser(), group: f.GetGroup(),
			contents: f.GetContents(), appends: f.GetAppends(), keep: f.GetKeep(),
		})
	}
	for _, d := range spec.GetDirectories() {
		all = append(all, wish{
			name: d.GetPath(), info: host.Info{Kind: host.Directory, Mode: d.GetMode()}, user: d.GetUser(), group: d.GetGroup(), keep: d.GetKeep(),
		})
	}
	for _, l := range spec.GetLinks() {
		w := wish{name: l.GetPath(), info: host.Info{Kind: hardlink, Target: l.GetTarget()}}
		if !l.GetHard() {
			w.info.Kind, w.user, w.group = host.Symlink, l.GetUser(), l.GetGroup()
		}
		all = append(all, w)
	}
	unitFile := host.Info{Kind: host.File, Mode: 0o644}
	for _, u := range spec.GetUnits() {
		name := disruption.UnitDir + "/" + u.GetName()
		switch {
		case u.GetMask():
			all = append(all, wish{name: name, info: host.Info{Kind: host.Symlink, Target: devNull}})
		case u.GetContents() != nil:
			all = append(all, wish{name: name, info: unitFile, contents: u.GetContents()})
		case u.Mask != nil:
			all = append(all, wish{name: name, unmask: true})
		}
		for _, d := range u.GetDropins() {
			if path := name + ".d/" + d.GetName(); d.GetContents().GetSize() > 0 {
				all = append(all, wish{name: path, info: unitFile, contents: d.GetContents()})
			} else if d.GetContents() != nil {
				all = append(all, wish{name: path})
			}
		}
	}
	// The sort is stable, so a file at a unit's path comes before the wish to unmask that unit.
	slices.SortStableFunc(all, func(a, b wish) int { return cmp.Compare(a.name, b.name) })
	return all
}
