package store

import (
	"context"
	"errors"
	"fmt"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// Reachable says why no member of an external cluster serves, if none has for some seconds. Until one does, every
// request fails at once. It asks no one, and for an embedded member it is always nil.
func (s *Store) Reachable() error {
	if s.cluster == nil {
		return nil
	}
	_, err := s.cluster.chosen()
	return err
}

// use returns a client, and a context that also ends when the store stops waiting for that client's member.
func (s *Store) use(ctx context.Context) (_ *clientv3.Client, _ context.Context, release func(), _ error) {
	if s.cluster == nil {
		ctx, cancel := context.WithCancel(ctx)
		return s.member.client, ctx, cancel, nil
	}
	chosen, err := s.cluster.chosen()
	if err != nil {
		return nil, nil, nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(chosen.life, func() { cancel(context.Cause(chosen.life)) })
	return chosen.client, ctx, func() { stop(); cancel(nil) }, nil
}

// watch follows keys over a stream of its own, until stop is called. etcd judges each new watch by the token that its
// stream began with, so a stream that watches share would refuse them all once that token has expired.
func (s *Store) watch(ctx context.Context, etcd *clientv3.Client, key string, opts ...clientv3.OpOption) (
	_ clientv3.WatchChan, stop func(),
) {
	ctx, cancel := context.WithCancel(ctx)
	if s.member != nil {
		return etcd.Watch(ctx, key, opts...), cancel
	}
	watcher := clientv3.NewWatcher(etcd)
	return watcher.Watch(ctx, key, opts...), func() {
		cancel()
		_ = watcher.Close() // It reports only how the watch ended.
	}
}

// response is what etcd answers.
type response interface {
	*clientv3.GetResponse | *clientv3.TxnResponse | *clientv3.StatusResponse | *clientv3.AlarmResponse |
		*clientv3.LeaseGrantResponse | *clientv3.LeaseRevokeResponse
}

// request makes one call, once, in bounded time.
func request[R response](ctx context.Context, s *Store, call func(context.Context, *clientv3.Client) (R, error)) (R, error) {
	etcd, bound, release, err := s.use(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	bound, cancel := context.WithTimeoutCause(bound, requestTimeout, errTimeout)
	defer cancel()
	resp, err := call(bound, etcd)
	if errors.Is(err, rpctypes.ErrNoSpace) {
		s.noteFull(true)
		return nil, s.errFull()
	}
	if err != nil && ctx.Err() == nil && bound.Err() != nil {
		err = context.Cause(bound)
	}
	return resp, err
}

var errTimeout = fmt.Errorf("no answer in %s", requestTimeout)

// repeat is request for a call that is harmless to make twice, and so can follow the store to another member.
func repeat[R response](ctx context.Context, s *Store, call func(context.Context, *clientv3.Client) (R, error)) (R, error) {
	for {
		if resp, err := request(ctx, s, call); !errors.Is(err, errMoved) {
			return resp, err
		}
	}
}
