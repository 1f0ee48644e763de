package journal

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/lockstep-fleet/lockstep/client/node/internal/progress"
	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// Blobs keeps by digest all that is too large for the journal itself: specs, contents, undo copies, plans and ledgers.
type Blobs struct {
	dir   string
	dirty atomic.Bool
	// under is set in a scratch store, and has the blobs that were not put there.
	under *Blobs
}

const scratchSuffix = ".scratch"

var errDamaged = errors.New("is damaged")

func openBlobs(dir string) (*Blobs, error) {
	_ = os.RemoveAll(dir + scratchSuffix) // It only takes up room.
	b := &Blobs{dir: dir}
	b.dirty.Store(true) // The last run may have put some and been killed before it synced.
	return b, os.MkdirAll(dir, 0o700)
}

// Scratch returns a store that reads this one's blobs too, and keeps what is put in it only until drop is called.
// There is one at a time.
func (b *Blobs) Scratch() (scratch *Blobs, drop func(), err error) {
	scratch = &Blobs{dir: b.dir + scratchSuffix, under: b}
	return scratch, func() { _ = os.RemoveAll(scratch.dir) }, os.MkdirAll(scratch.dir, 0o700)
}

func (b *Blobs) path(digest string) string {
	own := filepath.Join(b.dir, digest)
	if b.under != nil {
		if _, err := os.Stat(own); err != nil {
			return b.under.path(digest)
		}
	}
	return own
}

// Put stores what fill writes, and returns its digest.
func (b *Blobs) Put(fill func(io.Writer) error) (string, error) {
	file, err := os.CreateTemp(b.dir, "new-*")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	hash := sha256.New()
	if err = fill(io.MultiWriter(disk.Paced(file), hash)); err == nil && b.under == nil {
		err = file.Sync()
	}
	if closed := file.Close(); err != nil || closed != nil {
		return "", errors.Join(err, closed)
	}
	digest := hex.EncodeToString(hash.Sum(nil))
	defer b.dirty.Store(true)
	return digest, os.Rename(file.Name(), filepath.Join(b.dir, digest))
}

// Copy writes a blob to w. If the blob proves damaged, it returns an error, and what it wrote must be thrown away.
func (b *Blobs) Copy(ctx context.Context, w io.Writer, digest string) error {
	if !blob.Valid(digest) {
		return fmt.Errorf("%q is not a digest", digest)
	}
	file, err := os.Open(b.path(digest))
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	found, err := Digest(ctx, io.TeeReader(file, w))
	if err == nil && found != digest {
		return fmt.Errorf("%s %w", file.Name(), errDamaged)
	}
	return err
}

// Has says whether a blob is there and whole.
func (b *Blobs) Has(ctx context.Context, digest string) bool {
	return b.Copy(ctx, io.Discard, digest) == nil
}

// Size is 0 for a blob that is not there.
func (b *Blobs) Size(digest string) int64 {
	if info, err := os.Stat(b.path(digest)); err == nil && blob.Valid(digest) {
		return info.Size()
	}
	return 0
}

// Read returns a blob.
func (b *Blobs) Read(ctx context.Context, digest string) ([]byte, error) {
	var data bytes.Buffer
	err := b.Copy(ctx, &data, digest)
	return data.Bytes(), err
}

// Keep deletes all other blobs and aliases. Nothing may be put meanwhile.
func (b *Blobs) Keep(digests map[string]bool) error {
	entries, err := os.ReadDir(b.dir)
	for _, entry := range entries {
		if !digests[entry.Name()] {
			err = errors.Join(err, os.Remove(filepath.Join(b.dir, entry.Name())))
		}
	}
	return err
}

func (b *Blobs) sync() error {
	if !b.dirty.Swap(false) {
		return nil
	}
	err := disk.SyncDir(b.dir)
	if err != nil {
		b.dirty.Store(true)
	}
	return err
}

// PutJSON stores a value as a blob.
func PutJSON[T any](b *Blobs, value *T) (string, error) {
	return b.Put(func(w io.Writer) error { return json.NewEncoder(w).Encode(value) })
}

// ReadJSON reads what PutJSON stored. An empty digest is the zero value.
// If strict, a member that this release does not know is an error.
func ReadJSON[T any](ctx context.Context, b *Blobs, digest string, strict bool) (*T, error) {
	value := new(T)
	if digest == "" {
		return value, nil
	}
	data, err := b.Read(ctx, digest)
	if errors.Is(err, errDamaged) || errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w; %s", err, wayOut(filepath.Dir(b.dir)))
	} else if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	if strict {
		decoder.DisallowUnknownFields()
	}
	if err := decoder.Decode(value); err != nil {
		return nil, fmt.Errorf("a later release of lockstep-node wrote it, so upgrade this one: %w", err)
	}
	return value, nil
}

// Digest reads r to its end, or until ctx ends, and returns the digest of what it read.
func Digest(ctx context.Context, r io.Reader) (string, error) {
	hash := sha256.New()
	for ; ctx.Err() == nil; progress.MadeIn(ctx) {
		if _, err := io.CopyN(hash, r, 1<<20); errors.Is(err, io.EOF) {
			return hex.EncodeToString(hash.Sum(nil)), nil
		} else if err != nil {
			return "", err
		}
	}
	return "", ctx.Err()
}
