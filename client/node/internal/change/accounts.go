package change

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/accounts/passwd"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// OriginalAccount is an account before a config first named it.
type OriginalAccount struct {
	host.Account
	Existed bool `json:"existed,omitempty"`
	// Settings has those that the config sets, or all of them if the config removes the account.
	Settings host.Settings `json:"settings,omitempty"`
}

// AccountChange holds the settings of an account that differ. Nil settings mean that it does not exist.
type AccountChange struct {
	host.Account
	Swap[host.Settings]
}

// wantedAccount is what a config says of an account. Nil settings mean that it must not exist.
type wantedAccount struct {
	host.Account
	settings, onCreation host.Settings
}

func wantedAccounts(spec *pb.MachineSpec) map[string]wantedAccount {
	all := map[string]wantedAccount{}
	add := func(account host.Account, absent bool, id *uint32, values map[host.Setting]*string, flags map[host.Setting]bool) host.Settings {
		w := wantedAccount{account, host.Settings{}, host.Settings{}}
		if id != nil {
			w.settings[host.ID] = strconv.FormatUint(uint64(*id), 10)
		}
		for setting, value := range values {
			if value != nil && *value != "" {
				w.settings[setting] = *value
			}
		}
		for setting, on := range flags {
			if on {
				w.onCreation[setting] = host.Yes
			}
		}
		settings := w.settings
		if absent {
			w.settings = nil
		}
		all[account.String()] = w
		return settings
	}
	for _, g := range spec.GetGroups() {
		add(host.Account{Group: true, Name: g.GetName()}, g.GetAbsent(), g.Gid,
			map[host.Setting]*string{host.PasswordHash: g.PasswordHash}, map[host.Setting]bool{host.SystemAccount: g.GetSystem()})
	}
	for _, u := range spec.GetUsers() {
		settings := add(host.Account{Name: u.GetName()}, u.GetAbsent(), u.Uid,
			map[host.Setting]*string{
				host.PasswordHash: u.PasswordHash, host.Gecos: u.Gecos, host.Home: u.HomeDir, host.Shell: u.Shell,
				host.PrimaryGroup: u.PrimaryGroup, host.Keys: new(strings.Join(u.GetSshAuthorizedKeys(), "\n")),
			},
			map[host.Setting]bool{
				host.SystemAccount: u.GetSystem(), host.NoCreateHome: u.GetNoCreateHome(), host.NoUserGroup: u.GetNoUserGroup(), host.NoLogInit: u.GetNoLogInit(),
			})
		for _, group := range u.GetGroups() {
			settings[host.Member(group)] = host.Yes
		}
	}
	return all
}

func (p *planner) planAccounts(ctx context.Context) error {
	accounts := map[string]host.Account{}
	for key, original := range p.old.Accounts {
		accounts[key] = original.Account
	}
	for key, w := range p.wanted {
		accounts[key] = w.Account
	}
	for _, key := range slices.Sorted(maps.Keys(accounts)) { // "group …" sorts before "user …".
		now, err := p.Machine.Accounts.Get(ctx, accounts[key])
		if err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
		lastKeys, astray := now[host.StrayKeys]
		delete(now, host.StrayKeys)
		original, known := p.old.Accounts[key]
		if !known {
			original = OriginalAccount{Account: accounts[key], Existed: now != nil}
		}
		w, named := p.wanted[key]
		want, kept := settle(original, now, w, named)
		if named {
			p.Ledger.Accounts[key] = kept
		}
		if err := p.checkGroups(ctx, w); err != nil {
			return err
		}
		if astray { // A rollback must not take away keys that were only out of place.
			now[host.Keys] = cmp.Or(now[host.Keys], lastKeys)
		}
		p.changeAccount(accounts[key], now, want, w.onCreation, astray)
	}
	return nil
}

// settle returns the settings that an account should have, and what the ledger must keep of it.
func settle(original OriginalAccount, now host.Settings, w wantedAccount, named bool) (want host.Settings, kept OriginalAccount) {
	kept, want = original, host.Settings{}
	kept.Settings = host.Settings{}
	maps.Copy(want, original.Settings)
	switch {
	case !named && (!original.Existed || now == nil && original.Settings[host.ID] == ""):
		return nil, kept // The config made it, or someone else has removed it.
	case named && w.settings == nil:
		maps.Copy(kept.Settings, now)
		maps.Copy(kept.Settings, original.Settings)
		return nil, kept
	}
	for setting, value := range w.settings {
		before, recorded := original.Settings[setting]
		if !recorded {
			before = now[setting]
		}
		want[setting], kept.Settings[setting] = value, withoutGiven(setting, before, value)
	}
	return want, kept
}

// withoutGiven takes from an original the credentials that the config gives. A machine that was provisioned from the
// config has them from the start, and must still lose them when the config drops them.
func withoutGiven(setting host.Setting, original, given string) string {
	if setting != host.Keys && setting != host.PasswordHash || host.Locked(original) {
		return original
	}
	lines := strings.Split(given, "\n")
	return strings.Join(slices.DeleteFunc(strings.Split(original, "\n"), func(line string) bool { return slices.Contains(lines, line) }), "\n")
}

