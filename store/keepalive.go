package store

import (
	"context"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// renewals is how often a lease is renewed within its time to live. The more, the longer the outage that it outlasts.
// etcd's own client renews only three times, which is why it is not used.
const renewals = 12

// keepAlive renews the lease until it ends, over one stream for as long as that works. A stream that breaks is replaced
// at the pace of the renewals, until the lease runs out.
func (l *Lease) keepAlive(ttl time.Duration) {
	expiry := time.AfterFunc(ttl, l.cancel)
	defer expiry.Stop()
	for l.life.Err() == nil {
		if moved := l.renewOverOneStream(ttl/renewals, func() { expiry.Reset(ttl) }); !moved {
			pause(l.life, ttl/renewals)
		}
	}
}

// renewOverOneStream returns when the stream ends, and says whether that is because the store has moved on.
func (l *Lease) renewOverOneStream(every time.Duration, renewed func()) (moved bool) {
	leases, current, err := l.store.leases()
	if err != nil {
		return false
	}
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(l.life))
	defer cancel()
	// A renewal that a member has passed to a frozen leader hangs, and holds up the later ones on its stream.
	defer context.AfterFunc(current, cancel)()
	stream, err := leases.LeaseKeepAlive(ctx)
	for err == nil && stream.Send(&etcdserverpb.LeaseKeepAliveRequest{ID: l.ID()}) == nil {
		var resp *etcdserverpb.LeaseKeepAliveResponse
		if resp, err = stream.Recv(); err != nil {
			break
		}
		if resp.GetTTL() <= 0 { // etcd no longer knows the lease.
			l.cancel()
			break
		}
		renewed()
		if !pause(ctx, every) {
			break
		}
	}
	return current.Err() != nil
}

// leases returns etcd's lease service, and a context that ends as soon as the store prefers another member, or
// learns of another leader.
func (s *Store) leases() (etcdserverpb.LeaseClient, context.Context, error) {
	if s.member != nil {
		return s.member.leases, s.life, nil
	}
	chosen, err := s.cluster.chosen()
	if err != nil {
		return nil, nil, err
	}
	return etcdserverpb.NewLeaseClient(chosen.client.ActiveConnection()), chosen.latest, nil
}
