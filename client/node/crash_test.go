package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/revoked"
	"github.com/lockstep-fleet/lockstep/client/node/internal/sandbox"
	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	oldSpec = `kernelArguments: [hugepages=32], config: {ignition: {version: 3.4.0},
  storage: {files: [{path: /etc/changed, contents: {source: "data:,old"}}, {path: /etc/gone/file, contents: {source: "data:,old"}},
    {path: /etc/containers/policy.json, contents: {source: "data:,old"}}]},
  systemd: {units: [{name: app.service, enabled: true, contents: "[Install]\nWantedBy=a.target\n"}]}}`

	newSpec = `kernelArguments: [hugepages=4], osImageURL: "registry.example/os@sha256:` + digest + `", config: {ignition: {version: 3.4.0},
  passwd: {users: [{name: core, sshAuthorizedKeys: [key]}]},
  storage: {links: [{path: /etc/link, target: changed}], files: [%s
    {path: /etc/changed, mode: 0600, user: {name: core}, contents: {source: "data:,new"}}, {path: /etc/gone, contents: {source: "data:,a file now"}},
    {path: /etc/by-hand, contents: {source: "data:,new"}}]},
  systemd: {units: [{name: app.service, enabled: true, contents: "[Install]\nWantedBy=b.target\n"}]}}`

	// nativeSpec needs no reboot. Its package brings a user's file, a file to remove and a unit.
	nativeSpec = `variant: lockstep
version: 1.0.0
name: new
pools: [new]
packages: [app]
on_change: [{run: [sync]}]
kernel_arguments: {should_exist: [hugepages=32]}
passwd: {users: [{name: app, uid: 1500}]}
systemd: {units: [{name: app.service, enabled: true, contents: "[Install]\nWantedBy=a.target\n"}]}
storage:
  files: [%s
    {path: /etc/changed, contents: {inline: old}}, {path: /etc/gone/file, contents: {inline: old}},
    {path: /etc/containers/policy.json, contents: {inline: old}},
    {path: /etc/app.conf, contents: {inline: ours}, user: {name: app}, check: [app]}, {path: /etc/app.default, absent: true}]
`
	mirror = "app 1 file=/etc/app.conf file=/etc/app.default file=/etc/changed\n"

	digest = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
	// A check that comes with the config did not fail beforehand, however slow the machine is.
	failingCheck = `{path: /etc/lockstep/hooks/health.d/no, mode: 0755, contents: {source: "data:,%23!/bin/sh%0Aexit%201"}},`
)

// interruption is what stops along with the daemon.
type interruption int

const (
	daemonOnly interruption = iota
	powerCut
	softReboot
)

// TestStoppingAnywhereEndsWhollyOnOneConfig stops the daemon just before and just after each write of its journal, and in
// each write to the machine. It goes on to the next point until a run has none left.
func TestStoppingAnywhereEndsWhollyOnOneConfig(t *testing.T) {
	const before = "Fetched Granted Drained Staged Rebooting "
	for _, c := range []struct {
		name, spec, events string
		stop               interruption
		has                map[string]string
	}{
		{name: "update", spec: fmt.Sprintf(newSpec, ""), events: before + "Verified Done", has: map[string]string{
			"/etc/changed": "0600 1000 new", "/etc/gone": "0644 0 a file now", "/etc/by-hand": "0644 0 new", "/etc/link": "0000 0 changed",
			"/etc/systemd/system/a.target.wants": "", "/etc/systemd/system/b.target.wants/app.service": "0000 0 /etc/systemd/system/app.service",
			"/proc/cmdline": "0644 0 root=LABEL=root rw hugepages=4\n", "/home/core/.ssh/authorized_keys.d/ignition": "0600 1000 key\n",
			"/run/os-image": "0644 0 registry.example/os@sha256:" + digest + "\n", "/drained": "",
		}},
		{name: "update with power cuts", spec: fmt.Sprintf(newSpec, ""), events: before + "Verified Done", stop: powerCut},
		{name: "update with soft reboots", spec: fmt.Sprintf(newSpec, ""), events: before + "Verified Done", stop: softReboot},
		{name: "rollback with soft reboots", spec: fmt.Sprintf(newSpec, failingCheck), events: before + "Failed RolledBack", stop: softReboot},
		{name: "rollback", spec: fmt.Sprintf(newSpec, failingCheck), events: before + "Failed RolledBack"},
		{name: "rollback with power cuts", spec: fmt.Sprintf(newSpec, failingCheck), events: before + "Failed RolledBack", stop: powerCut},
		{
			name: "packages with power cuts", spec: fmt.Sprintf(nativeSpec, ""), events: "Fetched Granted Staged Verified Done", stop: powerCut,
			has: map[string]string{"/etc/app.conf": "0644 1500 ours", "/etc/app.default": "", "/etc/changed": "0644 0 old", packages: "app 1"},
		},
		{name: "rollback of packages with power cuts", spec: fmt.Sprintf(nativeSpec, failingCheck), events: "Fetched Granted Staged Failed RolledBack", stop: powerCut},
		{
			name: "update with no reboot", spec: strings.Replace(oldSpec, `json, contents: {source: "data:,old"`, `json, contents: {source: "data:,new"`, 1),
			events: "Fetched Granted Staged Verified Done", has: map[string]string{"/etc/containers/policy.json": "0644 0 new"},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			if c.name != "update with no reboot" {
				long.Test(t)
			}
			t.Parallel()
			f := startFleet(t)
			if !strings.HasPrefix(c.spec, "variant:") {
				c.spec = document("MachineConfig", "new", "new", c.spec)
			}
			f.apply(t, document("MachineConfig", "old", "worker", oldSpec), c.spec)
			old, want, _ := f.move(t, "undisturbed", 0, daemonOnly, c.events)
			if strings.HasSuffix(c.events, "RolledBack") {
				compare(t, "after a rollback", want, old)
			}
			for path, state := range c.has {
				if want[path] != state {
					t.Errorf("%s is %q, want %q", path, want[path], state)
				}
			}
			// A run mostly waits, so several go at once.
			var next, stops atomic.Int64
			var running sync.WaitGroup
			for range 4 {
				running.Go(func() {
					for stopped := true; stopped && !t.Failed(); {
						point := int(next.Add(1))
						t.Run(fmt.Sprint(point), func(t *testing.T) {
							var got map[string]string
							_, got, stopped = f.move(t, fmt.Sprint("stopped-", point), point, c.stop, c.events)
							if compare(t, "at the end", got, want); stopped {
								stops.Add(1)
							}
						})
					}
				})
			}
			running.Wait()
			t.Logf("stopped at %d points", stops.Load())
			if stops.Load() < 20 {
				t.Errorf("only %d points to stop at", stops.Load())
			}
		})
	}
}

