package test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func perHostConfig(more string) string {
	return `variant: lockstep
version: 1.0.0
name: web
pools: [worker]
storage:
  files:
    - path: /etc/app.conf
      template: true
      on_change: [{restart: app}]
      contents:
        inline: |
          name {{ .Node.Name }}
          workers {{ .Values.workers }} of {{ .Values.version }}, {{ .Values.mode }}
          rack {{ .Node.Labels.rack }}
` + more + "\n"
}

func TestNodesWriteWhatPlanAndRenderShow(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	nodes := f.Join(2)
	a, b := nodes[0], nodes[1]
	values := func(own int) string {
		return fmt.Sprintf("values: {workers: 4, version: 1.10, mode: 0644}\nnode_values: {%s: {workers: %d}}", a.Name, own)
	}
	f.OK("node", "label", a.Name, "rack=r1")
	f.Run("apply", "-f", f.File(perHostConfig(values(16)))).Refused(t, "input.yaml:14: error", "for "+b.Name, `no label "rack"`)
	f.OK("node", "label", b.Name, "rack=r2")
	rig.Contains(t, f.OK("plan", "-f", f.File(perHostConfig(values(16)))), "+workers 16 of 1.10, 0644", "+rack r2")
	f.Roll(perHostConfig(values(16)))
	want := "name " + a.Name + "\nworkers 16 of 1.10, 0644\nrack r1\n"
	rig.Equal(t, "the file", a.Read("/etc/app.conf"), want)

	offline := func(args ...string) rig.Result {
		return rig.Execute(t, rig.Command(t, "lockstep", append([]string{"render", "-f", f.Path("input.yaml")}, args...)...))
	}
	rig.Equal(t, "what render prints", offline("--node", a.Name, "--label", "rack=r1", "--file", "/etc/app.conf").Stdout, want)
	offline("--node", a.Name, "--label", "rack=r1\nuser root").Refused(t, `label "rack"`)
	printed := offline()
	rig.Contains(t, printed.Stderr, "unexpanded")
	rig.Equal(t, "Ignition gets the template", strings.Contains(offline("-o", "ignition").Stdout, "app.conf"), false)
	rig.Contains(t, f.Run("get", "rendered", "worker", "--file", "/etc/app.conf").Stderr, "unexpanded")
	reprinted := rig.Execute(t, rig.Command(t, "lockstep", "render", "-f", f.File(printed.Stdout),
		"--node", a.Name, "--label", "rack=r1", "--file", "/etc/app.conf"))
	rig.Equal(t, "what render prints of its own YAML", reprinted.Stdout, want)

	rig.Contains(t, f.OK("plan", "-f", f.File(perHostConfig(values(8)))), "1 node would restart a service: "+a.Name, "+workers 8")
	rig.Contains(t, f.OK("apply", "-f", f.Path("input.yaml"), "--wait", "--max-cost", "restart"), "with other node_values", "2/2")
	rig.Equal(t, "the file once the apply has waited", a.Read("/etc/app.conf"), strings.Replace(want, "16", "8", 1))

	rig.Contains(t, f.OK("rollout", "history", "3"), "The node_values change.")

	rig.Contains(t, f.OK("node", "label", b.Name, "rack-", "--dry-run"), `no label "rack"`, "1 node would be blocked.")
	f.Run("node", "label", b.Name, "rack-").Refused(t, "would be blocked", `no label "rack"`, "--force")
	f.OK("node", "label", b.Name, "rack-", "--force")
	b.AwaitMessage(`no label "rack"`)
}
