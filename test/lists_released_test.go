//go:build external

package test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestListsWorkBetweenTheReleasedAndThisCommand(t *testing.T) {
	t.Parallel()
	const released = "lockstep-released"
	build := exec.Command("sh", "-ec", `git -C .. archive $0 | tar -xC "$1"; go -C "$1" build -trimpath -o "$2" ./cmd/lockstep`,
		lastRelease, t.TempDir(), filepath.Join(rig.BinDir(t), released))
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for server, cli := range map[string]string{"lockstep": released, released: "lockstep"} {
		t.Run("the server is "+server, func(t *testing.T) {
			f := &rig.Fleet{Dir: t.TempDir(), Address: rig.FreeAddress(t)}
			rig.NewProcess(t, f.Path("server.log"), server, "server", "--data-dir", f.Path("data"), "--listen", f.Address).Start()
			rig.Eventually(t, "the server writes admin.yaml", func() bool { return rig.Read(f.Path("data/admin.yaml")) != rig.Absent })
			run := func(args ...string) rig.Result {
				t.Helper()
				r := rig.Execute(t, rig.Command(t, cli, append(args, "--config", f.Path("data/admin.yaml"))...))
				if r.Code != 0 {
					t.Fatalf("%s %v: %s", cli, args, r.Stderr)
				}
				return r
			}
			rig.NewProcess(t, f.Path("node.log"), releasedDaemon(t), "run", "--sandbox", "--root", t.TempDir(), "--name", "web-1",
				"--server", f.Address, "--token", strings.TrimSpace(run("token", "create").Stdout)).Start()
			rig.Eventually(t, "the node is updated", func() bool { return strings.Contains(run("get", "nodes").Stdout, "Updated") })
			rig.Write(t, f.Path("motd.yaml"), rig.Config("motd", rig.Files("/etc/motd", "hello")), 0o600)
			rig.Equal(t, "a wait's lines of Done", strings.Count(run("apply", "-f", f.Path("motd.yaml"), "--wait").Stderr, "web-1: Done"), 1)
			rig.Equal(t, "events of Done", strings.Count(run("get", "events").Stdout, " Done "), 2)
			rig.Contains(t, run("get", "nodes", "-o", "json").Stdout, `"name": "web-1"`)
			rig.Contains(t, run("audit").Stdout, "join node web-1")
			if cli == "lockstep" {
				rig.Contains(t, unpack(t, run("support-bundle", "-", "--hook-output").Stdout)["events.json"], "PHASE_DONE")
			}
		})
	}
}
