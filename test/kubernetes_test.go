//go:build external

package test

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// guard gives a pod a budget that allows no eviction.
func (c *cluster) guard(pod string) {
	budgets := c.PolicyV1().PodDisruptionBudgets("default")
	_, err := budgets.Create(c.t.Context(), &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: pod + "-budget"},
		Spec:       policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": pod}}},
	}, metav1.CreateOptions{})
	must(c.t, err)
	eventually(c.t, "the budget counts its pod", func() bool {
		budget, err := budgets.Get(c.t.Context(), pod+"-budget", metav1.GetOptions{})
		return err == nil && budget.Status.CurrentHealthy == 1
	})
}

func (c *cluster) addDaemonPod(name, node string) {
	labels := map[string]string{"app": name}
	set, err := c.AppsV1().DaemonSets("default").Create(c.t.Context(), &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: appsv1.DaemonSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "none"}}}},
	}}, metav1.CreateOptions{})
	must(c.t, err)
	c.addPod(name, node, *metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet")))
}

func (m *machine) awaitMessage(says string) {
	m.t.Helper()
	eventually(m.t, m.name+" says "+says, func() bool { return strings.Contains(m.status().GetMessage(), says) })
}

// TestKubernetes is one story, because a cluster is slow to start.
func TestKubernetes(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.addNode("n1", nil)
	f := newFleet(t, "--kubeconfig", c.kubeconfig)
	n := f.join(1)[0]
	change := func(contents string) string {
		f.apply(config("a", files("/etc/a", contents)))
		return f.pool("worker").GetTarget()
	}

	t.Log("a budget refuses an eviction and later allows it, across a killed server")
	c.addPod("db", "n1")
	c.addPod("web", "n1")
	c.addDaemonPod("agent", "n1")
	c.guard("db")
	n.shut("undrain")
	target := change("one")
	n.awaitMessage("pod default/db cannot be evicted (The disruption budget db-budget needs 1 healthy pods")
	equal(t, "series", f.series("lockstep_node_drain_failing"), []string{`lockstep_node_drain_failing{node="n1",pool="worker"} 1`})
	equal(t, "cordoned, and hooks run", []bool{c.cordoned("n1"), len(f.hookLog()) > 0}, []bool{true, false})
	f.server.kill()
	must(t, c.PolicyV1().PodDisruptionBudgets("default").Delete(t.Context(), "db-budget", metav1.DeleteOptions{}))
	f.restart()
	n.awaitHook("undrain")
	equal(t, "pods", c.pods(), []string{"agent"})
	equal(t, "series", len(f.series("lockstep_node_drain_failing")), 0)

	t.Log("the cordon stays until the node is Ready, across a killed daemon")
	stillOut := func() bool { return c.cordoned("n1") && n.status().GetPhase() == phase.Verified }
	c.setReady("n1", "False")
	n.open("undrain")
	steadily(t, "a node that is not Ready stays cordoned", stillOut)
	n.kill()
	c.patchNode("n1", `{"status": {"nodeInfo": {"bootID": "not a sandbox's"}}}`, "status")
	c.setReady("n1", "True")
	n.start()
	f.settle()
	equal(t, "cordoned", c.cordoned("n1"), false)
	equal(t, "events", n.phases(target), wholeUpdate)

	t.Log("someone else's cordon stays, and the operator can skip a drain, on record")
	c.patchNode("n1", `{"spec": {"unschedulable": true}}`)
	c.addPod("stuck", "n1")
	c.guard("stuck")
	f.run("node", "skip-drain", "n1").refused(t, "is not draining")
	change("two")
	n.awaitMessage("lockstep node skip-drain n1")
	f.ok("node", "skip-drain", "n1")
	f.settle()
	contains(t, f.ok("get", "events"), "the drain was skipped by admin")
	equal(t, "pods", c.pods(), []string{"agent", "stuck"})
	equal(t, "cordoned", c.cordoned("n1"), true)
	c.patchNode("n1", `{"spec": {"unschedulable": false}}`)

	t.Log("an abandoned drain is uncordoned")
	change("three")
	n.awaitMessage("stuck-budget")
	change("two")
	n.await(phase.Abandoned)
	equal(t, "cordoned", c.cordoned("n1"), false)
	must(t, c.PolicyV1().PodDisruptionBudgets("default").Delete(t.Context(), "stuck-budget", metav1.DeleteOptions{}))

	t.Log("labels decide the pool from the start, and a node that is not Ready uses up its budget")
	f.apply(pool("infra"), pool("plain", "rollout: {kubernetes: Ignore}"))
	c.addNode("other", map[string]string{"node-role.kubernetes.io/infra": ""})
	_, other := f.agent("other", f.token)
	assigned, _ := other.Assignment()
	equal(t, "its first pool", assigned.GetPool(), "infra")
	_, err := other.Drain(t.Context(), &pb.DrainRequest{Attempt: "x"})
	isRefusal(t, "a drain with no grant", err)
	ack := func(p pb.Phase) error {
		return other.Acknowledge(t.Context(), &pb.Acknowledgement{Attempt: "x", Phase: p, Target: assigned.GetTarget(), Cost: pb.Cost_COST_REBOOT})
	}
	must(t, ack(phase.Fetched))
	eventually(t, "it is granted", func() bool { return f.pool("infra").GetUpdatingCount() == 1 })
	isRefusal(t, "Drained with no eviction", ack(phase.Drained))
	for _, step := range []struct {
		undo           bool
		boot, progress string
	}{{false, "the boot before", ""}, {true, "the boot before", "the kubelet has not reported since the reboot"}, {true, "this boot", ""}} {
		c.patchNode("other", `{"status": {"nodeInfo": {"bootID": "`+step.boot+`"}}}`, "status")
		progress, err := other.Drain(t.Context(), &pb.DrainRequest{Attempt: "x", Undo: step.undo})
		must(t, err)
		equal(t, "what it waits for", progress.GetMessage(), step.progress)
		equal(t, "cordoned", c.cordoned("other"), step.boot != "this boot")
	}
	must(t, ack(phase.Abandoned))
	c.setReady("other", "Unknown")
	c.patchNode("other", `{"metadata": {"labels": {"node-role.kubernetes.io/infra": null}}}`)
	eventually(t, "it is a worker", func() bool { return f.pool("worker").GetNodeCount() == 2 })
	change("four")
	n.await(phase.Fetched)
	steadily(t, "n1 waits", func() bool { return n.status().GetPhase() == phase.Fetched })
	contains(t, f.pool("worker").GetMessage(), "not Ready in Kubernetes (other)")
	c.setReady("other", "True")
	n.await(phase.Done)
	f.ok("node", "delete", "other")

	t.Log("a machine that is not in the cluster is an error, unless its pool opts out")
	plain := f.machine("plain")
	plain.start()
	plain.awaitMessage("there is no Kubernetes node plain")
	f.ok("node", "label", "plain", "node-role.kubernetes.io/plain=")
	f.ok("rollout", "status", "plain", "--wait")

	t.Log("so is a server that has lost its flag")
	f.server.terminate(patience)
	f.server.args = slices.Clip(f.server.args[:len(f.server.args)-2])
	f.restart()
	change("five")
	n.awaitMessage("this server has no --kubeconfig")
	equal(t, "the file", n.read("/etc/a"), "four")
}
