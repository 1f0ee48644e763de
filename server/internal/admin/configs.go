package admin

import (
	"context"
	"slices"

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
	var catalog *record.Catalog
	if err := s.state.Read(ctx, func(f *fleet.Fleet) error { catalog = f.Head.Catalog; return nil }); err != nil {
		return nil, err
	}
	records := catalog.GetConfigs()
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
		if req.GetIncludeContents() && audience(ctx) == view.Admins {
			if out.Manifest, err = s.manifest(ctx, configs[i]); err != nil {
				return nil, err
			}
		}
		resp.Configs, listed[rec] = append(resp.Configs, out), out
	}
	selections := fleet.SelectionsOf(catalog)
	for _, pool := range selections.Pools {
		selected, err := selections.Of(pool)
		if err != nil {
			return nil, err
		}
		for _, rec := range selected.Configs {
			if config := listed[rec]; config != nil {
				config.Pools = append(config.Pools, pool.GetName())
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
