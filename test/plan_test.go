package test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

var (
	planSeed   = flag.Uint64("plan.seed", 2, "the seed of the random changes that plan is tried on")
	planRounds = flag.Int("plan.rounds", 60, "how many such changes to make")
)

func planned(t *testing.T, f *rig.Fleet, args ...string) *pb.PlanResponse {
	t.Helper()
	plan := &pb.PlanResponse{}
	rig.Must(t, protojson.Unmarshal([]byte(f.OK(append([]string{"plan", "-o", "json"}, args...)...)), plan))
	return plan
}

// forecastFor returns nil if the plan has nothing for the node to do.
func forecastFor(plan *pb.PlanResponse, node string) *pb.Forecast {
	for _, pool := range plan.GetPools() {
		for _, forecast := range pool.GetForecasts() {
			if slices.Contains(forecast.GetNodes(), node) {
				return forecast
			}
		}
	}
	return nil
}

// traces are what a sandbox shows of what it has done. They take nothing from the daemon or the server on trust.
type traces struct {
	boot, log, disk string
	drains          int
}

func tracesOf(t *testing.T, m *rig.Machine) traces {
	t.Helper()
	seen := traces{boot: m.BootID(), log: strings.TrimPrefix(m.Read("/var/log/sandbox.log"), rig.Absent)}
	seen.drains = len(slices.DeleteFunc(m.Fleet.HookLog(), func(line string) bool { return line != m.Name+" drain" }))
	rig.Must(t, filepath.WalkDir(m.Root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == m.Root+"/var" {
			return cmp.Or(err, fs.SkipDir)
		}
		info, err := entry.Info()
		if err == nil {
			target, _ := os.Readlink(path) // Only a link has one.
			seen.disk += fmt.Sprintln(path, info.Mode(), target, info.ModTime(), info.Sys().(*syscall.Stat_t).Uid)
		}
		return err
	}))
	seen.disk += m.Read("/var/lib/sandbox/owners.json")
	return seen
}

// since returns the costliest thing that a machine has done, and its reloads and restarts.
func (now traces) since(then traces) (cost pb.Cost, actions []string) {
	cost = pb.Cost_COST_UNCHANGED
	if now.disk != then.disk {
		cost = pb.Cost_COST_WRITE
	}
	for line := range strings.Lines(now.log[len(then.log):]) {
		verb, _, _ := strings.Cut(line, " ")
		if price, is := map[string]pb.Cost{"reload": pb.Cost_COST_RELOAD, "restart": pb.Cost_COST_RESTART, "run": pb.Cost_COST_RESTART}[verb]; is {
			cost, actions = max(cost, price), append(actions, strings.TrimSpace(line))
		} else if slices.Contains([]string{"install", "remove"}, verb) {
			cost = max(cost, pb.Cost_COST_RESTART)
		}
	}
	if now.drains > then.drains {
		cost = pb.Cost_COST_DRAIN
	}
	if now.boot != then.boot {
		cost = pb.Cost_COST_REBOOT
	}
	return cost, actions
}

