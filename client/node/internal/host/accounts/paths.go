package accounts

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// prefixes lists the directories on the way to a path, from the top and without "/", and then the path.
func prefixes(p string) []string {
	if p == "/" {
		return nil
	}
	return append(prefixes(path.Dir(p)), p)
}

// resolve follows the links in a path that root alone could have placed. Any other stays in the result, where it stops
// every operation of host.Files.
func (a accounts) resolve(name string) (string, error) {
	final, err := host.Resolve(name, true, a.files.Stat)
	if errors.Is(err, host.ErrUntrusted) {
		err = nil
	}
	return final, err
}

// rootsAlone says whether only root can change a path and the directories above it.
func (a accounts) rootsAlone(p string) (bool, error) {
	open, err := host.OpenToOthers(p, a.files.Stat)
	return open == "" && err == nil, err
}

func (a accounts) openDirectory(p string) (*os.File, error) {
	if p == "/" {
		return os.Open(a.files.Root)
	}
	dir, err := a.files.Open(p)
	if err != nil {
		return nil, err
	}
	if info, err := dir.Stat(); err != nil || !info.IsDir() {
		return nil, errors.Join(&fs.PathError{Op: "open", Path: p, Err: unix.ENOTDIR}, dir.Close())
	}
	return dir, nil
}

// setDirectory sets a mode and an owner. Unlike host.Files it refuses a file, which a user could have swapped in.
func (a accounts) setDirectory(p string, info host.Info) error {
	dir, err := a.openDirectory(p)
	if err != nil {
		return err
	}
	return errors.Join(attribute(dir, info), dir.Close())
}

func attribute(dir *os.File, info host.Info) error {
	if err := unix.Fchmod(int(dir.Fd()), info.Mode); err != nil {
		return &fs.PathError{Op: "chmod", Path: dir.Name(), Err: err}
	}
	return errors.Join(dir.Chown(int(info.UID), int(info.GID)), dir.Sync())
}

// makeDirectory makes a directory if nothing is there. It appears with its mode and owner, so that a kill leaves none
// that looks like root's own.
func (a accounts) makeDirectory(p string, info host.Info) error {
	if now, err := a.files.Stat(p); err != nil || now.Kind != host.Absent {
		return err
	}
	parent, err := a.openDirectory(path.Dir(p))
	if err != nil {
		return err
	}
	defer func() { _ = parent.Close() }()
	fd, scratch := int(parent.Fd()), host.ScratchPrefix+rand.Text()
	names, _ := parent.Readdirnames(-1) // It is only to tidy.
	for _, name := range names {
		if strings.HasPrefix(name, host.ScratchPrefix) {
			_ = unix.Unlinkat(fd, name, unix.AT_REMOVEDIR)
		}
	}
	if err := unix.Mkdirat(fd, scratch, 0o700); err != nil {
		return &fs.PathError{Op: "make directory", Path: p, Err: err}
	}
	dir, err := a.openDirectory(path.Join(path.Dir(p), scratch))
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	if inside, _ := dir.Readdirnames(1); len(inside) > 0 {
		return fmt.Errorf("%s was swapped for another directory while it was being made", p)
	}
	if err := attribute(dir, info); err != nil {
		return err
	}
	if err := unix.Renameat(fd, scratch, fd, path.Base(p)); err != nil {
		return &fs.PathError{Op: "make directory", Path: p, Err: err}
	}
	return parent.Sync()
}
