package change

import (
	"context"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/firstboot"
)

// coreGroups are those that CoreOS's own Ignition config gives the user core, and that its /usr/etc therefore does not show.
var coreGroups = []string{"adm", "sudo", "systemd-journal", "wheel"}

// rows is an account database, such as /etc/passwd.
type rows [][]string

func (m Machine) rows(file string) (rows, error) {
	data, err := m.contents(file)
	var all rows
	for line := range strings.Lines(string(data)) {
		all = append(all, strings.Split(strings.TrimSuffix(line, "\n"), ":"))
	}
	return all, err
}

func (r rows) index(name string) int {
	return slices.IndexFunc(r, func(row []string) bool { return row[0] == name })
}

func (r rows) column(name string, column int) (value string, found bool) {
	if i := r.index(name); i >= 0 && column < len(r[i]) {
		return r[i][column], true
	}
	return "", false
}

// madeByIgnition says whether an account comes after the marker.
func (r rows) madeByIgnition(name string) bool {
	marker := r.index(firstboot.Marker)
	return marker >= 0 && r.index(name) > marker
}

func (s *seeder) seedAccounts(context.Context) (err error) {
	now, shipped := map[string]rows{}, map[string]rows{}
	for _, database := range []string{"passwd", "group"} {
		if now[database], err = s.rows("/etc/" + database); err != nil {
			return err
		}
	}
	for _, etc := range s.image.copies["/etc"] {
		for _, database := range []string{"passwd", "group", "shadow"} {
			if shipped[database], err = s.rows(etc + "/" + database); err != nil {
				return err
			}
		}
	}
	for key, w := range s.wanted {
		if w.settings == nil {
			continue // Nothing is left of an account that Ignition removed.
		}
		database := now["passwd"]
		if w.Group {
			database = now["group"]
		}
		original := OriginalAccount{Account: w.Account, Existed: !database.madeByIgnition(w.Name), Settings: host.Settings{}}
		for setting := range w.settings {
			if !original.Existed {
				original.Settings[setting] = ""
			} else if value, known := shippedSetting(shipped, w.Account, setting); known {
				original.Settings[setting] = value
			}
		}
		s.Ledger.Accounts[key] = original
	}
	return nil
}

// shippedSetting returns what the image's own account had. Access that it is not known to have had counts as the config's, and
// so ends with it. Any other setting that is not known stays as it is.
func shippedSetting(shipped map[string]rows, account host.Account, setting host.Setting) (value string, known bool) {
	if group, ok := setting.Membership(); ok {
		members, _ := shipped["group"].column(group, 3)
		if slices.Contains(strings.Split(members, ","), account.Name) || account.Name == "core" && slices.Contains(coreGroups, group) {
			return host.Yes, true
		}
		return "", true
	}
	switch setting {
	case host.Keys:
		return "", true
	case host.PasswordHash:
		if hash, _ := shipped["shadow"].column(account.Name, 1); !account.Group && strings.HasPrefix(hash, "$") {
			return hash, true
		}
		return "", true
	case host.Gecos:
		return shipped["passwd"].column(account.Name, 4)
	case host.Shell:
		return shipped["passwd"].column(account.Name, 6)
	}
	return "", false
}
