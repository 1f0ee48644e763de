package admin

import (
	"context"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/identity"
	"github.com/lockstep-fleet/lockstep/server/internal/view"
)

// audience is who is calling. Package access takes from a viewer's answer the fields that are not for them, so this
// matters only for the fields that they get with another value.
func audience(ctx context.Context) view.Audience {
	if identity.Caller(ctx).Role.AtLeast(pki.Editor) {
		return view.Editors
	}
	return view.Viewers
}

// mask takes the secret parts out of a rendered config's URLs and kernel arguments.
func mask(spec *pb.MachineSpec, origins []*pb.Origin) {
	for _, file := range spec.GetFiles() {
		for _, b := range append([]*pb.Blob{file.GetContents()}, file.GetAppends()...) {
			if remote := b.GetRemote(); remote != nil {
				remote.Url = text.RemoteURL(remote.GetUrl())
			}
		}
	}
	for _, arguments := range [][]string{spec.GetKernelArguments(), spec.GetAbsentKernelArguments()} {
		for i, argument := range arguments {
			arguments[i] = text.Argument(argument)
		}
	}
	for _, origin := range origins {
		if origin.GetKind() == "kernelArgument" {
			origin.Name = text.Argument(origin.GetName())
		}
	}
}
