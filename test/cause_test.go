package test

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/pki"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// failsOnBadApp makes a machine unhealthy while its /etc/app says "bad".
func failsOnBadApp(m *rig.Machine) {
	m.Hook("health", "10-app", `! grep -qs bad "$LOCKSTEP_ROOT/etc/app"`)
}

func TestThePrintedUndoTakesBackTheBadConfigAndLeavesAColleaguesAlone(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	failsOnBadApp(n)
	f.Roll(rig.Pool("worker", "rollout: {healthTimeout: 1s}"), rig.Config("50-app", rig.Files("/etc/app", "good")))
	start := time.Now()

	ann, bad := f.User("ann", "editor"), f.File(rig.Config("50-app", rig.Files("/etc/app", "bad")))
	f.As(ann, "apply", "-f", bad, "-m", strings.Repeat("x", 1025)).Refused(t, "shorten it to 1024")
	const cause = `revision 3 by ann ("Tune the app | \x1b[2J") changed 50-app`
	halted := f.As(ann, "apply", "-f", bad, "-m", "Tune the app\n\x1b[2J", "--wait")
	rig.Equal(t, "the exit code", halted.Code, 1)
	rig.Contains(t, halted.Stderr, cause)
	n.Await(phase.RolledBack)
	rig.Equal(t, "the colleague's exit code", f.Run("apply", "-f", f.File(rig.Config("60-motd", rig.Files("/etc/motd", "hi"))), "--wait").Code, 1)

	const undo = "`lockstep rollout undo 50-app --to 2`"
	status := f.As(f.User("vera", "viewer"), "status").Stdout
	for _, said := range []string{status, f.OK("rollout", "status", "worker"), f.OK("get", "nodes", "n1"), f.OK("get", "pools", "worker")} {
		rig.Contains(t, said, cause, "was there before revision 4", undo)
	}
	rig.Contains(t, f.OK("rollout", "history"), "Tune the app")
	rig.Contains(t, f.OK("rollout", "history", "3"), "Tune the app")

	command := strings.Fields(regexp.MustCompile("`lockstep (rollout undo .*)`").FindStringSubmatch(status)[1])
	rig.Contains(t, f.OK(append(command, "--dry-run")...), "Changes to revision 4", "config 50-app", "+good")
	rig.Contains(t, f.OK("rollout", "undo", "--dry-run"), "Changes to revision 4", "config 60-motd")
	f.OK(append(command, "--if-revision", "4", "--wait")...)
	rig.Equal(t, "the files", n.Read("/etc/app")+" "+n.Read("/etc/motd"), "good hi")
	rig.Equal(t, "the pool has a culprit", f.Pool("worker").GetCulprit() != nil, false)

	recent := f.OK("get", "events", "--since", start.Format(time.RFC3339Nano))
	var ends []string
	for _, match := range regexp.MustCompile(`n1 +(Done|Failed) +\S+ +(\d+)`).FindAllStringSubmatch(recent, -1) {
		ends = append(ends, match[1]+" "+match[2])
	}
	rig.Equal(t, "the attempts' ends and revisions", strings.Join(ends, ", "), "Failed 3, Failed 4, Done 5")
	rig.Equal(t, "the events of the last millisecond", f.OK("get", "events", "--since", "1ms", "-o", "name"), "")
	watch := rig.NewProcess(t, f.Path("watch.log"), "lockstep", "get", "events", "--watch", "--since", start.Format(time.RFC3339Nano),
		"--config", f.Path("data/admin.yaml"))
	watch.Start()
	watch.AwaitLog("Done")
	rig.Equal(t, "the events that a watch prints", strings.Count(rig.Read(watch.Log), "\n"), strings.Count(recent, "\n"))
}

func TestAFailureIsTracedThroughRevisionsThatTheFirstReleaseStored(t *testing.T) {
	t.Parallel()
	folders, err := os.ReadDir(releases)
	rig.Must(t, err)
	f := rig.NewFleet(t)
	loseDisk(t, f)
	for _, archive := range []string{"store.tar.gz", "node.tar.gz"} {
		run(t, "tar", "--no-same-owner", "-xpzf", filepath.Join(releases, folders[0].Name(), archive), "-C", f.Dir)
	}
	rig.Must(t, os.Remove(f.Path("data/admin.yaml")))
	f.Server.Start()
	f.Connect()
	m := f.Machine("n1")
	m.Hook("pre-reboot", "20-refuse", "exit 1")
	m.Start()
	m.Await(phase.RolledBack)
	rig.Contains(t, f.OK("status"), "revision 3 by admin changed a;", "`lockstep rollout undo a --to 2`")
	m.Hook("pre-reboot", "20-refuse", "exit 0")
	f.OK("rollout", "undo", "a", "--to", "2", "--wait")
	rig.Equal(t, "the file", m.Read("/etc/version"), "1")
}

// olderServer has, of the calls that an undo could make, only the one that the last release had.
type olderServer struct {
	pb.UnimplementedAdminServiceServer
	t *testing.T
}

func (s olderServer) Undo(context.Context, *pb.UndoRequest) (*pb.UndoResponse, error) {
	s.t.Error("a whole revision was undone")
	return &pb.UndoResponse{}, nil
}

func TestAnOlderServerUndoesNothingThatWasNotAskedFor(t *testing.T) {
	t.Parallel()
	certificate, key, err := pki.NewAuthority(time.Now())
	rig.Must(t, err)
	ca, err := pki.LoadAuthority(certificate, key)
	rig.Must(t, err)
	own, err := ca.IssueServer(nil, time.Now())
	rig.Must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	server := grpc.NewServer(grpc.Creds(credentials.NewServerTLSFromCert(own)))
	pb.RegisterAdminServiceServer(server, olderServer{t: t})
	healthpb.RegisterHealthServer(server, health.NewServer())
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	defer serving.Wait()
	defer server.Stop()

	user, userKey, err := ca.IssueUser(pki.Identity{Name: "ann", Role: pki.Admin}, time.Now(), time.Now().AddDate(1, 0, 0))
	rig.Must(t, err)
	config := filepath.Join(t.TempDir(), "ann.yaml")
	rig.Write(t, config, fmt.Sprintf("servers: [%q]\nca: %q\ncertificate: %q\nkey: %q\n", listener.Addr(), certificate, user, userKey), 0o600)
	for _, asked := range []string{"50-app", "--dry-run"} {
		rig.Execute(t, rig.Command(t, "lockstep", "rollout", "undo", asked, "--config", config)).Refused(t, "too old", "nothing was changed")
	}
}
