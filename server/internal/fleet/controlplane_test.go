package fleet

import (
	"testing"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

func TestAnUpgradeMovesNoControlPlaneNodeToTheMasterPool(t *testing.T) {
	const worker = "node-role.kubernetes.io/worker"
	for newStore, want := range map[bool]string{true: Master, false: Worker} {
		head, err := NewHead(1, &record.Catalog{Pools: []*record.Pool{
			{Spec: &pb.PoolSpec{Name: Master, NodeSelector: masterLabel + "="}, TakesControlPlane: newStore},
			{Spec: &pb.PoolSpec{Name: Worker, NodeSelector: worker + "="}},
		}}, nil)
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := head.PoolOf(map[string]string{worker: "", controlPlaneLabel: ""}); got != want {
			t.Errorf("new store %v: the node is in %q, want %q", newStore, got, want)
		}
	}
}
