// Package bundle gathers what someone needs to diagnose a fleet into one archive. It asks as a viewer, whoever runs
// it, so the server decides what may be in it. It makes no call that returns contents, keys, tokens or password hashes.
package bundle

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	"github.com/lockstep-fleet/lockstep/internal/wire"

	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Source is the fleet to ask.
type Source struct {
	Admin pb.AdminServiceClient
	// Within runs one part's calls under a deadline.
	Within func(ctx context.Context, calls func(context.Context) error) error
	// HookOutput asks in the caller's own role. An admin then gets what hooks and other programs printed on nodes.
	HookOutput bool
}

// Bundle is a finished archive.
type Bundle struct {
	// Archive is a tar file, compressed with gzip.
	Archive []byte
	// Gaps say what it lacks, and why. They are in the archive too.
	Gaps []string
}

// finding is what asking for one part gave.
type finding struct {
	files []*file
	gap   string
}

// Collect makes a bundle of all the parts that can be had. It fails only if there is none.
func (s Source) Collect(ctx context.Context, now time.Time) (Bundle, error) {
	c := &collector{Source: s, now: now}
	if !s.HookOutput {
		ctx = metadata.AppendToOutgoingContext(ctx, wire.ViewerHeader, string(pki.Viewer))
	}
	parts := c.parts()
	findings, failures := make([]finding, len(parts)), make([]error, len(parts))
	// At the same time, so that the parts agree as well as they can, and a silent server costs one deadline.
	var asking sync.WaitGroup
	for i, p := range parts {
		asking.Go(func() {
			failures[i] = s.Within(ctx, func(ctx context.Context) (err error) {
				findings[i], err = p.ask(ctx)
				return err
			})
		})
	}
	asking.Wait()
	if ctx.Err() != nil {
		return Bundle{}, ctx.Err()
	}

	var b Bundle
	var files []*file
	for i, found := range findings {
		if failures[i] != nil {
			found = finding{gap: fmt.Sprintf("the bundle lacks %s: %s", parts[i].what, text.Line(failures[i].Error()))}
		}
		if files = append(files, found.files...); found.gap != "" {
			b.Gaps = append(b.Gaps, found.gap)
		}
	}
	if len(files) == 0 && c.server == nil {
		return Bundle{}, fmt.Errorf("no bundle was made: %w", failures[0])
	}
	versions, err := c.versions()
	if err != nil {
		return Bundle{}, err
	}
	b.Archive, err = pack(append([]*file{c.readme(b.Gaps), versions}, files...), now)
	return b, err
}

func (c *collector) readme(gaps []string) *file {
	var page bytes.Buffer
	fmt.Fprintf(&page, "A Lockstep support bundle, made at %s.\n\n", c.now.UTC().Format(time.RFC3339))
	fmt.Fprintln(&page, "It has names, labels, paths and messages. Contents, keys, tokens and password hashes were not asked for.")
	if c.HookOutput {
		fmt.Fprintln(&page, "It was made with --hook-output: messages have what programs printed on nodes, WHICH MAY BE SECRET.")
	} else {
		fmt.Fprintln(&page, "It has only what a viewer may see, and so none of the nodes' own words.")
	}
	if len(gaps) == 0 {
		fmt.Fprintln(&page, "\nNo part is missing.")
	}
	for _, gap := range gaps {
		fmt.Fprintln(&page, "\nwarning:", gap)
	}
	return fileOf("README.txt", page.Bytes())
}

// pack puts the files in one folder, which differs from bundle to bundle so that two can be unpacked side by side.
func pack(files []*file, now time.Time) ([]byte, error) {
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	folder, now := "lockstep-support-"+now.UTC().Format("20060102-150405")+"/", now.Truncate(time.Second)
	if err := archive.WriteHeader(&tar.Header{Name: folder, Typeflag: tar.TypeDir, Mode: 0o700, ModTime: now}); err != nil {
		return nil, err
	}
	for _, f := range files {
		if err := archive.WriteHeader(&tar.Header{Name: folder + f.name, Size: f.size, Mode: 0o600, ModTime: now}); err != nil {
			return nil, err
		}
		if err := f.copyTo(archive); err != nil {
			return nil, err
		}
	}
	err := errors.Join(archive.Close(), compressor.Close())
	return packed.Bytes(), err
}
