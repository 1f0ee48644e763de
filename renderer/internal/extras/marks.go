package extras

import (
	"strings"

	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/internal/expand"
	"github.com/lockstep-fleet/lockstep/renderer/internal/content"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// Marked says, in a printed MachineConfig, that some contents of spec.config are a template or stand for a secret.
type Marked struct {
	Subject
	// Append counts a file's appends from 1. It is 0 for the contents.
	Append   int    `json:"append"`
	Template bool   `json:"template"`
	Secret   string `json:"secret"`
}

// MarkedIn lists the templates and the secrets of a config in normal form.
func MarkedIn(cfg types.Config) (all []Marked) {
	ignition.EditParts(cfg, func(part ignition.Part, ref *string) *string {
		if blob := content.Blob(ref); content.IsMarked(ref) {
			marked := Marked{Subject: Subject{Path: part.Name}, Append: part.Index, Template: blob.GetTemplate(), Secret: blob.GetSecret()}
			if part.Kind != ignition.File {
				marked.Path = ""
				marked.Unit, marked.Dropin, _ = strings.Cut(part.Name, "/")
			}
			all = append(all, marked)
		}
		return ref
	})
	return all
}

// ReadMarks reads what spec.lockstep of a MachineConfig says of templates and secrets.
func ReadMarks(v manifest.Value) *ignition.Marks {
	marks := &ignition.Marks{Parts: map[ignition.Part]ignition.Mark{}}
	for _, at := range v.Strict().Get("contents").Items() {
		marked := manifest.Decode[Marked](at)
		part := ignition.Part{Entry: ignition.Entry{Kind: ignition.File, Name: marked.Path}, Index: marked.Append}
		if marked.Dropin != "" {
			part.Entry = ignition.Entry{Kind: ignition.Dropin, Name: marked.Unit + "/" + marked.Dropin}
		} else if marked.Unit != "" {
			part.Entry = ignition.Entry{Kind: ignition.Unit, Name: marked.Unit}
		}
		_, twice := marks.Parts[part]
		if twice || marked.Template == (marked.Secret != "") || (marked.Path != "") == (marked.Unit != "") {
			at.Errorf("an item names one path, unit or drop-in once, and has either template or secret; correct this one")
		} else if marked.Template || CheckSecretName(marked.Secret, at.Get("secret")) {
			marks.Parts[part] = ignition.Mark{Secret: marked.Secret, At: at}
		}
	}
	return marks
}

// CheckSecretName reports a name that no secret can have. It does not quote it, since it may be the value by mistake.
func CheckSecretName(name string, at manifest.Value) bool {
	valid := expand.CheckSecretName(name) == nil
	if !valid {
		at.Errorf("this is not a secret's name, such as db/password; the value itself is given with `lockstep secret set NAME`")
	}
	return valid
}
