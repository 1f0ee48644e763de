// Package canonical writes JSON with sorted keys and without what is unset. Stored configs and hashes are made of its
// output, so that may never change, and owes nothing to the order of struct fields or to encoding/json's escaping.
package canonical

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// JSON encodes structs (by their json tags), maps with string keys, slices, pointers, strings, ints and booleans.
func JSON[T any](value T) []byte {
	var w writer
	w.value(reflect.ValueOf(value), 0)
	return w.out
}

// Indented is JSON laid out for people, with a final newline.
func Indented[T any](value T) []byte {
	w := writer{indent: true}
	w.value(reflect.ValueOf(value), 0)
	return append(w.out, '\n')
}

// Raw is JSON that is canonical already.
type Raw string

// UnmarshalJSON implements json.Unmarshaler, for what this package wrote.
func (r *Raw) UnmarshalJSON(data []byte) error {
	*r = Raw(data)
	return nil
}

// IsUnset reports whether a struct field with this value would be left out.
func IsUnset[T any](value T) bool { return unset(reflect.ValueOf(value)) }

func unset(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Slice, reflect.Map:
		return v.Len() == 0
	case reflect.Struct:
		for i := range v.NumField() {
			if !unset(v.Field(i)) {
				return false
			}
		}
		return true
	default:
		return v.IsZero()
	}
}

type writer struct {
	out    []byte
	indent bool
}

type member struct {
	key   string
	value reflect.Value
}

func (w *writer) value(v reflect.Value, depth int) {
	switch v.Kind() {
	case reflect.Pointer:
		w.value(v.Elem(), depth)
	case reflect.String:
		if v.Type() == reflect.TypeFor[Raw]() {
			w.out = append(w.out, v.String()...)
		} else {
			w.quote(v.String())
		}
	case reflect.Int:
		w.out = strconv.AppendInt(w.out, v.Int(), 10)
	case reflect.Bool:
		w.out = strconv.AppendBool(w.out, v.Bool())
	case reflect.Slice:
		w.enclose('[', ']', v.Len(), depth, func(i int) { w.value(v.Index(i), depth+1) })
	case reflect.Struct, reflect.Map:
		all := members(v)
		slices.SortFunc(all, func(a, b member) int { return cmp.Compare(a.key, b.key) })
		w.enclose('{', '}', len(all), depth, func(i int) {
			w.quote(all[i].key)
			w.out = append(w.out, ':')
			if w.indent {
				w.out = append(w.out, ' ')
			}
			w.value(all[i].value, depth+1)
		})
	default:
		panic("canonical: no encoding for " + v.Type().String())
	}
}

func members(v reflect.Value) []member {
	var all []member
	if v.Kind() == reflect.Map {
		for key, value := range v.Seq2() {
			all = append(all, member{key.String(), value})
		}
		return all
	}
	for i := range v.NumField() {
		if unset(v.Field(i)) {
			continue
		}
		field := v.Type().Field(i)
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			all = append(all, member{name, v.Field(i)})
		} else if field.Anonymous {
			all = append(all, members(v.Field(i))...)
		}
	}
	return all
}

func (w *writer) enclose(open, end byte, count, depth int, item func(int)) {
	w.out = append(w.out, open)
	for i := range count {
		if i > 0 {
			w.out = append(w.out, ',')
		}
		w.newline(depth + 1)
		item(i)
	}
	if count > 0 {
		w.newline(depth)
	}
	w.out = append(w.out, end)
}

func (w *writer) newline(depth int) {
	if w.indent {
		w.out = append(append(w.out, '\n'), strings.Repeat("  ", depth)...)
	}
}

// quote also escapes what JSON allows but a terminal would act on, or a YAML parser would take for a line break.
func (w *writer) quote(s string) {
	w.out = append(w.out, '"')
	written := 0
	for i, r := range s {
		var escape string
		switch {
		case r == '"' || r == '\\':
			escape = `\` + string(r)
		case r >= ' ' && r < 0x7f:
			continue
		case r == '\n':
			escape = `\n`
		case r < 0xa0 || r == 0x2028 || r == 0x2029:
			escape = fmt.Sprintf(`\u%04x`, r)
		default:
			continue
		}
		w.out = append(append(w.out, s[written:i]...), escape...)
		written = i + len(string(r))
	}
	w.out = append(append(w.out, s[written:]...), '"')
}
