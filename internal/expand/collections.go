package expand

import (
	"strings"
	"text/template/parse"
)

// lookUp follows keys through maps and lists. What is not there is an error if it is required, and otherwise null.
func (c call) lookUp(required bool) (value, error) {
	v := c.args[0]
	for i := 1; i < len(c.args); i++ {
		switch in := v.(type) {
		case *mapping:
			key, err := asText(c.args[i])
			if err != nil {
				return nil, err
			}
			var found bool
			if v, found = in.get(key); !found && required {
				return nil, missing(in.role, c.shownKey(i, key))
			} else if !found {
				return null{}, nil
			}
		case list:
			at, err := asInteger(c.args[i])
			switch {
			case err != nil:
				return nil, err
			case at >= 0 && at < int64(len(in)):
				v = in[at]
			case required:
				return nil, mistake("the list has no such item: the first is 0, and `get` allows one that is absent")
			default:
				return null{}, nil
			}
		default:
			if v == (null{}) && !required {
				return v, nil
			}
			return nil, mistake("it needs a map or a list first, and got %s", v.noun())
		}
	}
	return v, nil
}

// shownKey returns a key as an error may name it. Viewers see errors, and a computed key may be made of values.
func (c call) shownKey(arg int, key string) string {
	if arg < len(c.words) && c.words[arg].Type() == parse.NodeString || key == c.run.node.Inputs.GetNode() {
		return key
	}
	for _, public := range []map[string]string{c.run.node.Inputs.GetLabels(), c.run.node.Facts} {
		for _, s := range public {
			if s == key {
				return key
			}
		}
	}
	return "(a computed key)"
}

func (c call) mapArg(i int) (*mapping, error) {
	m, ok := c.args[i].(*mapping)
	if !ok {
		return nil, mistake("it needs a map first, and got %s", c.args[i].noun())
	}
	return m, nil
}

// listArg takes null for an empty list.
func (c call) listArg(i int) (list, error) {
	l, ok := c.args[i].(list)
	if !ok && c.args[i] != (null{}) {
		return nil, mistake("it needs a list last, and got %s", c.args[i].noun())
	}
	return l, nil
}

func hasKey(c call) (value, error) {
	m, err := c.mapArg(0)
	if err != nil {
		return nil, err
	}
	key, err := asText(c.args[1])
	_, found := m.get(key)
	return boolean(found), err
}

func keysOf(c call) (value, error) {
	m, err := c.mapArg(0)
	if err != nil {
		return nil, err
	}
	keys, err := c.keys(m)
	if err != nil {
		return nil, err
	}
	return listOf(keys), c.charge(0, itemBytes*len(keys))
}

func listOf(texts []string) list {
	l := make(list, len(texts))
	for i, s := range texts {
		l[i] = str(s)
	}
	return l
}

func length(c call) (value, error) {
	switch v := c.args[0].(type) {
	case str:
		return integer(int64(len(v))), nil
	case list:
		return integer(int64(len(v))), nil
	case *mapping:
		keys, err := c.keys(v)
		return integer(int64(len(keys))), err
	}
	return nil, mistake("it needs text, a list or a map, and got %s", c.args[0].noun())
}

func sliceOf(c call) (value, error) {
	s, isText := c.args[0].(str)
	l, isList := c.args[0].(list)
	if !isText && !isList {
		return nil, mistake("it needs text or a list first, and got %s", c.args[0].noun())
	}
	size := int64(len(s) + len(l))
	bounds := [2]int64{0, size}
	for i, arg := range c.args[1:] {
		var err error
		if bounds[i], err = asInteger(arg); err != nil {
			return nil, err
		}
	}
	from, to := bounds[0], bounds[1]
	switch {
	case from < 0 || from > to || to > size:
		return nil, mistake("the bounds are outside %s", c.args[0].noun())
	case isText:
		return s[from:to], nil
	}
	return l[from:to], nil
}

func has(c call) (value, error) {
	l, err := c.listArg(1)
	if err != nil {
		return nil, err
	}
	return c.among(c.args[0], l)
}

func join(c call) (value, error) {
	l, err := c.listArg(1)
	if err != nil {
		return nil, err
	}
	separator, err := asText(c.args[0])
	if err != nil {
		return nil, err
	}
	b := builder{call: c}
	for i, item := range l {
		if i > 0 {
			b.add(separator)
		}
		b.addValue(item)
	}
	return b.result()
}

func split(c call) (value, error) {
	args, err := c.texts()
	if err != nil || args[1] == "" {
		return list{}, err
	}
	if err := c.charge(0, itemBytes*(1+strings.Count(args[1], args[0]))); err != nil {
		return nil, err
	}
	return listOf(strings.Split(args[1], args[0])), nil
}
