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
)

const (
	passwdFile  = "/etc/passwd"
	groupFile   = "/etc/group"
	shadowFile  = "/etc/shadow"
	gshadowFile = "/etc/gshadow"
	// keysFile, under a user's home, is where Ignition and MCO keep theirs.
	keysFile = ".ssh/authorized_keys.d/ignition"
	locked   = "!"
)

// The columns of the four files.
const (
	colName, colHash, colID          = 0, 1, 2
	colGID, colGecos, colHome, colSh = 3, 4, 5, 6
	colMembers                       = 3
)

type accounts struct{ sandbox }

// table is one of the colon-separated files.
type table struct {
	width int
	rows  [][]string
}

func (t *table) find(column int, value string) []string {
	if i := slices.IndexFunc(t.rows, func(row []string) bool { return row[column] == value }); i >= 0 {
		return t.rows[i]
	}
	return nil
}

// row returns the row of a name, and adds it if there is none.
func (t *table) row(name string) []string {
	if t.find(colName, name) == nil {
		t.rows = append(t.rows, append([]string{name}, make([]string, t.width-1)...))
	}
	return t.find(colName, name)
}

func (t *table) drop(name string) {
	t.rows = slices.DeleteFunc(t.rows, func(row []string) bool { return row[colName] == name })
}

func (t *table) freeID(system bool) string {
	id := 1000
	if system {
		id = 200
	}
	for t.find(colID, strconv.Itoa(id)) != nil {
		id++
	}
	return strconv.Itoa(id)
}

func (t *table) text() string {
	var b strings.Builder
	for _, row := range t.rows {
		b.WriteString(strings.Join(row, ":") + "\n")
	}
	return b.String()
}

type database map[string]*table

func (a accounts) load() (database, error) {
	db := database{passwdFile: {width: 7}, groupFile: {width: 4}, shadowFile: {width: 9}, gshadowFile: {width: 4}}
	for file, t := range db {
		text, err := a.read(file)
		if err != nil {
			return nil, err
		}
		for line := range strings.Lines(text) {
			row := strings.Split(strings.TrimSuffix(line, "\n"), ":")
			t.rows = append(t.rows, append(row, make([]string, max(t.width-len(row), 0))...))
		}
	}
	return db, nil
}

