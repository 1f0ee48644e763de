package accounts

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/accounts/passwd"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

const (
	// noPassword matches no password. Unlike "!", it does not make an sshd without PAM refuse keys too.
	noPassword = "*"
	// filesOnly names this same root. With a prefix, shadow-utils consult neither NSS nor the running processes.
	// They take "/" for no prefix, and SELinux would find no label for a path that began with "/.".
	filesOnly = "--prefix=//"
	userBusy  = 8
)

var databaseFiles = []string{passwd.Users, passwd.Shadow, passwd.Groups, passwd.GroupShadow, "/etc/subuid", "/etc/subgid"}

// shadow runs one of shadow-utils on a name. Each option must be one argument, as in --comment=TEXT: the tools look for
// --root and --prefix among all arguments before they parse any.
func shadow(ctx context.Context, program, name string, options ...string) error {
	clearStaleLocks()
	_, err := tool.Run(ctx, program, slices.Concat(options, []string{"--", name})...)
	if slices.Contains(options, filesOnly) {
		return errors.Join(err, tool.Relabel(ctx, databaseFiles...))
	}
	return err
}

// evenIfBusy changes a user who may have processes. They keep the ids that they have, until the reboot that such a change
// costs. To wait for them could hold a rollback for ever, and userdel --force also removes a group that others depend on.
func evenIfBusy(ctx context.Context, program, name string, options ...string) error {
	err := shadow(ctx, program, name, options...)
	if exitedWith(err, userBusy) {
		return shadow(ctx, program, name, append([]string{filesOnly}, options...)...)
	}
	return err
}

// clearStaleLocks removes the lock files of a tool that was killed. The tools do so only if the process id in the file is
// whole and unused, which after a power cut it may never be. A live tool also holds the lock of lckpwdf(3).
func clearStaleLocks() {
	guard, err := os.OpenFile("/etc/.pwd.lock", os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return // The tool reports it.
	}
	defer func() { _ = guard.Close() }()
	if unix.FcntlFlock(guard.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}) != nil {
		return
	}
	for _, file := range databaseFiles {
		_ = os.Remove(file + ".lock")
	}
}

// setHash sets the password of an account that exists, and never to an empty one.
func setHash(ctx context.Context, account host.Account, hash string) error {
	program := "chpasswd"
	if account.Group {
		program = "chgpasswd"
	}
	if hash == "" || host.Locked(hash) && !account.Group {
		hash = noPassword
	}
	found, err := find(ctx, account)
	if err != nil || found.row == nil {
		return err
	}
	now, present, err := readHash(found)
	if err != nil || now == hash || !found.local && !present && hash == noPassword {
		return err
	}
	store := func(option string) error {
		clearStaleLocks()
		_, err := tool.Command{Name: program, Args: []string{option}, Stdin: strings.NewReader(account.Name + ":" + hash + "\n")}.Run(ctx)
		return err
	}
	// From release 4.19 on, --encrypted refuses what it does not take for a hash: at first even "*" and sound hashes. The method
	// NONE stores the text as it is, too. usermod would show the hash in the list of processes.
	if err = store("--encrypted"); err != nil && strings.Contains(err.Error(), "invalid password hash") {
		err = store("--crypt-method=NONE")
	}
	if err != nil && !host.Locked(hash) && strings.Contains(err.Error(), hash) {
		return errors.New(strings.ReplaceAll(err.Error(), hash, "(the hash)"))
	}
	return err
}

// setMember puts a user in a group or out of it, in both of the files that list members.
func setMember(ctx context.Context, name, group string, member bool) error {
	public, err1 := readRow(passwd.Groups, group)
	secret, err2 := readRow(passwd.GroupShadow, group)
	listed := func(row []string) bool { return slices.Contains(passwd.MembersOf(row), name) }
	switch err := errors.Join(err1, err2); {
	case err != nil, public == nil && !member, listed(public) == member && (secret == nil || listed(secret) == member):
		return err
	case public == nil:
		if err := copyGroup(ctx, group); err != nil {
			return err
		}
	}
	// Adding comes first either way: gpasswd fails to remove a user whom only one of the files lists.
	if member || !listed(public) || secret != nil && !listed(secret) {
		if err := shadow(ctx, "gpasswd", group, "--add="+name); err != nil || member {
			return err
		}
	}
	return shadow(ctx, "gpasswd", group, "--delete="+name)
}

// variables reads a file of names and values, such as login.defs.
func variables(text string) map[string]string {
	values := map[string]string{}
	for line := range strings.Lines(text) {
		if fields := strings.Fields(strings.Replace(line, "=", " ", 1)); len(fields) > 1 {
			values[fields[0]] = strings.Trim(fields[1], `"`)
		}
	}
	return values
}

func loginDefs() (map[string]string, error) {
	text, err := disk.ReadText("/etc/login.defs")
	return variables(text), err
}

// userDefaults returns the shell and the home that useradd would give a user.
func userDefaults(ctx context.Context, name string) (host.Settings, error) {
	out, err := tool.Run(ctx, "useradd", "--defaults")
	values := variables(string(out))
	return host.Settings{host.Shell: values["SHELL"], host.Home: values["HOME"] + "/" + name}, err
}
