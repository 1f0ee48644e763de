package butane

import (
	"github.com/lockstep-fleet/lockstep/renderer/internal/extras"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// fileResource is a file's contents, or one of its appends.
type fileResource struct {
	resource
	Secret *string `json:"secret"`
}

// markFile notes which of a file's parts are templates and secrets, and returns the parts with empty contents for each secret.
func (t *translator) markFile(from file, at manifest.Value) (contents resource, appends []resource) {
	t.noteUndeclared(ignition.Entry{Kind: ignition.File, Name: from.Path}, at)
	templates := 0
	mark := func(index int, part fileResource, partAt manifest.Value) resource {
		key := ignition.Part{Entry: ignition.Entry{Kind: ignition.File, Name: from.Path}, Index: index}
		given := part.Inline != nil || part.Local != nil || part.Source != nil
		switch {
		case part.Secret == nil && from.Template:
			// A tree may yet give the contents.
			t.marks.Parts[key] = ignition.Mark{At: at.Get("template"), Optional: !given && len(from.Append) > 0 && index == 0}
			templates++
		case part.Secret == nil:
		case given || part.Compression != nil || part.Verification.Hash != nil || len(part.HTTPHeaders) > 0:
			partAt.Errorf(`a secret is the whole of the contents; remove the other keys, or use {{ secret "NAME" }} in a template`)
		case extras.CheckSecretName(*part.Secret, partAt.Get("secret")):
			t.marks.Parts[key] = ignition.Mark{Secret: *part.Secret, At: partAt.Get("secret")}
			part.Source = new("data:,")
		}
		return part.resource
	}
	contents = mark(0, from.Contents, at.Get("contents"))
	for i, part := range from.Append {
		appends = append(appends, mark(i+1, part, at.Get("append").Index(i)))
	}
	if from.Template && templates == 0 {
		at.Get("template").Errorf("a secret's value is written as it is, and is never a template; remove this key")
	}
	return contents, appends
}

func (t *translator) markUnit(template bool, kind ignition.Kind, name string, at manifest.Value) {
	entry := ignition.Entry{Kind: kind, Name: name}
	t.noteUndeclared(entry, at)
	if template {
		t.marks.Parts[ignition.Part{Entry: entry}] = ignition.Mark{At: at.Get("template")}
	}
}

func (t *translator) noteUndeclared(entry ignition.Entry, at manifest.Value) {
	if t.spec.variant == Lockstep && !at.Get("template").IsSet() {
		t.marks.Undeclared[entry] = true
	}
}