func compare(t *testing.T, when string, got, want map[string]string) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s, the machine differs (-want +got):\n%s", when, diff)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type fleet struct {
	*client.Client
	address, token string
	config         client.Config
}

func startFleet(t *testing.T) *fleet {
	dir, ready, ended := t.TempDir(), make(chan server.Addresses, 1), make(chan error, 1)
	go func() {
		ended <- server.Run(t.Context(), server.Config{DataDir: dir, Listen: "127.0.0.1:0", Ready: func(a server.Addresses) { ready <- a }})
	}()
	f := &fleet{}
	select {
	case a := <-ready:
		f.address = a.GRPC
	case err := <-ended:
		t.Fatal(err)
	}
	t.Cleanup(func() { must(t, <-ended) })
	cfg, err := client.LoadConfig(filepath.Join(dir, "admin.yaml"))
	must(t, err)
	f.config = cfg
	f.Client, err = client.Connect(cfg)
	must(t, err)
	t.Cleanup(func() { _ = f.Close() })
	token, err := f.Admin().CreateToken(t.Context(), &pb.CreateTokenRequest{})
	must(t, err)
	f.token = token.GetSecret()
	return f
}

func document(kind, name, role, spec string) string {
	return fmt.Sprintf("apiVersion: machineconfiguration.openshift.io/v1\nkind: %s\n"+
		"metadata: {name: %s, labels: {machineconfiguration.openshift.io/role: %s}}\nspec: {%s}\n", kind, name, role, spec)
}

func (f *fleet) apply(t *testing.T, documents ...string) {
	t.Helper()
	_, err := f.Apply(t.Context(), &pb.ApplyRequest{Manifests: []*pb.Manifest{{Text: strings.Join(documents, "---\n")}}})
	must(t, err)
}

// withHooks puts a file of the machine's own in a root, and hooks that mark it as drained.
func withHooks(t *testing.T, root string) string {
	for path, text := range map[string]string{
		"var/lib/sandbox/mirror":            mirror,
		"etc/by-hand":                       "by hand",
		"etc/lockstep/hooks/drain.d/mark":   "#!/bin/sh\n: > \"$LOCKSTEP_ROOT/drained\"",
		"etc/lockstep/hooks/undrain.d/mark": "#!/bin/sh\nrm -f \"$LOCKSTEP_ROOT/drained\"",
	} {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(root, path)), 0o755))
		must(t, os.WriteFile(filepath.Join(root, path), []byte(text), 0o750))
	}
	return root
}

// attempt waits until a node's attempt in a pool has ended, and returns its phases and all that it said.
func (f *fleet) attempt(ctx context.Context, t *testing.T, name, pool string) (phases, said string) {
	for resp, err := range f.WatchEvents(ctx, &pb.WatchEventsRequest{Node: name, Pool: pool}) {
		if err != nil {
			nodes, _ := f.Nodes(t.Context(), &pb.ListNodesRequest{Name: name})
			t.Fatalf("%s: %v after %s: %v", name, err, phases, nodes)
		}
		for _, e := range resp.GetEvents() {
			if phases, said = strings.TrimSpace(phases+" "+phase.Name(e.GetPhase())), said+e.GetMessage()+"\n"; phase.Ends(e.GetPhase()) {
				return phases, said
			}
		}
	}
	return phases, said
}

