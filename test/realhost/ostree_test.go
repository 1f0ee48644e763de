//go:build realhost && vm

package realhost

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestOSTree(t *testing.T) {
	t.Parallel()
	repo := image(t, "ostree/repo")
	remote := httptest.NewServer(http.FileServer(http.Dir(repo)))
	t.Cleanup(remote.Close)
	v := startVM(t, "ostree", map[int]string{80: remote.Listener.Addr().String()})
	f := v.Fleet
	v.sh("ostree remote add --no-gpg-verify fleet http://" + outside + "; printf 1 > /etc/release; printf 1 > /var/release")
	v.sh(keepJournal)
	v.install(outside + ":7443")
	const release = "cat /usr/lib/os-version; cat /etc/release; echo; cat /var/release"
	v.witness(release)
	version := func(n string, more ...string) string {
		commit := run(t, "ostree", "rev-parse", "--repo="+repo, "v"+n)
		return rig.Config("release", append(more, "osImageURL: fleet@sha256:"+commit, rig.Files("/etc/release", n, "/var/release", n))...)
	}

	t.Log("what the image has read-only blocks the node")
	f.Apply(rig.Config("release", rig.Files("/usr/bin/tool", "")))
	v.AwaitMessage("/usr/bin is on a read-only file system")

	t.Log("a reboot ignores a deployment that is only staged")
	v.put("/etc/lockstep/hooks/pre-reboot.d/gate", "#!/bin/sh\nuntil [ -e /var/open ]; do sleep 2; done\n")
	f.Apply(version("2", "kernelArguments: [a=1, b, a=2, b]"))
	v.Await(phase.Staged)
	rig.Contains(t, v.sh("ostree admin status"), "(staged)")
	v.reboot()
	v.expect(release, "1\n1\n1")

	t.Log("image, files and arguments change together, in one reboot")
	v.sh("touch /var/open")
	f.Settle()
	rig.Equal(t, "events", v.Phases(f.Pool("worker").GetTarget()), rig.WholeUpdate)
	v.expect(release, "2\n2\n2")
	v.expect(countCycles, "0")
	rig.Equal(t, "boots", strings.Count(v.console(), "Booting `"), 3)
	rig.Contains(t, v.sh("cat /proc/cmdline"), "a=1 b a=2 b")
	t.Log("ostree admin status:\n" + v.sh("ostree admin status"))

	t.Log("a top-level directory that the OS does not have blocks the node")
	f.Apply(rig.Config("data", rig.Files("/data/empty", "")))
	v.AwaitMessage("/ is immutable")
	drop(f, "data")

	t.Log("image and files go back together after a failed health check")
	v.put("/etc/lockstep/hooks/health.d/version", "#!/bin/sh\n! grep 3 /usr/lib/os-version\n")
	rig.Contains(t, v.rollsBack(1, version("3", "kernelArguments: [a=1, b, a=2, b]")), "health.d/version")
	v.expect(release, "2\n2\n2")
	rig.Equal(t, "what the workload saw", v.witnessed(), []string{"1 1 1", "2 2 2", "3 3 3", "2 2 2"})
	f.Roll(version("2", "kernelArguments: [a=1, b, a=2, b]"))

	t.Log("an argument that panics the kernel falls back")
	v.panics()
	v.expect(release, "2\n2\n2")
}
