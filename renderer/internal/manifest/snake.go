package manifest

import (
	"reflect"
	"regexp"
	"strings"
)

// SnakeCase returns a view of a document that has snake_case keys, in exactly that case, where Get and the json tags
// that Decode goes by have camelCase. Decode ignores a key with the warning that lacks returns for it, if that is not
// empty. It is given the key's field without indexes, such as "storage.files.mode".
func (v Value) SnakeCase(lacks func(field string) string) Value {
	v.view.snake, v.view.lacks = true, lacks
	return v
}

// IsSnakeCase reports whether the value is seen through SnakeCase.
func (v Value) IsSnakeCase() bool { return v.view.snake }

// camelCaseWord is a key that stands in a message without quotes, as a user's own names never do.
var camelCaseWord = regexp.MustCompile(`(?:^| )[a-z]+(?:[A-Z][a-z]*)+\b`)

// SpellKeys rewrites the Ignition keys that a message names as the value's document spells them.
func (v Value) SpellKeys(message string) string {
	if !v.view.snake {
		return message
	}
	return camelCaseWord.ReplaceAllStringFunc(message, snakeCase)
}

func snakeCase(key string) string {
	if key == strings.ToLower(key) {
		return key
	}
	var out strings.Builder
	for _, c := range []byte(strings.ReplaceAll(key, "MiB", "Mib")) {
		if c >= 'A' && c <= 'Z' {
			out.WriteByte('_')
			c += 'a' - 'A'
		}
		out.WriteByte(c)
	}
	return out.String()
}

var (
	separators = strings.NewReplacer("_", "", "-", "")
	indexes    = regexp.MustCompile(`\[\d+\]`)
)

func decodeSnakeCase(v Value, out reflect.Value) {
	known := fieldsOf(out.Type())
	parent := indexes.ReplaceAllString(v.at.Field, "")
	for key, value := range v.Fields() {
		field, isKnown := known[strings.ToLower(separators.Replace(key))]
		name := snakeCase(field.name)
		switch lack := v.view.lacks(join(parent, name)); {
		case isKnown && lack == "" && key == name:
			decode(value, out.FieldByIndex(field.index), field.typ)
		case value.IsEmpty() && !v.view.strict:
		case isKnown && lack != "":
			value.Refusef(v.view.strict, "%s", lack)
		case isKnown && v.view.strict:
			value.Errorf("the keys of this format are in lower case, with \"_\" between words; write %q", name)
		case isKnown:
			value.Warnf("ignored, because the keys of this format are in lower case, with \"_\" between words; write %q", name)
		default:
			var names []string
			for _, field := range known {
				if name := snakeCase(field.name); v.view.lacks(join(parent, name)) == "" {
					names = append(names, name)
				}
			}
			value.unknownKey(key, names)
		}
	}
}
