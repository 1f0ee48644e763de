package resource

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// home is a managed user's, and what the update's accounts will do to it before any path is written.
type home struct {
	dir string // final
	// owner has the user's ids after the update, and former those before it.
	owner, former host.Owner
	// mode is set if the home is yet to be made, and skeleton if it is filled too. With keys, it gets a .ssh.
	mode           uint32
	skeleton, keys bool
}

// planHome notes the home of a user who will exist. Defaults are zero unless the user is new.
func (p *planner) planHome(ctx context.Context, user host.Account, want host.Settings, defaults host.Defaults) error {
	now, err := p.Machine.Accounts.Find(ctx, user)
	if err != nil {
		return err
	}
	h := home{former: host.Owner{UID: now.ID, GID: now.GID}, keys: want[host.Keys] != ""}
	if h.owner.UID, err = p.id(ctx, user); err != nil {
		return err
	}
	if h.owner.GID = now.GID; want[host.PrimaryGroup] != "" {
		if h.owner.GID, err = p.id(ctx, host.Account{Group: true, Name: want[host.PrimaryGroup]}); err != nil {
			return err
		}
	}
	name := cmp.Or(want[host.Home], defaults.Home, now.Home)
	if h.dir, err = host.Resolve(name, true, p.Files.Stat); err != nil || h.dir == "/" {
		return nil // The host makes no home there.
	}
	info, err := p.Files.Stat(h.dir)
	switch fresh := now.Name == ""; {
	case err != nil:
		return err
	case info.Kind != host.Absent && fresh:
		if h.former = h.owner; strconv.Itoa(int(info.UID)) == defaults.ID { // The user left it, and gets it back.
			h.former.UID = info.UID
		}
	case info.Kind != host.Absent:
	case fresh && want[host.NoCreateHome] == "":
		h.mode, h.skeleton = defaults.HomeMode, true
	case h.keys:
		h.mode = 0o700
	}
	for dir := path.Dir(h.dir); h.mode != 0 && dir != "/"; dir = path.Dir(dir) {
		if info, err := p.Files.Stat(dir); err != nil || info.Kind != host.Absent && info.Kind != host.Directory {
			return cmp.Or(err, fmt.Errorf("its home %s cannot be made, because %s is a %s", name, dir, info.Kind))
		}
	}
	p.homes = append(p.homes, h)
	return nil
}

// made returns what the accounts will put at a path that is not there yet, and the file in the skeleton that it is a copy of.
func (v *View) made(final string) (info host.Info, from string, err error) {
	for _, h := range v.homes {
		if rest, below := strings.CutPrefix(final, h.dir+"/"); below && h.skeleton {
			from = path.Join(host.Skeleton, rest)
			info, err = v.Files.Stat(from)
		}
		switch {
		case final == h.dir && h.mode != 0:
			return host.Info{Kind: host.Directory, Mode: h.mode, Owner: h.owner}, "", nil
		case err != nil || info.Kind != host.Absent:
			info.Owner = h.owner
			return info, from, err
		case final == h.dir+"/.ssh" && h.keys:
			return host.Info{Kind: host.Directory, Mode: 0o700, Owner: h.owner}, "", nil
		}
	}
	return host.Info{}, "", nil
}

func (v *View) captureMade(ctx context.Context, final string) (Entry, error) {
	info, from, err := v.made(final)
	if err != nil || info.Kind != host.File {
		return Entry{Info: info}, err
	}
	e, err := v.Capture(ctx, from, true)
	return Entry{Info: info, Digest: e.Digest}, err
}

// renumbers says whether a path is in the home of a user who gets another id, and whose files there follow.
func (v *View) renumbers(final string) bool {
	for _, h := range v.homes {
		if host.Within(final, h.dir) && h.mode == 0 && h.former != h.owner && h.former.UID != 0 {
			return true
		}
	}
	return false
}

// renumbered returns the owner that something at a path has once that has happened.
func (v *View) renumbered(final string, info host.Info) host.Owner {
	for _, h := range v.homes {
		if host.Within(final, h.dir) && h.mode == 0 && info.UID == h.former.UID && info.UID != 0 {
			if info.UID = h.owner.UID; info.GID == h.former.GID {
				info.GID = h.owner.GID
			}
			break
		}
	}
	return info.Owner
}

// homeOf returns the home of the user who will have an id. For root, and for an id that is no one's, it is zero.
func (p *planner) homeOf(ctx context.Context, uid uint32) (home, error) {
	if uid == 0 {
		return home{}, nil
	}
	for _, h := range p.homes {
		if h.owner.UID == uid {
			return h, nil
		}
	}
	user, err := p.Machine.Accounts.Holder(ctx, false, strconv.Itoa(int(uid)))
	if _, managed := p.accounts[host.Account{Name: user.Name}]; err != nil || user.Name == "" || managed {
		return home{}, err
	}
	h := home{owner: host.Owner{UID: uid, GID: user.GID}}
	h.former = h.owner
	if dir, _ := p.follow(user.Home); dir != "/" {
		h.dir = dir
		p.homes = append(p.homes, h)
	}
	return h, nil
}
