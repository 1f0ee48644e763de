package dnf

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/driver"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/job"
	"github.com/lockstep-fleet/lockstep/internal/text"
)

// operations are some changes as rpm takes them.
type operations struct {
	// upgrade and beside have files, and erase has installed packages.
	upgrade, beside, erase []string
	// first has the installed packages that a change is to install for the first time.
	first []string
}

func (d *Driver) operations(ctx context.Context, changes []host.PackageChange) (o operations, err error) {
	now, err := d.installed(ctx)
	if err != nil {
		return o, err
	}
	many := sideBySide(ctx)
	for _, c := range changes {
		pkg, _, _ := strings.Cut(c.Name, ":")
		beside := slices.Contains(many, pkg)
		for _, v := range now[c.Name] {
			if c.After.Version == "" && (v.version == c.Before.Version || !beside) {
				o.erase = append(o.erase, v.spec())
			} else if c.Before.Version == "" && v.version == c.After.Version {
				o.first = append(o.first, v.spec())
			}
		}
		if c.After.Version == "" {
			continue
		}
		a, err := d.store.Archive(c.After.Archive)
		if err != nil {
			return o, err
		}
		if beside {
			o.beside = append(o.beside, d.store.File(a))
		} else {
			o.upgrade = append(o.upgrade, d.store.File(a))
		}
	}
	return o, nil
}

// Consistent implements driver.Driver. It makes the changes in a copy of the database, and has rpm check that.
func (d *Driver) Consistent(ctx context.Context, changes []host.PackageChange) error {
	root, done, err := d.store.Scratch(ctx, "trial")
	if err != nil {
		return err
	}
	defer done()
	database, uncopied := copyDatabase(ctx, root)
	o, err := d.operations(ctx, changes)
	if err := errors.Join(uncopied, err); err != nil {
		return err
	}
	problems := func() (all []string) {
		out, _ := rpm(ctx, "--dbpath", database, "--verify", "--all", "--nofiles", "--noscripts", "--nodigest") // It fails if it finds any.
		for line := range strings.Lines(out) {
			if strings.HasPrefix(line, "\t") {
				all = append(all, strings.ReplaceAll(strings.TrimSpace(line), "(installed) ", ""))
			}
		}
		return all
	}
	before := problems()
	trial := []string{"--dbpath", database, "--justdb", "--nodeps", "--noscripts", "--notriggers", "--noplugins"}
	for _, step := range []struct{ options, operands []string }{
		{[]string{"--erase"}, o.erase},
		{[]string{"--upgrade", "--oldpackage", "--replacepkgs", "--ignoresize"}, o.upgrade},
		{[]string{"--install", "--oldpackage", "--replacepkgs", "--ignoresize"}, o.beside},
	} {
		if step.operands != nil {
			if _, err := rpm(ctx, slices.Concat(step.options, trial, step.operands)...); err != nil {
				return err
			}
		}
	}
	if added := driver.Filter(problems(), func(problem string) bool { return !slices.Contains(before, problem) }); added != nil {
		return fmt.Errorf("the packages' dependencies cannot be met: %s", text.Some(added, 5, "; "))
	}
	return ctx.Err()
}

// Save implements driver.Driver.
func (d *Driver) Save(ctx context.Context, changes []host.PackageChange) (map[string]driver.Saved, error) {
	now, err := d.installed(ctx)
	if err != nil {
		return nil, err
	}
	all := map[string]driver.Saved{}
	for _, c := range changes {
		coming, _ := d.store.Archive(c.After.Archive) // A removal has none.
		paths := slices.AppendSeq(all[c.Name].Paths, maps.Keys(coming.Conffiles))
		for _, v := range now[c.Name] {
			out, err := rpm(ctx, "-q", "--qf", filesFormat, v.spec())
			if err != nil {
				return nil, err
			}
			paths = slices.AppendSeq(paths, maps.Keys(parseFiles(out).Conffiles))
		}
		slices.Sort(paths)
		saved := driver.Saved{Paths: slices.Compact(paths)}
		for _, path := range saved.Paths {
			saved.Leftovers = append(saved.Leftovers, path+".rpmnew", path+".rpmsave", path+".rpmorig")
		}
		all[c.Name] = saved
	}
	return all, nil
}

