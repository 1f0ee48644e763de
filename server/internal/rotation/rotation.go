package rotation

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// Begin adds a new CA to the one that a fleet has.
func Begin(f *fleet.Fleet, tx *state.Tx, author string) error {
	old := f.Authorities.Current()
	certificate, key, err := old.Successor(tx.Now)
	if err != nil {
		return status.Errorf(codes.Internal, "making the new CA: %v", err)
	}
	rec := proto.CloneOf(f.Authorities.Authorities)
	rec.Pairs = append(rec.Pairs, &record.KeyPair{Certificate: certificate, Key: key})
	rec.StartTime, rec.Author, rec.FinishTime = timestamppb.New(tx.Now), author, nil
	tx.PutAuthorities(rec)
	tx.Audit(author, "begin to replace the CA "+old.ID)
	return nil
}

// Finish drops the old CA of a rotation, with its key, and returns what that cuts off.
func Finish(f *fleet.Fleet, tx *state.Tx, more Unmirrored, author string, force bool) ([]*pb.Straggler, error) {
	a, left := f.Authorities, Left(f, more, tx.Now)
	cutOffUsers := map[string]string{}
	for _, s := range left {
		if s.GetKind() == pb.StragglerKind_STRAGGLER_KIND_USER && s.GetName() != fleet.AdminUser { // The servers renew admin.yaml.
			cutOffUsers[s.GetName()] = f.Users[s.GetName()].GetSerial()
		}
	}
	// What an earlier finish has cut off loses nothing by this one.
	left = slices.DeleteFunc(left, func(s *pb.Straggler) bool { return s.GetReason() == cutOff })
	action := fmt.Sprintf("replace the CA %s with %s", a.Oldest().ID, a.Current().ID)
	// A token is no member of the fleet: whoever uses it afterwards is told to make a new one.
	members := slices.DeleteFunc(slices.Clone(left), func(s *pb.Straggler) bool { return s.GetKind() == pb.StragglerKind_STRAGGLER_KIND_TOKEN })
	if len(members) > 0 && !force {
		return nil, status.Errorf(codes.FailedPrecondition, "finishing now would cut off %s; `lockstep ca status` says what to do for each, "+
			"and `lockstep ca finish --force` cuts them off", names(members, 5))
	}
	if len(left) > 0 {
		action += ", and cut off " + names(left, 100)
	}
	rec := proto.CloneOf(a.Authorities)
	rec.Pairs, rec.FormerRevocationKey, rec.FinishTime = rec.GetPairs()[1:], a.RevocationKeys[0], timestamppb.New(tx.Now)
	rec.CutOffUsers = cutOffUsers
	tx.PutAuthorities(rec)
	tx.Audit(author, action)
	return left, nil
}

func names(left []*pb.Straggler, most int) string {
	all := make([]string, len(left))
	for i, s := range left {
		all[i] = strings.ToLower(strings.TrimPrefix(s.GetKind().String(), "STRAGGLER_KIND_")) + " " + s.GetName()
	}
	return text.Some(all, most, ", ")
}
