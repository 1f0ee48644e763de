package accounts

import (
	"context"
	"io"
	"os"
	"path"
	"strconv"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/accounts/passwd"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
)

// prepareHome notes what finishHome must do for a user who is about to be added with an id, and closes the homes that
// deleted users left under that id. A home that is already there is taken over only if this same user left it.
func (a accounts) prepareHome(r *record, id, home string, create bool) error {
	records, err := readRecords(a.state)
	if err != nil {
		return err
	}
	for _, other := range records {
		if !other.Group && other.Name != r.Name && other.ID == id && other.Home != "" && other.Home != home {
			if err := a.closeHome(other); err != nil {
				return err
			}
		}
	}
	if r.Home != home {
		r.Home, r.ClosedMode = "", 0
	} else if uid, err := passwd.ParseID(r.ID); err == nil && r.ID != id && r.Former == nil {
		r.Former = &host.Owner{UID: uid}
	}
	_, info, err := a.statHome(home)
	r.FillingHome = r.FillingHome || create && info.Kind == host.Absent
	return err
}

func (a accounts) statHome(home string) (final string, info host.Info, err error) {
	if final, err = a.resolve(home); err != nil || final == "/" {
		return final, host.Info{Kind: host.Special}, err
	}
	info, err = a.files.Stat(final)
	return final, info, err
}

func (a accounts) closeHome(r *record) error {
	home, info, err := a.statHome(r.Home)
	if err != nil || info.Kind != host.Directory || idText(info.UID) != r.ID || info.UID == 0 {
		return err
	}
	if r.ClosedMode == 0 {
		r.ClosedMode = info.Mode
	}
	if err := r.save(); err != nil {
		return err
	}
	if err := a.setDirectory(home, host.Info{Mode: 0o700, Owner: info.Owner}); err != nil {
		return err
	}
	return a.setDirectory(home, host.Info{Mode: 0o700})
}

// finishHome does what the record says is still owed to a user's home.
func (a accounts) finishHome(ctx context.Context, r *record) error {
	if !r.FillingHome && r.Former == nil && r.Home == "" {
		return nil
	}
	_, u, err := findUser(ctx, r.Account)
	if err != nil {
		return err
	}
	home, info, err := a.statHome(u.home)
	switch {
	case err != nil:
	case r.FillingHome:
		err = a.fillHome(ctx, home, u.Owner)
	case info.Kind == host.Directory && r.ClosedMode != 0:
		info = host.Info{Kind: host.Directory, Mode: r.ClosedMode, Owner: u.Owner}
		err = a.setDirectory(home, info)
	}
	// As for usermod, a home that is someone else's, such as /var, is not the user's to take along.
	if err == nil && r.Former != nil && info.Kind == host.Directory && (info.UID == u.UID || info.UID == r.Former.UID) {
		err = a.handOver(ctx, home, *r.Former, u.Owner)
	}
	if err != nil {
		return err
	}
	r.FillingHome, r.Former, r.Home, r.ClosedMode = false, nil, "", 0
	return r.save()
}

// handOver gives a user's new ids to what has the former ones, and never takes anything from root.
func (a accounts) handOver(ctx context.Context, home string, former, owner host.Owner) error {
	// chown goes by path, so no one else may be able to swap a directory above the home.
	if safe, err := a.rootsAlone(path.Dir(home)); err != nil || !safe || former.UID == 0 {
		return err
	}
	uid := "+" + idText(owner.UID)
	changes := [][2]string{{"+" + idText(former.UID), uid}}
	if former.GID != 0 && former.GID != owner.GID {
		changes = append(changes, [2]string{uid + ":+" + idText(former.GID), ":+" + idText(owner.GID)})
	}
	for _, c := range changes {
		_, err := tool.Run(ctx, "chown", "--recursive", "--no-dereference", "-P", "--from="+c[0], "--", c[1], home)
		// Status 1 means that some file kept its owner. usermod fails an update for that, but it must not hold the rollback.
		if err != nil && !exitedWith(err, 1) {
			return err
		}
	}
	return nil
}

// fillHome makes a home from the skeleton. It is root's until it is whole.
func (a accounts) fillHome(ctx context.Context, home string, owner host.Owner) error {
	defs, err := loginDefs()
	if err != nil {
		return err
	}
	var made []string
	for _, dir := range prefixes(home) {
		info, err := a.files.Stat(dir)
		if mode := uint32(0o755); err == nil && info.Kind == host.Absent {
			if dir == home {
				mode = 0o700
			}
			made, err = append(made, dir), a.makeDirectory(dir, host.Info{Mode: mode})
		} else if err == nil && dir == home && info.UID != 0 {
			return nil // It was finished, and the user may have been at work in it since.
		}
		if err != nil {
			return err
		}
	}
	copied, err := a.copyTree(host.Skeleton, home, owner)
	if err != nil {
		return err
	}
	if err := tool.Relabel(ctx, append(append(made, home), copied...)...); err != nil {
		return err
	}
	return a.setDirectory(home, host.Info{Mode: homeMode(defs), Owner: owner})
}

func homeMode(defs map[string]string) uint32 {
	if mode, err := strconv.ParseUint(defs["HOME_MODE"], 8, 12); err == nil {
		return uint32(mode)
	}
	if umask, err := strconv.ParseUint(defs["UMASK"], 8, 9); err == nil {
		return 0o777 &^ uint32(umask)
	}
	return 0o700
}

func (a accounts) copyTree(from, to string, owner host.Owner) (copied []string, err error) {
	if from, err = a.resolve(from); err != nil {
		return nil, err
	}
	names, err := a.files.List(from)
	if err != nil {
		return nil, err
	}
	a.files.Tidy(path.Join(to, "*"))
	for _, name := range names {
		source, target := path.Join(from, name), path.Join(to, name)
		info, err := a.files.Stat(source)
		var below []string
		switch info.Owner = owner; info.Kind {
		case host.Directory:
			if err = a.makeDirectory(target, info); err == nil {
				below, err = a.copyTree(source, target, owner)
			}
		case host.Symlink:
			err = a.files.Symlink(target, info)
		case host.File:
			err = a.files.Write(target, info, func(w io.Writer) error {
				data, err := os.ReadFile(source)
				if err == nil {
					_, err = w.Write(data)
				}
				return err
			})
		}
		if err != nil {
			return nil, err
		}
		copied = append(append(copied, target), below...)
	}
	return copied, nil
}
