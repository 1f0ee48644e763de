package rig

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/lockstep-fleet/lockstep/internal/phase"
)

// Machine is one daemon and its sandbox.
type Machine struct {
	*Process
	*Node
	Root string
}

// Machine prepares a node. Each of its hooks but health logs that it ran, and then waits while its gate is shut.
func (f *Fleet) Machine(name string, flags ...string) *Machine {
	m := &Machine{Node: f.Node(name), Root: f.Path(name)}
	for _, kind := range []string{"drain", "pre-reboot", "undrain"} {
		m.Hook(kind, "10-log", fmt.Sprintf("echo \"$LOCKSTEP_NODE %s\" >> %s\nwhile [ -e %s ]; do sleep 0.02; done", kind, f.Path("hooks.log"), m.Gate(kind)))
	}
	m.Process = NewProcess(f.t, f.Path(name+".log"), "lockstep-node", append([]string{
		"run", "--server", f.Address, "--token", f.Token, "--name", name, "--root", m.Root, "--sandbox", "--hooks-dir", m.Root + ".hooks",
	}, flags...)...)
	return m
}

// Join starts nodes n1, n2, …, and waits until each is done on its target.
func (f *Fleet) Join(count int, flags ...string) []*Machine {
	f.t.Helper()
	var machines []*Machine
	for i := range count {
		m := f.Machine(fmt.Sprint("n", i+1), flags...)
		m.Start()
		m.Await(phase.Done)
		machines = append(machines, m)
	}
	return machines
}

// Hook installs a shell script as a hook. It is moved into place, since the daemon may be running the one that it replaces.
func (m *Machine) Hook(kind, name, script string) {
	t, dir, draft := m.Fleet.t, filepath.Join(m.Root+".hooks", kind+".d"), m.Root+".new-hook"
	Write(t, draft, "#!/bin/sh\n"+script+"\n", 0o755)
	Must(t, os.MkdirAll(dir, 0o755))
	Must(t, os.Rename(draft, filepath.Join(dir, name)))
}

// Gate returns the file that keeps hooks of a kind waiting.
func (m *Machine) Gate(kind string) string { return m.Root + ".gate-" + kind }

// Shut makes hooks of a kind wait.
func (m *Machine) Shut(kind string) { Write(m.t, m.Gate(kind), "", 0o600) }

// Open lets hooks of a kind finish.
func (m *Machine) Open(kind string) { Must(m.t, os.Remove(m.Gate(kind))) }

// AwaitHook waits until one of the node's hooks has started.
func (m *Machine) AwaitHook(kind string) {
	m.t.Helper()
	Eventually(m.t, m.Name+" runs its "+kind+" hook", func() bool { return slices.Contains(m.Fleet.HookLog(), m.Name+" "+kind) })
}

// Read returns a file in the sandbox, or Absent.
func (m *Machine) Read(path string) string { return Read(filepath.Join(m.Root, path)) }

// BootID changes with each reboot.
func (m *Machine) BootID() string { return m.Read("/proc/sys/kernel/random/boot_id") }
