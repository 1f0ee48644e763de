package test

import (
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func keysConfig(name string) string {
	return rig.Config(name, rig.Ignition(`passwd: {users: [{name: core, sshAuthorizedKeys: ["ssh-ed25519 AAAA ann"]}]}`))
}

func butaneFile(t *testing.T, f *rig.Fleet, name, path string) string {
	rig.Write(t, f.Path(name), "variant: fcos\nversion: 1.5.0\nstorage: {files: [{path: "+path+", contents: {inline: x}}]}\n", 0o600)
	return f.Path(name)
}

// changesNothing checks that a command is refused in certain words, and makes no revision.
func changesNothing(t *testing.T, f *rig.Fleet, command []string, says ...string) {
	t.Helper()
	before := f.OK("rollout", "history", "-o", "json")
	f.Run(command...).Refused(t, says...)
	rig.Equal(t, "the revisions", f.OK("rollout", "history", "-o", "json"), before)
}

func TestOneFileForASecondPoolDoesNotStripTheFirst(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	base := butaneFile(t, f, "base.bu", "/etc/base")
	f.OK("apply", "-f", base, "--pool", "worker", "--wait")
	for _, verb := range []string{"apply", "plan"} {
		changesNothing(t, f, []string{verb, "-f", base, "--pool", "master"},
			"n1 of pool worker would lose 1 config (base)", "to serve both pools", "--force")
	}
	rig.Contains(t, f.OK("plan", "-f", base, "--pool", "master", "--force"), "/etc/base")

	f.OK("apply", "-f", base, "--pool", "master", "--force", "--strict", "--wait")
	rig.Equal(t, "the file, by force", n.Read("/etc/base"), rig.Absent)
	// The masters have no nodes, so no machine is harmed yet.
	changesNothing(t, f, []string{"apply", "-f", base, "--pool", "worker", "--strict"}, "pool master, which has no nodes, loses base")
	rig.Contains(t, f.Run("apply", "-f", base, "--pool", "worker").Stderr, "warning")
}

func TestTwoFilesOfOneNameDoNotReplaceEachOther(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	web, db := butaneFile(t, f, "web/config.bu", "/etc/web"), butaneFile(t, f, "db/config.bu", "/etc/db")
	f.OK("apply", "-f", web, "--pool", "worker", "--wait")
	for _, pool := range []string{"worker", "master"} {
		changesNothing(t, f, []string{"apply", "-f", db, "--pool", pool}, "n1 of pool worker would lose", "web/config.bu", "rename")
	}

	changesNothing(t, f, []string{"apply", "-f", db, "--pool", "worker", "--owner", "db", "--prune"}, "n1 of pool worker would lose")
	rig.Write(t, f.Path("db/web/config.ign"), `{"ignition": {"version": "3.4.0"}, "storage": {"files": [{"path": "/etc/db"}]}}`, 0o600)
	changesNothing(t, f, []string{"apply", "-f", f.Path("db/web/config.ign"), "--pool", "worker"}, "n1 of pool worker would lose")
	inFolder := rig.Command(t, "lockstep", "apply", "-f", "config.bu", "--pool", "worker", "--config", f.Path("data/admin.yaml"))
	inFolder.Dir = f.Path("db")
	rig.Execute(t, inFolder).Refused(t, "n1 of pool worker would lose")

	// A later version may come from another checkout, and the same file may change beyond recognition.
	rig.Write(t, f.Path("checkout/config.bu"), strings.Replace(rig.Read(web), "inline: x", "inline: y", 1), 0o600)
	f.OK("apply", "-f", f.Path("checkout/config.bu"), "--pool", "worker", "--wait")
	rig.Equal(t, "the later version", n.Read("/etc/web"), "y")
	f.OK("apply", "-f", butaneFile(t, f, "checkout/config.bu", "/etc/other"), "--pool", "worker", "--wait")
	rig.Equal(t, "the file that its own config dropped", n.Read("/etc/web"), rig.Absent)
}

func TestAChangeOfPoolsStripsAndStrandsNoNode(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	f.Join(2)
	f.Roll(keysConfig("keys"), rig.Pool("infra"))
	f.OK("node", "label", "n1", "node-role.kubernetes.io/infra=", "rack=1")
	pool := func(name, spec string) []string {
		return []string{"apply", "-f", f.File("apiVersion: machineconfiguration.openshift.io/v1\nkind: MachineConfigPool\n" +
			"metadata: {name: " + name + "}\nspec: {" + spec + "}\n")}
	}
	const (
		workers = "machineConfigSelector: {matchLabels: {machineconfiguration.openshift.io/role: worker}}, "
		others  = "machineConfigSelector: {matchLabels: {machineconfiguration.openshift.io/role: other}}, "
	)
	changesNothing(t, f, pool("infra", `nodeSelector: {matchLabels: {rack: "1"}}`),
		"n1 of pool infra would lose 1 config (keys)", "give it a machineConfigSelector")
	changesNothing(t, f, pool("later", `nodeSelector: {matchLabels: {rack: "9"}}`), "pool later selects nodes and no configs")
	changesNothing(t, f, pool("other", others+`nodeSelector: {matchExpressions: [{key: rack, operator: DoesNotExist}]}`),
		"n2 would move from pool worker to other, and lose 1 config (keys)")
	changesNothing(t, f, pool("rack", workers+`nodeSelector: {matchLabels: {rack: "1"}}`),
		"n1 would leave pool infra for none", "infra and rack")
	changesNothing(t, f, pool("worker", workers+`nodeSelector: {matchLabels: {rack: "2"}}`),
		"n2 would leave pool worker for none", "no pool selects it")

	f.OK(append(pool("rack", workers+`nodeSelector: {matchLabels: {rack: "1"}}`), "--force")...)
	rig.Equal(t, "the pool of n1", f.Node("n1").Status().GetPool(), "")
	f.OK("rollout", "undo")
	f.OK("delete", "config", "keys")
}

func TestAnEmptyFilePrunesNothing(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	rig.Write(t, f.Path("repo/base.yaml"), versioned("1"), 0o600)
	rig.Write(t, f.Path("repo/keys.yaml"), keysConfig("keys"), 0o600)
	prune := []string{"apply", "-f", f.Path("repo"), "--owner", "git", "--prune"}
	f.OK(prune...)
	for _, left := range []string{"", "\n", "---\n", "# generated\n", "null\n", "Error: timed out\n", "apiVersion: v1\nkind: List\nitems: []\n"} {
		rig.Write(t, f.Path("repo/keys.yaml"), left, 0o600)
		changesNothing(t, f, prune, "keys.yaml", "--prune would delete config keys")
	}
	f.OK("apply", "-f", f.Path("repo"), "--owner", "git")
	rig.Write(t, f.Path("repo/base.yaml"), versioned("1")+"---\n"+keysConfig("renamed"), 0o600)
	rig.Contains(t, f.OK(prune...), "config keys deleted")
	rig.Write(t, f.Path("repo/base.yaml"), versioned("1"), 0o600)
	rig.Contains(t, f.OK("apply", "-f", f.Path("repo/base.yaml"), "--owner", "git", "--prune"), "config renamed deleted")
}

func TestALabelStripsNoNode(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	f.Roll(versioned("1"))
	const master, worker = "node-role.kubernetes.io/master", "node-role.kubernetes.io/worker"
	f.Run("node", "label", "n1", master+"=").Refused(t, "n1 would move from pool worker to master, and lose 1 config (a)", "--force")
	f.Run("node", "label", "n1", worker+"-").Refused(t, "n1 would leave pool worker for none")
	plan := f.Run("node", "label", "n1", master+"=", "--dry-run")
	rig.Equal(t, "the dry run's exit code", plan.Code, 0)
	rig.Contains(t, plan.Stdout, "master", "/etc/version", "reboot")
	rig.Equal(t, "the pool", n.Status().GetPool(), "worker")

	// Going by way of no pool is no way round.
	f.OK("node", "label", "n1", worker+"-", "--force")
	f.Run("node", "label", "n1", master+"=").Refused(t, "lose 1 config (a)")

	f.OK("node", "hold", "n1")
	rig.Contains(t, f.Run("node", "label", "n1", master+"=").Stderr, "once its hold is lifted", "lose 1 config (a)")
	f.OK("node", "label", "n1", master+"-", worker+"=")
	f.OK("node", "unhold", "n1")
	rig.Equal(t, "the file", n.Read("/etc/version"), "1")

	f.OK("node", "label", "n1", master+"=", "--force")
	f.OK("rollout", "status", "master", "--wait")
	rig.Equal(t, "the file, by force", n.Read("/etc/version"), rig.Absent)
}
