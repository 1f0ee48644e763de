package extras

import (
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/pkgname"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// PackageKeys is a Package that is always written as a mapping.
type PackageKeys Package

// ReadValue implements manifest.SelfReader, for a package that is a name alone or a mapping.
func (p *Package) ReadValue(v manifest.Value) {
	nameAt := v
	switch {
	case v.IsMapping():
		*p, nameAt = Package(manifest.Decode[PackageKeys](v)), v.Get("name")
	case v.IsList():
		v.Errorf("a package is a name, or a mapping such as {name: nginx, version: 1.22.1-9}; make each an item of its own")
		return
	default:
		p.Name = v.Text()
	}
	checkPackageName(p.Name, nameAt)
	switch at := v.Get("version"); {
	case p.Version == "":
	case p.Absent:
		at.Errorf("an absent package has no version; remove one of the two")
	case slices.Contains([]string{"latest", "present", "installed", "any"}, strings.ToLower(p.Version)):
		at.Errorf("%s is not a version; leave the key out for any version, and upgrade with `lockstep rollout patch`", manifest.Quote(p.Version))
	default:
		if err := pkgname.CheckVersion(p.Version); err != nil {
			at.Errorf("%v", err)
		}
	}
}

func checkPackageName(text string, at manifest.Value) {
	err := pkgname.Check(text)
	name, version, _ := strings.Cut(text, "=")
	switch words := strings.Fields(strings.ReplaceAll(text, ",", " ")); {
	case err == nil:
	case text == "":
		at.Errorf("the package has no name; write one such as nginx")
	case pkgname.Check(name) == nil && pkgname.CheckVersion(version) == nil:
		at.Errorf("a version has a key of its own; write {name: %s, version: %s}", name, version)
	case len(words) > 1 && !slices.ContainsFunc(words, func(word string) bool { return pkgname.Check(word) != nil }):
		at.Errorf("%s is several names; make each package an item of its own", manifest.Quote(text))
	default:
		at.Errorf("%v", err)
	}
}

// notePackages records where each package is, and refuses one that is named twice.
func notePackages(packages []Package, v manifest.Value, positions map[ignition.Entry]manifest.Position) {
	for i, p := range packages {
		entry, at := ignition.Entry{Kind: ignition.Package, Name: p.Name}, v.Index(i)
		if first, twice := positions[entry]; twice && p.Name != "" {
			at.Errorf("the package %s is also on line %d; keep one", manifest.Quote(p.Name), first.Line)
			continue
		}
		positions[entry] = at.Position()
	}
}
