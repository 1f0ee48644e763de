package test

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/long"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// noise returns text that nothing on the way can shrink.
func noise(size int) string {
	var b strings.Builder
	for b.Len() < size {
		b.WriteString(rand.Text())
	}
	return b.String()[:size]
}

func TestANodeDownloadsOnlyTheBlobsThatChanged(t *testing.T) {
	t.Parallel()
	const size = 200 << 10
	f := rig.NewFleet(t)
	proxy := rig.NewProxy(t, f.Address)
	n := f.Machine("n1")
	n.Args[slices.Index(n.Args, "--server")+1] = proxy.Address
	n.Start()
	n.Await(pb.Phase_PHASE_DONE)
	filesFor := func(documents ...string) int64 {
		before := proxy.Answered()
		f.Roll(documents...)
		return (proxy.Answered() - before) / size
	}
	a, b, c := noise(size), noise(size), noise(size)
	rig.Equal(t, "at first", filesFor(rig.Config("a", rig.Files("/etc/a", a, "/etc/b", b)), rig.Config("c", rig.Files("/etc/c", c))), 3)
	n.Kill()
	n.Start()
	b = noise(size)
	rig.Equal(t, "for one changed file", filesFor(rig.Config("a", rig.Files("/etc/a", a, "/etc/b", b))), 1)
	rig.Equal(t, "for a file that moves", filesFor(rig.Config("c", rig.Files("/etc/d", c))), 0)
	rig.Equal(t, "the files are right", n.Read("/etc/a") == a && n.Read("/etc/b") == b && n.Read("/etc/d") == c, true)
}

// longLabels come to 75 KiB.
func longLabels() (labels []string) {
	for i := range 250 {
		labels = append(labels, fmt.Sprintf("%s/l%d=%s", strings.Repeat("example.", 30)+"com", i, noise(60)))
	}
	return labels
}

func TestNodesWithLargeRecordsAreAllGranted(t *testing.T) {
	t.Parallel()
	const nodes = 20
	f := rig.NewFleet(t)
	f.OK("rollout", "pause", "worker")
	f.Apply(rig.Pool("worker", "maxUnavailable: 100%"), rig.Config("a", rig.Files("/etc/a", "a")))
	create := []string{"token", "create"}
	for _, label := range longLabels() {
		create = append(create, "--label", label)
	}
	token := strings.TrimSpace(f.OK(create...))
	for i := range nodes {
		_, session := f.Agent(fmt.Sprint("n", i), token)
		assigned, _ := session.Assignment()
		rig.Must(t, session.Acknowledge(t.Context(),
			&pb.Acknowledgement{Attempt: rand.Text(), Phase: pb.Phase_PHASE_FETCHED, Target: assigned.GetTarget(), Cost: pb.Cost_COST_REBOOT}))
	}
	f.OK("rollout", "resume", "worker")
	rig.Eventually(t, "all have a slot", func() bool { return f.Pool("worker").GetUpdatingCount() == nodes })
}

func TestHeartbeatsKeepAQuietSessionAndTheirAbsenceEndsIt(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	_, quiet := f.Agent("quiet", f.Token)
	frozen := f.Join(1)[0]
	thaw := frozen.Freeze()
	rig.Eventually(t, "the frozen node is offline", func() bool { return !frozen.Status().GetConnected() })
	rig.Must(t, quiet.Err())
	// A session is counted after its node is marked offline.
	rig.Eventually(t, "one session has ended in silence", func() bool {
		return slices.Contains(f.Series("lockstep_sessions_ended_total"), `lockstep_sessions_ended_total{grpc_code="DeadlineExceeded"} 1`)
	})
	thaw()
	rig.Eventually(t, "it is back", func() bool { return frozen.Status().GetConnected() })
}

