package identity

import (
	"bytes"
	"cmp"
	"context"
	"crypto"
	"crypto/subtle"
	"crypto/x509"
	"errors"
	"regexp"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/guard"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

var nodeName = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9._-]{0,251}[A-Za-z0-9])?$`)

// IsNodeName says whether a node can have a name.
func IsNodeName(name string) bool { return nodeName.MatchString(name) }

// Join admits a node and certifies its key. A node whose key is on record needs no token: that makes joining safe to
// repeat, and renews a certificate. Replaying the request gains nothing, since the certificate is for that key.
// Lookup gives a new node its Kubernetes labels from the start, so that it is never in the wrong pool for want of them.
func (j *Joins) Join(ctx context.Context, req *pb.JoinRequest, lookup func() (*record.Kubernetes, error)) (*pb.JoinResponse, error) {
	if !IsNodeName(req.GetName()) {
		return nil, status.Error(codes.InvalidArgument,
			"a node's name is at most 253 letters, digits, dots, dashes and underscores, and starts and ends with a letter or digit; set one with --name")
	}
	request, err := x509.ParseCertificateRequest(req.GetCertificateRequest())
	if err == nil {
		err = request.CheckSignature()
	}
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "the certificate request is not valid: %v", err)
	}
	key := pki.KeyDigest(request.RawSubjectPublicKeyInfo)
	var from string
	if p, ok := peer.FromContext(ctx); ok {
		from = p.Addr.String()
	}
	var member bool
	j.state.Peek(func(f *fleet.Fleet) { member = bytes.Equal(f.Nodes[req.GetName()].Key(), key) })
	// However often a join conflicts with others and is tried again, it counts once.
	room := sync.OnceValue(j.admissions.Allow)
	join := func() (err error) {
		for err = store.ErrConflict; errors.Is(err, store.ErrConflict); {
			err = j.admit(ctx, req, key, room, lookup)
		}
		return err
	}
	if member {
		err = join()
	} else {
		err = j.limited(ctx, from, req.GetToken(), join)
	}
	if err != nil {
		return nil, err
	}
	return j.Certify(req.GetName(), request.PublicKey)
}

// Certify gives a member's key a certificate of the current CA. The caller has checked that the key is the node's.
func (j *Joins) Certify(name string, key crypto.PublicKey) (*pb.JoinResponse, error) {
	var labels map[string]string
	var a fleet.Authorities
	j.state.Peek(func(f *fleet.Fleet) {
		if n := f.Nodes[name]; n != nil {
			labels = n.GetLabels()
		}
		a = f.Authorities
	})
	cert, err := a.Current().IssueNode(name, labels, key, time.Now())
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "cannot certify this key: %v", err)
	}
	return &pb.JoinResponse{Certificate: string(pki.EncodeCertificate(cert)), CaCertificate: string(a.Bundle.Encode())}, nil
}

func (j *Joins) admit(ctx context.Context, req *pb.JoinRequest, key []byte, room func() bool, lookup func() (*record.Kubernetes, error)) error {
	st := j.state
	var kubernetes *record.Kubernetes
	var stored state.Token
	given, malformed := pki.ParseToken(req.GetToken())
	if malformed == nil {
		var err error
		if stored, err = st.Token(ctx, given.ID); err == nil && j.check(given, stored) == nil {
			kubernetes, err = lookup()
		}
		if err != nil {
			return err
		}
	}
	if err := st.Sync(ctx); err != nil {
		return err
	}
	_, err := st.Try(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
		existing := f.Nodes[req.GetName()]
		if existing != nil && bytes.Equal(existing.GetKeyDigest(), key) {
			// A node that a change of CA cut off needs only its token's pin. The token must not stay good for another machine.
			if stored.GetInfo().GetReplace() == req.GetName() && checkToken(f, given, stored, tx.Now) == nil {
				tx.AuditJoin("token "+given.ID, "take node "+req.GetName()+" back, with the key that it had", existing.Pool)
				use(tx, stored)
			}
			return nil
		}
		if malformed != nil {
			return status.Error(codes.Unauthenticated, malformed.Error())
		}
		if err := checkToken(f, given, stored, tx.Now); err != nil {
			return err
		}
		rec, verb := tx.NewNode(req.GetName(), stored.GetInfo().GetLabels(), key), "join"
		switch replace := stored.GetInfo().GetReplace(); {
		case replace != "" && replace != req.GetName():
			return status.Errorf(codes.PermissionDenied, "this join token is only for the node %[1]s; pass --name %[1]s", replace)
		case existing != nil && replace == "":
			return status.Errorf(codes.AlreadyExists, "another machine has joined as %[1]s; choose another --name, or, "+
				"if this one takes its place, use a token from `lockstep token create --replace %[1]s`", req.GetName())
		case existing != nil:
			// Its slot and its attempts are kept by name. What the old machine ran and reported says nothing of this one.
			rec, verb = proto.CloneOf(existing.Node), "replace"
			fleet.ForgetMachine(rec)
			rec.KeyDigest, rec.Labels = key, stored.GetInfo().GetLabels()
			rec.KeyTime, rec.LastSession = timestamppb.New(tx.Now), ""
			tx.RetireKey(existing.Node)
		}
		if !room() {
			return status.Errorf(codes.ResourceExhausted, "this server admits %d machines at once and %d a second after that; try again", admissionBurst, admissionRate)
		}
		rec.Kubernetes = cmp.Or(kubernetes, rec.GetKubernetes())
		pool, _ := f.Head.Place(fleet.Labels(rec))
		if scope := access.Scope(stored.GetInfo().GetPools()); !scope.Has(pool) {
			return status.Errorf(codes.PermissionDenied, "this join token is only for %s, and Kubernetes has a node %s with other labels; "+
				"choose another --name, or another token", scope, req.GetName())
		}
		action := verb + " node " + req.GetName()
		// A token that replaces a node was made for that very name, wherever Kubernetes has it.
		if why := guard.Unvouched(f, rec); why != "" && existing == nil {
			guard.Withhold(rec)
			action += ", and hold it: " + why
		}
		if stored.GetInfo().GetHold() {
			rec.HeldBy = cmp.Or(rec.GetHeldBy(), stored.GetInfo().GetAuthor())
		}
		tx.PutNode(rec)
		tx.AuditJoin("token "+given.ID, action, pool)
		tx.RequireEpoch()
		use(tx, stored)
		return nil
	})
	return err
}

// use counts one use of a token.
func use(tx *state.Tx, token state.Token) {
	tx.RequireToken(token)
	if token.GetInfo().GetMaxUses() > 0 {
		token.Token = proto.CloneOf(token.Token)
		token.Info.Uses++
		tx.PutToken(token)
	}
}

// Bearer returns the description of a token that a machine could join with now. It uses nothing up.
func (j *Joins) Bearer(ctx context.Context, from, text string) (info *pb.Token, err error) {
	err = j.limited(ctx, from, text, func() error {
		given, err := pki.ParseToken(text)
		if err != nil {
			return status.Error(codes.Unauthenticated, err.Error())
		}
		stored, err := j.state.Token(ctx, given.ID)
		if err != nil {
			return err
		}
		return j.state.Read(ctx, func(f *fleet.Fleet) error {
			if err := checkToken(f, given, stored, time.Now()); err != nil {
				return err
			}
			info = f.Token(stored.Token)
			return nil
		})
	})
	return info, err
}

// check is checkToken on the mirror as it is.
func (j *Joins) check(given pki.Token, stored state.Token) (err error) {
	j.state.Peek(func(f *fleet.Fleet) { err = checkToken(f, given, stored, time.Now()) })
	return err
}

func checkToken(f *fleet.Fleet, given pki.Token, stored state.Token, now time.Time) error {
	var fault string
	switch info := stored.GetInfo(); {
	case subtle.ConstantTimeCompare(given.SecretDigest(), stored.GetSecretDigest()) != 1:
		fault = "is wrong: this server does not know it"
	case f.Token(stored.Token).GetRevokedBy() != "":
		fault = "was revoked by " + f.Token(stored.Token).GetRevokedBy()
	case now.After(info.GetExpireTime().AsTime()):
		fault = "expired at " + info.GetExpireTime().AsTime().Format(time.RFC3339)
	case info.GetMaxUses() > 0 && info.GetUses() >= info.GetMaxUses():
		fault = "is used up"
	case !access.Scope(info.GetPools()).HasAll(f.TokenPools(info)):
		fault = "is only for " + access.Scope(info.GetPools()).String() + ", and now leads elsewhere"
	default:
		return nil
	}
	return status.Errorf(codes.Unauthenticated, "the join token %s %s; make a new one with `lockstep token create`", given.ID, fault)
}
