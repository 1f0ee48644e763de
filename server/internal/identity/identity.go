// Package identity knows who is calling and what they may call, and admits new nodes.
package identity

import (
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// roles says who may call each service. A service that is not here cannot be called.
var roles = map[string][]pki.Role{
	"lockstep.v1.AdminService":                 {pki.Admin},
	"lockstep.v1.NodeService":                  {pki.Node},
	"grpc.health.v1.Health":                    {pki.Admin, pki.Node},
	"grpc.reflection.v1.ServerReflection":      {pki.Admin},
	"grpc.reflection.v1alpha.ServerReflection": {pki.Admin},
}

type callerKey struct{}

// Authorize lets a call through, with its caller in the context, or refuses it.
func Authorize(ctx context.Context) (context.Context, error) {
	method, _ := grpc.Method(ctx)
	if method == pb.NodeService_Join_FullMethodName {
		return ctx, nil
	}
	var info credentials.TLSInfo
	if p, ok := peer.FromContext(ctx); ok {
		info, _ = p.AuthInfo.(credentials.TLSInfo)
	}
	if len(info.State.VerifiedChains) == 0 {
		return nil, status.Error(codes.Unauthenticated, "this call needs a client certificate; the server's data directory has admin.yaml, admin.crt and admin.key")
	}
	cert := info.State.VerifiedChains[0][0]
	if time.Now().After(cert.NotAfter) {
		return nil, status.Error(codes.Unauthenticated, "the client certificate has expired; get a new one and connect again")
	}
	caller := pki.IdentityOf(cert)
	service, _, _ := strings.Cut(strings.TrimPrefix(method, "/"), "/")
	if !slices.Contains(roles[service], caller.Role) {
		return nil, status.Errorf(codes.PermissionDenied, "%s %q may not call %s", caller.Role, caller.Name, service)
	}
	return context.WithValue(ctx, callerKey{}, caller), nil
}

// Caller returns who Authorize let through.
func Caller(ctx context.Context) pki.Identity {
	caller, _ := ctx.Value(callerKey{}).(pki.Identity)
	return caller
}
