package manifest

import (
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

type kind int

const (
	null kind = iota
	// A scalar keeps its spelling. The field that it is read into decides whether it is text, a number or a boolean.
	scalar
	list
	mapping
)

type node struct {
	kind kind
	// line is that of the node's key, if it has one.
	line     int
	key      string
	text     string
	children []*node
	// binary is the bytes of a !!binary scalar that are not UTF-8. Its text is only a stand-in.
	binary string
	// bare means that a scalar has no quotes, no block and no tag.
	bare bool
	// firstLine is where a scalar's text begins, if its lines are the file's.
	firstLine int
	// misread is set once the node is refused for its type, so that nothing more is said about it or its parts.
	misread bool
	// dropped counts the items that DropNullItems took from before this one.
	dropped int
}

func (n *node) empty() bool {
	if n == nil {
		return true
	}
	return n.text == "" && !slices.ContainsFunc(n.children, func(c *node) bool { return !c.empty() })
}

// Value is one place in a document. A place that the document does not have is an empty Value on its parent's line.
type Value struct {
	node   *node
	at     Position
	report *Report
	muted  bool
	moved  map[string]Value
	view   view
}

// Position tells where the value is.
func (v Value) Position() Position { return v.at }

// Errorf records a mistake in the value, unless one is on record: the first check to fail is the most precise.
func (v Value) Errorf(format string, args ...any) {
	if !v.silent() {
		v.report.Errorf(v.at, format, args...)
	}
}

// Warnf records a doubt about the value, unless it is refused already.
func (v Value) Warnf(format string, args ...any) {
	if !v.silent() {
		v.report.Warnf(v.at, format, args...)
	}
}

// Noticef records what is not wrong with the value, but worth knowing.
func (v Value) Noticef(format string, args ...any) {
	if !v.silent() {
		v.report.Noticef(v.at, format, args...)
	}
}

// Refusef is Errorf if refuse is set, and Warnf otherwise.
func (v Value) Refusef(refuse bool, format string, args ...any) {
	if refuse {
		v.Errorf(format, args...)
	} else {
		v.Warnf(format, args...)
	}
}

func (v Value) silent() bool { return v.misread() || v.report.refused[v.at] }

func (v Value) misread() bool { return v.muted || v.node != nil && v.node.misread }

func (v Value) is(k kind) bool { return v.node != nil && v.node.kind == k }

// IsSet reports whether the document has the value, and it is not null.
func (v Value) IsSet() bool { return v.node != nil && v.node.kind != null }

// IsEmpty reports whether the value holds nothing but nulls, empty strings, and lists and mappings of those.
func (v Value) IsEmpty() bool { return v.node.empty() }

// IsList reports whether the value is a list.
func (v Value) IsList() bool { return v.is(list) }

// IsMapping reports whether the value is a mapping.
func (v Value) IsMapping() bool { return v.is(mapping) }

// IsBare reports whether the value is a scalar that is not marked as text, and so may be a number or a boolean.
func (v Value) IsBare() bool { return v.is(scalar) && v.node.bare }

// FirstLine is the line on which the text of a literal block begins. It is 0 for any other value.
func (v Value) FirstLine() int {
	if v.node == nil {
		return 0
	}
	return v.node.firstLine
}

// Text is a scalar as it was spelt. It is empty for anything else.
func (v Value) Text() string {
	if v.node == nil {
		return ""
	}
	return v.node.text
}

// Get follows keys down from a mapping. Like Ignition, it takes a key in any case, unless the view is SnakeCase.
func (v Value) Get(keys ...string) Value {
	for _, key := range keys {
		if to, ok := v.view.keys[key]; ok {
			v = to
			continue
		}
		if v.view.snake {
			key = snakeCase(key)
		}
		var found *node
		if v.is(mapping) {
			for _, child := range v.node.children {
				if child.key == key || found == nil && !v.view.snake && strings.EqualFold(child.key, key) {
					found = child
				}
			}
		}
		v = v.child(found, join(v.at.Field, key))
	}
	return v
}

// Index is an item of a list.
func (v Value) Index(i int) Value {
	if i < len(v.view.items) {
		return v.view.items[i]
	}
	var found *node
	if v.is(list) && i < len(v.node.children) {
		found = v.node.children[i]
		i += found.dropped
	}
	return v.child(found, v.at.Field+"["+strconv.Itoa(i)+"]")
}

// Items yields the items of a list.
func (v Value) Items() iter.Seq2[int, Value] {
	return func(yield func(int, Value) bool) {
		for i := 0; v.is(list) && i < len(v.node.children); i++ {
			if !yield(i, v.Index(i)) {
				return
			}
		}
	}
}

// Fields yields the keys and values of a mapping, in the document's order.
func (v Value) Fields() iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		if !v.is(mapping) {
			return
		}
		for _, child := range v.node.children {
			if !yield(child.key, v.child(child, join(v.at.Field, printable(child.key)))) {
				return
			}
		}
	}
}

// Moved returns a view in which the given fields lead elsewhere. Through it, what is found in the translation of a
// document is reported where the user wrote it.
func (v Value) Moved(fields map[string]Value) Value {
	v.moved = fields
	return v
}

func (v Value) child(n *node, field string) Value {
	if to, ok := v.moved[field]; ok {
		return to.Moved(v.moved)
	}
	v.view.keys, v.view.items = nil, nil
	v.muted = v.misread()
	if v.view.whole {
		v.node = nil
		return v
	}
	v.node, v.at.Field = n, field
	if n != nil {
		v.at.Line = n.line
	}
	return v
}

func join(field, key string) string {
	if field == "" {
		return key
	}
	return field + "." + key
}

var keyLike = regexp.MustCompile(`^\$?[\w./-]{1,100}$`)

// printable hides a key that does not look like one: wrong indentation makes keys of the lines of a secret.
func printable(key string) string {
	if keyLike.MatchString(key) {
		return key
	}
	return "(key)"
}
