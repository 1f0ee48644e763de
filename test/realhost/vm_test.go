//go:build realhost && vm

package realhost

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// outside is where a VM finds the test's servers. It can reach nothing else.
const outside = "10.0.2.100"

func init() { rig.Patience = 30 * time.Minute } // The VMs are emulated.

// vm is a machine with a real kernel, boot loader and disk.
type vm struct {
	*machine
	dir  string
	args []string
	// cutPower loses all that the VM has not synced.
	cutPower func()
	ssh      func(key, user, script string) *exec.Cmd
}

// startVM boots a copy of an image. Forwards are further addresses of the test's, by the port that the VM sees.
func startVM(t *testing.T, name string, forwards map[int]string) *vm {
	f, dir := rig.NewFleet(t), t.TempDir()
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 90s}"))
	run(t, "qemu-img", "create", "-q", "-f", "qcow2", "-F", "raw", "-b", image(t, name+"/disk.raw"), filepath.Join(dir, "disk"))
	host, port, _ := net.SplitHostPort(rig.FreeAddress(t))
	nic := fmt.Sprintf("user,id=n,restrict=on,ipv6=off,hostfwd=tcp:%s:%s-10.0.2.15:22", host, port)
	forwards[7443] = f.Address
	for port, address := range forwards {
		nic += fmt.Sprintf(",guestfwd=tcp:%s:%d-cmd:socat - TCP:%s", outside, port, address)
	}
	v := &vm{dir: dir, args: []string{
		"-accel", "tcg", "-m", "768", "-nodefaults", "-display", "none", "-device", "virtio-rng-pci",
		"-chardev", "file,id=s,append=on,path=" + filepath.Join(dir, "console"), "-serial", "chardev:s",
		"-drive", "if=virtio,format=qcow2,cache=unsafe,file=" + filepath.Join(dir, "disk"), "-device", "virtio-net-pci,netdev=n,romfile=", "-netdev", nic,
	}}
	if name == "uefi" { // Secure Boot is on, with Microsoft's keys.
		variables := filepath.Join(dir, "variables")
		run(t, "cp", "/usr/share/OVMF/OVMF_VARS_4M.ms.fd", variables)
		v.args = append(v.args, "-M", "q35,smm=on", "-drive", "if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/OVMF_CODE_4M.ms.fd",
			"-drive", "if=pflash,format=raw,file="+variables)
		v.args = append(v.args, "-no-reboot") // After a warm reset the firmware sometimes hangs before GRUB, so QEMU is started anew.
	}
	v.ssh = func(key, user, script string) *exec.Cmd {
		return exec.Command("ssh", append(sshOptions(key), "-p", port, user+"@"+host, script)...)
	}
	v.machine = &machine{Node: f.Node(name), t: t, shell: func(script string) *exec.Cmd { return v.ssh(image(t, name+"/key"), "root", script) }}
	v.powerOn()
	t.Cleanup(func() {
		if v.logIfFailed(); t.Failed() {
			said := v.console()
			t.Logf("the console:\n%s", said[max(len(said)-3000, 0):])
		}
		v.cutPower()
	})
	v.awaitBoot("")
	return v
}

func (v *vm) powerOn() {
	power, cut := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for power.Err() == nil {
			if out, err := exec.CommandContext(power, "qemu-system-x86_64", v.args...).CombinedOutput(); err != nil && power.Err() == nil {
				v.t.Errorf("QEMU: %v\n%s", err, out)
				return
			}
		}
	})
	v.cutPower = func() { cut(); running.Wait() }
}

func (v *vm) console() string { return rig.Read(filepath.Join(v.dir, "console")) }

// witness installs a workload that notes what a script prints when it starts and when it stops.
func (v *vm) witness(script string) {
	v.put("/etc/witness", "#!/bin/sh\necho $("+script+") >> /var/witnessed; sync /var/witnessed\n")
	v.put("/etc/systemd/system/witness.service", service("Type=oneshot", "RemainAfterExit=yes", "ExecStart=/etc/witness", "ExecStop=/etc/witness"))
	v.sh("chmod 644 /etc/systemd/system/witness.service; systemctl enable --now witness; sync")
}

func (v *vm) witnessed() []string { return strings.Split(v.sh("uniq /var/witnessed"), "\n") }

func (v *vm) countBoots() int { return strings.Count(v.console(), "Booting `") }

func (v *vm) countPanics() int { return strings.Count(v.console(), "Kernel panic - not syncing") }

// fallsBack checks that a config which panics the kernel gets one boot and is then rolled back, and returns why it failed.
func (v *vm) fallsBack(document string) string {
	v.t.Helper()
	before := v.countPanics()
	v.Fleet.Apply(document)
	target := v.Fleet.Pool("worker").GetTarget()
	rig.Eventually(v.t, "the update ends, or the kernel panics twice", func() bool {
		phases := v.Phases(target)
		return strings.Contains(phases, "RolledBack") || strings.Contains(phases, "Done") || v.countPanics() > before+1
	})
	rig.Equal(v.t, "panics", v.countPanics()-before, 1)
	why := v.rollsBack(1, document)
	rig.Contains(v.t, why, "the boot loader fell back")
	return why
}

// survivesBadArgument checks that an argument which panics the kernel falls back, and that its config leaves nothing behind.
func (v *vm) survivesBadArgument() {
	v.t.Helper()
	rig.Contains(v.t, v.fallsBack(rig.Config("panic", "kernelArguments: [rdinit=/bin/false]", rig.Files("/etc/with-panic", ""))), "rdinit")
	v.expect("grep -o rdinit /proc/cmdline; ls /etc/with-panic /boot/grub*/custom.cfg", "")
}
