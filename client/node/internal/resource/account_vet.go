package resource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/accounts/passwd"
)

var databases = []string{passwd.Users, passwd.Groups, passwd.Shadow, passwd.GroupShadow}

// unknownID stands, in a provisional plan, for the id of an account that a package may bring.
const unknownID = 1<<32 - 2

// chooseIDs gives an id to each new account that lacks one, so that every owner and every clash is known before the drain. It
// returns what the host would give the new users.
func (p *planner) chooseIDs(ctx context.Context, now map[host.Account]host.Settings, implied map[host.Account]bool) (map[host.Account]host.Defaults, error) {
	taken := map[bool][]string{}
	for account, settings := range p.accounts {
		taken[account.Group] = append(taken[account.Group], settings[host.ID], p.old.Accounts[account.String()].Settings[host.ID])
	}
	// A user's own group comes last, since it takes the user's id if it can.
	order := slices.SortedFunc(maps.Keys(p.accounts), byName)
	order = slices.Concat(slices.DeleteFunc(slices.Clone(order), func(a host.Account) bool { return implied[a] }),
		slices.DeleteFunc(order, func(a host.Account) bool { return !implied[a] }))
	all := map[host.Account]host.Defaults{}
	for _, account := range order {
		want := p.accounts[account]
		if want == nil || now[account] != nil {
			continue
		}
		var preferred string
		if implied[account] {
			preferred = p.accounts[host.Account{Name: account.Name}][host.ID]
		}
		defaults, err := p.Machine.Accounts.Defaults(ctx, account, want[host.SystemAccount] != "", preferred, taken[account.Group])
		if err != nil {
			return nil, about(account.String(), err)
		}
		all[account], want[host.ID] = defaults, cmp.Or(want[host.ID], defaults.ID)
		taken[account.Group] = append(taken[account.Group], want[host.ID])
	}
	return all, nil
}

// id returns the id that an account will have after the update. Its error says that it will not exist.
func (p *planner) id(ctx context.Context, account host.Account) (uint32, error) {
	want, managed := p.accounts[account]
	if want[host.ID] != "" {
		return passwd.ParseID(want[host.ID])
	}
	found, err := p.Machine.Accounts.Find(ctx, account)
	if err == nil && found.Name == "" && !managed && p.installs() {
		return unknownID, nil
	}
	if err == nil && (found.Name == "" || managed && want == nil) {
		err = fmt.Errorf("there is no %s on this machine; add it to the config's passwd section, or correct the name", account)
	}
	return found.ID, err
}

// checkGroups finds a group that a user needs and that will not exist. A membership that is only being given back, and whose
// other end is gone, is dropped.
func (p *planner) checkGroups(ctx context.Context, account host.Account, now, wanted host.Settings) error {
	want := p.accounts[account]
	missing := func(other host.Account) bool {
		_, err := p.id(ctx, other)
		return err != nil
	}
	if account.Group && want == nil && now != nil {
		return p.checkUnused(account, now[host.ID])
	} else if account.Group && want != nil {
		members := slices.DeleteFunc(membersOf(want), func(name string) bool { return missing(host.Account{Name: name}) })
		want[host.Members] = strings.Join(members, ",")
	}
	for _, setting := range slices.Sorted(maps.Keys(want)) {
		if name, ok := setting.Membership(); ok && want[setting] != "" {
			if _, err := p.id(ctx, host.Account{Group: true, Name: name}); err != nil && wanted[setting] != "" {
				return err
			} else if err != nil {
				delete(want, setting)
			}
		}
	}
	return nil
}

// checkUnused keeps a user from losing a primary group. A group that was only dropped from the config stays for such a user.
func (p *planner) checkUnused(group host.Account, gid string) error {
	text, err := p.Files.Read(passwd.Users)
	for _, row := range passwd.Parse(passwd.Users, string(text)).Rows {
		want, managed := p.accounts[host.Account{Name: row[passwd.Name]}]
		if row[passwd.GID] != gid || managed && (want == nil || cmp.Or(want[host.PrimaryGroup], group.Name) != group.Name) {
			continue
		}
		if _, named := p.want.Groups[group.Name]; named {
			return fmt.Errorf("it is the primary group of user %s, and so cannot be removed", row[passwd.Name])
		}
		p.accounts[group] = host.Settings{}
	}
	return err
}

func (accounts) vet(ctx context.Context, p *planner) error {
	changes := p.Accounts
	for i, c := range changes {
		if err := storable(c.String(), slices.Collect(maps.Values(c.Before))...); err != nil {
			return err
		}
		if err := p.checkID(ctx, c, changes[:i]); err != nil {
			return about(c.String(), err)
		}
		// If a config also gave the contents of a file that accounts are kept in, each would undo the other.
		for _, file := range databases {
			managed, named := p.Ledger.Paths[file]
			written := named && !managed.Shared || p.changes(file) && p.goals[file].Digest != ""
			if written && c.editsDatabases() {
				return fmt.Errorf("the update changes %s and also writes %s; keep accounts in the passwd section alone, "+
					"and drop the file in an update of its own", c.Account, file)
			}
		}
	}
	if slices.ContainsFunc(changes, AccountChange.editsDatabases) {
		p.AccountFiles = append(slices.Clone(databases), "/etc/subuid", "/etc/subgid")
	}
	if err := p.admitAccounts(ctx); err != nil {
		return err
	}
	p.watchKeys()
	return nil
}

