package test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

const passwordFile = "/etc/app/db.conf"

var withPassword = templated(passwordFile, `password={{ secret "db" }}`)

// filesWith lists those under a machine's root that have a text.
func filesWith(t *testing.T, m *rig.Machine, text string) (paths []string) {
	t.Helper()
	rig.Must(t, filepath.WalkDir(m.Root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && strings.Contains(rig.Read(path), text) {
			paths = append(paths, path)
		}
		return nil
	}))
	return paths
}

func TestABadSecretCostsItsCanaryAndStatusSaysHowToGoOn(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	machines := f.Join(2)
	for _, m := range machines {
		m.Hook("health", "10-db", `! grep wrong "$LOCKSTEP_ROOT`+passwordFile+`"`)
	}
	f.SetSecret("db", "the-first-value", "--pool", "worker")
	f.Roll(withPassword)
	f.Roll(rig.Pool("worker", "maxUnavailable: 2", "rollout: {healthTimeout: 1s, steps: [{nodes: 1}]}"))
	before := len(grants(t, f))

	// The daemon's own sentence has a word of this value, and a gap there would give it away.
	f.SetSecret("db", "a-wrong-value-healthTimeout", "--pool", "worker")
	rig.Eventually(t, "the pool halts", func() bool { p := f.Pool("worker"); return p.GetHalted() && p.GetUpdatingCount() == 0 })
	rig.Contains(t, f.Pool("worker").GetMessage(), "password=[secret] (healthTimeout of 1s is up)", "`lockstep secret set db --pool worker`")
	rig.Equal(t, "the grants", len(grants(t, f)[before:]), 1)
	for _, m := range machines {
		rig.Equal(t, "the file", m.Read(passwordFile), "password=the-first-value")
		rig.Equal(t, "the log has the value", strings.Contains(rig.Read(f.Path(m.Name+".log")), "wrong-value"), false)
	}

	f.SetSecret("db", "the-third-value", "--pool", "worker")
	f.Settle()
	for _, m := range machines {
		rig.Equal(t, "the file", m.Read(passwordFile), "password=the-third-value")
		rig.Equal(t, "the files with the wrong value", filesWith(t, m, "a-wrong-value"), nil)
	}
}

func TestARotationLeavesNoCopyInAnOriginalOrAHandEdit(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	m := f.Join(1)[0]
	path := filepath.Join(m.Root, passwordFile)
	rig.Write(t, path, "# by hand\npassword=the-first-value\n", 0o600)
	f.SetSecret("db", "the-first-value", "--pool", "worker")
	f.Roll(withPassword)
	rig.Must(t, os.WriteFile(path, []byte("password=the-first-value\ndebug=1"), 0o600))
	f.SetSecret("db", "the-second-value", "--pool", "worker")
	f.Settle()
	rig.Equal(t, "the files with the first value", filesWith(t, m, "the-first-value"), nil)
	rig.Contains(t, f.OK("get", "events"), "no copy is saved")

	f.OK("delete", "config", "app", "--wait")
	rig.Equal(t, "the original", m.Read(passwordFile), "# by hand\npassword=[secret]\n")
	rig.Equal(t, "the files with the second value", filesWith(t, m, "the-second-value"), nil)
}

