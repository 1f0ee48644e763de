package test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/internal/wire"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// pipeSecret runs secret set with a value as its input.
func pipeSecret(t *testing.T, f *rig.Fleet, value string, args ...string) rig.Result {
	t.Helper()
	cmd := rig.Command(t, "lockstep", append([]string{"secret", "set", "--config", f.Path("data/admin.yaml")}, args...)...)
	cmd.Stdin = strings.NewReader(value)
	return rig.Execute(t, cmd)
}

// rollSecret gives the workers a value of the secret db, and waits until they have it.
func rollSecret(t *testing.T, f *rig.Fleet, value string) rig.Result {
	t.Helper()
	r := pipeSecret(t, f, value, "db", "--pool", "worker", "--wait")
	rig.Equal(t, "the exit code, with "+r.Stderr, r.Code, 0)
	return r
}

// usingDB puts the secret db in /etc/db, and after some text in /etc/db.conf.
func usingDB(text string) string {
	return `{variant: lockstep, version: 1.0.0, name: db, pools: [worker], on_change: [{restart: app}], storage: {files: [
  {path: /etc/db, contents: {secret: db}}, {path: /etc/db.conf, template: true, contents: {inline: '` + text + ` {{ secret "db" }}'}}]}}
`
}

func TestBadInputToSecretSetIsRefusedInWords(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	pipeSecret(t, f, "", "db", "--pool", "worker").Refused(t, "empty", "pipe")
	pipeSecret(t, f, strings.Repeat("x", 1<<20), "db", "--pool", "worker").Refused(t, "256 KiB")
	pipeSecret(t, f, "x", "db", "--pool", "worker", "--pool", "wroker").Refused(t, `no pool "wroker"`)
	pipeSecret(t, f, "x", "db", "--node", "n9").Refused(t, `no node "n9"`)
	for says, args := range map[string][]string{
		"--pool NAME": {"db"}, "not a name for a secret": {"../db", "--pool", "worker"}, "standard input": {"db", "hunter2", "--pool", "worker"},
	} {
		r := pipeSecret(t, f, "x", args...)
		rig.Contains(t, fmt.Sprint("exit ", r.Code, r.Stderr, strings.Contains(r.Stderr, "hunter2")), "exit 2", says, "false")
	}

	var pools, documents []string
	for i := range 40 {
		pools, documents = append(pools, fmt.Sprint("p", i)), append(documents, rig.Pool(fmt.Sprint("p", i)))
	}
	f.Apply(documents...)
	largest := make([]byte, wire.MaxSecretBytes)
	for says, req := range map[string]*pb.SetSecretRequest{
		"empty":          {Name: "db", Pools: pools[:1]},
		"256 KiB":        {Name: "db", Pools: pools[:1], Value: append(largest, 0)},
		"not a name":     {Name: "a b", Pools: pools[:1], Value: largest},
		"at least one":   {Name: "db", Value: largest},
		"to 2 of these":  {Name: "db", Pools: pools[:5], Value: largest},
		"and not to 40;": {Name: "db", Pools: pools, Value: largest[:1]},
	} {
		_, err := f.API.Admin().SetSecret(t.Context(), req)
		rig.Contains(t, fmt.Sprint(err), says)
	}
	rig.Contains(t, f.Run("secret", "list").Stderr, "There are no secrets")

	for _, some := range [][]string{pools[:20], pools[20:]} {
		_, err := f.API.Admin().SetSecret(t.Context(), &pb.SetSecretRequest{Name: "db", Pools: some, Value: largest[:1]})
		rig.Must(t, err)
	}
	rig.Equal(t, "the holders that one command deletes", strings.Count(f.OK("secret", "delete", "db"), "deleted"), len(pools))
	f.Run("secret", "delete", "db").Refused(t, `no secret "db"`)
}

func TestASecretFromSetToDelete(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	nodes := f.Join(2)
	screen, ok := onTerminal(t, f, func() string { return "typed by hand" }, "secret", "set", "db", "--pool", "worker")
	rig.Equal(t, "success, and an echo, with "+screen, fmt.Sprint(ok, strings.Contains(screen, "by hand")), "true false")
	f.Roll(usingDB("one"))
	rig.Equal(t, "the typed value", nodes[0].Read("/etc/db"), "typed by hand")
	rig.Contains(t, rollSecret(t, f, "echoed\n").Stderr, "newline")

	binary := strings.Repeat("\x00\xff\r\n", wire.MaxSecretBytes/4)
	rollSecret(t, f, binary)
	rig.Equal(t, "the largest value arrives whole", nodes[1].Read("/etc/db") == binary, true)
	events := f.OK("get", "events")
	rig.Contains(t, rollSecret(t, f, binary).Stdout, "secret db of pool worker: unchanged")
	rig.Equal(t, "the events after the same value", f.OK("get", "events"), events)

	f.OK("rollout", "pause", "worker")
	rig.Contains(t, fmt.Sprint(pipeSecret(t, f, "its own", "db", "--node", "n1")), "the node updates", "no node of pool worker starts yet")
	rig.Contains(t, f.OK("get", "nodes", "n1"), "Waiting", "Yet to take")
	rig.Contains(t, f.OK("get", "nodes", "n2"), "Updated")
	f.OK("rollout", "resume", "worker")
	f.Settle()
	rig.Equal(t, "the node's own value", nodes[0].Read("/etc/db"), "its own")
	viewer := f.User("oncall", "viewer")
	rig.Contains(t, f.As(viewer, "secret", "list").Stdout, "pool worker", "node n1", "admin", "/etc/db (db), /etc/db.conf (db)")

	f.Run("secret", "delete", "db").Refused(t, "in use", "config db", "/etc/db")
	f.Run("secret", "delete", "db", "--node", "n2").Refused(t, "node n2 has no secret")
	f.OK("secret", "delete", "db", "--node", "n1", "--wait")
	rig.Equal(t, "the node has its pool's value again", nodes[0].Read("/etc/db") == binary, true)
	f.OK("node", "hold", "n2")
	rig.Contains(t, rollSecret(t, f, "not for n2").Stderr, "pool worker has 1 held node")
	f.OK("delete", "config", "db", "--wait")
	f.Run("secret", "delete", "db").Refused(t, "earlier config on 1 node (n2)")
	f.OK("node", "unhold", "n2")
	f.Settle()
	f.OK("secret", "delete", "db")
	rig.Contains(t, f.OK("audit"), "set secret db for pool worker (unchanged)", "set secret db for node n1", "delete secret db of pool worker")
}

func TestARestoreBringsSecretsBack(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	rollSecret(t, f, "in the backup")
	f.Roll(usingDB("one"))
	backUp(t, f)
	rollSecret(t, f, "after the backup")
	loseDisk(t, f)
	restore(t, f)
	n.AwaitMessage("set it again")
	f.OK("rollout", "resume", "worker")
	rig.Contains(t, f.OK("status"), "lockstep secret set db --pool worker")
	rig.Equal(t, "the value of a node that is ahead", n.Read("/etc/db"), "after the backup")

	// An unchanged value is not written again, so the node gets the backup's own.
	rig.Contains(t, rollSecret(t, f, "in the backup").Stdout, "unchanged")
	rig.Equal(t, "its value once that is set again", n.Read("/etc/db"), "in the backup")
}
