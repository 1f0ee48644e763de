//go:build realhost

package realhost

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// machine is a container or a VM, whose daemon runs the real host code.
type machine struct {
	*rig.Node
	t testing.TB
	// shell returns a command that runs a script on the machine, as root.
	shell func(script string) *exec.Cmd
}

func image(t testing.TB, path string) string {
	t.Helper()
	if os.Getenv("LOCKSTEP_IMAGES") == "" {
		t.Fatal("run these tests with test/realhost/run")
	}
	return filepath.Join(os.Getenv("LOCKSTEP_IMAGES"), path)
}

func run(t testing.TB, name string, args ...string) string {
	t.Helper()
	out, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", name, strings.Join(args, " "), err, out)
	}
	return strings.TrimSpace(string(out))
}

func (m *machine) feed(stdin io.Reader, script string) (string, error) {
	var stderr bytes.Buffer
	cmd := m.shell(script)
	cmd.Stdin, cmd.Stderr = stdin, &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("on %s, %s: %w\n%s%s", m.Name, script, err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

func (m *machine) try(script string) (string, error) { return m.feed(nil, script) }

func (m *machine) sh(script string) string {
	m.t.Helper()
	var out string
	var err error
	rig.Eventually(m.t, m.Name+" lets the test in", func() bool { // A daemon can be back before sshd is.
		out, err = m.try(script)
		return err == nil || !strings.Contains(err.Error(), "kex_exchange_identification") && !strings.Contains(err.Error(), "banner exchange")
	})
	rig.Must(m.t, err)
	return out
}

// expect checks what a script prints, whatever its exit status.
func (m *machine) expect(script, want string) {
	m.t.Helper()
	rig.Equal(m.t, "on "+m.Name+", "+script, m.sh(script+"\ntrue"), want)
}

func (m *machine) put(path, text string) {
	m.t.Helper()
	_, err := m.feed(strings.NewReader(text), fmt.Sprintf("install -D -m 755 /dev/stdin %[1]s && sync %[1]s", path))
	rig.Must(m.t, err)
}

func (m *machine) bootID() string { return m.sh("cat /proc/sys/kernel/random/boot_id") }

// awaitBoot waits until a boot other than the given one has finished.
func (m *machine) awaitBoot(before string) {
	m.t.Helper()
	rig.Eventually(m.t, m.Name+" has booted", func() bool {
		out, _ := m.try("cat /proc/sys/kernel/random/boot_id; systemctl is-system-running")
		id, state, _ := strings.Cut(out, "\n")
		return id != before && (state == "running" || state == "degraded")
	})
}

func (m *machine) reboot() {
	m.t.Helper()
	before := m.bootID()
	_, _ = m.try("systemctl reboot") // The reboot may take the shell with it.
	m.awaitBoot(before)
}

// install does what the docs tell a user to, and waits until the node is done on its target.
func (m *machine) install(server string) {
	m.t.Helper()
	m.put("/tmp/lockstep-node", rig.Read(rig.StaticBinary(m.t, "lockstep-node")))
	rig.Contains(m.t, m.sh(fmt.Sprintf("/tmp/lockstep-node install --server %s --token %s --name %s", server, m.Fleet.Token, m.Name)), "has joined")
	m.Await(phase.Done)
}

func (m *machine) logIfFailed() {
	if m.t.Failed() {
		out, _ := m.try("journalctl --no-pager -n 25 -o cat -t lockstep-node -t ostree; systemctl status --failed; systemctl list-jobs; " +
			"grep -a denied /var/log/audit/audit.log | tail")
		m.t.Logf("on %s:\n%s", m.Name, out)
	}
}

// rollsBack applies documents, waits until the node has undone them so many times, and returns why it first failed.
func (m *machine) rollsBack(times int, documents ...string) string {
	m.t.Helper()
	m.Fleet.Apply(documents...)
	target := m.Fleet.Pool("worker").GetTarget()
	rig.Eventually(m.t, m.Name+" has rolled back", func() bool {
		phases := m.Phases(target)
		if strings.Contains(phases, "Done") {
			m.t.Fatalf("%s kept the config: %s", m.Name, phases)
		}
		return strings.Count(phases, "RolledBack") >= times
	})
	events, err := m.Fleet.API.Events(m.t.Context(), &pb.ListEventsRequest{Node: m.Name})
	rig.Must(m.t, err)
	for _, e := range events {
		if e.GetConfig() == target && e.GetPhase() == phase.Failed {
			m.t.Logf("%s: %s: %s", m.Name, m.Phases(target), e.GetMessage())
			return e.GetMessage()
		}
	}
	return ""
}

func drop(f *rig.Fleet, config string) {
	f.OK("delete", "config", config)
	f.Settle()
}

// unit returns an entry of systemd.units.
func unit(name, contents string, more ...string) string {
	return fmt.Sprintf("{name: %q, contents: %q, %s}", name, contents, strings.Join(more, ", "))
}

func units(entries ...string) string {
	return "systemd: {units: [" + strings.Join(entries, ", ") + "]}"
}

// service returns a unit's text from lines of its [Service] section.
func service(lines ...string) string {
	return "[Service]\n" + strings.Join(lines, "\n") + "\n[Install]\nWantedBy=multi-user.target\n"
}

func policy(rules string) string {
	return "apiVersion: operator.openshift.io/v1\nkind: MachineConfiguration\nmetadata: {name: cluster}\nspec: {nodeDisruptionPolicy: {" + rules + "}}\n"
}

func restart(unit string) string {
	return "actions: [{type: Restart, restart: {serviceName: " + unit + "}}]"
}
