package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// etcdDefaultQuota is assumed of members too old to tell theirs.
	etcdDefaultQuota = 2 << 30
	// embeddedHistory is short because that member's pages are this process's memory, and no other server watches it.
	embeddedHistory = 10 * time.Second
	// roundsToDefragment makes that a matter of minutes, since it stalls the member.
	roundsToDefragment = 6
	// mostPostponements is how many compactions in a row give way to a list.
	mostPostponements = 5
)

// Usage is how full etcd is.
type Usage struct {
	// Used is the bytes that hold data, and Quota the size at which etcd refuses every write.
	Used, Quota int64
	// Revision rises with each write.
	Revision int64
}

// Usage asks etcd how full it is.
func (s *Store) Usage(ctx context.Context) (Usage, error) {
	if s.member != nil {
		return Usage{Used: s.member.Server.Backend().SizeInUse(), Quota: s.member.Config().QuotaBackendBytes, Revision: s.member.Server.KV().Rev()}, nil
	}
	status, err := repeat(ctx, s, func(ctx context.Context, etcd *clientv3.Client) (*clientv3.StatusResponse, error) {
		return etcd.Status(ctx, etcd.Endpoints()[0])
	})
	if err != nil {
		return Usage{}, fmt.Errorf("asking etcd for its size: %w", err)
	}
	return Usage{Used: status.DbSizeInUse, Quota: cmp.Or(max(status.DbSizeQuota, 0), etcdDefaultQuota), Revision: status.Header.GetRevision()}, nil
}

// upkeepLoop runs on every server and needs no lease, because a full etcd gives out none.
func (s *Store) upkeepLoop(every time.Duration) {
	var compacted, seen int64
	if every == 0 {
		if every = time.Minute; s.member != nil {
			every = embeddedHistory
		}
	}
	rounds := 0
	for postponed := 0; pause(s.life, every); {
		if postponed++; s.listing.Load() > 0 && postponed <= mostPostponements {
			continue
		}
		if postponed = 0; seen > compacted {
			if err := s.compact(seen); err == nil {
				compacted = seen
			} else if s.life.Err() == nil {
				s.log.Warn("cannot compact etcd", "error", err)
			}
		}
		if rounds++; rounds%roundsToDefragment == 0 {
			if err := s.defragment(); err != nil && s.life.Err() == nil {
				s.log.Warn("cannot defragment etcd", "error", err)
			}
		}
		if resp, err := s.get(s.life, formatKey); err == nil {
			seen = resp.Header.Revision
		}
	}
}

func (s *Store) compact(revision int64) error {
	etcd, ctx, release, err := s.use(s.life)
	if err != nil {
		return err
	}
	defer release()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	_, err = etcd.Compact(ctx, revision, clientv3.WithCompactPhysical())
	if errors.Is(err, rpctypes.ErrCompacted) {
		return nil
	}
	return err
}

// defragment gives the embedded member's free pages back, and lifts the alarm of a member that was full.
// An external cluster's owner does that, since it stalls a member.
func (s *Store) defragment() error {
	if s.member == nil {
		return nil
	}
	server, quota := s.member.Server, s.member.Config().QuotaBackendBytes
	size, used := server.Backend().Size(), server.Backend().SizeInUse()
	if free := size - used; free > quota/64 && (free > used || size > quota/10*8) {
		if err := server.Defragment(); err != nil {
			return err
		}
	}
	for _, alarm := range server.Alarms() {
		if alarm.Alarm == etcdserverpb.AlarmType_NOSPACE && server.Backend().Size() < quota/10*9 {
			_, err := s.client.AlarmDisarm(s.life, &clientv3.AlarmMember{MemberID: alarm.MemberID, Alarm: alarm.Alarm})
			return err
		}
	}
	return nil
}
