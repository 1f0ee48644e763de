//go:build realhost && vm

package realhost

import (
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// TestBootLoaderEntries boots Fedora's way. The default entry is not the first, and takes an argument from a variable, as
// TuneD's do.
func TestBootLoaderEntries(t *testing.T) {
	t.Parallel()
	v := startVM(t, "entries", map[int]string{})
	v.install(outside + ":7443")
	const booted = `sed 's/.*vmlinuz-//; s/ root=LABEL=root ro console=ttyS0//' /proc/cmdline`
	v.expect(booted, "7.9.0 quiet own=1 tuned=1")

	t.Log("arguments arrive in order and with their repeats, on a trial of the default entry")
	v.Fleet.Roll(rig.Config("arguments", `kernelArguments: [a=1, b, a=2, b, 'note="x y"']`, rig.Ignition("kernelArguments: {shouldNotExist: [own=1]}")))
	rig.Equal(t, "events", v.Phases(v.Fleet.Pool("worker").GetTarget()), rig.WholeUpdate)
	const lasting = `7.9.0 quiet tuned=1 a=1 b a=2 b "note=x y"`
	v.expect(booted, lasting+" lockstep.trial panic=10 rd.shell=0 rd.emergency=reboot")

	t.Log("they are kept for the other kernel and for later ones, but not for the rescue entry")
	v.expect("grep -l 'b a=2 b' /boot/loader/entries/* /etc/default/grub /etc/kernel/cmdline | sed 's/.*-//' | sort",
		"/etc/default/grub\n/etc/kernel/cmdline\n7.10.0.conf\n7.9.0.conf")
	v.expect("grep -l own=1 /boot/loader/entries/* /etc/default/grub /etc/kernel/cmdline | sed 's/.*-//'", "rescue.conf")

	t.Log("one that panics the kernel falls back, to the lasting entry")
	v.survivesBadArgument()
	v.expect(booted, lasting)
}
