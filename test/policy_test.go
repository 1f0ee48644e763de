package test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// hookTail reads what the nodes' hooks have logged since a point in a story.
type hookTail struct {
	fleet *rig.Fleet
	from  int
}

func tailHooks(f *rig.Fleet) hookTail { return hookTail{f, len(f.HookLog())} }

func (h hookTail) lines() []string { return h.fleet.HookLog()[h.from:] }

// drained returns the nodes that have begun to drain, in the order in which they first did.
func (h hookTail) drained() string {
	var nodes []string
	for _, line := range h.lines() {
		if node, ok := strings.CutSuffix(line, " drain"); ok && !slices.Contains(nodes, node) {
			nodes = append(nodes, node)
		}
	}
	return strings.Join(nodes, " ")
}

// stopsAt waits until these nodes have begun to drain, in any order, and checks that no other follows.
func (h hookTail) stopsAt(t *testing.T, nodes ...string) {
	t.Helper()
	slices.Sort(nodes)
	so := func() bool { return slices.Equal(slices.Sorted(strings.FieldsSeq(h.drained())), nodes) }
	what := fmt.Sprint("the nodes that have drained are ", nodes)
	rig.Eventually(t, what, so)
	rig.Steadily(t, what, so)
}

// oneAZone checks that no two nodes of a zone were out at once. A node's zone is the first letter of its name.
func (h hookTail) oneAZone(t *testing.T) {
	t.Helper()
	out := map[byte]string{}
	for _, line := range h.lines() {
		switch node, kind, _ := strings.Cut(line, " "); {
		case out[node[0]] != "" && out[node[0]] != node:
			t.Fatalf("%s ran a hook while %s was out:\n%s", node, out[node[0]], strings.Join(h.lines(), "\n"))
		case kind == "undrain":
			delete(out, node[0])
		default:
			out[node[0]] = node
		}
	}
	rig.Equal(t, "nodes that are still out", len(out), 0)
}

func awaitStatus(t *testing.T, f *rig.Fleet, says string) {
	t.Helper()
	rig.Eventually(t, "status says "+says, func() bool { return strings.Contains(f.OK("status"), says) })
}

