package butane

import (
	"reflect"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/canonical"
	"github.com/lockstep-fleet/lockstep/internal/pkgname"
	"github.com/lockstep-fleet/lockstep/renderer/internal/extras"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// schema is the part of JSON Schema, draft 7, that the lockstep variant needs. Editors know that draft best.
type schema struct {
	Dialect              string            `json:"$schema"`
	Title                string            `json:"title"`
	Description          string            `json:"description"`
	Type                 []string          `json:"type"`
	Enum                 []string          `json:"enum"`
	Pattern              string            `json:"pattern"`
	Properties           map[string]schema `json:"properties"`
	PatternProperties    map[string]schema `json:"patternProperties"`
	Required             []string          `json:"required"`
	AdditionalProperties *bool             `json:"additionalProperties"`
	Items                *schema           `json:"items"`
	MinItems             int               `json:"minItems"`
	MaxItems             int               `json:"maxItems"`
	AnyOf                []schema          `json:"anyOf"`
}

// descriptions are by field, or by key for one that stands in many places.
var descriptions = map[string]string{
	"name":               "The config's name, which decides its place in the merge. By default it is the file's.",
	"pools":              "The config's roles. By default it has that of --pool.",
	"packages":           "Packages of the machine's own apt or dnf.",
	"packages.version":   "The version that it must have. Without one, any will do, and an apply does not upgrade it.",
	"packages.absent":    "The package must not be installed.",
	"absent":             "Nothing may be at this path.",
	"check":              "A program and its arguments, which must succeed once the files are in place. No shell runs it.",
	"on_change":          "What follows a change: none, reboot, or a list of actions. At the top level, it is for entries with none.",
	"values":             "Values for templates, which all nodes share. Configs' values are merged by key, and the later wins.",
	"node_values":        "Values for single nodes, by their names. Each stands in place of the shared one of its key.",
	"template":           "The contents are a Go template, which each node expands with its name, labels, facts and values.",
	"secret":             "The name of the secret whose value the contents are. The file's mode is then 0600 by default.",
	"ssh_keys_exclusive": "No other key than the configs' may log in as this user.",
}

// required has the key that names the entries of a list.
var required = map[string]string{
	"storage.files": "path", "storage.directories": "path", "storage.links": "path", "storage.trees": "local",
	"systemd.units": "name", "systemd.units.dropins": "name", "passwd.users": "name", "passwd.groups": "name", "packages": "name",
}

// JSONSchema describes the lockstep variant. It has the keys and types that Translate reads, and not every check of a value.
func JSONSchema() []byte {
	latest := spec{Lockstep, versions[Lockstep][len(versions[Lockstep])-1]}
	s := latest.schemaOf(reflect.TypeFor[document](), "")
	s.Dialect, s.Title = "http://json-schema.org/draft-07/schema#", "A Lockstep config: variant "+latest.String()
	s.Properties["variant"], s.Properties["version"] = schema{Enum: []string{Lockstep}}, schema{Enum: []string{latest.name}}
	s.Required = []string{"variant", "version"}
	return canonical.Indented(s)
}

func (s spec) schemaOf(t reflect.Type, field string) schema {
	// Text is read as it is spelt, whatever YAML would make of it.
	scalar := schema{Type: []string{"string", "number", "boolean"}}
	command := schema{Type: []string{"array"}, Items: &scalar, MinItems: 1}
	switch t {
	case reflect.TypeFor[extras.Command]():
		return command
	case reflect.TypeFor[extras.Values]():
		return schema{Type: []string{"object"}}
	case reflect.TypeFor[extras.NodeValues]():
		return schema{Type: []string{"object"}, PatternProperties: map[string]schema{"": {Type: []string{"object", "null"}}}}
	case reflect.TypeFor[extras.OnChange]():
		return onChangeSchema(command)
	case reflect.TypeFor[extras.Package]():
		name, keys := schema{Type: []string{"string"}, Pattern: pkgname.NamePattern}, s.schemaOf(reflect.TypeFor[extras.PackageKeys](), field)
		keys.Properties["name"] = name
		return schema{AnyOf: []schema{name, keys}}
	}
	switch t.Kind() {
	case reflect.Pointer:
		return s.schemaOf(t.Elem(), field)
	case reflect.Slice:
		return schema{Type: []string{"array"}, Items: new(s.schemaOf(t.Elem(), field))}
	case reflect.Struct:
		return s.objectSchema(t, field)
	case reflect.Int:
		return schema{Type: []string{"integer"}}
	case reflect.Bool:
		return schema{Type: []string{"boolean"}}
	}
	return scalar
}

func (s spec) objectSchema(t reflect.Type, field string) schema {
	object := closedObject()
	if key := required[field]; key != "" {
		object.Required = []string{key}
	}
	for key, keyType := range manifest.Keys(t) {
		inner := strings.TrimPrefix(field+"."+key, ".")
		if s.lacks(inner) != "" {
			continue
		}
		property := s.schemaOf(keyType, inner)
		if property.Description = descriptions[inner]; property.Description == "" && slices.Contains(lockstepKeys, key) {
			property.Description = descriptions[key]
		}
		object.Properties[key] = property
	}
	return object
}

func closedObject() schema {
	return schema{Type: []string{"object"}, Properties: map[string]schema{}, AdditionalProperties: new(false)}
}

func onChangeSchema(command schema) schema {
	mapped := func(kind extras.ActionType, value schema) schema {
		action := closedObject()
		action.Properties[string(kind)], action.Required = value, []string{string(kind)}
		return action
	}
	unit := schema{Type: []string{"string"}, Description: "A unit. A name with no suffix is a service."}
	action := schema{AnyOf: []schema{
		mapped(extras.Reload, unit), mapped(extras.Restart, unit), mapped(extras.Run, command), {Enum: []string{string(extras.Drain)}},
	}}
	return schema{AnyOf: []schema{
		{Enum: []string{"none", string(extras.Reboot)}},
		{Type: []string{"array"}, Items: &action, MinItems: 1, MaxItems: extras.MaxActions},
	}}
}
