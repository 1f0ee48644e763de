package manifest

import (
	"maps"
	"slices"
)

// view says where the parts of a Value lead, for a document whose translation has another shape than it has.
type view struct {
	// keys and items stand in for the value's own. The values below it do not inherit them.
	keys  map[string]Value
	items []Value
	whole bool

	strict bool

	snake bool
	lacks func(field string) string
}

// With returns a view in which Get(key) leads to another place.
func (v Value) With(key string, to Value) Value {
	keys := make(map[string]Value, len(v.view.keys)+1)
	maps.Copy(keys, v.view.keys)
	keys[key] = to
	v.view.keys = keys
	return v
}

// WithItems returns a view in which Index leads to the given places.
func (v Value) WithItems(items []Value) Value {
	v.view.items = items
	return v
}

// Whole returns a view in which every part is unset, and has the value's position. It is for what was generated from it.
func (v Value) Whole() Value {
	v.view.whole = true
	return v
}

// Muted returns a view that records nothing, for a value that is checked more than once.
func (v Value) Muted() Value {
	v.muted = true
	return v
}

// Strict returns a view in which Decode refuses the keys that it would ignore with a warning.
func (v Value) Strict() Value {
	v.view.strict = true
	return v
}

// DropNullItems takes the null items out of all lists in the value, but for those under the given keys. The others keep their
// indexes in messages.
func (v Value) DropNullItems(except ...string) {
	if v.node != nil {
		v.node.dropNullItems(except)
	}
}

func (n *node) dropNullItems(except []string) {
	if slices.Contains(except, n.key) {
		return
	}
	kept := n.children[:0]
	for i, child := range n.children {
		if n.kind != list || child.kind != null {
			child.dropped += i - len(kept)
			child.dropNullItems(except)
			kept = append(kept, child)
		}
	}
	n.children = kept
}
