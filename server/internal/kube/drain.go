package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lockstep-fleet/lockstep/internal/text"
)

const (
	// drainMark is the annotation that holds a node's drainList.
	drainMark = "lockstep/draining"
	// deadKubelet is how long past its grace period an evicted pod is waited for on a node that is not Ready.
	// With no kubelet, it stays Terminating for ever.
	deadKubelet = time.Minute
)

// drainList is the pods that a drain evicts: those that were on the node when it began. A pod that comes later has got
// past the cordon, by a toleration or by naming the node, and would come back after every eviction.
type drainList struct {
	// Cordon is the cordonStamp that the list is for. A list that a drain left behind says nothing of a later cordon.
	Cordon string      `json:"cordon"`
	Pods   []types.UID `json:"pods"`
}

// Drain cordons a node and asks once for each of its pods to be evicted. It returns what it still waits for, which is
// nothing once the node is drained. As in MCO, pods of DaemonSets stay, and emptyDir data and unmanaged pods go.
func (c *Cluster) Drain(ctx context.Context, name string) (waiting string, err error) {
	return c.inTurn(ctx, func() (string, error) { return c.drain(ctx, name) })
}

func (c *Cluster) drain(ctx context.Context, name string) (waiting string, err error) {
	var pods []corev1.Pod
	err = c.edit(ctx, name, func(node *corev1.Node) (err error) {
		if !node.Spec.Unschedulable {
			if err := c.cordon(ctx, node, true); err != nil {
				return fmt.Errorf("cordoning: %w", err)
			}
		}
		pods, err = c.podsToEvict(ctx, node)
		return err
	})
	if apierrors.IsNotFound(err) {
		return "", fmt.Errorf("there is no Kubernetes node %s; give the daemon the node's --name, "+
			"or write rollout.kubernetes: Ignore in a pool of plain hosts", name)
	} else if err != nil {
		return "", err
	}
	var leaving, staying []string
	for _, pod := range pods {
		podName := pod.Namespace + "/" + pod.Name
		if err := c.evict(ctx, &pod); err != nil {
			staying = append(staying, fmt.Sprintf("pod %s cannot be evicted (%s)", podName, cause(err)))
		} else {
			leaving = append(leaving, podName)
		}
	}
	switch {
	case len(staying) > 0:
		return "", fmt.Errorf("%s; make room, or run `lockstep node skip-drain %s`", text.Some(staying, 2, "; "), name)
	case len(leaving) > 0:
		return "pods are still terminating: " + text.Some(leaving, 3, ", "), nil
	}
	return "", nil
}

// podsToEvict returns the pods of a cordoned node that its drain still waits for.
func (c *Cluster) podsToEvict(ctx context.Context, node *corev1.Node) ([]corev1.Pod, error) {
	onNode := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node.Name).String()}
	pods, err := c.client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, onNode)
	if err != nil {
		return nil, fmt.Errorf("listing pods: %w", err)
	}
	var list drainList
	if json.Unmarshal([]byte(node.Annotations[drainMark]), &list) != nil || list.Cordon != cordonStamp(node) {
		if list, err = c.beginDrain(ctx, node, pods.Items); err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		overdue := pod.DeletionTimestamp != nil && time.Since(pod.DeletionTimestamp.Time) > deadKubelet
		return overdue && !ready(node) || !slices.Contains(list.Pods, pod.UID)
	}), nil
}

// beginDrain writes down which pods are to go. As in MCO, none leaves the only node of a cluster: it has nowhere to
// go, so a disruption budget would refuse for ever.
func (c *Cluster) beginDrain(ctx context.Context, node *corev1.Node, pods []corev1.Pod) (drainList, error) {
	list := drainList{Cordon: cordonStamp(node)}
	nodes, err := c.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: 2})
	if err != nil {
		return list, fmt.Errorf("counting the cluster's nodes: %w", err)
	}
	alone := len(nodes.Items) == 1 && nodes.Continue == ""
	for _, pod := range pods {
		if !alone && !belongsToNode(&pod) {
			list.Pods = append(list.Pods, pod.UID)
		}
	}
	data, err := json.Marshal(list)
	if err == nil {
		err = c.annotate(ctx, node, drainMark, string(data))
	}
	if err != nil {
		return list, fmt.Errorf("noting the pods to evict: %w", err)
	}
	return list, nil
}

// belongsToNode says whether a pod is a DaemonSet's, or the mirror of a static one.
func belongsToNode(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	controller := metav1.GetControllerOf(pod)
	return mirror || controller != nil && controller.Kind == "DaemonSet"
}

// evict returns nil if the pod is gone, or on its way. It makes one request: to wait as a refusal asks would keep
// other drains from their turn.
func (c *Cluster) evict(ctx context.Context, pod *corev1.Pod) error {
	if pod.DeletionTimestamp != nil {
		return nil
	}
	eviction := &policyv1.Eviction{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		// A StatefulSet may have given the name to a new pod, on another node.
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))},
	}
	err := c.client.PolicyV1().RESTClient().Post().AbsPath("/api/v1").
		Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
		Body(eviction).MaxRetries(0).Do(ctx).Error()
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil // The next try sees whether it is still there.
	}
	return err
}

// cause prefers the detail of a refused eviction, which names the budget.
func cause(err error) string {
	if budget, ok := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); ok {
		return budget.Message
	}
	return err.Error()
}
