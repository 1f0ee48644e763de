package forecast

import (
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/desired"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// side is a rendered config, as one end of a comparison.
type side struct {
	hash string
	*desired.State
	// origins is empty for a config that is no pool's target any more.
	origins map[desired.Key]*pb.Origin
}

// configOf returns the config that an entry comes from, or "".
func (s *side) configOf(kind, name string) string {
	return s.origins[desired.Key{Kind: kind, Name: name}].GetConfig()
}

// nothing is what a machine with no config runs.
var nothing = &side{State: desired.Of(&pb.MachineSpec{})}

// side returns a pool's target.
func (f *forecaster) side(pool *record.Pool) *side {
	target := pool.GetTarget()
	if target == nil {
		return nothing
	}
	key := target.GetSpec().GetDigest() + pool.GetProvenance().GetDigest()
	if f.sides[key] == nil {
		spec, provenance := &pb.MachineSpec{}, &record.Provenance{}
		f.decode(target.GetSpec(), spec)
		f.decode(pool.GetProvenance(), provenance)
		s := &side{hash: target.GetHash(), State: desired.Of(spec), origins: map[desired.Key]*pb.Origin{}}
		for _, origin := range provenance.GetOrigins() {
			s.origins[desired.Key{Kind: origin.GetKind(), Name: origin.GetName()}] = origin
		}
		f.sides[key], f.remembered = s, f.remembered+len(s.origins)
	}
	return f.sides[key]
}

// decode reads a blob into a message, and keeps the first error.
func (f *forecaster) decode(b *pb.Blob, into proto.Message) {
	err := proto.Unmarshal(f.load(b.GetDigest()), into)
	if f.err == nil {
		f.err = err
	}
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
		var data []byte
		data, f.err = f.Load(digest)
		f.sides[digest] = nil
		if spec := (&pb.MachineSpec{}); data != nil && proto.Unmarshal(data, spec) == nil {
			f.sides[digest] = &side{hash: ref.GetHash(), State: desired.Of(spec)}
		}
	}
	return f.sides[digest]
}
