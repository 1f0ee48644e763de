//go:build realhost

package realhost

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// A fact is one attribute of a path or an account, such as the mode of /x/a or the shell of "user ann".
type fact struct{ of, attribute string }

// snapshot has the facts of one root. Owners and primary groups are names.
type snapshot map[fact]string

// accountFiles are compared by their fields, since the order of their lines means nothing. No name means no comparison: that
// field is the account's name, or the day on which the test ran.
var accountFiles = map[string]struct {
	kind   string
	fields []string
}{
	"/etc/passwd":  {"user", []string{"", "passwd password", "id", "primary group", "gecos", "home", "shell"}},
	"/etc/shadow":  {"user", []string{"", "password", "", "min age", "max age", "warning", "inactivity", "expiry"}},
	"/etc/subuid":  {"user", []string{"", "first subuid", "subuids"}},
	"/etc/subgid":  {"user", []string{"", "first subgid", "subgids"}},
	"/etc/group":   {"group", []string{"", "group password", "id", "members"}},
	"/etc/gshadow": {"group", []string{"", "password", "administrators", "shadow members"}},
}

// bookkeeping is what Ignition, Lockstep and shadow-utils keep for themselves.
var bookkeeping = regexp.MustCompile(`^(/etc/\.ignition-result\.json|/var/lib/lockstep(/.*)?|` +
	`/etc/(passwd|group|g?shadow|sub[ug]id)-|/var/log/(last|fail)log)$`)

// layers are an overlay's directories, from the top. Reading them needs no mount, and follows no link out of the root.
type layers []string

// find returns the file in the topmost layer that has a path, or nil if the path is absent.
func (l layers) find(path string) (file string, info fs.FileInfo) {
	if parent := filepath.Dir(path); parent != "/" {
		if _, info := l.find(parent); info == nil || !info.IsDir() {
			return "", nil
		}
	}
	for _, layer := range l {
		info, err := os.Lstat(layer + path)
		if err != nil {
			continue
		}
		if info.Mode()&fs.ModeCharDevice != 0 { // This is how an overlay marks a deletion.
			break
		}
		return layer + path, info
	}
	return "", nil
}

// snapshots describes some roots, given their upper layers. Each has every path that was written in any of them.
func (o *oracle) snapshots(t *testing.T, uppers ...string) (all []snapshot) {
	written := map[string]bool{}
	for _, upper := range uppers {
		rig.Must(t, filepath.WalkDir(upper, func(file string, _ fs.DirEntry, err error) error {
			if path := strings.TrimPrefix(file, upper); path != "" && !bookkeeping.MatchString(path) {
				written[path] = true
			}
			return err
		}))
	}
	for _, upper := range uppers {
		root, s := layers{upper, filepath.Join(o.dir, "base"), image(t, debian+"/root")}, snapshot{}
		s.addAccounts(root)
		s.addPaths(t, root, slices.Sorted(maps.Keys(written)))
		all = append(all, s)
	}
	return all
}

func (s snapshot) addAccounts(root layers) {
	for path, format := range accountFiles {
		file, _ := root.find(path)
		for line := range strings.Lines(rig.Read(file)) {
			values := strings.Split(strings.TrimSuffix(line, "\n"), ":")
			for i, field := range format.fields {
				if strings.HasSuffix(field, "members") {
					values[i] = strings.Join(slices.Sorted(strings.SplitSeq(values[i], ",")), ",")
				}
				if field != "" {
					s[fact{format.kind + " " + values[0], field}] = values[i]
				}
			}
		}
	}
	for f, id := range s {
		if f.attribute == "primary group" {
			s[f] = s.name("group", id)
		}
	}
}

// name returns that of the user or group with an id, or else the id.
func (s snapshot) name(kind, id string) string {
	var names []string
	for f, value := range s {
		if name, ok := strings.CutPrefix(f.of, kind+" "); ok && f.attribute == "id" && value == id {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return cmp.Or(strings.Join(names, " and "), id)
}

func (s snapshot) addPaths(t *testing.T, root layers, paths []string) {
	names := map[uint64][]string{}
	for _, path := range paths {
		file, info := root.find(path)
		if info == nil {
			continue
		}
		stat := info.Sys().(*syscall.Stat_t)
		s[fact{path, "mode"}] = fmt.Sprintf("%04o", stat.Mode&0o7777)
		s[fact{path, "user"}] = s.name("user", fmt.Sprint(stat.Uid))
		s[fact{path, "group"}] = s.name("group", fmt.Sprint(stat.Gid))
		switch info.Mode().Type() {
		case fs.ModeDir:
			s[fact{path, "kind"}] = "directory"
		case fs.ModeSymlink:
			target, err := os.Readlink(file)
			rig.Must(t, err)
			s[fact{path, "kind"}], s[fact{path, "target"}] = "link", target
		case 0:
			s[fact{path, "kind"}] = "file"
			if _, byFields := accountFiles[path]; !byFields {
				s[fact{path, "contents"}] = rig.Read(file)
			}
			if strings.HasPrefix(file, root[0]) {
				names[stat.Ino] = append(names[stat.Ino], path)
			}
		default:
			s[fact{path, "kind"}] = info.Mode().Type().String()
		}
	}
	for _, linked := range names {
		for _, path := range linked {
			if len(linked) > 1 {
				s[fact{path, "hard links"}] = strings.Join(linked, " ")
			}
		}
	}
}
