package dnf

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/driver"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// vital says whether a package is protected, or is of the kernel that runs.
func (r *resolution) vital(ctx context.Context, b build) bool {
	protected := append([]string{"rpm", "dnf", "dnf5"}, setting(r.root+settingsFile, "protected_packages")...)
	for _, dir := range []string{"/etc/dnf/protected.d/", "/etc/yum/protected.d/"} {
		for _, name := range r.settings.Tree.List(strings.TrimSuffix(dir, "/")) {
			if text, _ := r.settings.Tree.Text(ctx, dir+name); strings.HasSuffix(name, ".conf") {
				protected = append(protected, strings.Fields(text)...)
			}
		}
	}
	running, _ := disk.ReadText("/proc/sys/kernel/osrelease") // Without it, no version matches.
	return slices.Contains(protected, b.pkg) || r.DB.Latest(r.nameOf(b)).SideBySide && strings.HasPrefix(running, b.version+"."+b.architecture)
}

// remove adds the packages that are to be removed, and those of Lockstep's own that nothing needs.
func (r *resolution) remove(ctx context.Context) error {
	asked, dropped, err := r.leaving(ctx)
	if err != nil || len(asked)+len(dropped) == 0 {
		return err
	}
	var specs []string
	for _, b := range slices.Concat(asked, dropped) {
		specs = append(specs, b.spec())
	}
	leaving, err := queryRelations(ctx, true, specs...)
	if err != nil {
		return err
	}
	staying, err := r.staying(ctx, leaving)
	if err != nil {
		return err
	}
	for kept := true; kept; {
		kept = false
		for _, b := range dropped {
			if staying[b] == nil && needs(staying, leaving[b], true) != nil {
				staying[b], kept = leaving[b], true
			}
		}
	}
	for _, b := range asked {
		switch by := needs(staying, leaving[b], false); {
		case by == nil:
		case *by == build{}:
			return fmt.Errorf("%s is to be removed, but a package that the change installs needs it", r.nameOf(b))
		default:
			return r.Allows(driver.Removal{Name: r.nameOf(*by), Vital: r.vital(ctx, *by)})
		}
	}
	r.going = slices.Concat(r.going, asked, driver.Filter(dropped, func(b build) bool { return staying[b] == nil }))
	return nil
}

// leaving returns the installed packages that must go and those that may, other than what the solution already moves.
func (r *resolution) leaving(ctx context.Context) (asked, dropped []build, err error) {
	for _, name := range slices.Concat(r.Present, r.Dropped) {
		for _, v := range r.now[name] {
			refused := r.Allows(driver.Removal{Name: name, Vital: r.vital(ctx, v.build)})
			switch must := slices.Contains(r.Present, name); {
			case r.moved(v.build):
			case must && refused != nil:
				return nil, nil, refused
			case must:
				asked = append(asked, v.build)
			case refused == nil:
				dropped = append(dropped, v.build)
			}
		}
	}
	return asked, dropped, nil
}

// moved says whether the solution removes or replaces an installed package.
func (r *resolution) moved(old build) bool {
	name := r.nameOf(old)
	return slices.Contains(r.going, old) ||
		!r.DB.Latest(name).SideBySide && slices.ContainsFunc(r.coming, func(b build) bool { return r.nameOf(b) == name })
}

// staying returns the relations of what the machine will have. All that comes is under the zero build.
func (r *resolution) staying(ctx context.Context, leaving map[build]relations) (map[build]relations, error) {
	staying, err := queryRelations(ctx, false, "-a")
	if err != nil {
		return nil, err
	}
	for b, its := range staying {
		if _, install := r.Install[r.nameOf(b)]; leaving[b] != nil || r.moved(b) {
			delete(staying, b)
		} else if !install {
			// It was there without Lockstep's packages, so its recommending one is no need of it.
			delete(its, "recommends")
		}
	}
	staying[build{}], err = r.comingRelations(ctx, r.solution)
	return staying, err
}

// needs returns a package that needs another, and could not do with what else stays. A weak need is also a recommendation, or a
// mention in an expression.
func needs(staying map[build]relations, other relations, weak bool) *build {
	provided := map[string]bool{}
	for _, c := range other["provides"] {
		provided[c.name] = true
	}
	metElsewhere := func(c capability) bool {
		for _, its := range staying {
			if its.provides(c) {
				return true
			}
		}
		return false
	}
	for _, b := range slices.SortedFunc(maps.Keys(staying), func(a, b build) int { return strings.Compare(a.pkg, b.pkg) }) {
		wanted := staying[b]["requires"]
		if weak {
			wanted = slices.Concat(wanted, staying[b]["recommends"])
		}
		for _, c := range wanted {
			if provided[c.name] && (weak || !c.rich) && other.provides(c) && !metElsewhere(c) {
				return &b
			}
		}
	}
	return nil
}
