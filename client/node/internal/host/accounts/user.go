package accounts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/accounts/passwd"
)

func (a accounts) setUser(ctx context.Context, r *record, settings host.Settings) error {
	if r.Adding || r.Removing { // Only starting afresh fills in the files that a killed tool did not reach.
		if err := a.removeUser(ctx, r); err != nil {
			return err
		}
	}
	found, err := find(ctx, r.Account)
	if err == nil && found.row == nil {
		err = a.addUser(ctx, r, settings)
	}
	if err != nil {
		return err
	}
	if err := a.finishHome(ctx, r); err != nil {
		return err
	}
	keys, keysGiven := settings[host.Keys]
	if _, moves := settings[host.Home]; moves || settings[host.ID] != "" {
		if err := a.adoptKeys(ctx, r, keysGiven); err != nil {
			return err
		}
	}
	if err := a.modifyUser(ctx, r, settings); err != nil {
		return err
	}
	if hash, given := settings[host.PasswordHash]; given {
		if err := setHash(ctx, r.Account, hash); err != nil {
			return err
		}
	}
	for _, setting := range slices.Sorted(maps.Keys(settings)) {
		if group, ok := setting.Membership(); ok {
			if err := setMember(ctx, r.Name, group, settings[setting] != ""); err != nil {
				return err
			}
		}
	}
	if keysGiven {
		r.Keys = keys
	} else if r.Keys == "" {
		return nil
	}
	return a.placeKeys(ctx, r)
}

// findUser is for a user that must exist.
func findUser(ctx context.Context, account host.Account) (entry, user, error) {
	found, err := find(ctx, account)
	if err != nil || found.row == nil {
		return found, user{}, cmp.Or(err, fmt.Errorf("there is no %s", account))
	}
	u, err := userOf(found.row)
	return found, u, err
}

func (a accounts) addUser(ctx context.Context, r *record, settings host.Settings) error {
	defaults, err := userDefaults(ctx, r.Name)
	id, home := settings[host.ID], cmp.Or(settings[host.Home], defaults[host.Home])
	if err == nil && id == "" {
		id, err = chooseID(ctx, r, settings[host.SystemAccount] != "", nil, r.ID)
	}
	if err != nil {
		return err
	}
	// The home is left to finishHome, since useradd does not return to one that it began.
	options := []string{"--uid=" + id, "--home-dir=" + home, "--no-create-home", "--no-user-group"}
	if settings[host.PrimaryGroup] != "" || settings[host.NoUserGroup] == "" {
		gid, err := a.primaryGroup(ctx, r, settings, id)
		if err != nil {
			return err
		}
		options = append(options, "--gid="+gid)
	}
	for setting, option := range map[host.Setting]string{
		host.SystemAccount: "--system", host.NoLogInit: "--no-log-init",
		host.Gecos: "--comment=" + settings[host.Gecos], host.Shell: "--shell=" + settings[host.Shell],
	} {
		if settings[setting] != "" {
			options = append(options, option)
		}
	}
	if err := a.prepareHome(r, id, home, settings[host.NoCreateHome] == ""); err != nil {
		return err
	}
	former := r.ID
	r.ID, r.Adding = id, true
	if err := r.save(); err != nil {
		return err
	}
	if err := shadow(ctx, "useradd", r.Name, options...); err != nil {
		if row, unread := readRow(passwd.Users, r.Name); row == nil && unread == nil { // The id may be someone else's.
			r.ID, r.Adding = former, false
			err = errors.Join(err, r.save())
		}
		return err
	}
	if err := setHash(ctx, r.Account, settings[host.PasswordHash]); err != nil {
		return err
	}
	if r.Remnant != nil {
		if err := r.Remnant.restore(ctx, r.Name); err != nil {
			return err
		}
	}
	r.Adding, r.Remnant = false, nil
	return r.save()
}

// primaryGroup returns the id of the group that the settings name. The default is the user's own, which it makes if need be.
func (a accounts) primaryGroup(ctx context.Context, r *record, settings host.Settings, uid string) (string, error) {
	name, own := cmp.Or(settings[host.PrimaryGroup], r.Name), host.Settings{host.SystemAccount: settings[host.SystemAccount]}
	found, err := find(ctx, groupNamed(name))
	if err != nil {
		return "", err
	}
	if found.row == nil && name != r.Name {
		if _, err := passwd.ParseID(name); err != nil {
			return "", fmt.Errorf("there is no group %s", name)
		}
		// Get names a group that does not exist by its id, and shadow-utils will not give a user such a group.
		if row, _, err := search(ctx, passwd.Groups, passwd.ID, name); err != nil || row != nil {
			return name, err
		}
		name, own[host.ID] = r.Name, name
	}
	group, err := a.recall(groupNamed(name))
	if err == nil && found.row == nil {
		r.OwnGroup = true
		if err = r.save(); err == nil {
			err = addGroup(ctx, group, own, uid)
		}
	}
	if err == nil && group.Adding {
		err = a.setGroup(ctx, group, nil)
	}
	if err != nil {
		return "", err
	} else if found.row == nil {
		return group.ID, nil
	}
	return found.row[passwd.ID], nil
}

// modifyUser changes the columns of /etc/passwd that differ.
func (a accounts) modifyUser(ctx context.Context, r *record, settings host.Settings) error {
	found, u, err := findUser(ctx, r.Account)
	if err != nil {
		return err
	}
	want := map[int]string{passwd.ID: cmp.Or(settings[host.ID], found.row[passwd.ID])}
	for setting, column := range map[host.Setting]int{host.Gecos: passwd.Gecos, host.Home: passwd.Home, host.Shell: passwd.Shell} {
		if value, given := settings[setting]; given && value == "" && found.row[column] != "" {
			defaults, err := userDefaults(ctx, r.Name)
			if want[column] = defaults[setting]; err != nil {
				return err
			}
		} else if given {
			want[column] = value
		}
	}
	if group, given := settings[host.PrimaryGroup]; given && group != found.row[passwd.GID] {
		if want[passwd.GID], err = a.primaryGroup(ctx, r, settings, want[passwd.ID]); err != nil {
			return err
		}
	}
	// The ids change before the home does, so that the keys in the old home are still the user's to take from there.
	for _, step := range []struct {
		column int
		option string
	}{{passwd.ID, "--uid="}, {passwd.GID, "--gid="}, {passwd.Home, "--home="}, {passwd.Shell, "--shell="}, {passwd.Gecos, "--comment="}} {
		value, given := want[step.column]
		if !given || value == found.row[step.column] {
			continue
		}
		if step.column == passwd.ID || step.column == passwd.GID {
			r.Former = &u.Owner
		}
		if err := r.save(); err != nil {
			return err
		}
		if err := evenIfBusy(ctx, "usermod", r.Name, step.option+value); err != nil {
			return err
		}
		if err := a.finishHome(ctx, r); err != nil {
			return err
		}
	}
	return nil
}
