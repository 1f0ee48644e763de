package dnf

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/driver"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/store"
)

// fetch checks that there is room, and that the old versions can be had. With download, it stores the archives of both sides, and
// names them in the changes.
func (r *resolution) fetch(ctx context.Context, changes []host.PackageChange, download bool) error {
	var names []string
	old := map[string]bool{}
	for _, c := range changes {
		names = append(names, c.Name)
		if _, kept := r.store.Original(ctx, c.Name, c.Before.Version); c.Before.Version != "" && !kept {
			old[c.Name+" "+c.Before.Version] = true
		}
	}
	if download && len(old) > 0 {
		if err := r.connect(ctx); err != nil && !r.AllowIrreversible {
			return fmt.Errorf("the change could not be rolled back without the old packages, and %w", err)
		}
	}
	offered, err := r.offered(ctx, names)
	if err != nil {
		return err
	}
	var needs driver.Needs
	var oldSpecs []string
	for _, c := range changes {
		coming, _ := offered[c.Name].find(c.After.Version)
		needs.Add(c.Name, r.sizes(c.Name, c.Before.Version, nil), r.sizes(c.Name, c.After.Version, offered[c.Name]))
		needs.Download += coming.download
		if !old[c.Name+" "+c.Before.Version] {
			continue
		}
		if o, ok := offered[c.Name].find(c.Before.Version); ok {
			oldSpecs, needs.Download = append(oldSpecs, o.spec()), needs.Download+o.download
		} else if r.online && !r.AllowIrreversible {
			return fmt.Errorf("%s could not be rolled back: no repository has its version %s any more", c.Name, c.Before.Version)
		}
	}
	if err := needs.Check(r.store, false); err != nil || !download {
		return err
	}
	if err := errors.Join(r.downloadBoth(ctx, oldSpecs), r.clean()); err != nil {
		return err
	}
	return r.nameArchives(ctx, changes)
}

func (r *resolution) sizes(name, version string, offered offers) store.Sizes {
	if o, ok := offered.find(version); ok {
		return store.Sizes{"/usr": o.size}
	}
	for _, v := range r.now[name] {
		if v.version == version {
			return store.Sizes{"/usr": v.size}
		}
	}
	return nil
}

func (r *resolution) downloadBoth(ctx context.Context, oldSpecs []string) error {
	if specs, files := r.sources(r.solution); specs != nil {
		if err := r.download(ctx, append([]string{"install", "--allowerasing"}, append(specs, files...)...)); err != nil {
			return fmt.Errorf("downloading the packages: %w", err)
		}
	}
	if oldSpecs == nil {
		return nil
	}
	var failure error
	driver.Most(oldSpecs, func(spec string) string { return spec }, func(some []string) bool {
		err := r.download(ctx, append([]string{"reinstall"}, some...))
		if err != nil && (!r.AllowIrreversible || ctx.Err() != nil) {
			failure = fmt.Errorf("the change could not be rolled back without the old packages: %w", err)
		}
		return err == nil || failure != nil
	})
	return failure
}

// download has dnf test a transaction on the copy of the database, and stores the packages that it fetched for that. So dnf checks
// their signatures by the repositories' settings, and imports keys only into the copy.
func (s *session) download(ctx context.Context, command []string) error {
	dir := s.root + "/downloads"
	if err := errors.Join(s.clean(), os.RemoveAll(dir), os.Mkdir(dir, 0o700)); err != nil {
		return err
	}
	options := []string{"-y", "--setopt=tsflags=test", "--setopt=keepcache=1", "--setopt=install_weak_deps=0", "--setopt=diskspacecheck=0",
		"--setopt=localpkg_gpgcheck=0", "--setopt=deltarpm=0"}
	if s.program == "dnf" {
		// Without it, dnf 4 uses the files of a local repository where they are.
		options = append(options, "--setopt=destdir="+dir)
	}
	if _, err := s.run(ctx, append(options, command...)...); err != nil {
		return err
	}
	cached, _ := filepath.Glob(s.cache() + "/*/packages/*.rpm") // The patterns are valid.
	files, _ := filepath.Glob(dir + "/*.rpm")
	for _, file := range append(files, cached...) {
		a, err := s.describe(ctx, file)
		if err != nil {
			return err
		}
		if err := s.store.Replace(ctx, a, file); err != nil {
			return err
		}
	}
	return nil
}

func (r *resolution) nameArchives(ctx context.Context, changes []host.PackageChange) error {
	for i := range changes {
		c := &changes[i]
		before, hasBefore := r.store.Original(ctx, c.Name, c.Before.Version)
		after, hasAfter := r.store.Original(ctx, c.Name, c.After.Version)
		switch c.Before.Archive, c.After.Archive = before.Name, after.Name; {
		case c.After.Version != "" && !hasAfter:
			return fmt.Errorf("dnf did not download %s %s", c.Name, c.After.Version)
		case c.Before.Version != "" && !hasBefore && !r.AllowIrreversible:
			return fmt.Errorf("%s could not be rolled back: dnf did not download its version %s", c.Name, c.Before.Version)
		}
	}
	return nil
}

// filesFormat has rpm print what parseFiles reads.
const filesFormat = `[%{FILEMODES:perms}|%{FILEFLAGS:fflags}|%{LONGFILESIZES}|%{FILEDIGESTS}|%{FILENAMES}\n]`

// parseFiles passes over directories, and over ghosts, which a package names and does not install.
func parseFiles(out string) (a store.Archive) {
	a.Conffiles = map[string]string{}
	for line := range strings.Lines(out) {
		parts := strings.SplitN(strings.TrimSuffix(line, "\n"), "|", 5)
		if len(parts) < 5 || strings.HasPrefix(parts[0], "d") || strings.Contains(parts[1], "g") {
			continue
		}
		size, _ := strconv.ParseInt(parts[2], 10, 64) // It serves only an estimate.
		if a.AddPath(parts[4], size); strings.Contains(parts[1], "c") {
			a.Conffiles[parts[4]] = parts[3]
		}
	}
	return a
}

func (d *Driver) describe(ctx context.Context, file string) (store.Archive, error) {
	out, err := rpm(ctx, "-qp", "--qf", buildFormat+`\n`+filesFormat, file)
	first, files, _ := strings.Cut(out, "\n")
	words := strings.Fields(first)
	if err != nil || len(words) != 3 {
		return store.Archive{}, errors.Join(fmt.Errorf("%s is no rpm", filepath.Base(file)), err)
	}
	a, b := parseFiles(files), newBuild(words[0], words[1], words[2])
	a.Package, a.Version = d.nameOf(b), b.version
	return a, nil
}
