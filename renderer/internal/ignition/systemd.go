package ignition

import (
	"regexp"

	"github.com/coreos/ignition/v2/config/util"
	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

var (
	// unitName is systemd's rule, by which the root's mount unit is "-.mount". Ignition checks the suffix.
	unitName = regexp.MustCompile(`^[\w:.\\-]+(@[\w:.\\@-]*)?$`)
	// systemd skips a drop-in whose name starts with a dot.
	dropinName = regexp.MustCompile(`^[^./][^/]*$`)
)

const daemonUnit = "lockstep-node.service"

func (r Reader) units(units []types.Unit, v manifest.Value) {
	for i := range units {
		unit, at := &units[i], v.Index(i)
		r.note(Unit, unit.Name, at.Get("name"))
		if !unitName.MatchString(unit.Name) || len(unit.Name) > maxName-len(".d") {
			at.Get("name").Errorf(`%s is not a unit name; use at most %d letters, digits and ":_.@\-", `+
				"as systemd-escape prints them", manifest.Quote(unit.Name), maxName-len(".d"))
		}
		if unit.Name == daemonUnit && (util.IsTrue(unit.Mask) || util.IsFalse(unit.Enabled)) {
			at.Warnf("this switches Lockstep's own daemon off, so nodes cannot confirm the change; " +
				"to take a machine out of management, run `lockstep-node leave` on it")
		}
		unsetEmpty(&unit.Contents)
		r.charge(&unit.Contents, at.Get("contents"))
		for j := range unit.Dropins {
			dropin, at := &unit.Dropins[j], at.Get("dropins").Index(j)
			r.note(Dropin, unit.Name+"/"+dropin.Name, at.Get("name"))
			if !dropinName.MatchString(dropin.Name) || HasControl(dropin.Name) || len(dropin.Name) > maxName {
				at.Get("name").Errorf(`%s is not a drop-in name; write a plain file name, such as "10-limits.conf"`,
					manifest.Quote(dropin.Name))
			}
			manifest.CheckLiteralPath(at.Get("name"), dropin.Name)
			r.charge(&dropin.Contents, at.Get("contents"))
		}
	}
}

// charge drops contents that are over the limits, so that they are not parsed.
func (r Reader) charge(text **string, at manifest.Value) {
	if *text == nil {
		return
	}
	if err := r.Store.Charge(len(**text)); err != nil {
		at.Errorf("%v", err)
		*text = nil
	}
}
