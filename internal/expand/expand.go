// Package expand turns a spec with templates and secrets into what one node writes. The node and the server both use it, and
// get the same bytes or the same error. It does no I/O, and reads no clock: its limits count steps and bytes.
//
// The language is Go's text/template, and so is the parser. The evaluator is this package's own, because that of
// text/template cannot be bounded or stopped, and tells of a missing key only in words.
package expand

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Node is what one node adds to a spec.
type Node struct {
	Inputs *pb.Inputs
	Facts  map[string]string
	// Secret returns a secret's value, and whether the node has it. Nil has none.
	Secret func(name string) ([]byte, bool)
}

// Result is a spec as one node has it.
type Result struct {
	// Spec has no template, no secret and no values.
	Spec *pb.MachineSpec
	// Contents are the blobs that stand in place of templates and secrets, by digest.
	Contents map[string][]byte
	// Files are the expanded files, units and drop-ins, by their paths on the machine.
	Files map[string]Used
}

// Used is what went into one file.
type Used struct {
	// Facts are the keys that its templates can read, sorted. The node need not have them all.
	Facts []string
	// Secrets are the names of those whose values it took, sorted.
	Secrets []string
}

// Part is one template or secret of a spec. A file with appends may have several.
type Part struct {
	// Path is where it goes on the machine.
	Path string
	// Kind and Name say which entry has it, as an origin does: "file", "unit" or "dropin".
	Kind, Name string
	// Index is 0 for an entry's contents, and counts a file's appends from 1.
	Index int
	Blob  *pb.Blob
	// Template is nil for contents that are a secret.
	Template *Template
}

// Uses returns what the part can read.
func (p Part) Uses() Uses {
	if p.Template == nil {
		return Uses{Secrets: []string{p.Blob.GetSecret()}}
	}
	return p.Template.Uses
}

// Parts lists the templates and secrets of a spec, without parsing any.
func Parts(spec *pb.MachineSpec) []Part {
	var parts []Part
	add := func(p Part) {
		if p.Blob.GetTemplate() || p.Blob.GetSecret() != "" {
			parts = append(parts, p)
		}
	}
	for _, f := range spec.GetFiles() {
		add(Part{Path: f.GetPath(), Kind: "file", Name: f.GetPath(), Blob: f.GetContents()})
		for i, b := range f.GetAppends() {
			add(Part{Path: f.GetPath(), Kind: "file", Name: f.GetPath(), Index: i + 1, Blob: b})
		}
	}
	for _, u := range spec.GetUnits() {
		file := disruption.UnitDir + "/" + u.GetName()
		if !u.GetMask() {
			add(Part{Path: file, Kind: "unit", Name: u.GetName(), Blob: u.GetContents()})
		}
		for _, d := range u.GetDropins() {
			add(Part{Path: file + ".d/" + d.GetName(), Kind: "dropin", Name: u.GetName() + "/" + d.GetName(), Blob: d.GetContents()})
		}
	}
	return parts
}

// Needed says whether a spec has a template or a secret.
func Needed(spec *pb.MachineSpec) bool { return len(Parts(spec)) > 0 }

// Spec returns a copy of a spec with no template, no secret and no values. Load reads a template's blob, and its errors are
// returned wrapped. Every other error is an *Error.
func Spec(spec *pb.MachineSpec, load func(*pb.Blob) ([]byte, error), n Node) (*Result, error) {
	p, err := Compile(spec, load)
	if err != nil {
		return nil, err
	}
	return p.Expand(n)
}

// Program is a spec whose templates are parsed. Any number of nodes may be expanded from it, also at the same time.
type Program struct {
	Parts  []Part
	spec   *pb.MachineSpec
	values *mapping
}

// Compile parses the templates and the values of a spec.
func Compile(spec *pb.MachineSpec, load func(*pb.Blob) ([]byte, error)) (*Program, error) {
	values, err := decodeValues(spec.GetValues())
	if err != nil {
		return nil, err
	}
	p := &Program{Parts: Parts(spec), spec: spec, values: values}
	parsed, code := map[string]*Template{}, 0
	for i := range p.Parts {
		part := &p.Parts[i]
		if !part.Blob.GetTemplate() {
			continue
		}
		if part.Template = parsed[part.Blob.GetDigest()]; part.Template != nil {
			continue
		}
		source, err := load(part.Blob)
		if err != nil {
			return nil, fmt.Errorf("reading the template of %s: %w", part.Path, err)
		}
		if part.Template, err = Parse(source); err != nil {
			return nil, in(*part, err)
		}
		if code += part.Template.Code; code > MaxSpecCode {
			return nil, in(*part, limit("the pool's templates have more than %d KiB between {{ and }}: use fewer", MaxSpecCode>>10))
		}
		parsed[part.Blob.GetDigest()] = part.Template
	}
	return p, nil
}

// Uses returns what any part can read.
func (p *Program) Uses() Uses {
	var all Uses
	for _, part := range p.Parts {
		all.add(part.Uses())
	}
	all.tidy()
	return all
}

