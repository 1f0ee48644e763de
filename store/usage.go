package store

import (
	"context"
	"errors"
	"fmt"
	"math"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// UnknownQuota is the quota of an etcd that has none, or whose quota neither it nor Config tells. No size comes near
// it, so nothing is refused or deleted on its account.
const UnknownQuota = math.MaxInt64

// Usage is how full etcd is.
type Usage struct {
	// Used is the bytes that hold data, and Quota the size at which etcd refuses every write.
	Used, Quota int64
	// Revision rises with each write.
	Revision int64
}

// Over says whether more than a share of the quota is in use.
func (u Usage) Over(percent int64) bool { return u.Used > u.Quota/100*percent }

// Usage asks etcd how full it is.
func (s *Store) Usage(ctx context.Context) (Usage, error) {
	if s.member != nil {
		server := s.member.etcd.Server
		server.Backend().ForceCommit() // The size leaves out the last 100 ms of writes, which could fill a small quota.
		return Usage{Used: server.Backend().SizeInUse(), Quota: s.member.quota, Revision: server.KV().Rev()}, nil
	}
	chosen, err := s.cluster.chosen()
	if err != nil {
		return Usage{}, err
	}
	status, err := s.status(ctx)
	if errors.Is(err, rpctypes.ErrPermissionDenied) { // Some releases of etcd tell their status to root alone.
		resp, err := s.get(ctx, formatKey, clientv3.WithCountOnly())
		if err != nil {
			return Usage{}, err
		}
		page := readSizes(ctx, chosen.member.endpoint, s.cluster.tls)
		return Usage{Used: page.used, Quota: lowestQuota(page.quota, s.quota), Revision: resp.Header.Revision}, nil
	} else if err != nil {
		return Usage{}, fmt.Errorf("asking etcd for its size: %w", err)
	}
	told := status.DbSizeQuota
	if told == 0 { // Before 3.6, the quota is only among etcd's metrics.
		told = readSizes(ctx, chosen.member.endpoint, s.cluster.tls).quota
	}
	quota := lowestQuota(told, s.quota)
	return Usage{Used: status.DbSizeInUse, Quota: quota, Revision: status.Header.GetRevision()}, nil
}

// lowestQuota returns the lowest of those quotas that are set.
func lowestQuota(quotas ...int64) int64 {
	lowest := int64(UnknownQuota)
	for _, quota := range quotas {
		if quota > 0 {
			lowest = min(lowest, quota)
		}
	}
	return lowest
}

func (s *Store) status(ctx context.Context) (*clientv3.StatusResponse, error) {
	return repeat(ctx, s, func(ctx context.Context, etcd *clientv3.Client) (*clientv3.StatusResponse, error) {
		// The client's own Status dials anew for each call.
		maintenance := etcdserverpb.NewMaintenanceClient(etcd.ActiveConnection())
		resp, err := maintenance.Status(ctx, &etcdserverpb.StatusRequest{})
		return (*clientv3.StatusResponse)(resp), clientv3.ContextError(ctx, err)
	})
}