// ownPool moves a node to a pool of its own, which has the new config. If that is to fail, its checks get no time.
func (f *fleet) ownPool(t *testing.T, name string, fails bool) {
	f.apply(t, document("MachineConfigPool", name, name, "rollout: {healthTimeout: "+map[bool]string{true: "20ms", false: "2m"}[fails]+"}, "+
		"machineConfigSelector: {matchLabels: {machineconfiguration.openshift.io/role: new}}, nodeSelector: {matchLabels: {pool: "+name+"}}"))
	_, err := f.Admin().LabelNode(t.Context(), &pb.LabelNodeRequest{Name: name, Set: map[string]string{"pool": name}, Force: true})
	must(t, err)
}

// move brings a new node to the old config, and then to the new one, stopping its daemon once at the given point. It returns
// the machine before and after, and whether there was such a point.
func (f *fleet) move(t *testing.T, name string, point int, stop interruption, wantEvents string) (before, after map[string]string, stopped bool) {
	root := withHooks(t, t.TempDir())
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	fuse := &fuse{}
	running.Go(func() {
		cfg := Config{Servers: []string{f.address}, Token: f.token, Name: name, Root: root, Sandbox: true}
		err := fuse.run(ctx, cfg)
		if machine, _ := sandbox.Open(root); stop == powerCut && ctx.Err() == nil {
			_ = machine.Boot.Reboot(ctx) // It returns host.ErrRebooted.
		}
		if id := root + "/proc/sys/kernel/random/boot_id"; stop == softReboot && ctx.Err() == nil {
			err = errors.Join(err, os.WriteFile(id, []byte(host.BootID(text(id), 1)), 0o644))
		}
		if err := errors.Join(err, Run(ctx, cfg)); err != nil {
			t.Error(err)
		}
	})
	f.attempt(ctx, t, name, "worker")
	before = snapshot(t, root)

	fuse.left.Store(int64(point))
	f.ownPool(t, name, strings.Contains(wantEvents, "Failed"))
	if got, _ := f.attempt(ctx, t, name, name); got != wantEvents {
		t.Errorf("%s: events are %q, want %q", name, got, wantEvents)
	}
	cancel() // The last points come after the attempt is on record, so the daemon may be starting again just now.
	running.Wait()
	return before, snapshot(t, root), fuse.blown.Load()
}

// fuse stops a daemon dead: once it has blown, nothing more reaches the journal or the machine's files.
type fuse struct {
	host.Owners
	left  atomic.Int64
	blown atomic.Bool
	stop  context.CancelFunc
}

func (f *fuse) pass() error {
	if f.left.Add(-1) == 0 {
		f.stop()
		f.blown.Store(true)
	}
	if f.blown.Load() {
		return errors.New("stopped")
	}
	return nil
}

// Assign is called in the middle of every write to the machine, the sandbox's own included.
func (f *fuse) Assign(path string, owner host.Owner) (host.Owner, error) {
	if err := f.pass(); err != nil {
		return owner, err
	}
	return f.Owners.Assign(path, owner)
}

func (f *fuse) run(ctx context.Context, cfg Config) error {
	ctx, f.stop = context.WithCancel(ctx)
	defer f.stop()
	return (&daemon{
		Config: cfg, followKeys: (*revoked.Filter).Follow,
		openHost: func(_ context.Context, root string) (host.Host, error) {
			machine, err := sandbox.Open(root)
			if err == nil {
				f.Owners, machine.Files.Owners = machine.Files.Owners, f
			}
			return machine, err
		},
		openJournal: func(dir string) (*journal.Journal, error) {
			j, err := journal.Open(dir)
			if err != nil {
				return nil, err
			}
			save := j.Save
			j.Save = func(data []byte) error {
				if err := f.pass(); err != nil {
					return err
				}
				return errors.Join(save(data), f.pass())
			}
			return j, nil
		},
	}).run(ctx)
}

// packages is the key of the installed ones in a snapshot.
const packages = "packages"

// snapshot describes every path of a machine at rest as "mode uid contents", except what differs from run to run.
func snapshot(t *testing.T, root string) map[string]string {
	machine, err := sandbox.Open(root)
	must(t, err)
	paths := map[string]string{}
	must(t, filepath.WalkDir(root, func(full string, _ fs.DirEntry, err error) error {
		path := strings.TrimPrefix(full, root)
		switch {
		case err != nil || path == "":
			return err
		case path == "/home/app": // A home stays on purpose.
			return fs.SkipDir
		case path == "/var", path == "/proc/sys", strings.HasSuffix(path, ".wants") && empty(full),
			path == "/home/core/.ssh" && empty(filepath.Join(full, "authorized_keys.d")):
			return fs.SkipDir
		}
		info, err := machine.Files.Stat(path)
		var data []byte
		if info.Kind == host.File {
			data, err = os.ReadFile(full)
		}
		paths[path] = fmt.Sprintf("%04o %d %s%s", info.Mode, info.UID, data, info.Target)
		return err
	}))
	installed, err := machine.Packages.Installed(t.Context())
	must(t, err)
	for _, p := range installed {
		paths[packages] += p.Name + " " + p.Version
	}
	return paths
}

func empty(dir string) bool {
	entries, _ := os.ReadDir(dir) // One that is not there is empty.
	return len(entries) == 0
}
