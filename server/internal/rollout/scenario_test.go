package rollout

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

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
			w := &world{t: t, pool: Pool{Name: "db"}, failures: map[string]map[string]Failure{}}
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
}

func (w *world) do(words []string) {
	p, verb, args := &w.pool, words[0], words[1:]
	switch verb {
	case "target":
		if p.Target = (Ref{args[0], args[0]}); w.failures[args[0]] == nil {
			w.failures[args[0]] = map[string]Failure{}
		}
		p.Failures = w.failures[args[0]]
	case "maxUnavailable":
		value, _ := strconv.Atoi(strings.TrimSuffix(args[0], "%"))
		p.MaxUnavailable = &pb.Amount{Value: int32(value), Percent: strings.HasSuffix(args[0], "%")}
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
		w.now = w.now.Add(d)
	case "retry-pool":
		clear(p.Failures)
	case "explain":
		w.explain = args
	case "join": // NAME or NAME@ZONE, on the config v1
		for _, arg := range args {
			name, zone, _ := strings.Cut(arg, "@")
			p.Nodes = append(p.Nodes, Node{Name: name, Zone: zone, Joined: w.now, Connected: true, Current: "v1"})
		}
	default:
		for _, name := range args {
			w.doNode(verb, w.node(name))
		}
	}
}

func (w *world) doNode(verb string, n *Node) {
	p, name := &w.pool, n.Name
	switch verb {
	case "offline", "online":
		n.Connected = verb == "online"
	case "not-ready", "ready":
		n.NotReady = verb == "not-ready"
	case "blocked":
		n.Report = &pb.Report{Problem: pb.Problem_PROBLEM_BLOCKED, Config: p.Target.Name, Message: "no space"}
	case "drain-failing":
		n.Report = &pb.Report{Problem: pb.Problem_PROBLEM_DRAIN_FAILING, Message: "pod web-1 stays"}
	case "retry":
		p.Failures[name] = Failure{Message: p.Failures[name].Message, Retry: true}
	case "leave":
		if n.Slot {
			p.Movers = append(p.Movers, *n)
		}
		p.Nodes = slices.DeleteFunc(p.Nodes, func(other Node) bool { return other.Name == name })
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
		n.Attempt = Attempt{Target: w.pool.Target, Cost: pb.Cost_COST_REBOOT}
	case phase.Granted:
		if !n.Slot {
			n.Slot, n.SlotSince = true, w.now
		}
	case phase.Failed:
		w.failures[n.Attempt.Target.Hash][n.Name] = Failure{Message: "unhealthy"}
	case phase.Done:
		n.Current = n.Attempt.Target.Hash
		delete(w.failures[n.Current], n.Name)
	}
	n.Attempt.Phase, n.Attempt.Since, n.Report, n.Slot = reached, w.now, nil, n.Slot && !phase.Ends(reached)
	w.pool.Movers = slices.DeleteFunc(w.pool.Movers, func(mover Node) bool { return !mover.Slot })
}

func (w *world) node(name string) *Node {
	for _, nodes := range [][]Node{w.pool.Nodes, w.pool.Movers} {
		if i := slices.IndexFunc(nodes, func(n Node) bool { return n.Name == name }); i >= 0 {
			return &nodes[i]
		}
	}
	w.t.Fatalf("no node %q", name)
	return nil
}

func (w *world) decide() string {
	d := Decide(&w.pool, w.now)
	// The server's nodes come out of a map, so nothing may depend on their order.
	slices.Reverse(w.pool.Nodes)
	if diff := cmp.Diff(d, Decide(&w.pool, w.now)); diff != "" {
		w.t.Errorf("the order of nodes changed the decision:\n%s", diff)
	}
	var out strings.Builder
	if len(d.Grants) > 0 {
		fmt.Fprintln(&out, "grant", strings.Join(d.Grants, " "))
	}
	fmt.Fprintf(&out, "%s, %d/%d updated: %s\n", d.Reason, d.Updated, len(w.pool.Nodes), d.Message)
	for _, name := range w.explain {
		fmt.Fprintf(&out, "%s: %s\n", name, w.pool.Explain(w.node(name)))
	}
	for _, name := range d.Grants {
		w.acknowledge(w.node(name), "Granted")
	}
	w.explain = nil
	return out.String()
}
