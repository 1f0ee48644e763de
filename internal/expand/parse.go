package expand

import (
	"bytes"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template/parse"

	"github.com/lockstep-fleet/lockstep/internal/text"
)

// mainName names a template's own tree among those that it defines.
const mainName = "template"

// Template is a parsed template.
type Template struct {
	Uses Uses
	// Code is how many bytes of it are between {{ and }}.
	Code int

	source string
	trees  map[string]*parse.Tree
}

// The parser gives an error's line only as a prefix of its text.
var parserError = regexp.MustCompile(`(?s)^template: ` + mainName + `:(\d+): (.*)$`)

// Parse reads a template, and finds the mistakes that show without a node. Its error is an *Error.
func Parse(source []byte) (*Template, error) {
	if bytes.HasPrefix(source, []byte("\xff\xfe")) || bytes.HasPrefix(source, []byte("\xfe\xff")) {
		return nil, mistake("the template is in UTF-16, in which nothing would be expanded: save it as UTF-8")
	}
	t := &Template{source: string(source), trees: map[string]*parse.Tree{}}
	var err error
	if t.Code, err = measure(t.source); err != nil {
		return nil, err
	}
	tree := parse.New(mainName)
	tree.Mode = parse.SkipFuncCheck
	if _, err := tree.Parse(t.source, "", "", t.trees); err != nil {
		return nil, syntaxError(err)
	}
	if t.Uses, err = analyze(t); err != nil {
		return nil, err
	}
	return t, nil
}

var readsInput = regexp.MustCompile(`\{\{[^{}\n]*(\.(Node\.(Name|Labels)|Facts|Values)\b|\bsecret ")`)

// Resembles says whether some text reads as a template that takes something from a node. The templates of other programs
// seldom do.
func Resembles(source []byte) bool { return readsInput.Match(source[:min(len(source), maxResembling)]) }

// maxResembling keeps the search short, since every file of an input is searched.
const maxResembling = 16 << 10

func syntaxError(err error) error {
	e := mistake("%s", err)
	if m := parserError.FindStringSubmatch(err.Error()); m != nil {
		e.Line, _ = strconv.Atoi(m[1])
		e.Problem = strings.ReplaceAll(m[2], " at "+mainName+":", " at line ")
	}
	e.Problem = text.Clip(text.Line(e.Problem), 200) +
		`: correct the template (text goes in double quotes, a key with a dash or a slash needs index, and {{ "{{" }} prints two braces)`
	return e
}

// at gives an error the line of a node, unless it has one.
func (t *Template) at(node parse.Node, err error) error {
	var e *Error
	if errors.As(err, &e) && e.Line == 0 {
		e.Line = 1 + strings.Count(t.source[:node.Position()], "\n")
	}
	return err
}

// Uses is what a template can read.
type Uses struct {
	// Name is the node's.
	Name                  bool
	Labels, Facts, Values Keys
	// Secrets are sorted.
	Secrets []string
}

func (u *Uses) add(more Uses) {
	u.Name = u.Name || more.Name
	u.Labels = Keys{u.Labels.All || more.Labels.All, append(u.Labels.Names, more.Labels.Names...)}
	u.Facts = Keys{u.Facts.All || more.Facts.All, append(u.Facts.Names, more.Facts.Names...)}
	u.Values = Keys{u.Values.All || more.Values.All, append(u.Values.Names, more.Values.Names...)}
	u.Secrets = append(u.Secrets, more.Secrets...)
}

func (u *Uses) tidy() {
	for _, names := range []*[]string{&u.Labels.Names, &u.Facts.Names, &u.Values.Names, &u.Secrets} {
		*names = slices.Clip(sorted(*names))
	}
}
