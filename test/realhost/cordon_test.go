//go:build realhost

package realhost

import (
	"fmt"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestNoRestartLeavesANodeCordoned(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.addNode("n1", nil)
	f := rig.NewFleet(t, "--kubeconfig", c.kubeconfig)
	n := f.Join(1)[0]
	for cycle := range 10 {
		hook, logged := []string{"drain", "pre-reboot", "undrain"}[cycle%3], len(f.HookLog())
		n.Shut(hook)
		f.Apply(rig.Config("a", rig.Files("/etc/a", fmt.Sprint(cycle))))
		rig.Eventually(t, "it runs its "+hook+" hook", func() bool {
			log := f.HookLog()
			return len(log) > logged && log[len(log)-1] == "n1 "+hook
		})
		rig.Equal(t, "cordoned", c.cordoned("n1"), true)
		n.Kill()
		if cycle%2 == 1 {
			f.Server.Kill()
			f.Restart()
		}
		n.Open(hook)
		n.Start()
		f.Settle()
		rig.Equal(t, "cordoned", c.cordoned("n1"), false)
		rig.Equal(t, "events", n.Phases(f.Pool("worker").GetTarget()), rig.WholeUpdate)
	}
}
