//go:build realhost

package realhost

import (
	"path/filepath"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// The driver's own tests need systemd as the first process.
func TestSystemdDriver(t *testing.T) {
	t.Parallel()
	program := filepath.Join(t.TempDir(), "systemd.test")
	run(t, "env", "CGO_ENABLED=0", "go", "test", "-c", "-tags", "realhost", "-o", program, "../../client/node/internal/host/systemd")
	c := newContainer(t, rig.NewFleetAt(t, bridgeAddress(t)), "n1")
	c.boot()
	c.put("/tmp/systemd.test", rig.Read(program))
	rig.Contains(t, c.sh("LOCKSTEP_IN_CONTAINER=1 /tmp/systemd.test -test.v -test.timeout 5m -test.run Contained"), "--- PASS: TestContained")
}

func TestAServiceThatDiesJustAfterTheBootIsNoticed(t *testing.T) {
	t.Parallel()
	_, all := containers(t, 1)
	c := all[0]
	c.put("/etc/systemd/system/own.service", "[Unit]\nAfter=multi-user.target\n"+
		service(`ExecStart=/bin/sh -c '[ -e /etc/own.conf ] || exec sleep infinity; sleep 2; exit 1'`))
	c.sh("systemctl enable --now own")
	why := c.rollsBack(1, rig.Config("own", rig.Files("/etc/own.conf", "bad")))
	rig.Contains(t, why, "own.service ran before the update, and has failed")
}
