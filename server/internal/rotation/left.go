package rotation

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

const (
	working     = pb.StragglerReason_STRAGGLER_REASON_WORKING
	offline     = pb.StragglerReason_STRAGGLER_REASON_OFFLINE
	unsupported = pb.StragglerReason_STRAGGLER_REASON_UNSUPPORTED
	twoMachines = pb.StragglerReason_STRAGGLER_REASON_TWO_MACHINES
	notRenewed  = pb.StragglerReason_STRAGGLER_REASON_NOT_RENEWED
	suspended   = pb.StragglerReason_STRAGGLER_REASON_SUSPENDED
	cutOff      = pb.StragglerReason_STRAGGLER_REASON_CUT_OFF
)

// Unmirrored are the records that a rotation depends on and that the mirror lacks.
type Unmirrored struct {
	Tokens []*record.Token
	Peers  []state.Peer
}

// Status describes the fleet's CAs, and what is left.
func Status(f *fleet.Fleet, more Unmirrored, now time.Time) *pb.AuthorityStatus {
	a := f.Authorities
	s := &pb.AuthorityStatus{
		Current: Describe(a.Current()), StartTime: a.GetStartTime(), Author: a.GetAuthor(), FinishTime: a.GetFinishTime(),
		Left: Left(f, more, now),
	}
	if a.Rotating() {
		s.Old = Describe(a.Oldest())
	}
	return s
}

// Describe describes a CA.
func Describe(ca *pki.Authority) *pb.Authority {
	return &pb.Authority{Id: ca.ID, ExpireTime: timestamppb.New(ca.Certificate.NotAfter)}
}

