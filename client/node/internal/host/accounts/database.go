package accounts

import (
	"context"
	"errors"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/accounts/passwd"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

const (
	// lookupTimeout bounds the wait for a directory service, which early in boot may never answer.
	lookupTimeout  = 20 * time.Second
	getentNotFound = 2
)

var usesAltfiles = regexp.MustCompile(`(?m)^\s*(passwd|group):[^#\n]*\baltfiles\b`)

// entry is an account as the host knows it. Its row is nil if there is none.
type entry struct {
	host.Account
	row []string
	// local means that it is in /etc, where shadow-utils can change it.
	local bool
}

func filesOf(group bool) (public, secret string) {
	if group {
		return passwd.Groups, passwd.GroupShadow
	}
	return passwd.Users, passwd.Shadow
}

func readTable(file string) (*passwd.Table, error) {
	text, err := disk.ReadText(file)
	return passwd.Parse(file, text), err
}

func readRow(file, name string) ([]string, error) {
	table, err := readTable(file)
	return table.Find(passwd.Name, name), err
}

// imageTable returns the accounts that come with the OS image, as on Fedora CoreOS.
func imageTable(file string) (*passwd.Table, error) {
	sources, err := disk.ReadText("/etc/nsswitch.conf")
	if err != nil || !usesAltfiles.MatchString(sources) {
		return passwd.Parse(file, ""), err
	}
	text, err := disk.ReadText(path.Join("/usr/lib", path.Base(file)))
	return passwd.Parse(file, text), err
}

func find(ctx context.Context, account host.Account) (entry, error) {
	if !validName(account.Name) {
		return entry{Account: account}, nil
	}
	public, _ := filesOf(account.Group)
	row, local, err := search(ctx, public, passwd.Name, account.Name)
	return entry{account, row, local}, err
}

// search looks in the files first, which takes no other process.
func search(ctx context.Context, file string, column int, value string) (row []string, local bool, err error) {
	for i, read := range []func(string) (*passwd.Table, error){readTable, imageTable} {
		table, err := read(file)
		if row := table.Find(column, value); err != nil || row != nil {
			return row, i == 0, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	out, err := tool.Run(ctx, "getent", "--", path.Base(file), value)
	if exitedWith(err, getentNotFound) || errors.Is(err, exec.ErrNotFound) {
		return nil, false, nil
	}
	// The column is compared again, because getent takes a name of digits for an id.
	return passwd.Parse(file, string(out)).Find(column, value), false, err
}

func exitedWith(err error, code int) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	return ok && exit.ExitCode() == code
}

// describe returns every setting of an account but its keys.
func describe(ctx context.Context, e entry) (host.Settings, error) {
	hash, _, err := readHash(e)
	settings := host.Settings{host.ID: e.row[passwd.ID], host.PasswordHash: hash}
	if e.Group {
		settings[host.Members] = e.row[passwd.Members]
	}
	if err != nil || e.Group {
		return settings, err
	}
	settings[host.Gecos], settings[host.Home], settings[host.Shell] = e.row[passwd.Gecos], e.row[passwd.Home], e.row[passwd.Shell]
	primary, _, err := search(ctx, passwd.Groups, passwd.ID, e.row[passwd.GID])
	if err != nil {
		return nil, err
	}
	if settings[host.PrimaryGroup] = e.row[passwd.GID]; primary != nil {
		settings[host.PrimaryGroup] = primary[passwd.Name]
	}
	groups, err := groupsOf(passwd.Groups, e.Name)
	for _, group := range groups {
		settings[host.Member(group)] = host.Yes
	}
	return settings, err
}

// readHash also says whether the account has a place for a hash, which it lacks if its creation was cut short.
func readHash(e entry) (hash string, present bool, err error) {
	if e.row[passwd.Hash] != "x" {
		return e.row[passwd.Hash], true, nil
	}
	_, secret := filesOf(e.Group)
	row, err := readRow(secret, e.Name)
	if row == nil {
		return "", false, err
	}
	return row[passwd.Hash], true, err
}

// groupsOf lists the groups in one file that name a user as a member.
func groupsOf(file, name string) ([]string, error) {
	table, err := readTable(file)
	var groups []string
	for _, row := range table.Rows {
		if slices.Contains(passwd.MembersOf(row), name) {
			groups = append(groups, row[passwd.Name])
		}
	}
	return groups, err
}
