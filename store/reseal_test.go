package store

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/lockstep-fleet/lockstep/internal/long"
)

var errKilled = errors.New("killed")

// sample is what a store was filled with before its key was replaced.
type sample struct {
	records int
	blobs   map[string][]byte
	// sealed has the start of some values as they were stored.
	sealed [][]byte
}

func fillSample(t *testing.T, cfg Config, records int, blobSizes ...int) sample {
	s, err := Open(t.Context(), cfg)
	must(t, err)
	defer s.Close()
	m, txn := sample{records: records, blobs: map[string][]byte{}}, Txn{}
	for i := range records {
		key := fmt.Sprint("record/", i)
		if txn.Put = append(txn.Put, Item{Key: key, Value: s.Seal(key, []byte(key))}); len(txn.Put) == MaxOps || i == records-1 {
			_, err := s.Commit(t.Context(), txn)
			must(t, err)
			txn = Txn{}
		}
	}
	for _, size := range blobSizes {
		data := noise(size)
		m.blobs[digestOf(data)] = data
	}
	must(t, s.PutBlobs(t.Context(), m.blobs))
	half := newPending(nil)
	half.add(clientv3.OpPut(chunkKey("half", 1), string(s.Seal(chunkKey("half", 1), []byte("of a blob")))))
	_, err = s.commit(t.Context(), half)
	must(t, err)
	put(t, s, "plain", "as it is")
	_, err = s.scan(t.Context(), rootPrefix, 0, func(kv *mvccpb.KeyValue) {
		if _, err := s.Unseal(strings.TrimPrefix(string(kv.Key), keyPrefix), kv.Value); err == nil && len(m.sealed) < 12 {
			m.sealed = append(m.sealed, bytes.Clone(kv.Value[:24]))
		}
	})
	must(t, err)
	return m
}

func newResealing(t *testing.T) Resealing {
	path := filepath.Join(t.TempDir(), "new.key")
	must(t, createKeyFile(path))
	return Resealing{NewKeyFile: path, Leases: "servers/", Convert: func(item Item, from, to Sealer) ([]byte, error) {
		if value, err := from.Unseal(item.Key, item.Value); err == nil {
			return to.Seal(item.Key, value), nil
		}
		return item.Value, nil
	}}
}

func withKey(cfg Config, path string) Config {
	cfg.SealKeyFile = path
	return cfg
}

// killedAt ends a change before one of its steps, counted from 0.
func killedAt(change Resealing, step int) Resealing {
	change.interrupt = func() error {
		if step--; step < 0 {
			return errKilled
		}
		return nil
	}
	return change
}

// checkResealed checks that all of the sample opens with the new key, and nothing with the old one.
func (m sample) checkResealed(t *testing.T, old Config, change Resealing) {
	t.Helper()
	s, err := Open(t.Context(), withKey(old, change.NewKeyFile))
	must(t, err)
	defer s.Close()
	items, err := s.List(t.Context(), "record/")
	if must(t, err); len(items) != m.records {
		t.Fatalf("%d of %d records are left", len(items), m.records)
	}
	for _, item := range items {
		if value, err := s.Unseal(item.Key, item.Value); err != nil || string(value) != item.Key {
			t.Fatalf("%s is %q: %v", item.Key, value, err)
		}
	}
	if item, err := s.Get(t.Context(), "plain"); err != nil || string(item.Value) != "as it is" {
		t.Fatalf("a value with no seal is %q: %v", item.Value, err)
	}
	for digest := range m.blobs {
		_, err := s.Blob(t.Context(), digest) // It checks the digest.
		must(t, err)
	}
	oldKey, err := loadSealer(old.SealKeyFile)
	must(t, err)
	_, err = s.scan(t.Context(), rootPrefix, 0, func(kv *mvccpb.KeyValue) {
		if _, err := oldKey.Unseal(strings.TrimPrefix(string(kv.Key), keyPrefix), kv.Value); err == nil {
			t.Errorf("%s opens with the old key", kv.Key)
		}
	})
	must(t, err)
	if old.Dir != "" {
		m.checkNoFileHasIt(t, old.Dir)
	} else if old.Username == "root" {
		// The history has the last write of a value, and the mark after that, but nothing from before.
		_, err = s.get(t.Context(), formatKey, clientv3.WithRev(s.formatVersion.Load()-2))
		is(t, err, rpctypes.ErrCompacted)
	}
}

func (m sample) checkNoFileHasIt(t *testing.T, dir string) {
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		data, err := io.ReadAll(io.LimitReader(file, 8<<20)) // The rest of a log is zeros.
		for _, sealed := range m.sealed {
			if bytes.Contains(data, sealed) {
				return fmt.Errorf("%s has a value that the old key opens", path)
			}
		}
		return err
	}))
}

func rootsConfig(t *testing.T, quota int64) (Config, *clientv3.Client) {
	cfg, root := external{quota: quota}.start(t)
	cfg.Username = "root"
	return cfg, root
}

