package expand

import (
	"cmp"
	"encoding/base64"
	"math/big"
	"slices"
	"strings"
	"text/template/parse"
)

// call is one call of a function.
type call struct {
	*execution
	args []value
	// words are the arguments' source. One that was piped in has none.
	words []parse.Node
}

// secrecy is what a function does with an argument that is a secret.
type secrecy int

const (
	refusesSecrets secrecy = iota
	// keepsSecrets makes text that is a secret too.
	keepsSecrets
	// choosesSecrets returns one of its arguments as it is.
	choosesSecrets
)

const many = -1

type function struct {
	// usage names the arguments, of which there are between least and most.
	usage       string
	least, most int
	secrets     secrecy
	run         func(call) (value, error)
}

// functions are all that a template can call. The subject comes last, so that it can be piped in.
var functions = map[string]function{
	"and":     {"A B…", 1, many, choosesSecrets, last},
	"or":      {"A B…", 1, many, choosesSecrets, last},
	"not":     {"A", 1, 1, refusesSecrets, func(c call) (value, error) { return boolean(!c.args[0].truth()), nil }},
	"default": {"FALLBACK VALUE", 2, 2, choosesSecrets, fallback},
	"eq":      {"A B…", 2, many, refusesSecrets, equalsAny},
	"ne":      {"A B", 2, 2, refusesSecrets, differs},
	"lt":      ordering(func(order int) bool { return order < 0 }),
	"le":      ordering(func(order int) bool { return order <= 0 }),
	"gt":      ordering(func(order int) bool { return order > 0 }),
	"ge":      ordering(func(order int) bool { return order >= 0 }),

	"index":  {"MAP KEY…", 2, many, refusesSecrets, func(c call) (value, error) { return c.lookUp(true) }},
	"get":    {"MAP KEY…", 2, many, refusesSecrets, func(c call) (value, error) { return c.lookUp(false) }},
	"hasKey": {"MAP KEY", 2, 2, refusesSecrets, hasKey},
	"keys":   {"MAP", 1, 1, refusesSecrets, keysOf},
	"len":    {"VALUE", 1, 1, refusesSecrets, length},
	"slice":  {"VALUE FROM [TO]", 2, 3, refusesSecrets, sliceOf},
	"list":   {"ITEM…", 0, many, refusesSecrets, func(c call) (value, error) { return list(c.args), c.charge(0, itemBytes*len(c.args)) }},
	"has":    {"ITEM LIST", 2, 2, refusesSecrets, has},
	"join":   {"SEPARATOR LIST", 2, 2, keepsSecrets, join},
	"split":  {"SEPARATOR TEXT", 2, 2, refusesSecrets, split},

	"contains":   test(strings.Contains),
	"hasPrefix":  test(strings.HasPrefix),
	"hasSuffix":  test(strings.HasSuffix),
	"trimPrefix": cut(strings.TrimPrefix),
	"trimSuffix": cut(strings.TrimSuffix),
	"trim":       filter(strings.TrimSpace),
	"lower":      filter(strings.ToLower),
	"upper":      filter(strings.ToUpper),
	"replace":    {"OLD NEW TEXT", 3, 3, keepsSecrets, replace},
	"indent":     {"SPACES TEXT", 2, 2, keepsSecrets, indent},
	"nindent":    {"SPACES TEXT", 2, 2, keepsSecrets, indentOnNewLine},
	"print":      {"VALUE…", 0, many, keepsSecrets, func(c call) (value, error) { return c.print(false) }},
	"println":    {"VALUE…", 0, many, keepsSecrets, func(c call) (value, error) { return c.print(true) }},
	"printf":     {"FORMAT VALUE…", 1, many, keepsSecrets, printf},

	"quote":      {"TEXT", 1, 1, keepsSecrets, quote},
	"toJson":     {"VALUE", 1, 1, keepsSecrets, toJSON},
	"toYaml":     {"VALUE", 1, 1, keepsSecrets, toYAML},
	"shellQuote": filter(func(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }),
	"urlquery":   filter(percentEncoded),
	"b64enc":     filter(func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }),

	"int": {"VALUE", 1, 1, refusesSecrets, toInteger},
	"add": arithmetic((*big.Int).Add, false),
	"sub": arithmetic((*big.Int).Sub, false),
	"mul": arithmetic((*big.Int).Mul, false),
	"div": arithmetic((*big.Int).Quo, true),
	"mod": arithmetic((*big.Int).Rem, true),
	"min": arithmetic(func(z, a, b *big.Int) *big.Int { return z.SetInt64(min(a.Int64(), b.Int64())) }, false),
	"max": arithmetic(func(z, a, b *big.Int) *big.Int { return z.SetInt64(max(a.Int64(), b.Int64())) }, false),

	"secret": {`"NAME"`, 1, 1, refusesSecrets, takeSecret},
}

