//go:build realhost

package realhost

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// restFor has one of the collections that Go makes in an idle program. The daemon spreads its rescan of all paths evenly, so
// any span has its share of that.
const restFor = 2 * time.Minute

// BenchmarkRest measures the CPU of a daemon that has nothing to do, with 10,000 files and a package to watch: that of its
// service, which includes its children, and that of the whole machine, which includes systemd and the guard.
func BenchmarkRest(b *testing.B) {
	f, all := containers(b, 1)
	c := all[0]
	f.Roll(benchConfig(randomFiles(10_000), "none") + "packages: [sudo]\n")
	measure := func(b *testing.B) {
		const daemon, machine = "system.slice/lockstep-node.service", "."
		time.Sleep(10 * time.Second) // The daemon reads a new file until it is 2 s old, and lists the packages after an update.
		daemonBefore, machineBefore := c.cpu(daemon), c.cpu(machine)
		for b.Loop() {
			time.Sleep(restFor)
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(100*(c.cpu(daemon)-daemonBefore).Seconds()/b.Elapsed().Seconds(), "daemon-%cpu")
		b.ReportMetric(100*(c.cpu(machine)-machineBefore).Seconds()/b.Elapsed().Seconds(), "machine-%cpu")

		edited := "/etc/bench/" + benchFile(5000)
		began := time.Now()
		c.sh("chmod 600 " + edited)
		c.AwaitDrift(edited)
		b.ReportMetric(time.Since(began).Seconds(), "s/drift")
		c.sh("chmod 644 " + edited)
		c.AwaitDrift()
	}
	b.Run("plain", measure)

	key := filepath.Join(b.TempDir(), "key")
	run(b, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
	f.OK("key", "revoke", key+".pub", "--wait")
	rig.Contains(b, f.OK("key", "list"), "1/1")
	b.Run("with-a-revoked-key", measure)
}
