// Package apt resolves and downloads debs with apt, and installs them with dpkg.
package apt

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/driver"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/store"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

const (
	adminDir     = "/var/lib/dpkg"
	statusFile   = adminDir + "/status"
	journalDir   = adminDir + "/updates"
	frontendLock = adminDir + "/lock-frontend"
	databaseLock = adminDir + "/lock"
	marksFile    = "/var/lib/apt/extended_states"
)

// Driver implements driver.Driver.
type Driver struct {
	store  store.Store
	native func() string
}

// New returns the driver, and reads nothing.
func New(s store.Store) *Driver { return &Driver{store: s, native: sync.OnceValue(nativeArchitecture)} }

// nativeArchitecture is that of dpkg's own package.
func nativeArchitecture() string {
	text, _ := disk.ReadText(statusFile) // Read reports a database that cannot be read.
	for _, s := range parseStanzas(text) {
		if s.get("Package") == "dpkg" && s.present() {
			return s.get("Architecture")
		}
	}
	return runtime.GOARCH
}

// Name implements driver.Driver.
func (*Driver) Name() string { return "apt" }

// Architecture implements driver.Driver.
func (d *Driver) Architecture() string { return d.native() }

// Rebuilds implements driver.Driver.
func (*Driver) Rebuilds() bool { return true }

// Stamp implements driver.Driver.
func (*Driver) Stamp() string { return driver.Stamp(append(journal(), statusFile, marksFile)...) }

// Holder implements driver.Driver.
func (*Driver) Holder() string { return driver.Holder(frontendLock, databaseLock) }

// journal lists the files in which dpkg has noted changes that are not yet in the status file.
func journal() []string {
	files, _ := filepath.Glob(journalDir + "/[0-9]*") // The pattern is valid.
	return files
}

// short spells a package's name as Lockstep does, and full as leaves apt no room to take it for anything else.
func (d *Driver) short(name string) string {
	return strings.TrimSuffix(strings.TrimSuffix(name, ":"+d.native()), ":all")
}

func (d *Driver) full(name string) string {
	if strings.Contains(name, ":") {
		return name
	}
	return name + ":" + d.native()
}

func (d *Driver) nameOf(s stanza) string {
	if architecture := s.get("Architecture"); architecture != "" {
		return d.short(s.get("Package") + ":" + architecture)
	}
	return s.get("Package")
}

// status is dpkg's database, or a state that it might come to, by name.
type status map[string]stanza

func (s status) String() string {
	var b strings.Builder
	for _, name := range slices.Sorted(maps.Keys(s)) {
		b.WriteString(s[name].String() + "\n")
	}
	return b.String()
}

// readStatus runs no program, since none may start while libc is half replaced.
func (d *Driver) readStatus() (status, error) {
	for {
		stamp, all := d.Stamp(), status{}
		for _, file := range append([]string{statusFile}, journal()...) {
			text, err := os.ReadFile(file)
			if err != nil && (file == statusFile || !errors.Is(err, os.ErrNotExist)) {
				return nil, err
			}
			for _, s := range parseStanzas(string(text)) {
				if name := d.nameOf(s); file != statusFile || !all[name].present() {
					all[name] = s
				}
			}
		}
		if stamp == d.Stamp() {
			return all, nil
		}
	}
}

func (d *Driver) readMarks() (status, error) {
	text, err := disk.ReadText(marksFile)
	marks := status{}
	for _, s := range parseStanzas(text) {
		marks[d.nameOf(s)] = s
	}
	return marks, err
}

// mark returns the stanza in which apt notes that a package is automatic.
func (d *Driver) mark(name string) stanza {
	pkg, architecture, _ := strings.Cut(d.full(name), ":")
	return stanza{}.with("Package", pkg).with("Architecture", architecture).with("Auto-Installed", "1")
}

// Read implements driver.Driver.
func (d *Driver) Read(context.Context, bool) (driver.Database, error) {
	all, unread := d.readStatus()
	marks, err := d.readMarks()
	db := driver.Database{}
	for name, s := range all {
		if !s.present() {
			continue
		}
		want, flag, state := s.status()
		var p driver.Package
		p.Name, p.Version, p.Held = name, s.get("Version"), want == "hold"
		p.Automatic = marks[name].get("Auto-Installed") == "1"
		p.Triggered = strings.HasPrefix(state, "triggers-")
		if flag == "reinstreq" {
			p.Unfinished = state + ", to be reinstalled"
		} else if state != "installed" && !p.Triggered {
			p.Unfinished = state
		}
		db[name] = []driver.Package{p}
	}
	return db, errors.Join(unread, err)
}

// whole returns the packages that are present, as if each were wholly installed.
func (s status) whole() status {
	whole := status{}
	for name, p := range s {
		if p.present() && p.get("Version") != "" {
			want, _, _ := p.status()
			if want != "hold" {
				want = "install"
			}
			whole[name] = p.without("Triggers-Pending", "Triggers-Awaited", "Config-Version").with("Status", want+" ok installed")
		}
	}
	return whole
}

// released returns the same packages with no hold.
func (s status) released() status {
	released := status{}
	for name, p := range s {
		released[name] = p.with("Status", "install ok installed")
	}
	return released
}

// infoPrefix is how the names of a package's files in dpkg's database begin.
func infoPrefix(s stanza) string {
	if s.get("Multi-Arch") == "same" {
		return adminDir + "/info/" + s.get("Package") + ":" + s.get("Architecture") + "."
	}
	return adminDir + "/info/" + s.get("Package") + "."
}

// listed returns the paths that dpkg has for a package, directories too.
func listed(s stanza) ([]string, error) {
	text, err := disk.ReadText(infoPrefix(s) + "list")
	return lines(text), err
}

func lines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
}

// diversions says where files have been moved to, and by which package.
type diversions map[string]struct{ to, by string }

func readDiversions() (diversions, error) {
	text, err := disk.ReadText(adminDir + "/diversions")
	all := diversions{}
	for three := range slices.Chunk(lines(text), 3) {
		if len(three) == 3 {
			all[three[0]] = struct{ to, by string }{three[1], three[2]}
		}
	}
	return all, err
}

// place returns where a package's file is.
func (all diversions) place(pkg, path string) string {
	pkg, _, _ = strings.Cut(pkg, ":")
	if diversion, ok := all[path]; ok && diversion.by != pkg {
		return diversion.to
	}
	return path
}
