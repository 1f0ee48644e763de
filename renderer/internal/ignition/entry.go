package ignition

import (
	"iter"

	"github.com/coreos/ignition/v2/config/util"
	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"
)

// Kind is a kind of entry, spelt as in the API's Origin.
type Kind string

// The kinds of entry. Package and Absent are those of the lockstep variant, and the last five those of a MachineConfig's own fields.
const (
	File            Kind = "file"
	Directory       Kind = "directory"
	Link            Kind = "link"
	Unit            Kind = "unit"
	Dropin          Kind = "dropin"
	User            Kind = "user"
	Group           Kind = "group"
	Disk            Kind = "disk"
	Raid            Kind = "raid"
	Luks            Kind = "luks"
	Filesystem      Kind = "filesystem"
	KernelArgument  Kind = "kernelArgument"
	Package         Kind = "package"
	Absent          Kind = "absent"
	Extension       Kind = "extension"
	OSImage         Kind = "osImage"
	ExtensionsImage Kind = "extensionsImage"
	KernelType      Kind = "kernelType"
	FIPS            Kind = "fips"
)

// Noun is what a message calls an entry of the kind.
func (k Kind) Noun() string {
	if k == Absent {
		return "absent path"
	}
	return string(k)
}

// Entry names one thing that a config asks for.
type Entry struct {
	Kind Kind
	// Name is a path, a name or a value. A drop-in's is "<unit>/<name>".
	Name string
}

// Entries lists what a config names.
func Entries(cfg types.Config) []Entry {
	var all []Entry
	all = appendEntries(all, File, cfg.Storage.Files)
	all = appendEntries(all, Directory, cfg.Storage.Directories)
	all = appendEntries(all, Link, cfg.Storage.Links)
	all = appendEntries(all, Unit, cfg.Systemd.Units)
	all = appendEntries(all, User, cfg.Passwd.Users)
	all = appendEntries(all, Group, cfg.Passwd.Groups)
	all = appendEntries(all, Disk, cfg.Storage.Disks)
	all = appendEntries(all, Raid, cfg.Storage.Raid)
	all = appendEntries(all, Luks, cfg.Storage.Luks)
	all = appendEntries(all, Filesystem, cfg.Storage.Filesystems)
	for _, unit := range cfg.Systemd.Units {
		for _, dropin := range unit.Dropins {
			all = append(all, Entry{Dropin, unit.Name + "/" + dropin.Name})
		}
	}
	for _, word := range cfg.KernelArguments.ShouldExist {
		all = append(all, Entry{KernelArgument, string(word)})
	}
	for _, word := range cfg.KernelArguments.ShouldNotExist {
		all = append(all, Entry{KernelArgument, string(word)})
	}
	return all
}

func appendEntries[T util.Keyed](all []Entry, kind Kind, entries []T) []Entry {
	for _, entry := range entries {
		all = append(all, Entry{kind, entry.Key()})
	}
	return all
}

const unitDirectory = "/etc/systemd/system/"

// Paths yields each path that a config writes or removes, with the entry that does so.
func Paths(cfg types.Config) iter.Seq2[string, Entry] {
	return func(yield func(string, Entry) bool) {
		nodes := appendEntries(nil, File, cfg.Storage.Files)
		nodes = appendEntries(nodes, Directory, cfg.Storage.Directories)
		for _, entry := range appendEntries(nodes, Link, cfg.Storage.Links) {
			if !yield(entry.Name, entry) {
				return
			}
		}
		for _, unit := range cfg.Systemd.Units {
			if (unit.Contents != nil || util.IsTrue(unit.Mask)) && !yield(unitDirectory+unit.Name, Entry{Unit, unit.Name}) {
				return
			}
			for _, dropin := range unit.Dropins {
				entry := Entry{Dropin, unit.Name + "/" + dropin.Name}
				if dropin.Contents != nil && !yield(unitDirectory+unit.Name+".d/"+dropin.Name, entry) {
					return
				}
			}
		}
	}
}
