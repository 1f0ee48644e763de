package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/accounts/passwd"
)

const (
	passwdFile  = passwd.Users
	groupFile   = passwd.Groups
	shadowFile  = passwd.Shadow
	gshadowFile = passwd.GroupShadow
	// keysFile, under a user's home, is where Ignition and MCO keep theirs.
	keysFile = ".ssh/authorized_keys.d/ignition"
	locked   = "!"
	homeMode = 0o700
)

type accounts struct{ sandbox }

func freeID(t *passwd.Table, system bool, avoid ...string) string {
	id := 1000
	if system {
		id = 200
	}
	for t.Find(passwd.ID, strconv.Itoa(id)) != nil || slices.Contains(avoid, strconv.Itoa(id)) {
		id++
	}
	return strconv.Itoa(id)
}

type database map[string]*passwd.Table

func (a accounts) load() (database, error) {
	db := database{}
	for _, file := range []string{passwdFile, groupFile, shadowFile, gshadowFile} {
		text, err := a.read(file)
		if err != nil {
			return nil, err
		}
		db[file] = passwd.Parse(file, text)
	}
	return db, nil
}

func (a accounts) save(db database) error {
	for _, file := range []string{gshadowFile, shadowFile, groupFile, passwdFile} {
		old, err := a.read(file)
		if text := db[file].String(); err == nil && text != old {
			err = a.write(file, text)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (db database) tables(account host.Account) (public, secret *passwd.Table) {
	if account.Group {
		return db[groupFile], db[gshadowFile]
	}
	return db[passwdFile], db[shadowFile]
}

func (a accounts) search(group bool, column int, value string) (host.Identity, error) {
	db, err := a.load()
	if err != nil {
		return host.Identity{}, err
	}
	public, _ := db.tables(host.Account{Group: group})
	return passwd.Identify(public.Find(column, value))
}

func (a accounts) Find(_ context.Context, account host.Account) (host.Identity, error) {
	return a.search(account.Group, passwd.Name, account.Name)
}

func (a accounts) Holder(_ context.Context, group bool, id string) (host.Identity, error) {
	return a.search(group, passwd.ID, id)
}

func (a accounts) Defaults(_ context.Context, account host.Account, system bool, preferred string, avoid []string) (host.Defaults, error) {
	db, err := a.load()
	if err != nil {
		return host.Defaults{}, err
	}
	public, _ := db.tables(account)
	if preferred == "" || public.Find(passwd.ID, preferred) != nil || slices.Contains(avoid, preferred) {
		preferred = freeID(public, system, avoid...)
	}
	return host.Defaults{ID: preferred, Home: "/home/" + account.Name, HomeMode: homeMode}, nil
}

// final follows root's links on the way to a path under a home, as a real host does.
func (a accounts) final(home string, below ...string) string {
	name := path.Join("/", home, path.Join(below...))
	if final, err := host.Resolve(name, true, a.files.Stat); err == nil {
		return final
	}
	return name // Every operation stops at the link.
}

// Admit refuses nothing: every account of a sandbox is in its own files, and it has no sshd to ask.
func (a accounts) Admit(ctx context.Context, p host.Proposal) (string, error) {
	user, err := a.Find(ctx, p.Account)
	if err != nil || !p.HasKeys {
		return "", err
	}
	return a.final(cmp.Or(p.Settings[host.Home], user.Home), keysFile), nil
}

// PlaceKeys has nothing to move, since a sandbox has one place for keys.
func (accounts) PlaceKeys(context.Context) error { return nil }

func (a accounts) Get(_ context.Context, account host.Account) (host.Settings, error) {
	db, err := a.load()
	if err != nil {
		return nil, err
	}
	public, secret := db.tables(account)
	row := public.Find(passwd.Name, account.Name)
	if row == nil {
		return nil, nil
	}
	settings := host.Settings{host.ID: row[passwd.ID]}
	if hash := secret.Find(passwd.Name, account.Name); hash != nil {
		settings[host.PasswordHash] = hash[passwd.Hash]
	}
	if account.Group {
		settings[host.Members] = row[passwd.Members]
		return settings, nil
	}
	settings[host.Gecos], settings[host.Home], settings[host.Shell] = row[passwd.Gecos], row[passwd.Home], row[passwd.Shell]
	for _, group := range db[groupFile].Rows {
		if group[passwd.ID] == row[passwd.GID] {
			settings[host.PrimaryGroup] = group[passwd.Name]
		}
		if slices.Contains(passwd.MembersOf(group), account.Name) {
			settings[host.Member(group[passwd.Name])] = host.Yes
		}
	}
	keys, err := a.readKeys(a.final(row[passwd.Home], keysFile))
	settings[host.Keys] = strings.TrimSuffix(keys, "\n")
	return settings, errors.Join(err, a.getExclusive(account.Name, row[passwd.Home], settings))
}

func (a accounts) Set(_ context.Context, account host.Account, settings host.Settings) error {
	db, err := a.load()
	if err != nil {
		return err
	}
	public, secret := db.tables(account)
	fresh := public.Find(passwd.Name, account.Name) == nil
	row := public.Ensure(account.Name)
	was := slices.Clone(row)
	row[passwd.Hash], row[passwd.ID] = "x", cmp.Or(settings[host.ID], row[passwd.ID], freeID(public, settings[host.SystemAccount] != ""))
	if hash, given := settings[host.PasswordHash]; given {
		secret.Ensure(account.Name)[passwd.Hash] = cmp.Or(hash, locked)
	}
	if account.Group {
		if fresh {
			row[passwd.Members] = settings[host.Members]
		}
		for _, user := range db[passwdFile].Rows {
			if !fresh && user[passwd.GID] == was[passwd.ID] {
				user[passwd.GID] = row[passwd.ID]
			}
		}
		return a.save(db)
	}
	if err := db.setUser(row, settings, fresh); err != nil {
		return err
	}
	if err := a.setHome(was, row, settings, fresh); err != nil {
		return err
	}
	if exclusive, given := settings[host.Exclusive]; given {
		if err := a.setExclusive(account.Name, row[passwd.Home], exclusive != ""); err != nil {
			return err
		}
	}
	return a.save(db)
}

// setHome runs before the new row is saved, so after a kill the old one still says where the keys were.
func (a accounts) setHome(was, row []string, settings host.Settings, fresh bool) error {
	home, oldHome := a.final(row[passwd.Home]), a.final(was[passwd.Home])
	owner, err := passwd.OwnerOf(row)
	if err != nil {
		return err
	}
	keys, given := settings[host.Keys]
	if fresh {
		oldHome = home
	} else if !given && (home != oldHome || row[passwd.ID] != was[passwd.ID] || row[passwd.GID] != was[passwd.GID]) {
		keys, err = a.readKeys(path.Join(oldHome, keysFile))
		keys, given = strings.TrimSuffix(keys, "\n"), keys != ""
	}
	if err == nil && fresh && settings[host.NoCreateHome] == "" {
		err = a.makeHome(home, owner)
	}
	if oldOwner, _ := passwd.OwnerOf(was); err == nil && !fresh && oldOwner != owner {
		var info host.Info
		if info, err = a.files.Stat(home); info.Kind == host.Directory && info.UID == oldOwner.UID {
			err = a.files.SetAttributes(home, host.Info{Mode: info.Mode, Owner: owner}, 0)
		}
	}
	if err == nil && given {
		err = a.setKeys(home, owner, keys)
	}
	if err == nil && home != oldHome {
		err = a.setKeys(oldHome, owner, "")
	}
	return err
}

func (db database) setUser(row []string, settings host.Settings, fresh bool) error {
	name, groups := row[passwd.Name], db[groupFile]
	for setting, column := range map[host.Setting]int{host.Gecos: passwd.Gecos, host.Home: passwd.Home, host.Shell: passwd.Shell} {
		if value, given := settings[setting]; given || fresh {
			row[column] = cmp.Or(value, map[int]string{passwd.Home: "/home/" + name, passwd.Shell: "/bin/bash"}[column])
		}
	}
	if primary, given := settings[host.PrimaryGroup]; given || fresh {
		if primary == "" && settings[host.NoUserGroup] != "" {
			primary = "users"
		}
		group := groups.Ensure(cmp.Or(primary, name))
		group[passwd.Hash], group[passwd.ID] = "x", cmp.Or(group[passwd.ID], freeID(groups, settings[host.SystemAccount] != ""))
		row[passwd.GID] = group[passwd.ID]
	}
	for setting, value := range settings {
		groupName, ok := setting.Membership()
		if group := groups.Find(passwd.Name, groupName); ok && group != nil {
			setMember(group, name, value != "")
		} else if ok && value != "" {
			return fmt.Errorf("there is no group %s", groupName)
		}
	}
	return nil
}

func setMember(group []string, user string, member bool) {
	members := slices.DeleteFunc(passwd.MembersOf(group), func(m string) bool { return m == user })
	if member {
		members = append(members, user)
	}
	group[passwd.Members] = strings.Join(members, ",")
}

func (a accounts) makeHome(home string, owner host.Owner) error {
	if info, err := a.files.Stat(home); err != nil || info.Kind != host.Absent {
		return err
	}
	if err := a.mkdirAll(path.Dir(home)); err != nil {
		return err
	}
	return a.files.Mkdir(home, host.Info{Mode: homeMode, Owner: owner})
}

func (a accounts) setKeys(home string, owner host.Owner, keys string) error {
	file := path.Join(home, keysFile)
	if keys == "" {
		a.files.Tidy(file)
		return a.files.RemoveKeys(file)
	}
	if err := a.makeHome(home, owner); err != nil {
		return err
	}
	for _, dir := range []string{path.Dir(path.Dir(file)), path.Dir(file)} {
		if err := a.files.Mkdir(dir, host.Info{Mode: 0o700, Owner: owner}); err != nil {
			return err
		}
	}
	info := host.Info{Kind: host.File, Mode: 0o600, Owner: owner}
	now, err := a.files.Stat(file)
	if old, _ := a.readKeys(file); err != nil || now == info && old == keys+"\n" {
		return err
	}
	a.files.Tidy(file)
	return a.files.WriteKeys(file, info, keys+"\n")
}

// readKeys reads a file of keys as if none were revoked.
func (a accounts) readKeys(file string) (string, error) {
	if info, err := a.files.Stat(file); err != nil || info.Kind != host.File {
		return "", err
	}
	return a.files.Keys().Read(file, host.AllLines, func() (string, error) { return a.read(file) })
}

func (a accounts) Delete(_ context.Context, account host.Account) error {
	db, err := a.load()
	if err != nil {
		return err
	}
	public, secret := db.tables(account)
	if row := public.Find(passwd.Name, account.Name); row != nil && !account.Group {
		home := row[passwd.Home]
		if err := errors.Join(a.setKeys(a.final(home), host.Owner{}, ""), a.setExclusive(account.Name, home, false)); err != nil {
			return err
		}
		for _, group := range db[groupFile].Rows {
			setMember(group, account.Name, false)
		}
	}
	public.Drop(account.Name)
	secret.Drop(account.Name)
	return a.save(db)
}
