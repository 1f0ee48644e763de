package change

import (
	"strings"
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
	r.must(r.Systemd.Enable(t.Context(), "chronyd.service"))
	r.put(unitDir+"masked.service", host.Info{Kind: host.Symlink, Target: devNull})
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

func TestKernelArguments(t *testing.T) {
	// Each step is "what the config wants => the command line". A - marks an argument that must be absent, and a step
	// with no arrow is an edit by hand.
	for name, steps := range map[string][]string{
		"a new value replaces the old": {"ro", "hugepages=32 a => ro hugepages=32 a", "hugepages=4 a => ro hugepages=4 a", " => ro"},
		"order and repeats are kept": {
			"ro", "hugepagesz=1G hugepages=4 hugepagesz=2M hugepages=1024 => ro hugepagesz=1G hugepages=4 hugepagesz=2M hugepages=1024",
			"hugepagesz=2M hugepages=4 hugepagesz=1G hugepages=4 => ro hugepagesz=2M hugepages=4 hugepagesz=1G hugepages=4", " => ro",
		},
		"reordering is a change":           {"ro", "a b => ro a b", "b a => ro b a"},
		"one already gone counts as gone":  {"ro", "a b => ro a b", "ro b", "b => ro b", " => ro"},
		"one removed by hand is put back":  {"ro", "a => ro a", "ro", "a => ro a"},
		"one added by hand stays":          {"ro", "a => ro a", "ro a mine", "a => ro a mine", "b => ro mine b", " => ro mine"},
		"the machine's own are taken over": {"hugepages=32 ro", "hugepages=32 => hugepages=32 ro", "hugepages=4 => ro hugepages=4", " => ro hugepages=32"},
		"the machine's own are not lost":   {"quiet ro", "quiet a => quiet ro quiet a", " => quiet ro"},
		"one that must be absent returns":  {"quiet ro", "-quiet => ro", "-quiet a => ro a", " => ro quiet"},
	} {
		t.Run(name, func(t *testing.T) {
			var booted []string
			var ledger Kernel
			for _, step := range steps {
				config, want, isConfig := strings.Cut(step, " => ")
				if !isConfig {
					booted = strings.Fields(step)
					continue
				}
				var present, absent []string
				for argument := range strings.FieldsSeq(config) {
					if name, ok := strings.CutPrefix(argument, "-"); ok {
						absent = append(absent, name)
					} else {
						present = append(present, argument)
					}
				}
				for range 2 { // The second time, nothing may change.
					if booted, ledger = ledger.next(booted, present, absent); strings.Join(booted, " ") != want {
						t.Fatalf("%q gave %q", step, booted)
					}
				}
			}
		})
	}
}
