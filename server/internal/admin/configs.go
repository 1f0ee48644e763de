package admin

import (
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/budget"

	"github.com/lockstep-fleet/lockstep/server/internal/view"

	"sigs.k8s.io/yaml"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/revise"
)

// ListConfigs implements pb.AdminServiceServer.
func (s *Service) ListConfigs(ctx context.Context, req *pb.ListConfigsRequest) (*pb.ListConfigsResponse, error) {
	return inTurn(ctx, s, budget.Plan, proto.Size(req), func(ctx context.Context) (*pb.ListConfigsResponse, error) {
		return s.listConfigs(ctx, req)
	})
}

// maxListed bounds the lists that pair each pool with each of its configs.
const maxListed = 32 << 20

// listSize counts the bytes of the names in such a list.
type listSize int

func (size *listSize) add(what string, names ...string) error {
	for _, name := range names {
		*size += listSize(len(name) + 2)
	}
	if *size > maxListed {
		return status.Errorf(codes.ResourceExhausted, "this list would be over the limit of %d MiB; name %s", maxListed>>20, what)
	}
	return nil
}

func (s *Service) listConfigs(ctx context.Context, req *pb.ListConfigsRequest) (*pb.ListConfigsResponse, error) {
	var catalog *record.Catalog
	if err := s.state.Read(ctx, func(f *fleet.Fleet) error { catalog = f.Head.Catalog; return nil }); err != nil {
		return nil, err
	}
	scope := access.ScopeOf(ctx)
	records, err := revise.Readable(catalog, scope)
	if err != nil {
		return nil, err
	}
	if name := req.GetName(); name != "" {
		records = slices.DeleteFunc(slices.Clone(records), func(c *record.Config) bool { return c.GetName() != name })
		if len(records) == 0 {
			return nil, revise.NoConfig(name)
		}
	}
	configs, err := s.reviser.Configs(ctx, records)
	if err != nil {
		return nil, err
	}
	resp, listed := &pb.ListConfigsResponse{}, map[*record.Config]*pb.Config{}
	for i, rec := range records {
		out := &pb.Config{
			Name: rec.GetName(), Labels: rec.GetLabels(), Revision: rec.GetRevision(), File: rec.GetFile(), Owner: rec.GetOwner(),
			Paths: configs[i].Paths(), Release: configs[i].Release(), PoolSelector: rec.GetPoolSelector(),
		}
		if req.GetIncludeContents() && audience(ctx) == view.Editors {
			if out.Manifest, err = s.manifest(ctx, configs[i]); err != nil {
				return nil, err
			}
		}
		resp.Configs, listed[rec] = append(resp.Configs, out), out
	}
	var size listSize
	selections := fleet.SelectionsOf(catalog)
	for _, pool := range selections.Pools {
		if !scope.Has(pool.GetName()) {
			continue
		}
		selected, err := selections.Of(pool)
		if err != nil {
			return nil, err
		}
		for _, rec := range selected.Configs {
			if config := listed[rec]; config != nil {
				config.Pools = append(config.Pools, pool.GetName())
				if err := size.add("a config", pool.GetName()); err != nil {
					return nil, err
				}
			}
		}
	}
	return resp, nil
}

func (s *Service) manifest(ctx context.Context, config *renderer.Config) (string, error) {
	text, err := config.MachineConfig(func(b *pb.Blob) ([]byte, error) { return s.store.Blob(ctx, b.GetDigest()) })
	if err == nil {
		text, err = yaml.JSONToYAML(text)
	}
	return string(text), err
}
