package store

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestDamagedFilesAreRefusedInOneErrorAndLeftAsTheyAre(t *testing.T) {
	t.Parallel()
	sound := configIn(t.TempDir())
	s, err := Open(t.Context(), sound)
	must(t, err)
	const keys = 100
	for i := range keys {
		put(t, s, fmt.Sprint("key/", i), string(noise(2000)))
	}
	s.Close()
	const db, wal = "member/snap/db", "member/wal/0000000000000000-0000000000000000.wal"
	// The rest of the log is zeros, which need not be copied for each case.
	must(t, os.Truncate(filepath.Join(sound.Dir, wal), 1<<20))

	cut := func(size int64) func(string) error { return func(path string) error { return os.Truncate(path, size) } }
	overwrite := func(offset int64, data []byte) func(string) error {
		return func(path string) error {
			file, err := os.OpenFile(path, os.O_WRONLY, 0)
			if err == nil {
				_, err = file.WriteAt(data, offset)
			}
			return errors.Join(err, file.Close())
		}
	}
	pages := 2 * int64(os.Getpagesize())
	for name, c := range map[string]struct {
		path   string
		damage func(path string) error
	}{
		"no database":                  {db, os.Remove},
		"an empty database":            {db, cut(0)},
		"a database of a few bytes":    {db, cut(100)},
		"a database with only its top": {db, cut(pages)},
		"half of a database":           {db, cut(150 << 10)},
		"a database without its top":   {db, overwrite(0, make([]byte, pages))},
		"a database of zeros":          {db, overwrite(pages, make([]byte, 200<<10))},
		"a database of noise":          {db, overwrite(pages, noise(200<<10))},
		"no folder for the log":        {filepath.Dir(wal), os.RemoveAll},
		"no log":                       {wal, os.Remove},
		"an empty log":                 {wal, cut(0)},
		"a log of zeros":               {wal, overwrite(0, make([]byte, 1<<20))},
		"half of a log":                {wal, cut(100 << 10)},
		"a log with noise":             {wal, overwrite(50<<10, noise(100))},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := sound
			cfg.Dir = filepath.Join(t.TempDir(), "etcd")
			must(t, os.CopyFS(cfg.Dir, os.DirFS(sound.Dir)))
			must(t, c.damage(filepath.Join(cfg.Dir, c.path)))
			files := func() []byte {
				database, _ := os.ReadFile(filepath.Join(cfg.Dir, db))
				log, _ := os.ReadFile(filepath.Join(cfg.Dir, wal))
				return append(database, log...)
			}
			before := files()
			_, err := Open(t.Context(), cfg)
			is(t, err, ErrDamaged)
			says(t, err, filepath.Join(cfg.Dir, filepath.Dir(c.path)))
			if !bytes.Equal(files(), before) {
				t.Error("the files were changed")
			}
		})
	}
	if items, err := openWith(t, sound).List(t.Context(), "key/"); err != nil || len(items) != keys {
		t.Errorf("the sound store has %d keys, %v", len(items), err)
	}
}

// The files pass the inspection, and it is etcd that gives up, with what would be a panic or an exit.
func TestDamageThatOnlyEtcdFindsIsOneErrorToo(t *testing.T) {
	t.Parallel()
	cfg := configIn(t.TempDir())
	s, err := Open(t.Context(), cfg)
	must(t, err)
	s.Close()
	path := filepath.Join(cfg.Dir, "member/snap/db")
	database, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, bytes.ReplaceAll(database, []byte(`"peerURLs"`), []byte(`?peerURLs?`)), 0o600))
	must(t, inspect(cfg.Dir))
	_, err = Open(t.Context(), cfg)
	is(t, err, ErrDamaged)
}
