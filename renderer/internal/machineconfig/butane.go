package machineconfig

import (
	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/renderer/internal/butane"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// ReadButane returns the config in a Butane document. Only the openshift and lockstep variants can say their own name and pools.
func (r *Reader) ReadButane(doc manifest.Value) (Config, bool) {
	from, ok := butane.Translate(doc, r.Local, r.Store)
	if !ok {
		return Config{}, false
	}
	nameAt, labelsAt := doc, doc
	if from.HasMetadata {
		nameAt, labelsAt = from.View.Get("metadata", "name"), from.View.Get("metadata", "labels")
		for key, label := range labelsAt.Fields() {
			manifest.CheckLabel(label, key, label.Text())
		}
	}
	if from.Extras != nil {
		nameAt, labelsAt = from.View.Get("name"), from.View.Get("pools")
		from.Metadata.Labels = roleLabels(from.Pools, labelsAt)
	}
	c := Config{
		Name:      r.name(from.Metadata.Name, nameAt),
		Unnamed:   from.Metadata.Name == "",
		Labels:    r.labels(from.Metadata.Labels, labelsAt),
		File:      doc.Position().File,
		Placed:    labelsAt.Position(),
		Positions: map[ignition.Entry]manifest.Position{},
	}
	c.Spec.Settings = normalizeSettings(Settings{
		KernelArguments: from.OpenShift.KernelArguments,
		Extensions:      from.OpenShift.Extensions,
		FIPS:            from.OpenShift.FIPS,
		KernelType:      from.OpenShift.KernelType,
	}, from.View.Get("openshift"), c.Positions)
	r.ignition(&c, func(in ignition.Reader) types.Config {
		in.Marks = from.Marks
		return in.Normalize(from.Ignition, from.View, from.SpecialBitsNeed)
	})
	c.Sources, c.NodeValuesAt = from.Marks.Sources, from.View.Get("nodeValues").Position()
	if from.Extras != nil {
		c.Spec.Extras = from.Extras.Normalize(c.Spec.Ignition, r.Store, c.Positions)
		c.Unruled = c.Spec.unruled()
	}
	return c, true
}
