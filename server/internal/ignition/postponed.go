package ignition

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	"github.com/lockstep-fleet/lockstep/internal/service"
	"github.com/lockstep-fleet/lockstep/internal/wellknown"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// A machine cannot join without these, so they never wait for the daemon.
var (
	joiningPaths = []string{
		"/etc/hostname", "/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf", "/etc/network", "/etc/netplan", "/etc/NetworkManager",
		"/etc/sysconfig/network-scripts", "/etc/systemd/network", "/etc/systemd/resolved.conf", "/etc/systemd/resolved.conf.d",
		"/etc/udev/rules.d", "/etc/modules-load.d", "/etc/lockstep", service.Executable,
		path.Join(disruption.UnitDir, service.Daemon), path.Join(disruption.UnitDir, service.Daemon+".d"),
	}
	joiningUnits = []string{
		service.Daemon, "systemd-networkd*", "systemd-resolved.*", "NetworkManager*", "networking.service", "*.mount", "*.automount", "*.swap",
	}
)

// A person needs these to get into a machine that cannot get its packages.
var (
	loginPaths = []string{"/etc/ssh", "/etc/sudoers.d"}
	// baseGroups are those that no package has to make.
	baseGroups = []string{"root", "adm", "sudo", "wheel", "users", "systemd-journal"}
)

// postponer takes out of a spec what has to wait for the daemon, which installs packages and runs programs once it has joined.
//
// The server cannot know what a package has, or which service needs it. So whatever the daemon can do without a reboot waits, and
// happens in the order of any update. What would cost a reboot waits only if it plainly belongs to a package.
type postponer struct {
	// packages are those to install, in lower case.
	packages []string
	// waits means that services must not start before the daemon has done its part.
	waits bool
	// users and groups are the accounts that exist when Ignition writes files, and homes those of the users who do not.
	users, groups map[string]bool
	homes         []string
}

// postpone edits a spec into what Ignition is to do.
func postpone(spec *pb.MachineSpec) {
	p := &postponer{users: map[string]bool{"root": true, "core": true}, groups: map[string]bool{"core": true}}
	for _, wanted := range spec.GetPackages() {
		if !wanted.GetAbsent() {
			p.packages = append(p.packages, strings.ToLower(wanted.GetName()))
		}
	}
	p.waits = len(p.packages) > 0 || runsOwnProgram(spec)
	spec.Packages, spec.AbsentPaths = nil, nil
	for _, user := range spec.GetUsers() {
		user.SshKeysExclusive = false
	}
	if len(p.packages) > 0 {
		p.accounts(spec)
	}
	p.paths(spec)
	spec.Units = slices.DeleteFunc(spec.Units, p.unit)
}

// runsOwnProgram says whether a config runs a program of its own after a change, which a boot would not do.
func runsOwnProgram(spec *pb.MachineSpec) bool {
	own := func(rule *pb.Rule) bool { return rule.GetOrigin() > pb.RuleOrigin_RULE_ORIGIN_DEFAULT && runs(rule) }
	for name, p := range desired.Of(spec).Paths {
		if own(p.Rule) && !below(name, joiningPaths) {
			return true
		}
	}
	return slices.ContainsFunc(spec.GetUnits(), func(u *pb.Unit) bool { return own(u.GetRule()) })
}

func (p *postponer) accounts(spec *pb.MachineSpec) {
	for _, name := range baseGroups {
		p.groups[name] = true
	}
	spec.Groups = slices.DeleteFunc(spec.Groups, func(g *pb.Group) bool {
		p.groups[g.GetName()] = p.groups[g.GetName()] || g.Gid != nil
		return !g.GetAbsent() && !p.groups[g.GetName()]
	})
	spec.Users = slices.DeleteFunc(spec.Users, func(u *pb.User) bool {
		if u.GetAbsent() {
			return false
		}
		logsIn := (len(u.GetSshAuthorizedKeys()) > 0 || u.PasswordHash != nil) && !u.GetSystem()
		made := func(pkg string) bool { return strings.HasPrefix(pkg, u.GetName()) }
		early := u.Uid != nil || p.users[u.GetName()] || logsIn && !slices.ContainsFunc(p.packages, made)
		if !early || u.PrimaryGroup != nil && !p.groups[u.GetPrimaryGroup()] {
			p.homes = append(p.homes, cmp.Or(u.GetHomeDir(), "/home/"+u.GetName()))
			return true
		}
		p.users[u.GetName()] = true
		p.groups[u.GetName()] = p.groups[u.GetName()] || u.PrimaryGroup == nil && !u.GetNoUserGroup()
		return false
	})
	for _, u := range spec.GetUsers() {
		u.Groups = slices.DeleteFunc(u.Groups, func(name string) bool { return !p.groups[name] })
	}
}

