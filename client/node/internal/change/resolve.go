package change

import (
	"fmt"
	"path"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

const maxLinks = 40

// reserved are the trees that no config may write to, whatever links lead there.
var reserved = []string{"/dev", "/proc", "/sys", "/var/lib/lockstep"}

// resolve returns the final path for a name, as the tree will be after the update. It follows a link only inside the
// root, and only if root alone could have placed it. The last component is followed only if asked.
func (t *tree) resolve(name string, followLast bool) (string, error) {
	at, rest := "/", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(at, rest[0])
		if rest = rest[1:]; next == at || next == path.Dir(at) || len(rest) == 0 && !followLast {
			at = next
			continue
		}
		info, err := t.future(next)
		switch {
		case err != nil:
			return "", err
		case info.Kind == host.Symlink:
			if links++; links > maxLinks {
				return "", fmt.Errorf("%s: the links on the way to it form a loop", name)
			}
			if err := t.trust(next); err != nil {
				return "", fmt.Errorf("%s: %w; name the real path in the config", name, err)
			}
			if path.IsAbs(info.Target) {
				at = "/"
			}
			rest = append(strings.Split(info.Target, "/"), rest...)
		case info.Kind != host.Directory && info.Kind != host.Absent && len(rest) > 0:
			if _, managed := t.old.Paths[next]; managed && !t.goals[next].wanted {
				return "", fmt.Errorf("%s cannot be written, because %s goes back to being the file that it first was; "+
					"list it under storage.directories to keep it a directory", name, next)
			}
			return "", fmt.Errorf("%s cannot be written, because %s is a file; move that away, or change the config", name, next)
		default:
			at = next
		}
	}
	for _, tree := range reserved {
		if at == "/" || at == tree || strings.HasPrefix(at, tree+"/") || strings.HasPrefix(path.Base(at), host.ScratchPrefix) {
			return "", fmt.Errorf("%s leads to %s, which a config may not change", name, at)
		}
	}
	return at, nil
}

// trust refuses a link unless it and every directory above it can be changed by root alone.
func (t *tree) trust(link string) error {
	for p := link; p != "/"; p = path.Dir(p) {
		info, err := t.future(p)
		if err != nil {
			return err
		}
		if info.UID != 0 || info.Mode&0o002 != 0 || info.Mode&0o020 != 0 && info.GID != 0 {
			return fmt.Errorf("the link %s is not followed, because someone other than root can change %s", link, p)
		}
	}
	return nil
}

// future says what a path will hold after the update, as far as is known yet.
func (t *tree) future(p string) (host.Info, error) {
	if g, ok := t.goals[p]; ok {
		return g.Info, nil
	}
	if original, ok := t.old.Paths[p]; ok {
		if theirs, err := t.repurposed(p, original); err != nil || !theirs {
			return original.Info, err
		}
	}
	return t.Files.Stat(p)
}

// repurposed says whether someone has put something else, such as a link to a larger disk, in place of a directory that
// Lockstep made only to hold things. That is theirs.
func (t *tree) repurposed(p string, original OriginalPath) (bool, error) {
	if original.Name != "" {
		return false, nil
	}
	now, err := t.Files.Stat(p)
	return now.Kind != host.Absent && now.Kind != host.Directory, err
}