func (a accounts) save(db database) error {
	for _, file := range []string{gshadowFile, shadowFile, groupFile, passwdFile} {
		old, err := a.read(file)
		if text := db[file].text(); err == nil && text != old {
			err = a.write(file, text)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (db database) tables(account host.Account) (public, secret *table) {
	if account.Group {
		return db[groupFile], db[gshadowFile]
	}
	return db[passwdFile], db[shadowFile]
}

func (a accounts) Get(_ context.Context, account host.Account) (host.Settings, error) {
	db, err := a.load()
	if err != nil {
		return nil, err
	}
	public, secret := db.tables(account)
	row := public.find(colName, account.Name)
	if row == nil {
		return nil, nil
	}
	settings := host.Settings{host.ID: row[colID]}
	if hash := secret.find(colName, account.Name); hash != nil {
		settings[host.PasswordHash] = hash[colHash]
	}
	if account.Group {
		return settings, nil
	}
	settings[host.Gecos], settings[host.Home], settings[host.Shell] = row[colGecos], row[colHome], row[colSh]
	for _, group := range db[groupFile].rows {
		if group[colID] == row[colGID] {
			settings[host.PrimaryGroup] = group[colName]
		}
		if slices.Contains(strings.Split(group[colMembers], ","), account.Name) {
			settings[host.Member(group[colName])] = host.Yes
		}
	}
	keys, err := a.read(path.Join("/", row[colHome], keysFile))
	settings[host.Keys] = strings.TrimSuffix(keys, "\n")
	return settings, err
}

func (a accounts) Set(_ context.Context, account host.Account, settings host.Settings) error {
	db, err := a.load()
	if err != nil {
		return err
	}
	public, secret := db.tables(account)
	fresh := public.find(colName, account.Name) == nil
	row := public.row(account.Name)
	was := slices.Clone(row)
	row[colHash], row[colID] = "x", cmp.Or(settings[host.ID], row[colID], public.freeID(settings[host.System] != ""))
	if hash, given := settings[host.PasswordHash]; given {
		secret.row(account.Name)[colHash] = cmp.Or(hash, locked)
	}
	if account.Group {
		return a.save(db)
	}
	if err := db.setUser(row, settings, fresh); err != nil {
		return err
	}
	if err := a.setHome(was, row, settings, fresh); err != nil {
		return err
	}
	return a.save(db)
}

// setHome runs before the new row is saved, so after a kill the old one still says where the keys were.
func (a accounts) setHome(was, row []string, settings host.Settings, fresh bool) error {
	home, oldHome := path.Join("/", row[colHome]), path.Join("/", was[colHome])
	owner, err := ownerOf(row)
	if err != nil {
		return err
	}
	keys, given := settings[host.Keys]
	if fresh {
		oldHome = home
	} else if !given && (home != oldHome || row[colID] != was[colID] || row[colGID] != was[colGID]) {
		keys, err = a.read(path.Join(oldHome, keysFile))
		keys, given = strings.TrimSuffix(keys, "\n"), keys != ""
	}
	if err == nil && fresh && settings[host.NoCreateHome] == "" {
		err = a.makeHome(home, owner)
	}
	if oldOwner, _ := ownerOf(was); err == nil && !fresh && oldOwner != owner {
		var info host.Info
		if info, err = a.files.Stat(home); info.Kind == host.Directory && info.UID == oldOwner.UID {
			err = a.files.SetAttributes(home, host.Info{Mode: info.Mode, Owner: owner})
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
	name, groups := row[colName], db[groupFile]
	for setting, column := range map[host.Setting]int{host.Gecos: colGecos, host.Home: colHome, host.Shell: colSh} {
		if value, given := settings[setting]; given || fresh {
			row[column] = cmp.Or(value, map[int]string{colHome: "/home/" + name, colSh: "/bin/bash"}[column])
		}
	}
	if primary, given := settings[host.PrimaryGroup]; given || fresh {
		if primary == "" && settings[host.NoUserGroup] != "" {
			primary = "users"
		}
		group := groups.row(cmp.Or(primary, name))
		group[colHash], group[colID] = "x", cmp.Or(group[colID], groups.freeID(settings[host.System] != ""))
		row[colGID] = group[colID]
	}
	for setting, value := range settings {
		groupName, ok := setting.Membership()
		if group := groups.find(colName, groupName); ok && group != nil {
			setMember(group, name, value != "")
		} else if ok && value != "" {
			return fmt.Errorf("there is no group %s", groupName)
		}
	}
	return nil
}

func setMember(group []string, user string, member bool) {
	members := slices.DeleteFunc(strings.Split(group[colMembers], ","), func(m string) bool { return m == user || m == "" })
	if member {
		members = append(members, user)
	}
	group[colMembers] = strings.Join(members, ",")
}

func ownerOf(row []string) (host.Owner, error) {
	uid, err1 := strconv.ParseUint(row[colID], 10, 32)
	gid, err2 := strconv.ParseUint(row[colGID], 10, 32)
	return host.Owner{UID: uint32(uid), GID: uint32(gid)}, errors.Join(err1, err2)
}

func (a accounts) makeHome(home string, owner host.Owner) error {
	if info, err := a.files.Stat(home); err != nil || info.Kind != host.Absent {
		return err
	}
	if err := a.mkdirAll(path.Dir(home)); err != nil {
		return err
	}
	return a.files.Mkdir(home, host.Info{Mode: 0o700, Owner: owner})
}

func (a accounts) setKeys(home string, owner host.Owner, keys string) error {
	file := path.Join(home, keysFile)
	if keys == "" {
		a.files.Tidy(file)
		return a.files.Remove(file)
	}
	if err := a.makeHome(home, owner); err != nil {
		return err
	}
	for _, dir := range []string{path.Dir(path.Dir(file)), path.Dir(file)} {
		if err := a.files.Mkdir(dir, host.Info{Mode: 0o700, Owner: owner}); err != nil {
			return err
		}
	}
	return a.writeAs(file, keys+"\n", host.Info{Mode: 0o600, Owner: owner})
}

func (a accounts) Delete(_ context.Context, account host.Account) error {
	db, err := a.load()
	if err != nil {
		return err
	}
	public, secret := db.tables(account)
	if row := public.find(colName, account.Name); row != nil && !account.Group {
		if err := a.setKeys(path.Join("/", row[colHome]), host.Owner{}, ""); err != nil {
			return err
		}
		for _, group := range db[groupFile].rows {
			setMember(group, account.Name, false)
		}
		if own := db[groupFile].find(colName, account.Name); own != nil && own[colID] == row[colGID] {
			db[groupFile].drop(account.Name)
		}
	}
	public.drop(account.Name)
	secret.drop(account.Name)
	return a.save(db)
}