// Prepare implements driver.Driver.
//
// rpm cannot install and erase in one run, so it is told not to check dependencies, as Consistent has done that. What goes is
// erased last, since until then a program may need it.
func (d *Driver) Prepare(ctx context.Context, p driver.Pass) (job.Job, error) {
	o, err := d.operations(ctx, p.Changes)
	if err != nil {
		return job.Job{}, err
	}
	// The signatures were checked when the archives were fetched, with keys that the machine may not have.
	common := []string{"--nodeps", "--nosignature", "--define", "_install_script_path " + p.Path}
	skipped := map[driver.Force][]string{driver.WithoutFirstScripts: {"--nopreun"}, driver.WithoutScripts: {"--nopreun", "--nopostun", "--notriggers"}}
	common = append(common, skipped[p.Force]...)
	install := append([]string{"--verbose", "--oldpackage", "--replacepkgs"}, common...)
	if o.erase != nil || p.Interrupted || p.Undo {
		install = append(install, "--replacefiles")
	}
	if slices.Contains(setting(settingsFile, "tsflags"), "nodocs") {
		install = append(install, "--excludedocs")
	}
	if p.Interrupted {
		if err := d.sweep(p.Changes); err != nil {
			return job.Job{}, err
		}
	}
	// A rollback does all that it can. A change stops at its first failure, so that there is less to take back.
	onFailure, scripts := " || exit 1", "pre|post|pretrans|posttrans|preun|postun"
	if p.Undo {
		onFailure, scripts = " || failed=1", "pre|post|pretrans|posttrans"
	}
	work := []string{"failed=0"}
	for _, step := range []struct{ options, operands []string }{
		// A script must be told again that this is its package's first install.
		{[]string{"--erase", "--justdb", "--nodeps", "--noscripts", "--notriggers"}, o.first},
		{append([]string{"--upgrade"}, install...), o.upgrade},
		{append([]string{"--install"}, install...), o.beside},
	} {
		if step.operands != nil {
			work = append(work, job.Command(slices.Concat([]string{"rpm"}, step.options, step.operands)...)+onFailure)
		}
	}
	// A package that was obsoleted has gone by now.
	work = append(work, "set --", "for package in "+job.Command(o.erase...)+`; do ! rpm -q --quiet "$package" || set -- "$@" "$package"; done`,
		"[ $# = 0 ] || "+job.Command(append([]string{"rpm", "--erase", "--verbose"}, common...)...)+` "$@"`+onFailure,
		// Before version 6, rpm only warns of a script that fails after the files are in place.
		"! grep -Eq '%("+scripts+")\\(.*scriptlet failed' "+job.Log+" || failed=1", "exit $failed")
	return job.Job{Work: strings.Join(work, "\n")}, nil
}

var temporary = regexp.MustCompile(`;[0-9a-f]{8}$`)

// sweep deletes the files that an rpm which was killed had not yet given their names.
func (d *Driver) sweep(changes []host.PackageChange) (err error) {
	paths, dirs := map[string]bool{}, map[string]bool{}
	for _, c := range changes {
		for _, name := range []string{c.Before.Archive, c.After.Archive} {
			a, _ := d.store.Archive(name) // One side may have none.
			for _, path := range a.Paths {
				paths[path], dirs[filepath.Dir(path)] = true, true
			}
		}
	}
	for dir := range dirs {
		for _, name := range (driver.Machine{}).List(dir) {
			if path := filepath.Join(dir, name); temporary.MatchString(name) && paths[temporary.ReplaceAllString(path, "")] {
				err = errors.Join(err, os.Remove(path))
			}
		}
	}
	return err
}

// Incomplete implements driver.Driver. An rpm takes no file from another.
func (*Driver) Incomplete([]host.PackageChange) []string { return nil }

// Tidy implements driver.Driver. Prepare puts nothing on the machine.
func (*Driver) Tidy() error { return nil }
