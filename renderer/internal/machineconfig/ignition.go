package machineconfig

import (
	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// ReadIgnition returns the config in a bare Ignition document, which has its file's name and the reader's role.
func (r *Reader) ReadIgnition(doc manifest.Value) (Config, bool) {
	c := Config{
		Name:      r.nameFromFile(doc),
		Unnamed:   true,
		Labels:    r.labels(nil, doc),
		File:      doc.Position().File,
		Positions: map[ignition.Entry]manifest.Position{},
	}
	r.ignition(&c, func(in ignition.Reader) types.Config { return in.Read(doc) })
	return c, true
}
