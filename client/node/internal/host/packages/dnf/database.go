// Package dnf resolves and downloads rpms with dnf 4 or dnf5, and installs them with rpm.
package dnf

import (
	"context"
	"errors"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/driver"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/job"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/store"
	"github.com/lockstep-fleet/lockstep/internal/disk"
	"github.com/lockstep-fleet/lockstep/internal/pkgversion"
)

const (
	settingsFile = "/etc/dnf/dnf.conf"
	lockSettings = "/etc/dnf/plugins/versionlock.conf"
	lockList     = "/etc/dnf/plugins/versionlock.list"
	lockTable    = "/etc/dnf/versionlock.toml"
)

// databases are the places in which distributions keep rpm's database.
var databases = []string{"/usr/lib/sysimage/rpm", "/var/lib/rpm"}

// Driver implements driver.Driver.
type Driver struct {
	store store.Store
	// program is dnf or dnf5.
	program string
	native  string
}

// New returns the driver for dnf or dnf5, and reads nothing.
func New(s store.Store, program string) *Driver {
	var system unix.Utsname
	_ = unix.Uname(&system) // It cannot fail.
	return &Driver{store: s, program: program, native: unix.ByteSliceToString(system.Machine[:])}
}

// Name implements driver.Driver.
func (d *Driver) Name() string { return d.program }

// Architecture implements driver.Driver.
func (d *Driver) Architecture() string { return d.native }

// Rebuilds implements driver.Driver.
func (*Driver) Rebuilds() bool { return false }

// either chooses between what dnf 4 and dnf5 call something.
func (d *Driver) either(four, five string) string {
	if d.program == "dnf5" {
		return five
	}
	return four
}

// Stamp implements driver.Driver.
func (*Driver) Stamp() string {
	files := []string{
		"/var/lib/dnf/history.sqlite", "/var/lib/dnf/history.sqlite-wal", "/usr/lib/sysimage/libdnf5/packages.toml",
		"/var/lib/dnf/packages.toml", lockSettings, lockList, lockTable,
	}
	for _, dir := range databases {
		files = append(files, dir+"/rpmdb.sqlite", dir+"/rpmdb.sqlite-wal", dir+"/Packages", dir+"/Packages.db")
	}
	return driver.Stamp(files...)
}

// Holder implements driver.Driver.
func (*Driver) Holder() string {
	text, _ := disk.ReadText("/var/lib/dnf/rpmdb_lock.pid") // dnf 4 has it only during a transaction.
	if pid, err := strconv.Atoi(strings.TrimSpace(text)); err == nil {
		// A power cut leaves the file behind, and its number may be another program's by now.
		if line, _ := disk.ReadText("/proc/" + strconv.Itoa(pid) + "/cmdline"); strings.Contains(line, "dnf") || strings.Contains(line, "yum") {
			return driver.Process(pid)
		}
	}
	return driver.Holder(databases[0]+"/.rpm.lock", databases[1]+"/.rpm.lock", "/run/dnf/rpmtransaction.lock",
		"/var/lib/dnf/system-repo.lock", "/usr/lib/sysimage/libdnf5/system-repo.lock")
}

// build is one version of a package.
type build struct{ pkg, architecture, version string }

// spec leaves dnf and rpm no room to take it for anything else.
func (b build) spec() string {
	if strings.Contains(b.version, ":") {
		return b.pkg + "-" + b.version + "." + b.architecture
	}
	return b.pkg + "-0:" + b.version + "." + b.architecture
}

func newBuild(pkg, architecture, version string) build {
	return build{pkg, architecture, strings.TrimPrefix(version, "0:")}
}

func (d *Driver) nameOf(b build) string {
	if b.architecture == d.native || b.architecture == "noarch" {
		return b.pkg
	}
	return b.pkg + ":" + b.architecture
}

// buildFormat has rpm print what newBuild takes.
const buildFormat = `%{NAME} %{ARCH} %{EPOCHNUM}:%{VERSION}-%{RELEASE}`

func rpm(ctx context.Context, args ...string) (string, error) {
	out, err := driver.Command{Name: "rpm", Args: append([]string{"--nosignature"}, args...), Env: []string{"HOME=/root"}}.Run(ctx)
	return out.Out, err
}

