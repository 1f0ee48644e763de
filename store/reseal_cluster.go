package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

const defragmentTimeout = 10 * time.Minute

// stride is how many bytes a change of the key writes to an external cluster between two compactions.
func stride(quota int64) int64 { return max(min(quota/64, 64<<20), groupBytes) }

// margin is how much etcd's file may grow in one stride, which rewrites the neighbours of what it changes too.
func margin(quota int64) int64 { return 5 * stride(quota) }

// overtaken says whether another server has changed the mark, or has compacted what was being read.
func overtaken(err error) bool {
	return errors.Is(err, errOtherRestore) || errors.Is(err, errMarkMoved) || errors.Is(err, rpctypes.ErrCompacted)
}

// checkRoom refuses a change that could run out of room halfway.
func (r *resealer) checkRoom(ctx context.Context) error {
	s := r.store
	if s.checkAlarm(ctx); s.Full() != nil {
		return s.Full()
	}
	if s.member != nil {
		return s.member.checkRoomForCopy()
	}
	refusal, err := r.compact()
	if err != nil {
		return err
	}
	usage, err := s.Usage(ctx)
	if err != nil {
		return err
	}
	_, largest, err := r.listBlobs(ctx)
	if err != nil {
		return err
	}
	// A blob is there twice for a while, and etcd's pages are not full.
	need, remedy := 2*largest+margin(usage.Quota), "delete large configs"
	if refusal != "" {
		need, remedy = need+usage.Used/4*5, "let this server compact it, which it cannot as "+refusal.Error()
	}
	if usage.Quota-usage.Used < need {
		return fmt.Errorf("that needs %d MiB of etcd's quota, of which %d MiB are free; raise its --quota-backend-bytes, or %s",
			need>>20+1, max(usage.Quota-usage.Used, 0)>>20, remedy)
	}
	return nil
}

// compact drops all of etcd's history, or says why that is for its owner to do.
func (r *resealer) compact() (refusal noCompaction, err error) {
	resp, err := r.store.get(r.store.life, formatKey)
	if err != nil {
		return "", err
	}
	err = r.store.compact(resp.Header.Revision)
	if refusal, lasting := errors.AsType[noCompaction](err); lasting {
		return refusal, nil
	}
	return "", err
}

// makeRoom compacts etcd. That leaves gaps which are too small to be used again, so members whose files come near the quota
// are defragmented too. It stalls no one: an etcd that may be compacted has no other users, and the servers have stopped.
func (r *resealer) makeRoom(ctx context.Context, quota int64) error {
	if refusal, err := r.compact(); refusal != "" || err != nil {
		return err
	}
	status, err := r.store.status(ctx)
	if err != nil || quota-status.DbSize > margin(quota) {
		return err
	}
	for _, endpoint := range r.cfg.Endpoints {
		if err := r.defragment(ctx, endpoint); err != nil { // It may be down, which etcd outlasts.
			r.store.log.Warn("cannot defragment etcd", "member", endpoint, "error", err)
		}
	}
	// A lone member that took long has been given up until its next answer.
	for waited := time.Duration(0); r.store.Reachable() != nil && waited < requestTimeout; waited += probeEvery {
		pause(ctx, probeEvery)
	}
	return nil
}

func (r *resealer) defragment(ctx context.Context, endpoint string) error {
	client, err := dialMember(ctx, r.cfg, endpoint)
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }() // It reports only its own cancellation.
	ctx, cancel := context.WithTimeout(ctx, defragmentTimeout)
	defer cancel()
	_, err = etcdserverpb.NewMaintenanceClient(client.ActiveConnection()).Defragment(ctx, &etcdserverpb.DefragmentRequest{})
	return err
}

// inPlace converts the values in an external cluster. It compacts as it goes, so that it needs little room.
func (r *resealer) inPlace(ctx context.Context, finished mark) error {
	usage, err := r.store.Usage(ctx)
	if err != nil {
		return err
	}
	written := stride(usage.Quota) // A run that was cut short may have left that much history.
	err = r.convertAll(ctx, &batch{target: r.store, before: func(size int) error {
		if written += int64(size); written > stride(usage.Quota) {
			if err := r.makeRoom(ctx, usage.Quota); err != nil {
				return err
			}
			written = int64(size)
		}
		return r.step()
	}})
	if err != nil {
		return err
	}
	if err := r.step(); err != nil {
		return err
	}
	refusal, err := r.compact()
	if err != nil {
		return err
	}
	if err := r.replaceMark(ctx, r.store, finished); err != nil {
		return err
	}
	if refusal != "" {
		r.store.log.Warn("etcd's history still has what the old key opens; run `etcdctl compact --physical REVISION` with its latest revision",
			"reason", refusal)
	}
	r.store.log.Warn("etcd's files still have what the old key opens; see \"Replace the seal key\" in the manual")
	return nil
}
