package disruption

import (
	"fmt"
	"strings"
	"testing"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func summary(v Verdict) string {
	s := CostName(v.Cost)
	for _, action := range v.Actions {
		s += strings.TrimRight(fmt.Sprintf(", %s %s", strings.ToLower(strings.TrimPrefix(action.Type.String(), "ACTION_TYPE_")), action.Unit), " ")
	}
	return s
}

func TestJudge(t *testing.T) {
	policy := DefaultPolicy()
	policy.Files = append(policy.Files,
		&pb.DisruptionRule{Match: "/etc/nmstate/openshift/risky", Actions: []*pb.Action{{Type: pb.ActionType_ACTION_TYPE_DRAIN}}},
		&pb.DisruptionRule{Match: "/etc/future", Actions: []*pb.Action{{Type: 99}}})
	policy.Units = []*pb.DisruptionRule{{Match: "app.service", Actions: []*pb.Action{{Type: pb.ActionType_ACTION_TYPE_RESTART, Unit: "app.service"}}}}
	paths := func(names ...string) (changes []Change) {
		for _, name := range names {
			changes = append(changes, Change{Kind: Path, Name: name})
		}
		return changes
	}
	const dropin = UnitDir + "/kubelet.service.d/40-kubelet-crio-image-credential-provider.conf"
	for _, c := range []struct {
		changes []Change
		want    string
	}{
		{nil, "unchanged"},
		{[]Change{{Kind: Login}}, "write"},
		{[]Change{{Kind: Other, Name: "/var/lib/kubelet/config.json"}}, "reboot"},
		{paths("/var/lib/kubelet/config.json"), "write"},
		{paths("/var/lib/kubelet/config.json.bak"), "reboot"},
		{paths("/etc/containers/registries.d/a.yaml", "/etc/containers/policy.json"), "reload, reload crio.service"},
		{paths("/etc/containers/policy.json", "/etc/chrony.conf"), "reboot"},
		{paths("/etc/containers/registries.conf"), "drain, reload crio.service"},
		{paths("/etc/kubernetes/credential-providers/a", dropin), "restart, daemon_reload, restart kubelet.service"},
		{paths("/etc/nmstate/openshift/a"), "write"},
		{paths("/etc/nmstate/openshift/risky/a"), "drain"},
		{paths("/etc/future"), "reboot"},
		{paths(UnitDir+"/app.service", UnitDir+"/app.service.d/a.conf"), "restart, restart app.service"},
		{[]Change{{Kind: Enablement, Name: "app.service"}}, "restart, restart app.service"},
		{paths(UnitDir + "/other.service"), "reboot"},
	} {
		if got := summary(Judge(c.changes, policy)); got != c.want {
			t.Errorf("%v: got %q, want %q", c.changes, got, c.want)
		}
	}
	if got, want := Judge(paths("/etc/containers/policy.json", "/etc/a"), policy).Why, "reboot for /etc/a"; got != want {
		t.Errorf("why: got %q, want %q", got, want)
	}
}

func TestARegistriesEditDrainsUnlessItOnlyAdds(t *testing.T) {
	const search = "unqualified-search-registries = ['a']\n"
	const before = search + "[[registry]]\nlocation = 'r'\n"
	const digestMirror = "[[registry.mirror]]\nlocation = 'm'\npull-from-mirror = 'digest-only'\n"
	for after, want := range map[string]pb.Cost{
		strings.Replace(before, "'a'", "'a', 'b'", 1): pb.Cost_COST_RELOAD,
		strings.Replace(before, "'a'", "'b', 'a'", 1): pb.Cost_COST_DRAIN,
		before + digestMirror:                         pb.Cost_COST_RELOAD,
		before + "[[registry]]\nlocation = 's'\nmirror-by-digest-only = true\n[[registry.mirror]]\nlocation = 'm'\n": pb.Cost_COST_RELOAD,
		before + "[[registry.mirror]]\nlocation = 'm'\n":                                                             pb.Cost_COST_DRAIN,
		before + "[[registry]]\nprefix = 'p'\nlocation = 's'\n":                                                      pb.Cost_COST_DRAIN,
		before + "blocked = true\n":                                                                                  pb.Cost_COST_DRAIN,
		before + "unknown = 1\n":                                                                                     pb.Cost_COST_DRAIN,
		search:                                                                                                       pb.Cost_COST_DRAIN,
		"not TOML":                                                                                                   pb.Cost_COST_DRAIN,
	} {
		change := Change{Name: "/etc/containers/registries.conf", Contents: func() ([]byte, []byte, error) { return []byte(before), []byte(after), nil }}
		if got := Judge([]Change{change}, DefaultPolicy()).Cost; got != want {
			t.Errorf("got %s, want %s, for:\n%s", got, want, after)
		}
	}
}
