//go:build external

package test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestPromtoolPassesTheRules(t *testing.T) {
	t.Parallel()
	for _, args := range []string{"check rules --lint-fatal rules.yaml", "test rules rules_test.yaml rules_days_test.yaml"} {
		cmd := exec.CommandContext(t.Context(), "promtool", strings.Fields(args)...)
		cmd.Dir = "../deploy/prometheus"
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", args, err, out)
		}
	}
}

// prometheus is a real one, with the shipped rules.
type prometheus struct {
	t       *testing.T
	address string
}

// startPrometheus scrapes a cluster's servers. Of the rules it changes only how long the drain alert waits.
func startPrometheus(t *testing.T, c *rig.Cluster) prometheus {
	p := prometheus{t, rig.FreeAddress(t)}
	wait := regexp.MustCompile(`(?s)(alert: LockstepDrainFailing\n.*?for: )\w+`)
	rig.Write(t, c.Path("rules.yaml"), wait.ReplaceAllString(rig.Read(rulesFile), "${1}2s"), 0o600)
	rig.Write(t, c.Path("prometheus.yaml"), fmt.Sprintf(`
global: {scrape_interval: 1s, evaluation_interval: 500ms}
rule_files: [rules.yaml]
scrape_configs: [{job_name: fleet, static_configs: [{targets: [%q, %q]}]}]
`, c.Servers[0].Metrics, c.Servers[1].Metrics), 0o600)
	var log strings.Builder
	cmd := exec.CommandContext(t.Context(), "prometheus",
		"--config.file", c.Path("prometheus.yaml"), "--storage.tsdb.path", c.Path("tsdb"), "--web.listen-address", p.address)
	cmd.Stderr, cmd.SysProcAttr = &log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	rig.Must(t, cmd.Start())
	t.Cleanup(func() {
		if _ = cmd.Wait(); t.Failed() {
			t.Log(log.String())
		}
	})
	rig.Eventually(t, "Prometheus is ready", func() bool {
		return exec.CommandContext(t.Context(), "promtool", "query", "instant", "http://"+p.address, "up").Run() == nil
	})
	return p
}

type sample struct {
	Metric map[string]string
	// Value is a time and a quoted number.
	Value [2]json.Number
}

func (p prometheus) query(expr string) []sample {
	p.t.Helper()
	var answer struct {
		Error string
		Data  struct{ Result []sample }
	}
	rig.Must(p.t, json.Unmarshal([]byte(fetch(p.t, "http://"+p.address+"/api/v1/query?query="+url.QueryEscape(expr))), &answer))
	rig.Equal(p.t, "the error of "+expr, answer.Error, "")
	return answer.Data.Result
}

func (p prometheus) values(expr string) (values []string) {
	p.t.Helper()
	for _, s := range p.query(expr) {
		values = append(values, s.Value[1].String())
	}
	return values
}

func (p prometheus) await(expr string) {
	p.t.Helper()
	rig.Eventually(p.t, "Prometheus has data for "+expr, func() bool { return len(p.query(expr)) > 0 })
}

func TestPrometheusSeesTheDrainAlertFireOutlastAHandoverAndResolve(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 1, 2)
	p := startPrometheus(t, c)
	n := troubled(t, c.Servers[1].Fleet)

	const firing, since = `ALERTS{alertstate="firing"}`, `ALERTS_FOR_STATE{alertname="LockstepDrainFailing"}`
	p.await(firing)
	alert := []map[string]string{{
		"__name__": "ALERTS", "alertname": "LockstepDrainFailing", "alertstate": "firing", "severity": "warning",
		"job": "fleet", "pool": "worker", "node": "n1",
	}}
	firingNow := func() (all []map[string]string) {
		for _, s := range p.query(firing) {
			all = append(all, s.Metric)
		}
		return all
	}
	rig.Equal(t, "what fires", firingNow(), alert)
	began := p.values(since)

	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	rig.Must(t, json.Unmarshal([]byte(rig.Read(dashboardFile)), &dashboard))
	variables := strings.NewReplacer("$job", "fleet", "$pool", ".*", "$__rate_interval", "1m")
	var nodes string
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			if p.await(variables.Replace(target.Expr)); panel.Title == "Nodes" {
				nodes = variables.Replace(target.Expr)
			}
		}
	}
	p.await("sum(lockstep_pool_nodes) == 7 and count(lockstep_leader) == 2")

	stillFires := func() { p.await(fmt.Sprintf("timestamp(%s) > %d", firing, time.Now().Unix()+1)) }
	thaw := c.Servers[1].Server.Freeze() // So that the gap lasts until it has been seen.
	c.Servers[0].Server.Kill()
	p.await("absent(lockstep_revision)")
	stillFires()
	rig.Equal(t, "the dashboard's nodes between two leaders", p.values(nodes), []string{"7"})
	thaw()
	p.await(fmt.Sprintf("lockstep_node_drain_failing{instance=%q}", c.Servers[1].Metrics))
	stillFires()
	rig.Equal(t, "the dashboard's nodes under the next leader", p.values(nodes), []string{"7"})
	rig.Equal(t, "what fires under the next leader", firingNow(), alert)
	rig.Equal(t, "when the alert began", p.values(since), began)

	n.Open("budget")
	p.await(`absent(ALERTS{alertname="LockstepDrainFailing"})`)
	c.Servers[1].Settle()
	health := matches(t, `"health":"(\w+)"`, fetch(t, "http://"+p.address+"/api/v1/rules"))
	rig.Equal(t, "the health of the rules", health, []string{"ok"})
}
