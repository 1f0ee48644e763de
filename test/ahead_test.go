package test

import (
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// loseAndRestore restores the last backup, and waits until the machines have shown that they are ahead of it.
func loseAndRestore(t *testing.T, f *rig.Fleet, ahead ...*rig.Machine) {
	t.Helper()
	loseDisk(t, f)
	restore(t, f)
	for _, m := range ahead {
		m.AwaitMessage("runs a newer config")
	}
}

func TestANodeGoesOnFromALostConfigOnlyOnceThatIsBack(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	machines := f.Join(2)
	f.Roll(versioned("1"))
	backUp(t, f)
	f.Roll(versioned("2"))
	f.OK("node", "hold", "n2")
	added := rig.Config("added", rig.Files("/etc/added", "x"))
	f.Roll(added)
	loseAndRestore(t, f, machines...)

	t.Log("every config of the backup is given, and the result is what one node runs")
	f.Apply(versioned("2"))
	rig.Contains(t, f.Run("rollout", "resume", "worker").Stderr, "older than the config on n1;")
	rig.Steadily(t, "n1 keeps the file", func() bool { return machines[0].Read("/etc/added") == "x" })

	t.Log("once the rest is back, changes go out")
	f.Apply(added)
	f.Roll(versioned("3"))
	rig.Equal(t, "the versions", versions(machines), []string{"3", "3"})
}

func TestOneRestoreLeavesNoTraceThatMisleadsTheNext(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	machines := f.Join(1)
	f.Roll(versioned("1"))
	backUp(t, f)
	f.Roll(versioned("2"))
	loseAndRestore(t, f, machines...)
	f.Apply(versioned("2"))
	f.OK("rollout", "resume", "worker")
	backUp(t, f)
	f.OK("rollout", "undo", "--wait")

	loseAndRestore(t, f, machines...)
	rig.Contains(t, f.Run("rollout", "resume", "worker").Stderr, "older than the config on n1;")
	rig.Equal(t, "the version", versions(machines), []string{"1"})
}

func TestGoingBackIsSaidOnlyOfTheNodesThatThePoolReports(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	machines := f.Join(2)
	f.Roll(versioned("1"), rig.Pool("infra"))
	f.OK("node", "label", "n2", "node-role.kubernetes.io/infra=")
	f.OK("rollout", "status", "infra", "--wait")
	backUp(t, f)
	f.Roll(versioned("2"))
	f.OK("rollout", "status", "infra", "--wait")
	loseAndRestore(t, f, machines...)

	f.OK("node", "hold", "n2")
	f.Run("rollout", "resume", "infra", "--go-back").Refused(t, "held nodes aside")
	f.OK("node", "unhold", "n2")
	f.OK("rollout", "resume", "infra", "--go-back")
	f.OK("rollout", "status", "infra", "--wait")
	f.OK("node", "label", "n1", "node-role.kubernetes.io/infra=")
	rig.Contains(t, f.Pool("infra").GetMessage(), "older than the config on n1;")
	rig.Equal(t, "the versions", versions(machines), []string{"2", "1"})
}

func TestGoingBackInOnePoolSendsNoNodeOfAnotherBackwards(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	machines := f.Join(2)
	infra := func(contents string) string { return rig.RoleConfig("infra", "b", rig.Files("/etc/infra", contents)) }
	f.Roll(versioned("1"), rig.Pool("infra"), infra("old"))
	backUp(t, f)
	f.Roll(versioned("2"), infra("new"))
	f.OK("node", "label", "n1", "node-role.kubernetes.io/infra=")
	f.OK("rollout", "status", "infra", "--wait")
	loseAndRestore(t, f, machines[1])
	machines[0].AwaitMessage("held by the restore")

	f.OK("rollout", "resume", "worker", "--go-back")
	rig.Contains(t, f.OK("audit"), "to the target of pool worker: n2")
	f.OK("rollout", "resume", "infra")
	f.OK("node", "label", "n1", "node-role.kubernetes.io/infra=")
	f.OK("node", "unhold", "n1")
	rig.Contains(t, f.Pool("infra").GetMessage(), "older than the config on n1;")
	rig.Steadily(t, "n1 keeps the new file", func() bool { return machines[0].Read("/etc/infra") == "new" })
}
