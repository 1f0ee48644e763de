// Package show turns the API's messages into tables, descriptions, JSON and YAML. It calls no server, and lets nothing
// through that a terminal would obey.
package show

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// Marshal returns a message in JSON as grpcurl prints it, zero values included. Its white space is not stable.
func Marshal(m proto.Message) ([]byte, error) {
	return protojson.MarshalOptions{EmitUnpopulated: true}.Marshal(m)
}

// JSON indents a JSON document in one fixed way, and escapes the control characters that JSON itself allows.
func JSON(document []byte) ([]byte, error) {
	var indented bytes.Buffer
	if err := json.Indent(&indented, bytes.TrimSpace(document), "", "  "); err != nil {
		return nil, err
	}
	out := bytes.NewBuffer(make([]byte, 0, indented.Len()+1))
	for _, r := range indented.String() {
		if r == '\n' || unicode.IsGraphic(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(out, `\u%04x`, unit)
		}
	}
	out.WriteByte('\n')
	return out.Bytes(), nil
}

// YAML spells a JSON document in YAML, with its keys in the same order.
func YAML(document []byte) ([]byte, error) {
	// Not every JSON string is valid YAML, so the YAML parser cannot be given the document itself.
	decoder := json.NewDecoder(bytes.NewReader(document))
	decoder.UseNumber()
	root, err := yamlNode(decoder)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := encoder.Encode(root); err != nil {
		return nil, err
	}
	if err := encoder.Close(); err != nil {
		return nil, err
	}
	return out.Bytes(), nil
}

func yamlNode(decoder *json.Decoder) (*yaml.Node, error) {
	token, err := decoder.Token()
	if err != nil {
		return nil, err
	}
	node := &yaml.Node{Kind: yaml.ScalarNode, Value: "null"}
	switch value := token.(type) {
	case string:
		node.Tag, node.Value, node.Style = "!!str", value, yamlStyle(value)
	case json.Number:
		node.Value = value.String()
	case bool:
		node.Value = strconv.FormatBool(value)
	case json.Delim:
		if node = (&yaml.Node{Kind: yaml.SequenceNode}); value == '{' {
			node.Kind = yaml.MappingNode
		}
		for decoder.More() {
			child, err := yamlNode(decoder)
			if err != nil {
				return nil, err
			}
			node.Content = append(node.Content, child)
		}
		_, err = decoder.Token()
	}
	return node, err
}

// yaml11 matches what YAML 1.1 takes for a boolean, a number in base 60 or a special key, and the encoder leaves bare.
var yaml11 = regexp.MustCompile(`^(?i:y|n|yes|no|on|off|<<|=|[-+]?[0-9][0-9_]*(:[0-9_.]+)+)$`)

func yamlStyle(s string) yaml.Style {
	odd := func(r rune) bool { return r != '\n' && r != '\t' && !unicode.IsGraphic(r) }
	// The encoder's block style does not always keep leading white space.
	if strings.ContainsFunc(s, odd) || strings.TrimLeft(s, " \t\n") != s || yaml11.MatchString(s) {
		return yaml.DoubleQuotedStyle
	}
	return 0
}
