package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// alarmEvery is how often etcd is asked whether it is full.
const alarmEvery = 2 * time.Second

// ErrFull means that etcd has reached its quota. It then serves reads, and gives out no lease.
var ErrFull = errors.New("etcd is full")

// Full returns ErrFull, with what to do, while etcd is known to be full. It asks no one.
func (s *Store) Full() error {
	if !s.full.Load() {
		return nil
	}
	return s.errFull()
}

func (s *Store) errFull() error {
	remedy := "compact it, run `etcdctl defrag --cluster` and `etcdctl alarm disarm`, " +
		"and if it is still full, raise its --quota-backend-bytes"
	if s.member != nil {
		remedy = fmt.Sprintf("if that lasts over a minute, start the server with an --etcd-quota "+
			"above the present %d MiB", s.member.quota>>20)
	}
	return fmt.Errorf("%w, so only reads and backups work; %s (see \"Free a full store\" in the manual)",
		ErrFull, remedy)
}

// noteFull logs each change once.
func (s *Store) noteFull(full bool) {
	switch {
	case s.full.Swap(full) == full:
	case full:
		s.log.Error(s.errFull().Error())
	default:
		s.log.Info("etcd is no longer full")
	}
}

// alarmLoop finds out that etcd is full although this server writes nothing, and that it has been freed.
func (s *Store) alarmLoop() {
	for pause(s.life, alarmEvery) {
		s.checkAlarm(s.life)
	}
}

// checkAlarm leaves what is known as it is if etcd does not answer.
func (s *Store) checkAlarm(ctx context.Context) {
	if s.member != nil {
		s.noteFull(!s.member.liftAlarm(ctx))
		return
	}
	// Listing the alarms is a write to etcd's log. So they are listed only if the status tells of some trouble or,
	// where the status is for root alone, if a write has been refused.
	status, err := s.status(ctx)
	switch {
	case err == nil && len(status.Errors) == 0:
		s.noteFull(false)
	case err == nil, errors.Is(err, rpctypes.ErrPermissionDenied) && s.full.Load():
		resp, err := repeat(ctx, s, func(ctx context.Context, etcd *clientv3.Client) (*clientv3.AlarmResponse, error) {
			return etcd.AlarmList(ctx)
		})
		if err == nil {
			s.noteFull(slices.ContainsFunc(resp.Alarms, noSpace))
		}
	}
}

func noSpace(alarm *etcdserverpb.AlarmMember) bool {
	return alarm.GetAlarm() == etcdserverpb.AlarmType_NOSPACE
}

// liftAlarm lets a member that was full take writes again if it has room now, and says whether it takes them.
func (m *embedded) liftAlarm(ctx context.Context) bool {
	alarms := m.etcd.Server.Alarms()
	i := slices.IndexFunc(alarms, noSpace)
	if i < 0 {
		return true
	}
	if m.etcd.Server.Backend().Size() >= m.quota/10*9 {
		return false
	}
	_, err := m.client.AlarmDisarm(ctx, &clientv3.AlarmMember{MemberID: alarms[i].MemberID, Alarm: alarms[i].Alarm})
	return err == nil
}
