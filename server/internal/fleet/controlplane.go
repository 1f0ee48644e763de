package fleet

import (
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/rollout"
)

// OpenShift marks a control-plane node with the first label, and kubeadm with the second.
const (
	masterLabel       = "node-role.kubernetes.io/master"
	controlPlaneLabel = "node-role.kubernetes.io/control-plane"
)

// IsControlPlane says whether a node has either label of a control-plane node, as its own or in Kubernetes.
func IsControlPlane(rec *record.Node) bool {
	for _, set := range []labels.Set{rec.GetLabels(), rec.GetKubernetes().GetLabels()} {
		if set.Has(masterLabel) || set.Has(controlPlaneLabel) {
			return true
		}
	}
	return false
}

// selects says whether a pool's selector matches a node's labels.
func selects(pool *record.Pool, selector labels.Selector, node labels.Set) bool {
	if selector.Matches(node) {
		return true
	}
	return pool.GetTakesControlPlane() && node.Has(controlPlaneLabel) &&
		selector.Matches(labels.Merge(node, labels.Set{masterLabel: ""}))
}

// controlPlaneOutside returns the control-plane nodes that are not in a pool.
func (f *Fleet) controlPlaneOutside(pool string) (nodes []*rollout.Node) {
	for _, n := range f.controlPlane {
		if n.Pool != pool {
			nodes = append(nodes, new(f.RolloutNode(n, n.Pool)))
		}
	}
	return nodes
}
