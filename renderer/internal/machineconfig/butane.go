package machineconfig

import "github.com/lockstep-fleet/lockstep/renderer/internal/manifest"

// ReadButane returns the config in a Butane document.
func (r *Reader) ReadButane(doc manifest.Value) (Config, bool) {
	doc.Errorf("this version does not read a Butane document")
	return Config{}, false
}
