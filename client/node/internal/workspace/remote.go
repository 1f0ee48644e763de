package workspace

import (
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/client/node/internal/progress"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/download"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const (
	// A blocked node tries again every few seconds, which is too often for a web server that a whole fleet asks.
	firstRemoteRetry = time.Second
	lastRemoteRetry  = 10 * time.Minute
	// roomStep is how many bytes of a download are written between two looks at the free space.
	roomStep = 4 << 20
)

// setback is a failed download.
type setback struct {
	remote      *pb.Remote
	authorities []string
	cause       error
	wait        time.Duration
	retry       time.Time
}

// locate fills in the digest and the size of remote contents, as far as they are known.
func (d *Disk) locate(b *pb.Blob) {
	b.Digest = d.Journal.Blobs.Named(b.GetRemote().GetHash())
	b.Size = d.Journal.Blobs.Size(b.GetDigest())
}

// downloadRemotes puts a spec's remote contents among the blobs, and locates them. It stops at the first that fails.
func (d *Disk) downloadRemotes(ctx context.Context, spec *pb.MachineSpec) error {
	for path, b := range blob.Remotes(spec) {
		if d.locate(b); d.Journal.Blobs.Has(ctx, b.GetDigest()) {
			continue
		}
		if err := d.obtainPatiently(ctx, path, b.GetRemote(), spec.GetCertificateAuthorities()); err != nil {
			return fmt.Errorf("%s cannot be downloaded: %w", path, err)
		}
		d.locate(b)
	}
	d.setback = setback{}
	return nil
}

// obtainPatiently repeats the last failure, and asks no one, until it is time for another try.
func (d *Disk) obtainPatiently(ctx context.Context, path string, remote *pb.Remote, authorities []string) error {
	last, began := d.setback, time.Now()
	if !proto.Equal(last.remote, remote) || !slices.Equal(last.authorities, authorities) {
		last = setback{}
	}
	if began.Before(last.retry) {
		return last.cause
	}
	err := d.obtain(ctx, path, remote, authorities)
	if errors.Is(err, download.ErrHash) {
		err = fmt.Errorf("%w; restore what the URL served, or apply the config again with the hash of what it serves now", err)
	}
	if err != nil && ctx.Err() == nil {
		// A try that took long was a burden to the web server, so the next waits at least twice as long.
		wait := min(max(2*last.wait, firstRemoteRetry, 2*time.Since(began)), lastRemoteRetry)
		d.setback = setback{remote, authorities, err, wait, time.Now().Add(wait + rand.N(wait/2))}
	}
	return err
}

// obtain takes the contents from the file that they are for if that has them already, as it does after Ignition.
func (d *Disk) obtain(ctx context.Context, path string, remote *pb.Remote, authorities []string) error {
	if remote.GetHash() == "" {
		return fmt.Errorf("%s is not pinned by a hash", text.RemoteURL(remote.GetUrl()))
	}
	fill := func(w io.Writer) error { return d.copyMatching(ctx, w, path, remote.GetHash()) }
	if fill(io.Discard) != nil {
		d.Log.Info("downloading", "path", path, "url", text.RemoteURL(remote.GetUrl()))
		fill = func(w io.Writer) error {
			defer progress.Awaiting(ctx)() // A download has its own limit on silence.
			_, err := download.To(ctx, w, remote, authorities, download.MaxFile)
			return err
		}
	}
	digest, err := d.Journal.Blobs.Put(func(w io.Writer) error { return fill(&sparing{to: w, machine: d.Machine}) })
	if err != nil {
		return err
	}
	return d.Journal.Blobs.Name(remote.GetHash(), digest)
}

// copyMatching writes the machine's file at a path to w, and fails unless it has a hash.
func (d *Disk) copyMatching(ctx context.Context, w io.Writer, path, hash string) error {
	function, _, _ := strings.Cut(hash, "-")
	sum := sha256.New()
	if function == "sha512" {
		sum = sha512.New()
	}
	final, err := d.Machine.Disk().Resolve(path, false)
	if err == nil {
		_, err = d.Machine.Read(ctx, final, io.MultiWriter(w, sum))
	}
	if err != nil {
		return err
	}
	if hash != fmt.Sprintf("%s-%x", function, sum.Sum(nil)) {
		return errors.New("the file on the disk has other contents")
	}
	return nil
}

// sparing fails before it fills the disk, since the size of remote contents is not known beforehand.
type sparing struct {
	to      io.Writer
	machine resource.Machine
	allowed int
}

func (s *sparing) Write(data []byte) (int, error) {
	if s.allowed -= len(data); s.allowed < 0 {
		if err := s.machine.CheckDownload(int64(roomStep + len(data))); err != nil {
			return 0, err
		}
		s.allowed = roomStep
	}
	return s.to.Write(data)
}
