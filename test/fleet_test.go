package test

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// fleet is one real server, and the daemons that joined it.
type fleet struct {
	t                     *testing.T
	dir, address, metrics string
	server                *process
	api                   *client.Client
	token                 string
}

func newFleet(t *testing.T, serverFlags ...string) *fleet {
	t.Helper()
	f := &fleet{t: t, dir: t.TempDir(), address: freeAddress(t), metrics: freeAddress(t)}
	f.server = newProcess(t, f.path("server.log"), "lockstep",
		append([]string{"server", "--data-dir", f.path("data"), "--listen", f.address, "--metrics-listen", f.metrics}, serverFlags...)...)
	f.server.start()
	eventually(t, "the server writes admin.yaml", func() bool { return read(f.path("data/admin.yaml")) != absent })
	cfg, err := client.LoadConfig(f.path("data/admin.yaml"))
	must(t, err)
	f.api, err = client.Connect(cfg)
	must(t, err)
	t.Cleanup(func() { _ = f.api.Close() })
	f.token = strings.TrimSpace(f.ok("token", "create"))
	return f
}

func (f *fleet) path(name string) string { return filepath.Join(f.dir, name) }

// restart starts a server that is down, and waits until it answers.
func (f *fleet) restart() {
	f.t.Helper()
	f.server.start()
	eventually(f.t, "the server answers", func() bool {
		_, err := f.api.Pools(f.t.Context(), nil)
		return err == nil
	})
}

func (f *fleet) run(args ...string) result {
	f.t.Helper()
	return execute(f.t, command(f.t, "lockstep", append(args, "--config", f.path("data/admin.yaml"))...))
}

func (f *fleet) ok(args ...string) string {
	f.t.Helper()
	r := f.run(args...)
	if r.code != 0 {
		f.t.Fatalf("lockstep %s: exit %d\n%s%s", strings.Join(args, " "), r.code, r.stdout, r.stderr)
	}
	return r.stdout
}

// file saves documents as one file, and returns its path.
func (f *fleet) file(documents ...string) string {
	path := f.path("input.yaml")
	write(f.t, path, strings.Join(documents, "---\n"), 0o600)
	return path
}

func (f *fleet) apply(documents ...string) {
	f.t.Helper()
	f.ok("apply", "-f", f.file(documents...))
}

// roll applies documents, and waits until they are rolled out.
func (f *fleet) roll(documents ...string) {
	f.t.Helper()
	f.ok("apply", "-f", f.file(documents...), "--wait")
}

func (f *fleet) settle() {
	f.t.Helper()
	f.ok("rollout", "status", "worker", "--wait")
}

func (f *fleet) pool(name string) *pb.Pool {
	f.t.Helper()
	pools, err := f.api.Pools(f.t.Context(), &pb.ListPoolsRequest{Name: name})
	must(f.t, err)
	return pools[0]
}

// conditions returns those of the worker pool's conditions that hold, as "Type:Reason".
func (f *fleet) conditions() string {
	var holding []string
	for _, c := range f.pool("worker").GetConditions() {
		if c.GetStatus() {
			holding = append(holding, c.GetType()+":"+c.GetReason())
		}
	}
	return strings.Join(holding, " ")
}

// series returns the lines of /metrics for one metric.
func (f *fleet) series(metric string) []string {
	f.t.Helper()
	resp, err := http.Get("http://" + f.metrics + "/metrics")
	must(f.t, err)
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	must(f.t, err)
	return slices.DeleteFunc(strings.Split(string(body), "\n"), func(line string) bool {
		return !strings.HasPrefix(line, metric+"{") && !strings.HasPrefix(line, metric+" ")
	})
}

// hookLog is what all nodes' hooks logged, in order, as "node hook".
func (f *fleet) hookLog() []string {
	if log := read(f.path("hooks.log")); log != absent {
		return strings.Split(strings.TrimSpace(log), "\n")
	}
	return nil
}

// machine is one daemon and its sandbox.
type machine struct {
	*process
	fleet      *fleet
	name, root string
}

