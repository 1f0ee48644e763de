package forecast

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/blob"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// side is a rendered config, as one end of a comparison.
type side struct {
	hash string
	spec *pb.MachineSpec
	// origins is empty for a config that is no pool's target any more.
	origins map[entry]*pb.Origin
}

// entry is the kind and name of an origin, or of a difference.
type entry struct{ kind, name string }

// nothing is what a machine with no config runs.
var nothing = &side{spec: &pb.MachineSpec{}}

// side returns a pool's target.
func (f *forecaster) side(pool *record.Pool) *side {
	target := pool.GetTarget()
	if target == nil {
		return nothing
	}
	key := target.GetSpec().GetDigest() + pool.GetProvenance().GetDigest()
	if f.sides[key] == nil {
		s, provenance := &side{hash: target.GetHash(), spec: &pb.MachineSpec{}, origins: map[entry]*pb.Origin{}}, &record.Provenance{}
		spec, origins := f.load(target.GetSpec().GetDigest()), f.load(pool.GetProvenance().GetDigest())
		f.err = cmp.Or(f.err, proto.Unmarshal(spec, s.spec), proto.Unmarshal(origins, provenance))
		for _, origin := range provenance.GetOrigins() {
			s.origins[entry{origin.GetKind(), origin.GetName()}] = origin
		}
		f.sides[key] = s
	}
	return f.sides[key]
}

// running returns a config that a node names, or nil if the server does not have it.
func (f *forecaster) running(ref *pb.RenderedRef) *side {
	if ref.GetHash() == "" {
		return nothing
	}
	var same *record.Pool
	for _, pool := range f.Before.Catalog.GetPools() {
		if target := pool.GetTarget(); target.GetName() == ref.GetName() || same == nil && target.GetHash() == ref.GetHash() {
			same = pool
		}
	}
	if same != nil {
		return f.side(same)
	}
	digest := ref.GetSpec().GetDigest()
	if _, tried := f.sides[digest]; !tried && blob.Valid(digest) && f.err == nil {
		s := &side{hash: ref.GetHash(), spec: &pb.MachineSpec{}}
		data, err := f.Load(digest)
		if f.err = err; data == nil || proto.Unmarshal(data, s.spec) != nil {
			s = nil
		}
		f.sides[digest] = s
	}
	return f.sides[digest]
}
