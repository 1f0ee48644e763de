package test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// access says who may call each method that the server offers. A new method needs an entry. A user's role stands for
// those above it too, and "unconfined" leaves out users who have only some pools.
var access = map[string]string{
	"AdminService/Apply":            "editor",
	"AdminService/ApplyStream":      "editor",
	"AdminService/ApprovePool":      "operator",
	"AdminService/Backup":           "admin",
	"AdminService/CreateReceiver":   "admin",
	"AdminService/ListReceivers":    "admin",
	"AdminService/TestReceiver":     "admin",
	"AdminService/DeleteReceiver":   "admin",
	"AdminService/CreateToken":      "editor",
	"AdminService/CreateUser":       "admin",
	"AdminService/DeleteConfig":     "editor",
	"AdminService/DeleteNode":       "operator",
	"AdminService/DeletePool":       "editor",
	"AdminService/DeleteSecret":     "editor",
	"AdminService/DiffNode":         "editor",
	"AdminService/GetNodeLogs":      "editor",
	"AdminService/RepairNode":       "operator",
	"AdminService/DiffRevision":     "viewer",
	"AdminService/EnableUser":       "admin",
	"AdminService/GetCaller":        "viewer",
	"AdminService/GetMetrics":       "viewer unconfined",
	"AdminService/GetRenderedFile":  "editor",
	"AdminService/GetVersion":       "viewer",
	"AdminService/HoldNode":         "operator",
	"AdminService/LabelNode":        "operator",
	"AdminService/ListAuditRecords": "viewer",
	"AdminService/ListConfigs":      "viewer",
	"AdminService/ListEvents":       "viewer",
	"AdminService/ListNodes":        "viewer",
	"AdminService/ListPackages":     "viewer",
	"AdminService/ListPools":        "viewer",
	"AdminService/ListRendered":     "viewer",
	"AdminService/ListRevisions":    "viewer",
	"AdminService/ListSecrets":      "viewer",
	"AdminService/ListTokens":       "editor",
	"AdminService/ListUsers":        "admin",
	"AdminService/PausePool":        "operator",
	"AdminService/PatchPools":       "operator",
	"AdminService/Plan":             "viewer",
	"AdminService/PlanStream":       "viewer",
	"AdminService/RebootPool":       "operator",
	"AdminService/ReleaseNode":      "operator",
	"AdminService/ResumePool":       "operator",
	"AdminService/RetryNode":        "operator",
	"AdminService/RetryPool":        "operator",
	"AdminService/RevokeKeys":       "operator unconfined",
	"AdminService/UnrevokeKeys":     "admin",
	"AdminService/ListKeys":         "operator unconfined",
	"AdminService/RevokeToken":      "editor",
	"AdminService/RevokeUser":       "admin",
	"AdminService/SetSecret":        "editor",
	"AdminService/SkipDrain":        "operator",
	"AdminService/SurveyPools":      "operator",
	"AdminService/Undo":             "editor",
	"AdminService/UndoConfigs":      "editor",
	"AdminService/PlanUndo":         "editor",
	"AdminService/UnholdNode":       "operator",
	"AdminService/WatchEvents":      "viewer",
	"AdminService/WatchNodes":       "viewer",
	"AdminService/WatchPools":       "viewer",

	"AdminService/RotateAuthority":    "admin",
	"AdminService/GetAuthorityStatus": "admin",
	"AdminService/FinishRotation":     "admin",
	"AdminService/RenewUser":          "viewer",

	// Join asks for a token, whoever calls.
	"NodeService/Join":    "viewer node deleted revoked replaced none",
	"NodeService/Session": "node",

	// A deleted node must find a server, to be told that it is deleted.
	"grpc.health.v1.Health/Check": "viewer node deleted",
	"grpc.health.v1.Health/List":  "viewer node deleted",
	"grpc.health.v1.Health/Watch": "viewer",

	"grpc.reflection.v1.ServerReflection/ServerReflectionInfo":      "viewer",
	"grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": "viewer",
}

// mayCall says whether the table lets an identity call a method.
func mayCall(who string, confined bool, method string) bool {
	allowed := strings.Fields(access[method])
	if confined && slices.Contains(allowed, "unconfined") {
		return false
	}
	rank := slices.Index(userRoles, who)
	return slices.Contains(allowed, who) || slices.ContainsFunc(userRoles[:rank+1], func(role string) bool { return slices.Contains(allowed, role) })
}

var userRoles = []string{"viewer", "operator", "editor", "admin"}

