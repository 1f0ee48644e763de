//go:build realhost

package realhost

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// bootDisk is a container whose /boot is a file system of its own, in a file. What that file holds is what a power cut would leave.
type bootDisk struct {
	*container
	file string
}

const writesMenu = `#!/bin/sh
for f in /etc/default/grub.d/*.cfg; do [ ! -e "$f" ] || . "$f"; done
printf 'menuentry Debian {\n linux /vmlinuz ro %s\n initrd /initrd\n}\nsource $prefix/custom.cfg\n' "$GRUB_CMDLINE_LINUX_DEFAULT" > /boot/grub/new
mv /boot/grub/new /boot/grub/grub.cfg
`

func newBootDisk(t *testing.T, kind string) bootDisk {
	dir := t.TempDir()
	file, program := filepath.Join(dir, "boot.img"), filepath.Join(dir, "grub.test")
	run(t, "env", "CGO_ENABLED=0", "go", "test", "-c", "-tags", "realhost", "-o", program, "../../client/node/internal/host/grub")
	run(t, "truncate", "--size", "320M", file)
	run(t, "mkfs."+kind, "-q", file)
	device := strings.TrimSpace(run(t, "losetup", "--find", "--show", file))
	t.Cleanup(func() { run(t, "losetup", "--detach", device) })

	c := newContainer(t, rig.NewFleetAt(t, bridgeAddress(t)), "n1")
	c.boot()
	c.put("/usr/local/bin/grub.test", rig.Read(program))
	c.put("/usr/local/bin/update-grub", writesMenu)
	c.sh(fmt.Sprintf("mknod /dev/boot b %s && mount /dev/boot /boot", strings.TrimSpace(run(t, "stat", "--format", "%Hr %Lr", device))))
	c.sh("mkdir /boot/grub && update-grub && echo old | tee /boot/vmlinuz /boot/initrd && umount /boot && mount /dev/boot /boot")
	return bootDisk{c, file}
}

func bootStep(name string) string {
	return "env LOCKSTEP_IN_CONTAINER=1 STEP=" + name + " grub.test -test.run ContainedStep"
}

// grubReads asks GRUB's own driver for the file system.
func (b bootDisk) grubReads(command, path string) string {
	out, _ := exec.Command("grub-fstest", b.file, command, path).CombinedOutput() // An error is in the output, and differs.
	return strings.TrimSpace(string(out))
}

func (b bootDisk) expectGRUBSeesAll(after string) {
	b.t.Helper()
	for _, dir := range []string{"/", "/grub/"} {
		seen := slices.Sorted(slices.Values(strings.Fields(b.grubReads("ls", dir))))
		rig.Equal(b.t, "GRUB's "+dir+" after "+after, seen, strings.Fields(b.sh("LC_ALL=C ls -Ap /boot"+dir)))
	}
	for _, file := range strings.Fields(b.sh("find /boot -type f -printf '/%P\n'")) {
		rig.Equal(b.t, "GRUB's "+file+" after "+after, b.grubReads("cat", file), b.sh("cat /boot"+file))
	}
}

func TestGRUBReadsEachStepWithNoJournal(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"xfs", "ext4"} {
		t.Run(kind, func(t *testing.T) {
			b := newBootDisk(t, kind)
			// This is how the daemon shields its units from a config's drop-in for every service.
			b.sh(`cd /etc/systemd/system && mkdir -p service.d lockstep-flush.service.d && ln -s /dev/null lockstep-flush.service.d/a.conf &&
				printf '[Service]\nCapabilityBoundingSet=\n' > service.d/a.conf && systemctl daemon-reload`)
			for _, step := range []string{"hold", "try", "keep", "release", "revert"} {
				if step == "try" { // A package replaces the kernel, and syncs nothing.
					b.sh("echo new > /boot/next && mv /boot/next /boot/vmlinuz")
				}
				b.sh(bootStep(step))
				b.expectGRUBSeesAll(step)
			}
		})
	}
}

