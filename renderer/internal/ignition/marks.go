package ignition

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/coreos/ignition/v2/config/util"
	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/expand"
	"github.com/lockstep-fleet/lockstep/internal/wellknown"
	"github.com/lockstep-fleet/lockstep/renderer/internal/content"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// Part is the contents of a file, a unit or a drop-in, or with an index from 1 one of a file's appends.
type Part struct {
	Entry
	Index int
}

// Mark says that a part is a template, or else that it is the value of a secret.
type Mark struct {
	Secret string
	// At is the key that says so.
	At manifest.Value
	// Optional means that the part may turn out to have no contents.
	Optional bool
}

// Marks are what a document says of its contents that Ignition has no place for. Normalize moves them into the references
// to the contents, so that they go with those in a merge.
type Marks struct {
	Parts map[Part]Mark
	// TreeModes has the files whose mode is only the default of a tree.
	TreeModes map[string]bool
	// Undeclared has the entries that could say whether they are templates, and do not.
	Undeclared map[Entry]bool
	// Sources receives the places of the templates.
	Sources []Source
}

// Source says where a template or a secret was written.
type Source struct {
	Entry
	// Digest is the template's, or for a secret its name.
	Digest string
	At     manifest.Position
	// FirstLine is the document's line on which the template begins. It is 0 unless the template's lines are the document's.
	FirstLine int
	// Local is the file that the template is in, if it is not in the document.
	Local string
}

// Locate returns the position of a line of the template, and what a message must add to that.
func (s Source) Locate(line int) (at manifest.Position, within string) {
	switch at = s.At; {
	case line == 0:
	case s.FirstLine > 0:
		at.Line = s.FirstLine + line - 1
	case s.Local != "":
		within = s.Local + ":" + strconv.Itoa(line) + ": "
	case line > 1:
		within = "line " + strconv.Itoa(line) + " of the template: "
	}
	return at, within
}

// take returns a part's mark. A config that is referred to has none.
func (r Reader) take(part Part) (Mark, bool) {
	if r.Marks == nil || r.depth > 0 {
		return Mark{}, false
	}
	mark, ok := r.Marks.Parts[part]
	delete(r.Marks.Parts, part)
	return mark, ok
}

// markFile marks a file's contents and appends, which are references by now.
func (r Reader) markFile(file *types.File, v manifest.Value) {
	entry := Entry{File, file.Path}
	r.markResource(&file.Contents, Part{entry, 0}, v.Get("contents", "source"))
	for i := range file.Append {
		r.markResource(&file.Append[i], Part{entry, i + 1}, v.Get("append").Index(i).Get("source"))
	}
	if r.Marks == nil || !HasSecret(*file) {
		return
	}
	if unitFile.MatchString(file.Path) || wellknown.QuadletUnit(file.Path) != "" {
		v.Get("path").Errorf(secretInUnit)
	}
	if file.Mode != nil && r.Marks.TreeModes[file.Path] {
		file.Mode = new(*file.Mode & 0o700)
	}
}

// unitFile matches what systemd reads as a unit or a drop-in.
var unitFile = regexp.MustCompile(`/systemd/(system|user)/[^/]+\.(service|socket|timer|path|mount|automount|swap|target|slice|d/[^/]+\.conf)$`)

const (
	secretInUnit = "a unit or a drop-in cannot have a secret, since `systemctl show` tells it to every user; " +
		"put the secret in a file of its own, and name that in EnvironmentFile= or LoadCredential="
	noContents = "there are no contents for this to go with; give them in the same entry"
)

func (r Reader) markResource(res *types.Resource, part Part, at manifest.Value) {
	mark, ok := r.take(part)
	switch blob := content.Blob(res.Source); {
	case !ok:
		r.noticeUndeclared(part.Entry, r.Store.Blobs()[blob.GetDigest()], at)
	case res.Source == nil && mark.Optional:
	case isRemote(res):
		mark.At.Errorf("remote contents cannot be a template or a secret, since the server never sees them; use inline or local")
	case blob == nil:
		mark.At.Errorf(noContents)
	case mark.Secret == "":
		uses := r.parse(part.Entry, r.Store.Blobs()[blob.GetDigest()], at)
		res.Source = new(content.AsTemplate(*res.Source, len(uses.Secrets) > 0))
	case blob.GetSize() > 0:
		mark.At.Errorf(`a secret stands in place of the contents; write their source as "data:,"`)
	default:
		res.Source = new(content.SecretRef(mark.Secret))
		r.Marks.Sources = append(r.Marks.Sources, Source{Entry: part.Entry, Digest: mark.Secret, At: mark.At.Position()})
	}
}

func (r Reader) parse(entry Entry, text []byte, at manifest.Value) expand.Uses {
	source := Source{Entry: entry, Digest: content.BlobOf(text).GetDigest(), At: at.Position(), FirstLine: at.FirstLine()}
	if strings.HasSuffix(at.Position().Field, "local") {
		source.FirstLine, source.Local = 0, at.Text()
	}
	r.Marks.Sources = append(r.Marks.Sources, source)
	if r.Store.Charge(0) != nil { // The limit of the input is on record.
		return expand.Uses{}
	}
	t, err := expand.Parse(text)
	if e, ok := errors.AsType[*expand.Error](err); ok {
		position, within := source.Locate(e.Line)
		r.Outside.Parser.Report.Errorf(position, "%s%s", within, e.Problem)
		t = &expand.Template{Code: min(len(text), expand.MaxSpecCode)}
	}
	if found := jinjaTag.FindIndex(text); found != nil {
		position, within := source.Locate(1 + bytes.Count(text[:found[0]], []byte("\n")))
		r.Outside.Parser.Report.Warnf(position, "%s%s", within, isJinja)
	}
	// Parsing is much slower than copying, so it counts for more against the limit of the input.
	if err := r.Store.Charge(parseCost * t.Code); err != nil {
		at.Errorf("%v", err)
	}
	return t.Uses
}

