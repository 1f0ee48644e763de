//go:build realhost

package accounts

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

const (
	hash     = "$6$salt$hash"
	database = "cd /etc; sort passwd shadow group gshadow subuid subgid"
)

func TestUserComesAndGoes(t *testing.T) {
	inContainer(t, func(m machine) {
		before, ops := m.sh(database), groupNamed("ops")
		m.set(ops, host.Settings{host.ID: "5000", host.PasswordHash: hash})
		m.set(named("ann"), host.Settings{
			host.Gecos: "--root", host.Shell: "/bin/bash", host.PasswordHash: hash, host.Member("ops"): host.Yes, host.Keys: "one",
		})
		m.set(named("app"), host.Settings{host.SystemAccount: host.Yes, host.NoCreateHome: host.Yes, host.PrimaryGroup: "ops"})
		m.want("id ann; id app; ls /home; stat -c %U ~ann ~ann/.bashrc; grpck -r",
			"uid=1000(ann) gid=1000(ann) groups=1000(ann),5000(ops)\nuid=999(app) gid=5000(ops) groups=5000(ops)\nann\nann\nann")
		m.set(ops, host.Settings{host.ID: "5001"})
		m.set(named("ann"), host.Settings{host.Gecos: "", host.Shell: "", host.PasswordHash: "", host.Member("ops"): ""})
		m.want("id -g app; id -G ann; getent passwd ann; getent shadow ann app | cut -d: -f2", "5001\n1000\nann:x:1000:1000::/home/ann:/bin/sh\n*\n*")
		for range 2 {
			m.delete(named("ann"))
			m.delete(named("app"))
			m.delete(ops)
		}
		m.want(database, before)
		m.want("ls -A /home/ann/.ssh; ls /home/ann/.bashrc", "/home/ann/.bashrc")
	})
}

func TestDeletionCanBeUndone(t *testing.T) {
	inContainer(t, func(m machine) {
		entries := database + " | tr '!' '*' | sort"
		if !strings.Contains(m.sh("chage --help"), "--mindays") { // Release 4.20 has no means to put that column back.
			entries += ` | awk -F: -v OFS=: 'NF == 9 { $4 = "" } 1'`
		}
		m.sh("groupadd ops; useradd -m -G ops ann; useradd -g ann -G ops bob")
		m.sh("usermod -p '" + hash + "' --del-subuids 100000-165535 --add-subuids 900000-900009 --add-subgids 800000-800009 ann")
		m.sh(`sed -Ei 's/^(ann:[^:]*:[^:]*):[^:]*/\1:2/' /etc/shadow`)
		m.sh("chage --lastday 0 --maxdays -1 --inactive 4 --expiredate 2020-01-01 ann")
		before, ann, ops := m.sh(entries), m.get(named("ann")), m.get(groupNamed("ops"))
		m.delete(named("ann"))
		m.want("id -gn bob", "ann")
		m.must(m.Set(m.t.Context(), named("ann"), ann))
		m.sh("gpasswd -M ann,bob ops")
		m.delete(groupNamed("ops"))
		m.set(groupNamed("ops"), ops)
		m.want(entries, before)
	})
}

func TestAReturningUserSharesNoSubordinateIDsAndAgesANewPasswordAfresh(t *testing.T) {
	inContainer(t, func(m machine) {
		m.set(named("ann"), host.Settings{})
		m.sh("chage --lastday 5 --maxdays 30 ann")
		m.delete(named("ann"))
		m.sh("useradd -u 2000 bob")
		m.set(named("ann"), host.Settings{host.PasswordHash: hash})
		m.want("sort /etc/subuid", "ann:165536:65536\nbob:100000:65536")
		m.want(`awk -F: '$1 == "ann" {print ($3 > 5), $5}' /etc/shadow`, "1 30")
	})
}

func TestADeletedUsersIDIsNotInherited(t *testing.T) {
	inContainer(t, func(m machine) {
		m.sh("echo 'HOME_MODE 0750' >>/etc/login.defs")
		m.set(named("ann"), host.Settings{})
		m.delete(named("ann"))
		m.set(named("bob"), host.Settings{})
		m.set(named("ann"), host.Settings{})
		m.want("id -u bob; id -g bob; id -u ann; id -g ann", "1001\n1001\n1000\n1000")
		m.delete(named("ann"))
		m.set(named("eve"), host.Settings{host.ID: "1000"})
		m.want("stat -c '%a %U' /home/ann", "700 root")
		m.set(named("ann"), host.Settings{host.Keys: "one"})
		m.want("stat -c '%a %U' /home/ann /home/ann/.bashrc", "750 ann\n644 ann")
	})
}

