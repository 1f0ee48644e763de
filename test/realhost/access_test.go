//go:build realhost

package realhost

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// TestEveryVerbIsNeeded takes each out of the manifests' role in turn, and waits until the server is refused for want of it.
func TestEveryVerbIsNeeded(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "--feature-gates=WatchList=false") // As before 1.34. With it, a watch can do without a list.
	c.addNode("n1", nil)
	c.addNode("spare", nil)
	c.addPod("db", "n1")
	c.addDaemonPod("agent", "n1")
	c.guard("db")
	f := rig.NewFleet(t, "--kubeconfig", c.kubeconfig)
	_, agent := f.Agent("n1", f.Token)
	assigned, _ := agent.Assignment()
	rig.Must(t, agent.Acknowledge(t.Context(), &pb.Acknowledgement{Attempt: "x", Phase: phase.Fetched, Target: assigned.GetTarget(), Cost: pb.Cost_COST_REBOOT}))
	rig.Eventually(t, "it is granted", func() bool { return f.Pool("worker").GetUpdatingCount() == 1 })
	drain := func() string {
		c.patchNode("n1", `{"spec": {"unschedulable": false}}`)
		progress, err := agent.Drain(t.Context(), &pb.DrainRequest{Attempt: "x"})
		rig.Must(t, err)
		return progress.GetMessage()
	}

	roles := c.RbacV1().ClusterRoles()
	role, err := roles.Get(t.Context(), "lockstep", metav1.GetOptions{})
	rig.Must(t, err)
	allow := func(rules []rbacv1.PolicyRule) {
		_, err := roles.Update(t.Context(), &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: role.Name}, Rules: rules}, metav1.UpdateOptions{})
		rig.Must(t, err)
	}
	for i, rule := range role.Rules {
		rig.Equal(t, "groups and resources in a rule", []int{len(rule.APIGroups), len(rule.Resources)}, []int{1, 1})
		resource := rule.Resources[0]
		for j, verb := range rule.Verbs {
			fewer := role.DeepCopy().Rules
			if fewer[i].Verbs = slices.Delete(fewer[i].Verbs, j, j+1); len(fewer[i].Verbs) == 0 {
				fewer = slices.Delete(fewer, i, i+1)
			}
			allow(fewer)
			said := drain
			if resource == "nodes" && (verb == "list" || verb == "watch") { // A leader does these once, as it starts.
				other := rig.NewFleet(t, "--kubeconfig", c.kubeconfig)
				said = func() string { return strings.ReplaceAll(rig.Read(other.Server.Log), `\`, "") }
			}
			rig.Eventually(t, "the server needs "+path.Join(resource, verb), func() bool {
				return strings.Contains(said(), fmt.Sprintf("cannot %s resource %q", verb, resource))
			})
		}
	}
	allow(role.Rules)
	rig.Eventually(t, "only the budget stops the drain", func() bool { return strings.Contains(drain(), "db-budget") })
}
