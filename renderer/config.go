package renderer

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/placement"
	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/machineconfig"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// Config is one valid MachineConfig, which names its contents by digest. It does not change once [Read] or
// [Config.UnmarshalBinary] has made it, and is safe to share between goroutines.
//
// A KubeletConfig is a config named kubeletconfig/NAME, and a ContainerRuntimeConfig one named
// containerruntimeconfig/NAME. These have a pool selector in place of labels.
type Config struct {
	config machineconfig.Config
}

// Loader returns the bytes of a blob. It is not asked for an empty one.
type Loader func(*lockstepv1.Blob) ([]byte, error)

// Name is the config's name.
func (c *Config) Name() string { return c.config.Name }

// Labels returns a copy of the labels that pools select the config by.
func (c *Config) Labels() map[string]string { return maps.Clone(c.config.Labels) }

// Roles lists, sorted, the roles that its labels give it. Only the pools of `variant: lockstep` can make them several.
func (c *Config) Roles() []string { return placement.Roles(c.config.Labels) }

// PoolSelector selects, by their labels, the pools that a KubeletConfig or a ContainerRuntimeConfig is for. It is in
// Kubernetes' syntax, and is empty for other configs and for one that selects no pool.
func (c *Config) PoolSelector() string { return c.config.Generated.PoolSelector }

// Unselected is the warning to give if no pool selects the config. It is empty for a config that has neither labels nor a
// pool selector, of which [Read] has said so already.
func (c *Config) Unselected() Diagnostics {
	fix := "give it the role of a pool, or apply a pool that selects it"
	if c.PoolSelector() != "" {
		fix = "it needs a pool that has the labels " + c.PoolSelector() + ", and that selects the role of its own name"
	} else if len(c.config.Labels) == 0 {
		return nil
	} else if meant := misspeltRole(placement.LastRole(c.Roles())); meant != "" {
		fix += `; did you mean the role "` + meant + `"?`
	}
	var report manifest.Report
	report.Warnf(cmp.Or(c.config.Placed, manifest.Position{File: c.File(), Field: "metadata.labels"}),
		"no pool selects config %s, so it reaches no node; %s", c.Name(), fix)
	return report.Diagnostics()
}

// misspeltRole returns the built-in role that is one slip of the fingers away. Numbered ones, such as worker2, are meant.
func misspeltRole(role string) string {
	if strings.ContainsAny(role, "0123456789") {
		return ""
	}
	for _, builtIn := range []string{placement.Master, placement.Worker} {
		a, b := strings.ToLower(role), builtIn
		for a != "" && b != "" && a[0] == b[0] {
			a, b = a[1:], b[1:]
		}
		for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
			a, b = a[:len(a)-1], b[:len(b)-1]
		}
		swapped := len(a) == 2 && len(b) == 2 && a[0] == b[1] && a[1] == b[0]
		if role != builtIn && (len(a) <= 1 && len(b) <= 1 || swapped) {
			return builtIn
		}
	}
	return ""
}

// Release is the config's release stamp: the annotation lockstep/release, or else
// machineconfiguration.openshift.io/release-image-version. It is empty if there is neither.
func (c *Config) Release() string { return c.config.Release }

// File is the name of the file that the config was read from. It is empty after [Config.UnmarshalBinary].
func (c *Config) File() string { return c.config.File }

// Paths lists, sorted, the files, directories, links, unit files (masks included) and drop-ins that the config writes,
// and its absent paths.
func (c *Config) Paths() []string {
	var paths []string
	for path := range c.config.Spec.Paths() {
		paths = append(paths, path)
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// Blobs lists the contents that the config names, each once, ordered by digest.
func (c *Config) Blobs() []*lockstepv1.Blob {
	blobs := ignition.Blobs(c.config.Spec.Ignition)
	slices.SortFunc(blobs, func(a, b *lockstepv1.Blob) int { return cmp.Compare(a.Digest, b.Digest) })
	return slices.CompactFunc(blobs, func(a, b *lockstepv1.Blob) bool { return a.Digest == b.Digest })
}

// MarshalBinary returns the form to store, which every later release can read. Equal bytes mean an unchanged config,
// however it was spelt. It holds no file contents, but it does hold password hashes, LUKS keys and the kubelet's
// settings.
func (c *Config) MarshalBinary() ([]byte, error) { return c.config.Marshal(), nil }

// UnmarshalBinary makes c the config that [Config.MarshalBinary] stored. It refuses the format of a newer release.
func (c *Config) UnmarshalBinary(data []byte) error {
	config, err := machineconfig.Unmarshal(data)
	if err != nil {
		return err
	}
	c.config = config
	return nil
}

// MachineConfig prints the config as indented JSON, with inline contents and Ignition 3.5, or 3.6 if a mode needs that.
// What `variant: lockstep` adds is in spec.lockstep, with the rule of each entry spelt out.
// A KubeletConfig or a ContainerRuntimeConfig is printed as that kind, with what is honoured of it. Reading either back
// gives an equal config.
func (c *Config) MachineConfig(load Loader) ([]byte, error) {
	return c.config.Document(ignition.Loader(load))
}
