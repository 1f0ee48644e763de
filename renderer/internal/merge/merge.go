// Package merge makes one spec of many configs by MCO's rules, says where each entry came from, and finds what is
// wrong only with the whole. It never changes a config, and needs no contents.
package merge

import (
	"cmp"
	"maps"
	"slices"

	ignitionmerge "github.com/coreos/ignition/v2/config/merge"
	"github.com/coreos/ignition/v2/config/util"
	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/internal/placement"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/machineconfig"
)

// Compare orders configs for a merge: the worker role first, so that a custom pool overrides what it inherits, and
// otherwise by name. A generated config stands where MCO's name for it would.
func Compare(a, b *machineconfig.Config) int {
	roleA, nameA := a.MergesAs()
	roleB, nameB := b.MergesAs()
	return cmp.Or(cmp.Compare(placement.Rank(roleA), placement.Rank(roleB)), cmp.Compare(nameA, nameB), cmp.Compare(a.Name, b.Name))
}

// Specs merges configs that are in merge order.
func Specs(configs []*machineconfig.Config) machineconfig.Spec {
	var merged machineconfig.Spec
	for _, c := range configs {
		merged.KernelArguments = append(merged.KernelArguments, c.Spec.KernelArguments...)
		merged.Extensions = append(merged.Extensions, c.Spec.Extensions...)
		merged.FIPS = merged.FIPS || c.Spec.FIPS
		merged.KernelType = cmp.Or(c.Spec.KernelType, merged.KernelType)
		merged.OSImage = cmp.Or(c.Spec.OSImage, merged.OSImage)
		merged.ExtensionsImage = cmp.Or(c.Spec.ExtensionsImage, merged.ExtensionsImage)
	}
	slices.Sort(merged.Extensions)
	merged.Extensions = slices.Compact(merged.Extensions)
	merged.Ignition = mergeIgnition(withoutBeaten(configs))
	merged.Extras = mergeExtras(configs)
	return merged
}

// mergeIgnition gives what folding Ignition's merge over the configs gives, but for owners and sources, which are
// replaced whole. A fold would walk all that came before once for every config; here only entries that share a key meet.
func mergeIgnition(configs []types.Config) types.Config {
	var (
		files       = byKey[types.File]{}
		directories = byKey[types.Directory]{}
		links       = byKey[types.Link]{}
		units       = byKey[types.Unit]{}
		users       = byKey[types.PasswdUser]{}
		groups      = byKey[types.PasswdGroup]{}
		firstBoot   = []types.Config{{Ignition: types.Ignition{Version: ignition.Version}}}
	)
	for _, cfg := range configs {
		// Files, directories and links share their keys, and one of another kind starts afresh.
		addNodes(files, cfg.Storage.Files, directories, links)
		addNodes(directories, cfg.Storage.Directories, files, links)
		addNodes(links, cfg.Storage.Links, files, directories)
		units.add(cfg.Systemd.Units)
		users.add(cfg.Passwd.Users)
		groups.add(cfg.Passwd.Groups)
		if part, some := ignition.FirstBoot(cfg); some {
			firstBoot = append(firstBoot, part)
		}
	}
	merged := reduce(firstBoot, mergeFirstBoot)
	for _, entries := range files {
		yieldModes(entries)
	}
	merged.Storage.Files = files.merge(func(parent, child types.File) types.File {
		yieldOwner(&parent.Node, child.Node)
		yieldSource(&parent.Contents, child.Contents)
		return overlay(parent, child)
	})
	merged.Storage.Directories = directories.merge(func(parent, child types.Directory) types.Directory {
		yieldOwner(&parent.Node, child.Node)
		return overlay(parent, child)
	})
	merged.Storage.Links = links.merge(func(parent, child types.Link) types.Link {
		yieldOwner(&parent.Node, child.Node)
		return overlay(parent, child)
	})
	merged.Systemd.Units = units.merge(overlay)
	merged.Passwd.Users = users.merge(overlay)
	merged.Passwd.Groups = groups.merge(overlay)
	merged.KernelArguments = mergeArguments(configs)
	ignition.Sort(&merged)
	return merged
}

// overlay is Ignition's merge of two values.
func overlay[T any](parent, child T) T {
	merged, _ := ignitionmerge.MergeStructTranscribe(parent, child)
	return merged.(T)
}

