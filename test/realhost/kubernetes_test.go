//go:build realhost

package realhost

import (
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// guard gives a pod a budget that allows no eviction.
func (c *cluster) guard(pod string) {
	budgets := c.PolicyV1().PodDisruptionBudgets("default")
	_, err := budgets.Create(c.t.Context(), &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: pod + "-budget"},
		Spec:       policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": pod}}},
	}, metav1.CreateOptions{})
	rig.Must(c.t, err)
	rig.Eventually(c.t, "the budget counts its pod", func() bool {
		budget, err := budgets.Get(c.t.Context(), pod+"-budget", metav1.GetOptions{})
		return err == nil && budget.Status.CurrentHealthy == 1
	})
}

func (c *cluster) addDaemonPod(name, node string) {
	c.addPod(name, node, c.addDaemonSet("default", name))
}

func (c *cluster) addDaemonSet(namespace, name string) metav1.OwnerReference {
	labels := map[string]string{"app": name}
	sets, meta := c.AppsV1().DaemonSets(namespace), metav1.ObjectMeta{Name: name}
	set, err := sets.Create(c.t.Context(), &appsv1.DaemonSet{ObjectMeta: meta, Spec: appsv1.DaemonSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "none"}}}},
	}}, metav1.CreateOptions{})
	rig.Must(c.t, err)
	return *metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))
}

// agent is a node that is no sandbox, played by the test.
type agent struct {
	*client.Session
	t *testing.T
}

// grantedAgent joins a worker, and waits until it may drain.
func grantedAgent(t *testing.T, f *rig.Fleet, name string) agent {
	_, session := f.Agent(name, f.Token)
	assigned, _ := session.Assignment()
	rig.Must(t, session.Acknowledge(t.Context(), &pb.Acknowledgement{
		Attempt: "x", Phase: phase.Fetched, Target: assigned.GetTarget(), Cost: pb.Cost_COST_REBOOT,
	}))
	f.Node(name).Await(phase.Granted)
	return agent{session, t}
}

// drain has the server make one try.
func (a agent) drain() *pb.DrainProgress {
	progress, err := a.Drain(a.t.Context(), &pb.DrainRequest{Attempt: "x"})
	rig.Must(a.t, err)
	return progress
}

