//go:build realhost

package realhost

import (
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// The kubelet's unit is laid out as kubeadm's is, under a real systemd. Its program only notes its arguments.
func TestAKubeletConfigIsBlockedUntilTheKubeletWouldReadIt(t *testing.T) {
	t.Parallel()
	const flag, dir = "--config-dir=/etc/kubernetes/kubelet.conf.d", "/etc/kubernetes"
	f, all := containers(t, 1)
	c := all[0]
	boot := c.bootID()
	example := strings.Split(rig.Read("../../examples/kubelet-and-crio.yaml"), "---\n")
	f.Apply(example[0])
	c.AwaitMessage("blocked: a KubeletConfig would have no effect, because this machine has no kubelet.service")

	c.put("/usr/bin/kubelet", "#!/bin/sh\necho \"$@\" >/run/kubelet-flags\nexec sleep infinity\n")
	c.define("kubelet.service",
		service("EnvironmentFile=-/etc/sysconfig/kubelet", "ExecStart=/usr/bin/kubelet $KUBELET_EXTRA_ARGS"))
	c.sh("systemctl enable --now kubelet")
	c.AwaitMessage("blocked: the kubelet would ignore the KubeletConfig; add " + flag)
	c.sh("[ ! -e " + dir + " ]")
	rig.Equal(t, "the boot", c.bootID(), boot)

	f.Roll(example[2])
	c.await("the kubelet has the flag", "grep -qx -- "+flag+" /run/kubelet-flags")
	c.sh("grep -q 'maxPods: 250' " + dir + "/kubelet.conf.d/50-kubeletconfig.conf")
}
