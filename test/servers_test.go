package test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// serverFaults are the ways to lose a server.
var serverFaults = map[string]func(*rig.ClusterServer){
	"stopped":           func(s *rig.ClusterServer) { s.Server.Terminate(rig.Patience) },
	"killed":            func(s *rig.ClusterServer) { s.Server.Kill() },
	"frozen":            func(s *rig.ClusterServer) { s.Server.Freeze() },
	"unreachable":       func(s *rig.ClusterServer) { s.Front.Cut() },
	"cut off from etcd": func(s *rig.ClusterServer) { rig.CutAll(s.ToEtcd...) },
}

// follow starts a CLI command that goes on running.
func follow(t *testing.T, c *rig.Cluster, log string, args ...string) *rig.Process {
	p := rig.NewProcess(t, c.Path(log), "lockstep", append(args, "--config", c.Path("data/admin.yaml"))...)
	p.Start()
	return p
}

func TestARolloutAndItsWatchersOutlastTheFirstServer(t *testing.T) {
	long.Test(t)
	t.Parallel()
	for name, lose := range serverFaults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := rig.NewCluster(t, 1, 2)
			nodes := c.Join(2)
			nodes[0].Shut("drain")
			nodes[1].Shut("drain")
			c.Apply(rig.Config("a", rig.Files("/etc/a", "a")))
			target := c.Pool("worker").GetTarget()
			waiter := follow(t, c, "wait.log", "rollout", "status", "worker", "--wait")
			watcher := follow(t, c, "watch.log", "get", "events", "--watch")
			waiter.AwaitLog("Granted")
			watcher.AwaitLog("Granted")

			lose(c.Servers[0])
			rig.Contains(t, c.OK("status"), "worker")
			c.OK("token", "create")
			nodes[0].Open("drain")
			nodes[1].Open("drain")
			waiter.AwaitLog("pool worker is updated")
			for _, n := range nodes {
				rig.Equal(t, n.Name+"'s events", n.Phases(target), rig.WholeUpdate)
			}
			rig.Eventually(t, "the watch shows both nodes verified", func() bool { return strings.Count(rig.Read(watcher.Log), "Verified") == 2 })

			late := c.Machine("late")
			late.Start()
			late.Await(phase.Done)
		})
	}
}

func TestOneAddressIsEnoughToLearnTheOthers(t *testing.T) {
	long.Test(t)
	t.Parallel()
	c := rig.NewCluster(t, 1, 2)
	first, second := c.Servers[0], c.Servers[1]
	rig.Eventually(t, "the first server's admin.yaml has the second", func() bool {
		cfg, err := client.LoadConfig(first.Path("data/admin.yaml"))
		return err == nil && slices.Contains(cfg.Servers, second.Front.Address)
	})
	n := c.Machine("n1")
	n.Args[2] = first.Front.Address
	n.Start()
	n.Await(phase.Done)

	n.Kill()
	first.Server.Kill()
	n.Start()
	first.Roll(rig.Config("a", rig.Files("/etc/a", "a")))
	rig.Equal(t, "the file", n.Read("/etc/a"), "a")
}

func TestAHelloThatArrivesLateDoesNotDisplaceANewerSession(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	cfg, _ := f.Agent("n1", f.Token)
	pair, err := tls.X509KeyPair([]byte(cfg.Certificate), []byte(cfg.Key))
	rig.Must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(cfg.CA))
	conn, err := grpc.NewClient("passthrough:///"+f.Address, grpc.WithTransportCredentials(
		credentials.NewTLS(&tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}})))
	rig.Must(t, err)
	defer func() { _ = conn.Close() }()
	late, err := pb.NewNodeServiceClient(conn).Session(t.Context())
	rig.Must(t, err)
	_, err = late.Header()
	rig.Must(t, err)

	newer, err := client.OpenSession(t.Context(), cfg, &pb.Hello{BootId: "this boot"})
	rig.Must(t, err)
	defer newer.Close()
	stale := &pb.Hello{ProtocolLevel: 1, Attempt: "long-over", Phase: phase.Staged}
	rig.Must(t, late.Send(&pb.SessionRequest{Id: 1, Message: &pb.SessionRequest_Hello{Hello: stale}}))
	_, err = late.Recv()
	rig.Equal(t, "the answer to the late hello", status.Code(err), codes.Aborted)
	rig.Must(t, newer.Report(t.Context(), nil))
	rig.Equal(t, "slots", f.Pool("worker").GetUpdatingCount(), 0)
}