func TestAChangeAndARebootFollowThePolicy(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	f.Apply(rig.Pool("staging"), rig.Pool("prod"))
	nodes := map[string]*rig.Machine{}
	for _, name := range []string{"s1", "a1", "a2", "b1", "b2", "c1"} {
		role := "prod"
		if name == "s1" {
			role = "staging"
		}
		f.Token = strings.TrimSpace(f.OK("token", "create", "--label", "node-role.kubernetes.io/"+role+"=", "--label", "zone="+name[:1]))
		n := f.Machine(name)
		n.Hook("health", "well", `if [ -e "$LOCKSTEP_ROOT.sick" ]; then echo the cache is cold; exit 1; fi`)
		n.Hook("drain", "05-clock", `date +%s%N > "$LOCKSTEP_ROOT.drained"`)
		n.Start()
		n.Await(phase.Done)
		nodes[name] = n
	}
	prod := func(steps string) string {
		return rig.Pool("prod", "maxUnavailable: 3", "rollout: {after: [staging], topology: {label: zone, maxUnavailable: 1}, steps: ["+steps+"]}")
	}
	soaking := func(soak time.Duration) string {
		return prod(fmt.Sprintf("{nodes: 1, soak: %s}, {nodes: 40%%, approve: true}", soak))
	}

	t.Log("staging goes first")
	hooks := tailHooks(f)
	nodes["s1"].Shut("undrain")
	f.Apply(soaking(time.Hour), rig.Config("app", rig.Files("/etc/app", "v2")))
	nodes["s1"].AwaitHook("undrain")
	for name, n := range nodes {
		if name != "s1" {
			n.Await(phase.Fetched)
		}
	}
	hooks.stopsAt(t, "s1")
	rig.Contains(t, f.OK("rollout", "status", "prod"), "waiting for staging")
	nodes["s1"].Open("undrain")

	t.Log("the canary soaks")
	awaitStatus(t, f, "soaking")
	hooks.stopsAt(t, "s1", "a1")
	f.Run("rollout", "approve", "prod").Refused(t, "soaking")
	f.Run("rollout", "status", "prod", "--wait", "--timeout", "3s").Refused(t, "timed out", "soaking")

	t.Log("it turns unhealthy, which holds the rollout however short the soak is")
	const soak = time.Second
	sick := nodes["a1"].Root + ".sick"
	rig.Write(t, sick, "", 0o600)
	awaitStatus(t, f, "the cache is cold")
	f.Apply(soaking(soak))
	hooks.stopsAt(t, "s1", "a1")
	mended := time.Now()
	rig.Must(t, os.Remove(sick))

	t.Log("it soaks anew, and the second step waits for approval")
	awaitStatus(t, f, "`lockstep rollout approve prod`")
	hooks.stopsAt(t, "s1", "a1", "a2")
	drained, err := strconv.ParseInt(strings.TrimSpace(rig.Read(nodes["a2"].Root+".drained")), 10, 64)
	if rig.Must(t, err); time.Unix(0, drained).Sub(mended) < soak {
		t.Fatalf("a2 drained only %s after the canary was mended", time.Unix(0, drained).Sub(mended))
	}
	f.Run("rollout", "approve", "prod", "--target", f.Pool("prod").GetCurrent()).Refused(t, f.Pool("prod").GetTarget())

	t.Log("the rest go side by side, one node a zone")
	for _, name := range []string{"b1", "c1"} {
		nodes[name].Shut("drain")
	}
	rig.Contains(t, f.OK("rollout", "approve", "prod", "--target", f.Pool("prod").GetTarget()), "step 2 of 2 approved")
	hooks.stopsAt(t, "s1", "a1", "a2", "b1", "c1")
	for _, name := range []string{"b1", "c1"} {
		nodes[name].Open("drain")
	}
	f.OK("rollout", "status", "prod", "--wait")
	hooks.oneAZone(t)
	boots := map[string]string{}
	for name, n := range nodes {
		rig.Equal(t, name+"'s file", n.Read("/etc/app"), "v2")
		boots[name] = n.BootID()
	}
	// rebooted returns the nodes that have a new boot id since it was last called.
	rebooted := func() (names []string) {
		for _, name := range slices.Sorted(maps.Keys(nodes)) {
			if id := nodes[name].BootID(); id != boots[name] {
				boots[name], names = id, append(names, name)
			}
		}
		return names
	}

	t.Log("a rolling reboot takes the same steps, and needs an approval of its own")
	hooks = tailHooks(f)
	f.OK("rollout", "reboot", "prod")
	awaitStatus(t, f, "`lockstep rollout approve prod`")
	rig.Contains(t, f.OK("status"), "rolling reboot, step 2/2")
	rig.Steadily(t, "two nodes have drained", func() bool { return len(strings.Fields(hooks.drained())) == 2 })
	f.OK("rollout", "approve", "prod")
	f.OK("rollout", "status", "prod", "--wait")
	hooks.oneAZone(t)
	rig.Equal(t, "hooks run", len(hooks.lines()), 5*3)
	rig.Equal(t, "rebooted", rebooted(), []string{"a1", "a2", "b1", "b2", "c1"})

	t.Log("--if-required leaves the other nodes alone")
	hooks = tailHooks(f)
	f.Apply(prod(""))
	rig.Write(t, filepath.Join(nodes["b2"].Root, "run/reboot-required"), "", 0o644)
	f.OK("rollout", "reboot", "prod", "--if-required", "--wait")
	rig.Equal(t, "hooks", hooks.lines(), []string{"b2 drain", "b2 pre-reboot", "b2 undrain"})
	rig.Equal(t, "rebooted", rebooted(), []string{"b2"})
}
