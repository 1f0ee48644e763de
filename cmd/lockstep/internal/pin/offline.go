package pin

import (
	"errors"
	"fmt"

	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

// Offline stands in for [Pinner.Pin] under --offline. It refuses what needs fetching, and names the flag as the cause.
func Offline(ref renderer.Reference) (*pb.Pin, error) {
	switch {
	case ref.Kind == pb.PinKind_PIN_KIND_IMAGE:
		return nil, errors.New("--offline asks no registry about an image that is named by a tag")
	case ref.Kind == pb.PinKind_PIN_KIND_CONFIG:
		return nil, fmt.Errorf("%s is not fetched with --offline; leave out that flag, or put the contents in the config",
			text.RemoteURL(ref.Name))
	case ref.Remote.GetHash() == "":
		return nil, fmt.Errorf("%s has no hash, and is not fetched with --offline; leave out that flag, "+
			`or write verification.hash as "sha256-HEX"`, text.RemoteURL(ref.Name))
	}
	return nil, nil
}
