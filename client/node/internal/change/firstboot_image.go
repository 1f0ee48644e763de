package change

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
)

const (
	// etcCopy is where the builder of an image that is not ostree's can leave a copy of its /etc.
	etcCopy  = "/usr/share/lockstep/etc"
	dpkgInfo = "/var/lib/dpkg/info"
	// ucfRegistry, from dpkgInfo, lists the files that packages write through ucf.
	ucfRegistry = "../../ucf/registry"
	// ignitionPreset holds what the config says of units.
	ignitionPreset = "20-ignition.preset"
)

// generated matches what installers and first-boot services write, which no package lists.
var generated = regexp.MustCompile(`^/(boot|efi)(/|$)|^/etc/(` + strings.Join([]string{
	`adjtime|crypttab|environment|fstab|hostname|hosts|locale\.(conf|gen)|localtime|machine-id|mailname|resolv\.conf|timezone`,
	`vconsole\.conf|nsswitch\.conf|shells|modules|kernel/cmdline|(passwd|group|g?shadow|sub[ug]id)-?`,
	`alternatives/.*|apt/sources\.list(\.d/(debian|ubuntu)\.sources)?|default/(grub|locale|keyboard|console-setup)`,
	`network/interfaces|netplan/.*|pam\.d/common-.*|ssh/(sshd_config|ssh_host_.*)|ssl/certs/ca-certificates\.crt`,
}, "|") + `)$`)

var pathInScript = regexp.MustCompile(`(/[\w.+@-]+)+`)

// image is what can be told of the machine as it was installed.
type image struct {
	Machine
	ostree bool
	// copies holds, by directory, the places that have it as it was shipped.
	copies map[string][]string
	// packaged is every path that dpkg's packages list or their scripts mention. It is nil where there is no dpkg.
	packaged map[string]bool
}

func (m Machine) image() (image, error) {
	i := image{Machine: m, copies: map[string][]string{}}
	booted, err := m.Files.Stat("/run/ostree-booted")
	if err != nil {
		return i, err
	}
	// Elsewhere /usr/etc holds some vendor defaults, and says nothing of /etc.
	if i.ostree = booted.Kind != host.Absent; i.ostree {
		deployed, err := m.matching("/sysroot/ostree/deploy/*/deploy/*/var")
		i.copies["/etc"], i.copies["/var"] = []string{"/usr/etc"}, append(deployed, "/usr/share/factory/var")
		return i, err
	}
	if info, err := m.Files.Stat(etcCopy); err != nil {
		return i, err
	} else if info.Kind == host.Directory {
		i.copies["/etc"] = []string{etcCopy}
	}
	i.packaged, err = m.packagedPaths()
	return i, err
}

func (m Machine) packagedPaths() (map[string]bool, error) {
	names, err := m.Files.List(dpkgInfo)
	if err != nil || len(names) == 0 {
		return nil, err
	}
	paths := map[string]bool{}
	for _, name := range append(names, ucfRegistry) {
		kind := path.Ext(name)
		if !slices.Contains([]string{".list", ".preinst", ".postinst", ""}, kind) {
			continue
		}
		data, err := m.contents(path.Join(dpkgInfo, name))
		if err != nil {
			return nil, err
		}
		found := strings.Split(string(data), "\n")
		if kind != ".list" {
			found = pathInScript.FindAllString(string(data), -1)
		}
		for _, p := range found {
			for ; len(p) > 1 && !paths[p]; p = path.Dir(p) {
				paths[p] = true
			}
		}
	}
	return paths, nil
}

// find returns where the image's own version of a final path is, or else whether the image is known to have lacked it.
func (i image) find(final string) (pristine string, lacked bool, err error) {
	// dpkg lists /lib/x for what a merged /usr has as /usr/lib/x.
	lacked = i.packaged != nil && !i.packaged[final] && !i.packaged[strings.TrimPrefix(final, "/usr")] ||
		i.packaged == nil && strings.HasPrefix(final, disruption.UnitDir+"/") // An OS has its units under /usr.
	for dir, copies := range i.copies {
		if !within(final, dir) {
			continue
		}
		lacked = final != dir
		for _, root := range copies {
			pristine := root + strings.TrimPrefix(final, dir)
			if info, err := i.Files.Stat(pristine); err != nil || info.Kind != host.Absent {
				return pristine, false, err
			}
		}
	}
	return "", lacked && final != "/" && !generated.MatchString(final), nil
}

// enables says whether a first boot with no config would have left a unit enabled.
func (i image) enables(unit string) (bool, error) {
	file, instance := unit, ""
	if prefix, rest, ok := strings.Cut(unit, "@"); ok {
		file, instance = prefix+"@"+path.Ext(rest), strings.TrimSuffix(rest, path.Ext(rest))
	}
	shipped, dirs := false, []string{"/usr/lib/systemd/system", "/lib/systemd/system"}
	for _, etc := range i.copies["/etc"] {
		dirs = append(dirs, etc+"/systemd/system")
		if links, err := i.matching(etc + "/systemd/system/*/" + strings.ReplaceAll(unit, `\`, `\\`)); err != nil || len(links) > 0 {
			return true, err
		}
	}
	for _, dir := range dirs {
		names, err := i.list(dir)
		if err != nil {
			return false, err
		}
		shipped = shipped || slices.Contains(names, file)
	}
	if !shipped {
		return false, nil
	}
	return i.preset(file, instance)
}

// preset follows systemd.preset(5): the first rule that matches decides, and with none a unit is enabled.
func (i image) preset(file, instance string) (bool, error) {
	byName := map[string]string{}
	for _, dir := range []string{"/lib", "/usr/lib", "/etc"} {
		found, err := i.matching(dir + "/systemd/system-preset/*.preset")
		if err != nil {
			return false, err
		}
		for _, p := range found {
			byName[path.Base(p)] = p
		}
	}
	delete(byName, ignitionPreset)
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		data, err := i.contents(byName[name])
		if err != nil {
			return false, err
		}
		for line := range strings.Lines(string(data)) {
			rule := strings.Fields(line)
			if len(rule) < 2 || rule[0] != "enable" && rule[0] != "disable" {
				continue
			}
			if matches, _ := path.Match(rule[1], file); matches { // A pattern that is not valid matches nothing.
				return rule[0] == "enable" && (instance == "" || slices.Contains(rule[2:], instance)), nil
			}
		}
	}
	return instance == "", nil
}

// list returns the names in a directory, and none for anything else, such as a link to one.
func (m Machine) list(dir string) ([]string, error) {
	for p := dir; p != "/"; p = path.Dir(p) {
		if info, err := m.Files.Stat(p); err == nil && info.Kind != host.Directory {
			return nil, nil
		}
	}
	return m.Files.List(dir)
}

// matching returns the paths that match a pattern whose first part is plain, and follows no link.
func (m Machine) matching(pattern string) ([]string, error) {
	parts := strings.Split(pattern[1:], "/")
	found := []string{"/" + parts[0]}
	for _, part := range parts[1:] {
		var next []string
		for _, dir := range found {
			names, err := m.list(dir)
			if err != nil {
				return nil, err
			}
			for _, name := range names {
				if matches, _ := path.Match(part, name); matches {
					next = append(next, path.Join(dir, name))
				}
			}
		}
		found = next
	}
	return found, nil
}
