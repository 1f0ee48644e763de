//go:build realhost

package realhost

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// addDeployment adds one of a single pod.
func (c *cluster) addDeployment(name string, spec corev1.PodSpec) {
	labels := map[string]string{"app": name}
	spec.Containers = []corev1.Container{{Name: "c", Image: "none"}}
	_, err := c.AppsV1().Deployments("default").Create(c.t.Context(), &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec},
		},
	}, metav1.CreateOptions{})
	rig.Must(c.t, err)
}

// awaitPodsOn waits until so many pods run on a node, and returns their names.
func (c *cluster) awaitPodsOn(node string, count int) (names []string) {
	rig.Eventually(c.t, fmt.Sprint(count, " pods run on ", node), func() bool {
		onNode := metav1.ListOptions{FieldSelector: "spec.nodeName=" + node}
		list, err := c.CoreV1().Pods("default").List(c.t.Context(), onNode)
		rig.Must(c.t, err)
		names = nil
		for _, pod := range list.Items {
			if pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil {
				names = append(names, pod.Name)
			}
		}
		return len(names) == count && len(list.Items) == count
	})
	return names
}

func TestADrainWaitsOnlyForThePodsThatWereThere(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.startScheduler()
	c.addNode("n1", nil)
	c.addNode("full", nil)
	c.patchNode("n1", `{"status": {"capacity": {"pods": "10"}, "allocatable": {"pods": "10"}}}`, "status")
	c.addDeployment("operator", corev1.PodSpec{Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}}})
	c.addDeployment("pinned", corev1.PodSpec{NodeName: "n1"})
	f := rig.NewFleet(t, "--kubeconfig", c.kubeconfig)
	n := grantedAgent(t, f, "n1")
	// evictsOnce lets the pods come back before it asks again.
	evictsOnce := func() {
		t.Helper()
		before := c.awaitPodsOn("n1", 2)
		rig.Contains(t, n.drain().GetMessage(), "pods are still terminating")
		back := c.awaitPodsOn("n1", 2)
		rig.Equal(t, "an old pod is left", slices.Contains(before, back[0]) || slices.Contains(before, back[1]), false)
		rig.Equal(t, "drained", n.drain().GetDone(), true)
		rig.Equal(t, "the pods", c.awaitPodsOn("n1", 2), back)
	}
	undrain := func() {
		t.Helper()
		progress, err := n.Drain(t.Context(), &pb.DrainRequest{Attempt: "x", Undo: true})
		rig.Must(t, err)
		rig.Equal(t, "undrained", progress.GetDone(), true)
		annotations := c.kubectl("get", "node", "n1", "-o", "jsonpath={.metadata.annotations}")
		rig.Equal(t, "an annotation is left", strings.Contains(annotations, "lockstep/"), false)
	}
	evictsOnce()
	undrain()

	t.Log("so it does under someone else's cordon, each time")
	c.kubectl("cordon", "n1")
	evictsOnce()
	undrain()
	rig.Equal(t, "cordoned", c.cordoned("n1"), true)
	evictsOnce()

	t.Log("the list of a drain that never ended does not spare the pods of a later cordon")
	c.kubectl("uncordon", "n1")
	c.patchNode("n1", `{"spec": {"unschedulable": true}}`)
	evictsOnce()
}

func TestTheOnlyNodeOfAClusterKeepsItsPods(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.addNode("n1", nil)
	c.addPod("db", "n1")
	c.addPod("web", "n1")
	c.guard("db")
	f := rig.NewFleet(t, "--kubeconfig", c.kubeconfig)
	n := f.Join(1)[0]
	f.Roll(rig.Config("a", rig.Files("/etc/a", "one")))
	rig.Equal(t, "events", n.Phases(f.Pool("worker").GetTarget()), rig.WholeUpdate)
	rig.Equal(t, "pods", c.pods(), []string{"db", "web"})
	rig.Equal(t, "cordoned", c.cordoned("n1"), false)
}

func TestHundredsOfDrainsAtOnceAllFinish(t *testing.T) {
	const nodes, daemonPods = 200, 8
	c := startCluster(t)
	f := rig.NewFleet(t, "--kubeconfig", c.kubeconfig)
	f.Apply(rig.Pool("worker", "maxUnavailable: 100%"))
	owners := []metav1.OwnerReference{c.addDaemonSet("kube-system", "agent")}
	var agents []agent
	for i := range nodes {
		name := fmt.Sprint("n", i)
		c.addNode(name, nil)
		c.addPod("web-"+name, name)
		for j := range daemonPods {
			// The test's kubelet leaves this namespace alone, which spares it thousands of pods.
			_, err := c.CoreV1().Pods("kube-system").Create(t.Context(), &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(name, "-", j), OwnerReferences: owners},
				Spec:       corev1.PodSpec{NodeName: name, Containers: []corev1.Container{{Name: "c", Image: "none"}}},
			}, metav1.CreateOptions{})
			rig.Must(t, err)
		}
		agents = append(agents, grantedAgent(t, f, name))
	}
	var drains sync.WaitGroup
	deadline := time.Now().Add(rig.Patience)
	for _, a := range agents {
		drains.Go(func() {
			for range time.Tick(500 * time.Millisecond) { // As often as a daemon asks.
				progress, err := a.Drain(t.Context(), &pb.DrainRequest{Attempt: "x"})
				if err != nil || progress.GetFailing() || time.Now().After(deadline) {
					t.Errorf("a drain: %v, %v", progress, err)
					return
				} else if progress.GetDone() {
					return
				}
			}
		})
	}
	drains.Wait()
	rig.Equal(t, "pods that are left", len(c.pods()), 0)
}
