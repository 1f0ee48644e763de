// Package dice makes random configs for tests, from so few names that their entries clash. No binary may link it.
package dice

import (
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
)

// Dice is a repeatable source of choices.
type Dice struct{ *rand.Rand }

// New returns dice for a seed. The streams of one seed are independent of each other.
func New(seed, stream uint64) Dice { return Dice{rand.New(rand.NewPCG(seed, stream))} }

// OneIn is true once in n times.
func (d Dice) OneIn(n int) bool { return d.IntN(n) == 0 }

// Pick returns one of the things.
func Pick[T any](d Dice, things ...T) T { return things[d.IntN(len(things))] }

// maybe returns a field of an entry once in so many times.
func (d Dice) maybe(n int, format string, args ...any) string {
	if !d.OneIn(n) {
		return ""
	}
	return ", " + fmt.Sprintf(format, args...)
}

const unitDir = "/etc/systemd/system/"

var (
	// The machine may have /x/via as a link to /x/d, so that two names lead to one path.
	plainPaths = []string{"/x/a", "/x/a/b", "/x/a/b/c", "/x/a-1", "/x/d", "/x/d/e", "/x/via", "/x/via/e", "/x/via/f"}
	homePaths  = []string{"/home/ann", "/home/ann/.config/app/conf", "/home/ann/.ssh/config", "/home/core/.config/conf", "/home/core/notes"}
	unitNames  = []string{"app.service", "os.service", "own.service", "job@.service", "job@1.service"}
	installs   = []string{
		"", `WantedBy=a.target`, `WantedBy=b.target`, `WantedBy=a.target\nRequiredBy=b.target`, `WantedBy=a.target\nAlias=other.service`,
		`Also=os.service`,
	}
)

// Config returns the sections of an Ignition config, in YAML's flow style. The renderer or the machine may refuse it.
// It takes the machine to have the user core, the group wheel, and the units os.service and own.service.
func (d Dice) Config() string {
	passwd, users, groups := d.accounts()
	return fmt.Sprintf("%s, %s, %s, kernelArguments: {shouldExist: [%s], shouldNotExist: [%s]}",
		passwd, d.storage(users, groups), d.units(), Pick(d, "", "", "a=1", "a=2, b", "rw"), Pick(d, "", "", "", "root=LABEL=root"))
}

// accounts also returns the users and the groups that the config leaves on the machine.
func (d Dice) accounts() (section string, users, groups []string) {
	var userEntries, groupEntries []string
	users, groups = []string{"root"}, []string{"root"}
	for _, name := range []string{"ops", "web", "wheel"} {
		switch {
		case name == "wheel" && d.OneIn(8):
			groupEntries = append(groupEntries, "{name: wheel, shouldExist: false}")
		case name == "wheel":
			groups = append(groups, name)
		case d.OneIn(3):
			groups = append(groups, name)
			groupEntries = append(groupEntries, "{name: "+name+d.maybe(2, "gid: %d", Pick(d, 1500, 1501, 1502))+"}")
		}
	}
	var named []string
	for _, name := range []string{"ann", "core", "web"} {
		switch {
		case name == "core" && d.OneIn(10):
			userEntries = append(userEntries, "{name: core, shouldExist: false}")
		case d.OneIn(2):
			users, named = append(users, name), append(named, name)
		case name == "core":
			users = append(users, name)
		}
	}
	for _, name := range named {
		userEntries = append(userEntries, "{name: "+name+d.maybe(3, "uid: %d", Pick(d, 1500, 1501, 1502))+
			d.maybe(2, "groups: [%s]", Pick(d, slices.Concat(groups, named)...))+d.maybe(5, "primaryGroup: %s", Pick(d, slices.Concat(groups, named)...))+
			d.maybe(3, "shell: /bin/%s", Pick(d, "sh", "zsh"))+d.maybe(4, "gecos: Someone")+d.maybe(3, "passwordHash: $%d", d.IntN(2))+
			d.maybe(2, "sshAuthorizedKeys: [key%d]", d.IntN(2))+d.maybe(10, "noUserGroup: true")+"}")
	}
	return fmt.Sprintf("passwd: {users: [%s], groups: [%s]}", strings.Join(userEntries, ", "), strings.Join(groupEntries, ", ")), users, groups
}

func (d Dice) storage(users, groups []string) string {
	var files, directories, links, leaves, regular []string
	for _, p := range slices.Concat(plainPaths, homePaths) {
		owner := d.maybe(4, "user: {name: %s}", Pick(d, users...)) + d.maybe(5, "group: {name: %s}", Pick(d, groups...))
		inHome := strings.HasPrefix(p, "/home/")
		if user := strings.Split(p, "/")[2]; inHome && !slices.Contains(users, user) {
			continue
		} else if inHome && d.OneIn(2) {
			owner = ", user: {name: " + user + "}"
		}
		if !d.OneIn(3) || slices.ContainsFunc(leaves, func(leaf string) bool { return strings.HasPrefix(p, leaf+"/") }) {
			continue
		}
		mode := d.maybe(2, "mode: 0%o", Pick(d, 0o700, 0o750, 0o755))
		switch kind := d.IntN(8); {
		case kind < 2 || path.Dir(p) == "/home":
			directories = append(directories, "{path: "+p+mode+owner+d.maybe(3, "overwrite: true")+"}")
			continue
		case kind == 2:
			links = append(links, "{path: "+p+", target: "+Pick(d, "/x/d", "/elsewhere")+"}")
		case kind == 3 && len(regular) > 0:
			links = append(links, "{path: "+p+", hard: true, target: "+Pick(d, regular...)+"}")
		default:
			contents := Pick(d, "", `, contents: {source: "data:,one"}`, `, contents: {source: "data:,two"}`, `, contents: {source: "data:,by%20hand"}`)
			files, regular = append(files, "{path: "+p+mode+owner+contents+d.maybe(3, `append: [{source: "data:,more"}]`)+"}"), append(regular, p)
		}
		leaves = append(leaves, p)
	}
	for _, link := range []string{"a.target.wants/app.service", "b.target.requires/app.service", "other.service"} {
		if d.OneIn(6) {
			links = append(links, "{path: "+unitDir+link+", target: "+Pick(d, unitDir+"app.service", "/etc/systemd/../systemd/system/app.service")+"}")
		}
	}
	if d.OneIn(6) {
		files = append(files, "{path: "+unitDir+`service.d/all.conf, contents: {source: "data:,%5BService%5D"}}`)
	}
	return fmt.Sprintf("storage: {files: [%s], directories: [%s], links: [%s]}", strings.Join(files, ", "), strings.Join(directories, ", "), strings.Join(links, ", "))
}

func (d Dice) units() string {
	var entries []string
	for _, name := range unitNames {
		if d.OneIn(2) {
			continue
		}
		entry := "{name: " + name + d.maybe(2, "enabled: %t", !d.OneIn(3)) + d.maybe(4, `dropins: [{name: a.conf, contents: "%s"}]`, Pick(d, "", `[Unit]\n`, `[Install]\nWantedBy=c.target\n`))
		if d.OneIn(6) {
			entry += d.maybe(1, "mask: %t", d.OneIn(2))
		} else if name != "job@1.service" {
			entry += d.maybe(2, `contents: "[Install]\n%s\n"`, Pick(d, installs...))
		}
		entries = append(entries, entry+"}")
	}
	return "systemd: {units: [" + strings.Join(entries, ", ") + "]}"
}
