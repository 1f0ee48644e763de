package forecast

import (
	"regexp"
	"strconv"

	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// compareUnits covers enablement and masks. Units' files and drop-ins are paths, and have been compared.
func (c *comparison) compareUnits() {
	before, after := c.from.Units, c.to.Units
	for _, name := range union(before, after) {
		a, b, of := before[name], after[name], desired.Key{Kind: "unit", Name: name}
		verdict := c.compareEnablement(a, b)
		if verdict == same && c.index[of] == nil {
			continue
		}
		d := c.difference(of, a != nil, b != nil)
		if a != nil && b != nil { // It may be only its file that comes or goes.
			d.Result = changed
		}
		detail(d, "enabled", enabled(a), enabled(b))
		detail(d, "mask", mask(a), mask(b))
		if verdict != same {
			c.price(d, change{Change: disruption.Change{Kind: disruption.Enablement, Name: name, Rule: unitRule(a, b)}, sure: verdict == differs})
		}
	}
}

func (c *comparison) compareEnablement(a, b *pb.Unit) likeness {
	switch was, is := enabled(a), enabled(b); {
	case b.GetEnabled() && b.GetMask():
		return same // systemd does not enable a masked unit.
	case was != "" && is != "" && was != is && !a.GetMask() && !b.GetMask() && c.installs(a) && c.installs(b):
		return differs
	case was != is:
		return maybe
	case is == "" && (a.GetContents() == nil) != (b.GetContents() == nil):
		return maybe // The machine's presets decide on a unit that is new to it, and that is undone when the unit goes.
	case b.GetEnabled() && c.rewritten[b.GetName()] && (a.GetMask() || a.GetContents() != nil && !c.installs(a)):
		return maybe // It could not be enabled until now.
	}
	return same
}

var install = regexp.MustCompile(`(?m)^\[Install\][^\[]*^(WantedBy|RequiredBy)=\S`)

// installs says whether a config gives a unit a file with which enabling it makes a link.
func (c *comparison) installs(u *pb.Unit) bool {
	return u.GetContents() != nil && !u.GetContents().GetTemplate() && install.Match(c.read([]*pb.Blob{u.GetContents()}))
}

func enabled(u *pb.Unit) string {
	if u == nil || u.Enabled == nil {
		return ""
	}
	return strconv.FormatBool(u.GetEnabled())
}

func mask(u *pb.Unit) string {
	if u == nil || u.Mask == nil {
		return ""
	}
	return strconv.FormatBool(u.GetMask())
}
