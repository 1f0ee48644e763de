package store

import (
	"errors"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

func isCompacted(t *testing.T, root *clientv3.Client, revision int64) bool {
	_, err := root.Get(t.Context(), formatKey, clientv3.WithRev(revision))
	if !errors.Is(err, rpctypes.ErrCompacted) {
		must(t, err)
	}
	return err != nil
}

func TestAnEtcdIsCompactedOnlyWhileItHasNoOtherKeys(t *testing.T) {
	t.Parallel()
	cfg, root := external{}.start(t)
	cfg.Username, cfg.CompactEvery = "root", 20*time.Millisecond
	log, spy := logOf(&cfg), spyOn(t, &cfg)
	s := openWith(t, cfg)
	for i, other := range []string{"\x00", "/a", "/lockstep", "/lockstep0", "/registry/pods", "\xff\xff"} {
		first, err := root.Put(t.Context(), other, "first")
		must(t, err)
		_, err = root.Put(t.Context(), other, "second")
		must(t, err)
		put(t, s, "ours", "")
		reads := spy.callsOf("Range")
		eventually(t, "some rounds of upkeep have passed", func() bool { return spy.callsOf("Range") > reads+20 })
		if said := log.count("keys outside /lockstep/"); said != i+1 || isCompacted(t, root, first.Header.Revision) {
			t.Fatalf("the history of %q is lost, or there are %d warnings, not %d", other, said, i+1)
		}
		gone, err := root.Delete(t.Context(), other)
		must(t, err)
		eventually(t, "etcd is compacted", func() bool { return isCompacted(t, root, gone.Header.Revision-1) })
	}
}

func TestAUserWhoCannotCompactIsToldAtTheStart(t *testing.T) {
	t.Parallel()
	cfg, root := external{}.start(t)
	cfg.CompactEvery = time.Hour
	log := logOf(&cfg)
	s := openWith(t, cfg)
	log.await(t, "may not read outside /lockstep/")
	log.await(t, "--auto-compaction-retention")
	old := put(t, s, "key", "")
	is(t, s.compact(put(t, s, "key", "")), errConfined)
	if isCompacted(t, root, old) {
		t.Fatal("an etcd whose other keys cannot be seen was compacted")
	}

	cfg.Username = "reader"
	log = logOf(&cfg)
	s = openWith(t, cfg)
	if *etcdFlag != "3.4" {
		log.await(t, "only a user with the role root")
		return
	}
	// That version lets any user compact.
	must(t, s.compact(put(t, s, "key", "")))
	if !isCompacted(t, root, old) || log.count("does not compact") > 0 {
		t.Error("etcd was not compacted, or the log says so")
	}
}
