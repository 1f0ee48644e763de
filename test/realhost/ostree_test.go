//go:build realhost && vm

package realhost

import (
	"net/http"
	"net/http/httptest"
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
	v.sh("ostree admin pin 0") // So the entry to fall back to is not also the last one.
	const mounts = "findmnt -no FSTYPE /; for m in /sysroot /boot; do findmnt -no VFS-OPTIONS $m | cut -d, -f1; done"
	v.expect(mounts, "overlay\nro\nro")

	t.Log("install refuses an /etc that is mounted as ostree mounts a transient one")
	v.put("/tmp/lockstep-node", rig.Read(rig.StaticBinary(t, "lockstep-node")))
	rig.Contains(t, v.sh("mkdir /run/upper /run/work; unshare --mount sh -c '"+
		"mount -t overlay -o lowerdir=/usr/etc,upperdir=/run/upper,workdir=/run/work overlay /etc && "+
		"! /tmp/lockstep-node install --server "+outside+":7443 --token "+f.Token+" --name "+v.Name+"' 2>&1"), "/etc is transient")
	rig.Equal(t, "whether it joined", v.Status() != nil, false)
	v.install(outside + ":7443")
	const release = "cat /usr/lib/os-version; cat /etc/release; echo; cat /var/release"
	v.witness(release)
	version := func(n string) string {
		commit := run(t, "ostree", "rev-parse", "--repo="+repo, "v"+n)
		return rig.Config("release", "kernelArguments: [a=1, b, a=2, b]", "osImageURL: fleet@sha256:"+commit, rig.Files("/etc/release", n, "/var/release", n))
	}

	t.Log("what the image has read-only blocks the node")
	f.Apply(rig.Config("release", rig.Files("/usr/bin/tool", "")))
	v.AwaitMessage("/usr/bin is on a read-only file system")

	t.Log("a reboot ignores a deployment that is only staged")
	v.put("/etc/lockstep/hooks/pre-reboot.d/gate", "#!/bin/sh\nuntil [ -e /var/open ]; do sleep 2; done\n")
	f.Apply(version("2"), rig.Config("moved", rig.Ignition(`storage: {files: [{path: /etc/moved.conf, contents: {source: "data:,config"}}]}, `+
		units(unit("moved.service", service("Type=oneshot", "RemainAfterExit=yes", "ExecStart=/bin/true"), "enabled: true")))))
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
	rig.Equal(t, "boots", v.countBoots(), 3)
	rig.Contains(t, v.sh("cat /proc/cmdline"), "a=1 b a=2 b")
	t.Log("ostree admin status:\n" + v.sh("ostree admin status"))

	t.Log("a top-level directory that the OS does not have blocks the node")
	f.Apply(rig.Config("data", rig.Files("/data/empty", "")))
	v.AwaitMessage("/ is on a read-only file system")
	drop(f, "data")

	t.Log("a file and a unit that move from the config into the image are as the image has them")
	const moved = "cat /etc/moved.conf; echo; systemctl is-active moved; ostree admin config-diff | grep -c moved"
	v.expect(moved, "config\nactive\n3")
	f.Roll(version("3"), rig.Config("moved"))
	v.expect(moved, "image\n\nactive\n0")
	rig.Steadily(t, "nothing has drifted", func() bool { return len(v.Status().GetDrifted()) == 0 })

	// Left to itself, ostree writes no boot entries for the third image, since they would read as those of the first two.
	t.Log("the third image in a row with the same kernel and arguments panics, and falls back to the second")
	v.fallsBack(version("4"))
	v.expect(release, "3\n3\n3")
	f.Roll(version("3"))

	t.Log("image and files go back together after a failed health check")
	v.put("/etc/lockstep/hooks/health.d/version", "#!/bin/sh\n! grep 5 /usr/lib/os-version\n")
	boots := v.countBoots()
	rig.Contains(t, v.rollsBack(1, version("5")), "health.d/version")
	v.expect(release, "3\n3\n3")
	rig.Equal(t, "boots, there and back", v.countBoots()-boots, 2)
	rig.Equal(t, "what the workload saw", v.witnessed(), []string{"1 1 1", "2 2 2", "3 3 3", "5 5 5", "3 3 3"})
	v.expect("uniq /var/moved", "3\timage\n5\timage\n3\timage")
	v.expect(moved, "image\n\nactive\n0")
	f.Roll(version("3"))

	t.Log("an argument that panics the kernel falls back")
	v.survivesBadArgument()
	v.expect(release, "3\n3\n3")
	v.expect("ostree admin status | grep -c -e pending -e staged", "0")
	v.expect(mounts, "overlay\nro\nro")
}
