//go:build realhost

package realhost

import (
	"io"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestKubernetesLabelsNeitherStripANodeNorOpenAnotherPool(t *testing.T) {
	t.Parallel()
	const master, holder = "node-role.kubernetes.io/control-plane", "Kubernetes' labels"
	c := startCluster(t)
	c.addNode("n1", nil)
	c.addNode("master-1", map[string]string{master: ""})
	f := rig.NewFleet(t, "--kubeconfig", c.kubeconfig)
	f.Apply(rig.Config("w", rig.Files("/etc/w", "workers")), rig.RoleConfig("master", "m", rig.Files("/etc/m", "the masters' key")),
		rig.Pool("infra"))

	t.Log("a worker's token under a master's name, whether or not Kubernetes has that node yet")
	for _, name := range []string{"master-1", "master-2"} {
		_, session := f.Agent(name, f.Token)
		if name == "master-2" {
			c.addNode(name, map[string]string{master: ""})
		}
		rig.Eventually(t, name+" is served nothing", func() bool {
			assigned, _ := session.Assignment()
			return assigned.GetPool() == "master" && assigned.GetTarget() == nil
		})
		rig.IsRefusal(t, "the masters' file", session.Fetch(t.Context(), blob.Of([]byte("the masters' key")), io.Discard))
		rig.Contains(t, f.Node(name).Status().GetMessage(), "held by "+holder, "served nothing")
		f.OK("node", "delete", name)
	}
	rig.Equal(t, "the holds on record", strings.Count(f.OK("audit"), "put it in pool master, and its own in worker"), 2)

	t.Log("a move that loses nothing goes ahead, and one that strips the node holds it")
	n := f.Machine("n1")
	n.Start()
	n.Await(phase.Done)
	c.patchNode("n1", `{"metadata": {"labels": {"node-role.kubernetes.io/infra": ""}}}`)
	rig.Eventually(t, "it is in infra", func() bool { return f.Pool("infra").GetUpdatedCount() == 1 })
	c.patchNode("n1", `{"metadata": {"labels": {"`+master+`": ""}}}`)
	rig.Eventually(t, "it is held", func() bool { return n.Status().GetHeldBy() == holder })
	rig.Contains(t, f.OK("audit"), "n1 would move from pool infra to master, and lose 1 config (w)")
	rig.Steadily(t, "it keeps its files", func() bool { return n.Read("/etc/w") == "workers" && n.Read("/etc/m") == rig.Absent })
	f.OK("node", "unhold", "n1")
	f.OK("rollout", "status", "master", "--wait")
	rig.Equal(t, "its files", []string{n.Read("/etc/w"), n.Read("/etc/m")}, []string{rig.Absent, "the masters' key"})
}
