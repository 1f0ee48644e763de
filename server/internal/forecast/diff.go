package forecast

import (
	"bytes"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"

	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/sensitive"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// The bounds on diffs. The library bounds its own search, and past that gives a diff that is longer than it need be.
const (
	maxFile    = 1 << 20
	maxLines   = 1000
	maxLine    = 1000
	maxRead    = 64 << 20
	maxWritten = 16 << 20
)

const planFull = "contents are left out, as the plan has reached its size limit"

// contentDiff is what a plan shows of contents that differ.
type contentDiff struct{ hunks, omitted string }

// diff compares the parts of two files. Secret is why they are one, if they are.
func (f *forecaster) diff(before, after []*pb.Blob, secret string) contentDiff {
	if !local(before) || !local(after) {
		return contentDiff{omitted: "nodes download the contents, so the server cannot compare them"}
	}
	var key strings.Builder
	for _, parts := range [][]*pb.Blob{before, after} {
		for _, b := range parts {
			key.WriteString(b.GetDigest())
		}
		key.WriteByte('/')
	}
	return f.diffOf(key.String(), size(before), size(after), secret, func() ([]byte, []byte) { return f.read(before), f.read(after) })
}

// diffOf reads nothing that it will not show, and makes each diff once however many pools have it.
func (f *forecaster) diffOf(key string, before, after int64, secret string, read func() (before, after []byte)) contentDiff {
	summary := func(why string) contentDiff { return contentDiff{omitted: why + " (" + sizes(before, after) + ")"} }
	switch known, seen := f.diffs[key]; {
	case before+after == 0:
		return contentDiff{}
	case f.Contents != pb.Disclosure_DISCLOSURE_UNSPECIFIED && f.Contents != pb.Disclosure_DISCLOSURE_ALL:
		return contentDiff{omitted: "contents are not shown"}
	case secret != "" && f.Contents != pb.Disclosure_DISCLOSURE_ALL:
		return summary("contents are hidden, as " + secret)
	case max(before, after) > maxFile:
		return summary("contents are too large to compare")
	case f.unwritten <= 0, !seen && before+after > f.unread:
		return summary(planFull)
	case seen:
		f.unwritten -= int64(len(known.hunks))
		return known
	}
	f.unread -= before + after
	var out contentDiff
	switch x, y := read(); {
	case f.Contents != pb.Disclosure_DISCLOSURE_ALL && (sensitive.HasCredential(x) || sensitive.HasCredential(y)):
		out = summary("contents are hidden, as they hold a key or a credential")
	case binary(x) || binary(y):
		out.omitted = "contents are binary (" + sizes(before, after) + ", sha256 " + arrow(fingerprint(x), fingerprint(y)) + ")"
	default:
		out = f.hunks(string(x), string(y))
	}
	f.diffs[key] = out
	f.unwritten -= int64(len(out.hunks))
	return out
}

// hunks masks after it compares, so that a line whose secret changes still shows as changed.
func (f *forecaster) hunks(before, after string) contentDiff {
	lines := strings.Split(strings.TrimSuffix(udiff.Unified("a", "b", before, after), "\n"), "\n")
	lines = lines[min(2, len(lines)):] // The two that name the files.
	var out strings.Builder
	for _, line := range lines[:min(len(lines), maxLines)] {
		if line != "" {
			// The first cut bounds the time that masking takes.
			out.WriteString(line[:1] + text.Clip(f.mask(text.Clip(line[1:], 4*maxLine)), maxLine))
		}
		out.WriteByte('\n')
	}
	if len(lines) > maxLines {
		return contentDiff{out.String(), "the diff goes on for " + text.Count(len(lines)-maxLines, "more line")}
	}
	return contentDiff{hunks: out.String()}
}

func binary(data []byte) bool { return !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 }

func fingerprint(data []byte) string {
	if len(data) == 0 {
		return ""
	}
	return blob.Of(data).GetDigest()[:12]
}

func sizes(before, after int64) string { return arrow(amount(before), amount(after)) }

func arrow(before, after string) string {
	if before == "" || after == "" {
		return before + after
	}
	return before + " -> " + after
}

func amount(size int64) string {
	switch {
	case size == 0:
		return ""
	case size < 10<<10:
		return text.Count(int(size), "byte")
	case size < 1<<20:
		return fmt.Sprintf("%d KiB", size>>10)
	}
	return fmt.Sprintf("%.1f MiB", float64(size)/(1<<20))
}