// TestKubernetes is one story, because a cluster is slow to start.
func TestKubernetes(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.addNode("n1", nil)
	c.addNode("spare", nil)
	f := rig.NewFleet(t, "--kubeconfig", c.kubeconfig)
	n := f.Join(1)[0]
	change := func(contents string) string {
		f.Apply(rig.Config("a", rig.Files("/etc/a", contents)))
		return f.Pool("worker").GetTarget()
	}

	t.Log("a budget refuses an eviction and later allows it, across a killed server")
	c.addPod("db", "n1")
	c.addPod("web", "n1")
	c.addDaemonPod("agent", "n1")
	c.guard("db")
	n.Shut("undrain")
	target := change("one")
	n.AwaitMessage("pod default/db cannot be evicted (The disruption budget db-budget needs 1 healthy pods")
	rig.Equal(t, "series", f.Series("lockstep_node_drain_failing"), []string{`lockstep_node_drain_failing{node="n1",pool="worker"} 1`})
	rig.Equal(t, "cordoned, and hooks run", []bool{c.cordoned("n1"), len(f.HookLog()) > 0}, []bool{true, false})
	f.Server.Kill()
	rig.Must(t, c.PolicyV1().PodDisruptionBudgets("default").Delete(t.Context(), "db-budget", metav1.DeleteOptions{}))
	f.Restart()
	n.AwaitHook("undrain")
	rig.Equal(t, "pods", c.pods(), []string{"agent"})
	rig.Equal(t, "series", len(f.Series("lockstep_node_drain_failing")), 0)

	t.Log("the cordon stays until the node is Ready, across a killed daemon")
	stillOut := func() bool { return c.cordoned("n1") && n.Status().GetPhase() == phase.Verified }
	c.setReady("n1", "False")
	n.Open("undrain")
	rig.Steadily(t, "a node that is not Ready stays cordoned", stillOut)
	n.Kill()
	c.patchNode("n1", `{"status": {"nodeInfo": {"bootID": "not a sandbox's"}}}`, "status")
	c.setReady("n1", "True")
	n.Start()
	f.Settle()
	rig.Equal(t, "cordoned", c.cordoned("n1"), false)
	rig.Equal(t, "events", n.Phases(target), rig.WholeUpdate)

	t.Log("someone else's cordon stays, and the operator can skip a drain, on record")
	c.patchNode("n1", `{"spec": {"unschedulable": true}}`)
	c.addPod("stuck", "n1")
	c.guard("stuck")
	f.Run("node", "skip-drain", "n1").Refused(t, "is not draining")
	change("two")
	n.AwaitMessage("lockstep node skip-drain n1")
	f.OK("node", "skip-drain", "n1")
	f.Settle()
	rig.Contains(t, f.OK("get", "events"), "the drain was skipped by admin")
	rig.Equal(t, "pods", c.pods(), []string{"agent", "stuck"})
	rig.Equal(t, "cordoned", c.cordoned("n1"), true)
	c.patchNode("n1", `{"spec": {"unschedulable": false}}`)

	t.Log("an abandoned drain is uncordoned")
	change("three")
	n.AwaitMessage("stuck-budget")
	change("two")
	n.Await(phase.Abandoned)
	rig.Equal(t, "cordoned", c.cordoned("n1"), false)
	rig.Must(t, c.PolicyV1().PodDisruptionBudgets("default").Delete(t.Context(), "stuck-budget", metav1.DeleteOptions{}))

	t.Log("labels decide the pool from the start, and a node that is not Ready uses up its budget")
	f.Apply(rig.Pool("infra"), rig.Pool("plain", "rollout: {kubernetes: Ignore}"))
	c.addNode("other", map[string]string{"node-role.kubernetes.io/infra": ""})
	_, other := f.Agent("other", f.Token)
	assigned, unheld := other.Assignment()
	rig.Equal(t, "its first pool", assigned.GetPool(), "infra")
	f.OK("node", "unhold", "other")
	for ; assigned.GetTarget() == nil; assigned, unheld = other.Assignment() {
		<-unheld
	}
	_, err := other.Drain(t.Context(), &pb.DrainRequest{Attempt: "x"})
	rig.IsRefusal(t, "a drain with no grant", err)
	ack := func(p pb.Phase) error {
		return other.Acknowledge(t.Context(), &pb.Acknowledgement{Attempt: "x", Phase: p, Target: assigned.GetTarget(), Cost: pb.Cost_COST_REBOOT})
	}
	rig.Must(t, ack(phase.Fetched))
	rig.Eventually(t, "it is granted", func() bool { return f.Pool("infra").GetUpdatingCount() == 1 })
	rig.IsRefusal(t, "Drained with no eviction", ack(phase.Drained))
	for _, step := range []struct {
		undo           bool
		boot, progress string
	}{{false, "the boot before", ""}, {true, "the boot before", "the kubelet has not reported since the reboot"}, {true, "this boot", ""}} {
		c.patchNode("other", `{"status": {"nodeInfo": {"bootID": "`+step.boot+`"}}}`, "status")
		progress, err := other.Drain(t.Context(), &pb.DrainRequest{Attempt: "x", Undo: step.undo})
		rig.Must(t, err)
		rig.Equal(t, "what it waits for", progress.GetMessage(), step.progress)
		rig.Equal(t, "cordoned", c.cordoned("other"), step.boot != "this boot")
	}
	rig.Must(t, ack(phase.Abandoned))
	c.setReady("other", "Unknown")
	c.patchNode("other", `{"metadata": {"labels": {"node-role.kubernetes.io/infra": null}}}`)
	rig.Eventually(t, "it is a worker", func() bool { return f.Pool("worker").GetNodeCount() == 2 })
	change("four")
	n.Await(phase.Fetched)
	rig.Steadily(t, "n1 waits", func() bool { return n.Status().GetPhase() == phase.Fetched })
	rig.Contains(t, f.Pool("worker").GetMessage(), "not Ready in Kubernetes (other)")
	c.setReady("other", "True")
	n.Await(phase.Done)
	f.OK("node", "delete", "other")

	t.Log("a machine that is not in the cluster is an error, unless its pool opts out")
	plain := grantedAgent(t, f, "plain")
	rig.Contains(t, plain.drain().GetMessage(), "there is no Kubernetes node plain")
	f.OK("node", "label", "plain", "node-role.kubernetes.io/plain=")
	rig.Equal(t, "drained", plain.drain().GetDone(), true)
	f.OK("node", "delete", "plain", "--force")

	t.Log("a sandbox evicts no pod from a node that is not labelled for that")
	c.addNode("real", map[string]string{"lockstep/sandbox": ""})
	c.addPod("payroll", "real")
	sandbox := f.Machine("real")
	sandbox.Shut("undrain")
	sandbox.Start()
	sandbox.AwaitHook("undrain")
	rig.Equal(t, "cordoned, and the pod is there", []bool{c.cordoned("real"), slices.Contains(c.pods(), "payroll")},
		[]bool{false, true})
	sandbox.Open("undrain")
	sandbox.Await(phase.Done)
	sandbox.Kill()
	f.OK("node", "delete", "real")

	t.Log("so is a server that has lost its flag")
	f.Server.Terminate(rig.Patience)
	f.Server.Args = slices.Clip(f.Server.Args[:len(f.Server.Args)-2])
	f.Restart()
	change("five")
	n.AwaitMessage("this server has no --kubeconfig")
	rig.Equal(t, "the file", n.Read("/etc/a"), "four")
}
