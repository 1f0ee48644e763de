package machineconfig

import "github.com/lockstep-fleet/lockstep/renderer/internal/manifest"

// ReadIgnition returns the config in an Ignition document.
func (r *Reader) ReadIgnition(doc manifest.Value) (Config, bool) {
	doc.Errorf("this version does not read an Ignition document")
	return Config{}, false
}