// rows returns the words of each line that has at least so many.
func rows(out string, columns int) (all [][]string) {
	for line := range strings.Lines(out) {
		if words := strings.Fields(line); len(words) >= columns {
			all = append(all, words)
		}
	}
	return all
}

// installed is a package in rpm's database.
type installed struct {
	build
	size int64
}

func (d *Driver) installed(ctx context.Context) (map[string][]installed, error) {
	out, err := rpm(ctx, "-qa", "--nodigest", "--qf", buildFormat+` %{LONGSIZE}\n`)
	all := map[string][]installed{}
	for _, row := range rows(out, 4) {
		size, _ := strconv.ParseInt(row[3], 10, 64) // It serves only an estimate.
		if b := newBuild(row[0], row[1], row[2]); b.pkg != "gpg-pubkey" {
			all[d.nameOf(b)] = append(all[d.nameOf(b)], installed{b, size})
		}
	}
	for _, versions := range all {
		slices.SortFunc(versions, func(a, b installed) int { return pkgversion.RPM(a.version, b.version) })
	}
	return all, err
}

// Read implements driver.Driver.
func (d *Driver) Read(ctx context.Context, marks bool) (driver.Database, error) {
	all, err := d.installed(ctx)
	if err != nil {
		return nil, err
	}
	automatic := map[string]bool{}
	if marks {
		if automatic, err = d.automatic(ctx); err != nil {
			return nil, err
		}
	}
	sideBySide, locks, db := sideBySide(ctx), d.locks(), driver.Database{}
	for name, versions := range all {
		for _, v := range versions {
			var p driver.Package
			p.Name, p.Version, p.Automatic, p.SideBySide = name, v.version, automatic[name], slices.Contains(sideBySide, v.pkg)
			p.Held = slices.ContainsFunc(locks, func(pattern string) bool { ok, _ := path.Match(pattern, v.pkg); return ok })
			if len(versions) > 1 && !p.SideBySide {
				p.Unfinished = "a duplicate"
			}
			db[name] = append(db[name], p)
		}
	}
	return db, ctx.Err()
}

// setting returns the words of a setting in one of dnf's files. A file that cannot be read has none.
func setting(file, name string) []string {
	text, _ := disk.ReadText(file)
	parts := regexp.MustCompile(`(?m)^` + name + `[ \t]*=(.*)$`).FindStringSubmatch(text)
	if parts == nil {
		return nil
	}
	return strings.Fields(strings.ReplaceAll(parts[1], ",", " "))
}

func on(words []string) bool {
	return len(words) > 0 && slices.Contains([]string{"1", "yes", "true", "on"}, strings.ToLower(words[0]))
}

// sideBySide lists the packages that dnf installs beside their other versions.
func sideBySide(ctx context.Context) (names []string) {
	args := append([]string{"-q", "--qf", `+ %{NAME}\n`, "--whatprovides", "--", "kernel", "kernel-PAE", "installonlypkg(kernel)",
		"installonlypkg(kernel-module)", "installonlypkg(vm)", "multiversion(kernel)"}, setting(settingsFile, "installonlypkgs")...)
	out, _ := rpm(ctx, args...) // It fails if nothing provides one of them.
	for _, row := range rows(out, 2) {
		if row[0] == "+" {
			names = append(names, row[1])
		}
	}
	return names
}

// locks returns patterns for the names that versionlock holds.
func (d *Driver) locks() []string {
	if d.program == "dnf5" {
		text, _ := disk.ReadText(lockTable) // dnf reports a file that cannot be read.
		return parseLockTable(text)
	}
	if enabled := setting(lockSettings, "enabled"); enabled != nil && !on(enabled) {
		return nil
	}
	text, _ := disk.ReadText(append(setting(lockSettings, "locklist"), lockList)[0])
	return parseLockList(text)
}

var lockLine = regexp.MustCompile(`(?m)^(?:\d+:)?([^#!\s]\S*?)-(?:\d+:)?[\d*][^-\s]*(?:-[^-\s]+)?[ \t]*$`)

