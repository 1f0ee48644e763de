package test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

const (
	kubeletDropin = "/etc/kubernetes/kubelet.conf.d/50-kubeletconfig.conf"
	forWorkers    = `pools.operator.machineconfiguration.openshift.io/worker: ""`
)

func forPools(kind, name, poolLabels, spec string) string {
	return fmt.Sprintf("apiVersion: machineconfiguration.openshift.io/v1\nkind: %s\nmetadata: {name: %s}\n"+
		"spec: {machineConfigPoolSelector: {matchLabels: {%s}}, %s}\n", kind, name, poolLabels, spec)
}

func labelledPool(name, labels string) string {
	return strings.Replace(rig.Pool(name), "{name: "+name+"}", "{name: "+name+", labels: {"+labels+"}}", 1)
}

func TestKubeletAndCRIOSettingsFollowThePoolsLabels(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	nodes := f.Join(2)
	worker, infra := nodes[0], nodes[1]
	const pids, header = "/etc/crio/crio.conf.d/20-ctrcfg-pidsLimit.conf", "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
	await := func(m *rig.Machine, path, want string) {
		t.Helper()
		rig.Eventually(t, fmt.Sprintf("%s on %s is %q", path, m.Name, want), func() bool { return m.Read(path) == want })
	}
	// The name of infra's object sorts first, as does the name of its pool.
	big := forPools("KubeletConfig", "a", "size: big", "kubeletConfig: {maxPods: 500}")
	usual := forPools("KubeletConfig", "z", forWorkers, `kubeletConfig: {maxPods: "100", podsPerCore: 10}`)
	crio := forPools("ContainerRuntimeConfig", "z", forWorkers, "containerRuntimeConfig: {pidsLimit: 2048}")
	applied := f.Run("apply", "--owner", "git", "-f", f.File(big, usual, crio, rig.Config("z")))
	rig.Contains(t, applied.Stderr, "--config-dir=/etc/kubernetes/kubelet.conf.d", "no pool selects config kubeletconfig/a")

	f.Apply(rig.Pool("infra"))
	f.OK("node", "label", infra.Name, "node-role.kubernetes.io/infra=")
	for _, m := range nodes {
		await(m, kubeletDropin, header+"maxPods: 100\npodsPerCore: 10\n")
		await(m, pids, "[crio.runtime]\npids_limit = 2048\n")
	}

	f.Apply(labelledPool("infra", "size: big"))
	await(infra, kubeletDropin, header+"maxPods: 500\n")
	rig.Contains(t, worker.Read(kubeletDropin), "maxPods: 100")
	rig.Contains(t, f.OK("get", "configs"), "kubeletconfig/a", "containerruntimeconfig/z", "infra,worker")
	rig.Contains(t, f.OK("get", "configs", "kubeletconfig/a", "-o", "yaml"), "size=big", "kind: KubeletConfig", "maxPods: 500", "- infra")

	f.Apply(labelledPool("worker", "size: big"))
	// Without its label, infra selects the same objects as before, but both in the workers' role.
	rig.Contains(t, f.Run("apply", "-f", f.File(rig.Pool("infra"))).Stderr, "kubeletconfig/z replaces all that kubeletconfig/a writes")
	await(infra, kubeletDropin, header+"maxPods: 100\npodsPerCore: 10\n")

	f.OK("delete", "config", "kubeletconfig/z")
	await(worker, kubeletDropin, header+"maxPods: 500\n")
	rig.Contains(t, f.OK("apply", "--owner", "git", "--prune", "-f", f.File(rig.Config("z"))), "config kubeletconfig/a deleted")
	for _, m := range nodes {
		await(m, kubeletDropin, rig.Absent)
		await(m, pids, rig.Absent)
	}
}
