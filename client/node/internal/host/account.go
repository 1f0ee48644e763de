package host

import (
	"context"
	"strings"
)

// Account is a user or a group.
type Account struct {
	Group bool   `json:"group,omitempty"`
	Name  string `json:"name"`
}

func (a Account) String() string {
	if a.Group {
		return "group " + a.Name
	}
	return "user " + a.Name
}

// Setting is one property of an account.
type Setting string

// The settings. A group has only the first two.
const (
	ID           Setting = "id"
	PasswordHash Setting = "passwordHash"
	Gecos        Setting = "gecos"
	Home         Setting = "home"
	Shell        Setting = "shell"
	PrimaryGroup Setting = "primaryGroup"
	// Keys are the SSH keys that Lockstep put there, one a line. Others are not part of it.
	Keys Setting = "keys"
)

// These count only when an account is created, and are either Yes or unset.
const (
	System       Setting = "system"
	NoCreateHome Setting = "noCreateHome"
	NoUserGroup  Setting = "noUserGroup"
	NoLogInit    Setting = "noLogInit"
)

// Yes is the value of a setting that is on.
const Yes = "yes"

const memberPrefix = "member:"

// Member is the setting for being in a supplementary group.
func Member(group string) Setting { return Setting(memberPrefix + group) }

// Membership returns the group that a Member setting is for.
func (s Setting) Membership() (group string, ok bool) {
	return strings.CutPrefix(string(s), memberPrefix)
}

// Settings are some of an account's settings. An empty value is the host's default; for a password, that is locked.
type Settings map[Setting]string

// Accounts is the user database.
type Accounts interface {
	// Get returns all settings of an account, or nil if it does not exist.
	Get(ctx context.Context, account Account) (Settings, error)
	// Set changes the given settings, and first creates the account if need be.
	// A user's keys follow it to a new home, and its home and keys to a new id.
	Set(ctx context.Context, account Account, settings Settings) error
	// Delete removes an account and its keys, but not its home.
	Delete(ctx context.Context, account Account) error
}
