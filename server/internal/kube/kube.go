// Package kube is the server's hands and eyes in a Kubernetes cluster: it drains and undrains nodes, and copies their
// readiness and labels into the fleet's records.
//
// It remembers nothing. That a cordon is Lockstep's is written on the Kubernetes node in the same write as the cordon,
// so any server can carry on where another was killed.
package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/retry"
	"k8s.io/kubectl/pkg/drain"

	"github.com/lockstep-fleet/lockstep/internal/text"
)

const (
	// inCluster stands for a kubeconfig, and means the pod's service account. That way to the API server needs no DNS,
	// whose pods a drain may be moving.
	inCluster = "in-cluster"
	// cordonMark is the annotation on a node that Lockstep cordoned.
	cordonMark = "lockstep/cordoned"
	// deadKubeletSeconds is how long past its grace period an evicted pod is waited for on a node that is not Ready.
	// With no kubelet, it stays Terminating for ever.
	deadKubeletSeconds = 60
)

// Cluster is one Kubernetes cluster.
type Cluster struct{ client kubernetes.Interface }

// Connect reads a kubeconfig. It does not dial, so a cluster that is down does not keep the server from starting.
func Connect(kubeconfig string) (*Cluster, error) {
	config, err := load(kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	config.QPS, config.Burst, config.UserAgent = 100, 200, "lockstep"
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	return &Cluster{client}, nil
}

func load(kubeconfig string) (*rest.Config, error) {
	if kubeconfig != inCluster {
		return clientcmd.BuildConfigFromFlags("", kubeconfig)
	}
	config, err := rest.InClusterConfig()
	if err != nil {
		return nil, fmt.Errorf("%s is for a pod with a service account; elsewhere, name a file: %w", inCluster, err)
	}
	return config, nil
}

// Drain cordons a node and asks once for each of its pods to be evicted. It returns what it still waits for, which is
// nothing once the node is drained. As in MCO, pods of DaemonSets stay, and emptyDir data and unmanaged pods go.
func (c *Cluster) Drain(ctx context.Context, name string) (waiting string, err error) {
	var giveUpAfter int
	err = c.edit(ctx, name, func(node *corev1.Node) error {
		if !ready(node) {
			giveUpAfter = deadKubeletSeconds
		}
		if node.Spec.Unschedulable {
			return nil
		}
		return c.cordon(ctx, node, true)
	})
	if apierrors.IsNotFound(err) {
		return "", fmt.Errorf("there is no Kubernetes node %s; give the daemon the node's --name, "+
			"or write rollout.kubernetes: Ignore in a pool of plain hosts", name)
	} else if err != nil {
		return "", fmt.Errorf("cordoning: %w", err)
	}
	helper := &drain.Helper{
		Ctx: ctx, Client: c.client, Force: true, IgnoreAllDaemonSets: true, DeleteEmptyDirData: true, GracePeriodSeconds: -1,
		SkipWaitForDeleteTimeoutSeconds: giveUpAfter, ChunkSize: 500, Out: io.Discard, ErrOut: io.Discard,
	}
	list, errs := helper.GetPodsForDeletion(name)
	if len(errs) > 0 {
		return "", fmt.Errorf("listing pods: %w", errors.Join(errs...))
	}
	var leaving, staying []string
	for _, pod := range list.Pods() {
		var err error
		if pod.DeletionTimestamp == nil {
			err = helper.EvictPod(pod, policyv1.SchemeGroupVersion)
		}
		if podName := pod.Namespace + "/" + pod.Name; err == nil || apierrors.IsNotFound(err) {
			leaving = append(leaving, podName)
		} else {
			staying = append(staying, fmt.Sprintf("pod %s cannot be evicted (%s)", podName, cause(err)))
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

// cause prefers the detail of a refused eviction, which names the budget.
func cause(err error) string {
	if budget, ok := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); ok {
		return budget.Message
	}
	return err.Error()
}

// Undrain lifts a cordon that Lockstep set, once the node is Ready in the given boot, if one is given.
// It returns what it still waits for.
func (c *Cluster) Undrain(ctx context.Context, name, bootID string) (waiting string, err error) {
	err = c.edit(ctx, name, func(node *corev1.Node) error {
		// Kubernetes takes most of a minute to notice a reboot, so Ready may still be the word of the boot before.
		switch seen := node.Status.NodeInfo.BootID; {
		case node.Annotations[cordonMark] == "":
		case node.Spec.Unschedulable && !ready(node):
			waiting = "the Kubernetes node is not Ready"
		case node.Spec.Unschedulable && seen != "" && bootID != "" && !strings.EqualFold(seen, bootID):
			waiting = "the kubelet has not reported since the reboot"
		default:
			return c.cordon(ctx, node, false)
		}
		return nil
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return "", fmt.Errorf("uncordoning: %w", err)
	}
	return waiting, nil
}

// edit reads a node and acts on it, again if someone else wrote it in between.
func (c *Cluster) edit(ctx context.Context, name string, act func(*corev1.Node) error) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := c.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return act(node)
	})
}

// cordon sets or lifts the cordon along with its mark, provided that the node is as it was read.
func (c *Cluster) cordon(ctx context.Context, node *corev1.Node, on bool) error {
	var patch struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion"`
			Annotations     map[string]*string `json:"annotations"`
		} `json:"metadata"`
		Spec struct {
			Unschedulable bool `json:"unschedulable"`
		} `json:"spec"`
	}
	patch.Metadata.ResourceVersion, patch.Spec.Unschedulable = node.ResourceVersion, on
	if patch.Metadata.Annotations = map[string]*string{cordonMark: nil}; on {
		patch.Metadata.Annotations[cordonMark] = new("true")
	}
	data, err := json.Marshal(patch)
	if err == nil {
		_, err = c.client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, data, metav1.PatchOptions{})
	}
	return err
}

func ready(node *corev1.Node) bool {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition.Status == corev1.ConditionTrue
		}
	}
	return false
}
