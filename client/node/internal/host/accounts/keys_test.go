//go:build realhost

package accounts

import (
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

const annsFile = "/home/ann/" + defaultFile

func keys(text string) host.Settings { return host.Settings{host.Keys: text} }

func TestSharedFile(t *testing.T) {
	for name, prepare := range map[string]string{
		"installed": "", "unprepared": "rm -rf /run/sshd /etc/ssh/ssh_host_*", "absent": "rm /usr/sbin/sshd",
	} {
		t.Run(name, func(t *testing.T) {
			inContainer(t, func(m machine) {
				m.sh("useradd -m ann; cd ~ann; mkdir .ssh; printf 'hers' >" + annsFile + "; chown -R ann: .; chmod 755 .; chmod -R g+w .;" + prepare)
				file, err := m.Admit(m.t.Context(), host.Proposal{Account: named("ann"), Settings: keys("one"), HasKeys: true})
				if m.must(err); file != annsFile {
					m.t.Errorf("the keys would go to %q", file)
				}
				m.set(named("ann"), keys("one"))
				m.want("cd ~ann; stat -c '%a %U' . .ssh .ssh/*; cat .ssh/*", "755 ann\n755 ann\n644 ann\none lockstep-managed:ann\nhers")
				m.sh("chmod 777 ~ann/.ssh")
				m.wantAnnsKeysAstray()
				m.set(named("ann"), keys("one"))
				m.set(named("ann"), keys(""))
				m.want("cat "+annsFile+"; echo .", "hers.")
			})
		})
	}
}

func TestKeysFollowSSHD(t *testing.T) {
	inContainer(t, func(m machine) {
		const where = "grep -rl lockstep-managed /home /etc/ssh | xargs -r stat -c '%n %a %U'"
		m.set(named("ann"), keys("one"))
		m.want(where, annsFile+" 600 ann")
		m.sshd("Port 2222\nMatch LocalPort 2222 User ann\nAuthorizedKeysFile /etc/ssh/keys/%u\nMatch Address 10.0.0.0/8\nBanner none")
		m.wantAnnsKeysAstray()
		m.must(m.PlaceKeys(m.t.Context()))
		m.want(where, "/etc/ssh/keys/ann 644 root")

		m.sshd("Nonsense")
		m.set(named("ann"), keys("two"))
		m.want("cat /etc/ssh/keys/ann", "two lockstep-managed:ann")

		m.sshd("AuthorizedKeysFile none")
		m.wantAnnsKeysAstray()
		m.set(named("ann"), keys(""))
		m.sshd("")
		m.must(m.PlaceKeys(m.t.Context()))
		m.want(where, "")
	})
}

func TestKeysThatIgnitionWrote(t *testing.T) {
	inContainer(t, func(m machine) {
		m.sh("useradd -m ann; cd ~ann; mkdir -p .ssh/authorized_keys.d; echo one >" + ignitionFile + "; chown -R ann: .")
		m.wantAnnsKeysAstray()
		m.set(named("ann"), keys("one"))
		m.want("grep -r one ~ann/.ssh", annsFile+":one lockstep-managed:ann")
	})
}

func TestAdmit(t *testing.T) {
	inContainer(t, func(m machine) {
		const dropIn = "/etc/ssh/sshd_config.d/test.conf"
		m.sh("mkdir -m 777 /loose; mkdir /fixed; mount -t tmpfs -o ro,mode=755 tmpfs /fixed")
		for _, c := range []struct{ now, next, says string }{
			{"AuthorizedKeysFile none", "AuthorizedKeysFile none", `AuthorizedKeysFile is "none"`},
			{"", "AuthorizedKeysFile /etc/ssh/everyone", "for this user alone"},
			{"", "Match User ann\nPubkeyAuthentication no", "PubkeyAuthentication is no"},
			{"", "AuthorizedKeysFile /loose/%u", "StrictModes refuses /loose"},
			{"", "AuthorizedKeysFile /fixed/keys/%u", "/fixed is read-only"},
			{"Nonsense", "Nonsense", "sshd cannot say"},
			{"", "AuthorizedKeysFile /fixed/%u /etc/ssh/keys/%u", "file /etc/ssh/keys/ann"},
			{"", "Match User ann\nAuthorizedKeysFile /etc/ssh/hers", "file /etc/ssh/hers"},
			{"AuthorizedKeysFile none", "", "file " + annsFile},
		} {
			m.sshd(c.now)
			proposal := host.Proposal{Account: named("ann"), Settings: keys("one"), HasKeys: true}
			if c.next != c.now {
				proposal.SSHFiles = map[string]string{dropIn: c.next}
			}
			file, err := m.Admit(m.t.Context(), proposal)
			got := "file " + file
			if err != nil {
				got = err.Error()
			}
			if !strings.Contains(got, c.says) {
				m.t.Errorf("%+v: got %s", c, got)
			}
		}
	})
}

func TestWhatAUserPlants(t *testing.T) {
	const asAnn = "setpriv --reuid=ann --regid=ann --clear-groups "
	for name, plant := range map[string]string{
		"link to a secret":    asAnn + "ln -sf /secret/authorized_keys $FILE",
		"link to a directory": "rm -r .ssh; " + asAnn + "ln -s /secret .ssh",
		"link to the old key": asAnn + "mv .ssh kept; " + asAnn + "ln -s kept .ssh",
		"link to a copy":      asAnn + "mv $FILE kept; " + asAnn + "ln -s ~ann/kept $FILE",
		"hard link":           "ln -f /secret/authorized_keys $FILE",
		"last hard link":      "cp -p /secret/authorized_keys x; mv x $FILE",
		"pipe":                "rm $FILE; " + asAnn + "mkfifo $FILE",
		"pipe as directory":   "rm -r .ssh; " + asAnn + "mkfifo .ssh",
		"directory":           "rm $FILE; " + asAnn + "mkdir -p $FILE/x",
		"huge file":           asAnn + "truncate -s 1T $FILE",
	} {
		for kind, file := range map[string]string{"shared": defaultFile, "whole": ignitionFile} {
			t.Run(name+" "+kind, func(t *testing.T) {
				inContainer(t, func(m machine) {
					const secret = "find /secret -printf '%p %m %U %s\n'"
					m.sshd("AuthorizedKeysFile " + file)
					m.sh("mkdir -m 700 /secret; umask 077; echo secret >/secret/authorized_keys")
					before := m.sh(secret)
					m.set(named("ann"), keys("revoked"))
					for _, next := range []string{"new", ""} {
						m.sh("cd ~ann; rm -rf kept; FILE=" + file + "; " + plant)
						m.wantAnnsKeysAstray()
						m.set(named("ann"), keys(next))
						m.want("cd ~ann; cat .ssh/authorized_keys .ssh/authorized_keys.d/* 2>/dev/null | cut -d' ' -f1", next)
						m.want(secret, before)
					}
				})
			})
		}
	}
}

// The stand-in does what Flatcar's program does at each boot.
func TestKeysOutlastUpdateSSHKeys(t *testing.T) {
	inContainer(t, func(m machine) {
		m.sh(`useradd -m ann; install -d -o ann ~ann/.ssh ~ann/.ssh/authorized_keys.d; echo cloud >~ann/.ssh/authorized_keys.d/metadata
			printf '#!/bin/sh\ncd ~ann/.ssh && cat authorized_keys.d/* >authorized_keys\n' >/usr/bin/update-ssh-keys; chmod +x /usr/bin/update-ssh-keys`)
		m.sshd("AuthorizedKeysFile .ssh/authorized_keys")
		_, err := m.Admit(m.t.Context(), host.Proposal{Account: named("ann"), Settings: keys("one"), HasKeys: true})
		if err == nil || !strings.Contains(err.Error(), "update-ssh-keys") {
			m.t.Errorf("keys that would be lost gave %v", err)
		}
		for _, other := range []string{".ssh/authorized_keys2", ignitionFile} {
			m.sshd("AuthorizedKeysFile .ssh/authorized_keys " + other)
			m.set(named("ann"), keys("one"))
			m.sh("update-ssh-keys")
			if now := m.get(named("ann"))[host.Keys]; now != "one" {
				m.t.Errorf("with %s, the keys are %q", other, now)
			}
		}
	})
}