func same(setting host.Setting, a, b string) bool {
	return a == b || setting == host.PasswordHash && host.Locked(a) && host.Locked(b)
}

func (p *planner) changeAccount(account host.Account, now, want, onCreation host.Settings, keysAstray bool) {
	c, kind := AccountChange{account, Swap[host.Settings]{now, want}}, disruption.Other
	switch {
	case now == nil && want == nil:
		return
	case now == nil:
		maps.Copy(c.After, onCreation)
	case want != nil:
		c.Swap, kind = Swap[host.Settings]{host.Settings{}, host.Settings{}}, disruption.Login
		for setting, value := range want {
			if !same(setting, now[setting], value) || setting == host.Keys && keysAstray {
				c.Before[setting], c.After[setting] = now[setting], value
				if account.Group || setting != host.Keys && setting != host.PasswordHash {
					kind = disruption.Other
				}
			}
		}
		if len(c.After) == 0 {
			return
		}
	}
	p.Accounts = append(p.Accounts, c)
	p.price(kind, account.String())
}

// checkDatabase refuses to change accounts while a config also gives the contents of a file that they are kept in.
// Each would undo the other. It then lets the host refuse.
func (p *planner) checkDatabase(ctx context.Context) error {
	for _, file := range []string{"/etc/passwd", "/etc/group", "/etc/shadow", "/etc/gshadow"} {
		original, managed := p.Ledger.Paths[file]
		written := managed && !original.Shared || slices.ContainsFunc(p.Paths, func(c PathChange) bool { return c.Path == file && c.After.Digest != "" })
		for _, c := range p.Accounts {
			if _, keys := c.After[host.Keys]; written && (c.Before == nil || !keys || len(c.After) > 1) {
				return fmt.Errorf("the update changes %s and also writes %s; keep accounts in the passwd section alone, "+
					"and drop the file in an update of its own", c.Account, file)
			}
		}
	}
	return p.admitAccounts(ctx)
}

// checkGroups finds a user's missing group before anything is drained.
func (p *planner) checkGroups(ctx context.Context, w wantedAccount) error {
	for _, setting := range slices.Sorted(maps.Keys(w.settings)) {
		group, isGroup := setting.Membership()
		if setting == host.PrimaryGroup {
			group, isGroup = w.settings[setting], true
		}
		if isGroup {
			if _, _, err := p.id(ctx, host.Account{Group: true, Name: group}); err != nil {
				return fmt.Errorf("%s: %w", w.Account, err)
			}
		}
	}
	return nil
}

// id returns the id that an account will have after the update, if that is known yet. Its error says that it will not exist.
func (p *planner) id(ctx context.Context, account host.Account) (id uint32, known bool, err error) {
	w, named := p.wanted[account.String()]
	if text := w.settings[host.ID]; text != "" {
		id, err = passwd.ParseID(text)
		return id, true, err
	}
	id, exists, err := p.lookUp(ctx, account)
	original, managed := p.old.Accounts[account.String()]
	user := p.wanted[host.Account{Name: account.Name}.String()]
	switch {
	case err != nil:
		return 0, false, err
	case named && w.settings == nil, !named && managed && !original.Existed: // This update removes it.
	case exists:
		return id, original.Settings[host.ID] == "", nil
	case named, account.Group && user.settings != nil && user.onCreation[host.NoUserGroup] == "" && user.settings[host.PrimaryGroup] == "":
		return 0, false, nil
	}
	return 0, false, fmt.Errorf("there is no %s on this machine; add it to the config's passwd section, or correct the name", account)
}

func (m Machine) lookUp(ctx context.Context, account host.Account) (id uint32, exists bool, err error) {
	return m.Accounts.ID(ctx, account)
}

func (m Machine) setAccount(ctx context.Context, c AccountChange) error {
	if c.After == nil {
		return nil
	}
	return about(c.String(), m.Accounts.Set(ctx, c.Account, c.After))
}

func (m Machine) deleteAccount(ctx context.Context, c AccountChange) error {
	if c.After != nil {
		return nil
	}
	return about(c.String(), m.Accounts.Delete(ctx, c.Account))
}

func (m Machine) checkAccounts(ctx context.Context, changes []AccountChange) error {
	for _, c := range changes {
		now, err := m.Accounts.Get(ctx, c.Account)
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", c.Account, err)
		case now == nil && c.After != nil:
			return fmt.Errorf("%s does not exist", c.Account)
		case now != nil && c.After == nil:
			return fmt.Errorf("%s still exists", c.Account)
		}
		_, astray := now[host.StrayKeys]
		if _, set := c.After[host.Keys]; set && astray {
			return fmt.Errorf("the keys of %s are not where sshd reads them", c.Account)
		}
		for setting, value := range c.After {
			// An empty value stands for a default that only the host knows, unless it means that access is withdrawn.
			_, membership := setting.Membership()
			if !same(setting, now[setting], value) && (membership || setting == host.Keys || value != "" && value != host.Yes) {
				return fmt.Errorf("the %s of %s is not the config's", setting, c.Account)
			}
		}
	}
	return nil
}