const parseCost = 16

var jinjaTag = regexp.MustCompile(`\{%[-+]?\s*(if|for|set|include|raw)\s`)

const isJinja = `this looks like Jinja, and nodes would write it as it is; templates are Go's, as in {{ if … }}…{{ end }} ` +
	`and {{ range … }}…{{ end }}, and {{ "{%" }} prints these two characters`

// noticeUndeclared tells of contents that were probably meant to be a template.
func (r Reader) noticeUndeclared(entry Entry, text []byte, at manifest.Value) {
	if r.Marks != nil && r.depth == 0 && r.Marks.Undeclared[entry] && expand.Resembles(text) {
		at.Noticef("this looks like a template, but nodes write it as it is; add template: true, or template: false if that is meant")
	}
}

// markUnits takes the templates out of units and drop-ins, since Ignition would judge them as units. It returns their
// references, by where those belong.
func (r Reader) markUnits(units []types.Unit, v manifest.Value) map[**string]string {
	refs := map[**string]string{}
	mark := func(text **string, entry Entry, at manifest.Value) {
		switch mark, ok := r.take(Part{entry, 0}); {
		case !ok && *text != nil:
			r.noticeUndeclared(entry, []byte(**text), at)
		case !ok:
		case *text == nil:
			mark.At.Errorf(noContents)
		case mark.Secret != "":
			mark.At.Errorf(secretInUnit)
		default:
			if len(r.parse(entry, []byte(**text), at).Secrets) > 0 {
				at.Errorf(secretInUnit)
			}
			refs[text], *text = content.AsTemplate(r.Store.Put([]byte(**text)), false), nil
		}
	}
	for i := range units {
		unit, at := &units[i], v.Index(i)
		mark(&unit.Contents, Entry{Unit, unit.Name}, at.Get("contents"))
		for j := range unit.Dropins {
			dropin := &unit.Dropins[j]
			mark(&dropin.Contents, Entry{Dropin, unit.Name + "/" + dropin.Name}, at.Get("dropins").Index(j).Get("contents"))
		}
	}
	return refs
}

// refuseUnusedMarks reports the marks of parts that the config does not have.
func (r Reader) refuseUnusedMarks() {
	if r.Marks == nil || r.depth > 0 {
		return
	}
	byLine := func(a, b Mark) int { return cmp.Compare(a.At.Position().Line, b.At.Position().Line) }
	for _, mark := range slices.SortedFunc(maps.Values(r.Marks.Parts), byLine) {
		mark.At.Errorf(noContents)
	}
}

// HasSecret says whether a file in normal form has a secret, also through a template.
func HasSecret(file types.File) bool {
	return content.HasSecret(file.Contents.Source) ||
		slices.ContainsFunc(file.Append, func(res types.Resource) bool { return content.HasSecret(res.Source) })
}

// EditParts returns a config in normal form whose references are what edit makes of them. It changes nothing that cfg shares.
func EditParts(cfg types.Config, edit func(Part, *string) *string) types.Config {
	cfg.Storage.Files, cfg.Systemd.Units = slices.Clone(cfg.Storage.Files), slices.Clone(cfg.Systemd.Units)
	for i := range cfg.Storage.Files {
		file := &cfg.Storage.Files[i]
		entry := Entry{File, file.Path}
		file.Contents.Source, file.Append = edit(Part{entry, 0}, file.Contents.Source), slices.Clone(file.Append)
		for j := range file.Append {
			file.Append[j].Source = edit(Part{entry, j + 1}, file.Append[j].Source)
		}
	}
	for i := range cfg.Systemd.Units {
		unit := &cfg.Systemd.Units[i]
		unit.Contents, unit.Dropins = edit(Part{Entry{Unit, unit.Name}, 0}, unit.Contents), slices.Clone(unit.Dropins)
		for j := range unit.Dropins {
			dropin := &unit.Dropins[j]
			dropin.Contents = edit(Part{Entry{Dropin, unit.Name + "/" + dropin.Name}, 0}, dropin.Contents)
		}
	}
	return cfg
}

// WithoutMarked returns a config in normal form less the files and the units that have a template or a secret.
func WithoutMarked(cfg types.Config) types.Config {
	marked := map[string]bool{}
	cfg.Storage.Files = slices.DeleteFunc(slices.Clone(cfg.Storage.Files), func(f types.File) bool {
		marked[f.Path] = content.IsMarked(f.Contents.Source) ||
			slices.ContainsFunc(f.Append, func(res types.Resource) bool { return content.IsMarked(res.Source) })
		return marked[f.Path]
	})
	cfg.Storage.Links = slices.DeleteFunc(slices.Clone(cfg.Storage.Links), func(l types.Link) bool {
		return util.IsTrue(l.Hard) && l.Target != nil && marked[desired.Linked(l.Path, *l.Target)] // Ignition would fail on it.
	})
	cfg.Systemd.Units = slices.DeleteFunc(slices.Clone(cfg.Systemd.Units), func(u types.Unit) bool {
		return content.IsMarked(u.Contents) ||
			slices.ContainsFunc(u.Dropins, func(d types.Dropin) bool { return content.IsMarked(d.Contents) })
	})
	return cfg
}
