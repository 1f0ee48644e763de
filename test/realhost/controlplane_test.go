//go:build realhost

package realhost

import (
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestControlPlaneNodesGoOneAtATime(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	for _, name := range []string{"n1", "n2", "n3"} {
		c.addNode(name, map[string]string{"node-role.kubernetes.io/control-plane": ""})
	}
	f := rig.NewFleet(t, "--kubeconfig", c.kubeconfig)
	f.Token = strings.TrimSpace(f.OK("token", "create", "--label", "node-role.kubernetes.io/control-plane="))
	var nodes []*rig.Machine
	for _, name := range []string{"n1", "n2", "n3"} {
		n := f.Machine(name)
		n.Start()
		nodes = append(nodes, n)
	}
	rig.Eventually(t, "they are masters", func() bool { return f.Pool("master").GetUpdatedCount() == 3 })

	for _, n := range nodes {
		n.Shut("drain")
	}
	f.Apply(rig.Pool("master", "maxUnavailable: 100%"), rig.RoleConfig("master", "a", rig.Files("/etc/a", "one")))
	rig.Eventually(t, "two wait for the third", func() bool {
		waiting := 0
		for _, n := range nodes {
			if n.Status().GetMessage() == "waiting: control-plane nodes go one at a time" {
				waiting++
			}
		}
		return waiting == 2 && len(f.Pool("master").GetSlots()) > 0
	})
	rig.Equal(t, "slots", len(f.Pool("master").GetSlots()), 1)
	for _, n := range nodes {
		n.Open("drain")
	}
	f.OK("rollout", "status", "master", "--wait")
}
