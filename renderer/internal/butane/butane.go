// Package butane translates a Butane document of any variant and version into Ignition 3.6. It refuses only what has no
// translation, or what the variant's system cannot do: validating the result is the caller's job. It opens no file.
package butane

import (
	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer/internal/content"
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
	// HasMetadata says that the variant is openshift. For the others, Metadata and OpenShift are zero.
	HasMetadata bool
	Metadata    Metadata
	OpenShift   OpenShift
	// View leads from the fields of Ignition, and from "metadata" and "openshift", to the document's.
	View manifest.Value
}

// translator holds the lists that Butane's shorthands add to.
type translator struct {
	spec  spec
	input input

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
	v.DropNullItems()
	v = v.SnakeCase(declared.lacks)
	doc := manifest.Decode[document](v)
	t := translator{spec: declared, input: newInput(local, store)}

	own, ownAt := t.ignition(doc.Ignition, v.Get("ignition"))
	users := translate(doc.Passwd.Users, v.Get("passwd", "users"), t.user)
	t.units = translate(doc.Systemd.Units, v.Get("systemd", "units"), t.unit)
	t.storage(doc.Storage, v.Get("storage"))
	t.mountUnits(doc.Storage, v.Get("storage", "filesystems"))
	paths := t.paths()
	t.trees(doc.Storage.Trees, v.Get("storage", "trees"), paths)
	t.quadlets(doc.Systemd.Quadlets, v.Get("systemd", "quadlets"), paths)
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
	return Translation{
		Ignition: cfg, View: view, SpecialBitsNeed: declared.specialBitsNeed(),
		HasMetadata: declared.variant == openshift, Metadata: doc.Metadata, OpenShift: doc.OpenShift,
	}, true
}

func (t *translator) storage(from storage, at manifest.Value) {
	t.files = translate(from.Files, at.Get("files"), t.file)
	t.directories = listOf(from.Directories, at.Get("directories"))
	t.links = listOf(from.Links, at.Get("links"))
	t.disks = listOf(from.Disks, at.Get("disks"))
	t.raid = listOf(from.Raid, at.Get("raid"))
	t.luks = translate(from.Luks, at.Get("luks"), t.volume)
	t.filesystems = translate(from.Filesystems, at.Get("filesystems"),
		func(fs filesystem, at manifest.Value) (types.Filesystem, manifest.Value) { return fs.Filesystem, at })
}
