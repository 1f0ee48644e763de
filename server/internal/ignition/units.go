package ignition

import (
	"path"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"
	"github.com/coreos/ignition/v2/config/util"
	"github.com/coreos/ignition/v2/config/v3_5/types"

	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func (b *builder) units(units []*pb.Unit) {
	for _, u := range units {
		out := types.Unit{Name: u.GetName(), Enabled: u.Enabled, Mask: u.Mask}
		if u.GetContents() != nil {
			out.Contents = new(string(b.bytes(u.GetContents())))
		}
		for _, d := range u.GetDropins() {
			// An empty one must not exist, and Ignition would write it.
			if d.GetContents().GetSize() > 0 {
				out.Dropins = append(out.Dropins, types.Dropin{Name: d.GetName(), Contents: new(string(b.bytes(d.GetContents())))})
			}
		}
		b.cfg.Systemd.Units = append(b.cfg.Systemd.Units, out)
	}
}

// linkUnits makes the links of enabled units. Ignition writes only presets, which systemd ignores on an image that comes with
// an /etc/machine-id, even an empty one.
func (b *builder) linkUnits() {
	for _, u := range b.cfg.Systemd.Units {
		for _, dir := range wantedIn(u) {
			if link := path.Join(disruption.UnitDir, dir, u.Name); !b.names(link) {
				b.cfg.Storage.Links = append(b.cfg.Storage.Links, b.symlink(link, path.Join(disruption.UnitDir, u.Name)))
			}
		}
	}
}

// wantedIn returns the directories that enabling a unit puts a link in, or none if enabling does more than that: a unit that
// is half enabled would pass for enabled, and the daemon would never finish it.
func wantedIn(u types.Unit) []string {
	installs := func(d types.Dropin) bool { return strings.Contains(*d.Contents, "[Install]") }
	if !util.IsTrue(u.Enabled) || util.IsTrue(u.Mask) || u.Contents == nil || strings.Contains(u.Name, "@") ||
		slices.ContainsFunc(u.Dropins, installs) {
		return nil
	}
	options, err := unit.DeserializeOptions(strings.NewReader(*u.Contents))
	if err != nil {
		return nil
	}
	var dirs []string
	for _, option := range options {
		if option.Section != "Install" {
			continue
		}
		suffix, plain := map[string]string{"WantedBy": ".wants", "RequiredBy": ".requires"}[option.Name]
		if !plain || option.Value == "" || strings.ContainsAny(option.Value, `%/\"'`) {
			return nil
		}
		for target := range strings.FieldsSeq(option.Value) {
			dirs = append(dirs, target+suffix)
		}
	}
	return dirs
}

// names says whether the config has a file or a link at a path.
func (b *builder) names(p string) bool {
	return slices.ContainsFunc(b.cfg.Storage.Files, func(f types.File) bool { return f.Path == p }) ||
		slices.ContainsFunc(b.cfg.Storage.Links, func(l types.Link) bool { return l.Path == p })
}
