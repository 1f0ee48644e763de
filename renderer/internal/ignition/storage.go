package ignition

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/coreos/ignition/v2/config/util"
	"github.com/coreos/ignition/v2/config/v3_5/types"

	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// Linux's NAME_MAX, and its PATH_MAX without the final NUL.
const (
	maxName = 255
	maxPath = 4095
)

const stateDirectory = "/var/lib/lockstep"

var reserved = []string{"/proc", "/sys", "/dev", stateDirectory}

func (r Reader) storage(storage *types.Storage, v manifest.Value) {
	for i := range storage.Files {
		file, at := &storage.Files[i], v.Get("files").Index(i)
		r.node(File, &file.Node, at)
		checkMode(file.Mode, at.Get("mode"))
		r.fileContents(&file.Contents, file.Path, at.Get("contents"))
		for j := range file.Append {
			r.fileContents(&file.Append[j], file.Path, at.Get("append").Index(j))
		}
	}
	for i := range storage.Directories {
		directory, at := &storage.Directories[i], v.Get("directories").Index(i)
		r.node(Directory, &directory.Node, at)
		checkMode(directory.Mode, at.Get("mode"))
	}
	for i := range storage.Links {
		link, at := &storage.Links[i], v.Get("links").Index(i)
		r.node(Link, &link.Node, at)
		if link.Target != nil && (HasControl(*link.Target) || len(*link.Target) > maxPath) {
			at.Get("target").Errorf("the target has a control character or over %d bytes; write a plain path", maxPath)
		} else if target, hard := HardTarget(*link); hard && reservedBy(target) != "" {
			at.Get("target").Errorf("a hard link may not lead into %s; choose another target", reservedBy(target))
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
	checkPath(kind, n.Path, at.Get("path"))
	unsetEmpty(&n.User.Name, &n.Group.Name)
	checkID(n.User.ID, at.Get("user", "id"))
	checkID(n.Group.ID, at.Get("group", "id"))
	checkAccountName(n.User.Name, at.Get("user", "name"))
	checkAccountName(n.Group.Name, at.Get("group", "name"))
}

func checkPath(kind Kind, p string, at manifest.Value) {
	tooLong := func(name string) bool { return len(name) > maxName }
	switch clean := path.Clean(p); {
	case p == "":
		at.Errorf("the %s has no path; write an absolute one", kind)
	case HasControl(p):
		at.Errorf("the path has a control character, such as a line break; remove it")
	case len(p) > maxPath || slices.ContainsFunc(strings.Split(p, "/"), tooLong):
		at.Errorf("the path is longer than Linux allows; keep it to %d bytes, and each name to %d", maxPath, maxName)
	case !path.IsAbs(p):
		at.Errorf(`the path %s is not absolute; start it with "/"`, manifest.Quote(p))
	case clean == "/":
		at.Errorf(`"/" itself cannot be managed; name a path below it`)
	case reservedBy(clean) != "":
		at.Errorf("%s is in %s, which no config may write to; %s", manifest.Quote(p), reservedBy(clean), instead(clean))
	case clean != p:
		at.Errorf("the path %s is not in its simplest form; write %s", manifest.Quote(p), manifest.Quote(clean))
	case kind != Directory && strings.HasPrefix(stateDirectory, p+"/"):
		at.Errorf("a %s at %s would cut off %s; choose another path", kind, manifest.Quote(p), stateDirectory)
	}
}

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

// octalInDecimal are the usual modes that are still below 0777, and not usual, when their leading zero is forgotten.
var octalInDecimal = []int{400, 440, 444, 500}

func checkMode(mode *int, at manifest.Value) {
	if mode == nil {
		return
	}
	m := *mode
	decimal := !strings.HasPrefix(at.Text(), "0")
	meant, err := strconv.ParseUint(strconv.Itoa(m), 8, 32)
	looksOctal := decimal && err == nil && meant <= 0o777
	switch {
	case looksOctal && (m > 0o777 || slices.Contains(octalInDecimal, m)):
		at.Refusef(m > 0o777, "mode %d looks like octal written as decimal: it really grants %s; for %s write 0%d in YAML, or %d in JSON",
			m, describeMode(m), permissions(int(meant)), m, meant)
	case m < 0 || m > 0o7777:
		at.Errorf("mode %d is out of range; write one from 0 to 0777, which is 511 in JSON", m)
	case m > 0o777:
		at.Errorf("mode %s has set-uid, set-gid or sticky bits, which Ignition 3.5 cannot carry; "+
			"write a mode up to 0777, and set those bits with a line in /etc/tmpfiles.d", describeMode(m))
	case isOdd(m):
		fix := "a leading zero means octal, and no leading zero decimal"
		if digits, _ := strconv.Atoi(strconv.FormatInt(int64(m), 8)); !decimal && digits <= 0o777 && !isOdd(digits) {
			fix = fmt.Sprintf("for %s write %04o or %d", permissions(digits), digits, digits)
		}
		at.Warnf("the mode is unusual: it grants %s; %s", describeMode(m), fix)
	}
}

// isOdd reports whether a mode gives others what it denies the owner, or lets them write what they cannot read.
func isOdd(mode int) bool {
	owner, group, other := mode>>6&7, mode>>3&7, mode&7
	return (group|other)&^owner != 0 || group&6 == 2 || other&6 == 2
}

func describeMode(mode int) string { return fmt.Sprintf("0%03o (%s)", mode, permissions(mode)) }

// permissions spells a mode as ls does.
func permissions(mode int) string {
	letters := []byte(fs.FileMode(mode & 0o777).String()[1:])
	for i, special := range []string{"sS", "sS", "tT"} {
		switch execute := &letters[3*i+2]; {
		case mode&(0o4000>>i) == 0:
		case *execute == 'x':
			*execute = special[0]
		default:
			*execute = special[1]
		}
	}
	return string(letters)
}
