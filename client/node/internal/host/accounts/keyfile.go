package accounts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
	"github.com/lockstep-fleet/lockstep/internal/sshkey"
)

// maxKeyFile keeps a user from filling the daemon's memory.
const maxKeyFile = sshkey.MaxFile

// keyFile is a place as it is on the disk.
type keyFile struct {
	// path and home have root's links resolved.
	path, home string
	info       host.Info
	text       string
	// missing are the directories that must be made, and loose is what StrictModes refuses but Lockstep can mend.
	missing, loose []string
	// planted is something in one of the user's own directories that is in the way.
	planted string
	// unreachable says why the file cannot be touched, and refused why sshd would not use it.
	unreachable, refused error
}

// examine walks down to a place. What a user has put on the way is noted and is no error, or that would stop the very
// update that revokes the user's key.
func (a accounts) examine(u user, at place) (f keyFile, err error) {
	if f.home, err = a.resolve(at.Home); err != nil {
		return f, err
	}
	if f.path, err = a.resolve(at.Path); err != nil {
		return f, err
	}
	inTheirs := false
	for _, p := range prefixes(f.path) {
		info, err := a.files.Stat(p)
		if err != nil {
			return f, err
		}
		theirs := info.UID == u.UID && (u.UID != 0 || host.Within(p, f.home))
		aboveHome := host.Within(f.path, f.home) && !host.Within(p, f.home) // StrictModes stops at the home.
		var unreachable, refused error
		switch {
		case info.Kind == host.Absent && p != f.path:
			f.missing = append(f.missing, p)
		case info.Kind == host.Absent:
		case info.Kind == host.Symlink:
			unreachable = fmt.Errorf("the link %s is not followed, because someone other than root could have placed it", p)
		case p == f.path && info.Kind == host.File:
			text, err := a.files.Keys().Read(f.path, host.AllLines, func() (_ string, err error) {
				unreachable, err = a.readKeyFile(u, &f)
				return f.text, err
			})
			if err != nil {
				return f, err
			} else if unreachable == nil {
				f.text = text
			}
		case p == f.path || info.Kind != host.Directory:
			unreachable = fmt.Errorf("%s is in the way, as a %s", p, info.Kind)
		case theirs && !aboveHome && (info.Mode&0o022 != 0 || info.Mode&0o100 == 0):
			f.loose = append(f.loose, p)
		case theirs || aboveHome:
		case info.UID != 0 || info.Mode&0o022 != 0:
			refused = fmt.Errorf("StrictModes refuses %s, because someone other than the user and root can change it", p)
		case info.Mode&0o011 == 0 && u.UID != 0:
			refused = fmt.Errorf("the user cannot enter %s", p)
		}
		switch {
		case inTheirs && cmp.Or(unreachable, refused) != nil:
			f.planted = p
			return f, nil
		case unreachable != nil:
			f.unreachable = unreachable
			return f, nil
		}
		f.refused, inTheirs = cmp.Or(f.refused, refused), theirs
	}
	return f, nil
}

// readKeyFile reads only what the user could read too, unless root alone could have put it there. A count of links would
// not do: a hard link to a secret is its only name once the secret has been replaced.
func (a accounts) readKeyFile(u user, f *keyFile) (unreachable, err error) {
	trusted, err := a.rootsAlone(path.Dir(f.path))
	if err != nil {
		return nil, err
	}
	file, err := a.files.Open(f.path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	var st unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &st); err != nil {
		return nil, err
	}
	own, public := st.Uid == u.UID, st.Uid == 0 && st.Mode&0o004 != 0
	if !trusted && !own && (!public || st.Nlink > 1) {
		return fmt.Errorf("%s is not read, because it may be a hard link to someone else's file", f.path), nil
	}
	data, err := io.ReadAll(io.LimitReader(file, maxKeyFile+1))
	if len(data) > maxKeyFile {
		return fmt.Errorf("%s is larger than %d MiB", f.path, maxKeyFile>>20), nil
	}
	f.text, f.info = string(data), host.Info{Kind: host.File, Mode: st.Mode & 0o777, Owner: host.Owner{UID: st.Uid, GID: st.Gid}}
	byGroup := st.Uid == 0 && st.Gid == u.GID && st.Mode&0o040 != 0
	if mode := f.info.Mode; !own && !public && !byGroup {
		f.info, f.loose = host.Info{}, append(f.loose, f.path)
	} else if f.info.Mode = mode&^0o022 | 0o400; f.info.Mode != mode {
		f.loose = append(f.loose, f.path)
	}
	return nil, err
}

// clearWay moves what was planted to where sshd does not read it.
func (a accounts) clearWay(f keyFile, at place) error {
	// Set aside, it would still be in a directory of which sshd reads every file.
	if f.planted == f.path && at.whole() {
		if err := a.files.Remove(f.planted); !errors.Is(err, host.ErrNotEmpty) {
			return err
		}
	}
	return a.files.SetAside(f.planted)
}

// writeKeyFile gives an examined file its text. Inside the home what is made is the user's. Elsewhere it is root's, since
// keys are kept there so that users cannot change them.
func (a accounts) writeKeyFile(ctx context.Context, u user, f keyFile, text string) error {
	a.files.Tidy(f.path)
	if text == "" {
		return a.files.RemoveKeys(f.path)
	}
	fresh := func(p string, private, public uint32) host.Info {
		if host.Within(p, f.home) {
			return host.Info{Mode: private, Owner: u.Owner}
		}
		return host.Info{Mode: public}
	}
	for _, dir := range f.missing {
		if err := a.makeDirectory(dir, fresh(dir, 0o700, 0o755)); err != nil {
			return err
		}
	}
	for _, p := range f.loose {
		if p != f.path {
			if err := a.tighten(p, u); err != nil {
				return err
			}
		}
	}
	if text != f.text || len(f.loose) > 0 {
		info := cmp.Or(f.info, fresh(f.path, 0o600, 0o644))
		if err := a.files.WriteKeys(f.path, info, text); err != nil {
			return err
		}
	}
	// Not only what this run made, since one that was killed may have made the rest.
	return tool.Relabel(ctx, slices.DeleteFunc(prefixes(f.path), func(p string) bool {
		return !host.Within(p, f.home) && !host.Within(p, path.Dir(f.path)) && !slices.Contains(f.missing, p)
	})...)
}

// tighten takes from others the right to write to one of the user's directories.
func (a accounts) tighten(p string, u user) error {
	dir, err := a.openDirectory(p)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	var st unix.Stat_t
	if err := unix.Fstat(int(dir.Fd()), &st); err != nil || st.Uid != u.UID {
		return cmp.Or(err, fmt.Errorf("%s changed hands while its mode was being set", p))
	}
	return attribute(dir, host.Info{Mode: st.Mode&0o7755 | 0o100, Owner: host.Owner{UID: st.Uid, GID: st.Gid}})
}

// readOnly says so if the file system that would hold the file cannot be written.
func (f keyFile) readOnly() error {
	first := cmp.Or(f.planted, append(f.missing, f.path)[0])
	if dir := path.Dir(first); errors.Is(unix.Access(dir, unix.W_OK), unix.EROFS) {
		return fmt.Errorf("%s is read-only", dir)
	}
	return nil
}
