package admin

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/forecast"
	"github.com/lockstep-fleet/lockstep/server/internal/identity"
)

func seesSecrets(ctx context.Context) bool { return identity.Caller(ctx).Role == pki.Admin }

// disclosure returns as much of what was asked for as the caller may see.
func disclosure(ctx context.Context, asked pb.Disclosure) pb.Disclosure {
	if seesSecrets(ctx) {
		return asked
	}
	return pb.Disclosure_DISCLOSURE_NONE
}

// nodePlan returns what the caller may see of a held node's plan.
func nodePlan(ctx context.Context, plan *pb.NodePlan) *pb.NodePlan {
	if seesSecrets(ctx) {
		return plan
	}
	plan = proto.CloneOf(plan)
	for _, change := range plan.GetChanges() {
		if change.GetSubject() == pb.NodeChangeSubject_NODE_CHANGE_SUBJECT_ARGUMENT {
			change.Name = forecast.MaskArgument(change.GetName(), pb.Disclosure_DISCLOSURE_NONE)
		}
	}
	return plan
}

// redact takes out of a rendered config what a viewer may not see. That includes the hashes of contents, against which a
// short secret could be guessed.
func redact(spec *pb.MachineSpec, origins []*pb.Origin) {
	blobs := []*pb.Blob{spec.GetFirstBoot()}
	for _, file := range spec.GetFiles() {
		blobs = append(append(blobs, file.GetContents()), file.GetAppends()...)
	}
	for _, unit := range spec.GetUnits() {
		blobs = append(blobs, unit.GetContents())
		for _, dropin := range unit.GetDropins() {
			blobs = append(blobs, dropin.GetContents())
		}
	}
	for _, b := range blobs {
		if b == nil {
			continue
		}
		if b.Digest = ""; b.GetRemote() != nil {
			b.Remote = &pb.Remote{Url: text.RemoteURL(b.GetRemote().GetUrl()), Gzip: b.GetRemote().GetGzip()}
		}
	}
	for _, user := range spec.GetUsers() {
		user.PasswordHash = nil
	}
	for _, group := range spec.GetGroups() {
		group.PasswordHash = nil
	}
	for _, arguments := range [][]string{spec.GetKernelArguments(), spec.GetAbsentKernelArguments()} {
		for i, argument := range arguments {
			arguments[i] = forecast.MaskArgument(argument, pb.Disclosure_DISCLOSURE_NONE)
		}
	}
	for _, origin := range origins {
		if origin.GetKind() == "kernelArgument" {
			origin.Name = forecast.MaskArgument(origin.GetName(), pb.Disclosure_DISCLOSURE_NONE)
		}
	}
}
