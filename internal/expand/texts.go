package expand

import (
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"
)

// builder makes a function's result, and charges for each piece before it is added. It keeps the first error.
type builder struct {
	call
	text strings.Builder
	err  error
}

func (b *builder) add(s string) {
	if b.err == nil {
		b.err = b.charge(1, len(s))
	}
	if b.err == nil {
		b.text.WriteString(s)
	}
}

func (b *builder) addValue(v value) {
	s, err := asText(v)
	b.fail(err)
	b.add(s)
}

func (b *builder) fail(err error) {
	if b.err == nil {
		b.err = err
	}
}

func (b *builder) result() (value, error) { return str(b.text.String()), b.err }

func (c call) texts() ([]string, error) {
	texts := make([]string, len(c.args))
	for i, arg := range c.args {
		var err error
		if texts[i], err = asText(arg); err != nil {
			return nil, err
		}
	}
	return texts, nil
}

// filter makes a function of one whose result is at most four times as long as its argument.
func filter(f func(string) string) function {
	return function{"TEXT", 1, 1, keepsSecrets, func(c call) (value, error) {
		args, err := c.texts()
		if err == nil {
			err = c.charge(0, len(args[0]))
		}
		if err != nil {
			return nil, err
		}
		s := f(args[0])
		return str(s), c.charge(0, max(0, len(s)-len(args[0])))
	}}
}

// percentEncoded leaves only what RFC 3986 calls unreserved, so the result is right in any part of a URL.
func percentEncoded(s string) string {
	const hex = "0123456789ABCDEF"
	out := make([]byte, 0, len(s))
	for _, c := range []byte(s) {
		if c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9' || strings.IndexByte("-._~", c) >= 0 {
			out = append(out, c)
		} else {
			out = append(out, '%', hex[c>>4], hex[c&15])
		}
	}
	return string(out)
}

func test(f func(s, part string) bool) function {
	return function{"PART TEXT", 2, 2, refusesSecrets, func(c call) (value, error) {
		args, err := c.texts()
		return boolean(err == nil && f(args[1], args[0])), err
	}}
}

func cut(f func(s, part string) string) function {
	return function{"PART TEXT", 2, 2, keepsSecrets, func(c call) (value, error) {
		args, err := c.texts()
		if err != nil {
			return nil, err
		}
		return str(f(args[1], args[0])), nil
	}}
}

func (c call) replaced(s, old, replacement string) (value, error) {
	count := strings.Count(s, old)
	size := int64(len(s)) + int64(count)*int64(len(replacement)-len(old))
	if err := c.charge(count/4, int(min(size, maxBytes+1))); err != nil {
		return nil, err
	}
	return str(strings.ReplaceAll(s, old, replacement)), nil
}

func replace(c call) (value, error) {
	args, err := c.texts()
	if err != nil {
		return nil, err
	}
	return c.replaced(args[2], args[0], args[1])
}

const maxWidth = 999

func indent(c call) (value, error) {
	spaces, err := asInteger(c.args[0])
	if err != nil || spaces < 0 || spaces > maxWidth {
		return nil, mistake("it needs a number from 0 to %d first", maxWidth)
	}
	s, err := asText(c.args[1])
	if err != nil {
		return nil, err
	}
	margin := strings.Repeat(" ", int(spaces))
	return c.replaced(margin+s, "\n", "\n"+margin)
}

func indentOnNewLine(c call) (value, error) {
	indented, err := indent(c)
	if err != nil {
		return nil, err
	}
	return "\n" + indented.(str), nil
}

// print spaces its arguments as fmt.Sprint and fmt.Sprintln do.
func (c call) print(line bool) (value, error) {
	isText := func(v value) bool {
		_, isStr := v.(str)
		_, isSecret := v.(secret)
		return isStr || isSecret
	}
	b := builder{call: c}
	for i, arg := range c.args {
		if i > 0 && (line || !isText(arg) && !isText(c.args[i-1])) {
			b.add(" ")
		}
		b.addValue(arg)
	}
	if line {
		b.add("\n")
	}
	return b.result()
}

// verb matches what printf takes. Three digits bound a width at maxWidth.
var verb = regexp.MustCompile(`^%[-+ #0]{0,5}[0-9]{0,3}(\.[0-9]{1,3})?[svqdxXobfeg%]`)