func TestRunningProcessesHoldNothingUp(t *testing.T) {
	inContainer(t, func(m machine) {
		m.set(named("ann"), host.Settings{host.Keys: "one"})
		for _, uid := range []uint32{1000, 1600} {
			cmd := exec.CommandContext(m.t.Context(), "sleep", "600")
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: 1000}}
			m.must(cmd.Start())
		}
		m.want("userdel ann 2>/dev/null || echo $?", fmt.Sprint(userBusy))
		m.set(named("ann"), host.Settings{host.ID: "1600", host.Home: "/srv/ann"})
		m.want("find /home/ann /srv/ann -name 'auth*' -printf '%p %U\n'; stat -c %u /home/ann/.bashrc", "/srv/ann/.ssh/authorized_keys 1600\n1600")
		m.delete(named("ann"))
	})
}

func TestAFailedCreationCanBeRolledBack(t *testing.T) {
	inContainer(t, func(m machine) {
		before := m.sh(database)
		for _, settings := range []host.Settings{{host.ID: "1"}, {host.Home: "/etc/passwd/ann"}, {host.Member("none"): host.Yes}} {
			settings[host.PasswordHash] = hash
			if err := m.Set(m.t.Context(), named("ann"), settings); err == nil || strings.Contains(err.Error(), hash) {
				m.t.Errorf("%q gave %v", settings, err)
			}
			m.delete(named("ann"))
			m.want(database, before)
		}
	})
}

func TestNoPasswordIsEmptyOrBarsKeys(t *testing.T) {
	inContainer(t, func(m machine) {
		m.sshd("UsePAM no")
		m.sh("useradd -m ann; useradd -m bob; passwd -d ann; : >/etc/shadow.lock; printf 1 >/etc/passwd.lock")
		original := m.get(named("ann"))[host.PasswordHash]
		m.set(named("ann"), host.Settings{host.PasswordHash: hash})
		m.set(named("ann"), host.Settings{host.PasswordHash: original})
		m.set(named("bob"), host.Settings{host.Keys: "one"})
		m.want("getent shadow ann bob | cut -d: -f2", "*\n*")
	})
}

// The layout is Fedora CoreOS's, with Debian's tools. A script stands in for the NSS modules that only getent can reach.
func TestAccountsFromElsewhere(t *testing.T) {
	inContainer(t, func(m machine) {
		m.sh(`rmdir /home; mkdir /var/home; ln -s var/home /home; mv /root /var/roothome; ln -s var/roothome /root
			sed -i -E 's/^(passwd|group):.*/& altfiles/' /etc/nsswitch.conf
			echo 'chrony:x:994:992::/var/lib/chrony:/sbin/nologin' >/usr/lib/passwd; printf 'chrony:x:992:\ndocker:x:999:\n' >/usr/lib/group
			printf '#!/bin/sh\n[ "$2 $3" = "passwd remote" ] && echo remote:*:70000:100::/home/remote: || exit 2' >/usr/local/sbin/getent
			chmod +x /usr/local/sbin/getent`)
		m.sshd("AuthorizedKeysCommand /usr/libexec/ssh-key-dir %u\nAuthorizedKeysCommandUser root")
		for name, want := range map[string]uint32{"chrony": 994, "remote": 70000, "none": 0} {
			if found, err := m.Find(m.t.Context(), named(name)); err != nil || found.ID != want || (found.Name != "") != (want != 0) {
				m.t.Errorf("%s is %+v, %v", name, found, err)
			}
		}
		_, err := m.Admit(m.t.Context(), host.Proposal{Account: named("chrony"), Settings: host.Settings{host.Shell: "/bin/sh"}})
		if err == nil || !strings.Contains(err.Error(), "OS image") {
			m.t.Errorf("changing a user of the image gave %v", err)
		}
		m.set(named("core"), host.Settings{host.Keys: "one\ntwo", host.Member("docker"): host.Yes})
		m.set(named("root"), host.Settings{host.Keys: "three"})
		m.want("cat /var/{home/core,roothome}/"+ignitionFile+"; grep docker /etc/group", "one\ntwo\nthree\ndocker:x:999:core")
	})
}

func TestAUserWithKeysIsListedThoughTheDirectoryListsNoOne(t *testing.T) {
	inContainer(t, func(m machine) {
		const row = "remote:*:70000:100::/srv/remote:"
		m.sh(`sed -i -E 's/^passwd:.*/& sss/' /etc/nsswitch.conf; install -d -o 70000 /srv/remote
			printf '#!/bin/sh\n[ "$*" = passwd ] && exit\n[ "$2 $3" = "passwd remote" ] && echo "` + row + `" || exit 2' >/usr/local/sbin/getent
			chmod +x /usr/local/sbin/getent`)
		m.must(m.Set(m.t.Context(), named("remote"), host.Settings{host.Keys: "one"}))
		if rows, err := Directory(stateDir)(m.t.Context()); err != nil || rows != row+"\n" {
			m.t.Errorf("the users are %q; %v", rows, err)
		}
	})
}