// yieldOwner keeps one config's id from standing beside another's name.
func yieldOwner(parent *types.Node, child types.Node) {
	if child.User != (types.NodeUser{}) {
		parent.User = types.NodeUser{}
	}
	if child.Group != (types.NodeGroup{}) {
		parent.Group = types.NodeGroup{}
	}
}

// yieldModes keeps a mode that was meant for other contents from making a secret readable: any mode from before the secret,
// and a later one that comes with contents of its own and lets every user read. The entries are of one file, in merge order,
// and are copies.
func yieldModes(entries []types.File) {
	last := lastWithSecret(entries)
	if last < 0 {
		return
	}
	for i, entry := range entries {
		hasContents := entry.Contents.Source != nil || len(entry.Append) > 0
		forAll := entry.Mode != nil && *entry.Mode&0o004 != 0
		if i < last || i > last && hasContents && forAll {
			entries[i].Mode = nil
		}
	}
}

// lastWithSecret returns the index of the last entry whose secret is in the merged file, or -1.
func lastWithSecret(entries []types.File) int {
	replaced := false
	for i, entry := range slices.Backward(entries) {
		if replaced {
			entry.Contents = types.Resource{}
		}
		if ignition.HasSecret(entry) {
			return i
		}
		replaced = replaced || entry.Contents.Source != nil
	}
	return -1
}

// yieldSource keeps a remote source's compression, hash and headers from being applied to another source.
func yieldSource(parent *types.Resource, child types.Resource) {
	if child.Source != nil {
		*parent = types.Resource{}
	}
}

func mergeFirstBoot(parent, child types.Config) types.Config {
	yieldSource(&parent.Ignition.Config.Replace, child.Ignition.Config.Replace)
	keyFiles := map[string]types.Resource{}
	for _, volume := range child.Storage.Luks {
		keyFiles[volume.Name] = volume.KeyFile
	}
	parent.Storage.Luks = slices.Clone(parent.Storage.Luks)
	for i, volume := range parent.Storage.Luks {
		yieldSource(&parent.Storage.Luks[i].KeyFile, keyFiles[volume.Name])
	}
	return overlay(parent, child)
}

// mergeArguments lets the last config to name an argument say whether it should exist.
func mergeArguments(configs []types.Config) types.KernelArguments {
	wanted := map[types.KernelArgument]int{}
	absent := map[types.KernelArgument]bool{}
	next := 0
	for _, cfg := range configs {
		for _, word := range cfg.KernelArguments.ShouldNotExist {
			delete(wanted, word)
		}
		for _, word := range cfg.KernelArguments.ShouldExist {
			delete(absent, word)
			if _, ok := wanted[word]; !ok {
				wanted[word] = next
				next++
			}
		}
		// A config that asks for both keeps both, for Check to find.
		for _, word := range cfg.KernelArguments.ShouldNotExist {
			absent[word] = true
		}
	}
	return types.KernelArguments{
		ShouldExist:    slices.SortedFunc(maps.Keys(wanted), func(a, b types.KernelArgument) int { return wanted[a] - wanted[b] }),
		ShouldNotExist: slices.Collect(maps.Keys(absent)),
	}
}

// byKey holds the entries that share a key, in merge order.
type byKey[T util.Keyed] map[string][]T

func (b byKey[T]) add(entries []T) {
	for _, entry := range entries {
		b[entry.Key()] = append(b[entry.Key()], entry)
	}
}

func addNodes[T, U, V util.Keyed](to byKey[T], entries []T, other byKey[U], another byKey[V]) {
	to.add(entries)
	for _, entry := range entries {
		delete(other, entry.Key())
		delete(another, entry.Key())
	}
}

func (b byKey[T]) merge(pair func(parent, child T) T) []T {
	var merged []T
	for _, entries := range b {
		merged = append(merged, reduce(entries, pair))
	}
	return merged
}

// reduce merges by halves, so that thousands of configs that each add a key to one user do not take quadratic time.
func reduce[T any](items []T, pair func(parent, child T) T) T {
	if len(items) == 1 {
		return items[0]
	}
	half := len(items) / 2
	return pair(reduce(items[:half], pair), reduce(items[half:], pair))
}
