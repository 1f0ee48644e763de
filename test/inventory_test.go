package test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/inventory"
	"github.com/lockstep-fleet/lockstep/internal/long"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

var inventories = flag.Int("inventories", 100, "how many nodes TestListsOfPackagesCostLittle has")

func TestGetPackagesSaysWhatIsInstalledWhere(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	a, b := joinPatchable(t, f, "a", "worker"), joinPatchable(t, f, "b", "worker")
	joinAgent(t, f, "silent")
	ofA := &pb.Inventory{Packages: []*pb.InstalledPackage{
		{Name: "\x1b[2J", Version: "1"}, {Name: "ssl", Version: "1", Upgrade: "2", Security: true}, {Name: "vim", Version: "9", Upgrade: "10"},
	}}
	rig.Must(t, a.session.SendInventory(t.Context(), ofA))
	rig.Must(t, b.session.SendInventory(t.Context(), &pb.Inventory{Packages: []*pb.InstalledPackage{
		{Name: "ssl", Version: "2"}, {Name: "ssl:i386", Version: "2"}, {Name: "vim", Version: "9", Upgrade: "10", Held: true},
	}}))
	rig.Equal(t, "the digest that comes back", a.assignment().GetInventory(), inventory.Digest(ofA))
	rig.IsRefusal(t, "a list that is too long",
		a.session.SendInventory(t.Context(), &pb.Inventory{Packages: make([]*pb.InstalledPackage, inventory.MaxPackages+1)}))

	all := f.As(f.User("vera", "viewer"), "get", "packages")
	rig.Equal(t, "the list", all.Stdout, `NAME      VERSION  NODES  UPGRADE
ssl       1        1      2 (security)
ssl       2        1
ssl:i386  2        1
vim       9        2      10 on 1, held on 1

Upgrades wait on 1 node:
  NODE  POOL    UPGRADES  SECURITY
  a     worker  2         1
`)
	rig.Contains(t, all.Stderr, "leaves out 1 node")
	rig.Contains(t, f.OK("get", "packages", "ssl"), "ssl       1        1      2 (security)  a\n", "ssl:i386  2        1      -             b\n")
	rig.Contains(t, f.OK("get", "packages", "vim", "-o", "json"), `"nodeCount": 2`)
	rig.Equal(t, "the metric", f.Series("lockstep_pool_waiting_upgrades")[2:], []string{
		`lockstep_pool_waiting_upgrades{pool="worker",security="false"} 1`, `lockstep_pool_waiting_upgrades{pool="worker",security="true"} 1`,
	})

	before := f.Series("lockstep_store_revision")
	rig.Must(t, a.session.SendInventory(t.Context(), ofA))
	rig.Equal(t, "the store's revision after the same inventory", f.Series("lockstep_store_revision"), before)
	f.OK("node", "delete", "a")
	rig.Equal(t, "the names", f.OK("get", "packages", "-o", "name"), "ssl\nssl:i386\nvim\n")
}

func TestADryRunAsksTheNodesOfEveryServer(t *testing.T) {
	long.Test(t)
	t.Parallel()
	c := rig.NewCluster(t, 1, 2)
	asked, other := c.Servers[0].Fleet, c.Servers[1].Fleet
	var agents []*agent
	for _, name := range []string{"a", "b", "c", "d", "held", "offline", "silent"} {
		agents = append(agents, joinPatchable(t, other, name, "worker"))
	}
	asked.OK("node", "hold", "held")
	agents[5].hangUp()
	silent := agents[6]
	upgrade := &pb.Survey{Changes: changes("kernel - 6", "ssl 1 2"), Cost: pb.Cost_COST_REBOOT}
	var answering sync.WaitGroup
	for i, answer := range []*pb.Survey{upgrade, upgrade, {Cost: pb.Cost_COST_UNCHANGED}, {Obstacle: "the mirror is down"}} {
		answering.Go(func() {
			for session := agents[i].session; t.Context().Err() == nil; {
				assigned, changed := session.Assignment()
				if assigned.GetSurvey().GetSecurity() {
					answer := proto.CloneOf(answer)
					answer.Patch = assigned.GetSurvey().GetId()
					_ = session.SendSurvey(t.Context(), answer) // The output below shows whether it arrived.
				}
				select {
				case <-changed:
				case <-t.Context().Done():
				}
			}
		})
	}
	t.Cleanup(answering.Wait)
	r := asked.Run("rollout", "patch", "worker", "--security", "--dry-run", "--timeout", "5s")
	r.Refused(t, "1 node did not answer in 5s")
	rig.Equal(t, "the answers", r.Stdout, `2 nodes (a, b): would change 2 packages, and drain and reboot
  kernel  6 (new)
  ssl     1 -> 2

1 node (c): nothing to change

1 node (d): blocked: the mirror is down

1 node (held): held, and so left out

1 node (offline): offline

1 node (silent): no answer in time
`)
	rig.Equal(t, "the pool's patch", asked.Pool("worker").GetPatch() != nil, false)
	rig.Eventually(t, "the question ends", func() bool { return silent.assignment().GetSurvey() == nil })

	ctx, hangUp := context.WithCancel(t.Context())
	answering.Go(func() {
		_, _ = asked.API.Admin().SurveyPools(ctx, &pb.SurveyPoolsRequest{Patch: &pb.PatchPoolsRequest{Pools: []string{"worker"}}}) // It is cut short.
	})
	rig.Eventually(t, "the node is asked", func() bool { return silent.assignment().GetSurvey() != nil })
	hangUp()
	rig.Eventually(t, "the question ends with its caller", func() bool { return silent.assignment().GetSurvey() == nil })
}

