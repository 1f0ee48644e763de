package forecast

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/lockstep-fleet/lockstep/internal/desired"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const (
	root = "root"
	// machines is the value of an attribute that a config leaves to the machine.
	machines = "as on the machine"
)

// attributes are a path's, as a plan spells them. Those that its shape does not have are empty.
type attributes struct{ mode, user, group string }

func attributesOf(p desired.Path) attributes {
	unless := func(kept bool, value string) string {
		if kept {
			return machines
		}
		return value
	}
	switch p.Shape {
	case desired.File, desired.Directory:
		return attributes{
			mode:  unless(p.Keep.GetMode(), fmt.Sprintf("%04o", p.Mode)),
			user:  unless(p.Keep.GetUser(), owner(p.User)),
			group: unless(p.Keep.GetGroup(), owner(p.Group)),
		}
	case desired.Symlink:
		return attributes{user: owner(p.User), group: owner(p.Group)}
	}
	return attributes{}
}

func owner(o *pb.Owner) string {
	if o.GetId() == 0 {
		return cmp.Or(o.GetName(), root)
	}
	return cmp.Or(o.GetName(), strconv.FormatUint(uint64(o.GetId()), 10))
}
