// Package kube is the server's hands and eyes in a Kubernetes cluster: it drains and undrains nodes, and copies their
// readiness and labels into the fleet's records.
//
// It remembers nothing. That a cordon is Lockstep's, and which pods a drain waits for, is written on the Kubernetes
// node, so any server can carry on where another was killed.
package kube

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	// inCluster stands for a kubeconfig, and means the pod's service account. That way to the API server needs no DNS,
	// whose pods a drain may be moving.
	inCluster = "in-cluster"
	// turns is how many drains and undrains call the API server at once. The others queue.
	turns = 16
	// longestQueue leaves a try that gets its turn some time to work in, before its caller gives up on it.
	longestQueue = 5 * time.Second
)

// Cluster is one Kubernetes cluster.
type Cluster struct {
	client kubernetes.Interface
	turns  chan struct{}
}

// Connect reads a kubeconfig. It does not dial, so a cluster that is down does not keep the server from starting.
func Connect(kubeconfig string) (*Cluster, error) {
	config, err := load(kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	// Turns limit the load instead of a rate. Under a rate that all drains share, hundreds of them each get a few of
	// their calls through before they time out, and none finishes.
	config.QPS, config.UserAgent = -1, "lockstep"
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	return &Cluster{client: client, turns: make(chan struct{}, turns)}, nil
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

// inTurn makes one try at a drain or an undrain. A try that gets no turn has not failed: the node asks again.
func (c *Cluster) inTurn(ctx context.Context, try func() (string, error)) (waiting string, err error) {
	select {
	case c.turns <- struct{}{}:
		defer func() { <-c.turns }()
		return try()
	case <-ctx.Done():
		return "", ctx.Err()
	case <-time.After(longestQueue):
		return "other nodes' drains keep the Kubernetes API busy", nil
	}
}

func ready(node *corev1.Node) bool {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition.Status == corev1.ConditionTrue
		}
	}
	return false
}
