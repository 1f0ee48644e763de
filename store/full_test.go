package store

import (
	"bytes"
	"errors"
	"fmt"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/lockstep-fleet/lockstep/internal/long"
)

const smallQuota = 8 << 20

func quotaOf(t *testing.T, cfg Config) int64 {
	t.Helper()
	usage, err := openWith(t, cfg).Usage(t.Context())
	if must(t, err); usage.Revision == 0 {
		t.Errorf("got %+v", usage)
	}
	return usage.Quota
}

func TestTheQuotaIsEtcdsOwnOrTheGivenOneAndNeverAGuess(t *testing.T) {
	t.Parallel()
	cfg, _ := external{quota: smallQuota, tls: true}.start(t)
	const lower, higher = smallQuota / 2, smallQuota * 2
	for given, want := range map[int64]int64{0: smallQuota, higher: smallQuota, lower: lower} {
		cfg.Quota = given
		if got := quotaOf(t, cfg); got != want {
			t.Errorf("given %d, the quota is %d, want %d", given, got, want)
		}
	}

	// The spy serves no metrics page, which is the only place where 3.4 has its quota.
	cfg, _ = external{quota: smallQuota}.start(t)
	log, spy := logOf(&cfg), spyOn(t, &cfg)
	if *etcdFlag != "3.4" {
		spy.refuse("Status")
	}
	if got := quotaOf(t, cfg); got != UnknownQuota || (Usage{Used: 1 << 40, Quota: got}).Over(1) {
		t.Errorf("an etcd that tells no quota has one of %d", got)
	}
	log.await(t, "--etcd-quota")
	cfg.Quota = smallQuota
	if got := quotaOf(t, cfg); got != smallQuota {
		t.Errorf("the given quota became %d", got)
	}
}

// fill writes keys until etcd is full, as a server does: with a touch in each transaction.
func fill(t *testing.T, s *Store) {
	var err error
	for i := 0; err == nil; i++ {
		item := Item{Key: fmt.Sprint("filler/", i), Value: noise(256 << 10)}
		_, err = s.Commit(t.Context(), Txn{Put: []Item{item}, Touch: []string{"clock"}})
	}
	is(t, err, ErrFull)
}

func TestAFullStoreSaysSoAndCanBeReadAndBackedUpAlsoAfterARestart(t *testing.T) {
	t.Parallel()
	cfg, ctx, data := newConfig(t, smallQuota), t.Context(), noise(3*chunkSize)
	log := logOf(&cfg)
	s, err := Open(ctx, cfg)
	must(t, err)
	must(t, s.PutBlobs(ctx, map[string][]byte{digestOf(data): data}))
	lease, err := s.NewLease(ctx, "alive", time.Minute)
	must(t, err)
	must(t, s.Full())
	fill(t, s)
	is(t, s.Full(), ErrFull)
	// Later releases of 3.4 do not count the writes of a nested transaction, and so let this one through.
	if _, err = lease.Lock(ctx, "lock"); err != nil || *etcdFlag != "3.4" {
		is(t, err, ErrFull)
	}
	isAlive(t, lease)
	s.Close()
	if said := log.count("etcd is full"); said != 1 {
		t.Errorf("the log says it %d times", said)
	}

	s = openWith(t, cfg)
	is(t, s.Full(), ErrFull)
	_, err = s.NewLease(ctx, "alive", time.Minute)
	is(t, err, ErrFull)
	var backup bytes.Buffer
	must(t, s.WriteBackup(ctx, &backup, ""))
	roomy := newConfig(t, 0)
	roomy.SealKeyFile = cfg.SealKeyFile
	b, err := openBytes(t, backup.Bytes(), roomy)
	must(t, err)
	_, err = b.Restore(ctx, roomy, func(*Store) error { return nil })
	must(t, err)
	for _, s := range []*Store{s, openWith(t, roomy)} {
		got, err := s.Blob(ctx, digestOf(data))
		if must(t, err); !bytes.Equal(got, data) {
			t.Error("the blob differs")
		}
	}
}

// A full etcd 3.4.16 refuses even a transaction that only reads.
func TestABackupNeedsNoTransaction(t *testing.T) {
	t.Parallel()
	cfg, _ := external{}.start(t)
	spy := spyOn(t, &cfg)
	s, data := openWith(t, cfg), noise(2*chunkSize)
	must(t, s.PutBlobs(t.Context(), map[string][]byte{digestOf(data): data}))
	spy.refuse("Txn")
	var backup bytes.Buffer
	if must(t, s.WriteBackup(t.Context(), &backup, "")); backup.Len() < len(data) {
		t.Errorf("the backup has %d bytes", backup.Len())
	}
}

func TestEveryServerLearnsThatAClusterIsFullAndThatItWasFreed(t *testing.T) {
	long.Test(t)
	t.Parallel()
	cfg, root := external{quota: smallQuota}.start(t)
	writer, idle := openWith(t, cfg), openWith(t, cfg)
	fill(t, writer)
	eventually(t, "the other server knows", func() bool { return errors.Is(idle.Full(), ErrFull) })

	gone, err := root.Delete(t.Context(), keyPrefix+"filler/", clientv3.WithPrefix())
	must(t, err)
	dropHistory(t, writer, gone.Header.Revision)
	_, err = root.Defragment(t.Context(), cfg.Endpoints[0])
	must(t, err)
	_, err = root.AlarmDisarm(t.Context(), &clientv3.AlarmMember{})
	must(t, err)
	eventually(t, "both know", func() bool { return writer.Full() == nil && idle.Full() == nil })
	put(t, idle, "again", "")
}

func TestAFullEmbeddedMemberTakesWritesOnceItsQuotaIsRaised(t *testing.T) {
	t.Parallel()
	cfg := configIn(t.TempDir())
	cfg.Quota = smallQuota
	s, err := Open(t.Context(), cfg)
	must(t, err)
	fill(t, s)
	says(t, s.Full(), "--etcd-quota above the present 8 MiB")
	s.Close()
	cfg.Quota *= 8 // etcd weighs its file only now and then, so quick writes take that well past a small quota.
	put(t, openWith(t, cfg), "again", "")
}
