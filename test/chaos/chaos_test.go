//go:build external

package chaos

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

const (
	nodeCount      = 50
	maxUnavailable = 5
	// mostRollouts keeps every attempt among the 33 of each node that stay on record.
	mostRollouts = 24
	file         = "/etc/chaos"
)

var (
	duration = flag.Duration("chaos.duration", time.Minute, "how long faults go on")
	seedFlag = flag.Uint64("chaos.seed", 0, "the seed of the faults; 0 picks one")
)

func TestMain(m *testing.M) {
	// With the race detector, 56 processes would starve each other on a small machine.
	rig.NoRace, rig.Patience = true, 5*time.Minute
	rig.Main(m)
}

func TestRolloutsKeepTheirPromisesUnderFaults(t *testing.T) {
	seed := cmp.Or(*seedFlag, 1+rand.Uint64N(1<<32))
	// It is printed at once, so that a run which hangs has told it too.
	fmt.Printf("chaos: -chaos.seed %d -chaos.duration %s\n", seed, *duration)
	c := rig.NewCluster(t, 3, 3)
	nodes := startNodes(t, c)

	ctx, cancel := context.WithTimeout(t.Context(), *duration+rig.Patience)
	var rollouts int
	var rollErr error
	var rolling sync.WaitGroup
	defer rolling.Wait()
	defer cancel()
	rolling.Go(func() { rollouts, rollErr = rollOut(ctx, t, c.API) })
	counts := inflict(t, c, schedule(seed, *duration, kinds(c, nodes)))
	rig.Eventually(t, "every server is ready again", func() bool {
		supervise(t, c)
		return !slices.ContainsFunc(c.Servers, func(s *rig.ClusterServer) bool { return !s.Ready() })
	})
	rolling.Wait()

	most, err := judgeHooks(c.HookLog(), maxUnavailable)
	if err != nil {
		t.Error(err)
	}
	var events []*pb.Event
	rig.Eventually(t, "the events can be read", func() bool {
		events, err = c.API.Events(t.Context(), nil)
		return err == nil
	})
	if rollErr != nil {
		t.Errorf("rollout %d did not finish: %v\n%s", rollouts+1, rollErr, c.Run("get", "nodes").Stdout)
	}
	got := map[receipt]bool{}
	for _, n := range nodes {
		own := receipts(rig.Read(n.Log))
		maps.Copy(got, own)
		// Judging by the nodes' logs proves nothing unless they are complete.
		maps.DeleteFunc(own, func(r receipt, _ bool) bool { return r.Phase != phase.Name(phase.Verified) })
		drains := len(slices.DeleteFunc(c.HookLog(), func(line string) bool { return line != n.Name+" drain" }))
		if len(own) < rollouts || drains < rollouts || n.Read(file) != fmt.Sprint(rollouts) || n.Exited() {
			t.Errorf("after %d rollouts %s has %d receipts for Verified, %d drains and the file %q; exited: %t",
				rollouts, n.Name, len(own), drains, n.Read(file), n.Exited())
		}
	}
	if err := judgeRecord(got, events); err != nil {
		t.Error(err)
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%3d × %s", counts[name], name)
	}
	t.Logf("seed %d: %d rollouts, %d phases checked, at most %d nodes out of %d allowed", seed, rollouts, len(got), most, maxUnavailable)
}

// startNodes spreads the nodes over the servers.
func startNodes(t *testing.T, c *rig.Cluster) []*rig.Machine {
	c.Apply(rig.Pool("worker", fmt.Sprint("maxUnavailable: ", maxUnavailable)))
	servers := strings.Split(c.Address, ",")
	var nodes []*rig.Machine
	for i := range nodeCount {
		n := c.Machine(fmt.Sprintf("n%02d", i+1), "--log-level", "debug", "--log-format", "json")
		first := i % len(servers)
		n.Args[slices.Index(n.Args, c.Address)] = strings.Join(slices.Concat(servers[first:], servers[:first]), ",")
		// A slot that was given twice shows only if nodes stay out for a while.
		n.Hook("drain", "20-work", "sleep 0.3")
		n.Start()
		nodes = append(nodes, n)
	}
	rig.Eventually(t, "all nodes have joined", func() bool {
		pools, err := c.API.Pools(t.Context(), &pb.ListPoolsRequest{Name: "worker"})
		return err == nil && pools[0].GetUpdatedCount() == nodeCount
	})
	return nodes
}

// rollOut rolls out one change after another for as long as faults go on, and returns how many it finished.
func rollOut(ctx context.Context, t *testing.T, api *client.Client) (finished int, err error) {
	for start := time.Now(); time.Since(start) < *duration; finished++ {
		turn := time.After(*duration / mostRollouts)
		manifest := &pb.Manifest{Name: "chaos.yaml", Text: rig.Config("chaos", rig.Files(file, fmt.Sprint(finished+1)))}
		err := persist(ctx, func() error {
			_, err := api.Apply(ctx, &pb.ApplyRequest{Manifests: []*pb.Manifest{manifest}})
			return err
		})
		if err == nil {
			err = persist(ctx, func() error {
				_, err := api.WaitForRollout(ctx, "worker", nil)
				return err
			})
		}
		if err != nil {
			return finished, err
		}
		t.Logf("%8s  rollout %d is complete", time.Since(start).Round(time.Millisecond), finished+1)
		<-turn
	}
	return finished, nil
}

// persist repeats a call for as long as no server can serve it. Any other error is a finding.
func persist(ctx context.Context, call func() error) error {
	for pace := time.Tick(250 * time.Millisecond); ; <-pace {
		if err := call(); status.Code(err) != codes.Unavailable || ctx.Err() != nil {
			return err
		}
	}
}

// inflict carries a schedule out, and counts its faults by kind. All have healed when it returns.
func inflict(t *testing.T, c *rig.Cluster, steps []step) map[string]int {
	counts := map[string]int{}
	start := time.Now()
	for _, s := range steps {
		<-time.After(s.at - time.Since(start))
		supervise(t, c)
		f := s.fault
		if !s.begins {
			f.heal()
			continue
		}
		t.Logf("%8s  %s (%s) for %s", f.from, f.kind, f.name, f.until-f.from)
		counts[f.kind]++
		f.heal = f.strike()
	}
	return counts
}

// supervise starts the servers again that gave up starting for want of etcd. One that exits for any other reason stays down.
func supervise(t *testing.T, c *rig.Cluster) {
	for _, s := range c.Servers {
		if !s.Server.Exited() {
			continue
		}
		log := strings.TrimSpace(rig.Read(s.Server.Log))
		if last := log[strings.LastIndexByte(log, '\n')+1:]; !strings.HasPrefix(last, "time=") && strings.Contains(last, "etcd") {
			t.Logf("starting a server again that said: %s", last)
			s.Server.Start()
		}
	}
}
