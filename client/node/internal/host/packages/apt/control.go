package apt

import (
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/pkgversion"
)

// stanza is a paragraph of a control file. Its fields keep their order and their text, so it can be written back.
type stanza []field

// field has all that follows the colon in value, with its further lines.
type field struct{ name, value string }

func parseStanzas(text string) (all []stanza) {
	var s stanza
	for line := range strings.Lines(text + "\n\n") {
		line = strings.TrimSuffix(line, "\n")
		switch {
		case line == "" && s != nil:
			all, s = append(all, s), nil
		case line == "":
		case (line[0] == ' ' || line[0] == '\t') && s != nil:
			s[len(s)-1].value += "\n" + line
		default:
			if name, value, ok := strings.Cut(line, ":"); ok {
				s = append(s, field{name, value})
			}
		}
	}
	return all
}

func parseStanza(text string) stanza {
	if all := parseStanzas(text); all != nil {
		return all[0]
	}
	return nil
}

func (s stanza) raw(name string) string {
	for _, f := range s {
		if strings.EqualFold(f.name, name) {
			return f.value
		}
	}
	return ""
}

func (s stanza) get(name string) string { return strings.TrimSpace(s.raw(name)) }

func (s stanza) number(name string) int64 {
	n, _ := strconv.ParseInt(s.get(name), 10, 64) // A field that is not there counts as 0.
	return n
}

func (s stanza) without(names ...string) stanza {
	return slices.DeleteFunc(slices.Clone(s), func(f field) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, f.name) })
	})
}

// with returns a copy in which a field has a value, or is left out if that is empty.
func (s stanza) with(name, value string) stanza {
	if value == "" {
		return s.without(name)
	}
	if value[0] != '\n' {
		value = " " + value
	}
	s = slices.Clone(s)
	for i, f := range s {
		if strings.EqualFold(f.name, name) {
			s[i].value = value
			return s
		}
	}
	return append(s, field{name, value})
}

func (s stanza) String() string {
	var b strings.Builder
	for _, f := range s {
		b.WriteString(f.name + ":" + f.value + "\n")
	}
	return b.String()
}

// status returns the three words of the Status field.
func (s stanza) status() (want, flag, state string) {
	words := append(strings.Fields(s.get("Status")), "", "", "")
	return words[0], words[1], words[2]
}

// present says whether any of a package is on the machine, other than its conffiles.
func (s stanza) present() bool {
	_, flag, state := s.status()
	return flag == "reinstreq" || state != "" && state != "not-installed" && state != "config-files"
}

// conffile is a line of the Conffiles field.
type conffile struct {
	path     string
	obsolete bool
}

func parseConffiles(value string) (all []conffile) {
	for line := range strings.Lines(value) {
		line = strings.TrimSpace(line)
		line, removed := strings.CutSuffix(line, " remove-on-upgrade")
		line, obsolete := strings.CutSuffix(line, " obsolete")
		if end := strings.LastIndex(line, " "); end > 0 {
			all = append(all, conffile{line[:end], obsolete || removed})
		}
	}
	return all
}

// relation is one entry of a field such as Conflicts.
type relation struct{ name, operator, version string }

func parseRelations(value string) (all []relation) {
	for entry := range strings.SplitSeq(value, ",") {
		name, bound, _ := strings.Cut(entry, "(")
		name, _, _ = strings.Cut(strings.TrimSpace(name), ":")
		bound = strings.Trim(bound, " \n)")
		version := strings.TrimLeft(bound, "<=> ")
		if name != "" {
			all = append(all, relation{name, strings.TrimSpace(strings.TrimSuffix(bound, version)), version})
		}
	}
	return all
}

// names says whether one of a package's fields names another package, or what that provides.
func (s stanza) names(fieldName string, other stanza) bool {
	offers := append(parseRelations(other.get("Provides")), relation{name: other.get("Package"), version: other.get("Version")})
	for _, r := range parseRelations(s.get(fieldName)) {
		for _, offer := range offers {
			if r.name == offer.name && (r.operator == "" || offer.version != "" && r.admits(offer.version)) {
				return true
			}
		}
	}
	return false
}

func (r relation) admits(version string) bool {
	switch order := pkgversion.Debian(version, r.version); {
	case order < 0:
		return r.operator[0] == '<'
	case order > 0:
		return r.operator[0] == '>'
	}
	return r.operator != "<<" && r.operator != ">>"
}

// displaces says whether a new package takes the place of an old one. One that only breaks it does not.
func (s stanza) displaces(old stanza) bool {
	return s.names("Conflicts", old) || old.names("Conflicts", s) || s.names("Breaks", old) && s.names("Replaces", old)
}
