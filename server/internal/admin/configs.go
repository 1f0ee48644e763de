package admin

import (
	"context"
	"slices"

	"sigs.k8s.io/yaml"

	"github.com/lockstep-fleet/lockstep/internal/placement"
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
	resp := &pb.ListConfigsResponse{}
	for i, rec := range records {
		out := &pb.Config{
			Name: rec.GetName(), Labels: rec.GetLabels(), Revision: rec.GetRevision(), File: rec.GetFile(), Owner: rec.GetOwner(),
			Paths: configs[i].Paths(), Release: configs[i].Release(), PoolSelector: rec.GetPoolSelector(),
		}
		if req.GetIncludeContents() && seesSecrets(ctx) {
			if out.Manifest, err = s.manifest(ctx, configs[i]); err != nil {
				return nil, err
			}
		}
		resp.Configs = append(resp.Configs, out)
	}
	var pools []*pb.PoolSpec
	for _, pool := range catalog.GetPools() {
		pools = append(pools, pool.GetSpec())
	}
	for _, pool := range pools {
		selector, err := placement.For(pool, pools)
		if err != nil {
			return nil, err
		}
		for _, config := range resp.GetConfigs() {
			if _, selected := selector.Selects(config.GetName(), config.GetLabels(), config.GetPoolSelector()); selected {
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
