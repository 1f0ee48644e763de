package node

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/sandbox"
	"github.com/lockstep-fleet/lockstep/internal/long"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const hooksDir = "/etc/lockstep/hooks/"

// script is a hook that runs in the sandbox's root.
func script(body string) string { return "#!/bin/sh\ncd \"$LOCKSTEP_ROOT\"\n" + body }

// executables is a config of paths and their texts.
func executables(pairs ...string) string {
	var entries []string
	for i := 0; i < len(pairs); i += 2 {
		entries = append(entries, fmt.Sprintf(`{path: %s, mode: 0755, contents: {source: "data:,%s"}}`, pairs[i], url.PathEscape(pairs[i+1])))
	}
	return "config: {ignition: {version: 3.4.0}, storage: {files: [" + strings.Join(entries, ", ") + "]}}"
}

// moving is the node n on its way from one config to another.
type moving struct {
	*fleet
	root string
	// refuses, if set, says which writes of the journal fail.
	refuses func(text string) bool
	// mount and rebooting come with a volume.
	mount     func(on bool)
	rebooting func()
}

type watchedBoot struct {
	host.Boot
	rebooting func()
}

func (b watchedBoot) Reboot(ctx context.Context) error {
	b.rebooting()
	return b.Boot.Reboot(ctx)
}

func newMoving(t *testing.T) *moving {
	return &moving{fleet: startFleet(t), root: withHooks(t, t.TempDir())}
}

func (m *moving) hook(t *testing.T, name, body string) {
	must(t, os.MkdirAll(filepath.Dir(m.root+hooksDir+name), 0o755))
	must(t, os.WriteFile(m.root+hooksDir+name, []byte(script(body)), 0o755))
}

// start returns once the node has the old config, and the new one is its target.
func (m *moving) start(ctx context.Context, t *testing.T, old, next string) {
	m.apply(t, document("MachineConfig", "old", "worker", old), document("MachineConfig", "new", "new", next))
	d := newDaemon(Config{Servers: []string{m.address}, Token: m.token, Name: "n", Root: m.root, Sandbox: true})
	d.openHost = func(_ context.Context, root string) (host.Host, error) {
		machine, err := sandbox.Open(root)
		if m.rebooting != nil {
			machine.Boot = watchedBoot{machine.Boot, m.rebooting}
		}
		return machine, err
	}
	d.openJournal = func(dir string) (*journal.Journal, error) {
		j, err := journal.Open(dir)
		if err != nil {
			return nil, err
		}
		save := j.Save
		j.Save = func(data []byte) error {
			if m.refuses != nil && m.refuses(string(data)) {
				return unix.EIO
			}
			return save(data)
		}
		return j, nil
	}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		if err := d.run(t.Context()); err != nil {
			t.Error(err)
		}
	})
	m.attempt(ctx, t, "n", "worker")
	m.apply(t, document("MachineConfigPool", "n", "n", `rollout: {healthTimeout: 3s}, nodeSelector: {matchLabels: {pool: n}},
  machineConfigSelector: {matchLabels: {machineconfiguration.openshift.io/role: new}}`))
	_, err := m.Admin().LabelNode(ctx, &pb.LabelNodeRequest{Name: "n", Set: map[string]string{"pool": "n"}, Force: true})
	must(t, err)
}

// ends waits for the attempt's last phases, and then checks some paths and their texts.
func (m *moving) ends(ctx context.Context, t *testing.T, last string, pairs ...string) {
	t.Helper()
	if phases, said := m.attempt(ctx, t, "n", "n"); !strings.HasSuffix(fmt.Sprint(phases), last) {
		t.Fatalf("the node went through %v, and said: %s", phases, said)
	}
	for i := 0; i < len(pairs); i += 2 {
		if got := text(m.root + pairs[i]); got != pairs[i+1] {
			t.Errorf("%s holds %q, want %q", pairs[i], got, pairs[i+1])
		}
	}
}

func (m *moving) says(ctx context.Context, t *testing.T, words string) {
	t.Helper()
	m.awaitNode(ctx, t, "n", func(n *pb.Node) bool { return strings.Contains(n.String(), words) })
}

// withVolume gives the node a file system at /data, which renames stand in for. Mounted says whether a boot brings it up early.
func (m *moving) withVolume(t *testing.T, mounted func() bool) {
	must(t, errors.Join(os.Mkdir(m.root+"/data", 0o755), os.WriteFile(m.root+"/data/volume", nil, 0o644), os.Mkdir(m.root+"/other", 0o755)))
	m.mount = func(on bool) {
		if _, err := os.Stat(m.root + "/data/volume"); (err == nil) != on {
			_ = unix.Renameat2(unix.AT_FDCWD, m.root+"/data", unix.AT_FDCWD, m.root+"/other", unix.RENAME_EXCHANGE)
		}
	}
	m.rebooting = func() { m.mount(mounted()) }
}

