package extras

import (
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/canonical"
	"github.com/lockstep-fleet/lockstep/internal/expand"
	"github.com/lockstep-fleet/lockstep/internal/text"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// The limits on values, in bytes of JSON. Those of one node travel with each of its targets.
const (
	MaxValues        = 1 << 20
	MaxOwnValues     = 64 << 10
	MaxAllNodeValues = 16 << 20
	maxValueDepth    = 32
	maxNodeName      = 253
)

// Values has a JSON value for each key.
type Values map[string]canonical.Raw

// NodeValues has the values of single nodes, by their names.
type NodeValues map[string]Values

// JSON returns the values as an object, or "" if there are none.
func (v Values) JSON() string {
	if len(v) == 0 {
		return ""
	}
	return string(canonical.JSON(v))
}

// Size is about the length of their JSON.
func (v Values) Size() (size int) {
	for key, value := range v {
		size += len(key) + len(value) + len(`"":,`)
	}
	return size
}

// Over returns these values with others laid over them, key by key. It changes neither.
func (v Values) Over(later Values) Values {
	if len(v) == 0 {
		return later
	}
	merged := maps.Clone(v)
	maps.Copy(merged, later)
	return merged
}

// ReadValue implements manifest.SelfReader.
func (v *Values) ReadValue(at manifest.Value) {
	if !at.IsMapping() {
		at.Errorf("values are a mapping of keys to values; write one such as {workers: 4}")
		return
	}
	*v = readObject(at, 0)
}

// ReadValue implements manifest.SelfReader.
func (n *NodeValues) ReadValue(at manifest.Value) {
	if !at.IsMapping() {
		at.Errorf("this is a mapping of nodes' names to their values; write one such as {web-1: {workers: 16}}")
		return
	}
	*n = NodeValues{}
	for name, field := range at.Fields() {
		if name == "" || len(name) > maxNodeName || text.Line(name) != name || strings.ContainsAny(name, " *?,") {
			field.Errorf("the key is not a node's name, and patterns and lists are not taken; give each node a key of its own, " +
				"or let the template go by a label")
		}
		if own := manifest.Decode[Values](field); len(own) > 0 {
			(*n)[name] = own
		}
	}
}

func readObject(at manifest.Value, depth int) Values {
	object := Values{}
	for key, field := range at.Fields() {
		object[key] = readJSON(field, depth+1)
	}
	return object
}

func readJSON(at manifest.Value, depth int) canonical.Raw {
	switch word := at.Text(); {
	case !at.IsSet():
	case depth > maxValueDepth:
		at.Errorf("values are nested deeper than the limit of %d levels; flatten them", maxValueDepth)
	case at.IsMapping():
		return canonical.Raw(canonical.JSON(readObject(at, depth)))
	case at.IsList():
		items := []canonical.Raw{}
		for _, item := range at.Items() {
			items = append(items, readJSON(item, depth+1))
		}
		return canonical.Raw(canonical.JSON(items))
	case at.IsBare() && expand.IsNumber(word):
		return canonical.Raw(word)
	case at.IsBare() && slices.Contains([]string{"true", "True", "TRUE", "false", "False", "FALSE"}, word):
		return canonical.Raw(strings.ToLower(word))
	default:
		if at.IsBare() && (strings.EqualFold(word, "no") || strings.EqualFold(word, "off")) {
			at.Warnf("this is text, which `if` takes for true; write false, or put it in quotes if the text is meant")
		}
		if expand.Resembles([]byte(word)) {
			at.Noticef("a value is never expanded, so a template prints these braces as they are; move them into the template")
		}
		return canonical.Raw(canonical.JSON(manifest.Decode[string](at)))
	}
	return "null"
}

// Excess says which limit the values of a config, or of a merge, are over, or returns "".
func (s Set) Excess() string {
	if s.Values.Size() > MaxValues {
		return "the values are larger than the limit of 1 MiB; put large contents in files"
	}
	all := 0
	for _, name := range slices.Sorted(maps.Keys(s.NodeValues)) {
		size := s.NodeValues[name].Size()
		if all += len(name) + size; size > MaxOwnValues {
			return "the node_values of " + manifest.Quote(name) + " are larger than the limit of 64 KiB; put what nodes share in values"
		}
	}
	if all > MaxAllNodeValues {
		return "the node_values are larger than the limit of 16 MiB; put what nodes share in values"
	}
	return ""
}
