package expand

import (
	"errors"
	"fmt"
	"slices"
	"text/template/parse"

	"github.com/lockstep-fleet/lockstep/internal/text"
)

const maxShownKey = 80

// These end a round of a loop. The parser allows neither outside one.
var (
	errBreak    = errors.New("break")
	errContinue = errors.New("continue")
)

// execution is one template being expanded for one node.
type execution struct {
	t   *Template
	run *Run
	// began is what the run had spent before this template.
	began     Cost
	out       Output
	variables []variable
	// held counts the variables of the templates that called this one.
	held, depth int
}

type variable struct {
	name  string
	value value
}

func (t *Template) execute(r *Run) (Output, error) {
	e := &execution{t: t, run: r, began: r.spent}
	err := e.template(mainName, r.root)
	return e.out, err
}

// charge must be called before the work that it pays for, unless the size of that work has a bound of its own.
func (e *execution) charge(steps, bytes int) error {
	spent := &e.run.spent
	spent.Steps += steps
	spent.Bytes += min(bytes, maxBytes+1)
	switch {
	case spent.Steps-e.began.Steps > maxSteps:
		return limit("the template takes more than %d steps: make its loops shorter", maxSteps)
	case spent.Bytes-e.began.Bytes > maxBytes:
		return limit("the template makes more than %d MiB of text: make it print less", maxBytes>>20)
	case spent.Steps > maxSpecSteps:
		return limit("the pool's templates together take more than %d steps: make their loops shorter", maxSpecSteps)
	case spent.Bytes > maxSpecBytes:
		return limit("the pool's templates together make more than %d MiB of text: make them print less", maxSpecBytes>>20)
	}
	return nil
}

func (e *execution) template(name string, dot value) error {
	outer := e.variables
	// The caller's variables stay in memory for as long as the call lasts.
	if e.held += len(outer); e.held > maxHeld {
		return limit("templates that call each other hold more than %d variables: give the recursion an end", maxHeld)
	}
	e.variables = []variable{{"$", dot}}
	err := e.list(e.t.trees[name].Root, dot)
	e.variables, e.held = outer, e.held-len(outer)
	return err
}

func (e *execution) list(l *parse.ListNode, dot value) error {
	if l == nil {
		return nil
	}
	if e.depth++; e.depth > maxDepth {
		return limit("templates call each other more than %d deep: give the recursion an end", maxDepth)
	}
	defer func() { e.depth-- }()
	for _, node := range l.Nodes {
		if err := e.statement(node, dot); err != nil {
			return e.t.at(node, err)
		}
	}
	return nil
}

func (e *execution) statement(node parse.Node, dot value) error {
	if err := e.charge(1, 0); err != nil {
		return err
	}
	switch n := node.(type) {
	case *parse.TextNode:
		return write(e, n.Text)
	case *parse.ActionNode:
		return e.action(n, dot)
	case *parse.IfNode:
		return e.branch(&n.BranchNode, dot)
	case *parse.WithNode:
		return e.branch(&n.BranchNode, dot)
	case *parse.RangeNode:
		return e.loop(n, dot)
	case *parse.BreakNode:
		return errBreak
	case *parse.ContinueNode:
		return errContinue
	case *parse.TemplateNode:
		inner, err := e.declare(n.Pipe, dot)
		if err == nil {
			err = e.charge(len(n.Name)/bytesPerStep, 0)
		}
		if err != nil {
			return err
		}
		return e.template(n.Name, inner)
	}
	return nil
}

func write[T string | []byte](e *execution, s T) error {
	if err := e.charge(0, len(s)); err != nil {
		return err
	}
	if len(s) > cap(e.out.Data)-len(e.out.Data) {
		// Doubling leaves less garbage than append's own growth.
		e.out.Data = slices.Grow(e.out.Data, max(len(s), min(len(e.out.Data), maxBytes-len(e.out.Data))))
	}
	e.out.Data = append(e.out.Data, s...)
	return nil
}

func (e *execution) action(n *parse.ActionNode, dot value) error {
	v, err := e.declare(n.Pipe, dot)
	if err != nil || len(n.Pipe.Decl) > 0 {
		return err
	}
	s, err := asText(v)
	if err != nil {
		if field, ok := n.Pipe.Cmds[len(n.Pipe.Cmds)-1].Args[0].(*parse.FieldNode); ok {
			return about(text.Clip(field.String(), maxShownKey), err)
		}
		return err
	}
	return write(e, s)
}