func TestANodeGetsNoSecretAndNoValueButItsOwn(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	_, a := f.Agent("a", f.Token)
	_, b := f.Agent("b", f.Token)
	f.Apply(rig.Pool("infra"))
	f.SetSecret("db", "the pool's", "--pool", "worker")
	f.SetSecret("db", "the other pool's", "--pool", "infra")
	f.SetSecret("db", "a's own", "--node", "a")
	f.Apply(templated(passwordFile, `{{ .Values.x }}{{ secret "db" }}`, "node_values: {a: {x: of-a}, b: {x: of-b}}"))
	inputs := func(session *client.Session) (in *pb.Inputs) {
		rig.Eventually(t, "it has inputs", func() bool { assigned, _ := session.Assignment(); in = assigned.GetInputs(); return in != nil })
		return in
	}
	ofA, ofB := &pb.SecretVersion{Name: "db", Version: inputs(a).GetSecrets()["db"]}, &pb.SecretVersion{Name: "db", Version: inputs(b).GetSecrets()["db"]}
	fetch := func(session *client.Session, secret *pb.SecretVersion) string {
		value, err := session.Secret(t.Context(), secret)
		if errors.Is(err, client.ErrRefused) {
			return "refused"
		}
		rig.Must(t, err)
		return string(value)
	}
	rig.Equal(t, "what each gets", []string{fetch(a, ofA), fetch(b, ofB)}, []string{"a's own", "the pool's"})
	rig.Equal(t, "what each gets of the other's", []string{fetch(a, ofB), fetch(b, ofA)}, []string{"refused", "refused"})
	rig.Equal(t, "with no version", fetch(b, &pb.SecretVersion{Name: "db"}), "refused")
	rig.Equal(t, "the values of b", inputs(b).GetValues(), `{"x":"of-b"}`)
	assigned, _ := b.Assignment()
	var spec strings.Builder
	rig.Must(t, b.Fetch(t.Context(), assigned.GetTarget().GetSpec(), &spec))
	rig.Equal(t, "the spec has a node's value", strings.Contains(spec.String(), "of-a"), false)

	f.SetSecret("db", "a later one", "--pool", "worker")
	rig.Equal(t, "a value that was replaced", fetch(b, ofB), "refused")
}

func TestAfterARestoreASecretThatWasRotatedMustBeSetAgain(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	machines := f.Join(2)
	f.SetSecret("db", "the-first-value", "--pool", "worker")
	f.Roll(withPassword)
	backUp(t, f)
	f.SetSecret("db", "the-second-value", "--pool", "worker")
	f.Settle()
	loseDisk(t, f)
	restore(t, f)
	for _, m := range machines {
		m.AwaitMessage("lost a later value of the secret db")
	}
	f.Run("rollout", "resume", "worker", "--go-back")
	f.Run("rollout", "resume", "worker")
	rig.Contains(t, f.Pool("worker").GetMessage(), "`lockstep secret set db --pool worker`")
	rig.Steadily(t, "the first value does not come back", func() bool { return filesWith(t, machines[0], "the-first-value") == nil })

	before := len(grants(t, f))
	f.SetSecret("db", "the-second-value", "--pool", "worker")
	f.Settle()
	machines[0].Await(phase.Done)
	rig.Equal(t, "the file", machines[0].Read(passwordFile), "password=the-second-value")
	rig.Equal(t, "the grants", len(grants(t, f)), before)
}

// pickyPool is three nodes on a first password that turn a wrong one down, and may all go at once after one canary.
func pickyPool(t *testing.T) (*rig.Fleet, []*rig.Machine) {
	t.Helper()
	f := rig.NewFleet(t)
	machines := f.Join(3)
	for _, m := range machines {
		m.Hook("health", "10-db", `! grep wrong "$LOCKSTEP_ROOT`+passwordFile+`"`)
	}
	f.SetSecret("db", "the-first-value", "--pool", "worker")
	f.SetSecret("api", "a-token-that-stays", "--pool", "worker")
	f.Roll(templated(passwordFile, `{{ secret "db" }} {{ secret "api" }}`))
	f.Roll(rig.Pool("worker", "maxUnavailable: 3", "rollout: {healthTimeout: 1s, steps: [{nodes: 1}]}"))
	return f, machines
}

func awaitHalt(t *testing.T, f *rig.Fleet) {
	t.Helper()
	rig.Eventually(t, "the pool halts", func() bool { p := f.Pool("worker"); return p.GetHalted() && p.GetUpdatingCount() == 0 })
}

func TestACanaryThatIsMendedWithASecretOfItsOwnDoesNotPassThePoolsBadOne(t *testing.T) {
	t.Parallel()
	f, _ := pickyPool(t)
	f.SetSecret("db", "a-wrong-value", "--pool", "worker")
	awaitHalt(t, f)
	before := grants(t, f)
	f.SetSecret("db", "one-of-its-own", "--node", before[len(before)-1])
	awaitHalt(t, f)
	rig.Equal(t, "the grants, of which one is for the mended node", len(grants(t, f))-len(before), 2)
}

