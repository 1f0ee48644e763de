package manifest

import (
	"iter"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Skipped is the type of a field that is known and that Decode does not look into.
type Skipped struct{}

// Bytes is the type of a text field that also takes a !!binary value that is not UTF-8.
type Bytes string

// SelfReader is a type that Decode leaves a value to, because the value has several shapes. It is not given a null.
type SelfReader interface{ ReadValue(Value) }

// Decode reads a value into a T by its json tags. It reports every value of a wrong type, which it leaves zero, and
// warns about unknown keys. Lists keep their indexes, so a part of the result can be traced back to its Value.
func Decode[T any](v Value) T { return DecodeOlder[T](v, reflect.TypeFor[T]()) }

// DecodeOlder is Decode for a document that declares an older version of T's schema. Keys that the older type lacks
// are ignored with a warning, as that version's own parser would ignore them.
func DecodeOlder[T any](v Value, older reflect.Type) T {
	var out T
	decode(v, reflect.ValueOf(&out).Elem(), older)
	return out
}

func decode(v Value, out reflect.Value, schema reflect.Type) {
	if !v.IsSet() || out.Type() == reflect.TypeFor[Skipped]() {
		return
	}
	if self, ok := reflect.TypeAssert[SelfReader](out.Addr()); ok {
		self.ReadValue(v)
		return
	}
	if schema.Kind() == reflect.Pointer {
		schema = schema.Elem()
	}
	// Generators write "", {} and [] for what is unset, whatever its type. Only for text is "" a value.
	if v.node.text == "" && len(v.node.children) == 0 && (schema.Kind() != reflect.String || !v.is(scalar)) {
		return
	}
	if out.Kind() == reflect.Pointer {
		target := reflect.New(out.Type().Elem())
		if decode(v, target.Elem(), schema); !v.node.misread {
			out.Set(target)
		}
		return
	}
	switch out.Kind() {
	case reflect.Struct:
		wanted := "a mapping of keys to values"
		if _, isContents := out.Type().FieldByName("Inline"); isContents {
			wanted += ", such as {inline: TEXT}"
		}
		if v.expect(v.is(mapping), wanted) {
			decodeStruct(v, out, schema)
		}
	case reflect.Map:
		if v.expect(v.is(mapping), "a mapping of keys to values") {
			out.Set(reflect.MakeMap(out.Type()))
			for key, field := range v.Fields() {
				item := reflect.New(out.Type().Elem()).Elem()
				decode(field, item, item.Type())
				out.SetMapIndex(reflect.ValueOf(key), item)
			}
		}
	case reflect.Slice:
		if v.expect(v.is(list), `a list, each item after a "- "`) {
			out.Set(reflect.MakeSlice(out.Type(), len(v.node.children), len(v.node.children)))
			for i, item := range v.Items() {
				decode(item, out.Index(i), schema.Elem())
			}
		}
	case reflect.String:
		if v.node.binary != "" {
			if v.expect(out.Type() == reflect.TypeFor[Bytes](), "UTF-8 text, and put binary contents in a data URL") {
				out.SetString(v.node.binary)
			}
		} else if v.expect(v.is(scalar), `text, in quotes if it holds ": " or starts with a bracket`) {
			out.SetString(v.Text())
		}
	case reflect.Int:
		if mistake := misspeltMode(v.node.key, v.Text()); mistake != "" {
			v.Errorf("%s", mistake)
			v.node.misread = true
		} else if number, ok := parseInt(v.Text()); v.expect(ok, "a whole number") {
			out.SetInt(number)
		}
	case reflect.Bool:
		if truth, ok := booleans[strings.ToLower(v.Text())]; v.expect(ok, "true or false") {
			out.SetBool(truth)
		}
	}
}

// booleans are those of YAML 1.1, which kubectl reads.
var booleans = map[string]bool{
	"true": true, "yes": true, "y": true, "on": true,
	"false": false, "no": false, "n": false, "off": false,
}

// parseInt takes a leading zero for octal, as kubectl does.
func parseInt(text string) (int64, bool) {
	if number, err := strconv.ParseInt(text, 0, 0); err == nil {
		return number, true
	}
	number, err := strconv.ParseFloat(text, 64)
	return int64(number), err == nil && number == math.Trunc(number) && math.Abs(number) < 1<<53
}

func (v Value) expect(ok bool, wanted string) bool {
	if !ok {
		found := map[kind]string{scalar: "this value", list: "a list", mapping: "a mapping"}[v.node.kind]
		v.Errorf("%s does not fit here; write %s", found, wanted)
		v.node.misread = true
	}
	return ok
}

func decodeStruct(v Value, out reflect.Value, schema reflect.Type) {
	if v.view.snake {
		decodeSnakeCase(v, out)
		return
	}
	known, declared := fieldsOf(out.Type()), fieldsOf(schema)
	lines := map[string]int{}
	for key, value := range v.Fields() {
		folded := strings.ToLower(key)
		field, isKnown := known[folded]
		older, isDeclared := declared[folded]
		first, twice := lines[folded]
		switch {
		case key == "$patch" || key == "$retainKeys" || strings.HasPrefix(key, "$setElementOrder/"):
			value.Errorf("this is a patch, not a whole object; apply what kustomize builds from it")
		case isKnown && twice:
			value.Errorf("the key is given twice, here and on line %d; keep one", first)
		case isKnown && isDeclared:
			lines[folded] = value.at.Line
			if key != field.name {
				value.Warnf("the key is in the wrong case; write %q", field.name)
			}
			decode(value, out.FieldByIndex(field.index), older.typ)
		case value.IsEmpty() && !v.view.strict:
		case isKnown:
			value.Warnf("ignored, because the declared version does not have this key; declare a newer version")
		default:
			var names []string
			for field := range maps.Values(declared) {
				names = append(names, field.name)
			}
			value.unknownKey(key, names)
		}
	}
}

func (v Value) unknownKey(key string, known []string) {
	if v.view.strict {
		v.Errorf("unknown key; %s", Suggest(key, known))
	} else {
		v.Warnf("unknown key, ignored; %s", Suggest(key, known))
	}
}

type structField struct {
	name  string
	index []int
	typ   reflect.Type
}

var fieldCache sync.Map

// fieldsOf maps the json names of a struct's fields, in lower case, to the fields.
func fieldsOf(t reflect.Type) map[string]structField {
	if cached, ok := fieldCache.Load(t); ok {
		return cached.(map[string]structField)
	}
	fields := map[string]structField{}
	for _, field := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			fields[strings.ToLower(name)] = structField{name, field.Index, field.Type}
		}
	}
	fieldCache.Store(t, fields)
	return fields
}

// Keys yields the keys that Decode reads into a struct through a SnakeCase view, with their types.
func Keys(t reflect.Type) iter.Seq2[string, reflect.Type] {
	return func(yield func(string, reflect.Type) bool) {
		for _, field := range fieldsOf(t) {
			if !yield(snakeCase(field.name), field.typ) {
				return
			}
		}
	}
}

// Suggest says what to write in place of an unknown word: the nearest known one, or all of them if none is near.
func Suggest(word string, known []string) string {
	known = slices.Sorted(slices.Values(known))
	// A word is near if at most half of it differs.
	best, least := "", 0.51
	for _, candidate := range known {
		if len(word) > 3*len(candidate) {
			continue
		}
		edits := distance(strings.ToLower(word), strings.ToLower(candidate))
		if share := float64(edits) / float64(max(len(word), len(candidate))); share < least {
			best, least = candidate, share
		}
	}
	if best != "" {
		return "did you mean " + strconv.Quote(best) + "?"
	}
	return "the known ones are " + strings.Join(known, ", ")
}

// distance is Levenshtein's.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			replace := diagonal
			if a[i] != b[j] {
				replace++
			}
			diagonal, row[j+1] = row[j+1], min(replace, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