// about puts the name of a field or a function before an error's problem.
func about(name string, err error) error {
	var e *Error
	if errors.As(err, &e) && e.Kind != Limit && e.Key == "" {
		e.Problem = name + ": " + e.Problem
	}
	return err
}

func (e *execution) forget(from int) { e.variables = e.variables[:from] }

func (e *execution) branch(n *parse.BranchNode, dot value) error {
	defer e.forget(len(e.variables))
	v, err := e.declare(n.Pipe, dot)
	switch {
	case err != nil:
		return err
	case !v.truth():
		return e.list(n.ElseList, dot)
	case n.NodeType == parse.NodeWith:
		return e.list(n.List, v)
	}
	return e.list(n.List, dot)
}

func (e *execution) loop(n *parse.RangeNode, dot value) error {
	defer e.forget(len(e.variables))
	over, err := e.declare(n.Pipe, dot)
	if err != nil {
		return err
	}
	count, item, err := e.items(over)
	if err != nil {
		return about("range", err)
	}
	if count <= 0 {
		return e.list(n.ElseList, dot)
	}
	declared := len(e.variables)
	for i := range count {
		key, v := item(i)
		if err := e.charge(2, 0); err != nil {
			return err
		}
		for j, name := range n.Pipe.Decl {
			slot, err := e.variable(name.Ident[0])
			if err != nil {
				return err
			}
			if slot.value = v; j < len(n.Pipe.Decl)-1 {
				slot.value = key
			}
		}
		err := e.list(n.List, v)
		e.forget(declared)
		if errors.Is(err, errBreak) {
			break
		}
		if err != nil && !errors.Is(err, errContinue) {
			return err
		}
	}
	return nil
}

// items returns how many rounds a loop has, and the key and the value of each.
func (e *execution) items(over value) (int64, func(int64) (key, v value), error) {
	switch over := over.(type) {
	case null:
		return 0, nil, nil
	case list:
		return int64(len(over)), func(i int64) (value, value) { return integer(i), over[i] }, nil
	case *mapping:
		keys, err := e.keys(over)
		return int64(len(keys)), func(i int64) (value, value) {
			v, _ := over.get(keys[i])
			return str(keys[i]), v
		}, err
	}
	count, err := asInteger(over)
	if err != nil {
		return 0, nil, mistake("it needs a list, a map or a whole number, and got %s", over.noun())
	}
	return count, func(i int64) (value, value) {
		v := integer(i)
		return v, v
	}, nil
}

// keys returns a map's keys in order, and charges for sorting them.
func (e *execution) keys(m *mapping) ([]string, error) {
	keys, steps := m.keys(), 0
	for _, key := range keys {
		steps += 4 + len(key)/bytesPerStep
	}
	return keys, e.charge(steps, 0)
}

func (e *execution) variable(name string) (*variable, error) {
	if err := e.charge(len(e.variables)*(1+len(name)/bytesPerStep)/16, 0); err != nil {
		return nil, err
	}
	for i := len(e.variables) - 1; i >= 0; i-- {
		if e.variables[i].name == name {
			return &e.variables[i], nil
		}
	}
	return nil, mistake("the variable %s is not declared: declare it with :=", text.Clip(name, maxShownKey))
}

// declare evaluates a pipeline, and gives its value to the variables before it.
func (e *execution) declare(p *parse.PipeNode, dot value) (value, error) {
	if p == nil {
		return null{}, nil
	}
	var v value
	for _, c := range p.Cmds {
		var err error
		if name, ok := c.Args[0].(*parse.IdentifierNode); ok {
			v, err = e.call(name.Ident, c.Args[1:], v, dot)
		} else {
			v, err = e.operand(c.Args[0], dot)
		}
		if err != nil {
			return nil, e.t.at(c, err)
		}
	}
	for _, name := range p.Decl {
		if !p.IsAssign {
			e.variables = append(e.variables, variable{name.Ident[0], v})
			continue
		}
		slot, err := e.variable(name.Ident[0])
		if err != nil {
			return nil, err
		}
		slot.value = v
	}
	return v, nil
}

