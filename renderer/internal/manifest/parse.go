package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/text"
)

// MaxInput is the most bytes that one input may have: as given, and again with aliases expanded or contents decoded.
const MaxInput = 128 << 20

const (
	maxDepth   = 100
	maxValues  = 1_250_000
	maxAliased = 500_000

	bom = "\uFEFF"
)

var (
	errDepth   = fmt.Errorf("values are nested deeper than the limit of %d levels; flatten the document", maxDepth)
	errValues  = InputLimit(fmt.Sprintf("the input has more than the limit of %d values; apply it in parts", maxValues))
	errAliased = fmt.Errorf("aliases expand beyond the limit of %d values or %d MiB; write the values out",
		maxAliased, MaxInput>>20)
)

// Parser reads the files of one input, whose limits they share.
type Parser struct {
	Report *Report

	values       int
	aliased      int
	aliasedBytes int
}

// syntaxError is what stops the reading of a document.
type syntaxError struct {
	line int
	err  error
}

// Documents yields the documents of a file that are well formed and not empty, and reports those that are malformed.
func (p *Parser) Documents(file string, data []byte) iter.Seq[Value] {
	return func(yield func(Value) bool) {
		plain, failure := plainText(data)
		if failure != nil {
			p.Report.Errorf(Position{File: file, Line: failure.line}, "%v", failure.err)
			return
		}
		for line, section := range sections(plain) {
			if p.Exhausted() {
				return
			}
			roots, failure := p.parse(section, line)
			if failure != nil {
				p.Report.Errorf(Position{File: file, Line: failure.line}, "%v", failure.err)
			}
			for _, root := range roots {
				doc := Value{node: root, at: Position{File: file, Line: root.line}, report: p.Report}
				checkKeys(doc)
				if !doc.IsEmpty() && !yield(doc) {
					return
				}
			}
		}
	}
}

// Exhausted reports whether a limit is passed, so that no more documents are read.
func (p *Parser) Exhausted() bool {
	return p.values > maxValues || p.aliased > maxAliased || p.aliasedBytes > MaxInput
}

// parse tries JSON first where it may be JSON, because YAML parsers refuse some of it, such as surrogate escapes.
func (p *Parser) parse(text []byte, line int) ([]*node, *syntaxError) {
	start := skipComments(text)
	if len(start) == 0 {
		return nil, nil
	}
	if start[0] != '{' && start[0] != '[' {
		return p.parseYAML(text, line)
	}
	before := p.values
	roots, failure := p.parseJSON(text, line)
	if failure == nil || isLimit(failure.err) {
		return roots, failure
	}
	p.values = before
	roots, asYAML := p.parseYAML(text, line)
	if asYAML == nil || isLimit(asYAML.err) {
		return roots, asYAML
	}
	return nil, failure
}

func isLimit(err error) bool {
	return errors.Is(err, errDepth) || errors.Is(err, errValues) || errors.Is(err, errAliased)
}

// count charges one value at the given depth to the limits.
func (p *Parser) count(depth int) error {
	p.values++
	switch {
	case depth > maxDepth:
		return errDepth
	case p.values > maxValues:
		return errValues
	}
	return nil
}

// plainText decodes a file, and undoes what editors do to the ends of its lines and to its own end.
func plainText(data []byte) ([]byte, *syntaxError) {
	data, err := text.Decode(data)
	if cause, ok := errors.AsType[*text.EncodingError](err); ok {
		return nil, &syntaxError{cause.Line, cause}
	}
	if bytes.IndexByte(data, '\r') >= 0 {
		data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
		data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	}
	return bytes.TrimRight(data, "\x1a"), nil
}

// sections cuts text at document markers, and yields each part with the number of its first line. Parsed apart, one
// part can be JSON and the next YAML, and a mistake in one does not hide those in the others.
func sections(text []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		start, startLine, offset, number := 0, 1, 0, 0
		begun := false
		for line := range bytes.Lines(text) {
			number++
			end := offset + len(line)
			// Files that were joined with cat keep their byte order marks.
			bare := bytes.TrimPrefix(line, []byte(bom))
			switch {
			case isMarker(bare):
				if begun && !yield(startLine, text[start:offset]) {
					return
				}
				start, startLine = end-len(bare)+len("---"), number
				begun = len(skipComments(text[start:end])) > 0
				if !begun {
					start, startLine = end, number+1
				}
			case !begun && (bytes.HasPrefix(bare, []byte("%YAML")) || len(skipComments(bare)) == 0):
				start, startLine = end, number+1
			case !begun:
				start, begun = end-len(bare), true
			}
			offset = end
		}
		if begun {
			yield(startLine, text[start:])
		}
	}
}

func isMarker(line []byte) bool {
	if !bytes.HasPrefix(line, []byte("---")) && !bytes.HasPrefix(line, []byte("...")) {
		return false
	}
	return len(line) == 3 || line[3] == ' ' || line[3] == '\t' || line[3] == '\n'
}

func skipComments(text []byte) []byte {
	for {
		text = bytes.TrimLeft(text, " \t\n"+bom)
		if len(text) == 0 || text[0] != '#' {
			return text
		}
		_, text, _ = bytes.Cut(text, []byte("\n"))
	}
}

// checkKeys refuses the keys that would be misread wherever they stand.
func checkKeys(v Value) {
	for _, item := range v.Items() {
		checkKeys(item)
	}
	lines := map[string]int{}
	for key, field := range v.Fields() {
		first, twice := lines[key]
		switch {
		case twice:
			field.Errorf("the key is given twice, here and on line %d; keep one, or start a new document with ---", first)
		case strings.HasPrefix(key, "\u00a0"):
			field.Errorf("the line is indented with no-break spaces; replace them with plain spaces")
		}
		lines[key] = field.at.Line
		checkKeys(field)
	}
}
