package desired

import (
	"strconv"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Account is what a spec says of a user or a group. An empty setting is left to the machine.
type Account struct {
	// Absent means that the account must not exist.
	Absent           bool
	ID, PasswordHash string

	// Only a user has these.
	Gecos, Home, Shell, PrimaryGroup string
	Keys, Groups                     []string
	// KeysExclusive means that no other key may log in.
	KeysExclusive bool

	// These count only for an account that the machine did not have.
	System, NoCreateHome, NoUserGroup, NoLogInit bool
}

func user(u *pb.User) Account {
	return Account{
		Absent: u.GetAbsent(), ID: id(u.Uid), PasswordHash: u.GetPasswordHash(),
		Gecos: u.GetGecos(), Home: u.GetHomeDir(), Shell: u.GetShell(), PrimaryGroup: u.GetPrimaryGroup(),
		Keys: u.GetSshAuthorizedKeys(), Groups: u.GetGroups(), KeysExclusive: u.GetSshKeysExclusive(),
		System: u.GetSystem(), NoCreateHome: u.GetNoCreateHome(), NoUserGroup: u.GetNoUserGroup(), NoLogInit: u.GetNoLogInit(),
	}
}

func group(g *pb.Group) Account {
	return Account{Absent: g.GetAbsent(), ID: id(g.Gid), PasswordHash: g.GetPasswordHash(), System: g.GetSystem()}
}

func id(value *uint32) string {
	if value == nil {
		return ""
	}
	return strconv.FormatUint(uint64(*value), 10)
}