// The early unit writes to /boot in both places. At shutdown, systemd refuses any unit that has default dependencies.
func TestBootIsFlushedEarlyInABootAndLateInAShutdown(t *testing.T) {
	t.Parallel()
	b := newBootDisk(t, "xfs")
	b.put("/usr/local/bin/step", fmt.Sprintf(`#!/bin/sh
mountpoint -q /boot || { mknod /dev/boot b %s && mount /dev/boot /boot; }
%s && echo "$1" >> /var/flushed
`, b.sh("stat --format '%Hr %Lr' /dev/boot"), bootStep("try")))
	b.sh(`printf '%s\n' [Unit] DefaultDependencies=no Conflicts=shutdown.target After=local-fs.target 'Before=basic.target shutdown.target' \
		[Service] Type=oneshot RemainAfterExit=yes 'ExecStart=step start' 'ExecStop=step stop' [Install] WantedBy=sysinit.target \
		> /etc/systemd/system/early.service && systemctl enable --now early`)
	_, _ = b.try("systemctl reboot") // The reboot may take the shell with it.
	rig.Eventually(t, "each step has flushed", func() bool {
		steps, _ := b.try("cat /var/flushed")
		return slices.Equal(strings.Fields(steps), []string{"start", "stop", "start"})
	})
}

func TestNoKillLeavesBootFrozen(t *testing.T) {
	t.Parallel()
	b := newBootDisk(t, "xfs")
	t.Cleanup(func() { _, _ = b.try("/usr/sbin/fsfreeze --unfreeze /boot") })
	b.put("/usr/local/bin/fsfreeze", `#!/bin/sh
/usr/sbin/fsfreeze "$@" || exit
[ "$1" != --freeze ] || { touch /run/frozen; until [ -e /run/go-on ]; do sleep 0.1; done; }
`)
	for killed, then := range map[string]string{"caller": "touch /run/go-on", "caller lockstep-flush": "true"} {
		b.sh("rm -f /run/frozen /run/go-on; systemd-run --collect --unit caller " + bootStep("try"))
		b.sh("timeout 60 sh -c 'until [ -e /run/frozen ]; do sleep 0.1; done'")
		b.sh("systemctl kill --signal KILL " + killed + "; " + then)
		rig.Eventually(t, "the units have ended", func() bool {
			return b.sh("systemctl list-units --no-legend --state active,activating,deactivating caller.service lockstep-flush.service") == ""
		})
		if _, err := b.try("/usr/sbin/fsfreeze --unfreeze /boot"); err == nil {
			t.Errorf("a kill of %s left /boot frozen", killed)
		}
		b.sh("touch /run/go-on; " + bootStep("revert"))
		b.expectGRUBSeesAll("a kill of " + killed)
	}
}

func TestAHostWithNoFallbackWaitsForItsPoolsWord(t *testing.T) {
	t.Parallel()
	f, all := containers(t, 1)
	c := all[0]
	c.put("/usr/local/bin/update-grub", strings.Replace(writesMenu, `source $prefix/custom.cfg\n`, "", 1)+"cat /boot/grub/grub.cfg >> /var/menus\n")
	c.sh("mkdir -p /boot/grub && update-grub && systemctl restart lockstep-node")
	config := rig.Config("a", "kernelArguments: [lockstep.test]")
	f.Apply(config)
	c.AwaitMessage("set rollout.bootFallback: Optional")
	rig.Equal(t, "events", c.Phases(f.Pool("worker").GetTarget()), "")

	t.Log("with it, the lasting entry changes, and changes back since a container never gets the argument")
	why := c.rollsBack(1, config, rig.Pool("worker", "rollout: {healthTimeout: 20s, confirmTimeout: 15s, bootFallback: Optional}"))
	rig.Contains(t, why, "other kernel arguments")
	rig.Contains(t, c.sh("cat /var/menus"), "lockstep.test")
	c.expect("grep -c lockstep /boot/grub/grub.cfg; ls /boot/grub", "0\ngrub.cfg")
}
