package test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

const (
	rulesFile     = "../deploy/prometheus/rules.yaml"
	dashboardFile = "../deploy/grafana/lockstep.json"
	runbookFile   = "../docs/troubleshoot.md"
	metricsPage   = "../docs/reference/metrics.md"
)

// matches returns the distinct texts that a pattern's only group matches, sorted. There must be some.
func matches(t *testing.T, pattern, text string) (found []string) {
	t.Helper()
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	if found == nil {
		t.Fatalf("nothing matches %s", pattern)
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func TestEveryAlertHasARunbookSectionAndATest(t *testing.T) {
	t.Parallel()
	var rules struct {
		Groups []struct {
			Rules []struct {
				Alert, Expr         string
				Labels, Annotations map[string]string
			}
		}
	}
	text, err := os.ReadFile(rulesFile)
	rig.Must(t, err)
	rig.Must(t, yaml.Unmarshal(text, &rules))
	runbook := rig.Read(runbookFile)
	cases := rig.Read("../deploy/prometheus/rules_test.yaml") + rig.Read("../deploy/prometheus/rules_days_test.yaml")
	var names []string
	for _, rule := range rules.Groups[0].Rules {
		if rule.Alert == "" {
			continue
		}
		names = append(names, rule.Alert)
		rig.Equal(t, rule.Alert+"'s runbook", rule.Annotations["runbook_url"], "https://"+module+"/blob/main/docs/troubleshoot.md#"+strings.ToLower(rule.Alert))
		rig.Equal(t, rule.Alert+"'s severity in the runbook", strings.ToLower(matches(t, `### `+rule.Alert+`\n\n(Warning|Critical)`, runbook)[0]), rule.Labels["severity"])
		rig.Equal(t, rule.Alert+" has a summary", rule.Annotations["summary"] != "", true)
		rig.Equal(t, rule.Alert+" fires in a test", strings.Contains(cases, `alertname="`+rule.Alert+`"`), true)
		if strings.Contains(rule.Expr, "ALERTS") {
			rig.Equal(t, "what "+rule.Alert+" keeps through a handover", matches(t, `alertname="(\w+)"`, rule.Expr), []string{rule.Alert})
		}
	}
	slices.Sort(names)
	rig.Equal(t, "the runbook's sections", matches(t, `(?m)^### (Lockstep\w+)$`, runbook), names)
}

func TestRulesDashboardAndDocsNameTheMetricsThatAServerHas(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	troubled(t, f)
	exported := matches(t, `(?m)^(\w+)[ {]`, fetch(t, "http://"+f.Metrics+"/metrics"))
	const metric = `(?:^|[^:\w])((?:lockstep|process)_\w+)`
	for _, file := range []string{rulesFile, dashboardFile, metricsPage} {
		for _, name := range matches(t, metric, rig.Read(file)) {
			if !slices.Contains(exported, name) {
				t.Errorf("%s names %s, which the server does not export", file, name)
			}
		}
	}
	documented := matches(t, metric, rig.Read(metricsPage))
	for _, name := range exported {
		if strings.HasPrefix(name, "lockstep_") && !slices.Contains(documented, name) {
			t.Errorf("%s lacks %s", metricsPage, name)
		}
	}
	reasons := matches(t, `Reason = "(\w+)"`, rig.Read("../server/internal/rollout/rollout.go"))
	for _, reason := range reasons {
		if moving := reason == "AllNodesDone" || reason == "RollingOut"; !moving && !strings.Contains(rig.Read(metricsPage), "`"+reason+"`") {
			t.Errorf("%s lacks the reason %s", metricsPage, reason)
		}
	}
	for reason := range strings.SplitSeq(strings.Join(matches(t, `reason[=!]~?"([^"]+)"`, rig.Read(rulesFile)), "|"), "|") {
		rig.Equal(t, "a pool can wait for the reason "+reason, slices.Contains(reasons, reason), true)
	}
}
