package firstboot

import (
	"context"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
)

const (
	// etcCopy is where the builder of an image that is not ostree's can leave a copy of its /etc.
	etcCopy  = "/usr/share/lockstep/etc"
	dpkgInfo = "/var/lib/dpkg/info"
	// ucfRegistry, from dpkgInfo, lists the files that packages write through ucf.
	ucfRegistry = "../../ucf/registry"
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
	*resource.View
	ostree bool
	// copies holds, by directory, the places that have it as it was shipped.
	copies map[string][]string
	// packaged is every path that dpkg's packages list or their scripts mention. It is nil where there is no dpkg.
	packaged map[string]bool
	ignition ignitionRun
}

func readImage(m *resource.View, want *desired.State) (i image, err error) {
	i = image{View: m, ostree: m.OSTree(), copies: map[string][]string{}, ignition: findRun(m, want)}
	if i.ostree {
		deployed := i.matching("/sysroot/ostree/deploy/*/deploy/*/var")
		i.copies["/etc"], i.copies["/var"] = []string{"/usr/etc"}, append(deployed, "/usr/share/factory/var")
		return i, nil
	}
	if info, err := m.Files.Stat(etcCopy); err != nil {
		return i, err
	} else if info.Kind == host.Directory {
		i.copies["/etc"] = []string{etcCopy}
	}
	i.packaged, err = packagedPaths(m.Files)
	return i, err
}

func packagedPaths(files *host.Files) (map[string]bool, error) {
	names, err := files.List(dpkgInfo)
	if err != nil || len(names) == 0 {
		return nil, err
	}
	paths := map[string]bool{}
	for _, name := range append(names, ucfRegistry) {
		kind := path.Ext(name)
		if !slices.Contains([]string{".list", ".preinst", ".postinst", ""}, kind) {
			continue
		}
		data, err := files.Read(path.Join(dpkgInfo, name))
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

// granting are the directories whose files give someone rights. Whatever the image had at such a path is lost already, and to leave
// the config's text there would keep a grant that its author has withdrawn.
var granting = []string{
	"/etc/sudoers.d", "/etc/polkit-1/rules.d", "/etc/cron.d", "/etc/cron.hourly", "/etc/cron.daily", "/etc/cron.weekly", "/etc/cron.monthly",
	"/usr/local/share/ca-certificates",
}

func (i image) isPackaged(final string) bool {
	return i.packaged[final] || i.packaged[strings.TrimPrefix(final, "/usr")] // dpkg lists /lib/x for a merged /usr's /usr/lib/x.
}

// find returns where the image's own version of a final path is, or else whether the image is known to have lacked it.
// Replaced means that Ignition would have deleted whatever was at the path.
func (i image) find(final string, replaced bool) (pristine string, lacked bool, err error) {
	switch {
	case i.isPackaged(final):
	case strings.HasPrefix(final, disruption.UnitDir+"/"): // An OS has its units under /usr.
		lacked = true
	case i.packaged != nil && replaced && slices.ContainsFunc(granting, func(dir string) bool { return host.Within(path.Dir(final), dir) }):
		lacked = true
	case i.packaged != nil:
		// That no package has a path proves nothing, since the image's builder may have put it there by hand.
		witness := final
		if replaced {
			witness = path.Dir(final)
		}
		lacked = !i.isPackaged(witness) && i.ignition.made(witness)
	}
	for dir, copies := range i.copies {
		if !host.Within(final, dir) {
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
func (i image) enables(ctx context.Context, unit string) (bool, error) {
	file, _ := host.SplitUnit(unit)
	dirs := []string{"/usr/lib/systemd/system", "/lib/systemd/system"}
	for _, etc := range i.copies["/etc"] {
		dirs = append(dirs, etc+"/systemd/system")
		if len(i.matching(etc+"/systemd/system/*/"+strings.ReplaceAll(unit, `\`, `\\`))) > 0 {
			return true, nil
		}
	}
	if !slices.ContainsFunc(dirs, func(dir string) bool { return slices.Contains(i.List(dir), file) }) {
		return false, nil
	}
	return i.Preset(ctx, unit)
}

// matching returns the paths that match a pattern.
func (i image) matching(pattern string) []string {
	found, _ := fs.Glob(os.DirFS(i.Files.Root), pattern[1:]) // A pattern that is not valid matches nothing.
	for n := range found {
		found[n] = "/" + found[n]
	}
	return found
}
