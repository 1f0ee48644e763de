package firstboot

import (
	"path"
	"strings"
)

// Mount is a filesystem that Ignition mounts before it writes.
type Mount struct {
	Path string
	// Wiped means that Ignition makes the filesystem anew. Otherwise it reuses one that it finds, with its contents.
	Wiped bool
}

// Mounts says where Ignition may be told to overwrite. With that setting it deletes whatever is at a path, a whole
// directory too, where the daemon would refuse. Without it, Ignition fails if anything else is at the path.
type Mounts []Mount

// Keeps reports whether a path is on, or above, a filesystem that may hold data from before the installation.
func (m Mounts) Keeps(p string) bool {
	return m.keeps(p, path.Clean) || m.keeps(p, onOSTree)
}

// OverwritesLink reports whether a link replaces what is at its path. In /etc that is the image's file or link, as with
// /etc/localtime. Elsewhere a link often moves a directory of data, which may be on a filesystem that only the
// machine's own config mounts.
func (m Mounts) OverwritesLink(p string) bool { return within(p, "/etc") && !m.Keeps(p) }

func (m Mounts) keeps(p string, resolve func(string) string) bool {
	kept, deepest := false, ""
	for _, mount := range m {
		switch dir := resolve(mount.Path); {
		case !mount.Wiped && within(dir, resolve(p)):
			return true
		case within(resolve(p), dir) && len(dir) > len(deepest):
			kept, deepest = !mount.Wiped, dir
		}
	}
	return kept
}

// ostreeLinks are the directories that are links into /var on an ostree system.
var ostreeLinks = map[string]string{
	"/home": "/var/home", "/mnt": "/var/mnt", "/opt": "/var/opt", "/root": "/var/roothome", "/srv": "/var/srv",
	"/usr/local": "/var/usrlocal",
}

func onOSTree(p string) string {
	for link, target := range ostreeLinks {
		if within(p, link) {
			return target + strings.TrimPrefix(p, link)
		}
	}
	return p
}

func within(p, dir string) bool { return strings.HasPrefix(p+"/", strings.TrimSuffix(dir, "/")+"/") }