func TestANodeThatRotatesItsOwnSecretIsNoCanaryForThePools(t *testing.T) {
	t.Parallel()
	f, machines := pickyPool(t)
	f.OK("rollout", "pause", "worker")
	f.SetSecret("db", "a-wrong-value", "--pool", "worker")
	f.SetSecret("db", "one-of-its-own", "--node", "n1")
	f.SetSecret("api", "a-token-that-stays", "--pool", "worker")
	rig.Eventually(t, "n1 is the first in line", func() bool {
		status := machines[0].Status()
		return status.GetPhase() == phase.Fetched && len(filesWith(t, machines[0], "one-of-its-own")) > 0
	})
	before := len(grants(t, f))
	f.OK("rollout", "resume", "worker")
	awaitHalt(t, f)
	rig.Equal(t, "the nodes that failed", f.Pool("worker").GetFailedCount(), 1)
	rig.Equal(t, "at most n1 and one canary went", len(grants(t, f))-before <= 2, true)
}

func TestStatusNamesTheSecretThatChangedAndNotOneThatWasSetAgain(t *testing.T) {
	t.Parallel()
	f, _ := pickyPool(t)
	f.SetSecret("db", "a-wrong-value", "--pool", "worker")
	f.SetSecret("api", "a-token-that-stays", "--pool", "worker")
	awaitHalt(t, f)
	rig.Contains(t, f.Pool("worker").GetMessage(), "`lockstep secret set db --pool worker`")
}

func TestStatusOffersAnUndoForAConfigThatBringsAnotherSecret(t *testing.T) {
	t.Parallel()
	f, machines := pickyPool(t)
	f.Roll(rig.Pool("worker", "rollout: {steps: [{nodes: 1, approve: true}]}"))
	f.SetSecret("tls", "a-key-for-later", "--pool", "worker")
	f.Apply(templated(passwordFile, `{{ secret "db" }} {{ secret "api" }} {{ secret "tls" }}`))
	rig.Eventually(t, "the step waits", func() bool { return f.Pool("worker").GetAwaitingApproval() })
	for _, m := range machines {
		m.Hook("health", "10-db", "false")
	}
	rig.Eventually(t, "the step is held", func() bool { return strings.Contains(f.Pool("worker").GetMessage(), "is held") })
	rig.Contains(t, f.Pool("worker").GetMessage(), "`lockstep rollout undo`", "`lockstep secret set tls --pool worker`")
}

func TestMendingTheFirstPoolAloneDoesNotLetItsBadValueIntoTheNext(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	machines := f.Join(2)
	machines[0].Hook("health", "10-db", `! grep wrong "$LOCKSTEP_ROOT`+passwordFile+`"`)
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 1s}"), rig.Pool("infra", "rollout: {after: [worker]}"))
	f.OK("node", "label", "n2", "node-role.kubernetes.io/infra=")
	both := []string{"--pool", "worker", "--pool", "infra"}
	f.SetSecret("db", "the-first-value", both...)
	f.Roll(withPassword)

	f.SetSecret("db", "a-wrong-value", both...)
	awaitHalt(t, f)
	const command = "`lockstep secret set db --pool worker --pool infra`"
	rig.Contains(t, f.Pool("worker").GetMessage(), command)
	pipeSecret(t, f, "the-third-value", "db", "--pool", "worker").Refused(t, "pool infra would go on", command)
	f.SetSecret("db", "the-third-value", append(both, "--wait")...)
	rig.Equal(t, "the file in the next pool", machines[1].Read(passwordFile), "password=the-third-value")
	f.SetSecret("db", "the-fourth-value", "--pool", "worker") // Once a value is proved, the pools may differ.
}

func TestAfterARestoreThePoolsValueDoesNotReplaceANodesOwn(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	m := f.Join(1)[0]
	f.SetSecret("db", "the-pool's", "--pool", "worker")
	f.Roll(withPassword)
	backUp(t, f)
	f.SetSecret("db", "its-own", "--node", m.Name, "--wait")
	loseDisk(t, f)
	restore(t, f)
	m.AwaitMessage("`lockstep secret set db --node n1`")
	f.OK("rollout", "resume", "worker")
	f.SetSecret("db", "the-pool's", "--pool", "worker")
	rig.Contains(t, f.Pool("worker").GetMessage(), "`lockstep secret set db --node n1`")

	f.SetSecret("db", "its-own", "--node", m.Name, "--wait")
	rig.Equal(t, "the file", m.Read(passwordFile), "password=its-own")
	f.OK("secret", "delete", "db", "--node", m.Name, "--wait")
	rig.Equal(t, "the file once its own is deleted", m.Read(passwordFile), "password=the-pool's")
}
