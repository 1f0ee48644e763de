// Package machineconfig reads, stores and prints one MachineConfig. It knows nothing of other configs.
package machineconfig

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"

	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/internal/canonical"
	"github.com/lockstep-fleet/lockstep/internal/placement"
	"github.com/lockstep-fleet/lockstep/renderer/internal/extras"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// The names that MCO's objects use.
const (
	APIVersion = "machineconfiguration.openshift.io/v1"
	Kind       = "MachineConfig"
	RoleLabel  = placement.RoleLabel
)

const (
	releaseAnnotation    = "lockstep/release"
	mcoReleaseAnnotation = "machineconfiguration.openshift.io/release-image-version"
	generatedAnnotation  = "machineconfiguration.openshift.io/generated-by-controller-version"
)

// Config is a MachineConfig in normal form. Its json tags are the stored format.
type Config struct {
	Name    string            `json:"name"`
	Labels  map[string]string `json:"labels"`
	Release string            `json:"release"`
	Spec    Spec              `json:"spec"`
	// Generated is zero unless the config was made from a KubeletConfig or a ContainerRuntimeConfig.
	Generated Generated `json:"generated"`

	// Role is the role in which a pool selected a generated config, or one with several roles. It is not stored.
	Role string `json:"-"`
	// Unnamed means that it has its name from its file. It is not stored.
	Unnamed bool `json:"-"`
	// File, Placed and Positions say where the config, its labels or pool selector, and its entries were read. They are
	// not stored.
	Placed    manifest.Position                    `json:"-"`
	File      string                               `json:"-"`
	Positions map[ignition.Entry]manifest.Position `json:"-"`
	// Unruled are the paths with no rule, in a config of the lockstep variant that was just read.
	Unruled []ignition.Entry `json:"-"`
	// Sources and NodeValuesAt say where its templates and its node_values were read. They are not stored.
	Sources      []ignition.Source `json:"-"`
	NodeValuesAt manifest.Position `json:"-"`
	// Blinded means that its secrets were changed for a viewer's plan. It is not stored.
	Blinded bool `json:"-"`
}

// Spec is what a config, or the merge of several, asks of a machine.
type Spec struct {
	Ignition types.Config `json:"config"`
	Settings
	Extras extras.Set `json:"lockstep"`
}

// Settings are the fields that a MachineConfig adds to Ignition.
type Settings struct {
	KernelArguments []string `json:"kernelArguments"`
	Extensions      []string `json:"extensions"`
	FIPS            bool     `json:"fips"`
	KernelType      string   `json:"kernelType"`
	OSImage         string   `json:"osImageURL"`
	ExtensionsImage string   `json:"baseOSExtensionsContainerImage"`
}

// Entries lists what a spec names, with repeats.
func (s Spec) Entries() []ignition.Entry {
	entries := append(ignition.Entries(s.Ignition), s.Extras.Entries()...)
	add := func(kind ignition.Kind, names ...string) {
		for _, name := range names {
			if name != "" {
				entries = append(entries, ignition.Entry{Kind: kind, Name: name})
			}
		}
	}
	add(ignition.KernelArgument, s.KernelArguments...)
	add(ignition.Extension, s.Extensions...)
	add(ignition.KernelType, s.KernelType)
	add(ignition.OSImage, s.OSImage)
	add(ignition.ExtensionsImage, s.ExtensionsImage)
	if s.FIPS {
		add(ignition.FIPS, "true")
	}
	return entries
}

// Paths yields each path that a spec writes or removes, with the entry that does so.
func (s Spec) Paths() iter.Seq2[string, ignition.Entry] {
	return func(yield func(string, ignition.Entry) bool) {
		for _, path := range s.Extras.Absent {
			if !yield(path, ignition.Entry{Kind: ignition.Absent, Name: path}) {
				return
			}
		}
		ignition.Paths(s.Ignition)(yield)
	}
}

// format must rise with any change that an older release would misread, and all lower ones must stay readable. A config is
// stored in the lowest that can hold it, so that an unchanged one keeps its bytes.
const (
	firstFormat = 1
	// extrasFormat adds the extras, and several roles.
	extrasFormat = 2
	// format adds templates, secrets and values.
	format = 3
)

type header struct {
	Format int `json:"format"`
}

type stored struct {
	header
	Config
}

// Marshal returns the stored form, which is equal for configs that mean the same.
func (c Config) Marshal() []byte {
	c.Role, c.File, c.Placed, c.Positions = "", "", manifest.Position{}, nil
	c.Unnamed, c.Unruled = false, nil
	c.Sources, c.NodeValuesAt, c.Blinded = nil, manifest.Position{}, false
	lowest := firstFormat
	switch set := c.Spec.Extras; {
	case len(set.Values)+len(set.NodeValues)+len(extras.MarkedIn(c.Spec.Ignition)) > 0:
		lowest = format
	case !canonical.IsUnset(set) || len(placement.Roles(c.Labels)) > 1:
		lowest = extrasFormat
	}
	return canonical.JSON(stored{header{lowest}, c})
}

// Unmarshal reads what Marshal wrote, in this release or an earlier one.
func Unmarshal(data []byte) (Config, error) {
	var s stored
	err := json.Unmarshal(data, &s)
	switch {
	case s.Format > format:
		return Config{}, fmt.Errorf("the stored config has format %d, and this release reads only up to %d; upgrade Lockstep",
			s.Format, format)
	case err != nil || s.Format < firstFormat:
		// The library's message may quote the data.
		return Config{}, errors.New("the stored config is damaged")
	}
	return s.Config, nil
}

type document struct {
	APIVersion string            `json:"apiVersion"`
	Kind       string            `json:"kind"`
	Metadata   manifest.Metadata `json:"metadata"`
	Spec       Spec              `json:"spec"`
}

// Document prints the config in JSON: as a MachineConfig with its contents inline, or as the object that generated it.
func (c Config) Document(load ignition.Loader) ([]byte, error) {
	doc := document{APIVersion: APIVersion, Kind: Kind, Metadata: manifest.Metadata{Name: c.Name, Labels: c.Labels}, Spec: c.Spec}
	if c.Release != "" {
		doc.Metadata.Annotations = map[string]string{releaseAnnotation: c.Release}
	}
	if c.IsGenerated() {
		return c.generatedDocument(doc.Metadata)
	}
	doc.Spec.Extras.Marked = extras.MarkedIn(c.Spec.Ignition)
	var err error
	if doc.Spec.Ignition, err = ignition.Inline(c.Spec.Ignition, load); err != nil {
		return nil, err
	}
	return canonical.Indented(doc), nil
}