// printf refuses what fmt would print a complaint for, since that would end up in the file.
func printf(c call) (value, error) {
	format, ok := c.args[0].(str)
	if !ok {
		return nil, mistake("it needs a format first, and got %s", c.args[0].noun())
	}
	b, args := builder{call: c}, c.args[1:]
	for rest := string(format); b.err == nil; {
		before, _, found := strings.Cut(rest, "%")
		if b.add(before); !found {
			break
		}
		rest = rest[len(before):]
		spec := verb.FindString(rest[:min(len(rest), 16)])
		rest = rest[len(spec):]
		b.fail(c.charge(8, 0))
		switch {
		case spec == "":
			b.fail(mistake("the format has an unknown verb: use %%s, %%q, %%v, %%d, %%x, %%o, %%b, %%f, %%e, %%g or %%%%, "+
				"with a width of at most %d", maxWidth))
		case strings.HasSuffix(spec, "%"):
			b.add("%")
		case len(args) == 0:
			b.fail(mistake("the format has more verbs than there are values"))
		default:
			s, err := formatted(spec, args[0])
			b.fail(err)
			b.add(s)
			args = args[1:]
		}
	}
	if len(args) > 0 {
		b.fail(mistake("the format has fewer verbs than there are values"))
	}
	return b.result()
}

func formatted(spec string, v value) (string, error) {
	switch spec[len(spec)-1] {
	case 's', 'v', 'q':
		s, err := asText(v)
		return fmt.Sprintf(spec, s), err
	case 'f', 'e', 'g':
		f, err := asFloat(v)
		return fmt.Sprintf(spec, f), err
	}
	i, err := asInteger(v)
	return fmt.Sprintf(spec, i), err
}

// addQuoted adds a string in double quotes that JSON, YAML and TOML all read alike.
func (b *builder) addQuoted(s string) {
	if !utf8.ValidString(s) {
		b.fail(mistake("the text is not UTF-8: encode it with b64enc"))
	}
	b.add(`"`)
	for b.err == nil {
		i := strings.IndexFunc(s, func(r rune) bool {
			return r < ' ' || r == '"' || r == '\\' || r >= 0x7f && r < 0xa0 || r == 0x2028 || r == 0x2029 || r == 0xfffe || r == 0xffff
		})
		if i < 0 {
			break
		}
		b.add(s[:i])
		r, size := utf8.DecodeRuneInString(s[i:])
		switch r {
		case '"', '\\':
			b.add(`\` + string(r))
		case '\n':
			b.add(`\n`)
		default:
			b.add(fmt.Sprintf(`\u%04x`, r))
		}
		s = s[i+size:]
	}
	b.add(s)
	b.add(`"`)
}

func quote(c call) (value, error) {
	s, err := asText(c.args[0])
	b := builder{call: c, err: err}
	b.addQuoted(s)
	return b.result()
}

func toJSON(c call) (value, error) {
	b := builder{call: c}
	b.addJSON(c.args[0], "", 0)
	return b.result()
}

// toYAML writes the flow style, which is one line and so is right at any indentation.
func toYAML(c call) (value, error) {
	b := builder{call: c}
	b.addJSON(c.args[0], " ", 0)
	return b.result()
}

func (b *builder) addJSON(v value, space string, depth int) {
	if depth > maxNesting {
		b.fail(limit("lists are nested more than %d deep: nest them less", maxNesting))
	}
	if b.err != nil {
		return
	}
	switch v := v.(type) {
	case null:
		b.add("null")
	case str:
		b.addQuoted(string(v))
	case secret:
		b.addQuoted(string(v))
	case list:
		b.add("[")
		for i, item := range v {
			if i > 0 {
				b.add("," + space)
			}
			b.addJSON(item, space, depth+1)
		}
		b.add("]")
	case *mapping:
		keys, err := b.keys(v)
		b.fail(err)
		b.add("{")
		for i, key := range keys {
			if i > 0 {
				b.add("," + space)
			}
			item, _ := v.get(key)
			b.addQuoted(key)
			b.add(":" + space)
			b.addJSON(item, space, depth+1)
		}
		b.add("}")
	default:
		b.addValue(v)
	}
}
