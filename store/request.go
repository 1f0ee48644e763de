package store

import (
	"context"
	"errors"
	"fmt"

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
		return s.client, ctx, cancel, nil
	}
	chosen, err := s.cluster.chosen()
	if err != nil {
		return nil, nil, nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(chosen.life, func() { cancel(context.Cause(chosen.life)) })
	return chosen.client, ctx, func() { stop(); cancel(nil) }, nil
}

// response is what etcd answers.
type response interface {
	*clientv3.GetResponse | *clientv3.TxnResponse | *clientv3.StatusResponse |
		*clientv3.LeaseGrantResponse | *clientv3.LeaseKeepAliveResponse | *clientv3.LeaseRevokeResponse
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
