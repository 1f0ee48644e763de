package fleet

import (
	"google.golang.org/protobuf/proto"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// Restorer is who pauses pools, holds nodes and voids tokens after a restore. No user's name has a space.
const Restorer = "the restore"

// Suspended says whether a user's credentials date from before a restore, which may have lost their revocation.
func (f *Fleet) Suspended(user *record.User) bool { return user.GetEnabledAt() < f.Epoch.GetBeganAt() }

// Principal describes a user.
func (f *Fleet) Principal(user *record.User) *pb.Principal {
	info := proto.CloneOf(user.GetInfo())
	info.Suspended = info.GetRevokedBy() == "" && f.Suspended(user)
	return info
}

// Token describes a join token. A restore voids it, and so does the revocation of its author.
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
	}
	return info
}
