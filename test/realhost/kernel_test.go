//go:build realhost && vm

package realhost

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/testrepo"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// TestANewKernelGetsOneTrial gives Debian's kernel later names in home-made packages, which bring their own initramfs.
func TestANewKernelGetsOneTrial(t *testing.T) {
	t.Parallel()
	repository := testrepo.New(t, filepath.Join(t.TempDir(), "repo"))
	address := rig.FreeAddress(t)
	serve(t, address, repository.Dir)
	read := func(pattern string) string {
		names, _ := filepath.Glob(image(t, "vm-12/root/boot/"+pattern)) // The pattern is valid.
		data, err := os.ReadFile(names[0])
		rig.Must(t, err)
		return string(data)
	}
	kernel := func(name, version, initramfs string) testrepo.Package {
		return testrepo.Package{
			Name: "linux-image-" + name, Version: version, Postinst: "update-grub", Postrm: "update-grub",
			Files: map[string]string{"/boot/vmlinuz-" + name: read("vmlinuz-*"), "/boot/initrd.img-" + name: initramfs},
		}
	}
	meta := func(version, name string) testrepo.Package {
		return testrepo.Package{Name: "kernel-meta", Version: version, Depends: []string{"linux-image-" + name}}
	}
	repository.Debs(testrepo.Package{Name: "kernel-meta", Version: "1"})
	v := startVM(t, "grub", map[int]string{80: address})
	f := v.Fleet
	v.sh("update-grub; echo 'deb [trusted=yes] http://" + outside + " ./' >/etc/apt/sources.list; apt-get update -qq; apt-get install -y -qq kernel-meta")
	v.install(outside + ":7443")
	const state = `grep -o 'vmlinuz-[^ ]*' /proc/cmdline; dpkg --audit; dpkg-query -Wf '${Version}\n' kernel-meta linux-image-9.1
		ls /boot/lockstep-* /boot/grub/custom.cfg /boot/vmlinuz-9.2`

	t.Log("a new kernel boots, and stays")
	repository.Debs(meta("2", "9.1"), kernel("9.1", "1", read("initrd.img-*")))
	f.OK("rollout", "patch", "worker", "--wait")
	v.expect(state, "vmlinuz-9.1\n2\n1")
	rig.Contains(t, v.sh("cat /proc/cmdline"), "lockstep.trial")

	// With no initramfs, the kernel finds no root, and panics.
	for _, c := range []struct {
		where    string
		packages []testrepo.Package
	}{
		{"beside the old one", []testrepo.Package{meta("3", "9.2"), kernel("9.2", "1", "junk")}},
		{"in the old one's place", []testrepo.Package{kernel("9.1", "2", "junk")}},
	} {
		t.Log("one that panics", c.where, "falls back, and is reported")
		repository.Clear()
		repository.Debs(c.packages...)
		panics := v.countPanics()
		f.OK("rollout", "patch", "worker")
		v.Await(phase.Rebooting)
		v.Await(phase.RolledBack)
		rig.Equal(t, "panics", v.countPanics()-panics, 1)
		rig.Contains(t, v.said(phase.Failed), "the boot loader fell back", "the old kernel")
		v.expect(state, "vmlinuz-9.1\n2\n1")
		if line := v.sh("cat /proc/cmdline"); strings.Contains(line, "lockstep.") {
			t.Errorf("the machine runs with %s", line)
		}
		f.OK("rollout", "patch", "worker", "--cancel")
	}
}
