package firstboot

import (
	"path"
	"regexp"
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

// OverwritesLink reports whether a link replaces what is at its path. A link often stands in for a directory, so it
// does only where no image has one.
func (m Mounts) OverwritesLink(p string) bool { return neverADirectory.MatchString(p) && !m.Keeps(p) }

// LeavesLink reports whether a link that is meant to replace something is left to the daemon, which can tell a file from a
// directory. Outside /etc a link cannot wait: by then, a service may have made a directory at its path.
func LeavesLink(p string) bool { return within(p, "/etc") && !neverADirectory.MatchString(p) }

var neverADirectory = regexp.MustCompile(`^/etc/(fstab|hostname|hosts|issue|localtime|motd|os-release|resolv\.conf|alternatives/[^/]+|` +
	`systemd/.+\.(automount|link|mount|netdev|network|path|service|slice|socket|swap|target|timer))$`)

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
