package ignition

import (
	"math"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// maxID is one less than (uid_t)-1, which chown takes for "leave it alone".
const maxID = math.MaxUint32 - 1

// passwd keeps an empty password hash, unlike other empty fields: it is how a later config withdraws an earlier one's.
func (r Reader) passwd(passwd *types.Passwd, v manifest.Value) {
	for i := range passwd.Users {
		user, at := &passwd.Users[i], v.Get("users").Index(i)
		r.note(User, user.Name, at.Get("name"))
		unsetEmpty(&user.Gecos, &user.HomeDir, &user.Shell, &user.PrimaryGroup)
		checkAccountName(&user.Name, at.Get("name"))
		checkAccountName(user.PrimaryGroup, at.Get("primaryGroup"))
		checkID(user.UID, at.Get("uid"))
		checkColumn(user.Gecos, at.Get("gecos"))
		checkColumn(user.PasswordHash, at.Get("passwordHash"))
		checkHash(user.PasswordHash, at.Get("passwordHash"))
		checkPathColumn(user.HomeDir, at.Get("homeDir"))
		checkPathColumn(user.Shell, at.Get("shell"))
		if user.HomeDir != nil && reservedBy(path.Clean(*user.HomeDir)) == stateDirectory {
			at.Get("homeDir").Errorf("the home is in %s, which no config may write to; choose another", stateDirectory)
		}
		for j, group := range user.Groups {
			checkAccountName(new(string(group)), at.Get("groups").Index(j))
		}
		user.Groups = unique(user.Groups)
		user.SSHAuthorizedKeys = splitKeys(user.SSHAuthorizedKeys, at.Get("sshAuthorizedKeys"))
	}
	for i, group := range passwd.Groups {
		at := v.Get("groups").Index(i)
		r.note(Group, group.Name, at.Get("name"))
		checkAccountName(&group.Name, at.Get("name"))
		checkID(group.Gid, at.Get("gid"))
		checkColumn(group.PasswordHash, at.Get("passwordHash"))
	}
}

func checkID(id *int, at manifest.Value) {
	if id != nil && (*id < 0 || int64(*id) > maxID) {
		at.Errorf("the id %d is out of range; write one from 0 to %d", *id, int64(maxID))
	}
}

func checkAccountName(name *string, at manifest.Value) {
	switch {
	case name == nil:
	case *name == "":
		at.Errorf("the name is missing; write the user's or the group's name")
	case HasControl(*name) || strings.ContainsAny(*name, ":,/ ") || strings.ContainsAny((*name)[:1], "-+") ||
		strings.Trim(*name, ".") == "" || len(*name) > maxName:
		// The name is not quoted, as one with a colon may be a whole line of /etc/shadow.
		at.Errorf(`this is not a user or group name; start with a letter, a digit or "_", and leave out ":", ",", "/", ` +
			"spaces and control characters")
	default:
		manifest.CheckLiteral(at, *name)
	}
}

// checkColumn refuses what would break out of its column in /etc/passwd or /etc/shadow.
func checkColumn(value *string, at manifest.Value) {
	if value != nil && (HasControl(*value) || strings.Contains(*value, ":")) {
		at.Errorf(`the value has a colon, a line break or another control character, which would corrupt the account ` +
			`database; remove it, and in YAML start a block with "|-", not "|"`)
	}
}

// hashLike is a hash in a modern or the traditional form of crypt(3), or one of the marks of a locked password.
var hashLike = regexp.MustCompile(`^([!*].*|\$\w+[$,].+|[./0-9A-Za-z]{13}|x?)$`)

func checkHash(hash *string, at manifest.Value) {
	if hash != nil && !hashLike.MatchString(*hash) {
		at.Warnf("this is not a password hash, so no password will work; write what `openssl passwd -6` prints")
	}
}

// keyLike finds a key's type and the start of its base64, which options may come before.
var keyLike = regexp.MustCompile(`^#|(^|\s)(ssh|ecdsa|sk)-\S+\s+AAAA[0-9A-Za-z+/]{20}`)

func checkPathColumn(value *string, at manifest.Value) {
	checkColumn(value, at)
	if value != nil && (!path.IsAbs(*value) || slices.Contains(strings.Split(*value, "/"), "..")) {
		at.Errorf(`the path is not absolute, or has ".."; write it in full, starting with "/"`)
	} else if value != nil {
		manifest.CheckLiteralPath(at, *value)
	}
}

// splitKeys makes one item of each line, since an item is often a whole authorized_keys file.
func splitKeys(items []types.SSHAuthorizedKey, at manifest.Value) []types.SSHAuthorizedKey {
	var keys []types.SSHAuthorizedKey
	for i, item := range items {
		warned := false
		for line := range strings.Lines(string(item)) {
			line = strings.TrimSpace(line)
			switch {
			case line == "":
				continue
			case HasControl(strings.ReplaceAll(line, "\t", " ")):
				at.Index(i).Errorf("the key has a control character; paste it again from its .pub file")
			case strings.HasPrefix(line, "-----BEGIN") && strings.Contains(line, "PRIVATE KEY"):
				at.Index(i).Errorf("this is a private key; write the public one, from the .pub file")
			case !keyLike.MatchString(line) && !warned:
				at.Index(i).Warnf("this is not an SSH public key, so sshd will ignore it; paste the one line of a .pub file")
				warned = true
			}
			keys = append(keys, types.SSHAuthorizedKey(line))
		}
	}
	return unique(keys)
}
