package inspect

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/sensitive"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// The bounds on contents that are shown: of one file, of all that are compared line by line, and of one file's hunks.
const (
	maxFile  = 1 << 20
	maxShown = 8 << 20
	maxLines = 500
	maxLine  = 1000
	maxHunks = 64 << 10
)

// head keeps what is written to it, up to one byte more than maxFile.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), maxFile+1-len(*h))]...)
	return len(p), nil
}

// compareContents says whether a path lacks the contents that it should have, and if so shows how, or says why it does not.
func (c *comparison) compareContents(ctx context.Context, g goal, now host.Info, out *pb.PathDiff, change *disruption.Change) (bool, error) {
	if now.Kind != host.File && now.Kind != host.Absent {
		return true, nil
	}
	var has, wants head
	stamp, _ := c.machine.Files.Stamp(g.final)
	if now.Kind == host.File {
		digest, err := c.machine.Read(ctx, g.final, &has)
		if err != nil {
			return false, err
		}
		if wanted, err := c.digest(ctx, g); err != nil || wanted == digest && !g.ownFirst {
			return false, err
		}
	}
	if out.Omitted = c.whyHidden(g, now, len(has), stamp); out.GetOmitted() != "" {
		return true, nil
	}
	if g.ownFirst {
		wants = bytes.Clone(has)
	}
	if err := c.writeParts(ctx, g, &wants); err != nil {
		out.Omitted = "the wanted contents cannot be had: " + c.secrets.In(err.Error())
		return true, nil
	}
	c.shown += len(has) + len(wants)
	change.Contents = func() (before, after []byte, err error) { return has, wants, nil }
	out.Diff, out.Omitted = c.hunks(has, wants)
	return true, nil
}

var errNotDownloaded = errors.New("the node has yet to download its contents")

// digest is that of a goal's parts together.
func (c *comparison) digest(ctx context.Context, g goal) (string, error) {
	if len(g.parts) == 1 && g.parts[0].GetDigest() != "" {
		return g.parts[0].GetDigest(), nil
	}
	hash := sha256.New()
	err := c.writeParts(ctx, g, hash)
	return hex.EncodeToString(hash.Sum(nil)), err
}

func (c *comparison) writeParts(ctx context.Context, g goal, w io.Writer) (err error) {
	for _, part := range g.parts {
		if data, expanded := c.expanded.Contents[part.GetDigest()]; expanded {
			_, err = w.Write(data)
		} else if part.GetDigest() == "" {
			err = errNotDownloaded
		} else {
			err = c.space.PeekBlob(ctx, part, w)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// whyHidden says why a file's contents are not shown, whatever they are, or returns "". The stamp is from before they were read.
func (c *comparison) whyHidden(g goal, now host.Info, size int, stamp host.Stamp) string {
	// Whoever can write to its directory can give the path to a file that they could not read.
	_, names := c.machine.Files.Inode(g.final)
	after, _ := c.machine.Files.Stamp(g.final)
	looksSecret := sensitive.Path(g.name, c.want.Paths) + sensitive.Path(g.final, nil)
	private := g.Mode&0o004 == 0 || now.Kind == host.File && now.Mode&0o004 == 0
	switch {
	case g.secret:
		return "contents are not shown, as the file has a secret"
	case sensitive.HoldsHashes(g.name) || sensitive.HoldsHashes(g.final):
		return hasHashes
	case names > 1:
		return "contents are not shown, as the file has other hard links"
	case stamp != after:
		return "contents are not shown, as the file changed while it was read"
	case !c.showSecrets && (looksSecret != "" || private):
		return mayBeSecret
	case size > maxFile || g.size() > maxFile:
		return "contents are too large to compare"
	case c.shown > maxShown:
		return "contents are left out, as the diff has reached its size limit"
	}
	return ""
}

const (
	hasHashes   = "contents are not shown, as they have password hashes"
	mayBeSecret = "contents may be secret, and are shown only with --show-secrets"
)

// hunks blanks after it compares, so that a line whose secret differs still shows as changed, and before it cuts anything.
func (c *comparison) hunks(has, wants []byte) (diff, omitted string) {
	binary := func(data []byte) bool { return !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 }
	switch {
	case binary(has) || binary(wants):
		return "", "contents are binary"
	case !c.showSecrets && (sensitive.HasCredential(has) || sensitive.HasCredential(wants)):
		return "", mayBeSecret
	}
	lines := strings.Split(strings.TrimSuffix(udiff.Unified("a", "b", string(has), string(wants)), "\n"), "\n")
	lines = lines[min(2, len(lines)):] // The two that name the files.
	var bare []string
	for size := 0; len(bare) < min(len(lines), maxLines) && size < maxHunks; {
		line := lines[len(bare)]
		if sensitive.MaskHashes(line) != line {
			return "", hasHashes
		}
		bare, size = append(bare, line[min(1, len(line)):]), size+len(line)
	}
	var out strings.Builder
	for n, line := range c.secrets.Lines(bare) {
		if !c.showSecrets {
			line = sensitive.MaskValues(text.Clip(line, 4*maxLine))
		}
		out.WriteString(lines[n][:min(1, len(lines[n]))] + text.Clip(line, maxLine) + "\n")
	}
	if len(lines) > len(bare) {
		omitted = "the diff goes on for " + text.Count(len(lines)-len(bare), "more line")
	}
	return out.String(), omitted
}