// life is every kind of operation, in an order in which each has something to do.
func life(m machine) (steps []func(context.Context) error) {
	set := func(account host.Account, settings host.Settings) {
		steps = append(steps, func(ctx context.Context) error { return m.Set(ctx, account, settings) })
	}
	set(groupNamed("ops"), host.Settings{})
	set(named("ann"), host.Settings{host.PasswordHash: hash, host.Member("ops"): host.Yes, host.Member("adm"): host.Yes, host.Keys: "one"})
	set(groupNamed("ann"), host.Settings{host.ID: "1700"})
	set(named("ann"), host.Settings{host.ID: "1600", host.Home: "/srv/ann", host.Member("ops"): ""})
	for _, account := range []host.Account{named("ann"), groupNamed("ops")} {
		steps = append(steps, func(ctx context.Context) error { return m.Delete(ctx, account) })
	}
	return steps
}

// interrupted checks, for each step and each n, that a step which is cut short and repeated ends as it would have.
func interrupted(m machine, cut func(n int, step func(context.Context) error) (done bool)) {
	const (
		trees = "etc/{passwd,shadow,group,gshadow,subuid,subgid} home srv var/lib/lockstep"
		state = database + `; find /home /srv -printf '%p %m %U\n' | sort; grep -r one /home/*/.ssh /srv 2>/dev/null || true`
	)
	for i, step := range life(m) {
		m.sh("cd /; tar cf /tmp/before " + trees)
		m.must(step(m.t.Context()))
		want := m.sh(state)
		for n, done := 1, false; !done; n++ {
			m.sh("cd /; rm -rf home/* srv/* var/lib/lockstep/*; tar xpf /tmp/before --numeric-owner")
			done = cut(n, step)
			if err := step(m.t.Context()); err != nil {
				m.t.Fatalf("step %d, cut at %d: %v", i, n, err)
			}
			if m.want(state, want); m.t.Failed() {
				m.t.Fatalf("step %d, cut at %d", i, n)
			}
		}
	}
}

func TestStoppedAtAnyTime(t *testing.T) {
	inContainer(t, func(m machine) {
		interrupted(m, func(n int, step func(context.Context) error) bool {
			ctx, cancel := context.WithTimeout(m.t.Context(), time.Duration(n*n)*time.Millisecond)
			defer cancel()
			return step(ctx) == nil
		})
	})
}

// A kill rarely falls between two of a tool's renames, so a wrapper makes the nth run of a tool end as if it had.
func TestToolKilledBetweenItsFiles(t *testing.T) {
	inContainer(t, func(m machine) {
		for program, first := range map[string]string{
			"useradd": "passwd", "usermod": "passwd", "userdel": "passwd", "groupadd": "group", "groupmod": "group", "groupdel": "group",
			"gpasswd": "group",
		} {
			m.must(os.WriteFile("/usr/local/sbin/"+program, fmt.Appendf(nil, `#!/bin/bash
				PATH=/usr/sbin:/usr/bin; echo >>/tmp/runs
				[ $(wc -l </tmp/runs) = "$CUT" ] || exec %s "$@"
				tar cf /tmp/cut --exclude=etc/%s -C / etc/{passwd,shadow,group,gshadow,subuid,subgid} home
				%[1]s "$@"; tar xpf /tmp/cut --numeric-owner -C /; kill -9 $$`, program, first), 0o755))
		}
		interrupted(m, func(n int, step func(context.Context) error) bool {
			m.sh(": >/tmp/runs")
			m.t.Setenv("CUT", fmt.Sprint(n))
			defer m.t.Setenv("CUT", "")
			return step(m.t.Context()) == nil
		})
	})
}

// From release 4.19 on, chpasswd judges what it is told is a hash, and a rollback must put back whatever was there. The wrapper
// refuses all, as 4.19.0 does "*" and many a sound hash. Debian 14's own chpasswd refuses some of these.
func TestAHashThatChpasswdRefusesIsStoredAsItIs(t *testing.T) {
	const wrapper = `#!/bin/sh
echo "$*" >>/arguments
[ "$1" != --encrypted ] || { echo 'chpasswd: (line 1, user ann) invalid password hash' >&2; exit 1; }
exec /usr/sbin/chpasswd "$@"
`
	inContainer(t, func(m machine) {
		m.sh("useradd -m ann")
		for _, wrapped := range []bool{false, true} {
			if wrapped {
				m.must(os.WriteFile("/usr/local/sbin/chpasswd", []byte(wrapper), 0o755))
			}
			for given, stored := range map[string]string{"": "*", "!" + hash: "!" + hash, hash: hash, "NP": "NP"} {
				m.set(named("ann"), host.Settings{host.PasswordHash: given})
				m.want("getent shadow ann | cut -d: -f2", stored)
			}
		}
		m.want("sort -u /arguments", "--crypt-method=NONE\n--encrypted")
	})
}
