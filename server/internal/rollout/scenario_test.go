package rollout

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

var update = flag.Bool("update", false, "rewrite the scenarios' expected output")

// TestScenarios runs testdata/*.txt. A paragraph is commands, a line of dashes, and what is then decided.
// The commands are the cases of world.do. Grants take effect before the next paragraph.
func TestScenarios(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no scenarios: %v", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			w := &world{t: t, pool: Pool{Name: "db", Policy: &pb.RolloutPolicy{}}, failures: map[string]map[string]Failure{}}
			w.now = w.now.AddDate(0, 0, 7) // The zero time would mean that a node was never postponed.
			var paragraphs []string
			for paragraph := range strings.SplitSeq(strings.TrimSpace(string(text)), "\n\n") {
				commands, _, _ := strings.Cut(paragraph, "\n----")
				for line := range strings.Lines(commands) {
					if !strings.HasPrefix(line, "#") {
						w.do(strings.Fields(line))
					}
				}
				paragraphs = append(paragraphs, commands+"\n----\n"+w.decide())
			}
			got := strings.Join(paragraphs, "\n")
			if *update {
				if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
					t.Fatal(err)
				}
			} else if diff := cmp.Diff(string(text), got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

type world struct {
	t        *testing.T
	pool     Pool
	now      time.Time
	failures map[string]map[string]Failure // by target
	explain  []string
	requests int64 // how many health requests there have been
}

func (w *world) do(words []string) {
	p, verb, args := &w.pool, words[0], words[1:]
	switch verb {
	case "target":
		if p.Target = (Ref{args[0], args[0]}); w.failures[args[0]] == nil {
			w.failures[args[0]] = map[string]Failure{}
		}
		p.Failures, p.Progress = w.failures[args[0]], Progress{}
		for _, n := range p.Nodes {
			n.Want = p.Target
		}
	case "want": // NODE CONFIG
		w.node(args[0]).Want = Ref{args[1], args[1]}
	case "maxUnavailable":
		p.MaxUnavailable = amount(args[0])
	case "maxFailures", "offlineNodes", "step", "topology", "orderBy", "window":
		w.setPolicy(verb, args)
	case "unfinished": // the pools that it comes after
		p.Upstream = args
	case "approve":
		p.Progress.Approved = p.Progress.Passed + 1
	case "reboot", "patch", "undo":
		p.Task = Task{Kind: map[string]TaskKind{"reboot": Reboot, "patch": Patch, "undo": Undo}[verb], ID: args[0]}
		p.Progress, p.Proven, p.PatchWaits = Progress{}, true, false
		if !p.Task.HasSteps() {
			p.Progress.Passed = len(p.Policy.GetSteps())
		}
		for _, n := range p.Nodes {
			n.Task = args[0]
		}
	case "per-node":
		p.PerNode = true
	case "rotation":
		p.Rotation = "`lockstep secret set db --pool db`"
	case "patch-waits":
		p.PatchWaits = true
	case "clock":
		var err error
		if w.now, err = time.Parse(time.RFC3339, args[0]); err != nil {
			w.t.Fatal(err)
		}
	case "pause":
		p.PausedBy = args[0]
	case "resume":
		p.PausedBy = ""
	case "spec.paused":
		p.SpecPaused = args[0] == "true"
	case "hold":
		p.ReleaseHold = strings.Join(args, " ")
	case "wait":
		d, _ := time.ParseDuration(args[0])
		if w.now = w.now.Add(d); p.Progress.Soaking {
			p.Progress.Soaked += d
		}
	case "retry-pool":
		clear(p.Failures)
	case "explain":
		w.explain = args
	case "join": // NAME[@ZONE][=ORDER], on the config v1
		for _, arg := range args {
			arg, order, _ := strings.Cut(arg, "=")
			name, zone, _ := strings.Cut(arg, "@")
			p.Nodes = append(p.Nodes, &Node{Name: name, Zone: zone, Order: order, Joined: w.now, Connected: true, Current: "v1", Want: p.Target})
		}
	default:
		for _, name := range args {
			w.doNode(verb, w.node(name))
		}
	}
}

func amount(text string) *pb.Amount {
	value, _ := strconv.Atoi(strings.TrimSuffix(text, "%"))
	return &pb.Amount{Value: int32(value), Percent: strings.HasSuffix(text, "%")}
}

func (w *world) setPolicy(field string, args []string) {
	switch policy := w.pool.Policy; field {
	case "maxFailures":
		policy.MaxFailures = amount(args[0])
	case "offlineNodes":
		policy.OfflineNodes = pb.OfflinePolicy(pb.OfflinePolicy_value["OFFLINE_POLICY_"+strings.ToUpper(args[0])])
	case "orderBy":
		policy.OrderBy = args[0]
	case "step": // NODES SOAK [approve]
		soak, _ := time.ParseDuration(args[1])
		policy.Steps = append(policy.Steps, &pb.Step{Nodes: amount(args[0]), Soak: durationpb.New(soak), Approve: len(args) > 2})
	case "topology": // LIMIT or -, [oneAtATime]
		if policy.Topology = (&pb.Topology{OneAtATime: len(args) > 1}); args[0] != "-" {
			policy.Topology.MaxUnavailable = amount(args[0])
		}
	case "window": // DAYS START LENGTH ZONE, in place of any before
		var window Window
		for day := range time.Weekday(7) {
			if strings.Contains(args[0], day.String()[:3]) {
				window.Days = append(window.Days, day)
			}
		}
		var errs [3]error
		window.Start, errs[0] = time.ParseDuration(strings.Replace(args[1], ":", "h", 1) + "m")
		window.Length, errs[1] = time.ParseDuration(args[2])
		if window.Zone, errs[2] = time.LoadLocation(args[3]); errors.Join(errs[:]...) != nil {
			w.t.Fatal(errs)
		}
		w.pool.Windows = []Window{window}
	}
}

func (w *world) doNode(verb string, n *Node) {
	p, name := &w.pool, n.Name
	switch verb {
	case "offline", "online":
		n.Connected, n.Orphaned = verb == "online", false
	case "orphaned":
		n.Connected, n.Orphaned = false, true
	case "held", "unheld":
		n.HeldBy = map[string]string{"held": "ann"}[verb]
	case "unhealthy", "healthy":
		n.Report = &pb.Report{Unhealthy: map[string]string{"unhealthy": "health.d/db: exit status 1"}[verb]}
	case "needless":
		n.Attempt.Cost = pb.Cost_COST_UNCHANGED
	case "unaltered":
		n.Current, n.Unaltered = n.Want.Hash, true
	case "lost-secret":
		n.LostSecret, n.Obstacle = true, "the restore lost a later value of the secret db"
	case "other-versions":
		n.Attempt.Mismatched = true
	case "unpatchable":
		n.Task, n.LacksPatch, n.Obstacle = "", true, "its daemon reports no package manager"
	case "cheap":
		n.Attempt.Cost = pb.Cost_COST_RESTART
	case "not-ready", "ready":
		n.NotReady = verb == "not-ready"
	case "blocked":
		n.Report = &pb.Report{Problem: pb.Problem_PROBLEM_BLOCKED, Config: p.Target.Name, Message: "no space"}
	case "drain-failing":
		n.Report = &pb.Report{Problem: pb.Problem_PROBLEM_DRAIN_FAILING, Message: "pod web-1 stays"}
	case "answer":
		n.Answered = p.Progress.HealthRequest
	case "control-plane":
		n.ControlPlane = true
	case "level-1":
		n.OnlyChanges = true
	case "not-now":
		w.acknowledge(n, "Abandoned")
		n.Postponed, n.Report = w.now, &pb.Report{Problem: pb.Problem_PROBLEM_POSTPONED, Message: "a backup is running"}
	case "ill-and-blocked":
		w.doNode("blocked", n)
		n.Report.Message, n.Report.Unhealthy = "it was still unhealthy after the update", "health.d/db: exit status 1"
	case "stuck":
		n.Report = &pb.Report{Problem: pb.Problem_PROBLEM_STUCK, Message: "/mnt/nfs does not answer"}
	case "gives-way":
		n.Attempt.Phase = phase.Abandoned
	case "one-machine":
		n.Identity, n.OtherOut = OneMachine, false
	case "unsure":
		n.Identity = Unsure
	case "two-machines":
		n.Identity = TwoMachines
	case "other-out":
		n.OtherOut = true
	case "retry":
		p.Failures[name] = Failure{Message: p.Failures[name].Message, Retry: true}
	case "elsewhere": // It has always been in another pool.
		w.doNode("leave", n)
		p.Movers = slices.DeleteFunc(p.Movers, func(mover *Node) bool { return mover == n })
	case "leave":
		if n.Slot {
			p.Movers = append(p.Movers, n)
		}
		if n.ControlPlane {
			p.OtherControlPlane = append(p.OtherControlPlane, n)
		}
		p.Nodes = slices.DeleteFunc(p.Nodes, func(other *Node) bool { return other.Name == name })
	default:
		w.acknowledge(n, verb)
	}
}

func (w *world) acknowledge(n *Node, name string) {
	var reached pb.Phase
	for reached = phase.Abandoned; phase.Name(reached) != name; reached-- {
		if reached == phase.None {
			w.t.Fatalf("no command %q", name)
		}
	}
	switch reached {
	case phase.Fetched:
		n.Attempt = Attempt{Target: n.Want, Task: n.Task, Cost: pb.Cost_COST_REBOOT}
	case phase.Granted:
		n.Attempt.GrantedIll = n.Ill()
		if !n.Slot {
			n.Slot, n.SlotSince = true, w.now
		}
	case phase.Failed:
		w.failures[n.Attempt.Target.Hash][n.Name] = Failure{Message: "unhealthy"}
	case phase.Done:
		if n.Current = n.Attempt.Target.Hash; n.Attempt.Task == n.Task {
			n.Task, n.Upgraded = "", n.Attempt.Cost > pb.Cost_COST_UNCHANGED
		}
		n.Postponed = time.Time{}
		delete(w.failures[n.Current], n.Name)
	}
	n.Attempt.Phase, n.Attempt.Since, n.Report, n.Slot = reached, w.now, nil, n.Slot && !phase.Ends(reached)
	w.pool.Movers = slices.DeleteFunc(w.pool.Movers, func(mover *Node) bool { return !mover.Slot })
}

func (w *world) node(name string) *Node {
	for _, nodes := range [][]*Node{w.pool.Nodes, w.pool.Movers, w.pool.OtherControlPlane} {
		if i := slices.IndexFunc(nodes, func(n *Node) bool { return n.Name == name }); i >= 0 {
			return nodes[i]
		}
	}
	w.t.Fatalf("no node %q", name)
	return nil
}

func (w *world) decide() string {
	// The server's nodes come out of a map, so nothing may depend on their order.
	_, first := w.describe()
	slices.Reverse(w.pool.Nodes)
	d, said := w.describe()
	if diff := cmp.Diff(first, said); diff != "" {
		w.t.Errorf("the order of nodes changed the decision:\n%s", diff)
	}
	for _, name := range d.Grants {
		w.acknowledge(w.node(name), "Granted")
	}
	w.explain, w.pool.Progress = nil, d.Progress
	if d.AwaitsHealth && d.Progress.HealthRequest == 0 {
		w.requests++
		w.pool.Progress.HealthRequest = w.requests
		said += fmt.Sprintln("health request", w.requests)
	}
	return said
}

func (w *world) describe() (*Decision, string) {
	d := Decide(&w.pool, w.now)
	var out strings.Builder
	if len(d.Grants) > 0 {
		fmt.Fprintln(&out, "grant", strings.Join(d.Grants, " "))
	}
	fmt.Fprintf(&out, "%s, %d/%d updated: %s\n", d.Reason, d.Updated, len(w.pool.Nodes), d.Message())
	if d.Reason == Complete && !d.Finished {
		fmt.Fprintln(&out, "the pools after it wait")
	}
	if d.Wake > 0 {
		fmt.Fprintln(&out, "look again in", d.Wake)
	}
	for _, name := range w.explain {
		fmt.Fprintf(&out, "%s: %s\n", name, d.Explain(w.node(name)))
	}
	return d, out.String()
}
