package forecast

import (
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/expand"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
)

// side is a rendered config, as one end of a comparison.
type side struct {
	*desired.State
	// origins is empty for a config that is no pool's target any more.
	origins map[desired.Key]*pb.Origin

	// digest is that of the spec's blob.
	digest string
	// parts are its templates and secrets, partAt their indexes by their blobs, and dynamic their paths.
	parts   []expand.Part
	partAt  map[*pb.Blob]int
	dynamic map[string]bool
	// readsFacts has the paths whose templates may read facts.
	readsFacts map[string]bool

	// The rest is for an end of the way of one group of nodes. At its start, unsure is not nil, and is as in way.
	unsure map[string]bool
	// sample is the node whose contents it has, if the others' differ.
	sample string
	// varies means that the nodes do not have the same diff.
	varies bool
}

func newSide(ref *pb.RenderedRef, spec *pb.MachineSpec) *side {
	s := &side{
		State: desired.Of(spec), origins: map[desired.Key]*pb.Origin{}, digest: ref.GetSpec().GetDigest(), parts: expand.Parts(spec),
		partAt: map[*pb.Blob]int{}, dynamic: map[string]bool{}, readsFacts: map[string]bool{},
	}
	for i, part := range s.parts {
		s.partAt[part.Blob], s.dynamic[part.Path] = i, true
		s.readsFacts[part.Path] = s.readsFacts[part.Path] || part.Blob.GetTemplate()
	}
	return s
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
		s := newSide(target, spec)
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
	config := fleet.ConfigHash(ref.GetHash())
	for _, pool := range f.Before.Catalog.GetPools() {
		if !f.Scope.Has(pool.GetSpec().GetName()) {
			continue
		}
		if target := pool.GetTarget(); target.GetName() == ref.GetName() || same == nil && target.GetHash() == config {
			same = pool
		}
	}
	if same != nil {
		return f.side(same)
	}
	if !f.Scope.Has(fleet.RenderedFor(ref)) {
		return nil
	}
	digest := ref.GetSpec().GetDigest()
	if _, tried := f.sides[digest]; !tried && blob.Valid(digest) && f.err == nil {
		var data []byte
		data, f.err = f.Load(digest)
		f.sides[digest] = nil
		if spec := (&pb.MachineSpec{}); data != nil && proto.Unmarshal(data, spec) == nil {
			f.sides[digest] = newSide(ref, spec)
		}
	}
	return f.sides[digest]
}
