// Package butane translates a Butane document of any variant and version into Ignition 3.6. It refuses only what has no
// translation, or what the variant's system cannot do: validating the result is the caller's job. It opens no file.
package butane

import (
	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer/internal/content"
	"github.com/lockstep-fleet/lockstep/renderer/internal/extras"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// Local returns the file at a clean, relative path, or for a tree the folder and all below it.
type Local func(path string, tree bool) ([]*lockstepv1.LocalFile, error)

// Translation is what a document stands for. It is of no use if errors were reported.
type Translation struct {
	// Ignition has inline and local contents as data URLs.
	Ignition types.Config
	// SpecialBitsNeed is the variant's first version with set-uid, set-gid and sticky bits. It is empty if the
	// declared version has them.
	SpecialBitsNeed string
	// HasMetadata says that the variant is openshift. Only it has labels, and the fields of OpenShift.
	HasMetadata bool
	Metadata    Metadata
	OpenShift   OpenShift
	// Extras is nil unless the variant is lockstep, which also has Pools and Metadata.Name.
	Extras *extras.Written
	Pools  []string
	Marks  *ignition.Marks
	// View leads from the fields of Ignition, and from "metadata" and "openshift", to the document's.
	View manifest.Value
}

// translator holds the lists that Butane's shorthands add to.
type translator struct {
	spec  spec
	input input
	// extras stays empty for all but the lockstep variant, since only that has their keys.
	extras extras.Written
	marks  ignition.Marks

	files       list[types.File]
	directories list[types.Directory]
	links       list[types.Link]
	disks       list[types.Disk]
	raid        list[types.Raid]
	luks        list[types.Luks]
	filesystems list[types.Filesystem]
	units       list[types.Unit]
}

// Translate reads a document. It returns false if the variant or version is not known, or if the contents are past
// the limit of the input, which store keeps count of. If local is nil, local paths are refused.
func Translate(v manifest.Value, local Local, store *content.Store) (Translation, bool) {
	declared, ok := readSpec(v)
	if !ok {
		return Translation{}, false
	}
	// A command must not lose an argument that YAML takes for a null, such as ~, nor a list of values an item.
	v.DropNullItems("check", "run", "values", "node_values")
	if v = v.SnakeCase(declared.lacks); declared.variant == Lockstep {
		v = v.Strict()
	}
	doc := manifest.Decode[document](v)
	t := translator{spec: declared, input: newInput(local, store)}
	t.extras = extras.Written{Document: v, OnChange: doc.OnChange, Packages: doc.Packages, Keys: map[extras.Subject]extras.Keys{}}
	t.extras.Values, t.extras.NodeValues = doc.Values, doc.NodeValues
	t.marks = ignition.Marks{Parts: map[ignition.Part]ignition.Mark{}, TreeModes: map[string]bool{}, Undeclared: map[ignition.Entry]bool{}}

	own, ownAt := t.ignition(doc.Ignition, v.Get("ignition"))
	users := translate(doc.Passwd.Users, v.Get("passwd", "users"), t.user)
	t.units = translate(doc.Systemd.Units, v.Get("systemd", "units"), t.unit)
	t.storage(doc.Storage, v.Get("storage"))
	t.mountUnits(doc.Storage, v.Get("storage", "filesystems"))
	paths := t.paths()
	t.trees(doc.Storage.Trees, v.Get("storage", "trees"), paths)
	t.quadlets(doc.Systemd.Quadlets, v.Get("systemd", "quadlets"), paths)
	t.claimAbsent(paths)
	t.bootDevice(doc.BootDevice, v.Get("bootDevice"))
	t.grub(doc.Grub.Users, v.Get("grub", "users"))
	t.variant(doc, v)
	if t.input.full || own.Config.Replace.Source != nil {
		t.input.forfeit()
	}
	if t.input.full {
		return Translation{}, false
	}

	cfg := types.Config{
		Ignition:        own,
		KernelArguments: doc.KernelArguments,
		Passwd:          types.Passwd{Users: users.entries, Groups: doc.Passwd.Groups},
		Systemd:         types.Systemd{Units: t.units.entries},
		Storage: types.Storage{
			Files: t.files.entries, Directories: t.directories.entries, Links: t.links.entries,
			Disks: t.disks.entries, Raid: t.raid.entries, Luks: t.luks.entries, Filesystems: t.filesystems.entries,
		},
	}
	storageAt := v.Get("storage").
		With("files", t.files.view()).With("directories", t.directories.view()).With("links", t.links.view()).
		With("disks", t.disks.view()).With("raid", t.raid.view()).With("luks", t.luks.view()).
		With("filesystems", t.filesystems.view())
	view := v.With("ignition", ownAt).With("storage", storageAt).
		With("passwd", v.Get("passwd").With("users", users.view())).
		With("systemd", v.Get("systemd").With("units", t.units.view()))
	out := Translation{
		Ignition: cfg, View: view, Marks: &t.marks, SpecialBitsNeed: declared.specialBitsNeed(),
		HasMetadata: declared.variant == openshift, Metadata: doc.Metadata, OpenShift: doc.OpenShift,
	}
	if declared.variant == Lockstep {
		out.Extras, out.Pools, out.Metadata.Name = &t.extras, doc.Pools, doc.Name
	}
	return out, true
}

func (t *translator) storage(from storage, at manifest.Value) {
	t.files = translatePaths(t, from.Files, at.Get("files"), t.file)
	t.directories = translatePaths(t, from.Directories, at.Get("directories"),
		func(d directory, at manifest.Value) (types.Directory, manifest.Value) { return d.Directory, at })
	t.links = translatePaths(t, from.Links, at.Get("links"), func(l link, at manifest.Value) (types.Link, manifest.Value) { return l.Link, at })
	t.disks = listOf(from.Disks, at.Get("disks"))
	t.raid = listOf(from.Raid, at.Get("raid"))
	t.luks = translate(from.Luks, at.Get("luks"), t.volume)
	t.filesystems = translate(from.Filesystems, at.Get("filesystems"),
		func(fs filesystem, at manifest.Value) (types.Filesystem, manifest.Value) { return fs.Filesystem, at })
}
