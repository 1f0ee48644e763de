//go:build realhost

package realhost

import (
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// systemd breaks a cycle by dropping any one of its jobs, which may be the one that switches the files or the OS.
const (
	keepJournal = "mkdir -p /var/log/journal; journalctl --flush"
	countCycles = "journalctl --no-pager | grep -c 'ordering cycle'"
)

// The two units stand in for ostree's, and are ordered as those are.
func TestTheEarlyUnitStopsBetweenTheWorkloadsAndOSTree(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 1)
	c := all[0]
	const stays = "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStop=/bin/sleep 1\n"
	c.define("ostree-finalize-staged.path", "[Path]\nPathExists=/run/staged\n")
	c.define("ostree-finalize-staged.service", "[Unit]\nDefaultDependencies=no\nAfter=local-fs.target systemd-journal-flush.service\n"+
		"Before=basic.target final.target\nConflicts=final.target\n"+stays)
	c.define("workload.service", stays)
	c.sh(keepJournal + "; systemctl daemon-reload; systemctl start ostree-finalize-staged.path ostree-finalize-staged workload")

	f.Roll(rig.Config("reboot", rig.Files("/etc/needs-a-reboot", "")))
	c.expect(countCycles, "0")
	c.expect(`journalctl --no-pager -o cat | grep -oE '^Stopp(ing|ed) (workload|lockstep-early|ostree-finalize-staged)\.service' | head -6 | xargs`,
		"Stopping workload.service Stopped workload.service Stopping lockstep-early.service Stopped lockstep-early.service "+
			"Stopping ostree-finalize-staged.service Stopped ostree-finalize-staged.service")
}
