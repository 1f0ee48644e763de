package expand

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// value is what an expression yields.
type value interface {
	// noun names the type in an error.
	noun() string
	// truth is what `if` goes by.
	truth() bool
}

type (
	null    struct{}
	boolean bool
	str     string
	// number is spelled as in JSON, and as the user wrote it.
	number string
	// secret is text with a secret's value in it. It can be printed, quoted and encoded, but decides nothing, so that the
	// server's expansion with a placeholder takes the same path as the node's.
	secret string
	list   []value
)

// role tells the maps that a template is given from those in its values.
type role int

const (
	otherMap role = iota
	rootMap
	nodeMap
	labelsMap
	factsMap
	valuesMap
)

type mapping struct {
	role  role
	items map[string]value
	// under has the keys that items lacks.
	under *mapping
}

func (null) noun() string     { return "null" }
func (boolean) noun() string  { return "true or false" }
func (str) noun() string      { return "text" }
func (number) noun() string   { return "a number" }
func (secret) noun() string   { return "a secret" }
func (list) noun() string     { return "a list" }
func (*mapping) noun() string { return "a map" }

func (null) truth() bool       { return false }
func (b boolean) truth() bool  { return bool(b) }
func (s str) truth() bool      { return s != "" }
func (secret) truth() bool     { return true }
func (l list) truth() bool     { return len(l) > 0 }
func (m *mapping) truth() bool { return len(m.items) > 0 || m.under != nil && m.under.truth() }

func (n number) truth() bool {
	f, _ := strconv.ParseFloat(string(n), 64)
	return f != 0
}

func (m *mapping) get(key string) (value, bool) {
	if v, ok := m.items[key]; ok || m.under == nil {
		return v, ok
	}
	return m.under.get(key)
}

func (m *mapping) keys() []string {
	keys := slices.Collect(maps.Keys(m.items))
	if m.under != nil {
		keys = slices.AppendSeq(keys, maps.Keys(m.under.items))
	}
	return sorted(keys)
}

func stringMap(r role, from map[string]string) *mapping {
	m := &mapping{role: r, items: make(map[string]value, len(from))}
	for key, s := range from {
		m.items[key] = str(s)
	}
	return m
}

const maxNumber = 40

var jsonNumber = regexp.MustCompile(`^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?$`)

// IsNumber says whether a spelling stands for a number. Others, such as 0644 and 0x1F, are kept as text.
func IsNumber(spelling string) bool {
	if spelling == "" || len(spelling) > maxNumber {
		return false
	}
	whole := spelling[0] != '0' && !strings.ContainsFunc(spelling, func(r rune) bool { return r < '0' || r > '9' })
	return whole || jsonNumber.MatchString(spelling) // The pattern is slow, and a loop asks in each round.
}

func spelled(s string) value {
	if IsNumber(s) {
		return number(s)
	}
	return str(s)
}

func integer(i int64) value { return number(strconv.FormatInt(i, 10)) }

// decodeValues reads a JSON object. An empty string has no values.
func decodeValues(object string) (*mapping, error) {
	if object == "" {
		return &mapping{}, nil
	}
	decoder := json.NewDecoder(strings.NewReader(object))
	decoder.UseNumber()
	var decoded map[string]any
	if decoder.Decode(&decoded) != nil {
		return nil, mistake("the values are not a JSON object")
	}
	return fromObject(decoded), nil
}

func fromObject(object map[string]any) *mapping {
	m := &mapping{items: make(map[string]value, len(object))}
	for key, item := range object {
		m.items[key] = fromJSON(item)
	}
	return m
}

func fromJSON(decoded any) value {
	switch v := decoded.(type) {
	case bool:
		return boolean(v)
	case string:
		return str(v)
	case json.Number:
		return spelled(string(v))
	case map[string]any:
		return fromObject(v)
	case []any:
		l := make(list, len(v))
		for i, item := range v {
			l[i] = fromJSON(item)
		}
		return l
	}
	return null{}
}

// asText returns what a value prints as.
func asText(v value) (string, error) {
	switch v := v.(type) {
	case str:
		return string(v), nil
	case number:
		return string(v), nil
	case secret:
		return string(v), nil
	case boolean:
		return strconv.FormatBool(bool(v)), nil
	case null:
		return "", &Error{Kind: MissingValue, Problem: "a value is null or absent, and so cannot be printed: " +
			"give it a value, or a fallback with `default`"}
	}
	return "", mistake("%s cannot be printed as it is: use `range`, `join` or `toJson`", v.noun())
}

// asInteger also reads text, which is what facts and labels are. A leading zero does not make it octal.
func asInteger(v value) (int64, error) {
	if s, ok := numeral(v); ok {
		if i, err := strconv.ParseInt(s, 10, 64); err == nil {
			return i, nil
		}
	}
	return 0, mistake("it needs a whole number, and got %s that is not one", v.noun())
}

// numeral returns the spelling of a number, or of text that may be one.
func numeral(v value) (string, bool) {
	switch v := v.(type) {
	case number:
		return string(v), true
	case str:
		return string(v), v != "" && len(v) <= maxNumber && strings.Trim(string(v), "0123456789+-.") == ""
	}
	return "", false
}

func asFloat(v value) (float64, error) {
	if s, ok := numeral(v); ok {
		if f, err := strconv.ParseFloat(s, 64); err == nil {
			return f, nil
		}
	}
	return 0, mistake("it needs a number, and got %s that is not one", v.noun())
}
