package renderer

import (
	"maps"
	"slices"

	"github.com/lockstep-fleet/lockstep/internal/expand"
	"github.com/lockstep-fleet/lockstep/internal/text"
	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer/internal/content"
	"github.com/lockstep-fleet/lockstep/renderer/internal/extras"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/machine"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// Node is a machine to expand templates for.
type Node struct {
	Name          string
	Labels, Facts map[string]string
}

// ForNode returns the merge as one node has it, with placeholders for secrets. The expanded contents are in the result's
// Contents, and its Hash is still the pool's. The result is nil if there is an error.
func (r *Rendered) ForNode(n Node, load Loader) (*Rendered, Diagnostics) {
	program, found := r.compile(load)
	if program == nil {
		return nil, found
	}
	var store content.Store
	sources := r.Sources()
	refs, inputs := map[ignition.Part]*string{}, &lockstepv1.Inputs{Node: n.Name, Labels: n.Labels, Values: r.NodeValues[n.Name]}
	for i, outcome := range program.Batch().Outcomes(inputs, n.Facts) {
		part := program.Parts[i]
		if outcome.Err == nil {
			refs[ignition.Part{Entry: entryOf(part), Index: part.Index}] = new(store.Put(outcome.Data))
			continue
		}
		found = append(found, sources.Diagnose(part, outcome.Err, "for node "+n.Name+": "))
		switch last := found[len(found)-1]; outcome.Err.Kind {
		case expand.Limit:
			return nil, found
		case expand.MissingLabel:
			last.Message += "; here, pass --label " + outcome.Err.Key + "=VALUE"
		case expand.MissingFact:
			last.Message += "; here, pass --fact " + outcome.Err.Key + "=VALUE"
		}
	}
	if len(found) > 0 {
		return nil, found
	}
	own := *r
	own.NodeValues, own.merged.Extras.Values, own.merged.Extras.NodeValues = nil, nil, nil
	own.merged.Ignition = ignition.EditParts(r.merged.Ignition, func(part ignition.Part, ref *string) *string {
		if content.IsMarked(ref) {
			return refs[part] // It is nil for a masked unit.
		}
		return ref
	})
	own.Spec, own.Contents = machine.Spec(own.merged)
	maps.Copy(own.Contents, store.Blobs())
	return &own, nil
}

// TryTemplates finds what is wrong with the templates as far as that shows without a node.
func (r *Rendered) TryTemplates(load Loader) Diagnostics {
	program, found := r.compile(load)
	if program == nil {
		return found
	}
	sources := r.Sources()
	for _, f := range program.Batch().Try(r.NodeValues) {
		d := sources.Diagnose(f.Part, f.Err, "")
		if f.Err.Kind == expand.MissingValue { // A config that is not in the input may have it.
			d.Severity = lockstepv1.Severity_SEVERITY_WARNING
		}
		found = append(found, d)
	}
	return found
}

func (r *Rendered) compile(load Loader) (*expand.Program, Diagnostics) {
	program, err := expand.Compile(r.Spec, load)
	if err != nil {
		return nil, Diagnostics{{Severity: lockstepv1.Severity_SEVERITY_ERROR, Message: err.Error()}}
	}
	return program, nil
}

func entryOf(part expand.Part) ignition.Entry {
	return ignition.Entry{Kind: ignition.Kind(part.Kind), Name: part.Name}
}

// Sources knows where some configs' templates and secrets were written. Only a config that was just read knows its lines.
type Sources struct {
	byPart  map[sourceKey]ignition.Source
	configs map[sourceKey]string
}

type sourceKey struct {
	ignition.Entry
	digest string
}

// SourcesOf indexes configs.
func SourcesOf(configs []*Config) Sources {
	s := Sources{byPart: map[sourceKey]ignition.Source{}, configs: map[sourceKey]string{}}
	for _, c := range configs {
		ignition.EditParts(c.config.Spec.Ignition, func(part ignition.Part, ref *string) *string {
			if blob := content.Blob(ref); content.IsMarked(ref) {
				s.configs[sourceKey{part.Entry, blob.GetDigest() + blob.GetSecret()}] = c.Name()
			}
			return ref
		})
		for _, source := range c.config.Sources {
			s.byPart[sourceKey{source.Entry, source.Digest}] = source
		}
	}
	return s
}

// Sources indexes the configs of the merge.
func (r *Rendered) Sources() Sources { return SourcesOf(r.configs) }

// Config returns the name of a config that has a template or a secret, or "".
func (s Sources) Config(part expand.Part) string { return s.configs[keyOf(part)] }

func keyOf(part expand.Part) sourceKey {
	return sourceKey{entryOf(part), part.Blob.GetDigest() + part.Blob.GetSecret()}
}

// Diagnose returns an error of a part at its line in the user's file. If that is not known, the message names the part.
func (s Sources) Diagnose(part expand.Part, e *expand.Error, preface string) *lockstepv1.Diagnostic {
	var report manifest.Report
	if source, ok := s.byPart[keyOf(part)]; ok {
		at, within := source.Locate(e.Line)
		report.Errorf(at, "%s%s: %s%s", preface, part.Path, within, e.Problem)
	} else {
		report.Errorf(manifest.Position{}, "%s%v", preface, e)
	}
	return report.Diagnostics()[0]
}

// UnknownNodes returns a notice if the config has node_values for names that are not among some nodes.
func (c *Config) UnknownNodes(isNode func(name string) bool) Diagnostics {
	unknown := slices.DeleteFunc(slices.Sorted(maps.Keys(c.config.Spec.Extras.NodeValues)), isNode)
	if len(unknown) == 0 {
		return nil
	}
	var report manifest.Report
	report.Noticef(c.config.NodeValuesAt, "no node of the config's pools is named %s; such values wait until one is",
		text.Some(unknown, 5, ", "))
	return report.Diagnostics()
}

// HasNodeValues says whether the config has values for single nodes.
func (c *Config) HasNodeValues() bool { return len(c.config.Spec.Extras.NodeValues) > 0 }

// AllValues returns JSON objects: the values that the config gives all nodes, and then those of single nodes.
func (c *Config) AllValues() []string {
	set := c.config.Spec.Extras
	return slices.AppendSeq([]string{set.Values.JSON()}, maps.Values(nodeValuesOf(set)))
}

func nodeValuesOf(set extras.Set) map[string]string {
	byNode := make(map[string]string, len(set.NodeValues))
	for name, values := range set.NodeValues {
		byNode[name] = values.JSON()
	}
	return byNode
}