func TestARollbackReachesAFileSystemThatTheBadBootLacked(t *testing.T) {
	t.Parallel()
	m, ctx := newMoving(t), patient(t)
	m.withVolume(t, func() bool { return text(m.root+"/etc/fstab") == "good" })
	m.hook(t, "health.d/mounted", "test -e data/volume")
	m.start(ctx, t, executables("/etc/fstab", "good", "/data/app/conf", "old"),
		executables("/etc/fstab", "bad", "/data/app/conf", "new", "/data/app/extra", "new"))
	m.ends(ctx, t, "RolledBack", "/etc/fstab", "good", "/data/app/conf", "old", "/data/app/extra", "")
}

func TestANewOSIsNotKeptWithAnOldFileOnALateMount(t *testing.T) {
	t.Parallel()
	m, ctx := newMoving(t), patient(t)
	m.withVolume(t, func() bool { return false })
	m.refuses = func(text string) bool {
		if strings.Contains(text, `activate",`) {
			m.mount(true)
		}
		return false
	}
	m.start(ctx, t, executables("/data/conf", "old"), `osImageURL: "registry.example/os@sha256:`+digest+`", `+executables("/data/conf", "new"))
	m.ends(ctx, t, "RolledBack", "/data/conf", "old")
}

func TestARollbackThatIsCutShortAsItGivesWayStillDoes(t *testing.T) {
	long.Test(t)
	t.Parallel()
	m, ctx := newMoving(t), patient(t)
	var cut atomic.Bool
	m.refuses = func(text string) bool { return strings.Contains(text, `"unmetBaseline"`) && !cut.Swap(true) }
	m.hook(t, "health.d/a", "! grep -qs bad etc/a || touch spoilt; ! grep -qs cure etc/a || rm -f spoilt; test ! -e spoilt")
	m.start(ctx, t, executables("/etc/a", "good"), executables("/etc/a", "bad"))
	m.says(ctx, t, "rollback is failing")
	m.apply(t, document("MachineConfig", "new", "new", executables("/etc/a", "cure")))
	m.awaitNode(ctx, t, "n", func(n *pb.Node) bool { return n.GetPhase() == pb.Phase_PHASE_DONE && text(m.root+"/etc/a") == "cure" })
	if !cut.Load() {
		t.Error("no write of the journal failed")
	}
}

func TestACheckThatPassesOnlyInServiceCanBeEdited(t *testing.T) {
	t.Parallel()
	m, ctx := newMoving(t), patient(t)
	const name, check = "health.d/serves", "test ! -e drained"
	m.hook(t, name, check)
	m.start(ctx, t, executables(hooksDir+name, script(check)), executables(hooksDir+name, script(check+" # edited")))
	m.ends(ctx, t, "Done", hooksDir+name, script(check+" # edited"))
}

func TestARollbackRunsNoDrainHookThatItRemoves(t *testing.T) {
	long.Test(t)
	t.Parallel()
	m, ctx := newMoving(t), patient(t)
	m.hook(t, "health.d/serves", "test ! -e drained && ! grep -qs bad etc/a")
	must(t, os.WriteFile(m.root+"/etc/a", []byte("good"), 0o755))
	m.start(ctx, t, executables("/etc/a", "good"), executables("/etc/a", "bad",
		hooksDir+"drain.d/balancer", script("printf out > balancer"), hooksDir+"undrain.d/balancer", script("printf in > balancer")))
	m.ends(ctx, t, "RolledBack", "/balancer", "in")
}

func TestARollbackDrainsWithAHookThatTheUpdateRenamed(t *testing.T) {
	long.Test(t)
	t.Parallel()
	m, ctx := newMoving(t), patient(t)
	const out = "printf out, >> balancer"
	m.hook(t, "undrain.d/balancer", "grep -qs 'in,$' balancer || printf in, >> balancer")
	m.hook(t, "health.d/serves", "test ! -e balancer || { test ! -e drained && test ! -e etc/bad; }")
	m.start(ctx, t, executables(hooksDir+"drain.d/10-balancer", script(out)), executables(hooksDir+"drain.d/20-balancer", script(out), "/etc/bad", ""))
	m.ends(ctx, t, "RolledBack", "/balancer", "in,out,in,out,in,")
}

func TestOnlyARemovedHookThatWasInUseGetsALastRun(t *testing.T) {
	t.Parallel()
	m, ctx := newMoving(t), patient(t)
	m.start(ctx, t, executables(hooksDir+"undrain.d/a.disabled", script("printf a >> ran"), hooksDir+"undrain.d/b", script("printf b >> ran")),
		executables("/etc/a", ""))
	m.ends(ctx, t, "Done", "/ran", "bb")
}
