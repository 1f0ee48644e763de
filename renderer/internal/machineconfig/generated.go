package machineconfig

import "github.com/lockstep-fleet/lockstep/renderer/internal/manifest"

// ReadKubelet returns the config in a KubeletConfig.
func (r *Reader) ReadKubelet(doc manifest.Value) (Config, bool) {
	doc.Errorf("this version does not read a KubeletConfig")
	return Config{}, false
}

// ReadContainerRuntime returns the config in a ContainerRuntimeConfig.
func (r *Reader) ReadContainerRuntime(doc manifest.Value) (Config, bool) {
	doc.Errorf("this version does not read a ContainerRuntimeConfig")
	return Config{}, false
}
