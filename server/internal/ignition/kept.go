package ignition

import (
	"path"
	"slices"

	"github.com/coreos/ignition/v2/config/util"
	"github.com/coreos/ignition/v2/config/v3_5/types"
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/firstboot"
	"github.com/lockstep-fleet/lockstep/internal/service"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func mountsOf(cfg types.Config) (mounts firstboot.Mounts) {
	for _, fs := range cfg.Storage.Filesystems {
		if util.NotEmpty(fs.Path) {
			mounts = append(mounts, firstboot.Mount{Path: *fs.Path, Wiped: util.IsTrue(fs.WipeFilesystem)})
		}
	}
	return mounts
}

// sparingKeptData returns a copy of a spec without what Ignition could do on a kept filesystem only by deleting what it
// finds there. The daemon does that part after it has joined, and keeps what it replaces.
//
// Symbolic links stay, as Ignition accepts one that is in place already. They could not wait for the daemon either: by
// then, a service may have made a directory at the link's path.
func sparingKeptData(spec *pb.MachineSpec, mounts firstboot.Mounts) *pb.MachineSpec {
	spec = proto.CloneOf(spec)
	spec.Files = slices.DeleteFunc(spec.Files, func(f *pb.File) bool {
		// The daemon cannot write its own binary before it runs.
		return f.GetContents() != nil && mounts.Keeps(f.GetPath()) && f.GetPath() != service.Executable
	})
	// A hard link is on the filesystem of its target, which may be one of those files.
	spec.Links = slices.DeleteFunc(spec.Links, func(l *pb.Link) bool { return l.GetHard() && mounts.Keeps(l.GetPath()) })
	// Ignition deletes a removed user's home, and only the image knows where that is. No home is in /boot, which
	// Butane mounts for GRUB's users. A group cannot go before its user.
	mayHoldHomes := func(m firstboot.Mount) bool { return !m.Wiped && m.Path != "/boot" }
	if slices.ContainsFunc(mounts, mayHoldHomes) && slices.ContainsFunc(spec.Users, (*pb.User).GetAbsent) {
		spec.Users = slices.DeleteFunc(spec.Users, (*pb.User).GetAbsent)
		spec.Groups = slices.DeleteFunc(spec.Groups, (*pb.Group).GetAbsent)
	}
	return spec
}

// without drops the links whose paths are left to the daemon, and the hard links to any such path.
func without(links []*pb.Link, gone map[string]bool) []*pb.Link {
	for before := -1; before != len(links); {
		before = len(links)
		links = slices.DeleteFunc(links, func(l *pb.Link) bool {
			target := path.Clean(l.GetTarget())
			if !path.IsAbs(target) {
				target = path.Join(path.Dir(l.GetPath()), target)
			}
			gone[l.GetPath()] = gone[l.GetPath()] || l.GetHard() && gone[target]
			return gone[l.GetPath()]
		})
	}
	return links
}
