package store

import (
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// noCompaction is a reason not to compact etcd, which holds until its owner changes something.
type noCompaction string

func (n noCompaction) Error() string { return string(n) }

const (
	errShared   noCompaction = "it has keys outside " + rootPrefix + ", whose history would be lost too"
	errConfined noCompaction = "this user may not read outside " + rootPrefix + ", so others may have keys there"
	errNotRoot  noCompaction = "it lets only a user with the role root do that"
)

// compact drops the history before a revision. etcd does that for all keys, so it is done only if all are the store's.
func (s *Store) compact(revision int64) error {
	if err := s.checkAlone(); err != nil {
		return err
	}
	etcd, ctx, release, err := s.use(s.life)
	if err != nil {
		return err
	}
	defer release()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	_, err = etcd.Compact(ctx, revision, clientv3.WithCompactPhysical())
	switch {
	case errors.Is(err, rpctypes.ErrCompacted):
		return nil
	case errors.Is(err, rpctypes.ErrPermissionDenied):
		return errNotRoot
	}
	return err
}

// checkAlone returns nil only if etcd is seen to have no key but the store's.
func (s *Store) checkAlone() error {
	const first, last = "\x00", "\x00" // As the end of a range, this means that it has none.
	for _, outside := range [][2]string{{first, rootPrefix}, {clientv3.GetPrefixRangeEnd(rootPrefix), last}} {
		resp, err := s.get(s.life, outside[0], clientv3.WithRange(outside[1]), clientv3.WithCountOnly())
		switch {
		case errors.Is(err, rpctypes.ErrPermissionDenied):
			return errConfined
		case err != nil:
			return err
		case resp.Count > 0:
			return errShared
		}
	}
	return nil
}
