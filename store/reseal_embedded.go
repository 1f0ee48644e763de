package store

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/server/v3/storage/datadir"

	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// An embedded member is sealed anew by copying it, since its log would keep the old values through any compaction.
const (
	// copyDir holds the copy while it is being made.
	copyDir = "copy"
	// finishedCopy is the copy's member once it is whole. From then on it is the store.
	finishedCopy = "member.new"
)

func (m *embedded) checkRoomForCopy() error {
	// The copy has all values in its database, and for a while in its log too.
	need := 2*m.etcd.Server.Backend().SizeInUse() + roomToStart
	if free := freeBytes(m.dir); free < need {
		return fmt.Errorf("that takes a copy of the store, for which %s needs %d MiB free, and has %d MiB; make room there",
			m.dir, need>>20, free>>20)
	}
	return nil
}

// intoCopy fills a new member.
func (r *resealer) intoCopy(ctx context.Context, finished mark) error {
	cfg := r.cfg
	cfg.Dir, cfg.Quota = filepath.Join(cfg.Dir, copyDir), 2*r.store.member.quota // Its pages may be less full.
	target := newStore(cfg)
	if err := target.connect(ctx, cfg); err != nil {
		return err
	}
	defer target.disconnect()
	if err := r.replaceMark(ctx, target, finished); err != nil {
		return err
	}
	return r.convertAll(ctx, &batch{target: target, before: func(int) error { return r.step() }})
}

// adoptCopy declares the copy whole, and puts it in the member's place. Both have been closed.
func adoptCopy(dir string, step func() error) error {
	if err := step(); err != nil {
		return err
	}
	if err := rename(datadir.ToMemberDir(filepath.Join(dir, copyDir)), filepath.Join(dir, finishedCopy)); err != nil {
		return err
	}
	return settleCopy(dir, step)
}

// settleCopy comes before each start of a member. It puts a whole copy in its place, and deletes one that is not whole.
func settleCopy(dir string, step func() error) error {
	member, whole := datadir.ToMemberDir(dir), filepath.Join(dir, finishedCopy)
	var steps []func() error
	if _, err := os.Stat(filepath.Join(dir, copyDir)); err == nil {
		steps = append(steps, func() error { return os.RemoveAll(filepath.Join(dir, copyDir)) })
	}
	if _, err := os.Stat(whole); err == nil {
		steps = append(steps, func() error { return os.RemoveAll(member) }, func() error { return rename(whole, member) })
	}
	for _, do := range steps {
		if err := step(); err != nil {
			return err
		}
		if err := do(); err != nil {
			return fmt.Errorf("finishing a change of the seal key: %w", err)
		}
	}
	return nil
}

func rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return disk.SyncDir(filepath.Dir(to))
}
