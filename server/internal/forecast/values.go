package forecast

import (
	"encoding/json"
	"slices"

	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// compareValues names the shared values that change. What they hold shows only in the files that they go into, where it is
// hidden and masked as those files are.
func (c *comparison) compareValues() {
	a, b := c.from.Spec.GetValues(), c.to.Spec.GetValues()
	if a == b || c.from.unsure != nil { // The way of some nodes has the files themselves.
		return
	}
	d := c.difference(desired.Key{Kind: "values"}, true, true)
	d.Rule, d.Uncertain = "what that costs depends on the files that read them", true
	if c.Contents == pb.Disclosure_DISCLOSURE_NONE {
		return
	}
	var before, after map[string]json.RawMessage
	_, _ = json.Unmarshal([]byte(a), &before), json.Unmarshal([]byte(b), &after) // An empty string has no values.
	var gone, come, other []string
	for _, key := range union(before, after) {
		switch x, y := before[key], after[key]; {
		case x == nil:
			come = append(come, key)
		case y == nil:
			gone = append(gone, key)
		case !slices.Equal(x, y):
			other = append(other, key)
		}
	}
	const few = 20
	detail(d, "no longer given", text.Some(gone, few, ", "), "")
	detail(d, "new", "", text.Some(come, few, ", "))
	detail(d, "another value for", "", text.Some(other, few, ", "))
}

// describeParts tells what becomes a template or a secret, or stops being one.
func describeParts(d *pb.Difference, a, b desired.Path) {
	if was, is := hasTemplate(a), hasTemplate(b); is && !was {
		detail(d, "template", "", "true")
	} else if was && !is && b.Shape != "" {
		detail(d, "template", "true", "")
	}
	d.Details = append(d.Details, items("secret", secretsOf(a), secretsOf(b))...)
}

func hasTemplate(p desired.Path) bool { return slices.ContainsFunc(p.Parts(), (*pb.Blob).GetTemplate) }

func secretsOf(p desired.Path) (names []string) {
	for _, b := range p.Parts() {
		if b.GetSecret() != "" {
			names = append(names, b.GetSecret())
		}
	}
	return names
}

// unexpanded says whether a path's contents are still to be made by the node.
func unexpanded(p desired.Path) bool { return hasTemplate(p) || len(secretsOf(p)) > 0 }

// contentDiff is diff for a path that may come of a template.
func (c *comparison) contentDiff(name string, a, b desired.Path, secret string) contentDiff {
	own := c.from.dynamic[name] || c.to.dynamic[name]
	switch ofNodes := c.from.unsure != nil; {
	case own && secret != "" && c.Contents == pb.Disclosure_DISCLOSURE_UNSPECIFIED: // A size would be that of a placeholder.
		return contentDiff{omitted: "contents are hidden, as " + secret}
	case !own || !ofNodes:
	case c.Contents == pb.Disclosure_DISCLOSURE_NONE:
	case unexpanded(a) || unexpanded(b):
		return contentDiff{omitted: "the server cannot tell how the contents differ on these nodes"}
	case c.to.varies:
		return contentDiff{omitted: "the diff differs from node to node; `lockstep render --node NAME --file PATH` prints one node's file"}
	}
	shown := c.diff(a.Parts(), b.Parts(), secret)
	if own && c.to.sample != "" && shown.hunks != "" && shown.omitted == "" {
		shown.omitted = "the lines that stay are those of " + c.to.sample
	}
	return shown
}