// narrow connects with the smallest windows, so that a caller who does not read soon blocks the server's handler.
func narrow(t *testing.T, address string, cfg client.Config) *grpc.ClientConn {
	pair, err := tls.X509KeyPair([]byte(cfg.Certificate), []byte(cfg.Key))
	rig.Must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(cfg.CA))
	conn, err := grpc.NewClient(address, grpc.WithStaticStreamWindowSize(64<<10), grpc.WithStaticConnWindowSize(64<<10),
		grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: roots, ServerName: "localhost", Certificates: []tls.Certificate{pair}})))
	rig.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestANodeOrWatcherThatStopsReadingDelaysNoOther(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	// These make each message about n1 larger than a window.
	f.OK(append([]string{"node", "label", "n1"}, longLabels()...)...)
	admin, err := client.LoadConfig(f.Path("data/admin.yaml"))
	rig.Must(t, err)
	watcher, err := pb.NewAdminServiceClient(narrow(t, f.Address, admin)).WatchNodes(t.Context(), &pb.WatchNodesRequest{Name: "n1"})
	rig.Must(t, err)

	var paths []string
	for i := range 1000 {
		paths = append(paths, fmt.Sprintf("/etc/%d-%s", i, noise(20)), "")
	}
	f.Apply(rig.Pool("other"), rig.RoleConfig("other", "long", rig.Files(paths...)))
	token := strings.TrimSpace(f.OK("token", "create", "--label", "node-role.kubernetes.io/other="))
	cfg, err := client.Join(t.Context(), client.Config{Servers: []string{f.Address}}, "stalled", token)
	rig.Must(t, err)
	stalled, err := pb.NewNodeServiceClient(narrow(t, f.Address, cfg)).Session(t.Context())
	rig.Must(t, err)
	_, err = stalled.Header()
	rig.Must(t, err)
	rig.Must(t, stalled.Send(&pb.SessionRequest{Id: 1, Message: &pb.SessionRequest_Hello{Hello: &pb.Hello{ProtocolLevel: 1}}}))
	first, err := stalled.Recv()
	rig.Must(t, err)
	spec := first.GetAssignment().GetTarget().GetSpec()
	for id := range uint64(20) {
		rig.Must(t, stalled.Send(&pb.SessionRequest{Id: id + 2, Message: &pb.SessionRequest_ChunkRequest{ChunkRequest: &pb.ChunkRequest{Digest: spec.GetDigest()}}}))
	}
	rig.Must(t, stalled.Send(&pb.SessionRequest{Id: 99, Message: &pb.SessionRequest_Report{Report: &pb.Report{Drifted: []string{"/etc/x"}}}}))

	for _, contents := range []string{"1", "2", "3"} {
		f.Apply(rig.Config("a", rig.Files("/etc/a", contents)))
		f.Settle()
		rig.Equal(t, "the file", n.Read("/etc/a"), contents)
	}
	rig.Equal(t, "its handler is stuck before the report", len(f.Node("stalled").Status().GetDrifted()), 0)

	// Neither has lost anything that matters.
	for resp := first; resp.GetId() != 99; {
		resp, err = stalled.Recv()
		rig.Must(t, err)
	}
	for target, current := f.Pool("worker").GetTarget(), ""; current != target; {
		resp, err := watcher.Recv()
		rig.Must(t, err)
		current = resp.GetNodes()[0].GetCurrent()
	}
}

// A server tells 256 nodes at a time of new work.
func TestEveryNodeHearsOfATargetThoughNoneAnswers(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	sessions := make([]*client.Session, 300)
	for i := range sessions {
		_, sessions[i] = f.Agent(fmt.Sprint("n", i), f.Token)
	}
	f.Apply(rig.Config("a", rig.Files("/etc/a", "a")))
	target := f.Pool("worker").GetTarget()
	rig.Eventually(t, "all have the target", func() bool {
		return !slices.ContainsFunc(sessions, func(s *client.Session) bool {
			assigned, _ := s.Assignment()
			return assigned.GetTarget().GetName() != target
		})
	})
}
