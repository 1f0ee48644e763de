package forecast

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/sensitive"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func (c *comparison) comparePaths() {
	before, after := c.from.Paths, c.to.Paths
	paths, verdicts, contents := union(before, after), map[string]likeness{}, map[string]likeness{}
	for _, name := range paths {
		if contents[name] = c.compareContents(before[name], after[name]); c.from.unsure[name] {
			contents[name] = max(contents[name], maybe)
		}
		verdicts[name] = max(compareAttributes(before[name], after[name]), contents[name])
	}
	for _, name := range paths {
		a, b, verdict := before[name], after[name], verdicts[name]
		relinked := verdict == same && b.Shape == desired.Hardlink && verdicts[desired.Linked(name, b.Target)] != same
		if relinked { // The node replaces the target, and so has to make the link again.
			verdict = verdicts[desired.Linked(name, b.Target)]
		}
		if verdict == same {
			if !slices.Equal(c.sources(a.Parts()), c.sources(b.Parts())) {
				c.describeSources(c.difference(b.From, true, true), a, b)
			} else if !slices.EqualFunc(remotes(a.Parts()), remotes(b.Parts()), sameRemote) {
				detail(c.difference(b.From, true, true), "download", "", "with other credentials, query, headers or compression")
			}
			continue
		}
		d := c.difference(cmp.Or(b.From, a.From), a.Shape != "", b.Shape != "")
		d.PreviousConfig = cmp.Or(d.GetPreviousConfig(), c.from.origins[a.From].GetConfig())
		if describe(d, a, b); relinked {
			detail(d, "made again", "", "its target changes")
		}
		if contents[name] != same {
			c.describeSources(d, a, b)
			describeParts(d, a, b)
			shown := c.contentDiff(name, a, b, cmp.Or(sensitive.Path(name, before), sensitive.Path(name, after)))
			d.Diff, d.Omitted = shown.hunks, shown.omitted
		}
		c.rewritten[disruption.UnitOf(name)] = true
		priced := disruption.Change{Kind: disruption.Path, Name: name, Rule: pathRule(a, b), Contents: c.reader(name, a, b)}
		c.price(d, change{Change: priced, sure: verdict == differs})
	}
}

// compareAttributes compares all but contents. A path that only one side names has the machine's own on the other.
func compareAttributes(a, b desired.Path) likeness {
	switch {
	case a.Shape == b.Shape:
	case a.Shape == "" || b.Shape == "":
		return maybe
	case a.Shape == desired.Unmasked && b.Shape != desired.Symlink,
		b.Shape == desired.Unmasked && a.Shape != desired.Symlink,
		a.Shape == desired.Hardlink && b.Shape == desired.File:
		return maybe
	default:
		return differs
	}
	if a.Target != b.Target {
		if a.Shape == desired.Hardlink { // Two names may be one file.
			return maybe
		}
		return differs
	}
	verdict, was, is := same, attributesOf(a), attributesOf(b)
	for i, pair := range [][2]string{{was.mode, is.mode}, {was.user, is.user}, {was.group, is.group}} {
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
func identity(b *pb.Blob) string {
	switch {
	case b.GetSecret() != "":
		return "secret-" + b.GetSecret()
	case b.GetTemplate():
		return "template-" + b.GetDigest()
	}
	return cmp.Or(b.GetRemote().GetHash(), "sha256-"+b.GetDigest())
}

func local(parts []*pb.Blob) bool {
	return !slices.ContainsFunc(parts, func(b *pb.Blob) bool { return b.GetRemote() != nil })
}

func size(parts []*pb.Blob) (sum int64) {
	for _, b := range parts {
		sum += b.GetSize()
	}
	return sum
}

func (c *comparison) compareContents(a, b desired.Path) likeness {
	x, y := a.Parts(), b.Parts()
	switch {
	case (a.Contents == nil) != (b.Contents == nil):
		return maybe
	case slices.EqualFunc(x, y, func(p, q *pb.Blob) bool { return identity(p) == identity(q) }):
		return same
	case len(x) == 0 || len(y) == 0, c.Blinded, unexpanded(a), unexpanded(b):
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

// reader is disruption.Change.Contents, if the server has both sides whole and they are not too large. What nodes expand
// may differ among those of one group.
func (c *comparison) reader(name string, a, b desired.Path) func() (before, after []byte, err error) {
	if c.Blinded || c.from.dynamic[name] || c.to.dynamic[name] || a.Contents == nil || b.Contents == nil || !local(a.Parts()) || !local(b.Parts()) ||
		max(size(a.Parts()), size(b.Parts())) > maxFile {
		return nil
	}
	both := sync.OnceValues(func() ([]byte, []byte) { return c.read(a.Parts()), c.read(b.Parts()) })
	return func() ([]byte, []byte, error) {
		before, after := both()
		return before, after, c.err
	}
}

// describe gives the attributes that change. Of a new or a removed path, it leaves out those that go without saying.
func describe(d *pb.Difference, a, b desired.Path) {
	if d.GetKind() == "unit" { // Its own fields say it better.
		return
	}
	both := a.Shape != "" && b.Shape != ""
	emptyDropin := d.GetKind() == "dropin" && (a.Shape == desired.Absent || b.Shape == desired.Absent)
	if both || a.Shape == desired.Hardlink || b.Shape == desired.Hardlink || emptyDropin {
		detail(d, "type", string(a.Shape), string(b.Shape))
	}
	detail(d, "target", a.Target, b.Target)
	was, is := attributesOf(a), attributesOf(b)
	for _, attribute := range []struct{ name, before, after, usual string }{
		{"mode", was.mode, is.mode, "0644"}, {"user", was.user, is.user, root}, {"group", was.group, is.group, root},
	} {
		only := attribute.before + attribute.after
		if attribute.before != "" && attribute.after != "" || only != attribute.usual && only != machines && b.Shape != "" {
			detail(d, attribute.name, attribute.before, attribute.after)
		}
	}
	detail(d, "contents", startsFrom(a), startsFrom(b))
}

func startsFrom(p desired.Path) string {
	switch {
	case p.Shape != desired.File || p.Contents != nil:
		return ""
	case len(p.Appends) > 0:
		return "appended to the machine's own"
	}
	return machines
}

func sameRemote(a, b *pb.Remote) bool { return proto.Equal(a, b) }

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

func (f *forecaster) describeSources(d *pb.Difference, a, b desired.Path) {
	d.Details = append(d.Details, items("source", f.sources(a.Parts()), f.sources(b.Parts()))...)
}