// Left returns all that is not known to work without the old CA. After a rotation, that can only be nodes, and users who were cut off.
func Left(f *fleet.Fleet, more Unmirrored, now time.Time) (left []*pb.Straggler) {
	add := func(kind pb.StragglerKind, name string) func(pb.StragglerReason, string) {
		return func(reason pb.StragglerReason, advice string) {
			if advice != "" {
				left = append(left, &pb.Straggler{Kind: kind, Name: name, Reason: reason, Advice: advice})
			}
		}
	}
	a, judge := f.Authorities, nodeAfterwards
	if a.GetStartTime() == nil {
		return nil
	}
	if a.Rotating() {
		judge = nodeMeanwhile
		for _, id := range f.LiveServers() {
			add(pb.StragglerKind_STRAGGLER_KIND_SERVER, serverName(id, more.Peers))(server(f, id))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(f.Users)) {
		if a.Rotating() || f.CutOff(f.Users[name]) {
			add(pb.StragglerKind_STRAGGLER_KIND_USER, name)(user(f, f.Users[name], now))
		}
	}
	if a.Rotating() {
		for _, t := range more.Tokens {
			add(pb.StragglerKind_STRAGGLER_KIND_TOKEN, t.GetInfo().GetId())(token(f, t, now))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(f.Nodes)) {
		add(pb.StragglerKind_STRAGGLER_KIND_NODE, name)(judge(f, f.Nodes[name]))
	}
	return left
}

func serverName(id string, peers []state.Peer) string {
	if i := slices.IndexFunc(peers, func(p state.Peer) bool { return p.ID == id }); i >= 0 {
		return strings.Join(peers[i].Addresses, ",")
	}
	return id
}

// The functions below give no advice for what is not left.

// server is only for one that runs. A server that is down loses nothing, and follows when it starts.
func server(f *fleet.Fleet, id string) (pb.StragglerReason, string) {
	if slices.Contains(f.Rotation.GetServers(), id) {
		return 0, ""
	}
	return working, "has yet to write its new admin.yaml; if that lasts, see its log"
}

const renewEachCopy = "then run `lockstep user renew` with each copy that is kept"

func user(f *fleet.Fleet, u *record.User, now time.Time) (pb.StragglerReason, string) {
	info := u.GetInfo()
	name, last := info.GetName(), f.Rotation.GetUsers()[info.GetName()]
	called := last != nil && last.GetSerial() == u.GetSerial()
	switch {
	case called && last.GetRenewed() && !last.GetOldCopyInUse():
		return 0, ""
	case name == fleet.AdminUser && called:
		return notRenewed, "an old copy of admin.yaml has called; stop what uses it, and " + renewEachCopy
	case name == fleet.AdminUser: // The servers renew their own files.
		return 0, ""
	case info.GetRevokedBy() != "", !now.Before(info.GetExpireTime().AsTime()):
		return 0, ""
	case f.CutOff(u):
		return cutOff, "was cut off; run `lockstep user create " + name + " --replace`, or `lockstep user revoke " + name + "`"
	case f.Suspended(u):
		return suspended, "is suspended; run `lockstep user enable " + name + "` and have them renew, or `lockstep user revoke " + name + "`"
	case called:
		return notRenewed, "has called with old credentials; they stop what uses those, and " + renewEachCopy
	}
	return notRenewed, "has not renewed; they run `lockstep user renew`, or you run `lockstep user revoke " + name + "`"
}

func token(f *fleet.Fleet, t *record.Token, now time.Time) (pb.StragglerReason, string) {
	info := f.Token(t)
	usedUp := info.GetMaxUses() > 0 && info.GetUses() >= info.GetMaxUses()
	if t.GetAuthority() == f.Authorities.Current().ID || info.GetRevokedBy() != "" || usedUp || now.After(info.GetExpireTime().AsTime()) {
		return 0, ""
	}
	return notRenewed, "pins the old CA, and ends with the finish; make a new one if it is still needed"
}

// nodeMeanwhile takes only a session for evidence, since a node opens one only with a certificate that it has saved.
func nodeMeanwhile(f *fleet.Fleet, n *fleet.Node) (pb.StragglerReason, string) {
	switch {
	case ofDroppedCA(f.Authorities, n):
		return nodeCutOff(n)
	case n.GetConflict() != nil:
		return twoMachines, "two machines may have its identity; `lockstep get nodes " + n.GetName() + "` says what to do"
	case n.GetTrust().GetIssuer() == f.Authorities.Current().ID:
		return 0, ""
	}
	return awaited(f, n, "has not renewed")
}

func nodeAfterwards(f *fleet.Fleet, n *fleet.Node) (pb.StragglerReason, string) {
	a, trust := f.Authorities, n.GetTrust()
	joined := cmp.Or(n.GetKeyTime(), n.GetJoinTime()).AsTime()
	switch {
	case trust == nil && (n.GetRestored().GetUnheard() || joined.After(a.GetStartTime().AsTime())):
		return 0, "" // Nothing says that it ever had the old CA.
	case trust.GetIssuer() != a.Current().ID:
		return nodeCutOff(n)
	case a.TrustsOthers(trust), len(trust.GetAuthorities()) == 0 && joined.Before(a.GetFinishTime().AsTime()):
		return awaited(f, n, "may still trust the old CA")
	}
	return 0, ""
}

// ofDroppedCA says whether a node's certificate is of a CA that an earlier rotation has dropped.
func ofDroppedCA(a fleet.Authorities, n *fleet.Node) bool {
	if trust := n.GetTrust(); trust != nil {
		return !a.Has(trust.GetIssuer())
	}
	oldest, joined := a.Oldest().Certificate, cmp.Or(n.GetKeyTime(), n.GetJoinTime()).AsTime()
	return pki.Generation(oldest) > 0 && !n.GetRestored().GetUnheard() && joined.Before(oldest.NotBefore)
}

func nodeCutOff(n *fleet.Node) (pb.StragglerReason, string) {
	return cutOff, "was cut off; give `lockstep-node install` on it a token from `lockstep token create --replace " + n.GetName() + "`"
}

// awaited says why a node has not followed yet.
func awaited(f *fleet.Fleet, n *fleet.Node, fault string) (pb.StragglerReason, string) {
	switch {
	case n.GetTrust() != nil && len(n.GetTrust().GetAuthorities()) == 0:
		return unsupported, fault + "; its daemon is of an earlier release, and must be upgraded first"
	case !f.Connected(n):
		return offline, fault + ", and is offline; it follows when it is back, or run `lockstep node delete " + n.GetName() + "`"
	}
	return working, fault + ", and has been told; if that lasts, see `lockstep node logs " + n.GetName() + "`"
}
