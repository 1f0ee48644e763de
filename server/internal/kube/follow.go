package kube

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/guard"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

// compareEvery is how often the watched nodes are compared with the records. Only a difference is written.
const compareEvery = 500 * time.Millisecond

// Lookup returns what the cluster says of a node, or nil if it has none of that name.
func (c *Cluster) Lookup(ctx context.Context, name string) (*record.Kubernetes, error) {
	node, err := c.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return facts(node), nil
}

func facts(node *corev1.Node) *record.Kubernetes {
	return &record.Kubernetes{Ready: ready(node), Labels: node.Labels}
}

// Follow keeps the nodes' records in step with the cluster until ctx ends. Only the leader runs it.
func (c *Cluster) Follow(ctx context.Context, st *state.State, fence store.Condition, log *slog.Logger) {
	ctx = logr.NewContextWithSlogLogger(ctx, log.With("from", "kubernetes"))
	informer := cache.NewSharedIndexInformer(
		cache.NewListWatchFromClient(c.client.CoreV1().RESTClient(), "nodes", "", fields.Everything()), &corev1.Node{}, 0, nil)
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { informer.RunWithContext(ctx) })
	nodes := listers.NewNodeLister(informer.GetIndexer())
	for tick := time.Tick(compareEvery); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		// A conflict means that a record has just changed, and the next round sees that.
		for more := informer.HasSynced(); more; {
			wrote, err := st.Try(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
				tx.Require(fence)
				copyFacts(f, tx, nodes)
				return nil
			})
			more = wrote && err == nil
		}
	}
}

// copyFacts writes as many of the records that differ as one transaction has room for.
func copyFacts(f *fleet.Fleet, tx *state.Tx, nodes listers.NodeLister) {
	for name, n := range f.Nodes {
		known := n.GetKubernetes()
		var now *record.Kubernetes
		if node, err := nodes.Get(name); err == nil {
			now = facts(node)
		} else if known != nil {
			now = &record.Kubernetes{Labels: known.GetLabels()} // A node that vanishes must not move to another pool for it.
		}
		if !proto.Equal(now, known) {
			rec := proto.CloneOf(n.Node)
			rec.Kubernetes = now
			if why := guard.Relabelled(f, n, rec); why != "" {
				guard.Withhold(rec)
				tx.Audit(guard.Kubernetes, "hold node "+name+": "+why)
			}
			if tx.PutNode(rec); tx.Full() {
				return
			}
		}
	}
}
