package show

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// few is how many items of a list one cell names.
const few = 3

// Configs lists configs.
func Configs(configs []*pb.Config) Table {
	t := Table{Header: []string{"NAME", "POOLS", "REVISION", "RELEASE", "OWNER", "PATHS"}}
	for _, c := range configs {
		t.add(c.GetName(), c.GetName(), strings.Join(c.GetPools(), ","), number(c.GetRevision()), c.GetRelease(), c.GetOwner(),
			cmp.Or(text.Some(c.GetPaths(), few, ", "), none))
	}
	return t
}

// Config describes a config, with its manifest if the server sent that.
func Config(w io.Writer, c *pb.Config) {
	fields(w,
		[2]string{"Name", c.GetName()},
		[2]string{"Pools", cmp.Or(strings.Join(c.GetPools(), ", "), none)},
		[2]string{"Labels", Labels(c.GetLabels())},
		[2]string{"Pool selector", c.GetPoolSelector()},
		[2]string{"Release", c.GetRelease()},
		[2]string{"Revision", number(c.GetRevision())},
		[2]string{"Owner", c.GetOwner()},
		[2]string{"File", c.GetFile()},
	)
	section(w, "Paths", list(c.GetPaths()))
	if manifest := strings.TrimSuffix(text.Block(c.GetManifest()), "\n"); manifest != "" {
		fmt.Fprintf(w, "\nManifest:\n  %s\n", strings.ReplaceAll(manifest, "\n", "\n  "))
	}
}

// RenderedConfigs lists rendered configs.
func RenderedConfigs(rendered []*pb.RenderedConfig) Table {
	t := Table{Header: []string{"NAME", "POOL", "REVISION", "CONFIGS"}}
	for _, r := range rendered {
		t.add(r.GetName(), r.GetName(), r.GetPool(), number(r.GetRevision()), cmp.Or(text.Some(r.GetConfigs(), few, ", "), none))
	}
	return t
}

// Rendered describes a rendered config: each entry, and where it came from.
func Rendered(w io.Writer, r *pb.RenderedConfig) {
	fields(w,
		[2]string{"Name", r.GetName()},
		[2]string{"Pool", r.GetPool()},
		[2]string{"Revision", number(r.GetRevision())},
		[2]string{"Configs", cmp.Or(strings.Join(r.GetConfigs(), ", "), none)},
	)
	entries := Table{Header: []string{"KIND", "NAME", "FROM", "OVERRIDES"}}
	for _, o := range r.GetOrigins() {
		entries.add(o.GetName(), o.GetKind(), o.GetName(), o.GetConfig(), strings.Join(o.GetOverrides(), ", "))
	}
	section(w, "Entries", entries)
	section(w, "Downloads", downloads(r.GetSpec()))
}

// downloads lists the contents that nodes fetch themselves.
func downloads(spec *pb.MachineSpec) Table {
	t := Table{Header: []string{"PATH", "URL", "HASH"}}
	for _, file := range spec.GetFiles() {
		for _, part := range append([]*pb.Blob{file.GetContents()}, file.GetAppends()...) {
			if remote := part.GetRemote(); remote != nil {
				t.add(file.GetPath(), file.GetPath(), text.RemoteURL(remote.GetUrl()), remote.GetHash())
			}
		}
	}
	return t
}

// Revisions lists revisions.
func Revisions(revisions []*pb.Revision) Table {
	t := Table{Header: []string{"REVISION", "TIME", "AUTHOR", "SUMMARY", "MESSAGE"}}
	for _, r := range revisions {
		t.add(number(r.GetNumber()), number(r.GetNumber()), clock(r.GetTime()), r.GetAuthor(), r.GetSummary(), r.GetMessage())
	}
	return t
}

// Change prints what an apply, a delete or an undo did, or in a dry run would do.
func Change(w io.Writer, change *pb.Change, dryRun bool) {
	var note string
	if dryRun {
		note = " (dry run)"
	}
	line := func(s string) { fmt.Fprintln(w, text.Line(s)) }
	for _, o := range change.GetObjects() {
		line(o.GetKind() + " " + o.GetName() + " " + o.GetResult() + note)
	}
	switch revision := "revision " + number(change.GetRevision()); {
	case !change.GetChanged():
		line("no change: still " + revision)
	case dryRun:
		line("would make " + revision + "; nothing was stored")
	default:
		line(revision)
	}
	for _, p := range change.GetPools() {
		before, after := cmp.Or(p.GetPreviousTarget(), "no target"), cmp.Or(p.GetTarget(), "no target")
		switch pool := "pool " + p.GetName() + ": "; {
		case p.GetHeld() != "":
			line(pool + "held at " + after + ": " + p.GetHeld())
		case before == after && p.GetNodeValuesChanged():
			line(pool + "stays at " + after + ", with other node_values")
		case before == after:
			line(pool + "stays at " + after)
		default:
			line(pool + before + " -> " + after)
		}
	}
}
