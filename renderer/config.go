package renderer

import (
	"cmp"
	"maps"
	"slices"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/machineconfig"
)

// Config is one valid MachineConfig, which names its contents by digest. It does not change once [Read] or
// [Config.UnmarshalBinary] has made it, and is safe to share between goroutines.
type Config struct {
	config machineconfig.Config
}

// Loader returns the bytes of a blob. It is not asked for an empty one.
type Loader func(*lockstepv1.Blob) ([]byte, error)

// Name is the config's name.
func (c *Config) Name() string { return c.config.Name }

// Labels returns a copy of the labels that pools select the config by.
func (c *Config) Labels() map[string]string { return maps.Clone(c.config.Labels) }

// Release is the config's release stamp: the annotation lockstep/release, or else
// machineconfiguration.openshift.io/release-image-version. It is empty if there is neither.
func (c *Config) Release() string { return c.config.Release }

// File is the name of the file that the config was read from. It is empty after [Config.UnmarshalBinary].
func (c *Config) File() string { return c.config.File }

// Paths lists, sorted, the files, directories, links, unit files (masks included) and drop-ins that the config writes.
func (c *Config) Paths() []string {
	var paths []string
	for path := range ignition.Paths(c.config.Spec.Ignition) {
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
// however it was spelt. It holds no file contents, but it does hold password hashes and LUKS keys.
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

// MachineConfig prints the config as indented JSON, with Ignition 3.5 and inline contents. Reading that back gives an
// equal config.
func (c *Config) MachineConfig(load Loader) ([]byte, error) {
	return c.config.Document(ignition.Loader(load))
}
