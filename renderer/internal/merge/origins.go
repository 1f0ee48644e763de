package merge

import (
	"cmp"
	"slices"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/machineconfig"
)

// Sources knows which configs name each entry.
type Sources struct {
	configs []*machineconfig.Config
	// named holds indexes into configs, in rising order.
	named map[ignition.Entry][]int
}

// Trace indexes configs that are in merge order.
func Trace(configs []*machineconfig.Config) Sources {
	s := Sources{configs: configs, named: map[ignition.Entry][]int{}}
	for i, c := range configs {
		for _, entry := range c.Spec.Entries() {
			key := contested(entry)
			if indexes := s.named[key]; len(indexes) == 0 || indexes[len(indexes)-1] != i {
				s.named[key] = append(indexes, i)
			}
		}
	}
	return s
}

// contested is the same for all entries that override each other.
func contested(entry ignition.Entry) ignition.Entry {
	switch entry.Kind {
	case ignition.Directory, ignition.Link, ignition.Absent:
		entry.Kind = ignition.File
	case ignition.OSImage, ignition.ExtensionsImage, ignition.KernelType:
		entry.Name = ""
	}
	return entry
}

// names lists the configs that name an entry, in merge order.
func (s Sources) names(entry ignition.Entry) []string {
	var names []string
	for _, i := range s.named[contested(entry)] {
		names = append(names, s.configs[i].Name)
	}
	return names
}

// last is the index of the config that wins an entry of the merged spec.
func (s Sources) last(entry ignition.Entry) int {
	indexes := s.named[contested(entry)]
	return indexes[len(indexes)-1]
}

// Origins says where each entry of the merged spec came from, ordered by kind and name.
func (s Sources) Origins(merged machineconfig.Spec) []*lockstepv1.Origin {
	entries := merged.Entries()
	slices.SortFunc(entries, func(a, b ignition.Entry) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	})
	var origins []*lockstepv1.Origin
	for _, entry := range slices.Compact(entries) {
		names := s.names(entry)
		origin := &lockstepv1.Origin{Kind: string(entry.Kind), Name: entry.Name, Config: names[len(names)-1]}
		origin.Overrides = append(origin.Overrides, names[:len(names)-1]...)
		origins = append(origins, origin)
	}
	return origins
}
