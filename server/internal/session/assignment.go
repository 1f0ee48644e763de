package session

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/wire"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
)

var (
	defaultDrainTimeout   = durationpb.New(time.Hour)
	defaultHealthTimeout  = durationpb.New(2 * time.Minute)
	defaultConfirmTimeout = durationpb.New(10 * time.Minute)
	quickHeartbeat        = durationpb.New(wire.QuickHeartbeat)
	promptHeartbeat       = durationpb.New(wire.PromptHeartbeat)
)

// Assignment is all that the server wants of a node.
func Assignment(f *fleet.Fleet, n *fleet.Node, serverDrains bool) *pb.Assignment {
	policy := f.PolicyOf(n)
	failure := f.Failure(n)
	a := &pb.Assignment{
		Pool: n.Pool, Target: f.Want(n), Disruption: f.Head.Disruption, ServerDrains: serverDrains,
		Barred: failure != nil && !failure.GetRetry(), Reboot: f.Reboot(n), ReportPlan: n.GetHeldBy() != "",
		WatchHealth: f.Watched(n),
		Patch:       f.Patch(n), FetchAgain: f.FetchAgain(n), Survey: f.Survey(n), Inventory: f.Inventory(n).GetDigest(),
		TakenAway: n.GetTakenAway(), MaxCost: f.MaxCost(n),
		Rollout: &pb.RolloutPolicy{
			DrainTimeout:   cmp.Or(policy.GetDrainTimeout(), defaultDrainTimeout),
			HealthTimeout:  cmp.Or(policy.GetHealthTimeout(), defaultHealthTimeout),
			ConfirmTimeout: cmp.Or(policy.GetConfirmTimeout(), defaultConfirmTimeout),
			Drift:          policy.GetDrift(), Kubernetes: policy.GetKubernetes(),
			BootFallback: policy.GetBootFallback(),
		},
	}
	if versions := f.ProvenVersions(n); versions != nil {
		a.ProvenVersions = versions.Blob
	}
	a.Questions, a.Repair = f.QuestionsTo(n), fleet.OwedRepair(n.Node)
	a.KeyList, a.KeysDone = f.Keys.Version(), f.Keys.Done(n.GetKeys())
	a.Renew = f.Authorities.MustRenew(n.GetTrust())
	if a.GetWatchHealth() {
		a.HealthRequest = f.Steps(n.Pool).GetHealthRequest()
	}
	switch {
	case AwaitsHeartbeat(n, a.GetHealthRequest()):
		a.Heartbeat = promptHeartbeat
	case a.GetWatchHealth() || n.GetSlot() != nil:
		a.Heartbeat = quickHeartbeat
	default:
		a.Heartbeat = durationpb.New(wire.Heartbeat(len(f.Nodes)))
	}
	if spread := wire.Spread(len(f.Nodes)); spread > 0 {
		a.ReconnectSpread = durationpb.New(spread)
	}
	if fleet.IsOpen(n.GetAttempt()) {
		a.Attempt, a.Release = n.GetAttempt().GetId(), n.GetAttempt().GetReleasedBy() != ""
	}
	if n.GetSlot() != nil {
		a.Grant = &pb.Grant{}
		if attempt := n.GetAttempt(); fleet.IsOpen(attempt) && reached(attempt, phase.Granted) {
			a.Grant = &pb.Grant{Attempt: attempt.GetId(), Cost: attempt.GetCost(), SkipDrain: attempt.GetDrainSkippedBy() != ""}
		}
	}
	return a
}
