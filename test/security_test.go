package test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// agent joins through the SDK, as someone who writes their own would.
func (f *fleet) agent(name, token string) (client.Config, *client.Session) {
	f.t.Helper()
	cfg, err := client.Join(f.t.Context(), client.Config{Servers: []string{f.address}}, name, token)
	must(f.t, err)
	session, err := client.OpenSession(f.t.Context(), cfg, &pb.Hello{BootId: "this boot"})
	must(f.t, err)
	f.t.Cleanup(session.Close)
	return cfg, session
}

func isRefusal(t *testing.T, what string, err error) {
	t.Helper()
	if !errors.Is(err, client.ErrRefused) {
		t.Fatalf("%s: got %v, want a refusal", what, err)
	}
}

func TestANodeReadsOnlyItsOwnBlobs(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	const secret = "the masters' secret"
	f.apply(roleConfig("master", "m", files("/etc/secret", secret)), config("w", files("/etc/plain", "plain")))
	_, master := f.agent("m1", strings.TrimSpace(f.ok("token", "create", "--label", "node-role.kubernetes.io/master=")))
	_, worker := f.agent("w1", f.token)
	theirs, _ := master.Assignment()

	var got bytes.Buffer
	must(t, master.Fetch(t.Context(), blob.Of([]byte(secret)), &got))
	must(t, worker.Fetch(t.Context(), blob.Of([]byte("plain")), &got))
	equal(t, "their own blobs", got.String(), secret+"plain")

	// Claiming the other pool's target gains neither its blobs nor a grant.
	must(t, worker.Acknowledge(t.Context(), &pb.Acknowledgement{Attempt: "a", Phase: phase.Fetched, Target: theirs.GetTarget(), Cost: pb.Cost_COST_REBOOT}))
	isRefusal(t, "the other pool's file", worker.Fetch(t.Context(), blob.Of([]byte(secret)), io.Discard))
	isRefusal(t, "the other pool's spec", worker.Fetch(t.Context(), theirs.GetTarget().GetSpec(), io.Discard))
	isRefusal(t, "a step with no grant", worker.Acknowledge(t.Context(), &pb.Acknowledgement{Attempt: "a", Phase: phase.Drained}))

	f.server.terminate(patience)
	must(t, filepath.WalkDir(f.dir, func(path string, entry fs.DirEntry, err error) error {
		name := entry.Name()
		if err == nil && !entry.IsDir() && name != "input.yaml" && name != "admin.key" && name != "admin.yaml" {
			for _, hidden := range []string{secret, "PRIVATE KEY", strings.Split(f.token, ".")[2], blob.Of([]byte(secret)).GetDigest()} {
				if strings.Contains(read(path), hidden) {
					t.Errorf("%s has %q in the clear", path, hidden)
				}
			}
		}
		return err
	}))
}

func TestANodeSpeaksOnlyForItself(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	honest := f.join(1)[0]
	honest.shut("drain")
	f.apply(config("a", files("/etc/a", "a")))
	honest.awaitHook("drain")
	events, err := f.api.Events(t.Context(), nil)
	must(t, err)
	attempt := events[len(events)-1].GetAttempt()

	cfg, liar := f.agent("liar", f.token)
	assigned, _ := liar.Assignment()
	ack := func(session *client.Session, attempt string, p pb.Phase) error {
		return session.Acknowledge(t.Context(), &pb.Acknowledgement{Attempt: attempt, Phase: p, Target: assigned.GetTarget(), Cost: pb.Cost_COST_REBOOT})
	}
	isRefusal(t, "another node's next phase", ack(liar, attempt, phase.Drained))
	must(t, ack(liar, attempt, phase.Failed)) // These go on record under its own name, and move nothing.
	must(t, ack(liar, attempt, phase.Done))
	equal(t, "the other node's events", honest.phases(assigned.GetTarget().GetName()), "Fetched Granted")
	p := f.pool("worker")
	equal(t, "updating, updated, failed", []int32{p.GetUpdatingCount(), p.GetUpdatedCount(), p.GetFailedCount()}, []int32{1, 0, 0})

	must(t, ack(liar, "own", phase.Fetched))
	isRefusal(t, "granting itself", ack(liar, "own", phase.Granted))
	isRefusal(t, "skipping to the end", ack(liar, "own", phase.Done))
	_, err = client.Join(t.Context(), client.Config{Servers: cfg.Servers}, "n1", f.token)
	equal(t, "taking over a name", status.Code(err), codes.AlreadyExists)

	newer, err := client.OpenSession(t.Context(), cfg, &pb.Hello{})
	must(t, err)
	defer newer.Close()
	<-liar.Done()
	equal(t, "the older session", status.Code(ack(liar, "own", phase.Abandoned)), codes.Aborted)
	steadily(t, "its end does not mark the node offline", func() bool { return f.pool("worker").GetOfflineCount() == 0 })

	f.ok("node", "delete", "liar")
	<-newer.Done()
	equal(t, "a deleted node's session", status.Code(newer.Err()), codes.PermissionDenied)
	f.agent("liar", f.token)
	_, err = client.OpenSession(t.Context(), cfg, &pb.Hello{})
	equal(t, "the old certificate for a name in new use", status.Code(err), codes.PermissionDenied)
	_, err = client.Join(t.Context(), cfg, "liar", "")
	equal(t, "renewing it", status.Code(err), codes.Unauthenticated)
}

func TestOnlyAnAdminCallsTheAdminAPI(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	cfg, _ := f.agent("n1", f.token)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(cfg.CA))
	nodePair, err := tls.X509KeyPair([]byte(cfg.Certificate), []byte(cfg.Key))
	must(t, err)
	adminPair, err := tls.LoadX509KeyPair(f.path("data/admin.crt"), f.path("data/admin.key"))
	must(t, err)
	stranger := newFleet(t)
	strangerPair, err := tls.LoadX509KeyPair(stranger.path("data/admin.crt"), stranger.path("data/admin.key"))
	must(t, err)

	caller := func(pair tls.Certificate) func(method string) codes.Code {
		conn, err := grpc.NewClient(f.address, grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{
			RootCAs: roots, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil },
		})))
		must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		return func(method string) codes.Code {
			return status.Code(conn.Invoke(t.Context(), method, &emptypb.Empty{}, &emptypb.Empty{}))
		}
	}
	asNode, asNoOne, asAdmin, asStranger := caller(nodePair), caller(tls.Certificate{}), caller(adminPair), caller(strangerPair)
	methods := pb.File_lockstep_v1_admin_proto.Services().Get(0).Methods()
	for i := range methods.Len() {
		method := "/lockstep.v1.AdminService/" + string(methods.Get(i).Name())
		equal(t, method+" as a node", asNode(method), codes.PermissionDenied)
		equal(t, method+" with no certificate", asNoOne(method), codes.Unauthenticated)
		equal(t, method+" as another fleet's admin", asStranger(method), codes.Unavailable)
	}
	equal(t, "ListPools as an admin", asAdmin(pb.AdminService_ListPools_FullMethodName), codes.OK)
	equal(t, "health as an admin", asAdmin("/grpc.health.v1.Health/Check"), codes.OK)
	equal(t, "a session as an admin", asAdmin(pb.NodeService_Session_FullMethodName), codes.PermissionDenied)
	equal(t, "a session with no certificate", asNoOne(pb.NodeService_Session_FullMethodName), codes.Unauthenticated)

	for _, name := range []string{"admin.yaml", "admin.key", "seal.key"} {
		info, err := os.Stat(f.path("data/" + name))
		must(t, err)
		equal(t, name+"'s mode", info.Mode().Perm(), 0o600)
	}
}