// TestListsOfPackagesCostLittle gives each node 1,500 packages. Of those, 5 are its own, and 10 are a version behind.
func TestListsOfPackagesCostLittle(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	gauge := func(metric string) float64 {
		value, err := strconv.ParseFloat(strings.Fields(f.Series(metric)[0])[1], 64)
		rig.Must(t, err)
		return value
	}
	eachNode := func(do func(i int) error) {
		var group errgroup.Group
		group.SetLimit(100)
		for i := range *inventories {
			group.Go(func() error { return do(i) })
		}
		rig.Must(t, group.Wait())
	}
	sessions := make([]*client.Session, *inventories)
	eachNode(func(i int) error {
		config, err := client.Join(t.Context(), client.Config{Servers: []string{f.Address}}, fmt.Sprint("n", i), f.Token)
		if err != nil {
			return err
		}
		sessions[i], err = client.OpenSession(t.Context(), config, &pb.Hello{Capabilities: &pb.Capabilities{PackageManager: "apt"}})
		if err == nil {
			t.Cleanup(sessions[i].Close)
		}
		return err
	})
	listOf := func(node int) *pb.Inventory {
		list, dice := &pb.Inventory{}, rand.New(rand.NewPCG(uint64(node), 0))
		for i := range 1495 {
			list.Packages = append(list.Packages, &pb.InstalledPackage{Name: fmt.Sprintf("libexample%04d-common", i), Version: "2.36.1-9+deb12u7"})
		}
		for range 10 {
			behind := list.GetPackages()[dice.IntN(1495)]
			behind.Version, behind.Upgrade = "2.36.1-9+deb12u6", "2.36.1-9+deb12u7"
		}
		for i := range 5 {
			list.Packages = append(list.Packages, &pb.InstalledPackage{Name: fmt.Sprint("own-", node, "-", i), Version: "1.0-1"})
		}
		return list
	}
	const stored, live = "lockstep_store_used_bytes", "go_memstats_next_gc_bytes"
	storedBefore, liveBefore, began := gauge(stored), gauge(live), time.Now()
	eachNode(func(i int) error { return sessions[i].SendInventory(t.Context(), listOf(i)) })
	sending := time.Since(began)
	began = time.Now()
	listed, err := f.API.Admin().ListPackages(t.Context(), &pb.ListPackagesRequest{})
	rig.Must(t, err)
	listing := time.Since(began)
	rig.Equal(t, "the nodes on which upgrades wait", len(listed.GetWaiting()), *inventories)

	each, whole := (gauge(stored)-storedBefore)/float64(*inventories), float64(proto.Size(listOf(0)))
	t.Logf("a list is %.0f bytes, and takes %.0f in etcd; the heap's goal went from %.0f to %.0f MiB; sending took %s, and listing %s",
		whole, each, liveBefore/(1<<20), gauge(live)/(1<<20), sending, listing)
	if each > whole/8 {
		t.Errorf("a list of %.0f bytes takes %.0f in etcd", whole, each)
	}
}
