package forecast

import (
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// account is what a spec says of a user or a group. The zero value is that of one that it does not name.
type account struct {
	named, absent bool
	// values holds the settings that are given, other than those below.
	values       map[string]string
	password     string
	keys, groups []string
}

func id(value *uint32) string {
	if value == nil {
		return ""
	}
	return strconv.FormatUint(uint64(*value), 10)
}

func users(spec *pb.MachineSpec) map[string]account {
	all := map[string]account{}
	for _, u := range spec.GetUsers() {
		all[u.GetName()] = account{
			named: true, absent: u.GetAbsent(), password: u.GetPasswordHash(), keys: u.GetSshAuthorizedKeys(), groups: u.GetGroups(),
			values: map[string]string{
				"uid": id(u.Uid), "gecos": u.GetGecos(), "home": u.GetHomeDir(), "shell": u.GetShell(), "primary group": u.GetPrimaryGroup(),
			},
		}
	}
	return all
}

func groups(spec *pb.MachineSpec) map[string]account {
	all := map[string]account{}
	for _, g := range spec.GetGroups() {
		all[g.GetName()] = account{named: true, absent: g.GetAbsent(), password: g.GetPasswordHash(), values: map[string]string{"gid": id(g.Gid)}}
	}
	return all
}

func (c *comparison) compareAccounts() {
	for _, kind := range []struct {
		name string
		list func(*pb.MachineSpec) map[string]account
	}{{"group", groups}, {"user", users}} {
		before, after := kind.list(c.from.spec), kind.list(c.to.spec)
		for _, name := range union(before, after) {
			c.compareAccount(entry{kind.name, name}, before[name], after[name])
		}
	}
}

func (c *comparison) compareAccount(of entry, a, b account) {
	told := &pb.Difference{Details: details(a.values, b.values)}
	var other, login doubt
	for _, d := range told.GetDetails() {
		other = max(other, compareValues(d.GetBefore(), d.GetAfter()))
	}
	if memberships := items("member of", a.groups, b.groups); len(memberships) > 0 {
		told.Details, other = append(told.Details, memberships...), max(other, maybe)
	}
	if !slices.Equal(a.keys, b.keys) {
		told.Details, login = append(told.Details, items("ssh key", a.keys, b.keys)...), compareValues(strings.Join(a.keys, "\n"), strings.Join(b.keys, "\n"))
		if len(without(a.keys, b.keys))+len(without(b.keys, a.keys)) == 0 {
			detail(told, "ssh keys", "", "in another order")
		}
	}
	if a.password != b.password {
		verdict := comparePasswords(told, a.password, b.password)
		if of.kind == "group" {
			other = max(other, verdict)
		} else {
			login = max(login, verdict)
		}
	}
	// Whether any other account is made, or was, only the machine knows.
	builtIn := of.name == root || of.name == "core" && c.hasCore
	switch {
	case a.named && b.named && a.absent != b.absent:
		other = differs
	case a.named != b.named && (!builtIn || a.absent || b.absent):
		other = max(other, maybe)
	}
	if other == same && login == same && a.named == b.named {
		return
	}
	d := c.difference(of, a.named, b.named)
	detail(d, "exists", exists(a, b), exists(b, a))
	d.Details = append(d.Details, told.GetDetails()...)
	// A node prices an account once, and as a login only if nothing else differs. The costlier of the two comes to the same.
	name := of.kind + " " + of.name
	if other != same {
		c.price(d, change{Change: disruption.Change{Kind: disruption.Other, Name: name}, sure: other == differs})
	}
	if login != same {
		c.price(d, change{Change: disruption.Change{Kind: disruption.Login, Name: name}, sure: login == differs})
	}
}

func exists(a, other account) string {
	if a.absent || a.named && other.absent {
		return strconv.FormatBool(!a.absent)
	}
	return ""
}

// compareValues compares settings of which the empty one is the machine's own.
func compareValues(a, b string) doubt {
	switch {
	case a == b:
		return same
	case a == "" || b == "":
		return maybe
	}
	return differs
}

// comparePasswords tells that a hash changes, and nothing of the hash.
func comparePasswords(d *pb.Difference, a, b string) doubt {
	switch {
	case a == "":
		detail(d, "password", "", hidden)
	case b == "":
		detail(d, "password", hidden, "")
	default:
		detail(d, "password", hidden, "(another, hidden)")
	}
	if !strings.Contains(a, "$") && !strings.Contains(b, "$") { // Both may be ways to lock the account.
		return maybe
	}
	return compareValues(a, b)
}