func TestEveryCallAgainstEveryIdentity(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	node, _ := f.Agent("n1", f.Token)
	deleted, _ := f.Agent("n2", f.Token)
	f.OK("node", "delete", "n2")
	revoked, replaced := loadConfig(t, f.User("gone", "admin")), loadConfig(t, f.User("again", "admin"))
	f.OK("user", "revoke", "gone")
	f.User("again", "admin", "--replace")
	admin := loadConfig(t, f.User("boss", "admin"))

	methods := offeredMethods(t, dialAs(t, f.Address, admin.CA, admin))
	rig.Equal(t, "the methods that have an entry", slices.Sorted(maps.Keys(access)), slices.Sorted(maps.Keys(methods)))
	for _, who := range []struct {
		name    string
		cfg     client.Config
		refusal codes.Code
	}{
		{"none", client.Config{}, codes.Unauthenticated},
		{"node", node, codes.PermissionDenied},
		{"deleted", deleted, codes.PermissionDenied},
		{"viewer", loadConfig(t, f.User("oncall", "viewer")), codes.PermissionDenied},
		{"operator", loadConfig(t, f.User("sre", "operator")), codes.PermissionDenied},
		{"editor", loadConfig(t, f.User("ci", "editor")), codes.PermissionDenied},
		{"admin", admin, codes.PermissionDenied},
		{"revoked", revoked, codes.Unauthenticated},
		{"replaced", replaced, codes.Unauthenticated},
		{"stranger", loadConfig(t, rig.NewFleet(t).Path("data/admin.yaml")), codes.Unavailable},
	} {
		conn := dialAs(t, f.Address, admin.CA, who.cfg)
		for name := range access {
			got, want := callEmpty(t, conn, methods[name]), who.refusal
			if name == "NodeService/Session" && (who.name == "revoked" || who.name == "replaced") {
				want = codes.PermissionDenied
			}
			if mayCall(who.name, false, name) {
				// An empty request is often a wrong one, which only the method itself can say.
				if !slices.Contains([]codes.Code{codes.OK, codes.InvalidArgument, codes.NotFound, codes.FailedPrecondition}, status.Code(got)) {
					t.Errorf("%s as %s: %v, want it let through", name, who.name, got)
				}
			} else if status.Code(got) != want {
				t.Errorf("%s as %s: %v, want %s", name, who.name, got, want)
			}
		}
	}
}

func loadConfig(t *testing.T, path string) client.Config {
	t.Helper()
	cfg, err := client.LoadConfig(path)
	rig.Must(t, err)
	return cfg
}

// dialAs connects without the SDK, and presents the config's certificate if it has one.
func dialAs(t *testing.T, address, ca string, cfg client.Config) *grpc.ClientConn {
	t.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(ca))
	var pair tls.Certificate
	if cfg.Certificate != "" {
		var err error
		pair, err = tls.X509KeyPair([]byte(cfg.Certificate), []byte(cfg.Key))
		rig.Must(t, err)
	}
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{
		RootCAs: roots, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil },
	})))
	rig.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// offeredMethods asks the server itself what it serves, and returns each method's path by its short name.
func offeredMethods(t *testing.T, conn *grpc.ClientConn) map[string]string {
	stream, err := reflectionpb.NewServerReflectionClient(conn).ServerReflectionInfo(t.Context())
	rig.Must(t, err)
	ask := func(req *reflectionpb.ServerReflectionRequest) *reflectionpb.ServerReflectionResponse {
		rig.Must(t, stream.Send(req))
		resp, err := stream.Recv()
		rig.Must(t, err)
		return resp
	}
	methods := map[string]string{}
	listed := ask(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}})
	for _, service := range listed.GetListServicesResponse().GetService() {
		found := ask(&reflectionpb.ServerReflectionRequest{
			MessageRequest: &reflectionpb.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: service.GetName()},
		})
		file := &descriptorpb.FileDescriptorProto{}
		rig.Must(t, proto.Unmarshal(found.GetFileDescriptorResponse().GetFileDescriptorProto()[0], file))
		for _, s := range file.GetService() {
			for _, method := range s.GetMethod() {
				name := file.GetPackage() + "." + s.GetName() + "/" + method.GetName()
				methods[strings.TrimPrefix(name, "lockstep.v1.")] = "/" + name
			}
		}
	}
	return methods
}

// callEmpty sends a method of any kind one empty request, and returns what comes of its first answer.
func callEmpty(t *testing.T, conn *grpc.ClientConn, method string) error {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return err
	}
	_, _ = stream.SendMsg(&emptypb.Empty{}), stream.CloseSend() // If the call is over, receiving says why.
	if err := stream.RecvMsg(&emptypb.Empty{}); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}
