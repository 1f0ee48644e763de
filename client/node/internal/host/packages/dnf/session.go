package dnf

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/driver"
	"github.com/lockstep-fleet/lockstep/internal/pkgversion"
)

// session is a private dnf: an install root with a copy of rpm's database, and a tree's settings.
type session struct {
	*Driver
	settings driver.Settings
	root     string
	close    func()
	// online means that it has the repositories.
	online bool
}

var references = regexp.MustCompile(`(?m)^(gpgkey|sslcacert|sslclientcert|sslclientkey)[ \t]*=.*(\n[ \t]+\S.*)*`)

var (
	settingFiles = []string{
		settingsFile, lockTable, "/etc/os-release", "/etc/dnf/vars/", "/etc/yum/vars/", "/etc/dnf/modules.d/", "/etc/dnf/modules.defaults.d/",
		"/etc/dnf/libdnf5.conf.d/", "/usr/share/dnf5/libdnf.conf.d/", "/usr/share/dnf5/vars.d/",
	}
	repositoryFiles = []string{
		"/etc/yum.repos.d/", "/etc/yum/repos.d/", "/etc/distro.repos.d/", "/usr/share/dnf5/repos.d/", "/etc/dnf/repos.override.d/",
		"/usr/share/dnf5/repos.override.d/",
	}
)

func (d *Driver) open(ctx context.Context, tree host.Tree) (*session, error) {
	root, done, err := d.store.Scratch(ctx, "work")
	if err != nil {
		return nil, err
	}
	s := &session{Driver: d, root: root, close: done, settings: driver.Settings{Tree: tree, Root: root, Reference: references}}
	// dnf 4 falls back on the machine's own settings and repositories if the root has no place for them.
	err = errors.Join(os.MkdirAll(root+"/etc/yum.repos.d", 0o700), os.MkdirAll(root+"/etc/dnf", 0o700), os.WriteFile(root+settingsFile, nil, 0o600),
		os.MkdirAll(d.cache(), 0o700), s.settings.Copy(ctx, settingFiles...))
	if err == nil {
		_, err = copyDatabase(ctx, root)
	}
	if err != nil {
		done()
		return nil, err
	}
	return s, nil
}

// cache has the private indexes.
func (d *Driver) cache() string { return d.store.Path("cache") }

// copyDatabase copies rpm's database to the same place under a root, and returns the copy's directory.
func copyDatabase(ctx context.Context, root string) (string, error) {
	out, err := rpm(ctx, "--eval", "%{_dbpath}")
	dir := strings.TrimSpace(out)
	if err := errors.Join(err, os.MkdirAll(root+dir, 0o700)); err != nil {
		return "", err
	}
	if _, err := (driver.Command{Name: "cp", Args: []string{"-R", "--reflink=auto", dir + "/.", root + dir}}).Run(ctx); err != nil {
		return "", fmt.Errorf("there may be too little room for a copy of rpm's database: %w", err)
	}
	// These hold the locks of those who have the machine's own database open.
	regions, _ := filepath.Glob(root + dir + "/__db.*")
	for _, file := range append(regions, root+dir+"/rpmdb.sqlite-shm") {
		err = errors.Join(err, os.RemoveAll(file))
	}
	return root + dir, err
}

// run runs dnf, and speaks of the machine's files where dnf speaks of their copies.
func (s *session) run(ctx context.Context, args ...string) (driver.Output, error) {
	options := []string{"--installroot=" + s.root, "--setopt=cachedir=" + s.cache(), "--setopt=system_cachedir=" + s.cache(), "--setopt=color=never",
		"--setopt=installonly_limit=0", "--setopt=protected_packages=", "--setopt=clean_requirements_on_remove=0"}
	if s.online {
		options = append(options, "--setopt=*.metadata_expire=-1")
	}
	out, err := driver.Command{Name: s.program, Args: append(options, args...), Env: []string{"HOME=/root"}}.Run(ctx)
	if err != nil && ctx.Err() == nil {
		err = errors.New(strings.NewReplacer(s.root+"/referenced", "", s.root, "").Replace(err.Error()))
	}
	return out, err
}

// connect gives the session the repositories, and reads their indexes anew.
func (s *session) connect(ctx context.Context) error {
	if s.online {
		return nil
	}
	if err := s.settings.Copy(ctx, repositoryFiles...); err != nil {
		return err
	}
	err := driver.Refresh(ctx, func(ctx context.Context) error {
		_, err := s.run(ctx, "-y", "--refresh", "--setopt=*.skip_if_unavailable=0", "makecache")
		return err
	})
	s.online = err == nil
	return err
}

