package ignition

import (
	"maps"
	"path"
	"slices"

	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/expand"
	"github.com/lockstep-fleet/lockstep/internal/firstboot"
	"github.com/lockstep-fleet/lockstep/internal/wellknown"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// holdText is a drop-in whose condition never holds.
const holdText = "# lockstep-node removes this once it has written the files that the unit needs.\n[Unit]\nConditionPathExists=!/\n"

var holdBlob = blob.Of([]byte(holdText))

// vitalUnits are never held, besides the joiningUnits: TLS needs the time, and a person needs a way into a machine that cannot join.
var vitalUnits = []string{"ssh.*", "sshd.*", "chrony*", "ntp*", "systemd-timesyncd.*"}

func mayBeHeld(unit string) bool {
	return wellknown.Restartable(unit) && !matchesAny(unit, joiningUnits) && !matchesAny(unit, vitalUnits)
}

// leaveOutUnexpanded takes all templates and secrets out of a spec, since only the daemon can make contents of them, and keeps
// the services that may need them from starting.
//
// The server cannot know which service reads which file. So each unit of the config waits if the daemon can start it without a
// reboot. It returns the services that are known to need such a file. Those must be held, since the image may enable them too.
func leaveOutUnexpanded(spec *pb.MachineSpec) []string {
	parts, gone, held := expand.Parts(spec), map[string]bool{}, map[string]bool{}
	for _, part := range parts {
		gone[part.Path], held[disruption.UnitOf(part.Path)] = true, true
	}
	spec.Values, spec.Links = "", without(spec.GetLinks(), gone)
	spec.Files = slices.DeleteFunc(spec.Files, func(f *pb.File) bool {
		for _, action := range f.GetRule().GetActions() {
			if gone[f.GetPath()] && f.GetRule().GetOrigin() > pb.RuleOrigin_RULE_ORIGIN_DEFAULT {
				held[action.GetUnit()] = true
			}
		}
		return gone[f.GetPath()]
	})
	for _, u := range spec.GetUnits() {
		u.Dropins = slices.DeleteFunc(u.Dropins, func(d *pb.Dropin) bool { return d.GetContents().GetTemplate() })
		off := u.GetMask() || u.Enabled != nil && !u.GetEnabled()
		waits := len(parts) > 0 && !off && mayBeHeld(u.GetName()) && needsNoReboot(u.GetRule())
		if waits || u.GetContents().GetTemplate() {
			if u.Contents = nil; !off {
				u.Enabled = nil
			}
		}
		held[u.GetName()] = held[u.GetName()] && !u.GetMask()
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(held)), func(name string) bool {
		return !held[name] || path.Ext(name) != ".service" || !mayBeHeld(name)
	})
}

// hold adds the drop-in, which the daemon takes for one of an earlier config. It removes that in its first update, by this rule.
func hold(spec *pb.MachineSpec, name string) {
	i := slices.IndexFunc(spec.GetUnits(), func(u *pb.Unit) bool { return u.GetName() == name })
	if i < 0 {
		i, spec.Units = len(spec.Units), append(spec.Units, &pb.Unit{Name: name})
	}
	rule := wellknown.UnitRule(name)
	rule.Origin = pb.RuleOrigin_RULE_ORIGIN_ENTRY
	spec.Units[i].Dropins = append(spec.Units[i].Dropins, &pb.Dropin{Name: firstboot.Hold, Contents: holdBlob, Rule: rule})
}
