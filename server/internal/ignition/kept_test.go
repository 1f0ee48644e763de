package ignition

import (
	"testing"

	"github.com/coreos/ignition/v2/config/util"
	"github.com/coreos/ignition/v2/config/v3_5/types"
)

const (
	overwrites = "is served with overwrite"
	spares     = "is served without overwrite"
	waits      = "is left to the daemon"
)

func treatment(cfg types.Config, path string) string {
	var nodes []types.Node
	for _, file := range cfg.Storage.Files {
		nodes = append(nodes, file.Node)
	}
	for _, link := range cfg.Storage.Links {
		nodes = append(nodes, link.Node)
	}
	for _, node := range nodes {
		if node.Path == path && util.IsTrue(node.Overwrite) {
			return overwrites
		} else if node.Path == path {
			return spares
		}
	}
	return waits
}

func TestNothingIsServedThatDeletesKeptData(t *testing.T) {
	const (
		keptVar  = "{device: /dev/vdb, format: xfs, path: /var}"
		wipedVar = "{device: /dev/vdb, format: xfs, path: /var, wipeFilesystem: true}"
		wipedLog = "{device: /dev/vdc, format: xfs, path: /var/log, wipeFilesystem: true}"
		keptHome = "{device: /dev/vdc, format: xfs, path: /home}"
		keptEtcd = "{device: /dev/vdc, format: xfs, path: /etc/etcd}"

		link, forced, hard = "target: /data, overwrite: false", "target: /data, overwrite: true", "target: a, hard: true"
		file, appended     = `contents: {source: "data:,a"}`, `append: [{source: "data:,a"}]`
	)
	for _, c := range []struct{ filesystems, list, path, fields, want string }{
		{keptVar, "links", "/var/lib/app", link, spares},
		{keptVar, "links", "/var/lib/app", forced, spares},
		{"", "links", "/var/lib/app", link, spares},
		{keptEtcd, "links", "/etc/etcd/data", link, spares},
		{"{device: /dev/vdc, format: xfs, path: /etc/app/data}", "links", "/etc/app", link, spares},
		{keptVar, "links", "/etc/localtime", forced, overwrites},
		{"", "links", "/etc/resolv.conf", link, overwrites},
		{"", "links", "/etc/alternatives/iptables", forced, overwrites},
		{"", "links", "/etc/systemd/system/default.target", forced, overwrites},
		{"", "links", "/etc/systemd/system/timers.target.wants", forced, waits},
		{"", "links", "/etc/ssh", link, spares},
		{"", "links", "/etc/ssh", forced, waits},
		{"", "links", "/etc/ssh/sshd_config", forced, waits},
		{"", "links", "/etc/portage/repos.conf", link, spares},
		{"", "links", "/etc/ssh", hard, spares},
		{"", "links", "/etc/alternatives", forced, waits},
		{"", "links", "/var/lib/app.conf", forced, spares},
		{keptEtcd, "links", "/etc/etcd/etcd.conf", forced, waits},
		{keptVar, "links", "/var/b", hard, waits},
		{keptVar, "files", "/var/lib/app", file, waits},
		{keptVar, "files", "/opt/app", file, waits},
		{keptHome, "files", "/var/home/core/a", file, waits},
		{wipedVar + "," + keptHome, "files", "/home/core/a", file, waits},
		{keptVar, "files", "/var/lib/app", appended, spares},
		{keptVar, "files", "/etc/issue", file, overwrites},
		{keptVar, "files", "/variant", file, overwrites},
		{keptVar, "files", "/usr/local/bin/lockstep-node", file, overwrites},
		{keptVar + "," + wipedLog, "files", "/var/log/a", file, overwrites},
		{wipedVar, "files", "/var/lib/app", file, overwrites},
	} {
		storage := "storage: {filesystems: [" + c.filesystems + "], " + c.list + ": [{path: " + c.path + ", " + c.fields + "}]}"
		cfg, err := serve(t, sections(storage), latest)
		if got := treatment(cfg, c.path); err != nil || got != c.want {
			t.Errorf("%s: it %s (%v), and the rule is that it %s", storage, got, err, c.want)
		}
	}
}

func TestAUserWhoseHomeMayBeKeptIsRemovedByTheDaemon(t *testing.T) {
	for wiped, served := range map[string]bool{"true": true, "false": false} {
		cfg, err := serve(t, sections(`passwd: {users: [{name: core, shouldExist: false}]},
  storage: {filesystems: [{device: /dev/vdb, format: xfs, path: /var, wipeFilesystem: `+wiped+`}]}`), latest)
		if got := len(cfg.Passwd.Users) > 0; err != nil || got != served {
			t.Errorf("with wipeFilesystem %s, the users are %v (%v)", wiped, cfg.Passwd.Users, err)
		}
	}
}

func TestAHardLinkWaitsWithItsTarget(t *testing.T) {
	cfg, err := serve(t, sections(`storage: {files: [{path: /etc/f}], links: [{path: /etc/a, target: b, hard: true},
  {path: /etc/b, target: /etc/f, hard: true, overwrite: true}, {path: /etc/c, target: /etc/f, hard: true}]}`), latest)
	if a, c := treatment(cfg, "/etc/a"), treatment(cfg, "/etc/c"); err != nil || a != waits || c != spares {
		t.Errorf("one %s, and the other %s (%v)", a, c, err)
	}
}
