package forecast

import (
	"google.golang.org/protobuf/proto"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// telling is what two differences have in common if one repeats the other's diff.
type telling struct{ kind, name, diff string }

// told is a difference that the plan has already, and the pool that it is under.
type told struct {
	pool       string
	difference *pb.Difference
}

// maxTellings bounds the search for a repeat, for an entry that differs in another way in each of many pools.
const maxTellings = 16

// once returns a difference as a pool's plan has it: without the diff if an earlier part of the plan has that.
func (f *forecaster) once(pool string, d *pb.Difference) *pb.Difference {
	key := telling{d.GetKind(), d.GetName(), d.GetDiff()}
	earlier, short := f.told[key], d
	if len(earlier) > 0 && d.GetDiff() != "" {
		short = proto.CloneOf(d)
		short.Diff, short.Omitted = "", "the diff is the same as in pool "+earlier[0].pool
	}
	for _, first := range earlier {
		if first.difference == d || proto.Equal(first.difference, d) {
			short = proto.CloneOf(short)
			short.SameAs = first.pool
			return short
		}
	}
	// A diff that the plan has no room for is not there to refer to.
	if len(earlier) < maxTellings && (f.unsent > 0 || d.GetDiff() == "") {
		f.told[key] = append(earlier, told{pool, d})
	}
	return short
}
