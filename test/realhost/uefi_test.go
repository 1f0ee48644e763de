//go:build realhost && vm

package realhost

import (
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

var denial = regexp.MustCompile(`denied +(\{.*\}).* (scontext=\S+ tcontext=\S+ tclass=\S+)`)

// denials returns one record of each kind that SELinux has logged, in any boot. Those from before auditd ran are the kernel's.
func (v *vm) denials() map[string]string {
	found := map[string]string{}
	for line := range strings.Lines(v.sh("journalctl -o cat _TRANSPORT=kernel _TRANSPORT=audit | grep -ah -e avc: -e SELINUX_ERR - /var/log/audit/audit.log")) {
		if parts := denial.FindStringSubmatch(line); parts != nil {
			found[parts[1]+parts[2]] = line
		} else if strings.Contains(line, "SELINUX_ERR") {
			found[line] = line
		}
	}
	return found
}

// TestSecureBootAndSELinux runs on Debian 13, with UEFI, SELinux enforcing, and /boot on XFS.
func TestSecureBootAndSELinux(t *testing.T) {
	t.Parallel()
	address, key := rig.FreeAddress(t), filepath.Join(t.TempDir(), "ann")
	serve(t, address, image(t, "debian-13/mirror"))
	run(t, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
	v := startVM(t, "uefi", map[int]string{80: address})
	f := v.Fleet
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 20m}"))
	v.sh("echo 'deb [trusted=yes] http://" + outside + " ./' >/etc/apt/sources.list; update-grub")
	// Debian's policy denies podman things that it needs, whoever starts it, so it runs unconfined.
	v.sh("chcon -t bin_t /usr/bin/{podman,conmon,crun} /usr/libexec/podman/quadlet; tar -c /usr/bin/busybox | podman import -q - localhost/demo:1")
	// It also denies networkd the saving of its state, and logind a look at any service that asks for a reboot.
	boot := v.bootID()
	_, _ = v.try("systemd-run sh -c 'systemctl restart systemd-networkd; systemctl reboot'")
	v.awaitBoot(boot)
	v.expect("getenforce; dmesg | grep -om1 'Secure boot enabled'; findmnt -no FSTYPE /boot", "Enforcing\nSecure boot enabled\nxfs")

	// Debian's policy denies some things to Debian's own programs. This one shows that a denial would be seen.
	v.expect("runcon system_u:system_r:sshd_t:s0 true 2>&1 | grep -o 'Permission denied'", "Permission denied")
	stock := v.denials()
	rig.Contains(t, fmt.Sprint(stock), `comm="runcon"`)
	t.Logf("denials before the join:\n%s", strings.Join(slices.Sorted(maps.Keys(stock)), "\n"))
	isClean := func() {
		t.Helper()
		// apt makes auxfiles beside any indexes, with a label of its own. nginx's script makes /var/www and labels nothing.
		const check = `restorecon -nvR -e /boot/efi -e /var/lib/lockstep/packages/lists/auxfiles \
			/etc /home /root /boot /usr/local /var/www/html/index.html /var/lib/{lockstep,dpkg,apt} /var/cache/apt /var/log`
		if wrong := v.sh(check); wrong != "" {
			t.Errorf("wrong labels:\n%s", wrong)
		}
		added := v.denials()
		maps.DeleteFunc(added, func(kind, _ string) bool { return stock[kind] != "" })
		if len(added) > 0 {
			t.Errorf("new denials:\n%s", slices.Sorted(maps.Values(added)))
		}
	}
	v.install(outside + ":7443")
	if found := f.OK("get", "nodes", v.Name); strings.Contains(found, "limited") || !regexp.MustCompile(`SELinux +ok`).MatchString(found) {
		t.Errorf("not all can be managed:\n%s", found)
	}
	boot = v.bootID()
	// restorecon leaves this type alone, as one that administrators set.
	v.sh("echo theirs >/srv/shared; chcon -t public_content_t /srv/shared")

	t.Log("files, keys, a package and a quadlet arrive with no reboot, and confined services read them")
	quadlet := func(seconds string) string {
		return native("20-quadlet", storage(inline("/etc/containers/systemd/demo.container", "[Container]\nImage=localhost/demo:1\nPull=never\nNetwork=none\n"+
			"SecurityLabelDisable=true\n"+
			"Exec=/usr/bin/busybox sleep "+seconds+"\nStopSignal=SIGKILL\n[Service]\nSuccessExitStatus=137\n[Install]\nWantedBy=multi-user.target\n")))
	}
	f.Roll(quadlet("10000"), native("10-base", "packages: [nginx]",
		fmt.Sprintf("passwd: {users: [{name: ann, ssh_authorized_keys: [%q]}]}", strings.TrimSpace(rig.Read(key+".pub"))),
		storage(
			inline("/var/www/html/index.html", "ours", "on_change: none"),
			inline("/srv/shared", "ours", "on_change: none"),
			inline("/etc/hosts", "127.0.0.1 localhost vm web\n"),
			inline("/etc/ssh/sshd_config.d/own.conf", "SetEnv FLEET=ours\n"),
			inline("/etc/modules-load.d/own.conf", "dummy\nxfs\n"),
			inline("/etc/udev/rules.d/90-own.rules", `KERNEL=="vda", SYMLINK+="own"`+"\n"),
			// XFS then leaves changes in its journal, where GRUB does not look, for two hours.
			inline("/etc/sysctl.d/50-own.conf", "fs.xfs.xfssyncd_centisecs = 720000\n"),
		)))
	serves := func() {
		t.Helper()
		v.expect("busybox wget -qO- http://127.0.0.1/; echo; ps -o label= -C sshd,nginx | cut -d: -f3 | sort -u", "ours\nhttpd_t\nsshd_t")
		out, err := v.ssh(key, "ann", "echo $FLEET $USER").CombinedOutput()
		rig.Equal(t, fmt.Sprint("over SSH, with the error ", err), string(out), "ours ann\n")
	}
	serves()
	v.expect("stat -c %C /srv/shared | cut -d: -f3; cat /srv/shared", "public_content_t\nours")
	v.expect("ls /sys/module/dummy/initstate /dev/own; sysctl -n fs.xfs.xfssyncd_centisecs", "/dev/own\n/sys/module/dummy/initstate\n720000")
	const running = "podman ps --format '{{.Command}}' --no-trunc"
	v.expect(running, "/usr/bin/busybox sleep 10000")
	isClean()

	t.Log("the quadlet is changed, and then removed")
	f.Roll(quadlet("20000"))
	v.expect(running, "/usr/bin/busybox sleep 20000")
	drop(f, "20-quadlet")
	v.expect(running+" --all; systemctl show -P LoadState -P ActiveState demo.service", "not-found\ninactive")

	t.Log("the guard undoes a config that breaks the daemon")
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 20m, confirmTimeout: 30s}"))
	broken := units(`{name: lockstep-node.service, dropins: [{name: a.conf, contents: "[Service]\nExecStart=\nExecStart=/bin/false\n"}]}`)
	rig.Contains(t, v.rollsBack(unconfirmed, native("30-broken", broken)), "its guard rolled back")
	drop(f, "30-broken")
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 20m}"))
	rig.Equal(t, "the boot", v.bootID(), boot)
	isClean()

	t.Log("arguments that were kept outlast a power cut just afterwards")
	f.Roll(rig.Config("arguments", "kernelArguments: [a=1, b]"))
	const arguments = "sed 's/.* quiet //' /proc/cmdline"
	v.expect(arguments, "a=1 b lockstep.trial panic=10 rd.shell=0 rd.emergency=reboot")
	v.expect("sysctl -n fs.xfs.xfssyncd_centisecs", "720000")
	boot = v.bootID()
	v.cutPower()
	v.powerOn()
	v.awaitBoot(boot)
	v.expect(arguments, "a=1 b")
	v.Await(phase.Done)

	t.Log("an argument that panics the kernel falls back")
	v.survivesBadArgument()
	drop(f, "panic")
	v.expect(arguments, "a=1 b")
	serves()
	isClean()
}
