package ignition

import (
	"path"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/util"
	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// Linux's NAME_MAX, and its PATH_MAX without the final NUL.
const (
	maxName = 255
	maxPath = 4095
	// maxLevels bounds the work of holding each path against the folders above it.
	maxLevels = 64
)

const stateDirectory = "/var/lib/lockstep"

var reserved = []string{"/proc", "/sys", "/dev", stateDirectory}

func (r Reader) storage(storage *types.Storage, v manifest.Value) {
	for i := range storage.Files {
		file, at := &storage.Files[i], v.Get("files").Index(i)
		r.node(File, &file.Node, at)
		file.Mode = r.mode(file.Mode, at.Get("mode"))
		r.fileContents(&file.Contents, file.Path, at.Get("contents"))
		for j := range file.Append {
			r.fileContents(&file.Append[j], file.Path, at.Get("append").Index(j))
		}
		r.markFile(file, at)
	}
	for i := range storage.Directories {
		directory, at := &storage.Directories[i], v.Get("directories").Index(i)
		r.node(Directory, &directory.Node, at)
		directory.Mode = r.mode(directory.Mode, at.Get("mode"))
	}
	for i := range storage.Links {
		link, at := &storage.Links[i], v.Get("links").Index(i)
		r.node(Link, &link.Node, at)
		if link.Target != nil && (HasControl(*link.Target) || len(*link.Target) > maxPath) {
			at.Get("target").Errorf("the target has a control character or over %d bytes; write a plain path", maxPath)
		} else if target, hard := HardTarget(*link); hard && reservedBy(target) != "" {
			at.Get("target").Errorf("a hard link may not lead into %s; choose another target", reservedBy(target))
		} else if link.Target != nil {
			manifest.CheckLiteralPath(at.Get("target"), *link.Target)
		}
	}
}

// HardTarget is the absolute path that a hard link shares its file with.
func HardTarget(link types.Link) (target string, hard bool) {
	switch {
	case !util.IsTrue(link.Hard) || link.Target == nil:
		return "", false
	case path.IsAbs(*link.Target):
		return path.Clean(*link.Target), true
	}
	return path.Join(path.Dir(link.Path), *link.Target), true
}

func (r Reader) node(kind Kind, n *types.Node, at manifest.Value) {
	r.note(kind, n.Path, at.Get("path"))
	CheckPath(kind, n.Path, at.Get("path"))
	unsetEmpty(&n.User.Name, &n.Group.Name)
	checkID(n.User.ID, at.Get("user", "id"))
	checkID(n.Group.ID, at.Get("group", "id"))
	checkAccountName(n.User.Name, at.Get("user", "name"))
	checkAccountName(n.Group.Name, at.Get("group", "name"))
}

// CheckPath refuses a path that an entry of the kind may not have.
func CheckPath(kind Kind, p string, at manifest.Value) {
	tooLong := func(name string) bool { return len(name) > maxName }
	switch clean := path.Clean(p); {
	case p == "" && kind == Absent:
		at.Errorf("the entry does not say which path is absent; write an absolute one")
	case p == "":
		at.Errorf("the %s has no path; write an absolute one", kind)
	case HasControl(p):
		at.Errorf("the path has a control character, such as a line break; remove it")
	case len(p) > maxPath || slices.ContainsFunc(strings.Split(p, "/"), tooLong):
		at.Errorf("the path is longer than Linux allows; keep it to %d bytes, and each name to %d", maxPath, maxName)
	case strings.Count(p, "/") > maxLevels:
		at.Errorf("the path is deeper than the limit of %d levels; choose a shorter one", maxLevels)
	case !path.IsAbs(p):
		at.Errorf(`the path %s is not absolute; start it with "/"`, manifest.Quote(p))
	case clean == "/":
		at.Errorf(`"/" itself cannot be managed; name a path below it`)
	case reservedBy(clean) != "":
		at.Errorf("%s is in %s, which no config may write to; %s", manifest.Quote(p), reservedBy(clean), instead(clean))
	case clean != p:
		at.Errorf("the path %s is not in its simplest form; write %s", manifest.Quote(p), manifest.Quote(clean))
	case kind == Absent && strings.HasPrefix(stateDirectory, p+"/"):
		at.Errorf("%s holds %s, so it cannot be absent; name what is below it", manifest.Quote(p), stateDirectory)
	case kind == Absent && slices.Contains(neededForLogins, p):
		at.Errorf("no one could log in without %s, so it cannot be absent; remove this entry", manifest.Quote(p))
	case kind == Absent && strings.ContainsAny(p, "*?"):
		at.Warnf("the path is no pattern, so only a file of this very name is absent; give each path an entry of its own")
	case kind != Directory && strings.HasPrefix(stateDirectory, p+"/"):
		at.Errorf("a %s at %s would cut off %s; choose another path", kind, manifest.Quote(p), stateDirectory)
	default:
		manifest.CheckLiteralPath(at, p)
	}
}

var neededForLogins = []string{"/etc", "/etc/passwd", "/etc/group", "/etc/shadow", "/etc/gshadow", "/etc/nsswitch.conf", "/etc/pam.d"}

func reservedBy(p string) string {
	for _, directory := range reserved {
		if p == directory || strings.HasPrefix(p, directory+"/") {
			return directory
		}
	}
	return ""
}

func instead(p string) string {
	if reservedBy(p) == stateDirectory {
		return "choose a path outside the node's own state"
	}
	return "set it through a file in /etc/sysctl.d, /etc/tmpfiles.d or /etc/udev/rules.d"
}