// TestNodesDoWhatPlanForecast makes random changes. One node takes each, and another is held through several at a time, so
// that it starts from a config that is no longer the pool's.
func TestNodesDoWhatPlanForecast(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f, random := rig.NewFleet(t), rand.New(rand.NewPCG(*planSeed, 0))
	var machines []*rig.Machine
	for _, name := range []string{"prompt", "laggard"} {
		m := f.Machine(name)
		rig.Write(t, m.Root+"/etc/own.conf", "one", 0o644)
		rig.Write(t, m.Root+"/etc/unwanted.conf", "own", 0o644)
		m.Start()
		m.Await(phase.Done)
		machines = append(machines, m)
	}
	settle := func() {
		ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
		defer cancel()
		_, err := f.API.WaitForRollout(ctx, "worker", nil)
		rig.Must(t, err)
	}
	repo, held, exact := newRepository(random), false, map[pb.Cost]int{}
	for round := range *planRounds {
		repo.edit()
		if !held && round%6 == 3 {
			held = true
			f.OK("node", "hold", "laggard")
		}
		req := &pb.ApplyRequest{Manifests: []*pb.Manifest{{Text: strings.Join(repo.documents(), "---\n")}}, Owner: "repo", Prune: true}
		plan, err := f.API.Plan(t.Context(), &pb.PlanRequest{Apply: req})
		rig.Must(t, err)
		before := []traces{tracesOf(t, machines[0]), tracesOf(t, machines[1])}
		req.IfRevision = plan.GetRevision()
		_, err = f.API.Apply(t.Context(), req)
		rig.Must(t, err)
		settle()
		if held && round%6 == 5 && forecastFor(plan, "laggard") != nil {
			held = false
			f.OK("node", "unhold", "laggard")
			settle()
		}
		for i, m := range machines {
			did, actions := tracesOf(t, m).since(before[i])
			forecast := forecastFor(plan, m.Name)
			if forecast == nil || held && m.Name == "laggard" {
				forecast = &pb.Forecast{Cost: pb.Cost_COST_UNCHANGED, LeastCost: pb.Cost_COST_UNCHANGED}
			} else if m.Name == "prompt" && forecast.GetLeastCost() == forecast.GetCost() {
				exact[did]++
			}
			var foreseen []string
			for _, a := range forecast.GetActions() {
				foreseen = append(foreseen, strings.ToLower(strings.TrimPrefix(a.GetType().String(), "ACTION_TYPE_"))+" "+a.GetUnit()+
					strings.Join(a.GetCommand(), " "))
			}
			// A node pays for a default action, and yet leaves it out if it does not use the unit.
			optional := slices.ContainsFunc(forecast.GetActions(), (*pb.Action).GetIfInUse)
			if optional {
				did = max(did, m.Status().GetCost())
			}
			unforeseen := forecast.GetCost() < pb.Cost_COST_REBOOT && slices.ContainsFunc(actions, func(a string) bool { return !slices.Contains(foreseen, a) })
			sure := !optional && !slices.ContainsFunc(plan.GetPools(), func(p *pb.PoolPlan) bool {
				return slices.ContainsFunc(slices.Concat(p.GetDifferences(), forecast.GetDifferences()), (*pb.Difference).GetUncertain)
			})
			if did < forecast.GetLeastCost() || did > forecast.GetCost() || unforeseen || sure && !slices.Equal(actions, foreseen) {
				t.Fatalf("seed %d, round %d: %s did %v %q, but the plan was:\n%s", *planSeed, round, m.Name, did, actions, protojson.Format(plan))
			}
		}
	}
	// Bounds that were always wide would pass all of the above.
	t.Log("exact forecasts, by cost:", exact)
	for _, cost := range []pb.Cost{pb.Cost_COST_WRITE, pb.Cost_COST_RELOAD, pb.Cost_COST_RESTART, pb.Cost_COST_DRAIN, pb.Cost_COST_REBOOT} {
		if exact[cost] == 0 {
			t.Errorf("no forecast of %v was exact", cost)
		}
	}
}

func TestAPlanAndAFilePassTheLimitOfOneMessage(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	page := strings.Repeat(strings.Repeat("x", 799)+"\n", 900)
	files := []string{"/opt/large", strings.Repeat(page, 7)}
	for i := range 7 {
		files = append(files, fmt.Sprint("/opt/page", i), fmt.Sprint(i, page))
	}
	input := f.File(rig.Config("large", rig.Files(files...)))
	differences := planned(t, f, "-f", input).GetPools()[0].GetDifferences()
	rig.Contains(t, differences[0].GetOmitted(), "too large", "4.8 MiB")
	size := 0
	for _, d := range differences {
		size += len(d.GetDiff())
	}
	rig.Equal(t, "the diffs pass 4 MiB", size > 4<<20, true)
	markdown := f.OK("plan", "-f", input, "-o", "markdown", "--show-contents")
	rig.Equal(t, "the Markdown fits in a comment", len(markdown) < 65536, true)
	rig.Contains(t, markdown, "/opt/page6", "shortened")

	f.OK("apply", "-f", input)
	rig.Equal(t, "the file is whole", f.OK("get", "rendered", "worker", "--file", "/opt/large") == files[1], true)
}
