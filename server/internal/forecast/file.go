package forecast

import (
	"errors"
	"fmt"

	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// ErrNoPath means that a spec does not name a path.
var ErrNoPath = errors.New("is not in the config")

// File returns the blobs that make up a path's contents, and whether they only follow the machine's own. Its errors read on
// from the path.
func File(spec *pb.MachineSpec, path string) (parts []*pb.Blob, appended bool, err error) {
	switch p := desired.Of(spec).Paths[path]; {
	case p.Shape == "" || p.Shape == desired.Absent || p.Shape == desired.Unmasked:
		return nil, false, ErrNoPath
	case p.Shape == desired.Directory:
		return nil, false, errors.New("is a directory")
	case p.Shape != desired.File:
		return nil, false, fmt.Errorf("is a %s to %s", p.Shape, p.Target)
	case len(p.Parts()) == 0:
		return nil, false, errors.New("keeps the contents that each machine has")
	case !local(p.Parts()):
		source := text.RemoteURL(remotes(p.Parts())[0].GetUrl())
		return nil, false, fmt.Errorf("is not on the server, as nodes download it from %s", source)
	case len(secretsOf(p)) > 0:
		return nil, false, fmt.Errorf("has the value of the secret %s, which no call gives to a person", secretsOf(p)[0])
	default:
		return p.Parts(), p.Contents == nil, nil
	}
}