func parseLockList(text string) (names []string) {
	for _, parts := range lockLine.FindAllStringSubmatch(text, -1) {
		names = append(names, parts[1])
	}
	return names
}

// parseLockTable passes over a lock that only rules some versions out. dnf5 follows that by itself.
func parseLockTable(text string) (names []string) {
	type condition struct{ Key, Comparator string }
	var table struct {
		Packages []struct {
			Name       string
			Conditions []condition
		}
	}
	_ = toml.Unmarshal([]byte(text), &table) // dnf5 reports a file that cannot be read.
	for _, p := range table.Packages {
		if slices.Contains(p.Conditions, condition{"evr", "="}) {
			names = append(names, p.Name)
		}
	}
	return names
}

// bare runs dnf on the machine's own database, with no repository and none of its settings.
func (d *Driver) bare(ctx context.Context, args ...string) (string, error) {
	if err := os.MkdirAll(job.Dir, 0o700); err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(job.Dir, "dnf")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := os.WriteFile(dir+"/dnf.conf", []byte("[main]\n"), 0o600); err != nil {
		return "", err
	}
	options := []string{"-q", "-y", "--config=" + dir + "/dnf.conf", d.either("--noplugins", "--no-plugins")}
	for _, name := range []string{"reposdir", "cachedir", "logdir"} {
		options = append(options, "--setopt="+name+"="+dir)
	}
	out, err := driver.Command{Name: d.program, Args: append(options, args...), Env: []string{"HOME=/root"}}.Run(ctx)
	return out.Out, err
}

func (d *Driver) automatic(ctx context.Context) (map[string]bool, error) {
	out, err := d.bare(ctx, "repoquery", "--installed", "--qf", `%{name} %{arch} %{reason}\n`)
	automatic := map[string]bool{}
	for _, row := range rows(out, 3) {
		reason := strings.ToLower(row[len(row)-1])
		automatic[d.nameOf(newBuild(row[0], row[1], ""))] = strings.HasSuffix(reason, "dependency") || reason == "clean"
	}
	return automatic, err
}

// Finish implements driver.Driver.
func (d *Driver) Finish(ctx context.Context, changes []host.PackageChange, _ map[string]driver.Saved) error {
	all, unread := d.installed(ctx)
	automatic, err := d.automatic(ctx)
	if err := errors.Join(unread, err); err != nil {
		return err
	}
	specs := map[bool][]string{}
	for _, c := range changes {
		for _, v := range all[c.Name] {
			if v.version == c.After.Version && automatic[c.Name] != c.After.Automatic {
				specs[c.After.Automatic] = append(specs[c.After.Automatic], v.spec())
			}
		}
	}
	for mark, word := range map[bool]string{true: d.either("remove", "dependency"), false: d.either("install", "user")} {
		if specs[mark] != nil {
			if _, err := d.bare(ctx, append([]string{"mark", word}, specs[mark]...)...); err != nil {
				return err
			}
		}
	}
	if len(specs) > 0 {
		_, err = driver.Command{Name: "sync", Args: []string{"-f", "/var/lib", "/usr/lib"}}.Run(ctx)
	}
	return err
}

// Updaters implements driver.Driver.
func (*Driver) Updaters(ctx context.Context) (updaters []host.Updater, err error) {
	applies := on(setting("/etc/dnf/automatic.conf", "apply_updates")) || on(setting("/etc/dnf/dnf5-plugins/automatic.conf", "apply_updates"))
	timers := []string{"dnf-automatic-install.timer"}
	if applies {
		timers = append(timers, "dnf-automatic.timer", "dnf5-automatic.timer")
	}
	for _, timer := range timers {
		// On Fedora, one of these names is a link to another.
		if target, err := os.Readlink("/usr/lib/systemd/system/" + timer); err == nil && path.Base(target) != timer {
			continue
		}
		if running, err := driver.TimerOn(ctx, timer); err != nil {
			return nil, err
		} else if running {
			updaters = append(updaters, host.Updater{Unit: timer, Remedy: "`systemctl disable --now " + timer + "`"})
		}
	}
	return updaters, nil
}
