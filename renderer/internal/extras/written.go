package extras

import (
	"iter"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/internal/wellknown"
	"github.com/lockstep-fleet/lockstep/renderer/internal/content"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// Written is the extras as a document of `variant: lockstep` gives them.
type Written struct {
	// Document is the whole of it.
	Document manifest.Value
	// OnChange is the config's own.
	OnChange   OnChange
	Packages   []Package
	Absent     []AbsentPath
	Users      []User
	Values     Values
	NodeValues NodeValues
	// Keys has those of the entries that have any.
	Keys map[Subject]Keys
}

// AbsentPath is a path with `absent: true`, and its place in the document.
type AbsentPath struct {
	Path string
	At   manifest.Value
}

// Give records an entry's keys. Those that it has already stay, as a file's own do against its tree's.
func (w *Written) Give(subject Subject, keys Keys) {
	has := w.Keys[subject]
	if has.OnChange.Given {
		keys.OnChange = has.OnChange
	}
	if has.Check != nil {
		keys.Check = has.Check
	}
	if keys.OnChange.Given || keys.Check != nil {
		w.Keys[subject] = keys
	}
}

// Normalize gives every entry of the config its rule. The defaults are filled in here, so that a later change of the table of
// well-known paths alters no stored config.
func (w *Written) Normalize(cfg types.Config, store *content.Store, positions map[ignition.Entry]manifest.Position) Set {
	notePackages(w.Packages, w.Document.Get("packages"), positions)
	set := Set{Packages: w.Packages, Users: w.Users, Values: w.Values, NodeValues: w.NodeValues}
	for _, absent := range w.Absent {
		set.Absent = append(set.Absent, absent.Path)
		noteAbsent(absent.Path, absent.At, positions)
	}
	// A config that another one replaces has lost its own users.
	users := userNames(cfg)
	set.Users = slices.DeleteFunc(set.Users, func(u User) bool { return !users[u.Name] })
	for subject := range Subjects(cfg, set) {
		rule := w.rule(subject)
		// One rule may be copied to very many entries.
		if err := store.Charge(rule.size()); err != nil {
			w.Document.Errorf("%v", err)
			break
		}
		if rule.Origin != "" || rule.Check != nil {
			set.Rules = append(set.Rules, rule)
		}
	}
	set.Sort()
	return set
}

func (w *Written) rule(subject Subject) Rule {
	own := w.Keys[subject]
	rule := Rule{Subject: subject, Check: own.Check}
	byDefault := wellknown.PathRule(subject.Path)
	if subject.Unit != "" {
		byDefault = wellknown.UnitRule(subject.Unit)
	}
	restartsUnit := func(a Action) bool { return a.Type == Restart && a.Unit == subject.Unit }
	switch {
	case own.OnChange.Given:
		rule.Origin, rule.Actions = FromEntry, own.OnChange.Actions
	case subject.Unit != "" && w.OnChange.isList() && !slices.ContainsFunc(w.OnChange.Actions, restartsUnit):
		// A config that reloads nginx for its files must still start the units that it brings.
		rule.Origin, rule.Actions = FromConfig, slices.Concat(actionsOf(byDefault), w.OnChange.Actions)
	case w.OnChange.Given:
		rule.Origin, rule.Actions = FromConfig, w.OnChange.Actions
	case byDefault != nil:
		rule.Origin, rule.Actions = FromDefault, actionsOf(byDefault)
	}
	return rule
}

func (r Rule) size() int {
	const overhead = 32
	size := r.Check.size()
	for _, action := range r.Actions {
		size += overhead + len(action.Unit) + action.Command.size()
	}
	return size
}

// Subjects yields all that can have a rule in a config, with its entry.
func Subjects(cfg types.Config, set Set) iter.Seq2[Subject, ignition.Entry] {
	return func(yield func(Subject, ignition.Entry) bool) {
		for _, entry := range slices.Concat(ignition.Entries(cfg), set.Entries()) {
			var subject Subject
			switch entry.Kind {
			case ignition.File, ignition.Directory, ignition.Link, ignition.Absent:
				subject.Path = entry.Name
			case ignition.Unit, ignition.Dropin:
				subject.Unit, subject.Dropin, _ = strings.Cut(entry.Name, "/")
			default:
				continue
			}
			if !yield(subject, entry) {
				return
			}
		}
	}
}

func userNames(cfg types.Config) map[string]bool {
	names := map[string]bool{}
	for _, user := range cfg.Passwd.Users {
		names[user.Name] = true
	}
	return names
}

func noteAbsent(path string, at manifest.Value, positions map[ignition.Entry]manifest.Position) {
	ignition.CheckPath(ignition.Absent, path, at)
	positions[ignition.Entry{Kind: ignition.Absent, Name: path}] = at.Position()
}