func TestAChangeWhoseAnswerIsLostIsRepeatedOnlyIfThatIsHarmless(t *testing.T) {
	long.Test(t)
	t.Parallel()
	revisions := func(c *rig.Cluster) int {
		resp, err := c.API.Admin().ListRevisions(t.Context(), &pb.ListRevisionsRequest{})
		rig.Must(t, err)
		return len(resp.GetRevisions())
	}
	tokens := func(c *rig.Cluster) int {
		resp, err := c.API.Admin().ListTokens(t.Context(), &pb.ListTokensRequest{})
		rig.Must(t, err)
		return len(resp.GetTokens())
	}
	const thirdRevision = "keys/revisions/0000000003"
	for name, change := range map[string]struct {
		args     []string
		writes   string
		count    func(*rig.Cluster) int
		repeated bool
	}{
		"undo":         {[]string{"rollout", "undo"}, thirdRevision, revisions, false},
		"token create": {[]string{"token", "create"}, "keys/tokens/", tokens, false},
		"apply":        {[]string{"apply", "-f"}, thirdRevision, revisions, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := rig.NewCluster(t, 1, 2)
			c.Apply(rig.Config("a", rig.Files("/etc/a", "a")))
			before, args := change.count(c), change.args
			if change.repeated {
				args = append(args, c.File(rig.Config("a", rig.Files("/etc/a", "b"))))
			}
			// On a busy machine the call may go to either server.
			rig.CutAfter(change.writes, c.Servers[0].ToEtcd[0], c.Servers[1].ToEtcd[0])
			if result := c.Run(args...); change.repeated {
				rig.Equal(t, "exit code, with "+result.Stderr, result.Code, 0)
				rig.Contains(t, result.Stdout, "unchanged")
			} else {
				result.Refused(t, "may or may not have been made")
			}
			rig.Equal(t, "how many there are", change.count(c), before+1)
		})
	}
}

func TestWithoutEtcdNodesHoldStillAndTheCLISaysWhy(t *testing.T) {
	long.Test(t)
	t.Parallel()
	c := rig.NewCluster(t, 1, 2)
	n := c.Join(1)[0]
	n.Shut("drain")
	c.Apply(rig.Config("a", rig.Files("/etc/a", "a")))
	target := c.Pool("worker").GetTarget()
	n.AwaitHook("drain")

	thaw := c.Members[0].Freeze()
	n.Open("drain")
	c.Run("status").Refused(t, "etcd", "no answer")
	n.AwaitLog("the server cannot reach etcd")
	undo := c.Run("rollout", "undo")
	undo.Refused(t, "the server cannot reach etcd", "nodes hold still")
	rig.Equal(t, "doubt about a change that was turned away", strings.Contains(undo.Stderr, "may or may not"), false)
	rig.Equal(t, "hooks", c.HookLog(), []string{"n1 drain"})
	rig.Equal(t, "the file", n.Read("/etc/a"), rig.Absent)

	thaw()
	rig.Eventually(t, "the CLI works again", func() bool { return c.Run("status").Code == 0 })
	c.Settle()
	rig.Equal(t, "events", n.Phases(target), rig.WholeUpdate)
}

// It does not run beside other tests, since an election that a busy machine draws out past the lease would fail it.
func TestLosingTheEtcdLeaderCostsNoServerItsLease(t *testing.T) {
	long.Test(t)
	c := rig.NewCluster(t, 3, 2)
	node := c.Join(1)[0]
	for round, lose := range []func(*rig.Member) (heal func()){
		func(m *rig.Member) func() { m.Kill(); return m.Start },
		(*rig.Member).Freeze,
		c.Isolate,
	} {
		// Each server is first brought onto the leader, by leaving it no other member.
		lost := c.EtcdLeader()
		var heals []func()
		for _, s := range c.Servers {
			others := slices.Delete(slices.Clone(s.ToEtcd), slices.Index(c.Members, lost), slices.Index(c.Members, lost)+1)
			heals = append(heals, rig.CutAll(others...))
		}
		for i, s := range c.Servers {
			s.OK("status")
			heals[i]()
		}

		heal := lose(lost)
		c.Roll(rig.Config("a", rig.Files("/etc/a", fmt.Sprint(round))))
		rig.Equal(t, "the file", node.Read("/etc/a"), fmt.Sprint(round))
		heal()
		c.AwaitEtcd()
	}
	for _, s := range c.Servers {
		rig.Equal(t, "lost leases", strings.Count(rig.Read(s.Server.Log), "lost the lease"), 0)
	}
}