// pathEntry is a file, a directory or a link.
type pathEntry interface {
	GetPath() string
	GetUser() *pb.Owner
	GetGroup() *pb.Owner
	GetRule() *pb.Rule
}

func (p *postponer) paths(spec *pb.MachineSpec) {
	gone := map[string]bool{}
	waits := func(e pathEntry) bool {
		gone[e.GetPath()] = p.path(e)
		return gone[e.GetPath()]
	}
	spec.Files = slices.DeleteFunc(spec.Files, func(f *pb.File) bool { return waits(f) })
	spec.Directories = slices.DeleteFunc(spec.Directories, func(d *pb.Directory) bool { return waits(d) })
	spec.Links = slices.DeleteFunc(spec.Links, func(l *pb.Link) bool {
		// A hard link needs its target, which may be a package's.
		gone[l.GetPath()] = waits(l) || l.GetHard() && len(p.packages) > 0
		return gone[l.GetPath()]
	})
	spec.Links = without(spec.Links, gone)
}

func (p *postponer) path(e pathEntry) bool {
	name, rule := e.GetPath(), e.GetRule()
	lacks := func(owner *pb.Owner, existing map[string]bool) bool {
		return owner.GetName() != "" && !existing[owner.GetName()]
	}
	switch known, _ := wellknown.Lookup(name); {
	case len(p.packages) > 0 && (lacks(e.GetUser(), p.users) || lacks(e.GetGroup(), p.groups)), below(name, p.homes):
		return true
	case below(name, joiningPaths):
		return false
	case p.namedAfterPackage(ownName(name)):
		return true
	case known.Turn == wellknown.Trust && runs(rule): // No boot rebuilds the store of trusted certificates.
		return true
	}
	return p.waits && needsNoReboot(rule) && !below(name, loginPaths)
}

// unit takes out what waits of a unit, and says whether nothing of it is left.
func (p *postponer) unit(u *pb.Unit) bool {
	if !p.waits || matchesAny(u.GetName(), joiningUnits) || u.GetMask() {
		return false
	}
	u.Dropins = slices.DeleteFunc(u.Dropins, func(d *pb.Dropin) bool { return needsNoReboot(d.GetRule()) })
	if needsNoReboot(u.GetRule()) || u.GetContents() == nil && p.namedAfterPackage(u.GetName()) {
		u.Contents, u.Enabled, u.Mask = nil, nil, nil
		return len(u.GetDropins()) == 0
	}
	return false
}

func matchesAny(unit string, patterns []string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matches, _ := path.Match(pattern, unit) // The patterns are valid.
		return matches
	})
}

// ownName returns the part of a path that a package would have named after itself, or "".
func ownName(name string) string {
	for _, parent := range []string{"/etc/default/", "/etc/sysconfig/", "/etc/", "/var/lib/", "/usr/share/", "/usr/lib/"} {
		if rest, ok := strings.CutPrefix(name, parent); ok && !strings.HasPrefix(rest, "systemd/") {
			own, _, _ := strings.Cut(rest, "/")
			return own
		}
	}
	return ""
}

// namedAfterPackage matches nginx.service with nginx, bind with bind9, and ssh with openssh-server.
func (p *postponer) namedAfterPackage(name string) bool {
	const shortest = 3
	stem := strings.ToLower(name[:strings.IndexAny(name+".", ".@")])
	return len(stem) >= shortest && slices.ContainsFunc(p.packages, func(pkg string) bool {
		first := strings.TrimRight(pkg[:strings.IndexAny(pkg+"-", "-.:")], "0123456789")
		return pkg == stem || first == stem || first == "open"+stem || strings.HasPrefix(pkg, stem+"-")
	})
}

func runs(rule *pb.Rule) bool { return has(rule, pb.ActionType_ACTION_TYPE_RUN) }

func needsNoReboot(rule *pb.Rule) bool {
	return rule.GetOrigin() != pb.RuleOrigin_RULE_ORIGIN_UNSPECIFIED && !has(rule, pb.ActionType_ACTION_TYPE_REBOOT)
}

func has(rule *pb.Rule, kind pb.ActionType) bool {
	return slices.ContainsFunc(rule.GetActions(), func(a *pb.Action) bool { return a.GetType() == kind })
}

// below says whether a path is one of some paths, or below one.
func below(name string, parents []string) bool {
	return slices.ContainsFunc(parents, func(parent string) bool { return strings.HasPrefix(name+"/", parent+"/") })
}
