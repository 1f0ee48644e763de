package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strconv"
)

// jsonReader builds nodes from tokens, since unmarshalling would lose lines, repeated keys and the spelling of numbers.
type jsonReader struct {
	parser  *Parser
	decoder *json.Decoder
	// text is what the decoder reads. Its first seen bytes end on line.
	text []byte
	seen int
	line int
}

// parseJSON reads one or more values that follow each other, as jq prints them.
func (p *Parser) parseJSON(text []byte, line int) ([]*node, *syntaxError) {
	if at := excessJSON(text, maxValues-p.values); at >= 0 {
		p.values = maxValues + 1
		return nil, &syntaxError{line + bytes.Count(text[:at], []byte("\n")), errValues}
	}
	var roots []*node
	for {
		rest := skipComments(text)
		if len(rest) == 0 {
			return roots, nil
		}
		line += bytes.Count(text[:len(text)-len(rest)], []byte("\n"))
		r := jsonReader{parser: p, decoder: json.NewDecoder(bytes.NewReader(rest)), text: rest, line: line}
		r.decoder.UseNumber()
		root, err := r.value(0)
		if err != nil {
			return nil, &syntaxError{r.line, explainJSON(err)}
		}
		roots = append(roots, root)
		text, line = rest[r.seen:], r.line
	}
}

// explainJSON replaces the library's message, which quotes the text.
func explainJSON(err error) error {
	switch {
	case isLimit(err):
		return err
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the JSON ends too early; check that the file is complete and every bracket is closed")
	}
	return errors.New("this is not valid JSON; look for a missing comma, quote or bracket, a comment or a bad escape")
}

func (r *jsonReader) token() (json.Token, error) {
	token, err := r.decoder.Token()
	offset := int(r.decoder.InputOffset())
	r.line += bytes.Count(r.text[r.seen:offset], []byte("\n"))
	r.seen = offset
	return token, err
}

func (r *jsonReader) value(depth int) (*node, error) {
	if err := r.parser.count(depth); err != nil {
		return nil, err
	}
	token, err := r.token()
	if err != nil {
		return nil, err
	}
	n := &node{kind: scalar, line: r.line}
	switch token := token.(type) {
	case string:
		n.text = token
	case json.Number:
		n.text, n.bare = token.String(), true
	case bool:
		n.text, n.bare = strconv.FormatBool(token), true
	case json.Delim:
		n.kind = list
		if token == '{' {
			n.kind = mapping
		}
		return n, r.children(n, depth+1)
	default:
		n.kind = null
	}
	return n, nil
}

func (r *jsonReader) children(parent *node, depth int) error {
	for r.decoder.More() {
		var key string
		if parent.kind == mapping {
			token, err := r.token()
			if err != nil {
				return err
			}
			key, _ = token.(string)
		}
		keyLine := r.line
		child, err := r.value(depth)
		if err != nil {
			return err
		}
		if parent.kind == mapping {
			child.key, child.line = key, keyLine
		}
		parent.children = append(parent.children, child)
	}
	_, err := r.token()
	return err
}
