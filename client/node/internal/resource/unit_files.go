package resource

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	unitfile "github.com/coreos/go-systemd/v22/unit"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
)

const unitDir = disruption.UnitDir

// IgnitionPreset holds what the config said of units at the first boot, and so is not the machine's own.
const IgnitionPreset = "20-ignition.preset"

var (
	// unitDirs is systemd's search path.
	unitDirs = []string{
		unitDir, "/run/systemd/system", "/run/systemd/generator", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system",
		"/lib/systemd/system", "/run/systemd/generator.late",
	}
	// linkDirs has the ending of the directory in which each setting of [Install] makes a link.
	linkDirs = map[string]string{"WantedBy": ".wants", "RequiredBy": ".requires", "UpheldBy": ".upholds"}
)

// unitState is what a unit's name leads to.
type unitState int

const (
	missing unitState = iota
	present
	masked
	alias
)

func instantiate(template, instance string) string {
	return strings.Replace(template, "@.", "@"+instance+".", 1)
}

// findUnit returns the file that systemd would load for a unit.
func (v *View) findUnit(name string) (file string, state unitState) {
	template, _ := host.SplitUnit(name)
	for _, base := range slices.Compact([]string{name, template}) {
		for _, dir := range unitDirs {
			switch final, e := v.follow(path.Join(dir, base)); {
			case final == desired.DevNull, e.Digest == EmptyDigest:
				return "", masked
			case e.Kind != host.File && e.Kind != hardlink:
			case path.Base(final) != base && path.Base(final) != template && path.Ext(final) == path.Ext(base):
				return "", alias
			default:
				return path.Join(dir, base), present
			}
		}
	}
	return "", missing
}

// install returns the links that enabling a unit makes, with their targets, and the units that are enabled with it.
func (v *View) install(ctx context.Context, name string) (links map[string]string, also []string, err error) {
	file, state := v.findUnit(name)
	template, instance := host.SplitUnit(name)
	var text string
	switch {
	case state == missing && v.AssumedUnit != "":
		file, text = "/usr/lib/systemd/system/"+template, v.AssumedUnit
	case state != present || strings.HasPrefix(file, "/run/systemd/generator"): // A generator makes its own links.
		return nil, nil, nil
	}
	settings := map[string][]string{}
	for _, source := range slices.Concat([]string{file}, v.fragments(unitDirs, ".conf", name+".d", template+".d")) {
		more, err := v.Text(ctx, source)
		if err != nil {
			return nil, nil, err
		}
		// The library refuses long lines, which other sections may have.
		_, section, _ := strings.Cut("\n"+cmp.Or(text, more), "\n[Install]")
		options, _ := unitfile.DeserializeOptions(strings.NewReader("[Install]" + section))
		for _, option := range options {
			if words := strings.Fields(option.Value); option.Section == "Install" && len(words) > 0 {
				settings[option.Name] = append(settings[option.Name], words...)
			} else if option.Section == "Install" {
				delete(settings, option.Name)
			}
		}
		text = ""
	}
	own := name
	if defaults := settings["DefaultInstance"]; instance == "" && len(defaults) > 0 {
		own = instantiate(name, defaults[len(defaults)-1])
	}
	_, ownInstance := host.SplitUnit(own)
	stem := strings.TrimSuffix(own, path.Ext(own))
	prefix, _, _ := strings.Cut(stem, "@")
	specifiers := strings.NewReplacer("%n", own, "%N", stem, "%p", prefix, "%i", ownInstance, "%j", prefix[strings.LastIndex(prefix, "-")+1:])
	links = map[string]string{}
	for setting, values := range settings {
		for _, value := range values {
			switch value = specifiers.Replace(value); {
			case setting != "Also" && setting != "Alias" && linkDirs[setting] == "", value == name:
			case strings.ContainsAny(value, "%/"):
				return nil, nil, fmt.Errorf("Lockstep cannot follow %s=%s in its [Install] section; give its links under storage.links", setting, value) //nolint:staticcheck // It begins with a name.
			case setting == "Also":
				also = append(also, value)
			case setting == "Alias" && strings.Contains(value, "@") != strings.Contains(name, "@"):
				// systemd makes no such link: the alias of a template or an instance must have an @ too, and no other may.
			case setting == "Alias":
				links[path.Join(unitDir, instantiate(value, instance))] = file
			case !strings.Contains(own, "@.") || strings.Contains(value, "@."):
				links[path.Join(unitDir, value+linkDirs[setting], own)] = file
			}
		}
	}
	return links, also, nil
}

