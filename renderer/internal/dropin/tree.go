// Package dropin translates the spec of a KubeletConfig or a ContainerRuntimeConfig into files that a stock kubelet and
// CRI-O read. It knows nothing of pools, and adds no defaults. A changed file reboots a fleet, so the package spells its
// output itself and leaves nothing of it to a library.
package dropin

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// Translation is what an object's spec comes to.
type Translation struct {
	// Files are the drop-ins.
	Files []File
	// Spec is the spec in normal form, as a JSON object without the pool selector. It translates to the same files.
	Spec string
}

// File is one drop-in.
type File struct {
	Path string
	Text string
	// From is the part of the document that asked for it.
	From manifest.Value
}

// A setting is a text, a literal, a list or a table. Nil is unset.
type setting interface{ json() string }

type (
	text string
	// A literal is a number or a boolean, spelt as in JSON.
	literal string
	list    []setting
	table   map[string]setting
)

func number(n int64) literal { return literal(strconv.FormatInt(n, 10)) }

func (l literal) json() string { return string(l) }

// json escapes in the one way that JSON, YAML and TOML share.
func (t text) json() string {
	var out strings.Builder
	for _, r := range t {
		switch {
		case r == '"' || r == '\\':
			out.WriteString(`\` + string(r))
		case r >= ' ' && r < 0x7f || r > 0xffff:
			out.WriteRune(r)
		default:
			fmt.Fprintf(&out, `\u%04x`, r)
		}
	}
	return `"` + out.String() + `"`
}

func (l list) json() string {
	items := make([]string, len(l))
	for i, item := range l {
		items[i] = item.json()
	}
	return "[" + strings.Join(items, ", ") + "]"
}

func (t table) json() string {
	var members []string
	for _, key := range slices.Sorted(maps.Keys(t)) {
		members = append(members, text(key).json()+": "+t[key].json())
	}
	return "{" + strings.Join(members, ", ") + "}"
}

// yaml spells a table in block style.
func (t table) yaml(indent string) string {
	var out strings.Builder
	for _, key := range slices.Sorted(maps.Keys(t)) {
		out.WriteString(indent + inline(text(key)) + ":")
		if inner, _ := t[key].(table); len(inner) > 0 {
			out.WriteString("\n" + inner.yaml(indent+"  "))
		} else if items, _ := t[key].(list); len(items) > 0 {
			out.WriteString("\n" + items.yaml(indent+"  "))
		} else {
			out.WriteString(" " + inline(t[key]) + "\n")
		}
	}
	return out.String()
}

func (l list) yaml(indent string) string {
	var out strings.Builder
	for _, item := range l {
		if inner, _ := item.(table); len(inner) > 0 {
			out.WriteString(indent + "- " + strings.TrimLeft(inner.yaml(indent+"  "), " "))
		} else {
			out.WriteString(indent + "- " + inline(item) + "\n")
		}
	}
	return out.String()
}

var (
	plain    = regexp.MustCompile(`^[A-Za-z/][\w./-]*$`)
	keywords = []string{"true", "false", "yes", "no", "y", "n", "on", "off", "null"}
)

// inline leaves out the quotes only where no YAML parser could take the text for anything else.
func inline(s setting) string {
	if t, ok := s.(text); ok && plain.MatchString(string(t)) && !slices.Contains(keywords, strings.ToLower(string(t))) {
		return string(t)
	}
	return s.json()
}