// Expand returns the spec as one node has it.
func (p *Program) Expand(n Node) (*Result, error) {
	run := p.For(n)
	contents, files := make([][]byte, len(p.Parts)), map[string]Used{}
	for i, part := range p.Parts {
		out, err := run.Expand(part)
		if err != nil {
			return nil, err
		}
		contents[i] = out.Data
		used := files[part.Path]
		files[part.Path] = Used{
			Facts:   sorted(slices.Concat(used.Facts, part.Uses().Facts.Of(n.Facts))),
			Secrets: sorted(slices.Concat(used.Secrets, out.Secrets)),
		}
	}
	result := p.With(contents)
	result.Files = files
	return result, nil
}

// With returns the spec with some contents in place of its parts, in their order. The result has no Files.
func (p *Program) With(contents [][]byte) *Result {
	r := &Result{Spec: proto.CloneOf(p.spec), Contents: map[string][]byte{}}
	for i, part := range Parts(r.Spec) {
		named := blob.Of(contents[i])
		part.Blob.Reset()
		part.Blob.Digest, part.Blob.Size = named.GetDigest(), named.GetSize()
		r.Contents[named.GetDigest()] = contents[i]
	}
	if r.Spec == nil {
		return r
	}
	r.Spec.Values = ""
	for _, u := range r.Spec.GetUnits() {
		if u.GetMask() && u.GetContents().GetTemplate() {
			u.Contents = nil
		}
	}
	return r
}

// Run expands parts for one node. They share the limits of a spec.
type Run struct {
	node Node
	root *mapping
	// own are the node's own values.
	own   map[string]value
	err   error
	spent Cost
}

// Output is one expanded part.
type Output struct {
	Data []byte
	// Secrets are the names of those whose values it took.
	Secrets []string
}

// For begins a run for a node.
func (p *Program) For(n Node) *Run {
	own, err := decodeValues(n.Inputs.GetValues())
	if err != nil {
		return &Run{node: n, err: err}
	}
	own.role, own.under = valuesMap, p.values
	node := &mapping{role: nodeMap, items: map[string]value{
		"Name": str(n.Inputs.GetNode()), "Labels": stringMap(labelsMap, n.Inputs.GetLabels()),
	}}
	root := &mapping{role: rootMap, items: map[string]value{"Node": node, "Facts": stringMap(factsMap, n.Facts), "Values": own}}
	return &Run{node: n, root: root, own: own.items}
}

// Expand expands one part. After an error, the run can go on with other parts.
func (r *Run) Expand(part Part) (Output, error) {
	out, err := r.expand(part)
	if err != nil {
		return Output{}, in(part, err)
	}
	return out, nil
}

func (r *Run) expand(part Part) (Output, error) {
	if r.err != nil {
		return Output{}, r.err
	}
	if part.Template == nil {
		data, err := r.secret(part.Blob.GetSecret())
		return Output{Data: data, Secrets: []string{part.Blob.GetSecret()}}, err
	}
	if err := checkPlain("label", BadLabel, part.Template.Uses.Labels, r.node.Inputs.GetLabels()); err != nil {
		return Output{}, err
	}
	if err := checkPlain("fact", BadFact, part.Template.Uses.Facts, r.node.Facts); err != nil {
		return Output{}, err
	}
	out, err := part.Template.execute(r)
	if err != nil || len(bytes.TrimSpace(out.Data)) > 0 {
		return out, err
	}
	switch {
	case part.Kind == "dropin":
		out.Data = nil // An empty drop-in is one that the machine does not have.
	case path.Dir(part.Path) == disruption.UnitDir && part.Index == 0:
		return out, mistake("the unit expands to nothing, which systemd takes for a mask: " +
			"give it contents on every node, with a Condition…= line where it is not to run")
	}
	return out, nil
}

func (r *Run) secret(name string) ([]byte, error) {
	if r.node.Secret != nil {
		if data, ok := r.node.Secret(name); ok {
			return data, nil
		}
	}
	return nil, &Error{Kind: MissingSecret, Key: name, Problem: fmt.Sprintf(
		"the node has no secret %q: set it with `lockstep secret set %s`, for its pool or for the node", name, name)}
}

// in says which part an error is about.
func in(part Part, err error) error {
	var e *Error
	if !errors.As(err, &e) {
		return err
	}
	placed := *e
	placed.Path = part.Path
	return &placed
}

func sorted(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}

// Keys are those of a node's labels, facts or values that a template can read.
type Keys struct {
	// All means that it can read any.
	All bool
	// Names are those that it spells out, sorted.
	Names []string
}

// Any says whether there is a key.
func (k Keys) Any() bool { return k.All || len(k.Names) > 0 }

// Of returns the keys, sorted, for a node that has some labels or facts. It need not have them all.
func (k Keys) Of(has map[string]string) []string {
	if !k.All {
		return k.Names
	}
	return sorted(slices.AppendSeq(slices.Clone(k.Names), maps.Keys(has)))
}
