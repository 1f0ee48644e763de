package resource_test

import (
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const unitDir = "/etc/systemd/system/"

func TestAUnitWithANewInstallSectionKeepsOnlyItsNewLink(t *testing.T) {
	r := newRig(t)
	before := r.tree()
	r.take(units(`{name: app.service, enabled: true, contents: "[Install]\nWantedBy=a.target\n"}`))
	r.want(unitDir+"a.target.wants/app.service", "-> "+unitDir+"app.service")
	r.take(units(`{name: app.service, enabled: true, contents: "[Install]\nWantedBy=b.target\n"}`))
	r.want(unitDir+"a.target.wants", "", unitDir+"b.target.wants/app.service", "-> "+unitDir+"app.service")
	r.take("")
	r.same("once it is removed", before)
}

func TestMasksDropinsAndEnablementGoBackToWhatTheyWere(t *testing.T) {
	r := newRig(t)
	r.put(unitDir+"multi-user.target.wants/chronyd.service", host.Info{Kind: host.Symlink, Target: "/usr/lib/systemd/system/chronyd.service"})
	r.put(unitDir+"masked.service", host.Info{Kind: host.Symlink, Target: "/dev/null"})
	r.file(unitDir+"own.service", "[Service]\n")
	r.file(unitDir+"own.service.d/old.conf", "[Service]\n")
	before := r.tree()
	r.take(units(
		"{name: chronyd.service, enabled: false, mask: true}", "{name: masked.service, mask: false}", "{name: iscsid.service, enabled: true}",
		`{name: own.service, mask: false, enabled: true, dropins: [{name: old.conf, contents: ""}, {name: new.conf, contents: "[Unit]\n"}]}`,
		`{name: getty@.service, contents: "[Install]\nWantedBy=getty.target\n"}`, "{name: getty@tty2.service, enabled: true}"))
	r.want(unitDir+"chronyd.service", "-> /dev/null", unitDir+"multi-user.target.wants/chronyd.service", "", unitDir+"masked.service", "",
		unitDir+"multi-user.target.wants/iscsid.service", "-> /usr/lib/systemd/system/iscsid.service",
		unitDir+"own.service", "0644 0:0 [Service]\n", unitDir+"own.service.d/old.conf", "", unitDir+"own.service.d/new.conf", "0644 0:0 [Unit]\n",
		unitDir+"getty.target.wants/getty@tty2.service", "-> "+unitDir+"getty@.service")
	r.take("")
	r.same("once they are removed", before)
}

func TestAPathIsComparedWhicheverSectionNamesIt(t *testing.T) {
	r := newRig(t)
	r.take(units(`{name: app.service, contents: "[Unit]"}`))
	if p := r.take(files(file(unitDir+"app.service", "%5BUnit%5D"))); p.Cost != pb.Cost_COST_UNCHANGED {
		t.Errorf("moving a unit's file to storage.files costs %s", p.Cost)
	}
}

func TestAccounts(t *testing.T) {
	r := newRig(t)
	ctx, coreUser := t.Context(), host.Account{Name: "core"}
	r.must(r.Accounts.Set(ctx, coreUser, host.Settings{host.PasswordHash: "$own"}))
	passwd, group := r.show("/etc/passwd"), r.show("/etc/group")
	setting := func(account host.Account, s host.Setting, want string) {
		t.Helper()
		settings, err := r.Accounts.Get(ctx, account)
		if r.must(err); settings[s] != want {
			t.Errorf("the %s of %s is %q, want %q", s, account, settings[s], want)
		}
	}

	if p := r.take("passwd: {users: [{name: core, passwordHash: $new, sshAuthorizedKeys: [one, two]}]}"); p.Cost != pb.Cost_COST_WRITE {
		t.Errorf("keys and a password cost %s", p.Cost)
	}
	r.want("/home/core/.ssh/authorized_keys.d/ignition", "0600 1000:1000 one\ntwo\n", "/home/core/.ssh", "0700 1000:1000 directory")

	p := r.take("passwd: {groups: [{name: ops, gid: 5000}], users: [{name: core, groups: [ops]}, {name: app, shell: /bin/false, passwordHash: $app}]}, " +
		files(file("/home/app/conf", "x", "user: {name: app}", "group: {name: ops}")))
	if p.Cost != pb.Cost_COST_REBOOT {
		t.Errorf("a new user costs %s", p.Cost)
	}
	r.want("/home/app/conf", "0644 1001:5000 x", "/home/app", "0700 1001:1001 directory", "/home/core/.ssh/authorized_keys.d/ignition", "")
	setting(coreUser, host.PasswordHash, "$own")
	setting(coreUser, host.Member("ops"), host.Yes)

	r.take("passwd: {users: [{name: app}, {name: core, shouldExist: false}]}")
	setting(host.Account{Name: "app"}, host.PasswordHash, locked)
	setting(coreUser, host.ID, "")

	r.take("")
	r.want("/etc/passwd", passwd, "/etc/group", group, "/home/app", "0700 1001:1001 directory")
	setting(coreUser, host.PasswordHash, "$own")
}

func TestKeysFollowTheirUser(t *testing.T) {
	r := newRig(t)
	const keys = "/.ssh/authorized_keys.d/ignition"
	r.take("passwd: {users: [{name: core, sshAuthorizedKeys: [key]}]}")
	r.take("passwd: {users: [{name: core, sshAuthorizedKeys: [key], uid: 1600}]}")
	r.want("/home/core", "0700 1600:1000 directory", "/home/core"+keys, "0600 1600:1000 key\n")
	r.take("passwd: {users: [{name: core, sshAuthorizedKeys: [key], homeDir: /srv/core}]}")
	r.want("/home/core"+keys, "", "/srv/core"+keys, "0600 1000:1000 key\n")
	r.take("")
	r.want("/home/core"+keys, "", "/srv/core"+keys, "")
}

const locked = "!"
