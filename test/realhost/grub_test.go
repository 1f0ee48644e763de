//go:build realhost && vm

package realhost

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestGRUB(t *testing.T) {
	t.Parallel()
	v := startVM(t, "grub", map[int]string{})
	f := v.Fleet
	v.sh("update-grub")
	v.reboot()
	v.install(outside + ":7443")
	const arguments = "sed 's/.* ro //' /proc/cmdline"
	v.expect(arguments, "console=ttyS0 quiet own=1")

	t.Log("arguments arrive in order and with their repeats, first on trial and then for good")
	f.Roll(rig.Config("arguments", `kernelArguments: [a=1, b, a=2, b, 'note="x y"', 'odd=$x;y']`, rig.Ignition("kernelArguments: {shouldNotExist: [own=1]}")))
	rig.Equal(t, "events", v.Phases(f.Pool("worker").GetTarget()), rig.WholeUpdate)
	const lasting = `console=ttyS0 quiet a=1 b a=2 b "note=x y" odd=$x;y`
	v.expect(arguments, lasting+" lockstep.trial panic=10 rd.shell=0 rd.emergency=reboot")
	t.Log("/proc/cmdline:", v.sh("cat /proc/cmdline"))

	t.Log("one that panics the kernel falls back")
	v.survivesBadArgument()
	v.reboot()
	rig.Equal(t, "panics after another boot", v.countPanics(), 1)
	drop(f, "panic")
	v.expect(arguments, lasting)

	t.Log("a power cut in the middle of the switch ends wholly on one config")
	const count = 300
	var files []string
	for i := range count {
		files = append(files, fmt.Sprintf("/etc/many/%03d", i), "new")
	}
	v.sh(fmt.Sprintf("mkdir /etc/many; for i in $(seq -w 0 %d); do printf old > /etc/many/$i; done; sync", count-1))
	v.witness("grep -h . /etc/many/* | sort -u; grep -o 'a=[23]' /proc/cmdline")
	f.Apply(rig.Config("arguments", "kernelArguments: [a=3]", rig.Files(files...)))
	switched, err := strconv.Atoi(v.sh("p=$(pidof lockstep-node); until read -r x < /etc/many/050; [ $x = new ]; do :; done; kill -STOP $p; grep -l new /etc/many/* | wc -l"))
	v.cutPower()
	if t.Logf("the power went with %d of %d files switched", switched, count); err != nil || switched == count {
		t.Fatal("that was not the middle", err)
	}
	v.powerOn()
	f.Settle()
	rig.Equal(t, "events", v.Phases(f.Pool("worker").GetTarget()), rig.WholeUpdate)
	v.expect("grep -l new /etc/many/* | wc -l; ls -A /etc/many | wc -l", fmt.Sprint(count, "\n", count))
	rig.Contains(t, v.sh(arguments), "console=ttyS0 quiet own=1 a=3 lockstep.trial")
	for _, seen := range v.witnessed() {
		if strings.Contains(seen, "new old") {
			t.Errorf("a workload saw half of each config: %q", v.witnessed())
		}
	}
}
