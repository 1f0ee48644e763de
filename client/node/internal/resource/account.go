package resource

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/sshkey"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// accounts are users, groups and SSH keys.
type accounts struct{}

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
	// unpriced means that it is only made along with something else.
	unpriced bool
}

// creationOnly are the settings that an account which exists does not have.
var creationOnly = []host.Setting{host.SystemAccount, host.NoCreateHome, host.NoUserGroup, host.NoLogInit, host.Members}

// WantedAccounts returns what a spec says of each account. Nil settings mean that it must not exist.
func WantedAccounts(want *desired.State) map[host.Account]host.Settings {
	all := map[host.Account]host.Settings{}
	for group, entries := range map[bool]map[string]desired.Account{true: want.Groups, false: want.Users} {
		for name, a := range entries {
			settings := host.Settings{
				host.ID: a.ID, host.PasswordHash: a.PasswordHash, host.Gecos: a.Gecos, host.Home: a.Home, host.Shell: a.Shell,
				host.PrimaryGroup: a.PrimaryGroup, host.Keys: strings.Join(a.Keys, "\n"),
			}
			flags := map[host.Setting]bool{
				host.SystemAccount: a.System, host.NoCreateHome: a.NoCreateHome, host.NoUserGroup: a.NoUserGroup, host.NoLogInit: a.NoLogInit,
				host.Exclusive: a.KeysExclusive,
			}
			for _, name := range a.Groups {
				flags[host.Member(name)] = true
			}
			for setting, on := range flags {
				if on {
					settings[setting] = host.Yes
				}
			}
			if maps.DeleteFunc(settings, func(_ host.Setting, value string) bool { return value == "" }); a.Absent {
				settings = nil
			}
			all[host.Account{Group: group, Name: name}] = settings
		}
	}
	return all
}

func byName(a, b host.Account) int { return cmp.Compare(a.String(), b.String()) } // "group …" sorts before "user …".

func (accounts) plan(ctx context.Context, p *planner) error {
	wanted, found := WantedAccounts(p.want), map[host.Account]host.Settings{}
	implied, err := p.implyGroups(ctx, wanted)
	if err != nil {
		return err
	}
	p.accounts = maps.Clone(wanted)
	for _, original := range p.old.Accounts {
		p.accounts[original.Account] = nil
	}
	all := slices.SortedFunc(maps.Keys(p.accounts), byName)
	for _, account := range all {
		if found[account], err = p.Machine.Accounts.Get(ctx, account); err != nil {
			return about(account.String(), err)
		}
		w, named := wanted[account]
		p.accounts[account] = p.settle(account, found[account], w, named)
	}
	defaults, err := p.chooseIDs(ctx, found, implied)
	if err != nil {
		return err
	}
	for _, account := range all {
		err := p.checkGroups(ctx, account, found[account], wanted[account])
		if want := p.accounts[account]; err == nil && want != nil && !account.Group {
			err = p.planHome(ctx, account, want, defaults[account])
		}
		if err != nil {
			return about(account.String(), err)
		}
		_, before := p.want.Groups[account.Name]
		p.changeAccount(account, found[account], account.Group && !before && (implied[account] || p.goesWithUser(account)))
	}
	return nil
}

// implyGroups gives each user whom the machine did not have a primary group. A user's own is then an account like any other,
// which is made before all users, and goes when no config needs it.
func (p *planner) implyGroups(ctx context.Context, wanted map[host.Account]host.Settings) (map[host.Account]bool, error) {
	implied := map[host.Account]bool{}
	for _, name := range slices.Sorted(maps.Keys(p.want.Users)) {
		user, group := host.Account{Name: name}, host.Account{Group: true, Name: name}
		now, err := p.Machine.Accounts.Find(ctx, user)
		if err != nil {
			return nil, err
		}
		original, known := p.old.Accounts[user.String()]
		switch settings := wanted[user]; {
		case settings == nil, settings[host.PrimaryGroup] != "", original.Existed, !known && now.Name != "":
		case settings[host.NoUserGroup] != "":
			if users, _ := p.Machine.Accounts.Find(ctx, host.Account{Group: true, Name: "users"}); users.Name != "" {
				settings[host.PrimaryGroup] = users.Name
			}
		default:
			settings[host.PrimaryGroup] = name
			if _, named := wanted[group]; !named {
				wanted[group], implied[group] = host.Settings{}, true
				if settings[host.SystemAccount] != "" {
					wanted[group][host.SystemAccount] = host.Yes
				}
			}
		}
	}
	return implied, nil
}