// editsDatabases says whether the change writes to /etc/passwd or its kin, as all do but one of keys alone.
func (c AccountChange) editsDatabases() bool {
	return c.Before == nil || c.After == nil || c.changesBesides(host.Keys, host.Exclusive)
}

// checkID finds an id that two accounts would have.
func (p *planner) checkID(ctx context.Context, c AccountChange, others []AccountChange) error {
	id := c.After[host.ID]
	if id == "" {
		return nil
	}
	found, err := p.Machine.Accounts.Holder(ctx, c.Group, id)
	holder := host.Account{Group: c.Group, Name: found.Name}
	if want, managed := p.accounts[holder]; managed && (want == nil || cmp.Or(want[host.ID], id) != id) {
		holder.Name = "" // It gives the id up.
	}
	for _, other := range others {
		if other.Group == c.Group && other.After[host.ID] == id {
			holder = other.Account
		}
	}
	if holder.Name != "" {
		return fmt.Errorf("its id %s is also that of %s; give one of them another", id, holder)
	}
	return err
}

// admitAccounts asks the host about every account that changes, and every user whose keys sshd must go on reading.
func (p *planner) admitAccounts(ctx context.Context) error {
	proposals := map[host.Account]host.Proposal{}
	for name, user := range p.want.Users {
		if account := (host.Account{Name: name}); len(user.Keys) > 0 && !user.Absent {
			proposals[account] = host.Proposal{Account: account, Settings: host.Settings{}, HasKeys: true}
		}
	}
	for _, c := range p.Accounts {
		proposals[c.Account] = host.Proposal{Account: c.Account, Settings: c.After, HasKeys: proposals[c.Account].HasKeys}
	}
	sshFiles := map[string]string{}
	for _, c := range p.Paths {
		if len(proposals) > 0 && host.Within(c.Path, host.SSHDir) && (c.After.Digest != "" || c.After.Kind == host.Absent) {
			// One that is too large is a list of hosts or keys, and has none of sshd's settings.
			text, err := p.settings(ctx, cmp.Or(c.After.Digest, EmptyDigest))
			if err != nil && !errors.Is(err, errTooLarge) {
				return about(c.Path, err)
			}
			sshFiles[c.Path] = string(text)
		}
	}
	for _, account := range slices.SortedFunc(maps.Keys(proposals), byName) {
		proposal := proposals[account]
		proposal.SSHFiles = sshFiles
		file, err := p.Machine.Accounts.Admit(ctx, proposal)
		if managed := p.Ledger.Paths[file]; err == nil && managed.Want != nil && !managed.Shared {
			err = fmt.Errorf("its keys go to %s, which the config also writes as a file; keep them in one of the two", file)
		}
		if err != nil {
			return about(account.String(), err)
		}
	}
	for _, c := range p.Accounts {
		if c.Before[host.Keys] != "" || c.Before != nil && c.After[host.Keys] != "" {
			// An account that has no place for keys now has none to lose.
			file, _ := p.Machine.Accounts.Admit(ctx, host.Proposal{Account: c.Account, Settings: host.Settings{}, HasKeys: true})
			info, _ := p.Files.Stat(file)
			// With a second name, a file of root's in a user's directory would look like one that the user had planted.
			if dir, _ := p.Files.Stat(path.Dir(file)); info.Kind == host.File && (info.UID != 0 || dir.RootsAlone()) {
				p.AccountFiles = append(p.AccountFiles, file)
			}
		}
	}
	return nil
}

// watchKeys sets keys again, at no cost, in an update that could change where sshd reads: through its files, with the OS, or
// with an account. The host then knows of keys that came with the first boot and can move them, and the update fails if they
// stop working.
func (p *planner) watchKeys() {
	if _, system := p.System(); !system && !slices.ContainsFunc(p.Paths, func(c PathChange) bool { return host.Within(c.Path, host.SSHDir) }) &&
		!slices.ContainsFunc(p.Accounts, func(c AccountChange) bool { return c.Before == nil || c.After == nil || c.changesBesides(login...) }) {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(p.want.Users)) {
		user := host.Account{Name: name}
		keys := p.accounts[user][host.Keys]
		i := slices.IndexFunc(p.Accounts, func(c AccountChange) bool { return c.Account == user })
		switch {
		case keys == "":
		case i < 0:
			again := Swap[host.Settings]{host.Settings{host.Keys: keys}, host.Settings{host.Keys: keys}}
			p.Accounts = append(p.Accounts, AccountChange{user, again, true})
		case p.Accounts[i].After[host.Keys] == "":
			p.Accounts[i].Before[host.Keys], p.Accounts[i].After[host.Keys] = keys, keys
		}
	}
}
