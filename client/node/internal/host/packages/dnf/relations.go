package dnf

import (
	"context"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/pkgversion"
)

// capability is something that a package provides, needs or conflicts with.
type capability struct {
	name, operator, version string
	// rich means that it is only mentioned, in an expression such as (a or b).
	rich bool
}

func parseCapabilities(text string) (all []capability) {
	words := strings.Fields(text)
	switch {
	case len(words) == 0:
		return nil
	case text[0] == '(':
		for _, word := range words {
			// A name may have parentheses of its own, as perl(strict) does.
			word = strings.TrimLeft(word, "(")
			for strings.Count(word, ")") > strings.Count(word, "(") && strings.HasSuffix(word, ")") {
				word = word[:len(word)-1]
			}
			all = append(all, capability{name: word, rich: true})
		}
		return all
	case len(words) == 3:
		return []capability{{name: words[0], operator: words[1], version: words[2]}}
	}
	return []capability{{name: words[0]}}
}

func (c capability) metBy(provided capability) bool {
	if c.name != provided.name || c.operator == "" || provided.operator != "=" {
		return c.name == provided.name
	}
	return strings.Contains(c.operator, []string{"<", "=", ">"}[pkgversion.RPM(provided.version, c.version)+1])
}

// relations are those of one package, or of several together, by kind.
type relations map[string][]capability

var relationKinds = []string{"provides", "requires", "recommends", "conflicts"}

const relationsFormat = `package ` + buildFormat + `\n[provides %{PROVIDENEVRS}\n][requires %{REQUIRENEVRS}\n]` +
	`[recommends %{RECOMMENDNEVRS}\n][conflicts %{CONFLICTNEVRS}\n]`

func (r relations) provides(c capability) bool { return slices.ContainsFunc(r["provides"], c.metBy) }

func (r relations) conflictsWith(other relations) bool {
	return slices.ContainsFunc(r["conflicts"], func(c capability) bool { return !c.rich && other.provides(c) })
}

func (r relations) add(other relations) {
	for kind, some := range other {
		r[kind] = append(r[kind], some...)
	}
}

// queryRelations asks rpm about installed packages, or about files. withFiles counts what they install as provided.
func queryRelations(ctx context.Context, withFiles bool, args ...string) (map[build]relations, error) {
	format := relationsFormat
	if withFiles {
		format += `[provides %{FILENAMES}\n]`
	}
	out, err := rpm(ctx, append([]string{"-q", "--qf", format}, args...)...)
	all, current := map[build]relations{}, relations{}
	for line := range strings.Lines(out) {
		kind, rest, _ := strings.Cut(line, " ")
		if words := strings.Fields(rest); kind == "package" && len(words) == 3 {
			current = relations{}
			all[newBuild(words[0], words[1], words[2])] = current
		} else {
			current[kind] = append(current[kind], parseCapabilities(rest)...)
		}
	}
	return all, err
}

// relationsOf returns those of some packages of the repositories, together.
func (s *session) relationsOf(ctx context.Context, specs []string) (relations, error) {
	all := relations{}
	if specs == nil {
		return all, nil
	}
	for _, kind := range relationKinds {
		out, err := s.run(ctx, append([]string{"-q", "repoquery", "--available", "--" + kind}, specs...)...)
		if err != nil {
			return nil, err
		}
		for line := range strings.Lines(out.Out) {
			all[kind] = append(all[kind], parseCapabilities(line)...)
		}
	}
	return all, nil
}
