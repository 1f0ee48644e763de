//go:build realhost

package accounts

import (
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// An sshd that a socket starts has no /run/sshd before the first login, and a fresh image has no host keys.
func TestCheckAsksAnSSHDThatHasNeverRun(t *testing.T) {
	inContainer(t, func(m machine) {
		files := &host.Files{Root: "/", Owners: host.RealOwners{}}
		for _, unprepare := range []string{"rm -rf /run/sshd", "rm /etc/ssh/ssh_host_*"} {
			m.sshd("Port 2222")
			m.sh("chmod 600 /etc/ssh/sshd_config.d/test.conf; " + unprepare)
			const everyPath = `find /etc /home /run /tmp /var/lib/lockstep -printf '%p %C@\n'`
			before := m.sh(everyPath)
			if err := CheckSSHD(m.t.Context(), files); err != nil {
				m.t.Errorf("after %s: %v", unprepare, err)
			}
			if m.sh(everyPath) != before {
				m.t.Errorf("after %s, the check has changed the machine", unprepare)
			}
			m.sshd("PubkeyAuthentication no")
			if err := CheckSSHD(m.t.Context(), files); err == nil || !strings.Contains(err.Error(), "PubkeyAuthentication is no") {
				m.t.Errorf("after %s, an sshd that takes no keys gave %v", unprepare, err)
			}
		}
	})
}
