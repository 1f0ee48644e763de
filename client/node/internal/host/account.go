package host

import (
	"context"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/sshkey"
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
	// Keys are the SSH keys that Lockstep put where sshd reads them, one a line. Others are not part of it.
	Keys Setting = "keys"
	// Exclusive is Yes if the user's other keys have been set aside. They come back when it is unset.
	Exclusive Setting = "exclusive"
)

// Members are a group's, with commas between. Get returns them, and they count only when the group is created.
const Members Setting = "members"

// StrayKeys comes only from Get. It is present if Keys must be set again even to the same value, as when some lie where
// sshd no longer reads. Its value is the keys that a rollback should leave, which may be none.
const StrayKeys Setting = "strayKeys"

// OtherKeys comes only from Get. It is present if an Exclusive user has been given another key since.
const OtherKeys Setting = "otherKeys"

// These count only when an account is created, and are either Yes or unset.
const (
	SystemAccount Setting = "system"
	NoCreateHome  Setting = "noCreateHome"
	NoUserGroup   Setting = "noUserGroup"
	NoLogInit     Setting = "noLogInit"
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

// Locked says whether a password hash is only a lock, of which there are several spellings.
func Locked(hash string) bool { return hash != "" && strings.Trim(hash, "!*") == "" }

// Proposal is what an update would do to an account.
type Proposal struct {
	Account
	// Settings are those that would change. Nil means that the account would be deleted.
	Settings Settings
	// HasKeys says whether the user would have keys, changed or not.
	HasKeys bool
	// SSHFiles is the text that the update gives to files under SSHDir. That of a file which it removes is empty.
	SSHFiles map[string]string
}

// SSHDir holds sshd's config.
const SSHDir = "/etc/ssh"

// Identity is what an account's row says. In the zero value, there is no such account.
type Identity struct {
	Name string
	ID   uint32
	// Only a user has these.
	GID  uint32
	Home string
}

// Defaults are what the host would give a new account.
type Defaults struct {
	ID, Home string
	HomeMode uint32
}

// Skeleton holds what a new home is filled with.
const Skeleton = "/etc/skel"

// UserLister returns the users of a directory service, in the form of /etc/passwd. With an error it may return some.
type UserLister func(context.Context) (string, error)

// Accounts is the user database.
type Accounts interface {
	// Find is much cheaper than Get, which may have to ask sshd.
	Find(ctx context.Context, account Account) (Identity, error)
	// Holder finds the user or the group that has an id.
	Holder(ctx context.Context, group bool, id string) (Identity, error)
	// Defaults chooses the id that the account last had, or else the preferred one, or else the next that is free. It never
	// chooses one of those to avoid.
	Defaults(ctx context.Context, account Account, system bool, preferred string, avoid []string) (Defaults, error)
	// Admit says why the host could not carry out a proposal. If it could, keysFile is where the keys would go, if known.
	Admit(ctx context.Context, proposal Proposal) (keysFile string, err error)
	// PlaceKeys moves all keys that were set to where sshd reads them now. It must follow a change to sshd's config.
	PlaceKeys(ctx context.Context) error
	// ForgetKeys takes keys out of those that were set aside for an Exclusive user, so that they never come back.
	ForgetKeys(ctx context.Context, user string, keys sshkey.Set) error
	// Get returns all settings of an account, or nil if it does not exist.
	Get(ctx context.Context, account Account) (Settings, error)
	// Set changes the given settings, and first creates the account if need be.
	// A user's keys follow it to a new home, and its home and keys to a new id.
	Set(ctx context.Context, account Account, settings Settings) error
	// Delete removes an account and its keys, but not its home.
	Delete(ctx context.Context, account Account) error
}
