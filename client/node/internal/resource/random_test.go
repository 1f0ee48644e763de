package resource_test

import (
	"slices"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/dice"
)

// furnish makes a machine with things of its own, at paths that random configs name.
func furnish(r *rig, d dice.Dice) {
	r.put("/x", host.Info{Kind: host.Directory, Mode: 0o755})
	var leaves []string
	for _, p := range []string{"/x/a", "/x/a/b", "/x/a/b/c", "/x/a-1", "/x/d", "/x/d/e", "/home/core/notes"} {
		if d.OneIn(2) || slices.ContainsFunc(leaves, func(leaf string) bool { return host.Within(p, leaf) }) {
			continue
		}
		info := host.Info{Kind: dice.Pick(d, host.File, host.Directory), Mode: dice.Pick[uint32](d, 0o700, 0o750, 0o2755), Owner: dice.Pick(d, host.Owner{}, core)}
		if info.Xattrs = dice.Pick(d, "", r.someXattrs()); info.Kind == host.File {
			info.Target, leaves = "by hand", append(leaves, p)
		}
		r.put(p, info)
	}
	if d.OneIn(2) {
		r.put("/x/via", host.Info{Kind: host.Symlink, Target: "d"})
	}
	if d.OneIn(2) {
		r.file("/usr/lib/systemd/system-preset/10-on.preset", "enable app.service\n")
	}
	r.file("/usr/lib/systemd/system/os.service", "[Install]\nWantedBy=a.target\n")
	r.file(unitDir+"own.service", "[Install]\nWantedBy=b.target\n")
	for link, target := range [][2]string{
		{"a.target.wants/os.service", "/usr/lib/systemd/system/os.service"}, {"b.target.wants/own.service", "../own.service"}, {"job@1.service", "/dev/null"},
	} {
		if d.OneIn(2 + link) {
			r.put(unitDir+target[0], host.Info{Kind: host.Symlink, Target: target[1]})
		}
	}
	r.file(mirrorFile, dice.Mirror)
	if d.OneIn(2) {
		r.installByHand("own")
	}
	if d.OneIn(2) {
		r.put("/home/core/.ssh", host.Info{Kind: host.Directory, Mode: 0o700, Owner: core})
		r.put("/home/core/.ssh/authorized_keys", host.Info{Mode: 0o600, Owner: core, Target: "a key by hand\n"})
	}
	if d.OneIn(2) {
		r.must(r.Accounts.Set(r.t.Context(), host.Account{Name: "core"}, host.Settings{host.Member("wheel"): host.Yes, host.PasswordHash: "$own"}))
	}
}
