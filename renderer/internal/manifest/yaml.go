package manifest

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// yamlReader copies the library's tree, expanding aliases and merge keys within the limits.
type yamlReader struct {
	parser *Parser
	// offset is the number of the file's lines before the document, and line the one being read.
	offset int
	line   int
}

func (p *Parser) parseYAML(text []byte, line int) ([]*node, *syntaxError) {
	if hasTooManyValues(text) {
		return nil, &syntaxError{line, errValues}
	}
	var roots []*node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, explainYAML(err, text, line)
		}
		r := yamlReader{parser: p, offset: line - 1}
		for _, content := range doc.Content {
			root, err := r.value(content, 0, false)
			if err != nil {
				return nil, &syntaxError{r.line, err}
			}
			roots = append(roots, root)
		}
	}
}

var (
	yamlMessage = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	tabIndent   = regexp.MustCompile(`(?m)^ *\t`)
)

// pasted are the marks of text copied from a page or another language, which the library's messages do not name.
var pasted = []struct {
	pattern *regexp.Regexp
	message string
}{
	{regexp.MustCompile("(?m)^```"), "this is a Markdown fence, not YAML or JSON; remove the ``` lines"},
	{regexp.MustCompile(`(?m)^(//|/\*)`), "neither YAML nor JSON has this kind of comment; remove it, or start it with #"},
	{regexp.MustCompile(`(?m)^[ -]*([\w./-]+:)?\x{a0}`), "the line has a no-break space; replace it with a plain space"},
}

func explainYAML(err error, text []byte, first int) *syntaxError {
	for _, mark := range pasted {
		if at := mark.pattern.FindIndex(text); at != nil {
			return &syntaxError{first + bytes.Count(text[:at[0]], []byte("\n")), errors.New(mark.message)}
		}
	}
	match := yamlMessage.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(match[1])
	problem, fix := match[2], "check the indentation and the quotes from this line on"
	switch {
	case strings.Contains(problem, "exceeded max depth"):
		return &syntaxError{first + max(line-1, 0), errDepth}
	case strings.HasPrefix(problem, "unknown anchor"):
		problem, fix = "an alias names no anchor in this document", "quote a value that starts with *"
	case strings.Contains(problem, "tab character"),
		strings.Contains(problem, "cannot start any token") && tabIndent.Match(text):
		fix = "indent with spaces, not tabs"
	}
	return &syntaxError{first + max(line-1, 0), fmt.Errorf("this is not valid YAML: %s; %s", problem, fix)}
}

func (r *yamlReader) value(from *yaml.Node, depth int, aliased bool) (*node, error) {
	p := r.parser
	if aliased {
		p.aliased++
		p.aliasedBytes += len(from.Value)
		if p.aliased > maxAliased || p.aliasedBytes > MaxInput {
			return nil, errAliased
		}
	} else {
		r.line = from.Line + r.offset
	}
	if err := p.count(depth); err != nil {
		return nil, err
	}
	n := &node{line: from.Line + r.offset}
	switch from.Kind {
	case yaml.AliasNode:
		return r.value(from.Alias, depth+1, true)
	case yaml.MappingNode:
		n.kind = mapping
		return n, r.fields(n, from.Content, depth+1, aliased)
	case yaml.SequenceNode:
		n.kind = list
		for _, item := range from.Content {
			child, err := r.value(item, depth+1, aliased)
			if err != nil {
				return nil, err
			}
			n.children = append(n.children, child)
		}
		return n, nil
	}
	return n, readScalar(n, from)
}

func readScalar(n *node, from *yaml.Node) error {
	switch tag := from.ShortTag(); {
	case tag == "!!null":
	case tag == "!!binary":
		data, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(from.Value), ""))
		if err != nil {
			return errors.New("the !!binary value is not base64; encode it again")
		}
		if n.kind, n.text = scalar, string(data); !utf8.Valid(data) {
			n.text, n.binary = "\uFFFD", n.text
		}
	case !strings.HasPrefix(tag, "!!"):
		// Tags such as !vault and !include stand for another text than the one that follows them.
		return errors.New("the value has a tag that only another tool can expand; expand it first, or quote the value")
	default:
		n.kind, n.text = scalar, from.Value
		n.bare = from.Style == 0 || tag != "!!str"
		if from.Style&yaml.LiteralStyle != 0 {
			n.firstLine = n.line + 1
		}
	}
	return nil
}

func (r *yamlReader) fields(parent *node, pairs []*yaml.Node, depth int, aliased bool) error {
	var merged []*node
	taken := map[string]bool{}
	for i := 0; i+1 < len(pairs); i += 2 {
		key, err := r.value(pairs[i], depth, aliased)
		if err != nil {
			return err
		}
		if key.kind == list || key.kind == mapping {
			return errors.New("a key is not text; if this is a template with {{ }}, expand it first")
		}
		child, err := r.value(pairs[i+1], depth, aliased)
		if err != nil {
			return err
		}
		switch {
		case pairs[i].ShortTag() != "!!merge":
			child.key, child.line = key.text, key.line
			parent.children = append(parent.children, child)
			taken[child.key] = true
		case child.kind == list:
			merged = append(merged, child.children...)
		default:
			merged = append(merged, child)
		}
	}
	for _, source := range merged {
		if source.kind != mapping {
			return errors.New("the merge key << needs a mapping or a list of mappings")
		}
		for _, child := range source.children {
			if !taken[child.key] {
				parent.children = append(parent.children, child)
				taken[child.key] = true
			}
		}
	}
	return nil
}
