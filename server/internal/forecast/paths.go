package forecast

import (
	"bytes"
	"cmp"
	"path"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// doubt says whether two things that configs ask for differ on a machine.
type doubt int

const (
	same doubt = iota
	maybe
	differs
)

func (c *comparison) comparePaths() {
	before, after := wishes(c.from.spec), wishes(c.to.spec)
	paths, verdicts, contents := union(before, after), map[string]doubt{}, map[string]doubt{}
	for _, name := range paths {
		contents[name] = c.compareContents(before[name], after[name])
		verdicts[name] = max(compareWishes(before[name], after[name]), contents[name])
	}
	for _, name := range paths {
		a, b, verdict := before[name], after[name], verdicts[name]
		relinked := verdict == same && b.shape == hardlink && verdicts[linked(name, b.target)] != same
		if relinked { // The node replaces the target, and so has to make the link again.
			verdict = verdicts[linked(name, b.target)]
		}
		if verdict == same {
			if !slices.Equal(c.sources(a.parts()), c.sources(b.parts())) {
				c.describeSources(c.difference(b.entry, true, true), a, b)
			} else if !slices.EqualFunc(remotes(a.parts()), remotes(b.parts()), func(x, y *pb.Remote) bool { return proto.Equal(x, y) }) {
				detail(c.difference(b.entry, true, true), "download", "", "with other credentials, query, headers or compression")
			}
			continue
		}
		d := c.difference(cmp.Or(b.entry, a.entry), a.shape != "", b.shape != "")
		d.PreviousConfig = cmp.Or(d.GetPreviousConfig(), c.from.origins[a.entry].GetConfig())
		if describe(d, a, b); relinked {
			detail(d, "made again", "", "its target changes")
		}
		if contents[name] != same {
			c.describeSources(d, a, b)
			shown := c.diff(a.parts(), b.parts(), cmp.Or(secretPath(name, before), secretPath(name, after)))
			d.Diff, d.Omitted = shown.hunks, shown.omitted
		}
		c.rewritten[disruption.UnitOf(name)] = true
		c.price(d, change{Change: disruption.Change{Kind: disruption.Path, Name: name, Contents: c.reader(a, b)}, sure: verdict == differs})
	}
}

func linked(name, target string) string {
	if path.IsAbs(target) {
		return path.Clean(target)
	}
	return path.Join(path.Dir(name), target)
}

// compareWishes compares all but contents. A path that only one side names has the machine's own on the other.
func compareWishes(a, b wish) doubt {
	switch {
	case a.shape == b.shape:
	case a.shape == "" || b.shape == "":
		return maybe
	case a.shape == unmasked && b.shape != symlink, b.shape == unmasked && a.shape != symlink, a.shape == hardlink && b.shape == file:
		return maybe
	default:
		return differs
	}
	if a.target != b.target {
		if a.shape == hardlink { // Two names may be one file.
			return maybe
		}
		return differs
	}
	verdict := same
	for i, pair := range [][2]string{{a.mode, b.mode}, {a.user, b.user}, {a.group, b.group}} {
		switch x, y := pair[0], pair[1]; {
		case x == y:
		case x == machines || y == machines, i > 0 && numeric(x) != numeric(y) && x != root && y != root:
			verdict = max(verdict, maybe)
		default:
			verdict = differs
		}
	}
	return verdict
}

func numeric(s string) bool { return strings.Trim(s, "0123456789") == "" }

// identity is a blob's hash, in one form whether the server has it or not.
func identity(b *pb.Blob) string { return cmp.Or(b.GetRemote().GetHash(), "sha256-"+b.GetDigest()) }

func local(parts []*pb.Blob) bool {
	return !slices.ContainsFunc(parts, func(b *pb.Blob) bool { return b.GetRemote() != nil })
}

func size(parts []*pb.Blob) (sum int64) {
	for _, b := range parts {
		sum += b.GetSize()
	}
	return sum
}

func (c *comparison) compareContents(a, b wish) doubt {
	x, y := a.parts(), b.parts()
	switch {
	case (a.contents == nil) != (b.contents == nil):
		return maybe
	case slices.EqualFunc(x, y, func(p, q *pb.Blob) bool { return identity(p) == identity(q) }):
		return same
	case len(x) == 0 || len(y) == 0:
		return maybe
	case len(x) == 1 && len(y) == 1 && len(identity(x[0])) == len(identity(y[0])): // The same kind of hash.
		return differs
	case !local(x) || !local(y):
		return maybe
	case size(x) == size(y) && bytes.Equal(c.read(x), c.read(y)): // They are only cut up otherwise.
		return same
	}
	return differs
}

func (f *forecaster) read(parts []*pb.Blob) []byte {
	var data []byte
	for _, b := range parts {
		if b.GetSize() > 0 {
			data = append(data, f.load(b.GetDigest())...)
		}
	}
	return data
}

// reader is disruption.Change.Contents, if the server has both sides whole and they are not too large.
func (c *comparison) reader(a, b wish) func() (before, after []byte, err error) {
	if a.contents == nil || b.contents == nil || !local(a.parts()) || !local(b.parts()) || max(size(a.parts()), size(b.parts())) > maxFile {
		return nil
	}
	both := sync.OnceValues(func() ([]byte, []byte) { return c.read(a.parts()), c.read(b.parts()) })
	return func() ([]byte, []byte, error) {
		before, after := both()
		return before, after, c.err
	}
}

// describe gives the attributes that change. Of a new or a removed path, it leaves out those that go without saying.
func describe(d *pb.Difference, a, b wish) {
	if d.GetKind() == "unit" { // Its own fields say it better.
		return
	}
	both := a.shape != "" && b.shape != ""
	if both || a.shape == hardlink || b.shape == hardlink || a.shape == absent || b.shape == absent {
		detail(d, "type", string(a.shape), string(b.shape))
	}
	detail(d, "target", a.target, b.target)
	for _, attribute := range []struct{ name, before, after, usual string }{
		{"mode", a.mode, b.mode, "0644"}, {"user", a.user, b.user, root}, {"group", a.group, b.group, root},
	} {
		only := attribute.before + attribute.after
		if attribute.before != "" && attribute.after != "" || only != attribute.usual && only != machines && b.shape != "" {
			detail(d, attribute.name, attribute.before, attribute.after)
		}
	}
	detail(d, "contents", startsFrom(a), startsFrom(b))
}

func startsFrom(w wish) string {
	switch {
	case w.shape != file || w.contents != nil:
		return ""
	case len(w.appends) > 0:
		return "appended to the machine's own"
	}
	return machines
}

func remotes(parts []*pb.Blob) []*pb.Remote {
	var all []*pb.Remote
	for _, b := range parts {
		if b.GetRemote() != nil {
			all = append(all, b.GetRemote())
		}
	}
	return all
}

// sources lists where nodes download parts from, with no password and no query.
func (f *forecaster) sources(parts []*pb.Blob) []string {
	var all []string
	for _, remote := range remotes(parts) {
		source := text.RemoteURL(remote.GetUrl())
		if f.Contents != pb.Disclosure_DISCLOSURE_NONE {
			source += " (" + remote.GetHash() + ")"
		}
		all = append(all, source)
	}
	return all
}

func (f *forecaster) describeSources(d *pb.Difference, a, b wish) {
	d.Details = append(d.Details, items("source", f.sources(a.parts()), f.sources(b.parts()))...)
}
