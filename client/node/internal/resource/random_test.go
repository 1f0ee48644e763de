package resource_test

import (
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// dice makes random machines and configs from few names, so that they clash.
type dice struct{ *rand.Rand }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func pick[T any](d dice, things ...T) T { return things[d.IntN(len(things))] }

// maybe returns a field of an entry once in so many times.
func (d dice) maybe(n int, format string, args ...any) string {
	if !d.oneIn(n) {
		return ""
	}
	return ", " + fmt.Sprintf(format, args...)
}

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

// furnish makes a machine with things of its own.
func (d dice) furnish(r *rig) {
	r.put("/x", host.Info{Kind: host.Directory, Mode: 0o755})
	var leaves []string
	for _, p := range append(plainPaths[:6:6], "/home/core/notes") {
		if d.oneIn(2) || slices.ContainsFunc(leaves, func(leaf string) bool { return host.Within(p, leaf) }) {
			continue
		}
		info := host.Info{Kind: pick(d, host.File, host.Directory), Mode: pick[uint32](d, 0o700, 0o750, 0o2755), Owner: pick(d, host.Owner{}, core)}
		if info.Xattrs = pick(d, "", r.someXattrs()); info.Kind == host.File {
			info.Target, leaves = "by hand", append(leaves, p)
		}
		r.put(p, info)
	}
	if d.oneIn(2) {
		r.put("/x/via", host.Info{Kind: host.Symlink, Target: "d"})
	}
	if d.oneIn(2) {
		r.file("/usr/lib/systemd/system-preset/10-on.preset", "enable app.service\n")
	}
	r.file("/usr/lib/systemd/system/os.service", "[Install]\nWantedBy=a.target\n")
	r.file(unitDir+"own.service", "[Install]\nWantedBy=b.target\n")
	for link, target := range [][2]string{
		{"a.target.wants/os.service", "/usr/lib/systemd/system/os.service"}, {"b.target.wants/own.service", "../own.service"}, {"job@1.service", "/dev/null"},
	} {
		if d.oneIn(2 + link) {
			r.put(unitDir+target[0], host.Info{Kind: host.Symlink, Target: target[1]})
		}
	}
	if d.oneIn(2) {
		r.must(r.Accounts.Set(r.t.Context(), host.Account{Name: "core"}, host.Settings{host.Member("wheel"): host.Yes, host.PasswordHash: "$own"}))
	}
}

// config returns the sections of a config. It may be one that the renderer or the machine refuses.
func (d dice) config() string {
	passwd, users, groups := d.accounts()
	return fmt.Sprintf("%s, %s, %s, kernelArguments: {shouldExist: [%s], shouldNotExist: [%s]}",
		passwd, d.storage(users, groups), d.units(), pick(d, "", "", "a=1", "a=2, b", "rw"), pick(d, "", "", "", "root=LABEL=root"))
}

// accounts also returns the users and the groups that the config leaves on the machine.
func (d dice) accounts() (section string, users, groups []string) {
	var userEntries, groupEntries []string
	users, groups = []string{"root"}, []string{"root"}
	for _, name := range []string{"ops", "web", "wheel"} {
		switch {
		case name == "wheel" && d.oneIn(8):
			groupEntries = append(groupEntries, "{name: wheel, shouldExist: false}")
		case name == "wheel":
			groups = append(groups, name)
		case d.oneIn(3):
			groups = append(groups, name)
			groupEntries = append(groupEntries, "{name: "+name+d.maybe(2, "gid: %d", pick(d, 1500, 1501, 1502))+"}")
		}
	}
	var named []string
	for _, name := range []string{"ann", "core", "web"} {
		if name == "core" && d.oneIn(10) {
			userEntries = append(userEntries, "{name: core, shouldExist: false}")
		} else if d.oneIn(2) {
			users, named = append(users, name), append(named, name)
		} else if name == "core" {
			users = append(users, name)
		}
	}
	for _, name := range named {
		userEntries = append(userEntries, "{name: "+name+d.maybe(3, "uid: %d", pick(d, 1500, 1501, 1502))+
			d.maybe(2, "groups: [%s]", pick(d, slices.Concat(groups, named)...))+d.maybe(5, "primaryGroup: %s", pick(d, slices.Concat(groups, named)...))+
			d.maybe(3, "shell: /bin/%s", pick(d, "sh", "zsh"))+d.maybe(4, "gecos: Someone")+d.maybe(3, "passwordHash: $%d", d.IntN(2))+
			d.maybe(2, "sshAuthorizedKeys: [key%d]", d.IntN(2))+d.maybe(10, "noUserGroup: true")+"}")
	}
	return fmt.Sprintf("passwd: {users: [%s], groups: [%s]}", strings.Join(userEntries, ", "), strings.Join(groupEntries, ", ")), users, groups
}

func (d dice) storage(users, groups []string) string {
	var files, directories, links, leaves, regular []string
	for _, p := range slices.Concat(plainPaths, homePaths) {
		owner := d.maybe(4, "user: {name: %s}", pick(d, users...)) + d.maybe(5, "group: {name: %s}", pick(d, groups...))
		if user := strings.Split(p, "/")[2]; host.Within(p, "/home") && !slices.Contains(users, user) {
			continue
		} else if host.Within(p, "/home") && d.oneIn(2) {
			owner = ", user: {name: " + user + "}"
		}
		if !d.oneIn(3) || slices.ContainsFunc(leaves, func(leaf string) bool { return host.Within(p, leaf) }) {
			continue
		}
		mode := d.maybe(2, "mode: 0%o", pick(d, 0o700, 0o750, 0o755))
		switch kind := d.IntN(8); {
		case kind < 2 || path.Dir(p) == "/home":
			directories = append(directories, "{path: "+p+mode+owner+d.maybe(3, "overwrite: true")+"}")
			continue
		case kind == 2:
			links = append(links, "{path: "+p+", target: "+pick(d, "/x/d", "/elsewhere")+"}")
		case kind == 3 && len(regular) > 0:
			links = append(links, "{path: "+p+", hard: true, target: "+pick(d, regular...)+"}")
		default:
			contents := pick(d, "", `, contents: {source: "data:,one"}`, `, contents: {source: "data:,two"}`, `, contents: {source: "data:,by%20hand"}`)
			files, regular = append(files, "{path: "+p+mode+owner+contents+d.maybe(3, `append: [{source: "data:,more"}]`)+"}"), append(regular, p)
		}
		leaves = append(leaves, p)
	}
	for _, link := range []string{"a.target.wants/app.service", "b.target.requires/app.service", "other.service"} {
		if d.oneIn(6) {
			links = append(links, "{path: "+unitDir+link+", target: "+pick(d, unitDir+"app.service", "/etc/systemd/../systemd/system/app.service")+"}")
		}
	}
	if d.oneIn(6) {
		files = append(files, file(unitDir+"service.d/all.conf", "%5BService%5D"))
	}
	return fmt.Sprintf("storage: {files: [%s], directories: [%s], links: [%s]}", strings.Join(files, ", "), strings.Join(directories, ", "), strings.Join(links, ", "))
}

func (d dice) units() string {
	var entries []string
	for _, name := range unitNames {
		if d.oneIn(2) {
			continue
		}
		entry := "{name: " + name + d.maybe(2, "enabled: %t", !d.oneIn(3)) + d.maybe(4, `dropins: [{name: a.conf, contents: "%s"}]`, pick(d, "", `[Unit]\n`, `[Install]\nWantedBy=c.target\n`))
		if d.oneIn(6) {
			entry += d.maybe(1, "mask: %t", d.oneIn(2))
		} else if name != "job@1.service" {
			entry += d.maybe(2, `contents: "[Install]\n%s\n"`, pick(d, installs...))
		}
		entries = append(entries, entry+"}")
	}
	return units(entries...)
}
