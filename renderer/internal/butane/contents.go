package butane

import (
	"bytes"
	"strings"
	"unicode/utf8"

	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/internal/text"
	"github.com/lockstep-fleet/lockstep/renderer/internal/content"
	"github.com/lockstep-fleet/lockstep/renderer/internal/extras"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// resource turns inline or local contents into a source. One that is refused comes back empty, so that nothing more
// is said about it.
func (t *translator) resource(from resource, at manifest.Value) (_ types.Resource, _ manifest.Value, ok bool) {
	var data []byte
	var origin manifest.Value
	switch {
	case from.Inline == nil && from.Local == nil:
		return from.Resource, at, true
	case from.Inline != nil && from.Local != nil, from.Source != nil:
		at.Errorf("only one of source, inline and local can be given; keep one")
	case from.Inline != nil:
		origin = at.Get("inline")
		data, ok = []byte(*from.Inline), true
	default:
		origin = at.Get("local")
		data, ok = t.input.file(*from.Local, origin)
	}
	if !ok || !t.input.admit(len(data), origin) {
		return types.Resource{}, at, false
	}
	from.Source = new(content.DataURL(data))
	return from.Resource, at.With("source", origin), true
}

func (t *translator) resources(from []resource, at manifest.Value) ([]types.Resource, manifest.Value) {
	out := list[types.Resource]{at: at}
	for i, item := range from {
		if res, at, ok := t.resource(item, at.Index(i)); ok {
			out.add(res, at)
		}
	}
	return out.entries, out.view()
}

func (t *translator) ignition(from ignitionSection, at manifest.Value) (types.Ignition, manifest.Value) {
	out := types.Ignition{Proxy: from.Proxy, Timeouts: from.Timeouts}
	config, tls := at.Get("config"), at.Get("security", "tls")
	var merge, replace, authorities manifest.Value
	out.Config.Merge, merge = t.resources(from.Config.Merge, config.Get("merge"))
	out.Config.Replace, replace, _ = t.resource(from.Config.Replace, config.Get("replace"))
	out.Security.TLS.CertificateAuthorities, authorities =
		t.resources(from.Security.TLS.CertificateAuthorities, tls.Get("certificateAuthorities"))
	return out, at.With("config", config.With("merge", merge).With("replace", replace)).
		With("security", at.Get("security").With("tls", tls.With("certificateAuthorities", authorities)))
}

func (t *translator) file(from file, at manifest.Value) (types.File, manifest.Value) {
	out := from.File
	own, appends := t.markFile(from, at)
	contents, contentsAt, ok := t.resource(own, at.Get("contents"))
	if !ok {
		out.Overwrite = nil
		delete(t.marks.Parts, ignition.Part{Entry: ignition.Entry{Kind: ignition.File, Name: from.Path}})
	}
	out.Contents, at = contents, at.With("contents", contentsAt)
	if len(from.Append) > 0 {
		fragments, fragmentsAt := t.resources(appends, at.Get("append"))
		out.Append, at = fragments, at.With("append", fragmentsAt)
	}
	return out, at
}

func (t *translator) volume(from luks, at manifest.Value) (types.Luks, manifest.Value) {
	out := from.Luks
	key, keyAt, _ := t.resource(from.KeyFile, at.Get("keyFile"))
	out.KeyFile = key
	return out, at.With("keyFile", keyAt)
}

func (t *translator) unit(from unit, at manifest.Value) (types.Unit, manifest.Value) {
	out := from.Unit
	t.extras.Give(extras.Subject{Unit: out.Name}, from.Keys)
	t.markUnit(from.Template, ignition.Unit, out.Name, at)
	out.Contents, at = t.unitText(from.Contents, from.ContentsLocal, at)
	dropins := translate(from.Dropins, at.Get("dropins"), func(from dropin, at manifest.Value) (types.Dropin, manifest.Value) {
		t.extras.Give(extras.Subject{Unit: out.Name, Dropin: from.Name}, from.Keys)
		t.markUnit(from.Template, ignition.Dropin, out.Name+"/"+from.Name, at)
		from.Contents, at = t.unitText(from.Contents, from.ContentsLocal, at)
		return from.Dropin, at
	})
	out.Dropins = dropins.entries
	return out, at.With("dropins", dropins.view())
}

// unitText returns the contents of a unit or a drop-in, and its view. Ignition has them as a JSON string, so they
// cannot be just any bytes.
func (t *translator) unitText(contents *string, local string, at manifest.Value) (*string, manifest.Value) {
	if local == "" {
		return contents, at
	}
	data, origin, ok := t.contents(contents, local, at)
	at = at.With("contents", origin)
	if !ok {
		return nil, at
	}
	decoded, ok := localText(data, origin)
	switch {
	case !ok:
		return nil, at
	case utf8.Valid(data):
		// Butane keeps a UTF-8 byte order mark, which systemd skips. To drop it would change the rendered config.
		return new(string(data)), at
	}
	return &decoded, at
}

// localText decodes a local file that must be text.
func localText(data []byte, origin manifest.Value) (string, bool) {
	decoded, err := text.Decode(data)
	if err != nil {
		origin.Errorf("%v", err)
	}
	return string(decoded), err == nil
}

// contents returns the bytes of an entry that has contents or contents_local, and the one of them that it has.
func (t *translator) contents(contents *string, local string, at manifest.Value) (data []byte, origin manifest.Value, ok bool) {
	origin = at.Get("contentsLocal")
	switch {
	case local != "" && contents != nil:
		origin.Errorf("only one of contents and contents_local can be given; keep one")
	case local != "":
		data, ok = t.input.file(local, origin)
	case contents != nil:
		data, origin, ok = []byte(*contents), at.Get("contents"), true
	default:
		origin, ok = at, true
	}
	return data, origin, ok && t.input.admit(len(data), origin)
}

// user makes one item of each local key file. The normal form has one for each line.
func (t *translator) user(from user, at manifest.Value) (types.PasswdUser, manifest.Value) {
	if from.SSHKeysExclusive != nil {
		t.extras.Users = append(t.extras.Users, extras.User{Name: from.Name, SSHKeysExclusive: *from.SSHKeysExclusive})
	}
	if len(from.SSHAuthorizedKeysLocal) == 0 {
		return from.PasswdUser, at
	}
	keys := listOf(from.SSHAuthorizedKeys, at.Get("sshAuthorizedKeys"))
	for i, name := range from.SSHAuthorizedKeysLocal {
		origin := at.Get("sshAuthorizedKeysLocal").Index(i)
		data, ok := t.input.file(name, origin)
		if !ok || !t.input.admitOverhead(len(data)+entryCost*bytes.Count(data, []byte("\n")), origin) {
			continue
		}
		if lines, ok := localText(data, origin); ok {
			// Files that were joined with cat keep their byte order marks, and sshd would take one for a part of a key.
			keys.add(types.SSHAuthorizedKey(strings.ReplaceAll(lines, "\uFEFF", "")), origin)
		}
	}
	from.SSHAuthorizedKeys = keys.entries
	return from.PasswdUser, at.With("sshAuthorizedKeys", keys.view())
}
