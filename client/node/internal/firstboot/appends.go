package firstboot

import (
	"bufio"
	"context"
	"io"

	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/internal/desired"
)

// withoutAppends stores a file less the last run of the fragments that Ignition appended to it, and returns the digest.
// A service may have written more since, so the run need not be at the end. Neither is held in memory.
func (s *seeder) withoutAppends(ctx context.Context, w desired.Path, final string) (string, error) {
	var run fingerprint
	digest, err := s.Blobs.Put(func(out io.Writer) error { return s.copyAppends(ctx, io.MultiWriter(out, &run), w) })
	if err != nil {
		return "", err
	}
	file, err := s.Files.Open(final)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	at, err := run.lastIn(ctx, file, info.Size())
	if err != nil {
		return "", err
	}
	end := at + run.size
	if found, err := journal.Digest(ctx, io.NewSectionReader(file, at, run.size)); err != nil {
		return "", err
	} else if found != digest {
		end = at // Nothing is taken out.
	}
	return s.Blobs.Put(func(out io.Writer) error {
		rest := io.MultiReader(io.NewSectionReader(file, 0, at), io.NewSectionReader(file, end, info.Size()-end))
		_, err := journal.Digest(ctx, io.TeeReader(rest, out))
		return err
	})
}

// copyAppends writes a file's fragments in order: the remote ones from the blobs, and the others from the record.
func (s *seeder) copyAppends(ctx context.Context, out io.Writer, w desired.Path) (err error) {
	inline := s.appended[w.From.Name]
	for _, fragment := range w.Appends {
		if fragment.GetRemote() != nil {
			err = s.Blobs.Copy(ctx, out, fragment.GetDigest())
		} else {
			n := min(max(fragment.GetSize(), 0), int64(len(inline)))
			_, err = out.Write(inline[:n])
			inline = inline[n:]
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// fingerprint is the Rabin-Karp hash of what is written to it.
type fingerprint struct {
	hash uint64
	size int64
}

const fingerprintBase = 1099511628211

func (f *fingerprint) Write(data []byte) (int, error) {
	for _, b := range data {
		f.hash = f.hash*fingerprintBase + uint64(b)
	}
	f.size += int64(len(data))
	return len(data), nil
}

// lastIn returns the offset of the last run of bytes with this fingerprint, or else 0.
func (f fingerprint) lastIn(ctx context.Context, file io.ReaderAt, size int64) (at int64, err error) {
	ahead, behind := bufio.NewReader(io.NewSectionReader(file, 0, size)), bufio.NewReader(io.NewSectionReader(file, 0, size))
	hash, weight := uint64(0), uint64(1)
	for i := range size {
		entering, err := ahead.ReadByte()
		if err == nil && i%(1<<20) == 0 {
			err = ctx.Err()
		}
		if err != nil {
			return 0, err
		}
		var leaving byte
		if i < f.size {
			weight *= fingerprintBase
		} else if leaving, err = behind.ReadByte(); err != nil {
			return 0, err
		}
		hash = hash*fingerprintBase + uint64(entering) - weight*uint64(leaving)
		if i+1 >= f.size && hash == f.hash {
			at = i + 1 - f.size
		}
	}
	return at, nil
}
