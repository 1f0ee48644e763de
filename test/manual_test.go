package test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/manual"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// reader types the manual's shell blocks into a terminal.
type reader struct {
	*manual.Terminal
	t      *testing.T
	blocks *manual.Reader
}

// follow runs the next block under a heading, which must print some things.
func (r reader) follow(page, heading string, says ...string) {
	r.t.Helper()
	rig.Contains(r.t, r.Type(r.blocks.Next(page, heading)), says...)
}

// TestTheManualOnASandboxFleet runs the blocks word for word, but for the README's port and its folder in /tmp.
func TestTheManualOnASandboxFleet(t *testing.T) {
	t.Parallel()
	root, fleet, work := manual.Root(t), filepath.Join(t.TempDir(), "fleet"), t.TempDir()
	private := strings.NewReplacer("/tmp/fleet", fleet, "127.0.0.1:7443", rig.FreeAddress(t))
	r := reader{manual.NewTerminal(t, root, private), t, manual.Read(t, manual.Sandbox)}
	onNodes := func(path string) (contents []string) {
		for _, name := range []string{"web-1", "web-2", "web-3"} {
			contents = append(contents, rig.Read(filepath.Join(fleet, name, path)))
		}
		return contents
	}
	const bootID, first, second = "proc/sys/kernel/random/boot_id", "Managed by Lockstep.\n", "Looked after by Lockstep.\n"

	r.follow("README.md", "Lockstep", "RolledBack")
	r.Type("mkdir -p /tmp/fleet/bin; cp " + rig.BinDir(t) + "/lockstep* /tmp/fleet/bin") // go build does not link what is up to date.
	r.follow("README.md", "A sandbox fleet", "3/3 nodes")
	boots := onNodes(bootID)
	r.Type("cp -r examples " + work + "; cd " + work) // The chapters write files, and the checkout must stay clean.

	page := "docs/configure.md"
	r.follow(page, "Write a config", "kind: MachineConfig", "/etc/motd")
	r.follow(page, "Give each host its own file", "name = web-1", "workers = 16")
	r.follow(page, "Split the fleet into pools")

	page = "docs/roll-out.md"
	_, plan, _ := strings.Cut(manual.Find(t, "text", page, "Plan"), "\n") // The names in its first line differ from fleet to fleet.
	r.follow(page, "Plan", "Pool worker: rendered-worker-", plan)
	r.follow(page, "Apply", "3/3 updated", "Verified")
	rig.Equal(t, "the files", onNodes("etc/motd"), []string{first, first, first})
	r.follow(page, "Try a change on a canary")
	r.Await("lockstep status", "rollout approve worker")
	rig.Equal(t, "canaries", strings.Count(strings.Join(onNodes("etc/motd"), ""), second), 1)
	r.follow(page, "Try a change on a canary")
	rig.Equal(t, "the files once it is approved", onNodes("etc/motd"), []string{second, second, second})
	r.follow(page, "Stop it, and take it back")
	rig.Equal(t, "the files after the undo", onNodes("etc/motd"), []string{first, first, first})
	rig.Equal(t, "the boots after all that", onNodes(bootID), boots)
	const packages, unpatched = "var/lib/sandbox/packages", "openssl 3.0\n"
	for _, name := range []string{"web-1", "web-2", "web-3"} {
		rig.Write(t, filepath.Join(fleet, name, packages), unpatched, 0o644)
		rig.Write(t, filepath.Join(fleet, name, "var/lib/sandbox/mirror"), "openssl 3.1 security\n", 0o644)
	}
	r.follow(page, "Patch a pool", "3 nodes (web-1, web-2, web-3)", "openssl", "patch started")
	r.Await("lockstep get events", "packages: openssl 3.0 -> 3.1")
	r.follow(page, "Patch a pool", "3/3 nodes")
	rig.Equal(t, "the packages after the undo", onNodes(packages), []string{unpatched, unpatched, unpatched})
	rig.Write(t, filepath.Join(fleet, "web-2/run/reboot-required"), "", 0o644)
	r.follow(page, "Reboot a pool")
	for i, boot := range onNodes(bootID) {
		rig.Equal(t, "a node rebooted", boot != boots[i], i == 1)
	}

	page = "docs/operate.md"
	r.follow(page, "People and access", "3/3 updated", "revoke user oncall")
	rig.Contains(t, r.Type("lockstep status --config oncall.yaml || echo refused"), "revoked", "refused")
	r.follow(page, "Move a node to another pool")
	rig.Contains(t, r.Type("lockstep rollout status database --wait"), "1/1 nodes")
	r.follow(page, "Backup and restore")
	rig.Contains(t, r.Type("test -s fleet.backup; lockstep audit"), "take a backup")
	r.Type("page() { exec " + r.blocks.Next(page, "The live page") + "}; touch ui.out; page >ui.out &")
	r.Await("cat ui.out", "/#secret=")
	rig.Contains(t, fetch(t, regexp.MustCompile(`http://[\d.:]+/`).FindString(r.Type("cat ui.out"))), "<title>Lockstep")

	r.follow("docs/troubleshoot.md", "Where to look first", "web-1", "Done", "msg=connected", "The files of node web-1 are as")
	rig.Contains(t, r.Type("tar -tzf bundle.tar.gz"), "status.txt")

	page = "docs/reference/butane.md"
	rig.Write(t, filepath.Join(work, "50-base.bu"), manual.Find(t, "yaml", page, "Butane"), 0o644)
	rig.Write(t, filepath.Join(work, "keys/ada.pub"), "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI"+strings.Repeat("A", 43)+" ada\n", 0o644)
	rig.Write(t, filepath.Join(work, "etc/from-tree"), "leaf", 0o644)
	r.follow(page, "Butane")
	rig.Equal(t, "the tree's files", onNodes("etc/from-tree"), []string{"leaf", "leaf", "leaf"})

	page = "docs/keys.md"
	ada, byHand := rig.Read(filepath.Join(work, "keys/ada.pub")), filepath.Join(fleet, "web-1/root/.ssh/authorized_keys")
	rig.Write(t, filepath.Join(work, "ada.pub"), ada, 0o644)
	rig.Write(t, byHand, ada, 0o600)
	r.follow(page, "A leaver", "(ada) revoked", "3/3 nodes have acknowledged")
	rig.Equal(t, "a copy of the key", rig.Read(byHand), "")
	r.follow(page, "Let a key in again", "(ada) unrevoked")
	rig.Eventually(t, "the copy is back", func() bool { return rig.Read(byHand) == ada })

	r.follow("README.md", "A sandbox fleet")
	_, err := os.Stat(fleet)
	rig.Equal(t, "the fleet is gone", os.IsNotExist(err), true)
}
