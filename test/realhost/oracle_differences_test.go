//go:build realhost

package realhost

import (
	"cmp"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/coreos/ignition/v2/config/v3_3/types"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// Each exception in this file is named after its row in this table of the manual.
const (
	differencesPage    = "../../docs/reference/configs.md"
	differencesHeading = "## Differences from Ignition"
)

// allowedRefusals has what Lockstep says when it refuses a config that Ignition takes.
var allowedRefusals = map[string]*regexp.Regexp{
	"A directory with something in it": regexp.MustCompile(`is a directory with something in it`),
	"A config that contradicts itself": regexp.MustCompile(
		`the config disables it, and also has the link|is something else than a link to it|are the same path on this machine`),
}

// allowedDifferences say whether a fact that differs does so on purpose.
var allowedDifferences = map[string]func(trial, fact) bool{
	"A link at a directory's path": trial.belowReplacedLink,
	"Automatic ids":                trial.automaticID,
	"A user's own group":           trial.ownGroupPassword,
	"An existing user's `groups`":  trial.keptMembership,
	"A removed user":               trial.leftByRemovedUser,
	"Parent directories in a home": trial.parentInHome,
	"Enablement":                   trial.enablement,
	"A disabled template":          trial.maskedInstance,
	"An empty drop-in":             trial.emptyDropin,
	"A drop-in for every service":  trial.shield,
}

func checkManualListsDifferences(t *testing.T) {
	_, table, _ := strings.Cut(rig.Read(differencesPage), differencesHeading)
	table, _, _ = strings.Cut(table, "\n## ")
	for _, row := range slices.Concat(slices.Collect(maps.Keys(allowedRefusals)), slices.Collect(maps.Keys(allowedDifferences))) {
		if !strings.Contains(table, "\n| "+row+" |") {
			t.Errorf("%s has no row %q under %q", differencesPage, row, differencesHeading)
		}
	}
}

// trial is a config that both sides took, with the root before and after.
type trial struct {
	types.Config
	before, ignition, lockstep snapshot
}

func (o *oracle) checkRefusal(t *testing.T, err error) {
	for row, says := range allowedRefusals {
		if says.MatchString(err.Error()) {
			o.tally["refused by Lockstep alone: "+row]++
			return
		}
	}
	t.Errorf("Lockstep refuses a config that Ignition takes: %v", err)
}

func (o *oracle) compare(t *testing.T, c trial) {
	facts, used := maps.Clone(c.ignition), map[string]bool{}
	maps.Copy(facts, c.lockstep)
	rows := slices.Sorted(maps.Keys(allowedDifferences))
	for _, f := range slices.SortedFunc(maps.Keys(facts), func(a, b fact) int { return cmp.Compare(a.of+" "+a.attribute, b.of+" "+b.attribute) }) {
		kind := fact{f.of, "kind"}
		if c.ignition[f] == c.lockstep[f] || f != kind && c.ignition[kind] != c.lockstep[kind] {
			continue // Where the kinds differ, that says it all.
		}
		if i := slices.IndexFunc(rows, func(row string) bool { return allowedDifferences[row](c, f) }); i >= 0 {
			used[rows[i]] = true
		} else {
			t.Errorf("the %s of %s is %q with Ignition, and %q with Lockstep", f.attribute, f.of, c.ignition[f], c.lockstep[f])
		}
	}
	for row := range used {
		o.tally["compared, and differ in: "+row]++
	}
}

// user returns the config's entry for a user, which is empty if it has none.
func (c trial) user(name string) types.PasswdUser {
	for _, user := range c.Passwd.Users {
		if user.Name == name {
			return user
		}
	}
	return types.PasswdUser{}
}

// madeByBoth says whether an account is new, and in both roots.
func (c trial) madeByBoth(account string) bool {
	id := fact{account, "id"}
	return c.before[id] == "" && c.ignition[id] != "" && c.lockstep[id] != ""
}

// automaticID allows an id that the config does not give to differ. Ignition may hand out that of an account which it has just
// removed, and what the old account owned then has the new one's name.
func (c trial) automaticID(f fact) bool {
	if f.attribute == "user" || f.attribute == "group" {
		heir := fact{f.attribute + " " + c.ignition[f], "id"}
		return c.automaticID(heir) && c.ignition[heir] == c.before[fact{f.attribute + " " + c.before[f], "id"}] &&
			(c.lockstep[f] == c.before[f] || c.lockstep[f] == c.ignition[heir])
	}
	kind, name, _ := strings.Cut(f.of, " ")
	if f.attribute != "id" || !c.madeByBoth(f.of) {
		return false
	}
	if kind == "user" {
		return c.user(name).UID == nil
	}
	return !slices.ContainsFunc(c.Passwd.Groups, func(g types.PasswdGroup) bool { return g.Name == name && g.Gid != nil })
}

func (c trial) ownGroupPassword(f fact) bool {
	name, isGroup := strings.CutPrefix(f.of, "group ")
	return isGroup && c.madeByBoth("user "+name) && f.attribute == "password" && c.ignition[f] == "!" && c.lockstep[f] == "*"
}

// keptMembership allows the members that Ignition leaves, and with them those that it took out for having other `groups`.
func (c trial) keptMembership(f fact) bool {
	if !strings.HasSuffix(f.attribute, "members") {
		return false
	}
	members := strings.FieldsFunc(c.ignition[f], func(r rune) bool { return r == ',' })
	for name := range strings.SplitSeq(c.before[f], ",") {
		if len(c.user(name).Groups) > 0 {
			members = append(members, name)
		}
	}
	slices.Sort(members)
	return c.lockstep[f] == strings.Join(slices.Compact(members), ",")
}

// leftByRemovedUser allows the user's home and own group to stay as they were, and so that group to be known by its name.
func (c trial) leftByRemovedUser(f fact) bool {
	for _, user := range c.Passwd.Users {
		if user.ShouldExist == nil || *user.ShouldExist {
			continue
		}
		group, home := "group "+user.Name, c.before[fact{"user " + user.Name, "home"}]
		if f.of == group || within(f.of, home) || f.attribute == "group" && c.ignition[f] == c.before[fact{group, "id"}] {
			return c.lockstep[f] == c.before[f]
		}
	}
	return false
}

func within(name, dir string) bool { return dir != "" && strings.HasPrefix(name+"/", dir+"/") }

func (c trial) nodes() (all []types.Node) {
	for _, file := range c.Storage.Files {
		all = append(all, file.Node)
	}
	for _, dir := range c.Storage.Directories {
		all = append(all, dir.Node)
	}
	for _, link := range c.Storage.Links {
		all = append(all, link.Node)
	}
	return all
}

// belowReplacedLink allows an entry to end in the directory that replaces a link. Ignition resolves all paths before it writes
// any, and so puts the entry where the link led.
func (c trial) belowReplacedLink(f fact) bool {
	for _, node := range c.nodes() {
		link := path.Dir(node.Path)
		if kind := (fact{link, "kind"}); c.before[kind] != "link" || c.ignition[kind] != "directory" || c.lockstep[kind] != "directory" {
			continue
		}
		led := path.Join(path.Dir(link), c.before[fact{link, "target"}], path.Base(node.Path))
		switch f.of {
		case node.Path:
			return c.lockstep[f] == c.ignition[fact{led, f.attribute}]
		case led:
			return c.lockstep[f] == c.before[f]
		}
	}
	return false
}

// parentInHome allows a directory that no entry names to be a user's, if it leads to that user's path in that user's home.
func (c trial) parentInHome(f fact) bool {
	nodes, user := c.nodes(), c.lockstep[fact{f.of, "user"}]
	named := slices.ContainsFunc(nodes, func(n types.Node) bool { return n.Path == f.of })
	leads := slices.ContainsFunc(nodes, func(n types.Node) bool { return within(n.Path, f.of) && c.lockstep[fact{n.Path, "user"}] == user })
	if named || !leads || c.ignition[fact{f.of, "user"}] != "root" || !within(f.of, c.lockstep[fact{"user " + user, "home"}]) {
		return false
	}
	switch f.attribute {
	case "group":
		return c.lockstep[f] == c.lockstep[fact{"user " + user, "primary group"}]
	case "mode":
		return path.Base(f.of) == ".ssh" && c.lockstep[f] == "0700"
	}
	return f.attribute == "user"
}

const unitDir = "/etc/systemd/system"

// enablement allows Ignition's preset, a link that names a unit's file through /usr/lib, to which Debian's /lib leads, and a
// directory of the machine's own that systemd removes with its last link.
func (c trial) enablement(f fact) bool {
	switch {
	case within(f.of, "/etc/systemd/system-preset"):
		return c.lockstep[f] == ""
	case path.Ext(f.of) == ".wants":
		return c.before[f] == "directory" && c.lockstep[f] == "directory" && c.ignition[f] == ""
	}
	return within(f.of, unitDir) && f.attribute == "target" && c.lockstep[f] == "/usr"+c.ignition[f]
}

// maskedInstance allows the machine's mask of an instance to outlast the disabling of its template, and so to keep that instance
// from being enabled.
func (c trial) maskedInstance(f fact) bool {
	const template, instance = "job@.service", "job@1.service"
	disabled := slices.ContainsFunc(c.Systemd.Units, func(u types.Unit) bool { return u.Name == template && u.Enabled != nil && !*u.Enabled })
	mask := fact{path.Join(unitDir, instance), "target"}
	if !disabled || c.lockstep[mask] != "/dev/null" || c.ignition[mask] != "" {
		return false
	}
	holdsItsLink := f.of != unitDir && c.ignition[fact{path.Join(f.of, instance), "kind"}] == "link"
	return (path.Base(f.of) == instance || holdsItsLink) && c.lockstep[f] == c.before[f]
}

func (c trial) emptyDropin(f fact) bool {
	for _, unit := range c.Systemd.Units {
		for _, dropin := range unit.Dropins {
			dir := path.Join(unitDir, unit.Name+".d")
			if dropin.Contents != nil && *dropin.Contents == "" && (f.of == dir || f.of == path.Join(dir, dropin.Name)) {
				return c.lockstep[f] == ""
			}
		}
	}
	return false
}

var shieldPath = regexp.MustCompile(`^/etc/systemd/system/lockstep-\w+\.service\.d(/all\.conf)?$`)

func (c trial) shield(f fact) bool {
	masks := c.lockstep[f] == "directory" || c.lockstep[fact{f.of, "target"}] == "/dev/null"
	return masks && shieldPath.MatchString(f.of) && c.ignition[fact{unitDir + "/service.d/all.conf", "kind"}] == "file"
}

// withOverwrite returns the config that asks of Ignition what Lockstep does whatever `overwrite` says: to replace a file or a
// link, and to keep what is in a directory. upper has the root's furnishings.
func withOverwrite(config types.Config, upper string) types.Config {
	s := &config.Storage
	s.Files, s.Links, s.Directories = slices.Clone(s.Files), slices.Clone(s.Links), slices.Clone(s.Directories)
	for i, file := range s.Files {
		s.Files[i].Overwrite = new(file.Contents.Source != nil)
	}
	for i := range s.Links {
		s.Links[i].Overwrite = new(true)
	}
	for i, dir := range s.Directories {
		info, err := os.Lstat(upper + dir.Path)
		switch {
		case err == nil && info.Mode().IsRegular():
			dir.Overwrite = new(true)
		case (err != nil || info.IsDir()) && dir.Overwrite != nil: // It still gets the mode and the owner of a new one.
			dir.Overwrite, dir.Mode = nil, cmp.Or(dir.Mode, new(0o755))
			dir.User.Name, dir.Group.Name = cmp.Or(dir.User.Name, new("root")), cmp.Or(dir.Group.Name, new("root"))
		}
		s.Directories[i] = dir
	}
	return config
}