// offer is a package in a repository.
type offer struct {
	build
	size, download int64
}

// offers is sorted with the latest first.
type offers []offer

func (all offers) versions() (versions []string) {
	for _, o := range all {
		versions = append(versions, o.version)
	}
	return slices.Compact(versions)
}

func (all offers) find(version string) (offer, bool) {
	for _, o := range all {
		if o.version == version {
			return o, true
		}
	}
	return offer{}, false
}

func (s *session) query(ctx context.Context, args ...string) (map[string]offers, error) {
	const format = `%{name} %{arch} %{evr} %{installsize} %{downloadsize}\n`
	out, err := s.run(ctx, append([]string{"-q", "repoquery", "--qf", format}, args...)...)
	all := map[string]offers{}
	for _, row := range rows(out.Out, 5) {
		size, notSize := strconv.ParseInt(row[3], 10, 64)
		download, notDownload := strconv.ParseInt(row[4], 10, 64)
		// A plugin may print too.
		if b := newBuild(row[0], row[1], row[2]); notSize == nil && notDownload == nil {
			all[s.nameOf(b)] = append(all[s.nameOf(b)], offer{b, size, download})
		}
	}
	for _, some := range all {
		slices.SortFunc(some, func(a, b offer) int { return pkgversion.RPM(b.version, a.version) })
	}
	return all, err
}

// offered returns what the repositories have under exactly some names.
func (s *session) offered(ctx context.Context, names []string) (map[string]offers, error) {
	if len(names) == 0 || !s.online {
		return nil, nil
	}
	args := []string{"--available"}
	for _, name := range names {
		pkg, _, _ := strings.Cut(name, ":")
		args = append(args, pkg)
	}
	return s.query(ctx, args...)
}

// unlocked lets dnf see past versionlock, and returns the options for that.
func (s *session) unlocked() ([]string, error) {
	if s.program == "dnf5" {
		return nil, os.RemoveAll(s.root + lockTable)
	}
	return []string{"--disableplugin=versionlock"}, nil
}

func (s *session) upgrades(ctx context.Context, db driver.Database, options ...string) (waiting []host.WaitingUpgrade, err error) {
	latest, err := s.query(ctx, append(options, "--upgrades")...)
	if err != nil || len(latest) == 0 {
		return nil, err
	}
	security, err := s.query(ctx, append(options, "--upgrades", "--security")...)
	for name, all := range latest {
		if now := db.Latest(name).Version; now != "" && pkgversion.RPM(all[0].version, now) > 0 {
			fixed := security[name] != nil && pkgversion.RPM(security[name][0].version, now) > 0
			waiting = append(waiting, host.WaitingUpgrade{Name: name, Version: all[0].version, Security: fixed})
		}
	}
	return waiting, err
}

// Waiting implements driver.Driver.
func (d *Driver) Waiting(ctx context.Context, db driver.Database, refresh bool) ([]host.WaitingUpgrade, error) {
	own := d.either("/var/cache/dnf", "/var/cache/libdnf5")
	if !refresh && !hasIndexes(d.cache()) && !hasIndexes(own) {
		return nil, nil
	}
	s, err := d.open(ctx, driver.Machine{})
	if err != nil {
		return nil, err
	}
	defer s.close()
	options, err := s.unlocked()
	if err != nil {
		return nil, err
	}
	if refresh {
		err = s.connect(ctx)
	} else {
		options = append(options, "--cacheonly", "--setopt=*.skip_if_unavailable=1")
		err = s.settings.Copy(ctx, repositoryFiles...)
	}
	if err == nil && !refresh && !hasIndexes(d.cache()) {
		// dnf writes in its cache even when it only reads, so it gets a copy.
		_, err = driver.Command{Name: "cp", Args: []string{"-a", "--reflink=auto", own + "/.", d.cache()}}.Run(ctx)
		err = errors.Join(err, s.clean())
	}
	if err != nil {
		return nil, err
	}
	return s.upgrades(ctx, db, options...)
}

func hasIndexes(dir string) bool {
	files, _ := filepath.Glob(dir + "/*/repodata/repomd.xml") // The pattern is valid.
	return files != nil
}

// clean deletes the packages in the cache.
func (s *session) clean() (err error) {
	dirs, _ := filepath.Glob(s.cache() + "/*/packages") // The pattern is valid.
	for _, dir := range dirs {
		err = errors.Join(err, os.RemoveAll(dir))
	}
	return err
}
