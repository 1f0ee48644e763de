package butane

import (
	"reflect"

	"github.com/coreos/ignition/v2/config/merge"
	"github.com/coreos/ignition/v2/config/util"

	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// list is one list of the result, with the place in the document that each entry comes from.
type list[T any] struct {
	at      manifest.Value
	entries []T
	places  []manifest.Value
}

func (l *list[T]) add(entry T, at manifest.Value) {
	l.entries, l.places = append(l.entries, entry), append(l.places, at)
}

// view leads from the list to the document. A list that the user did not write is where its first entry comes from.
func (l *list[T]) view() manifest.Value {
	if l.at.IsEmpty() && len(l.places) > 0 {
		return l.places[0].WithItems(l.places)
	}
	return l.at.WithItems(l.places)
}

func translate[From, To any](from []From, at manifest.Value, each func(From, manifest.Value) (To, manifest.Value)) list[To] {
	l := list[To]{at: at}
	for i, entry := range from {
		l.add(each(entry, at.Index(i)))
	}
	return l
}

func listOf[T any](entries []T, at manifest.Value) list[T] {
	return translate(entries, at, func(entry T, at manifest.Value) (T, manifest.Value) { return entry, at })
}

// underlay puts generated entries first, and merges the user's entry of the same key over each, by Ignition's rules.
// That moves the items of an entry's own lists, so inner, unless it is nil, mends the view of such an entry.
func (l *list[T]) underlay(generated list[T], inner func(merged, own T, generatedAt, ownAt manifest.Value) manifest.Value) {
	if len(generated.entries) == 0 {
		return
	}
	index := indexByKey(generated.entries)
	for i, own := range l.entries {
		at := l.places[i]
		j, shared := index[keyOf(own)]
		if !shared {
			generated.add(own, at)
			continue
		}
		// A second entry with this key stays apart, for the validation to refuse.
		delete(index, keyOf(own))
		merged, _ := merge.MergeStructTranscribe(generated.entries[j], own)
		generated.entries[j] = merged.(T)
		if inner != nil {
			at = inner(generated.entries[j], own, generated.places[j], at)
		}
		generated.places[j] = at
	}
	l.entries, l.places = generated.entries, generated.places
}

// mergedItems is the view of a list in which generated items come before the user's own.
func mergedItems[T any](merged, own []T, generatedAt, ownAt manifest.Value) manifest.Value {
	index := indexByKey(own)
	places := make([]manifest.Value, len(merged))
	for i, item := range merged {
		places[i] = generatedAt.Index(i)
		if j, ok := index[keyOf(item)]; ok {
			places[i] = ownAt.Index(j)
		}
	}
	return ownAt.WithItems(places)
}

func indexByKey[T any](entries []T) map[string]int {
	index := make(map[string]int, len(entries))
	for i, entry := range entries {
		index[keyOf(entry)] = i
	}
	return index
}

func keyOf[T any](entry T) string { return util.CallKey(reflect.ValueOf(entry)) }
