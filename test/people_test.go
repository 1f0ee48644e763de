package test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// openStreams opens each kind of stream, and returns a function that waits for them to end and checks why they did.
func openStreams(t *testing.T, conn *grpc.ClientConn) (endWith func(says string)) {
	streams := map[string]grpc.ClientStream{}
	for _, method := range []string{
		// These wait for a request.
		pb.AdminService_ApplyStream_FullMethodName, "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
		pb.AdminService_WatchPools_FullMethodName, pb.AdminService_WatchNodes_FullMethodName, pb.AdminService_WatchEvents_FullMethodName,
		"/grpc.health.v1.Health/Watch",
	} {
		stream, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
		rig.Must(t, err)
		if streams[method] = stream; strings.Contains(method, "Watch") {
			rig.Must(t, stream.SendMsg(&emptypb.Empty{}))
			rig.Must(t, stream.CloseSend())
			rig.Must(t, stream.RecvMsg(&emptypb.Empty{}))
		}
	}
	return func(says string) {
		t.Helper()
		for method, stream := range streams {
			var err error
			for err == nil {
				err = stream.RecvMsg(&emptypb.Empty{})
			}
			rig.Equal(t, "how "+method+" ends", status.Code(err), codes.Unauthenticated)
			rig.Contains(t, err.Error(), says)
		}
	}
}

func TestRevokingEndsStreamsOnEveryServer(t *testing.T) {
	t.Parallel()
	etcd, key := rig.StartEtcd(t), t.TempDir()+"/seal.key"
	a := rig.NewFleet(t, "--etcd", etcd, "--seal-key", key)
	b := rig.NewFleet(t, "--etcd", etcd, "--seal-key", key)
	path := a.User("ann", "admin")
	ann := loadConfig(t, path)
	here, there := openStreams(t, dialAs(t, a.Address, ann.CA, ann)), openStreams(t, dialAs(t, b.Address, ann.CA, ann))

	a.OK("user", "revoke", "ann")
	here("were revoked by admin")
	there("were revoked by admin")
	a.As(path, "status").Refused(t, "user ann were revoked by admin")
	rig.Contains(t, b.OK("user", "list"), "Revoked")

	// The name can be used again, which does not bring the old credentials back.
	old := a.Path("old.yaml")
	rig.Write(t, old, rig.Read(path), 0o600)
	rig.Equal(t, "the new credentials", a.As(a.User("ann", "viewer"), "status").Code, 0)
	a.As(old, "status").Refused(t, "the user has newer ones")
	a.Run("user", "create", "ann", "--role", "admin").Refused(t, "exists", "--replace")

	rig.Write(t, old, rig.Read(b.Path("data/admin.yaml")), 0o600)
	leaked := loadConfig(t, old)
	streams := openStreams(t, dialAs(t, b.Address, leaked.CA, leaked))
	a.OK("user", "revoke", "admin")
	streams("admin.yaml")
	a.As(old, "status").Refused(t, "user admin were revoked")
	for _, f := range []*rig.Fleet{a, b} {
		rig.Eventually(t, "the server writes new credentials", func() bool { return f.Run("user", "list").Code == 0 })
	}
}

func TestReplacingCredentialsKeepsTheRoleAndThePools(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	f.User("web", "editor", "--pool", "worker")
	for _, step := range [][2]string{
		{"", "ROLE_EDITOR [worker]"},
		{"--role operator", "ROLE_OPERATOR [worker]"},
		{"--all-pools", "ROLE_OPERATOR []"},
		{"--pool master", "ROLE_OPERATOR [master]"},
		{"--role admin", "ROLE_ADMIN []"},
	} {
		rig.Write(t, f.Path("web.yaml"), f.OK(strings.Fields("user create web --replace "+step[0])...), 0o600)
		api, err := client.Connect(loadConfig(t, f.Path("web.yaml")))
		rig.Must(t, err)
		caller, err := api.Admin().GetCaller(t.Context(), &pb.GetCallerRequest{})
		rig.Must(t, errors.Join(err, api.Close()))
		rig.Equal(t, "the user after --replace "+step[0], fmt.Sprint(caller.GetRole(), caller.GetPools()), step[1])
	}
	f.Run("user", "create", "web", "--replace", "--pool", "worker").Refused(t, "cannot be confined")
	f.Run("user", "create", "web", "--replace", "--pool", "worker", "--all-pools").Refused(t, "either --pool or --all-pools")
	f.Run("user", "create", "typo", "--replace").Refused(t, "there is no user")
}

func TestStreamsEndWithTheirCertificate(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	brief := loadConfig(t, f.User("brief", "admin", "--ttl", "15s"))
	openStreams(t, dialAs(t, f.Address, brief.CA, brief))("expired")
	rig.Contains(t, f.OK("user", "list"), "Expired")
}