func (e *execution) operand(node parse.Node, dot value) (value, error) {
	if err := e.charge(1, 0); err != nil {
		return nil, err
	}
	switch n := node.(type) {
	case *parse.DotNode:
		return dot, nil
	case *parse.BoolNode:
		return boolean(n.True), nil
	case *parse.StringNode:
		return str(n.Text), nil
	case *parse.NumberNode:
		return spelled(n.Text), nil
	case *parse.FieldNode:
		return e.fields(dot, n.Ident)
	case *parse.VariableNode:
		slot, err := e.variable(n.Ident[0])
		if err != nil {
			return nil, err
		}
		return e.fields(slot.value, n.Ident[1:])
	case *parse.ChainNode:
		v, err := e.operand(n.Node, dot)
		if err != nil {
			return nil, err
		}
		return e.fields(v, n.Field)
	case *parse.PipeNode:
		return e.declare(n, dot)
	case *parse.IdentifierNode:
		return e.call(n.Ident, nil, nil, dot)
	}
	return null{}, nil
}

func (e *execution) fields(v value, keys []string) (value, error) {
	for _, key := range keys {
		if err := e.charge(1+len(key)/bytesPerStep, 0); err != nil {
			return nil, err
		}
		m, ok := v.(*mapping)
		if !ok {
			return nil, mistake("%s has no key %q: inside range and with the dot is the item, and $ is the top, as in $.Values",
				v.noun(), text.Clip(key, maxShownKey))
		}
		if v, ok = m.get(key); !ok {
			return nil, missing(m.role, key)
		}
	}
	return v, nil
}

// missing is the error for a key that a map lacks.
func missing(r role, key string) *Error {
	key = text.Clip(key, maxShownKey)
	e := &Error{Key: key}
	optional := func(of string) string {
		return fmt.Sprintf("or make it optional with {{ default FALLBACK (get %s %q) }}", of, key)
	}
	switch r {
	case rootMap, nodeMap:
		e.Problem = fmt.Sprintf("there is no %q: a template has .Node.Name, .Node.Labels, .Facts and .Values", key)
	case labelsMap:
		e.Kind = MissingLabel
		e.Problem = fmt.Sprintf("the node has no label %q: set it with `lockstep node label`, %s", key, optional(".Node.Labels"))
	case factsMap:
		e.Kind = MissingFact
		e.Problem = fmt.Sprintf("the node has no fact %q: use one that `lockstep get nodes NAME` lists, %s", key, optional(".Facts"))
	case valuesMap:
		e.Kind = MissingValue
		e.Problem = fmt.Sprintf("the node has no value %q: add it to values or node_values, %s", key, optional(".Values"))
	default:
		e.Kind = MissingValue
		e.Problem = fmt.Sprintf("a map in the node's values has no key %q: add it there (a later map replaces an earlier one whole), %s",
			key, optional("MAP"))
	}
	return e
}

// call runs a function. Piped is its last argument, unless it is nil.
func (e *execution) call(name string, words []parse.Node, piped, dot value) (value, error) {
	f := functions[name]
	c := call{execution: e, words: words, args: make([]value, 0, len(words)+1)}
	if err := e.charge(2+len(words), 0); err != nil {
		return nil, err
	}
	for _, word := range words {
		v, err := e.operand(word, dot)
		if err != nil {
			return nil, err
		}
		if name == "and" && !v.truth() || name == "or" && v.truth() {
			return v, nil
		}
		c.args = append(c.args, v)
	}
	if piped != nil {
		c.args = append(c.args, piped)
	}
	hasSecret, size := false, 0
	for _, arg := range c.args {
		switch arg := arg.(type) {
		case secret:
			hasSecret, size = true, size+len(arg)
		case str:
			size += len(arg)
		}
	}
	if hasSecret && f.secrets == refusesSecrets {
		return nil, mistake("%s cannot take a secret, which may only be printed, quoted or encoded: make each part a secret of its own", name)
	}
	if err := e.charge(size/bytesPerStep, 0); err != nil {
		return nil, err
	}
	v, err := f.run(c)
	if err != nil {
		return nil, about(name, err)
	}
	if s, ok := v.(str); ok && hasSecret && f.secrets == keepsSecrets {
		return secret(s), nil
	}
	return v, nil
}