// machine prepares a node. Each of its hooks but health logs that it ran, and then waits while its gate is shut.
func (f *fleet) machine(name string, flags ...string) *machine {
	m := &machine{fleet: f, name: name, root: f.path(name)}
	for _, kind := range []string{"drain", "pre-reboot", "undrain"} {
		m.hook(kind, "10-log", fmt.Sprintf("echo \"$LOCKSTEP_NODE %s\" >> %s\nwhile [ -e %s ]; do sleep 0.02; done", kind, f.path("hooks.log"), m.gate(kind)))
	}
	m.process = newProcess(f.t, f.path(name+".log"), "lockstep-node", append([]string{
		"run", "--server", f.address, "--token", f.token, "--name", name, "--root", m.root, "--sandbox", "--hooks-dir", m.root + ".hooks",
	}, flags...)...)
	return m
}

// join starts nodes n1, n2, …, and waits until each is done on its target.
func (f *fleet) join(count int, flags ...string) []*machine {
	f.t.Helper()
	var machines []*machine
	for i := range count {
		m := f.machine(fmt.Sprint("n", i+1), flags...)
		m.start()
		m.await(phase.Done)
		machines = append(machines, m)
	}
	return machines
}

func (m *machine) hook(kind, name, script string) {
	write(m.fleet.t, filepath.Join(m.root+".hooks", kind+".d", name), "#!/bin/sh\n"+script+"\n", 0o755)
}

func (m *machine) gate(kind string) string { return m.root + ".gate-" + kind }
func (m *machine) shut(kind string)        { write(m.t, m.gate(kind), "", 0o600) }
func (m *machine) open(kind string)        { must(m.t, os.Remove(m.gate(kind))) }

// awaitHook waits until one of the node's hooks has started.
func (m *machine) awaitHook(kind string) {
	m.t.Helper()
	eventually(m.t, m.name+" runs its "+kind+" hook", func() bool { return slices.Contains(m.fleet.hookLog(), m.name+" "+kind) })
}

func (m *machine) read(path string) string { return read(filepath.Join(m.root, path)) }
func (m *machine) bootID() string          { return m.read("/proc/sys/kernel/random/boot_id") }

// status returns nil if the server does not know the node, or does not answer.
func (m *machine) status() *pb.Node {
	if nodes, err := m.fleet.api.Nodes(m.t.Context(), &pb.ListNodesRequest{Name: m.name}); err == nil {
		return nodes[0]
	}
	return nil
}

func (m *machine) await(p pb.Phase) {
	m.t.Helper()
	eventually(m.t, m.name+" is in phase "+phase.Name(p), func() bool { return m.status().GetPhase() == p })
}

// phases returns the node's events for one rendered config.
func (m *machine) phases(config string) string {
	m.t.Helper()
	events, err := m.fleet.api.Events(m.t.Context(), &pb.ListEventsRequest{Node: m.name})
	must(m.t, err)
	var names []string
	for _, e := range events {
		if e.GetConfig() == config {
			names = append(names, phase.Name(e.GetPhase()))
		}
	}
	return strings.Join(names, " ")
}

const wholeUpdate = "Fetched Granted Drained Staged Rebooting Verified Done"

// config returns a MachineConfig for workers. The spec is YAML flow items.
func config(name string, spec ...string) string { return roleConfig("worker", name, spec...) }

func roleConfig(role, name string, spec ...string) string {
	return fmt.Sprintf("apiVersion: machineconfiguration.openshift.io/v1\nkind: MachineConfig\n"+
		"metadata:\n  name: %s\n  labels: {machineconfiguration.openshift.io/role: %s}\nspec: {%s}\n", name, role, strings.Join(spec, ", "))
}

func ignition(sections string) string {
	return "config: {ignition: {version: 3.4.0}, " + sections + "}"
}

// files returns the spec item for paths and their contents, in turn.
func files(pathsAndContents ...string) string {
	var entries []string
	for pair := range slices.Chunk(pathsAndContents, 2) {
		entries = append(entries, fmt.Sprintf("{path: %q, contents: {source: %q}}", pair[0], "data:,"+url.PathEscape(pair[1])))
	}
	return ignition("storage: {files: [" + strings.Join(entries, ", ") + "]}")
}

// pool returns a MachineConfigPool that selects its own role's configs and the workers'.
func pool(name string, spec ...string) string {
	return fmt.Sprintf(`apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfigPool
metadata: {name: %[1]s}
spec:
  machineConfigSelector: {matchExpressions: [{key: machineconfiguration.openshift.io/role, operator: In, values: [worker, %[1]s]}]}
  nodeSelector: {matchLabels: {node-role.kubernetes.io/%[1]s: ""}}
  %[2]s
`, name, strings.Join(spec, "\n  "))
}
