package fleet

import (
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// Restorer is who pauses pools, holds nodes and voids tokens after a restore. No user's name has a space.
const Restorer = "the restore"

// Suspended says whether a user's credentials date from before a restore, which may have lost their revocation.
func (f *Fleet) Suspended(user *record.User) bool { return user.GetEnabledAt() < f.Epoch.GetBeganAt() }

// CutOff says whether a change of CA was finished before a user had renewed their present credentials.
func (f *Fleet) CutOff(user *record.User) bool {
	serial, found := f.Authorities.GetCutOffUsers()[user.GetInfo().GetName()]
	return found && serial == user.GetSerial()
}

// Principal describes a user.
func (f *Fleet) Principal(user *record.User) *pb.Principal {
	info := proto.CloneOf(user.GetInfo())
	info.Suspended = info.GetRevokedBy() == "" && f.Suspended(user)
	info.CutOff = f.CutOff(user)
	return info
}

// Token describes a join token. A restore voids it, and so do the revocation of its author and the end of its CA.
func (f *Fleet) Token(token *record.Token) *pb.Token {
	info := proto.CloneOf(token.GetInfo())
	// The first release served first boot to every token.
	info.Ignition = info.GetIgnition() || token.GetMadeAt() == 0
	switch author := f.Users[info.GetAuthor()]; {
	case info.GetRevokedBy() != "":
	case token.GetMadeAt() < author.GetRevokedAt():
		info.RevokedBy = author.GetLastRevokedBy()
	case author.GetInfo().GetRevokedBy() != "":
		info.RevokedBy = author.GetInfo().GetRevokedBy()
	case token.GetMadeAt() < f.Epoch.GetBeganAt():
		info.RevokedBy = Restorer
	case f.Authorities.dropped(token):
		info.RevokedBy = "the change of CA"
	}
	return info
}

// TokenPools returns the pools that a join token bears on now: the one that its labels give, and that of a node that it replaces.
func (f *Fleet) TokenPools(token *pb.Token) []string {
	joined := &record.Node{Labels: token.GetLabels()}
	var pools []string
	if n := f.Nodes[token.GetReplace()]; n != nil {
		pools, joined.Kubernetes = []string{n.Pool}, n.GetKubernetes()
	}
	pool, _ := f.Head.Place(Labels(joined))
	return slices.Compact(append(pools, pool))
}
