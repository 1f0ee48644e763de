package guard

import (
	"cmp"
	"fmt"

	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// Kubernetes is who holds a node that the cluster's labels have moved. No user's name has a space.
const Kubernetes = "Kubernetes' labels"

// Unvouched says how Kubernetes' labels take a node that is new to the cluster out of the pool that its token gave it, or
// returns "". Only its name ties it to the Kubernetes node, and it chose that name itself.
func Unvouched(f *fleet.Fleet, rec *record.Node) string {
	own, _ := f.Head.PoolOf(rec.GetLabels())
	if pool, _ := f.Head.PoolOf(fleet.Labels(rec)); pool != own && pool != "" {
		return fmt.Sprintf("Kubernetes' labels put it in pool %s, and its own in %s", pool, cmp.Or(own, "none"))
	}
	return ""
}

// Relabelled says why a node must be held now that Kubernetes says something else of it, or returns "".
func Relabelled(f *fleet.Fleet, old *fleet.Node, rec *record.Node) string {
	switch {
	case old.GetWithheld() || fleet.SameLabels(old.Node, rec):
		return ""
	case old.GetKubernetes() == nil:
		return Unvouched(f, rec)
	}
	// A node that is in no pool stays as it is.
	if loss := Move(f.Head, old, fleet.Labels(rec)); loss != nil && loss.To != "" {
		return loss.String()
	}
	return ""
}

// Withhold holds a node, and serves it nothing, until an admin lifts the hold.
func Withhold(rec *record.Node) {
	rec.Withheld, rec.HeldBy = true, cmp.Or(rec.GetHeldBy(), Kubernetes)
}
