//go:build realhost

package realhost

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/test/internal/manual"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func lacks(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Fatalf("%q is in:\n%s", part, text)
		}
	}
}

// TestARealJournalAndTheDaemonsUpgrade has three servers. The container can reach only the last, and the CLI knows only the others.
func TestARealJournalAndTheDaemonsUpgrade(t *testing.T) {
	t.Parallel()
	blocks, dist := manual.Read(t, manual.Journal), filepath.Join(checkout(t), "dist")
	cluster := rig.NewCluster(t, 1, 2)
	f, holder := cluster.Fleet, cluster.AddServerAt(bridgeAddress(t))
	c := newContainer(t, f, "web-1")
	c.boot()
	c.install(holder.Address)
	readJournal(t, f, c)
	upgradeTheDaemon(t, f, c, blocks, dist)
}

func readJournal(t *testing.T, f *rig.Fleet, c *container) {
	app := func(script string) string {
		return `{variant: lockstep, version: 1.0.0, name: app, pools: [worker],
  storage: {files: [{path: /etc/app.key, contents: {secret: key}, on_change: none}]},
  ` + units(unit("app.service", service("Type=oneshot", "RemainAfterExit=yes", "ExecStart=/bin/sh -c '"+script+"'"), "enabled: true")) + "}"
	}
	f.SetSecret("key", "qzfirstlineqz\nqz7\nqzlastlineqz\n", "--pool", "worker")
	f.Roll(app(`cat /etc/app.key; printf "\\\\033[2J"; echo; echo serving`))
	var logs string
	rig.Eventually(t, "journald has the lines", func() bool {
		logs = f.OK("node", "logs", "web-1", "--unit", "app", "--since", "10m")
		return strings.Contains(logs, "Finished app.service")
	})
	rig.Contains(t, logs, "systemd[1]: Starting app.service", "]: [secret]\n", `\x1b[2J`, "]: serving\n")
	lacks(t, logs, "qz", "\x1b")
	rig.Contains(t, c.sh("journalctl -u app"), "qzfirstlineqz")
	rig.Contains(t, f.OK("node", "logs", "web-1"), "lockstep-node[", "msg=Done")
	rig.Equal(t, "lines", strings.Count(f.OK("node", "logs", "web-1", "--lines", "2"), "\n"), 2)

	t.Log("a unit that fails leaves its lines with the event")
	rig.Contains(t, c.rollsBack(1, app("cat /etc/app.key; echo no such setting >&2; exit 3")), "`lockstep node logs web-1 --unit app.service` says why")
	rig.Eventually(t, "the lines have come", func() bool { return len(c.Status().GetFailureLogs()) > 0 })
	events := f.OK("get", "events", "web-1")
	rig.Contains(t, events, "Last lines of app.service, which failed the update", "no such setting", "status=3", "[secret]")
	lacks(t, events, "qz")

	t.Log("a journalctl that hangs holds up no rollback and no stop")
	c.put("/usr/local/bin/journalctl", "#!/bin/sh\ntrap '' TERM\nexec sleep 600\n")
	c.rollsBack(1, app("exit 4"))
	c.expect("pgrep -cx sleep", "1")
	c.expect("systemctl stop lockstep-node; systemctl show -P Result lockstep-node", "success")
	c.expect("pgrep -cx sleep; rm /usr/local/bin/journalctl; systemctl start lockstep-node", "0")
	rig.Eventually(t, "the next daemon sends the lines", func() bool { return strings.Contains(f.OK("get", "nodes", "web-1"), "status=4") })
	drop(f, "app")
}

func upgradeTheDaemon(t *testing.T, f *rig.Fleet, c *container, blocks *manual.Reader, dist string) {
	const heading, dropin = "Upgrade the daemons with a config", "/etc/systemd/system/lockstep-node.service.d/50-program.conf"
	var sandboxes []*rig.Machine
	for _, name := range []string{"web-2", "web-0"} {
		m := f.Machine(name)
		rig.Write(t, filepath.Join(m.Root, "proc/sys/kernel/arch"), "aarch64\n", 0o644)
		m.Start()
		m.Await(phase.Done)
		sandboxes = append(sandboxes, m)
	}
	canary, later := sandboxes[0], sandboxes[1]
	dir := t.TempDir()
	// A short run builds for amd64 alone. With arm64's number in its ELF header, the kernel takes that build for the other.
	native := rig.Read(filepath.Join(dist, "linux-amd64/lockstep-node"))
	other := native[:18] + "\xb7" + native[19:]
	rig.Write(t, filepath.Join(dir, "dist/linux-amd64/lockstep-node"), native, 0o755)
	rig.Write(t, filepath.Join(dir, "dist/linux-arm64/lockstep-node"), other, 0o755)
	var texts []string
	for _, b := range manual.Blocks(t, "yaml") {
		if b.Page == operatePage && b.Heading == heading {
			texts = append(texts, b.Text)
		}
	}
	rig.Write(t, filepath.Join(dir, "10-lockstep-node.yaml"), texts[0], 0o644)
	policy := strings.TrimSpace(strings.TrimPrefix(texts[1], "spec:"))
	f.Apply(rig.Pool("worker", policy))
	terminal := manual.NewTerminal(t, dir, strings.NewReplacer(),
		"LOCKSTEP_CONFIG="+f.Path("data/admin.yaml"), "PATH="+rig.BinDir(t)+":"+os.Getenv("PATH"))

	t.Log("the canaries go first, and only the daemon restarts")
	boot, version := c.bootID(), strings.TrimPrefix(run(t, filepath.Join(dist, "linux-amd64/lockstep-node"), "version"), "lockstep-node ")
	rig.Equal(t, "the version is new", c.Status().GetVersion() != version, true)
	apply := blocks.Next(operatePage, heading)
	terminal.Type(apply)
	terminal.Await("lockstep status", "rollout approve worker")
	rig.Contains(t, canary.Read(dropin), "lockstep-node-aarch64 run")
	rig.Equal(t, "the node that is no canary", later.Read(dropin), rig.Absent)
	rig.Contains(t, terminal.Type(blocks.Next(operatePage, heading)), version, "3/3")
	rig.Contains(t, c.runs("lockstep-node"), version)

	t.Log("the guard takes back a build that cannot run")
	f.OK("node", "hold", canary.Name)
	f.Apply(rig.Pool("worker", policy, "  confirmTimeout: 3s"))
	rig.Write(t, filepath.Join(dir, "dist/linux-amd64/lockstep-node"), other, 0o755)
	terminal.Type(apply)
	c.Await(phase.Staged)
	f.OK("rollout", "pause", "worker") // The node would otherwise try once more.
	terminal.Await("lockstep get events web-1", "Exec format error")
	rig.Eventually(t, "the node has rolled back", func() bool { return strings.Contains(c.Phases(f.Pool("worker").GetTarget()), "RolledBack") })
	rig.Contains(t, f.OK("get", "events", "web-1"), "its guard rolled back")
	rig.Contains(t, c.runs("lockstep-node"), version)

	t.Log("without the config, the installed daemon runs again")
	f.Apply(rig.Pool("worker"))
	f.OK("delete", "config", "10-lockstep-node")
	f.OK("rollout", "resume", "worker")
	f.Settle()
	c.expect("readlink /proc/$(systemctl show -P MainPID lockstep-node)/exe; cat /proc/sys/kernel/random/boot_id", "/usr/local/bin/lockstep-node\n"+boot)
}