// interruptAndFinish says whether the change got as far as that step.
func interruptAndFinish(t *testing.T, cfg Config, step int) (reached bool) {
	m, change := fillSample(t, cfg, MaxOps+4, 0, 10, 4*chunkSize+1), newResealing(t)
	_, err := Reseal(t.Context(), cfg, killedAt(change, step))
	if err != nil {
		is(t, err, errKilled)
		// With the old key alone, the store opens only if nothing has happened to it.
		s, err := Open(t.Context(), cfg)
		if step == 0 {
			must(t, err)
			s.Close()
		} else {
			is(t, err, ErrResealed)
			says(t, err, "--new-seal-key")
		}
		_, err = Reseal(t.Context(), cfg, change)
		must(t, err)
	}
	m.checkResealed(t, cfg, change)
	return err != nil
}

func TestAChangeOfTheKeyCanBeKilledAtEveryWrite(t *testing.T) {
	long.Test(t)
	t.Parallel()
	t.Run("external", func(t *testing.T) {
		t.Parallel()
		cfg, root := rootsConfig(t, 0)
		step := 0
		for ; interruptAndFinish(t, cfg, step); step++ {
			_, err := root.Delete(t.Context(), rootPrefix, clientv3.WithPrefix())
			must(t, err)
		}
		if step < 7 {
			t.Errorf("the change had only %d steps", step)
		}
	})
	// Each start of a member waits for an election, so these run side by side.
	t.Run("embedded", func(t *testing.T) {
		t.Parallel()
		const steps = 10
		var cases sync.WaitGroup
		for step := range steps + 1 {
			cases.Go(func() {
				t.Run(fmt.Sprint(step), func(t *testing.T) {
					if reached := interruptAndFinish(t, configIn(t.TempDir()), step); reached != (step < steps) {
						t.Errorf("the change does not have %d steps", steps)
					}
				})
			})
		}
		cases.Wait()
	})
}

func TestAChangeOfTheKeyStopsOthersAndRefusesWrongKeys(t *testing.T) {
	t.Parallel()
	cfg, _ := external{}.start(t)
	ctx, log := t.Context(), logOf(&cfg)
	m, change, other := fillSample(t, cfg, 3*MaxOps, 10, 6*chunkSize), newResealing(t), newResealing(t)
	running := openWith(t, cfg)
	lease, err := running.NewLease(ctx, "servers/a", 3*time.Second)
	must(t, err)
	refused := func(oldKey, newKey, why string) {
		t.Helper()
		wrong := change
		wrong.NewKeyFile = newKey
		_, err := Reseal(ctx, withKey(cfg, oldKey), wrong)
		says(t, err, why)
	}
	refused(cfg.SealKeyFile, cfg.SealKeyFile, "is the key that the store has")
	refused(cfg.SealKeyFile, change.NewKeyFile+".missing", "openssl rand")
	refused(other.NewKeyFile, change.NewKeyFile, "is not the key that sealed")
	put(t, running, "still", "writing")

	_, err = Reseal(ctx, cfg, killedAt(change, 3))
	is(t, err, errKilled)
	stopped := func() {
		t.Helper()
		_, err := running.Commit(ctx, Txn{Put: []Item{{Key: "late", Value: running.Seal("late", nil)}}})
		is(t, err, ErrResealed)
		is(t, running.Upgrade(ctx, "servers/"), ErrResealed)
		is(t, running.WriteBackup(ctx, io.Discard, ""), ErrResealed)
	}
	stopped()
	<-lease.Done()
	_, err = Open(ctx, withKey(cfg, change.NewKeyFile))
	says(t, err, "the old key as --seal-key")
	refused(cfg.SealKeyFile, other.NewKeyFile, "the same key as before")
	refused(change.NewKeyFile, change.NewKeyFile, "is not the key that is being replaced")

	var servers sync.WaitGroup
	for range 3 {
		servers.Go(func() {
			if _, err := Reseal(ctx, cfg, change); err != nil {
				t.Error(err)
			}
		})
	}
	servers.Wait()
	m.checkResealed(t, cfg, change)
	stopped()
	log.await(t, "etcdctl compact") // This user may not.
	refused(change.NewKeyFile, cfg.SealKeyFile, "has had before")
	if changed, err := Reseal(ctx, cfg, change); changed || err != nil {
		t.Errorf("the same change once more: %v, %v", changed, err)
	}
}

func TestAChangeOfTheKeyWorksInAFairlyFullStoreOrIsRefused(t *testing.T) {
	long.Test(t)
	t.Parallel()
	const quota = 40 << 20
	var sizes []int
	for i := range 31 {
		sizes = append(sizes, 1<<20-i)
	}
	cfg, _ := rootsConfig(t, quota)
	m, change := fillSample(t, cfg, 1, sizes...), newResealing(t)
	confined := cfg
	confined.Username = "lockstep"
	_, err := Reseal(t.Context(), confined, change)
	says(t, err, "let this server compact it")
	s, err := Open(t.Context(), cfg)
	must(t, err)
	s.Close()
	_, err = Reseal(t.Context(), cfg, change)
	must(t, err)
	m.checkResealed(t, cfg, change)
}