// goesWithUser says whether a group is removed together with the user of the same name.
func (p *planner) goesWithUser(group host.Account) bool {
	user, managed := p.accounts[host.Account{Name: group.Name}]
	return managed && user == nil && p.accounts[group] == nil
}

// settle returns the settings that an account should have, and notes in the ledger what it must keep of the account.
func (p *planner) settle(account host.Account, now, wanted host.Settings, named bool) host.Settings {
	original, known := p.old.Accounts[account.String()]
	if !known {
		original = OriginalAccount{Account: account, Existed: now != nil}
	}
	before, want := p.withoutLockstep(account, now), host.Settings{}
	maps.Copy(before, original.Settings)
	if maps.Copy(want, original.Settings); !original.Existed {
		delete(want, host.ID) // It keeps the id that it has.
	}
	switch {
	case !named && (!original.Existed || now == nil && original.Settings[host.ID] == ""):
		return nil // The config made it, or someone else has removed it.
	case !named:
		return want
	case wanted == nil:
		if original.Settings = before; !original.Existed {
			original.Settings = nil
		}
		p.Ledger.Accounts[account.String()] = original
		return nil
	}
	original.Settings = host.Settings{}
	for setting, value := range wanted {
		if want[setting] = value; !slices.Contains(creationOnly, setting) {
			original.Settings[setting] = withoutGiven(setting, before[setting], value)
		}
	}
	p.Ledger.Accounts[account.String()] = original
	return want
}

// withoutLockstep returns an account's settings with the memberships that it would have if Lockstep had changed no other
// account: a membership is lost with either the user or the group.
func (p *planner) withoutLockstep(account host.Account, now host.Settings) host.Settings {
	settings := host.Settings{}
	maps.Copy(settings, now)
	delete(settings, host.StrayKeys)
	delete(settings, host.OtherKeys)
	members := membersOf(now)
	for _, key := range slices.Sorted(maps.Keys(p.old.Accounts)) {
		other := p.old.Accounts[key]
		member, recorded := other.Settings[host.Member(account.Name)]
		switch {
		case !account.Group && slices.Contains(membersOf(other.Settings), account.Name):
			settings[host.Member(other.Name)] = host.Yes
		case other.Group:
		case member != "" && !slices.Contains(members, other.Name):
			members = append(members, other.Name)
		case recorded && member == "":
			members = slices.DeleteFunc(members, func(name string) bool { return name == other.Name })
		}
	}
	if account.Group {
		settings[host.Members] = strings.Join(members, ",")
	}
	return settings
}

func membersOf(group host.Settings) []string {
	return strings.FieldsFunc(group[host.Members], func(r rune) bool { return r == ',' })
}

// withoutGiven takes from an original the credentials that the config gives. A machine that was provisioned from the
// config has them from the start, and must still lose them when the config drops them.
func withoutGiven(setting host.Setting, original, given string) string {
	if setting != host.Keys && setting != host.PasswordHash || host.Locked(original) {
		return original
	}
	lines, keys := strings.Split(given, "\n"), sshkey.In(given)
	isGiven := func(line string) bool { return slices.Contains(lines, line) || keys.Has(line) }
	return strings.Join(slices.DeleteFunc(strings.Split(original, "\n"), isGiven), "\n")
}

func same(setting host.Setting, a, b string) bool {
	return a == b || setting == host.PasswordHash && host.Locked(a) && host.Locked(b)
}

