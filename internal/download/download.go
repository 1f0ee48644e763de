// Package download fetches remote contents over HTTP, the same way in the CLI, which pins them, and on the node, which
// verifies them. The server may not use it.
package download

import (
	"compress/gzip"
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"fmt"
	"hash"
	"io"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// MaxFile is the most bytes that a remote file may have, once decompressed.
const MaxFile = 2 << 30

// stallTimeout is how long a web server may send nothing.
const stallTimeout = time.Minute

var (
	// ErrHash means that the contents are not the ones that were pinned.
	ErrHash = errors.New("the contents do not have the expected hash")
	// ErrTooLarge means that the contents are larger than the limit.
	ErrTooLarge = errors.New("the contents are larger than the limit")
)

// To writes the decompressed contents of remote to w, and returns their hash as "sha256-HEX". It verifies remote.Hash if
// that is set, and trusts the authorities, in PEM, beside the machine's own. After an error, what w got is not to be used.
//
// An error starts with the URL as text.RemoteURL shows it, and never holds its password or query.
func To(ctx context.Context, w io.Writer, remote *pb.Remote, authorities []string, limit int64) (hash string, err error) {
	hash, err = fetch(ctx, w, remote, authorities, limit, stallTimeout)
	if err != nil {
		return "", fmt.Errorf("%s: %w", text.RemoteURL(remote.GetUrl()), err)
	}
	return hash, nil
}

func fetch(
	ctx context.Context, w io.Writer, remote *pb.Remote, authorities []string, limit int64, stall time.Duration,
) (_ string, err error) {
	sum := sha256.New()
	sinks := []io.Writer{w, sum}
	var pinned hash.Hash
	function, _, _ := strings.Cut(remote.GetHash(), "-")
	switch {
	case function == "sha512":
		pinned = sha512.New()
		sinks = append(sinks, pinned)
	case function == "sha256":
		pinned = sum
	case remote.GetHash() != "":
		return "", errors.New(`the hash must start with "sha256-" or "sha512-"`)
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(stall, func() { cancel(fmt.Errorf("the web server sent nothing for %s", stall)) })
	defer watchdog.Stop()
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
	}()

	response, err := get(ctx, remote, authorities)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()

	// A gzip stream can go on for ever and expand to nothing, so it has a limit of its own, with room for its framing.
	sent := limit
	if remote.GetGzip() {
		sent += limit/100 + 1<<16
	}
	tooLarge := fmt.Errorf("%w of %s", ErrTooLarge, size(limit))
	if response.ContentLength > sent {
		return "", tooLarge
	}
	var body io.Reader = &bounded{&watched{response.Body, watchdog, stall}, sent, tooLarge}
	if remote.GetGzip() {
		if body, err = gzip.NewReader(body); err != nil {
			return "", fmt.Errorf("the contents are not compressed with gzip: %w", err)
		}
		body = &bounded{body, limit, tooLarge}
	}
	if _, err := io.Copy(io.MultiWriter(sinks...), body); errors.Is(err, io.ErrUnexpectedEOF) {
		return "", fmt.Errorf("the contents are cut short: %w", err)
	} else if err != nil {
		return "", err
	}
	// Neither hash is told: that of a short secret gives the secret away.
	if pinned != nil && !strings.EqualFold(remote.GetHash(), fmt.Sprintf("%s-%x", function, pinned.Sum(nil))) {
		return "", ErrHash
	}
	return fmt.Sprintf("sha256-%x", sum.Sum(nil)), nil
}

// watched runs a watchdog only while it waits for bytes, so that a slow disk is not taken for a stall.
type watched struct {
	from     io.Reader
	watchdog *time.Timer
	stall    time.Duration
}

func (w *watched) Read(p []byte) (int, error) {
	w.watchdog.Reset(w.stall)
	defer w.watchdog.Stop()
	return w.from.Read(p)
}

// bounded fails in place of passing on more bytes than are left.
type bounded struct {
	from     io.Reader
	left     int64
	tooLarge error
}

func (b *bounded) Read(p []byte) (int, error) {
	n, err := b.from.Read(p)
	if b.left -= int64(n); b.left < 0 {
		return 0, b.tooLarge
	}
	return n, err
}

func size(n int64) string {
	switch {
	case n > 0 && n%(1<<30) == 0:
		return fmt.Sprintf("%d GiB", n>>30)
	case n > 0 && n%(1<<20) == 0:
		return fmt.Sprintf("%d MiB", n>>20)
	}
	return fmt.Sprintf("%d bytes", n)
}
