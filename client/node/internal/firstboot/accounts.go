package firstboot

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/accounts/passwd"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	provisioned "github.com/lockstep-fleet/lockstep/internal/firstboot"
)

// coreGroups are those that CoreOS's own Ignition config gives the user core, and that its /usr/etc therefore does not show.
var coreGroups = []string{"adm", "sudo", "systemd-journal", "wheel"}

func (s *seeder) table(root, file string) *passwd.Table {
	text, _ := s.Files.Read(path.Join(root, path.Base(file))) // What cannot be read is not known.
	return passwd.Parse(file, string(text))
}

// madeByIgnition says whether an account comes after the marker.
func madeByIgnition(t *passwd.Table, name string) bool {
	index := func(name string) int {
		return slices.IndexFunc(t.Rows, func(row []string) bool { return row[passwd.Name] == name })
	}
	return index(provisioned.Marker) >= 0 && index(name) > index(provisioned.Marker)
}

func (s *seeder) seedAccounts(context.Context) error {
	now := map[bool]*passwd.Table{false: s.table("/etc", passwd.Users), true: s.table("/etc", passwd.Groups)}
	for account, settings := range resource.WantedAccounts(s.want) {
		if settings == nil {
			continue // Nothing is left of an account that Ignition removed.
		}
		original := resource.OriginalAccount{Account: account, Existed: !madeByIgnition(now[account.Group], account.Name), Settings: host.Settings{}}
		for setting := range settings {
			if !original.Existed {
				original.Settings[setting] = ""
			} else if value, known := s.shippedSetting(account, setting); known {
				original.Settings[setting] = value
			}
		}
		s.ledger.Accounts[account.String()] = original
		if own := (host.Account{Group: true, Name: account.Name}); !account.Group && madeByIgnition(now[true], own.Name) {
			s.ledger.Accounts[own.String()] = resource.OriginalAccount{Account: own}
		}
	}
	return nil
}

// shipped returns a column of an account's row in the image's own copy of a file.
func (s *seeder) shipped(file, name string, column int) (value string, found bool) {
	for _, etc := range s.image.copies["/etc"] {
		if row := s.table(etc, file).Find(passwd.Name, name); row != nil {
			return row[column], true
		}
	}
	return "", false
}

// shippedSetting returns what the image's own account had. Access that it is not known to have had counts as the config's, and
// so ends with it. Any other setting that is not known stays as it is.
func (s *seeder) shippedSetting(account host.Account, setting host.Setting) (value string, known bool) {
	if group, ok := setting.Membership(); ok {
		members, _ := s.shipped(passwd.Groups, group, passwd.Members)
		if slices.Contains(strings.Split(members, ","), account.Name) || account.Name == "core" && slices.Contains(coreGroups, group) {
			return host.Yes, true
		}
		return "", true
	}
	switch setting {
	case host.Keys:
		return "", true
	case host.PasswordHash:
		if hash, _ := s.shipped(passwd.Shadow, account.Name, passwd.Hash); !account.Group && strings.HasPrefix(hash, "$") {
			return hash, true
		}
		return "", true
	case host.Gecos:
		return s.shipped(passwd.Users, account.Name, passwd.Gecos)
	case host.Shell:
		return s.shipped(passwd.Users, account.Name, passwd.Shell)
	}
	return "", false
}