func TestAViewerSeesPathsAndPlansButNoSecrets(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	secrets := func(n int) []string {
		return []string{fmt.Sprint("contents", n), fmt.Sprint("unit", n, "text"), fmt.Sprint("$6$salt$hash", n), fmt.Sprint("header", n),
			fmt.Sprint("query", n), fmt.Sprint("argument", n), blob.Of(fmt.Append(nil, "remote", n)).GetDigest(), blob.Of(fmt.Append(nil, "contents", n)).GetDigest()}
	}
	config := func(n int) string {
		s := secrets(n)
		return rig.Config("a", fmt.Sprintf("kernelArguments: [rd.iscsi.password=%[1]s, rootpw=%[1]s, systemd.setenv=ROOTPW=%[1]s, 'netroot=iscsi:u:%[1]s@h::::t', 'systemd.set_credential=a:%[1]s']", s[5]), rig.Ignition(fmt.Sprintf(
			`storage: {files: [{path: /etc/plain, contents: {source: "data:,%s"}}, {path: /etc/remote, contents: {source: "http://127.0.0.1:1/f?sig=%s", `+
				`httpHeaders: [{name: X-Key, value: %s}], verification: {hash: sha256-%s}}}]}, `+
				`systemd: {units: [{name: a.service, contents: "[Unit]\nDescription=%s\n"}]}, `+
				`passwd: {users: [{name: core, passwordHash: %q}], groups: [{name: g, passwordHash: %[6]q}]}`, s[0], s[4], s[3], s[6], s[1], s[2])))
	}
	_, err := f.API.Apply(t.Context(), &pb.ApplyRequest{Manifests: []*pb.Manifest{{Name: "a.yaml", Text: config(1)}}})
	rig.Must(t, err)
	look := func(as string) (seen string) {
		for _, args := range [][]string{
			{"get", "configs", "a"}, {"get", "configs", "a", "-o", "json"}, {"get", "rendered", "worker"}, {"get", "rendered", "worker", "-o", "yaml"},
			{"plan", "--show-secrets", "-o", "json", "-f", f.File(config(2))}, {"plan", "-f", f.File(config(2))},
			{"rollout", "history", "2", "--show-secrets", "-o", "json"},
		} {
			r := f.As(as, args...)
			rig.Contains(t, r.Stdout+r.Stderr, "/etc/plain")
			seen += r.Stdout + r.Stderr
		}
		return seen
	}
	viewer := f.User("oncall", "viewer")
	rig.Contains(t, look(f.Path("data/admin.yaml")), secrets(1)...)
	seen := look(viewer)
	for _, secret := range secrets(1) {
		if strings.Contains(seen, secret) {
			t.Errorf("a viewer saw %q in:\n%s", secret, seen)
		}
	}
	f.As(viewer, "get", "rendered", "worker", "--file", "/etc/plain").Refused(t, "user oncall is a viewer")
	f.As(viewer, "apply", "-f", f.File(config(2))).Refused(t, "user oncall is a viewer")
}

func TestTheAuditTrailSaysWhoDidWhat(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	m := f.Join(2)
	ann, bob := f.User("ann", "admin"), f.User("bob", "admin")
	do := func(as string, args ...string) {
		t.Helper()
		r := f.As(as, args...)
		rig.Equal(t, "the exit code after "+r.Stderr, r.Code, 0)
	}
	m[0].Shut("drain")
	m[1].Shut("drain")
	f.OK("node", "label", "n1", "order=1")
	do(ann, "apply", "-f", f.File(rig.Pool("worker", "rollout: {orderBy: order, steps: [{nodes: 1, approve: true}]}"), rig.Config("a", rig.Files("/etc/a", "a"))))
	m[0].Await(phase.Granted)
	do(bob, "node", "skip-drain", "n1")
	rig.Eventually(t, "the step waits for approval", func() bool { return f.Pool("worker").GetAwaitingApproval() })
	do(ann, "rollout", "approve", "worker")
	m[1].Await(phase.Granted)
	do(bob, "rollout", "pause", "worker")
	do(bob, "node", "release", "n2", "--force")
	f.As(ann, "rollout", "approve", "worker").Refused(t, "no step")

	resp, err := f.API.Admin().ListAuditRecords(t.Context(), &pb.ListAuditRecordsRequest{})
	rig.Must(t, err)
	var trail []string
	for _, r := range resp.GetRecords() {
		trail = append(trail, r.GetActor()+": "+r.GetAction())
	}
	trail = trail[slices.Index(trail, "admin: create user ann as admin")+1:]
	rig.Contains(t, trail[2], "ann: revision 2: ")
	rig.Equal(t, "the trail", slices.Delete(trail, 2, 3), []string{
		"admin: create user bob as admin", "admin: label node n1 order=1", "bob: skip the drain of node n1", "ann: approve step 1 of " + f.Pool("worker").GetTarget(),
		"bob: pause pool worker", "bob: release node n2 by force",
	})
	rig.Equal(t, "bob's lines", strings.Count(f.OK("audit", "--actor", "bob", "--since", "1h"), "\n"), 4)
	rig.Equal(t, "the last instant's", f.OK("audit", "--since", "1ns"), "")
}

func TestAFloodOfBadTokensIsLimitedAndKeepsNoGoodOneOut(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	member, _ := f.Agent("member", f.Token)
	bad := strings.TrimSpace(f.OK("token", "create"))
	f.OK("token", "revoke", bad)
	refused := 0
	rig.Eventually(t, "the address is limited", func() bool {
		_, err := client.Join(t.Context(), client.Config{Servers: member.Servers}, "intruder", bad)
		if status.Code(err) == codes.Unauthenticated {
			refused++
		}
		return status.Code(err) == codes.ResourceExhausted
	})
	if refused < 50 {
		t.Fatalf("limited after only %d refusals", refused)
	}
	_, err := client.Join(t.Context(), member, "member", "")
	rig.Must(t, err)
	for i := range 100 {
		_, err := client.Join(t.Context(), client.Config{Servers: member.Servers}, fmt.Sprint("n", i), f.Token)
		rig.Must(t, err)
	}
	// A daemon waits for the server to hear of a token that is newer than its copy.
	f.Token = strings.TrimSpace(f.OK("token", "create"))
	late := f.Machine("late")
	late.Start()
	late.Await(phase.Done)
}
