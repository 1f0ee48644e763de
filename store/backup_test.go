package store

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// backupOf returns a store's backup, and a config for a new store with the same key.
func backupOf(t *testing.T, fill func(*Store)) ([]byte, Config) {
	from := newConfig(t, 0)
	s := openWith(t, from)
	fill(s)
	var backup bytes.Buffer
	must(t, s.WriteBackup(t.Context(), &backup, "label"))
	to := newConfig(t, 0)
	to.SealKeyFile = from.SealKeyFile
	return backup.Bytes(), to
}

func openBytes(t *testing.T, backup []byte, cfg Config) (*Backup, error) {
	path := filepath.Join(filepath.Dir(cfg.SealKeyFile), "backup")
	must(t, os.WriteFile(path, backup, 0o600))
	b, err := OpenBackup(path, cfg)
	if err == nil {
		t.Cleanup(b.Close)
	}
	return b, err
}

func says(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, want an error with %q", err, want)
	}
}

func TestABackupHasEveryKeyAndBlobButNoLease(t *testing.T) {
	ctx, large := t.Context(), noise(40*chunkSize+1)
	backup, cfg := backupOf(t, func(s *Store) {
		for i := range 3 * MaxOps {
			put(t, s, fmt.Sprintf("key/%03d", i), fmt.Sprint("plain value ", i))
		}
		must(t, s.PutBlobs(ctx, map[string][]byte{digestOf(large): large, digestOf(nil): nil}))
		lease, err := s.NewLease(ctx, "key/leased", time.Minute)
		must(t, err)
		t.Cleanup(lease.Close)
	})
	if bytes.Contains(backup, []byte("plain value")) {
		t.Fatal("the backup is not sealed")
	}
	b, err := openBytes(t, backup, cfg)
	must(t, err)

	// One that is cut short serves no one, and leaves nothing to the next.
	_, err = b.Restore(ctx, cfg, func(s *Store) error { put(t, s, "key/leftover", ""); return errClosed })
	is(t, err, errClosed)
	_, err = Open(ctx, cfg)
	says(t, err, "has not finished")
	for _, want := range []bool{true, false} {
		restored, err := b.Restore(ctx, cfg, func(*Store) error { return nil })
		if must(t, err); restored != want {
			t.Fatalf("restored: got %t, want %t", restored, want)
		}
	}

	s, err := Open(ctx, cfg)
	must(t, err)
	items, err := s.List(ctx, "key/")
	if must(t, err); len(items) != 3*MaxOps || string(items[7].Value) != "plain value 7" || b.Label != "label" {
		t.Fatalf("got %d keys, the eighth with %q, and the label %q", len(items), items[7].Value, b.Label)
	}
	for _, want := range [][]byte{large, nil} {
		got, err := s.Blob(ctx, digestOf(want))
		if must(t, err); !bytes.Equal(got, want) {
			t.Fatal("a blob differs")
		}
	}
	var second bytes.Buffer
	must(t, s.WriteBackup(ctx, &second, ""))
	s.Close()
	b, err = openBytes(t, second.Bytes(), cfg)
	must(t, err)
	_, err = b.Restore(ctx, cfg, func(*Store) error { return nil })
	is(t, err, ErrNotEmpty)
}

func TestADamagedBackupOrAnotherKeyIsRefused(t *testing.T) {
	backup, cfg := backupOf(t, func(s *Store) { put(t, s, "key", "value") })
	body := len(backup) - sha256.Size
	resummed := func(body []byte) []byte {
		sum := sha256.Sum256(body)
		return append(bytes.Clone(body), sum[:]...)
	}
	for i := range backup {
		_, err := openBytes(t, backup[:i], cfg)
		says(t, err, "cut short or damaged")
		flipped := bytes.Clone(backup)
		flipped[i] ^= 1
		for _, changed := range [][]byte{flipped, resummed(flipped[:body]), resummed(backup[:min(i, body)])} {
			if _, err := openBytes(t, changed, cfg); err == nil && !bytes.Equal(changed, backup) {
				t.Fatalf("a change at byte %d was taken", i)
			}
		}
	}
	_, err := openBytes(t, []byte("kind: MachineConfig\n"), cfg)
	says(t, err, "is not a backup")
	for _, field := range []string{`"format":`, `"container":`} {
		_, err = openBytes(t, bytes.Replace(backup, []byte(field+"1"), []byte(field+"2"), 1), cfg)
		says(t, err, "a later release")
	}
	cfg.SealKeyFile = filepath.Join(t.TempDir(), "other.key")
	_, err = openBytes(t, backup, cfg)
	is(t, err, os.ErrNotExist)
	must(t, createKeyFile(cfg.SealKeyFile))
	_, err = openBytes(t, backup, cfg)
	says(t, err, "was not sealed with the key in")
	if _, err := os.Stat(cfg.Dir); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("the store's folder: %v", err)
	}
}

// slowWriter does something once the backup has been listed.
type slowWriter struct {
	bytes.Buffer
	meanwhile func()
}

func (w *slowWriter) Write(data []byte) (int, error) {
	if w.Len() == 0 {
		w.meanwhile()
	}
	return w.Buffer.Write(data)
}

func TestASlowBackupOutlastsCompactionButNotTheLossOfABlob(t *testing.T) {
	s, ctx, data := open(t), t.Context(), noise(100)
	must(t, s.PutBlobs(ctx, map[string][]byte{digestOf(data): data}))
	compact := func() { dropHistory(t, s, put(t, s, "later", "")) }
	must(t, s.WriteBackup(ctx, &slowWriter{meanwhile: compact}, ""))
	many := func(from int) map[string][]byte {
		blobs := map[string][]byte{}
		for i := range 3 * chunksAtOnce {
			data := fmt.Append(nil, from+i)
			blobs[digestOf(data)] = data
		}
		return blobs
	}
	must(t, s.PutBlobs(ctx, many(1000)))
	var undisturbed bytes.Buffer
	must(t, s.WriteBackup(ctx, &undisturbed, ""))
	amidNewBlobs := &slowWriter{meanwhile: func() {
		must(t, s.PutBlobs(ctx, many(2000)))
		compact()
	}}
	must(t, s.WriteBackup(ctx, amidNewBlobs, ""))
	// The time in the header can be a few digits longer or shorter.
	if extra := amidNewBlobs.Len() - undisturbed.Len(); extra < -10 || extra > 10 {
		t.Errorf("blobs that came later changed the backup by %d bytes", extra)
	}
	is(t, s.WriteBackup(ctx, &slowWriter{meanwhile: func() {
		_, err := s.CollectBlobs(ctx, nil)
		must(t, err)
		compact()
	}}, ""), ErrConflict)
}
