package journal

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// RefOf converts from the protocol. Nil is the zero Ref.
func RefOf(r *pb.RenderedRef) Ref {
	return Ref{Name: r.GetName(), Hash: r.GetHash(), Spec: r.GetSpec().GetDigest(), SpecSize: r.GetSpec().GetSize()}
}

// Proto converts to the protocol. The zero Ref is nil.
func (r Ref) Proto() *pb.RenderedRef {
	if r == (Ref{}) {
		return nil
	}
	return &pb.RenderedRef{Name: r.Name, Hash: r.Hash, Spec: &pb.Blob{Digest: r.Spec, Size: r.SpecSize}}
}

// Proto converts to the protocol.
func (a Ack) Proto() *pb.Acknowledgement {
	versions := &pb.Survey{}
	_ = proto.Unmarshal(a.Packages, versions) // The daemon encoded it.
	return &pb.Acknowledgement{
		Patch: a.Patch, Packages: versions.GetChanges(), Repair: a.Repair,
		Attempt: a.Attempt, Phase: a.Phase, Target: a.Target.Proto(), Message: a.Message, Cost: a.Cost, FailingChecks: a.Failing, Reason: a.Reason,
		StillDrained: a.StillDrained, Postponed: a.Postponed, Reboot: a.Reboot, Plan: previewed(a.Preview), Hook: a.Hook,
	}
}

// PatchOf converts from the protocol. Nil is the zero Patch.
func PatchOf(p *pb.Patch) Patch {
	return Patch{p.GetId(), p.GetSecurity(), strings.Join(p.GetPackages(), " "), p.GetAllowIrreversible(), p.GetUndo()}
}

// Proto converts to the protocol. The zero Patch is nil.
func (p Patch) Proto() *pb.Patch {
	if p.ID == "" {
		return nil
	}
	return &pb.Patch{Id: p.ID, Security: p.Security, Packages: strings.Fields(p.Packages), AllowIrreversible: p.AllowIrreversible, Undo: p.Undo}
}

// FullReport is the report, the drift, the health and the preview, as the protocol has them.
func (s State) FullReport() *pb.Report {
	return &pb.Report{
		Problem: s.Report.Problem, Config: s.Report.Config, Message: s.Report.Message, Drifted: s.Drifted, Unhealthy: s.Unhealthy,
		Plan: previewed(s.Preview), HealthRequest: s.HealthRequest, Hook: s.Report.Hook, Hash: s.Report.Hash,
	}
}

// SecretVersions are those that the node runs, and those of an attempt that has been granted.
func (s State) SecretVersions() (versions []*pb.SecretVersion) {
	expansions := []Expansion{s.Expansion.Of(s.Current)}
	if s.Attempt.Phase > pb.Phase_PHASE_FETCHED {
		expansions = append(expansions, s.Attempt.Expansion)
	}
	for _, e := range expansions {
		for _, name := range slices.Sorted(maps.Keys(e.Secrets)) {
			versions = append(versions, &pb.SecretVersion{Name: name, Version: e.Secrets[name]})
		}
	}
	return versions
}

func previewed(data []byte) *pb.NodePlan {
	plan := &pb.NodePlan{}
	if len(data) == 0 || proto.Unmarshal(data, plan) != nil {
		return nil
	}
	return plan
}
