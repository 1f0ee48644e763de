package accounts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/accounts/passwd"
)

type accounts struct {
	files *host.Files
	// state is the daemon's own directory.
	state string
	// onlyLook means that not even what sshd needs for an answer may be made.
	onlyLook bool
}

// New returns the accounts of the machine that the process runs on. The root of files must be "/".
func New(files *host.Files, stateDir string) host.Accounts {
	return accounts{files: files, state: stateDir}
}

func (accounts) Find(ctx context.Context, account host.Account) (host.Identity, error) {
	found, err := find(ctx, account)
	if err != nil {
		return host.Identity{}, err
	}
	return passwd.Identify(found.row)
}

func (accounts) Holder(ctx context.Context, group bool, id string) (host.Identity, error) {
	file, _ := filesOf(group)
	row, _, err := search(ctx, file, passwd.ID, id)
	if err != nil {
		return host.Identity{}, err
	}
	return passwd.Identify(row)
}

func (a accounts) Defaults(ctx context.Context, account host.Account, system bool, preferred string, avoid []string) (host.Defaults, error) {
	r, err1 := a.recall(account)
	defs, err2 := loginDefs()
	if err := errors.Join(err1, err2); err != nil {
		return host.Defaults{}, err
	}
	id, err1 := chooseID(ctx, r, system, avoid, r.ID, preferred)
	settings, err2 := userDefaults(ctx, account.Name)
	return host.Defaults{ID: id, Home: settings[host.Home], HomeMode: homeMode(defs)}, errors.Join(err1, err2)
}

func (a accounts) Get(ctx context.Context, account host.Account) (host.Settings, error) {
	found, err := find(ctx, account)
	if err != nil || found.row == nil {
		return nil, err
	}
	settings, err := describe(ctx, found)
	if err != nil || account.Group {
		return settings, err
	}
	u, err := userOf(found.row)
	if err != nil {
		return nil, err
	}
	r, err := a.recall(account)
	if err != nil {
		return nil, err
	}
	keys, usable, astray, err := a.readKeys(ctx, u, r)
	if settings[host.Keys] = ""; usable {
		settings[host.Keys] = keys
	}
	if astray {
		settings[host.StrayKeys] = cmp.Or(r.Keys, keys)
	}
	if err != nil || !r.Exclusive {
		return settings, err
	}
	settings[host.Exclusive] = host.Yes
	return settings, a.eachForeign(ctx, u, func(place, keyFile, []string, string) error {
		settings[host.OtherKeys] = host.Yes
		return nil
	})
}

func (a accounts) Set(ctx context.Context, account host.Account, settings host.Settings) error {
	if err := validate(account, settings); err != nil {
		return err
	}
	r, err := a.recall(account)
	switch {
	case err != nil:
		return err
	case account.Group:
		return a.setGroup(ctx, r, settings)
	}
	// The other keys come back before the user's own go, and go after those have come, so that a kill locks no one out.
	exclusive, given := settings[host.Exclusive]
	if given && exclusive == "" && r.Exclusive {
		err = a.setExclusive(ctx, r, false)
	}
	if err == nil {
		err = a.setUser(ctx, r, settings)
	}
	if err != nil || exclusive == "" {
		return err
	}
	return a.setExclusive(ctx, r, true)
}

func (a accounts) Delete(ctx context.Context, account host.Account) error {
	if err := validate(account, nil); err != nil {
		return err
	}
	r, err := a.recall(account)
	switch {
	case err != nil:
		return err
	case account.Group:
		return deleteGroup(ctx, r)
	}
	return a.deleteUser(ctx, r)
}

// validate refuses what could be taken for a flag, or break out of its column. Its errors quote no value.
func validate(account host.Account, settings host.Settings) error {
	names := []string{account.Name}
	for setting, value := range settings {
		if group, ok := setting.Membership(); ok {
			names = append(names, group)
		} else if setting == host.PrimaryGroup && value != "" {
			names = append(names, value)
		}
		if setting != host.Keys && strings.ContainsAny(value, ":\n\x00") {
			return fmt.Errorf("the %s has a colon or a line break", setting)
		}
	}
	if slices.ContainsFunc(names, func(name string) bool { return !validName(name) }) {
		return errors.New("it has or refers to a name that no user or group can have")
	}
	return nil
}

func validName(name string) bool {
	return strings.Trim(name, ".") != "" && !strings.ContainsAny(name[:1], "-+") && !strings.ContainsAny(name, ":,/ \t\n\x00")
}

// user is what the place and the owner of keys depend on.
type user struct {
	host.Owner
	name, home string
}

func userOf(row []string) (user, error) {
	owner, err := passwd.OwnerOf(row)
	return user{owner, row[passwd.Name], row[passwd.Home]}, err
}
