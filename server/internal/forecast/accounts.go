package forecast

import (
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// account is what a spec says of a user or a group. The zero value is that of an account which it does not name.
type account struct {
	desired.Account
	named bool
}

// settings are those that a plan shows as they are. Only a group's id is a gid.
func (a account) settings(kind string) map[string]string {
	if kind == "group" {
		return map[string]string{"gid": a.ID}
	}
	return map[string]string{"uid": a.ID, "gecos": a.Gecos, "home": a.Home, "shell": a.Shell, "primary group": a.PrimaryGroup}
}

func (c *comparison) compareAccounts() {
	compareAll := func(kind string, before, after map[string]desired.Account) {
		for _, name := range union(before, after) {
			var a, b account
			a.Account, a.named = before[name]
			b.Account, b.named = after[name]
			c.compareAccount(desired.Key{Kind: kind, Name: name}, a, b)
		}
	}
	compareAll("group", c.from.Groups, c.to.Groups)
	compareAll("user", c.from.Users, c.to.Users)
}

func (c *comparison) compareAccount(of desired.Key, a, b account) {
	told := &pb.Difference{Details: details(a.settings(of.Kind), b.settings(of.Kind))}
	var other, login likeness
	for _, d := range told.GetDetails() {
		other = max(other, compareValues(d.GetBefore(), d.GetAfter()))
	}
	if memberships := items("member of", a.Groups, b.Groups); len(memberships) > 0 {
		told.Details, other = append(told.Details, memberships...), max(other, maybe)
	}
	if !slices.Equal(a.Keys, b.Keys) {
		told.Details = append(told.Details, items("ssh key", a.Keys, b.Keys)...)
		login = compareValues(strings.Join(a.Keys, "\n"), strings.Join(b.Keys, "\n"))
		if len(without(a.Keys, b.Keys))+len(without(b.Keys, a.Keys)) == 0 {
			detail(told, "ssh keys", "", "in another order")
		}
	}
	if a.KeysExclusive != b.KeysExclusive { // The machine may have no other keys.
		detail(told, "ssh_keys_exclusive", strconv.FormatBool(a.KeysExclusive), strconv.FormatBool(b.KeysExclusive))
		login = max(login, maybe)
	}
	if a.PasswordHash != b.PasswordHash {
		verdict := maybe
		if !c.Blinded || a.PasswordHash == "" || b.PasswordHash == "" {
			verdict = comparePasswords(told, a.PasswordHash, b.PasswordHash)
		}
		if of.Kind == "group" {
			other = max(other, verdict)
		} else {
			login = max(login, verdict)
		}
	}
	// Whether any other account is made, or was, only the machine knows.
	builtIn := of.Name == root || of.Name == "core" && c.hasCore
	switch {
	case a.named && b.named && a.Absent != b.Absent:
		other = differs
	case a.named != b.named && (!builtIn || a.Absent || b.Absent):
		other = max(other, maybe)
	}
	if of.Kind == "user" && a.Absent != b.Absent { // The machine's own user may have keys or a password.
		login = max(login, maybe)
	}
	if other == same && login == same && a.named == b.named {
		return
	}
	d := c.difference(of, a.named, b.named)
	detail(d, "exists", exists(a, b), exists(b, a))
	d.Details = append(d.Details, told.GetDetails()...)
	// A node prices an account once, and as a login if that differs. The costlier of the two comes to the same.
	name := of.Kind + " " + of.Name
	if other != same {
		c.price(d, change{Change: disruption.Change{Kind: disruption.Account, Name: name}, sure: other == differs})
	}
	if login != same {
		c.price(d, change{Change: disruption.Change{Kind: disruption.Login, Name: name}, sure: login == differs})
	}
}

func exists(a, other account) string {
	if a.Absent || a.named && other.Absent {
		return strconv.FormatBool(!a.Absent)
	}
	return ""
}

// compareValues compares settings of which the empty one is the machine's own.
func compareValues(a, b string) likeness {
	switch {
	case a == b:
		return same
	case a == "" || b == "":
		return maybe
	}
	return differs
}

// comparePasswords tells that a hash changes, and nothing of the hash.
func comparePasswords(d *pb.Difference, a, b string) likeness {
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
