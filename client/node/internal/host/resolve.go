package host

import (
	"errors"
	"fmt"
	"path"
	"strings"
)

const maxLinks = 40

// ErrUntrusted is the kind of error that Resolve returns for a link that it does not follow.
var ErrUntrusted = errors.New("is not followed")

// Resolve returns the final path for a name, in the tree that stat describes. It follows a link only inside the root, and only
// if root alone could have placed it. The last component is followed only if asked. With ErrUntrusted, the path that it
// returns still has the link in it.
func Resolve(name string, followLast bool, stat func(string) (Info, error)) (string, error) {
	at, rest := "/", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(at, rest[0])
		rest = rest[1:]
		if next == at || next == path.Dir(at) || len(rest) == 0 && !followLast {
			at = next
			continue
		}
		info, err := stat(next)
		if err != nil {
			return "", err
		}
		if info.Kind != Symlink {
			at = next
			continue
		}
		if open, err := OpenToOthers(next, stat); err != nil {
			return "", err
		} else if open != "" {
			return path.Join(next, path.Join("/", path.Join(rest...))), fmt.Errorf(
				"%s: the link %s %w, because someone other than root can change %s; name the real path in the config", name, next, ErrUntrusted, open)
		}
		if links++; links > maxLinks {
			return "", fmt.Errorf("%s: the links on the way to it form a loop", name)
		}
		if path.IsAbs(info.Target) {
			at = "/"
		}
		rest = append(strings.Split(info.Target, "/"), rest...)
	}
	return at, nil
}

// OpenToOthers returns the path, or the nearest directory above it, that someone other than root can change. If there is
// none, it returns "".
func OpenToOthers(p string, stat func(string) (Info, error)) (string, error) {
	for ; p != "/"; p = path.Dir(p) {
		if info, err := stat(p); err != nil || !info.RootsAlone() {
			return p, err
		}
	}
	return "", nil
}
