package machine

import (
	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer/internal/extras"
)

// addExtras gives a spec its packages, its absent paths, and its entries' rules.
func addExtras(spec *lockstepv1.MachineSpec, set extras.Set) {
	rules := make(map[extras.Subject]*lockstepv1.Rule, len(set.Rules))
	for _, rule := range set.Rules {
		rules[rule.Subject] = rule.Proto()
	}
	for _, f := range spec.Files {
		f.Rule = rules[extras.Subject{Path: f.Path}]
	}
	for _, d := range spec.Directories {
		d.Rule = rules[extras.Subject{Path: d.Path}]
	}
	for _, l := range spec.Links {
		l.Rule = rules[extras.Subject{Path: l.Path}]
	}
	for _, u := range spec.Units {
		u.Rule = rules[extras.Subject{Unit: u.Name}]
		for _, d := range u.Dropins {
			d.Rule = rules[extras.Subject{Unit: u.Name, Dropin: d.Name}]
		}
	}
	spec.AbsentPaths = each(set.Absent, func(path string) *lockstepv1.AbsentPath {
		return &lockstepv1.AbsentPath{Path: path, Rule: rules[extras.Subject{Path: path}]}
	})
	spec.Packages = each(set.Packages, func(p extras.Package) *lockstepv1.Package {
		return &lockstepv1.Package{Name: p.Name, Version: p.Version, Absent: p.Absent}
	})
	exclusive := make(map[string]bool, len(set.Users))
	for _, user := range set.Users {
		exclusive[user.Name] = user.SSHKeysExclusive
	}
	for _, user := range spec.Users {
		user.SshKeysExclusive = exclusive[user.Name] && !user.Absent
	}
}