// fragments lists the files with an ending in some directories under some roots, as systemd does: by name, and of two with one
// name, that in the earlier directory.
func (v *View) fragments(roots []string, ending string, dirs ...string) (files []string) {
	byName := map[string]string{}
	for _, dir := range slices.Compact(dirs) {
		for _, root := range roots {
			for _, name := range v.List(path.Join(root, dir)) {
				file := path.Join(root, dir, name)
				if final, e := v.follow(file); path.Ext(name) == ending && byName[name] == "" && (e.Kind != host.Absent || final == desired.DevNull) {
					byName[name] = file
				}
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		files = append(files, byName[name])
	}
	return files
}

// enablingLinks are the links in the directory of units, with the name of the unit that each is for.
type enablingLinks map[string]string

func (v *View) enablingLinks() enablingLinks {
	all := enablingLinks{}
	for _, name := range v.List(unitDir) {
		link := path.Join(unitDir, name)
		if info, _ := v.stat(link); info.Kind == host.Symlink && info.Target != desired.DevNull && path.Base(info.Target) != name {
			_, instance := host.SplitUnit(name)
			all[link] = instantiate(path.Base(info.Target), instance)
		}
		if !slices.Contains(slices.Collect(maps.Values(linkDirs)), path.Ext(name)) {
			continue
		}
		for _, unit := range v.List(link) {
			if info, _ := v.stat(path.Join(link, unit)); info.Kind == host.Symlink && info.Target != desired.DevNull {
				all[path.Join(link, unit)] = unit
			}
		}
	}
	return all
}

// to lists the links that enable a unit, whatever its file asks for now. For a template, they are those of its instances.
func (l enablingLinks) to(name string) (links []string) {
	for link, unit := range l {
		if template, _ := host.SplitUnit(unit); unit == name || template == name {
			links = append(links, link)
		}
	}
	slices.Sort(links)
	return links
}

// occasions begin the names of the units that want others only for something else than a boot.
var occasions = []string{
	"shutdown.", "reboot.", "halt.", "poweroff.", "kexec.", "final.", "umount.", "sleep.", "suspend", "hibernate.", "hybrid-sleep.",
	"systemd-suspend", "systemd-hibernate", "systemd-hybrid-sleep", "emergency.", "rescue.", "initrd", "system-update", "sys-", "dev-",
}

// startAtBoot says whether the links would have a boot start a unit.
func (l enablingLinks) startAtBoot(name string) bool {
	return !strings.Contains(name, "@.") && slices.ContainsFunc(l.to(name), func(link string) bool {
		wanter := path.Base(path.Dir(link))
		return path.Dir(link) != unitDir && !slices.ContainsFunc(occasions, func(prefix string) bool { return strings.HasPrefix(wanter, prefix) })
	})
}

// Preset follows systemd.preset(5): the first rule that matches decides, and with none a unit is enabled.
func (v *View) Preset(ctx context.Context, name string) (bool, error) {
	template, instance := host.SplitUnit(name)
	for _, file := range v.fragments([]string{"/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"}, ".preset", "systemd/system-preset") {
		text, err := v.Text(ctx, file)
		if err != nil {
			return false, err
		}
		for line := range strings.Lines(text) {
			rule := strings.Fields(line)
			if len(rule) < 2 || rule[0] != "enable" && rule[0] != "disable" || path.Base(file) == IgnitionPreset {
				continue
			}
			// A pattern that is not valid matches nothing.
			if matches, _ := path.Match(rule[1], name); matches {
				return rule[0] == "enable", nil
			} else if matches, _ := path.Match(rule[1], template); matches {
				return rule[0] == "enable" && slices.Contains(rule[2:], instance), nil
			}
		}
	}
	return instance == "", nil
}
