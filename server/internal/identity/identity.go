// Package identity knows who is calling and what they may call, and admits new nodes.
package identity

import (
	"bytes"
	"context"
	"crypto/x509"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	"github.com/lockstep-fleet/lockstep/internal/wire"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
)

type callerKey struct{}

// UserRoles has a certificate's name for each role of the API.
var UserRoles = map[pb.Role]pki.Role{
	pb.Role_ROLE_VIEWER: pki.Viewer, pb.Role_ROLE_OPERATOR: pki.Operator, pb.Role_ROLE_EDITOR: pki.Editor, pb.Role_ROLE_ADMIN: pki.Admin,
}

var errOldCA = status.Error(codes.Unauthenticated, "the fleet's CA was replaced, and this connection has a certificate of the old one; "+
	"connect again with renewed credentials, or have an admin make new ones")

// CheckDates refuses a certificate that has expired, or is not valid yet.
func CheckDates(cert *x509.Certificate, now time.Time) error {
	var fault string
	switch {
	case !now.Before(cert.NotAfter):
		fault = "has expired, on " + cert.NotAfter.UTC().Format(time.RFC3339)
	case now.Before(cert.NotBefore):
		fault = "is not valid until " + cert.NotBefore.UTC().Format(time.RFC3339)
	default:
		return nil
	}
	return status.Errorf(codes.Unauthenticated, "the client certificate %s, and the server's clock says %s; if that clock is right, "+
		"copy admin.yaml from the server's data directory again, or have an admin run `lockstep user create NAME --replace`",
		fault, now.UTC().Format(time.RFC3339))
}

// Identify puts the holder of a call's certificate in the context, if their role may call the method. Whether the
// certificate still counts is for [Standing] to say.
func Identify(ctx context.Context, method string) (context.Context, error) {
	if method == pb.NodeService_Join_FullMethodName {
		return ctx, nil
	}
	var info credentials.TLSInfo
	if p, ok := peer.FromContext(ctx); ok {
		info, _ = p.AuthInfo.(credentials.TLSInfo)
	}
	if len(info.State.PeerCertificates) == 0 {
		return nil, status.Error(codes.Unauthenticated, "this call needs a client certificate; the server's data directory has admin.yaml, admin.crt and admin.key")
	}
	cert := info.State.PeerCertificates[0] // The handshake has verified all but its dates.
	if err := CheckDates(cert, time.Now()); err != nil {
		return nil, err
	}
	caller := pki.IdentityOf(cert)
	if caller.Role.AtLeast(pki.Viewer) && slices.Contains(metadata.ValueFromIncomingContext(ctx, wire.ViewerHeader), string(pki.Viewer)) {
		caller.Role = pki.Viewer
	}
	if err := checkRole(caller, method); err != nil {
		return nil, err
	}
	return context.WithValue(ctx, callerKey{}, caller), nil
}

// Standing says why a certificate no longer counts, if it does not.
func Standing(f *fleet.Fleet, caller pki.Identity) error {
	if f.Authorities.Issuer(caller.Certificate) == nil { // The connection is older than the end of its CA.
		return errOldCA
	}
	if caller.Role == pki.Node {
		return nodeStanding(f, caller)
	}
	return userStanding(f, caller)
}

func nodeStanding(f *fleet.Fleet, caller pki.Identity) error {
	if n := f.Nodes[caller.Name]; n != nil && bytes.Equal(n.GetKeyDigest(), caller.KeyDigest) {
		return nil
	}
	return status.Errorf(codes.PermissionDenied, "node %s was deleted from this fleet, or replaced; "+
		"to join again, give `lockstep-node install` a new token from `lockstep token create`", caller.Name)
}

func userStanding(f *fleet.Fleet, caller pki.Identity) error {
	var fault string
	switch user := f.Users[caller.Name]; {
	case user == nil:
		fault = "are not known to this fleet"
	case user.GetSerial() != caller.Serial && caller.Name == fleet.AdminUser:
		return status.Error(codes.Unauthenticated, "these credentials of user admin were revoked, or date from before a restore; "+
			"admin.yaml in a server's data directory has the new ones")
	case user.GetSerial() != caller.Serial:
		fault = "were revoked, and the user has newer ones"
	case user.GetInfo().GetRevokedBy() != "":
		fault = "were revoked by " + user.GetInfo().GetRevokedBy()
	case exceeds(caller.Certificate, user.GetInfo()):
		fault = "have a higher role or a later expiry than the fleet gave them"
	case f.Suspended(user):
		return status.Errorf(codes.Unauthenticated, "user %[1]s is suspended since the store was restored; "+
			"an admin lets them in again with `lockstep user enable %[1]s`", caller.Name)
	default:
		return nil
	}
	return status.Errorf(codes.Unauthenticated, "these credentials of user %s %s; an admin makes new ones with `lockstep user create`", caller.Name, fault)
}

// exceeds says whether a certificate claims more than its user's record. Whoever has a CA's key can write anything in one.
func exceeds(cert *x509.Certificate, user *pb.Principal) bool {
	outlasts := user.GetExpireTime() != nil && cert.NotAfter.After(user.GetExpireTime().AsTime())
	return outlasts || !UserRoles[user.GetRole()].AtLeast(pki.IdentityOf(cert).Role)
}

// Caller returns who Identify let through.
func Caller(ctx context.Context) pki.Identity {
	caller, _ := ctx.Value(callerKey{}).(pki.Identity)
	return caller
}
