package butane

import (
	"cmp"
	"path"
	"unicode/utf8"

	"github.com/coreos/ignition/v2/config/util"
	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer/internal/content"
	"github.com/lockstep-fleet/lockstep/renderer/internal/extras"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// paths maps each path that has an entry to its kind, and its index in the list of that kind.
type paths map[string]claim

type claim struct {
	kind  ignition.Kind
	index int
	line  int
}

func (t *translator) paths() paths {
	taken := paths{}
	for i, entry := range t.files.entries {
		taken[entry.Path] = claim{ignition.File, i, t.files.places[i].Position().Line}
	}
	for i, entry := range t.directories.entries {
		taken[entry.Path] = claim{ignition.Directory, i, t.directories.places[i].Position().Line}
	}
	for i, entry := range t.links.entries {
		taken[entry.Path] = claim{ignition.Link, i, t.links.places[i].Position().Line}
	}
	return taken
}

// claim takes a path for a generated entry, or refuses it.
func (p paths) claim(name string, kind ignition.Kind, index int, at manifest.Value) bool {
	other, taken := p[name]
	switch {
	case taken && other.kind == ignition.Absent:
		at.Errorf("%s is already absent, from line %d; keep one of them", manifest.Quote(name), other.line)
	case taken:
		at.Errorf("%s is already a %s, from line %d; keep one of them", manifest.Quote(name), other.kind, other.line)
	default:
		p[name] = claim{kind, index, at.Position().Line}
	}
	return !taken
}

// treeCopy is one entry of storage.trees while it is copied.
type treeCopy struct {
	*translator
	tree
	taken paths
	// place is the view of what the tree generates. The modes are checked with the first entry that has them.
	place, fileModeAt, dirModeAt manifest.Value
}

func (t *translator) trees(trees []tree, v manifest.Value, taken paths) {
	for i, from := range trees {
		at := v.Index(i)
		if from.Path = cmp.Or(from.Path, "/"); !path.IsAbs(from.Path) {
			at.Get("path").Errorf(`the path %s is not absolute; start it with "/"`, manifest.Quote(from.Path))
		}
		root, entries, ok := t.input.open(from.Local, true, at.Get("local"))
		if !ok {
			continue
		}
		c := treeCopy{
			translator: t, tree: from, taken: taken,
			place:      at.Get("local").Whole().With("user", at.Get("user")).With("group", at.Get("group")),
			fileModeAt: at.Get("fileMode"), dirModeAt: at.Get("dirMode"),
		}
		// Each entry repeats the tree's path and owner.
		cost := entryCost + len(from.Path) + len(at.Get("user", "name").Text()) + len(at.Get("group", "name").Text())
		for _, entry := range entries {
			if !t.input.admitOverhead(cost+len(entry.GetPath())+len(entry.GetLink()), c.place) {
				break
			}
			c.entry(root, entry)
		}
	}
}

func (c *treeCopy) entry(root string, entry *lockstepv1.LocalFile) {
	name, inside := below(root, entry.GetPath())
	node := types.Node{Path: path.Join("/", c.Path, name), User: c.User, Group: c.Group}
	c.extras.Give(extras.Subject{Path: node.Path}, c.Keys)
	switch {
	case !utf8.ValidString(entry.GetPath()) || !utf8.ValidString(entry.GetLink()):
		c.place.Errorf("the name or the target of %s is not UTF-8; rename it", manifest.Quote(entry.GetPath()))
	case !inside:
		c.place.Errorf("%s was given as a part of the tree, but is not in it; send only what is below the folder",
			manifest.Quote(entry.GetPath()))
	case entry.GetFolder():
		c.directory(node)
	case name == ".":
		c.place.Errorf("the local path %s is not a folder; name a folder, or copy a file with storage.files", manifest.Quote(c.Local))
	case entry.GetLink() != "":
		c.link(node, entry.GetLink())
	case len(entry.GetData()) > content.MaxFile:
		c.place.Errorf("%s is larger than the limit of %d MiB a file; ship it in the OS image",
			manifest.Quote(entry.GetPath()), content.MaxFile>>20)
	case c.input.admit(len(entry.GetData()), c.place):
		c.regularFile(node, entry)
	}
}

func (c *treeCopy) directory(node types.Node) {
	plain := c.DirMode == nil && c.User == types.NodeUser{} && c.Group == types.NodeGroup{}
	if plain || node.Path == "/" || !c.taken.claim(node.Path, ignition.Directory, len(c.directories.entries), c.place) {
		return
	}
	directory := types.Directory{Node: node}
	directory.Mode = cmp.Or(c.DirMode, new(0o755))
	c.directories.add(directory, c.place.With("mode", c.dirModeAt))
	c.dirModeAt = c.dirModeAt.Muted()
}

// regularFile adds a file, or completes the user's entry for it, which then decides the owner.
func (c *treeCopy) regularFile(node types.Node, entry *lockstepv1.LocalFile) {
	own := c.taken[node.Path]
	i := own.index
	if own.kind == ignition.File && util.NilOrEmpty(c.files.entries[i].Contents.Source) {
		at := c.files.places[i]
		c.files.places[i] = at.With("contents", at.Get("contents").With("source", c.place))
	} else if i = len(c.files.entries); c.taken.claim(node.Path, ignition.File, i, c.place) {
		c.files.add(types.File{Node: node}, c.place)
	} else {
		return
	}
	file := &c.files.entries[i]
	file.Contents.Source = new(content.DataURL(entry.GetData()))
	c.marks.TreeModes[file.Path] = file.Mode == nil && c.FileMode == nil
	switch {
	case file.Mode != nil:
	case c.FileMode != nil:
		file.Mode = c.FileMode
		c.files.places[i] = c.files.places[i].With("mode", c.fileModeAt)
		c.fileModeAt = c.fileModeAt.Muted()
	case entry.GetExecutable():
		file.Mode = new(0o755)
	default:
		file.Mode = new(0o644)
	}
}

func (c *treeCopy) link(node types.Node, target string) {
	if own := c.taken[node.Path]; own.kind == ignition.Link && util.NilOrEmpty(c.links.entries[own.index].Target) {
		c.links.entries[own.index].Target = &target
		c.links.places[own.index] = c.links.places[own.index].With("target", c.place)
	} else if c.taken.claim(node.Path, ignition.Link, len(c.links.entries), c.place) {
		c.links.add(types.Link{Node: node, LinkEmbedded1: types.LinkEmbedded1{Target: &target}}, c.place)
	}
}