// last ends an `and` or an `or` that no earlier argument has decided.
func last(c call) (value, error) { return c.args[len(c.args)-1], nil }

// fallback keeps 0 and false, which someone has chosen.
func fallback(c call) (value, error) {
	if c.args[1] == (null{}) || c.args[1] == str("") {
		return c.args[0], nil
	}
	return c.args[1], nil
}

func takeSecret(c call) (value, error) {
	name := string(c.args[0].(str))
	data, err := c.run.secret(name)
	if err != nil {
		return nil, err
	}
	if err := c.charge(len(c.out.Secrets), len(data)); err != nil {
		return nil, err
	}
	if !slices.Contains(c.out.Secrets, name) {
		c.out.Secrets = append(c.out.Secrets, name)
	}
	return secret(data), nil
}

// compare orders whole numbers by their size, even if both are text, as facts and labels are. Other texts are ordered as text.
func compare(a, b value) (int, error) {
	i, errA := asInteger(a)
	j, errB := asInteger(b)
	if errA == nil && errB == nil {
		return cmp.Compare(i, j), nil
	}
	if a, ok := a.(str); ok {
		if b, ok := b.(str); ok {
			return cmp.Compare(a, b), nil
		}
	}
	x, errA := asFloat(a)
	y, errB := asFloat(b)
	if errA != nil || errB != nil {
		return 0, mistake("%s cannot be compared with %s", a.noun(), b.noun())
	}
	return cmp.Compare(x, y), nil
}

func equal(a, b value) (bool, error) {
	if a == (null{}) || b == (null{}) {
		return a == b, nil
	}
	switch a.(type) {
	case boolean, str:
		if a.noun() == b.noun() {
			return a == b, nil
		}
	}
	order, err := compare(a, b)
	return order == 0, err
}

func (c call) among(v value, others []value) (value, error) {
	size := 0
	if s, ok := v.(str); ok {
		size = len(s)
	}
	for _, other := range others {
		if err := c.charge(2+size/bytesPerStep, 0); err != nil {
			return nil, err
		}
		if same, err := equal(v, other); same || err != nil {
			return boolean(same), err
		}
	}
	return boolean(false), nil
}

func equalsAny(c call) (value, error) { return c.among(c.args[0], c.args[1:]) }

func differs(c call) (value, error) {
	same, err := equal(c.args[0], c.args[1])
	return boolean(!same), err
}

func ordering(holds func(order int) bool) function {
	return function{"A B", 2, 2, refusesSecrets, func(c call) (value, error) {
		order, err := compare(c.args[0], c.args[1])
		return boolean(holds(order)), err
	}}
}

func toInteger(c call) (value, error) {
	i, err := asInteger(c.args[0])
	return integer(i), err
}

func arithmetic(op func(z, a, b *big.Int) *big.Int, divides bool) function {
	return function{"A B…", 2, many, refusesSecrets, func(c call) (value, error) {
		var result *big.Int
		for _, arg := range c.args {
			i, err := asInteger(arg)
			switch {
			case err != nil:
				return nil, err
			case result == nil:
				result = big.NewInt(i)
			case divides && i == 0:
				return nil, mistake("it cannot divide by zero")
			case !op(result, result, big.NewInt(i)).IsInt64():
				return nil, mistake("the result does not fit in 64 bits")
			}
		}
		return integer(result.Int64()), nil
	}}
}
