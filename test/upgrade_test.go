//go:build external

package test

import (
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// lastRelease is the commit of the release before this one.
const lastRelease = "245f691"

var buildRelease sync.Once

// releasedDaemon builds that release's daemon from the repository's history, and returns its name among the binaries.
func releasedDaemon(t *testing.T) string {
	const name = "lockstep-node-released"
	buildRelease.Do(func() {
		build := exec.Command("sh", "-ec", `git -C .. archive $0 | tar -xC "$1"; go -C "$1" build -trimpath -o "$2" ./cmd/lockstep-node`,
			lastRelease, t.TempDir(), filepath.Join(rig.BinDir(t), name))
		if out, err := build.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
	})
	return name
}

func joinReleased(t *testing.T, f *rig.Fleet, name string) *rig.Machine {
	m := f.Machine(name)
	m.Binary = releasedDaemon(t)
	rig.Write(t, filepath.Join(m.Root, "etc/version"), "original", 0o640)
	m.Start()
	m.Await(phase.Done)
	return m
}

func TestTheReleasedDaemonIsACanaryThatCanHoldOrPassItsStep(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	canary, other := joinReleased(t, f, "a-canary"), f.Join(1)[0]
	ill := f.Path("ill")
	canary.Hook("health", "app", "[ ! -e "+ill+" ]")
	const steps = "rollout: {steps: [{nodes: 1, soak: 5s}]}"
	f.Apply(rig.Pool("worker", "paused: true", steps), versioned("1"))
	canary.Await(phase.Fetched)
	other.Await(phase.Fetched)
	f.Apply(rig.Pool("worker", steps))
	canary.Await(phase.Done)
	rig.Write(t, ill, "", 0o600)
	awaitStatus(t, f, "health.d/app")
	rig.Steadily(t, "the other node waits", func() bool { return other.Status().GetPhase() == phase.Fetched })
	canary.Hook("health", "app", "true")
	f.Settle()
}

func TestTheReleasedDaemonIsBlockedByATemplateUntilItIsUpgraded(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	m := joinReleased(t, f, "n1")
	const config = `{variant: lockstep, version: 1.0.0, name: a, pools: [worker],
  storage: {files: [{path: /etc/version, template: true, contents: {inline: "{{ .Node.Name }}"}}]}}`
	rig.Contains(t, f.OK("plan", "-f", f.File(config)), "1 node would be blocked.", "upgrade lockstep-node")
	f.Apply(config)
	m.AwaitMessage("upgrade it")
	f.Run("node", "logs", "n1").Refused(t, "upgrade lockstep-node first")
	rig.Equal(t, "the file", m.Read("/etc/version"), "original")
	m.Kill()
	m.Binary = "lockstep-node"
	m.Start()
	f.Settle()
	rig.Equal(t, "the file", m.Read("/etc/version"), "n1")
}

func TestANodeThatIsUpgradedInMidUpdateCarriesOnOrRollsBack(t *testing.T) {
	t.Parallel()
	config := func(v string) string {
		return rig.Config("a", "kernelArguments: [v="+v+"]", rig.Ignition(`storage: {files: [{path: /etc/version, contents: {source: "data:,`+v+`"}}]}, `+
			`systemd: {units: [{name: a.service, enabled: true, contents: "[Install]\nWantedBy=`+v+`.target\n"}]}, passwd: {users: [{name: `+v+`}]}`))
	}
	for _, c := range []struct{ name, hook, version string }{
		{"draining", "drain", "two"}, {"staged", "pre-reboot", "two"}, {"undraining", "undrain", "two"},
		{"checking", "health", "two"}, {"failing", "health", "one"}, {"rolled back", "undrain", "one"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			f := rig.NewFleet(t)
			m := joinReleased(t, f, "n1")
			f.Roll(config("one"))
			onTwo := `grep -q two "$LOCKSTEP_ROOT/etc/version" || exit 0; `
			m.Hook("health", "wait", onTwo+"while [ -e "+m.Gate("health")+" ]; do touch "+f.Path("checking")+"; sleep 0.02; done")
			end := phase.Done
			if c.version == "one" {
				end = phase.RolledBack
				m.Hook("health", "z", onTwo+"exit 1")
				f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 10s}"))
			}
			earlier := len(f.HookLog())
			m.Shut(c.hook)
			f.Apply(config("two"))
			rig.Eventually(t, "the hook runs", func() bool {
				log := f.HookLog()
				return len(log) > earlier && log[len(log)-1] == "n1 "+c.hook || rig.Read(f.Path("checking")) != rig.Absent
			})
			m.Kill()
			m.Binary = "lockstep-node"
			m.Open(c.hook)
			m.Start()
			m.Await(end)
			rig.Equal(t, "the file", m.Read("/etc/version"), c.version)
			rig.Contains(t, m.Read("/proc/cmdline")+m.Read("/etc/passwd"), "v="+c.version, c.version+":x:")
			links := func() []string {
				found, err := filepath.Glob(filepath.Join(m.Root, "etc/systemd/system/*.wants/a.service"))
				rig.Must(t, err)
				return found
			}
			rig.Equal(t, "the unit's links", links(), []string{filepath.Join(m.Root, "etc/systemd/system", c.version+".target.wants/a.service")})
			m.AwaitDrift()

			f.OK("delete", "config", "a")
			f.Settle()
			rig.Equal(t, "the machine's own file", m.Read("/etc/version"), "original")
			rig.Equal(t, "the unit's links", links(), nil)
		})
	}
}

func TestTheReleasedDaemonIsNotDoneWithAKeyUntilItIsUpgraded(t *testing.T) {
	t.Parallel()
	f, ann, bob, own := rig.NewFleet(t), newPublicKey(t, "ann"), newPublicKey(t, "bob"), newPublicKey(t, "own")
	m := joinReleased(t, f, "n1")
	rig.Write(t, m.Root+rootKeys, bob.byHand()+own.line, 0o600)
	f.Roll(coreKeys("", ann, own), rig.Config("file", rig.Files(rootKeys, bob.line)))
	f.Run("key", "revoke", ann.fingerprint, "--wait", "--timeout", "1s").Refused(t, "n1 (its daemon cannot revoke keys")
	m.Kill()
	m.Binary = "lockstep-node"
	m.Start()
	f.OK("key", "revoke", ann.fingerprint, "--wait")
	rig.Equal(t, "the config's keys", m.Read(lockstepKeys), own.line)

	t.Log("the original that the released daemon kept loses a key that is dropped later")
	f.Roll(rig.Config("file", rig.Files(rootKeys, "# none\n")))
	f.OK("delete", "config", "file", "--wait")
	rig.Equal(t, "the file that is given back", m.Read(rootKeys), own.line)
}

func TestTheReleasedDaemonHoldsUpAChangeOfCAUntilItIsUpgraded(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	m := joinReleased(t, f, "n1")
	f.OK("token", "revoke", f.Token)
	current := rotate(t, f)
	f.Roll(versioned("1"))
	awaitLeft(t, f, "n1 UNSUPPORTED")
	f.Run("ca", "finish").Refused(t, "node n1")
	m.Kill()
	m.Binary = "lockstep-node"
	m.Start()
	awaitLeft(t, f)
	f.OK("ca", "finish")
	awaitTrust(t, m, current)
}
