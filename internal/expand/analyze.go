package expand

import (
	"maps"
	"slices"
	"strings"
	"text/template/parse"

	"github.com/lockstep-fleet/lockstep/internal/text"
)

// analysis follows the maps that a template is given through its source. Each expression yields the role of the map that it
// is, or otherMap. A map that goes where it is not followed, such as into a variable, counts as read in full.
type analysis struct {
	t    *Template
	uses Uses
	// queue has each template once for each role that it is called with.
	queue []invocation
	seen  map[invocation]bool
	// top is what $ is in the template at hand.
	top role
	err error
}

type invocation struct {
	name string
	dot  role
}

func analyze(t *Template) (Uses, error) {
	a := &analysis{t: t, seen: map[invocation]bool{}}
	a.invoke(invocation{mainName, rootMap})
	for i := 0; i < len(a.queue) && a.err == nil; i++ {
		a.top = a.queue[i].dot
		a.list(t.trees[a.queue[i].name].Root, a.top)
	}
	a.uses.tidy()
	return a.uses, a.err
}

func (a *analysis) invoke(i invocation) {
	if !a.seen[i] {
		a.seen[i] = true
		a.queue = append(a.queue, i)
	}
}

func (a *analysis) fail(node parse.Node, err error) {
	if a.err == nil {
		a.err = a.t.at(node, err)
	}
}

func (a *analysis) list(l *parse.ListNode, dot role) {
	if l == nil {
		return
	}
	for _, node := range l.Nodes {
		switch n := node.(type) {
		case *parse.ActionNode:
			a.readAll(a.pipe(n.Pipe, dot))
		case *parse.IfNode:
			a.readAll(a.pipe(n.Pipe, dot))
			a.list(n.List, dot)
			a.list(n.ElseList, dot)
		case *parse.RangeNode:
			a.readAll(a.pipe(n.Pipe, dot))
			a.list(n.List, otherMap)
			a.list(n.ElseList, dot)
		case *parse.WithNode:
			inner := a.pipe(n.Pipe, dot)
			if inner != rootMap && inner != nodeMap {
				a.readAll(inner) // Whether the block runs depends on every key.
			}
			a.list(n.List, inner)
			a.list(n.ElseList, dot)
		case *parse.TemplateNode:
			if a.t.trees[n.Name] == nil {
				a.fail(n, mistake("no template %q is defined in this file", text.Clip(n.Name, maxShownKey)))
				return
			}
			a.invoke(invocation{n.Name, a.pipe(n.Pipe, dot)})
		}
	}
}

func (a *analysis) readAll(r role) {
	whole := r == rootMap || r == nodeMap
	a.uses.Name = a.uses.Name || whole
	a.uses.Labels.All = a.uses.Labels.All || whole || r == labelsMap
	a.uses.Facts.All = a.uses.Facts.All || r == rootMap || r == factsMap
	a.uses.Values.All = a.uses.Values.All || r == rootMap || r == valuesMap
}

func (a *analysis) pipe(p *parse.PipeNode, dot role) role {
	if p == nil {
		return otherMap
	}
	result := otherMap
	for i, c := range p.Cmds {
		a.readAll(result)
		result = a.command(c.Args, i > 0, dot)
	}
	for _, v := range p.Decl {
		a.readAll(result)
		if v.Ident[0] == "$" {
			a.fail(p, mistake("$ cannot be given another value: use a variable with a name"))
		}
	}
	return result
}

func (a *analysis) command(words []parse.Node, piped bool, dot role) role {
	name, isCall := words[0].(*parse.IdentifierNode)
	if !isCall {
		if len(words) > 1 || piped {
			a.fail(words[0], mistake("only a function takes arguments: put one first, or take out what is too much"))
		}
		return a.operand(words[0], dot)
	}
	args := words[1:]
	a.checkCall(name, args, piped)
	result := otherMap
	if len(args) > 1 && (name.Ident == "index" || name.Ident == "get" || name.Ident == "hasKey") {
		result, args = a.operand(args[0], dot), args[1:]
		for ; len(args) > 0 && args[0].Type() == parse.NodeString; args = args[1:] {
			result = a.field(args[0], result, args[0].(*parse.StringNode).Text)
		}
		if len(args) == 0 && !piped && name.Ident != "hasKey" {
			return result
		}
	}
	a.readAll(result)
	for _, arg := range args {
		a.readAll(a.operand(arg, dot))
	}
	return otherMap
}

func (a *analysis) checkCall(name *parse.IdentifierNode, args []parse.Node, piped bool) {
	count := len(args)
	if piped {
		count++
	}
	f, known := functions[name.Ident]
	switch {
	case !known:
		a.fail(name, mistake("there is no function %q: a value is written .Values.NAME, and the functions are %s",
			text.Clip(name.Ident, maxShownKey), strings.Join(slices.Sorted(maps.Keys(functions)), ", ")))
	case count < f.least || f.most != many && count > f.most:
		a.fail(name, mistake("%s has the wrong number of arguments: write %s %s", name.Ident, name.Ident, f.usage))
	case name.Ident == "secret" && (piped || args[0].Type() != parse.NodeString):
		a.fail(name, mistake(`secret takes only a name in quotes, as in secret "db/password": `+
			"to give nodes different values, set it for each with `lockstep secret set --node`"))
	case name.Ident == "secret":
		secret := args[0].(*parse.StringNode).Text
		if err := CheckSecretName(secret); err != nil {
			a.fail(name, mistake("%s", err))
		}
		a.uses.Secrets = append(a.uses.Secrets, secret)
	}
}

func (a *analysis) operand(node parse.Node, dot role) role {
	switch n := node.(type) {
	case *parse.DotNode:
		return dot
	case *parse.FieldNode:
		return a.fields(n, dot, n.Ident)
	case *parse.ChainNode:
		return a.fields(n, a.operand(n.Node, dot), n.Field)
	case *parse.VariableNode:
		if n.Ident[0] == "$" {
			return a.fields(n, a.top, n.Ident[1:])
		}
	case *parse.PipeNode:
		return a.pipe(n, dot)
	case *parse.IdentifierNode:
		a.checkCall(n, nil, false)
	case *parse.NumberNode:
		if strings.HasPrefix(n.Text, "'") { // To Go, this is the number of a character.
			a.fail(n, mistake("single quotes do not make text: use double quotes"))
		}
	}
	return otherMap
}

func (a *analysis) fields(node parse.Node, r role, keys []string) role {
	for _, key := range keys {
		r = a.field(node, r, key)
	}
	return r
}

func (a *analysis) field(node parse.Node, r role, key string) role {
	switch {
	case r == rootMap && key == "Node":
		return nodeMap
	case r == rootMap && key == "Facts":
		return factsMap
	case r == rootMap && key == "Values":
		return valuesMap
	case r == nodeMap && key == "Labels":
		return labelsMap
	case r == nodeMap && key == "Name":
		a.uses.Name = true
	case r == rootMap || r == nodeMap:
		a.fail(node, missing(r, key))
	case r == labelsMap:
		a.uses.Labels.Names = append(a.uses.Labels.Names, key)
	case r == valuesMap:
		a.uses.Values.Names = append(a.uses.Values.Names, key)
	case r == factsMap:
		a.uses.Facts.Names = append(a.uses.Facts.Names, key)
	}
	return otherMap
}