// changeAccount adds the settings of an account that differ.
func (p *planner) changeAccount(account host.Account, now host.Settings, unpriced bool) {
	lastKeys, astray := now[host.StrayKeys]
	if delete(now, host.StrayKeys); astray { // A rollback must not take away keys that were only out of place.
		now[host.Keys] = cmp.Or(now[host.Keys], lastKeys)
	}
	_, intruded := now[host.OtherKeys]
	delete(now, host.OtherKeys)
	want := p.accounts[account]
	c := AccountChange{account, Swap[host.Settings]{now, want}, unpriced}
	if now != nil && want != nil {
		c.Swap = Swap[host.Settings]{host.Settings{}, host.Settings{}}
		for setting, value := range want {
			again := setting == host.Keys && astray || setting == host.Exclusive && intruded
			if !slices.Contains(creationOnly, setting) && (!same(setting, now[setting], value) || again) {
				c.Before[setting], c.After[setting] = now[setting], value
			}
		}
	}
	if len(c.Before)+len(c.After) > 0 {
		p.Accounts = append(p.Accounts, c)
	}
}

func (accounts) reverse(p, back *Plan) {
	back.AccountFiles = p.AccountFiles
	for _, c := range p.Accounts {
		c.Swap = c.reversed()
		back.Accounts = append(back.Accounts, c)
	}
}

func (accounts) check(ctx context.Context, m Machine, p *Plan) error { return m.CheckAccounts(ctx, p) }

// CheckAccounts says how the accounts differ from a plan that was applied.
func (m Machine) CheckAccounts(ctx context.Context, p *Plan) error {
	for _, c := range p.Accounts {
		now, err := m.Accounts.Get(ctx, c.Account)
		switch {
		case err != nil:
			return about(c.String(), err)
		case now == nil && c.After != nil:
			return fmt.Errorf("%s does not exist", c.Account)
		case now != nil && c.After == nil:
			return fmt.Errorf("%s still exists", c.Account)
		}
		_, astray := now[host.StrayKeys]
		if _, set := c.After[host.Keys]; set && astray && !p.undo {
			return fmt.Errorf("the keys of %s are not where sshd reads them", c.Account)
		}
		for setting, value := range c.After {
			// An empty value stands for a default that only the host knows, unless it means that access is withdrawn.
			_, membership := setting.Membership()
			known := membership || setting == host.Exclusive || setting == host.Keys && !astray || setting != host.Keys && value != ""
			if known && !slices.Contains(creationOnly, setting) && !same(setting, now[setting], value) {
				return fmt.Errorf("the %s of %s is not the config's", setting, c.Account)
			}
		}
	}
	return nil
}

func (accounts) summarize(_ context.Context, p *planner) (lines []line) {
	for _, c := range p.Accounts {
		if c.unpriced {
			continue
		}
		out := &pb.NodeChange{Subject: pb.NodeChangeSubject_NODE_CHANGE_SUBJECT_USER, Name: c.Name, Effect: changed}
		if c.Group {
			out.Subject = pb.NodeChangeSubject_NODE_CHANGE_SUBJECT_GROUP
		}
		switch {
		case c.Before == nil:
			out.Effect = created
		case c.After == nil:
			out.Effect = removed
		default:
			for setting, value := range c.After {
				if _, membership := setting.Membership(); membership {
					out.Aspects = append(out.Aspects, "groups")
				} else if value != c.Before[setting] || len(c.After) == 1 { // Keys that are out of place only move.
					out.Aspects = append(out.Aspects, string(setting))
				}
			}
			out.Aspects = slices.Compact(slices.Sorted(slices.Values(out.Aspects)))
			out.Detail = strings.Join(out.Aspects, ", ")
		}
		lines = append(lines, line{disruption.Change{Kind: c.kind(), Name: c.String()}, []*pb.NodeChange{out}})
	}
	return lines
}

// login are the settings that say how a user gets in.
var login = []host.Setting{host.Keys, host.Exclusive, host.PasswordHash}

func (c AccountChange) changesBesides(settings ...host.Setting) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(c.After)), func(s host.Setting) bool { return !slices.Contains(settings, s) })
}

// kind is Login if a user's keys or password change, for which the disruption policy may have a rule.
func (c AccountChange) kind() disruption.Kind {
	gets := func(setting host.Setting) bool {
		_, changes := c.After[setting]
		has := func(value string) bool { return value != "" && !host.Locked(value) }
		return changes && c.Before != nil || has(c.Before[setting]) || has(c.After[setting])
	}
	if !c.Group && slices.ContainsFunc(login, gets) {
		return disruption.Login
	}
	return disruption.Account
}
