package apt

import (
	"context"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/driver"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
	"github.com/lockstep-fleet/lockstep/internal/pkgversion"
)

// policy is what the repositories have of a package.
type policy struct {
	installed, candidate string
	// offers are sorted with the latest first.
	offers []offer
}

type offer struct {
	version          string
	priority         int
	security, phased bool
}

// versions leaves out those that the machine's pins forbid.
func (p policy) versions() (all []string) {
	for _, o := range p.offers {
		if o.priority >= 0 {
			all = append(all, o.version)
		}
	}
	return all
}

// upgrade returns the version that a patch takes. An update that is still being phased in waits on every machine alike.
func (p policy) upgrade(takePhased bool) (version string, security bool) {
	floor := 0
	for _, o := range p.offers {
		if o.version == p.candidate {
			floor = min(o.priority, 500)
		}
		if pkgversion.Debian(o.version, p.candidate) > 0 || pkgversion.Debian(o.version, p.installed) <= 0 || o.priority < 0 {
			continue
		}
		if version == "" && o.priority >= floor && (takePhased || o.security || !o.phased) {
			version = o.version
		}
		security = security || version != "" && o.security
	}
	return version, security
}

var (
	versionLine = regexp.MustCompile(`^ (?:\*\*\*|   ) (\S+) (-?\d+)( \(phased \d+%\))?$`)
	sourceLine  = regexp.MustCompile(`^ +-?\d+ (\S.*)$`)
	// Debian's security archive has a label of its own, and Ubuntu's has suites of its own.
	securityRelease = regexp.MustCompile(`[ ,](l=[^,]*-Security|[an]=[^,]*-security)(,|$)`)
)

// parseSources reads `apt-cache policy`, and returns the indexes that have security updates.
func parseSources(out string) (security []string) {
	var source string
	for _, line := range lines(out) {
		if parts := sourceLine.FindStringSubmatch(line); parts != nil {
			source = parts[1]
		} else if strings.HasPrefix(line, "     release ") && securityRelease.MatchString(line) {
			security = append(security, source)
		}
	}
	return security
}

// parsePolicies reads `apt-cache policy NAME…`.
func (s *session) parsePolicies(out string, security []string) map[string]policy {
	all := map[string]policy{}
	var name string
	var current offer
	for _, line := range lines(out) {
		if line[0] != ' ' {
			name = s.short(strings.TrimSuffix(line, ":"))
			continue
		}
		p := all[name]
		if version, ok := strings.CutPrefix(line, "  Installed: "); ok && version != "(none)" {
			p.installed = s.plain(name, version)
		} else if version, ok := strings.CutPrefix(line, "  Candidate: "); ok && version != "(none)" {
			p.candidate = s.plain(name, version)
		} else if parts := versionLine.FindStringSubmatch(line); parts != nil {
			priority, _ := strconv.Atoi(parts[2]) // The pattern admits only numbers.
			current = offer{version: s.plain(name, parts[1]), priority: priority, phased: parts[3] != ""}
		} else if parts := sourceLine.FindStringSubmatch(line); parts != nil && !strings.HasPrefix(parts[1], "/") {
			if len(p.offers) == 0 || p.offers[len(p.offers)-1].version != current.version {
				p.offers = append(p.offers, current)
			}
			if slices.Contains(security, parts[1]) {
				p.offers[len(p.offers)-1].security = true
			}
		}
		all[name] = p
	}
	return all
}

// policies tells of some packages as the machine's own pins have it.
func (s *session) policies(ctx context.Context, from status, names []string, security []string) (map[string]policy, error) {
	if len(names) == 0 {
		return nil, nil
	}
	if err := s.pin(nil); err != nil {
		return nil, err
	}
	if err := s.write("status", from.String()); err != nil {
		return nil, err
	}
	args := []string{"policy"}
	for _, name := range names {
		args = append(args, s.full(name))
	}
	out, err := s.run(ctx, s.command("apt-cache", args...))
	return s.parsePolicies(out.Out, security), err
}

func (s *session) upgrades(ctx context.Context, from status) (waiting []host.WaitingUpgrade, err error) {
	sources, err := s.run(ctx, s.command("apt-cache", "policy"))
	if err != nil {
		return nil, err
	}
	always, err := s.setting(ctx, "APT::Get::Always-Include-Phased-Updates")
	if err != nil {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(from))
	policies, err := s.policies(ctx, from, names, parseSources(sources.Out))
	for _, name := range names {
		if version, security := policies[name].upgrade(on(always)); version != "" {
			waiting = append(waiting, host.WaitingUpgrade{Name: name, Version: version, Security: security})
		}
	}
	return waiting, err
}

// on reads a setting that is a switch, or an interval for which 0 is never.
func on(values []string) bool {
	return len(values) > 0 && !slices.Contains([]string{"0", "false", "no", "off"}, strings.ToLower(values[0]))
}

// Waiting implements driver.Driver.
func (d *Driver) Waiting(ctx context.Context, _ driver.Database, refresh bool) ([]host.WaitingUpgrade, error) {
	lists := d.store.Path("lists")
	if !refresh && !hasIndexes(lists) {
		if lists = "/var/lib/apt/lists"; !hasIndexes(lists) {
			return nil, nil
		}
	}
	s, err := d.open(ctx, driver.Machine{}, lists)
	if err != nil {
		return nil, err
	}
	defer s.close()
	if refresh {
		if err := s.update(ctx, true); err != nil {
			return nil, err
		}
	}
	now, err := d.readStatus()
	if err != nil {
		return nil, err
	}
	return s.upgrades(ctx, now.whole())
}

func hasIndexes(dir string) bool {
	files, _ := filepath.Glob(dir + "/*Packages*") // The pattern is valid.
	return files != nil
}

// Updaters implements driver.Driver.
func (*Driver) Updaters(ctx context.Context) ([]host.Updater, error) {
	const timer = "apt-daily-upgrade.timer"
	if !tool.Has("unattended-upgrade") {
		return nil, nil
	}
	if running, err := driver.TimerOn(ctx, timer); err != nil || !running {
		return nil, err
	}
	out, err := tool.Run(ctx, "apt-config", "dump", "--no-empty", "--format", "%f=%v%n", "APT::Periodic")
	settings := map[string][]string{"APT::Periodic::Enable": {"1"}}
	for _, line := range lines(string(out)) {
		name, value, _ := strings.Cut(line, "=")
		settings[name] = []string{value}
	}
	if err != nil || !on(settings["APT::Periodic::Enable"]) || !on(settings["APT::Periodic::Unattended-Upgrade"]) {
		return nil, err
	}
	return []host.Updater{{Unit: "unattended-upgrades.service", Remedy: "`systemctl disable --now " + timer + "`"}}, nil
}
