package test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/inspection"
	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

const appLog = "/var/lib/sandbox/logs/app.service"

func lacks(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Fatalf("%q is in:\n%s", part, text)
		}
	}
}

// cheap returns a config whose changes cost a write, unless an entry says otherwise.
func cheap(name, sections string) string {
	return fmt.Sprintf("{variant: lockstep, version: 1.0.0, name: %s, pools: [worker], on_change: none, %s}\n", name, sections)
}

func TestNodeLogsAndTheLinesOfAFailedUnit(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	m := f.Join(1)[0]
	app := func(version string) string {
		return cheap("app", `storage: {files: [{path: /etc/app.key, contents: {secret: key}, on_change: [{restart: app}]}]},
  systemd: {units: [{name: app.service, enabled: true, contents: "[Service]\nExecStart=/bin/app `+version+`\n[Install]\nWantedBy=multi-user.target\n"}]}`)
	}
	const old, next = "qzoldfirstlineqz\nqz7\nqzoldlastlineqz", "qznextvalueqz"
	f.SetSecret("key", old, "--pool", "worker")
	f.Roll(rig.Pool("worker", "rollout: {healthTimeout: 3s}"), app("1"))
	rig.Contains(t, f.OK("node", "logs", "n1"), "lockstep-node: ", "msg=Done")
	rig.Contains(t, f.OK("node", "logs", "n1", "--unit", "app"), "start app.service")

	t.Log("secrets are blanked, also across lines and at a cut, and nothing drives the terminal")
	long := strings.Repeat("x", 4088) + "qzoldlastlineqz"
	rig.Write(t, m.Root+appLog, "2001-01-01T00:00:00Z ancient\n"+long+"\n"+old+"\n\x1b[2J\x1b]0;title\a\rred\u009b\nhash $6$salt$abcdef\nnext "+next+"\n", 0o600)
	logs := f.OK("node", "logs", "n1", "--unit", "app.service")
	rig.Contains(t, logs, "ancient", "app: [secret]\n", `\x1b[2J\x1b]0;title\a\rred\u009b`, "hash (hidden)")
	lacks(t, logs, "qzo", "qz7", "\x1b", "\r", "abcdef")
	for since, has := range map[string]bool{"1h": false, "2d": false, "2002-01-01": false, "2000-01-01T00:00:00Z": true, "2999-01-01": false} {
		rig.Equal(t, "the old line since "+since, strings.Contains(f.OK("node", "logs", "n1", "--unit", "app", "--since", since), "ancient"), has)
	}
	rig.Equal(t, "lines", strings.Count(f.OK("node", "logs", "n1", "--unit", "app", "--lines", "2"), "\n"), 2)

	t.Log("a unit that fails leaves its lines with the event")
	rig.Write(t, m.Root+"/run/failed-units", "", 0o644)
	m.Hook("health", "break", `cd "$LOCKSTEP_ROOT"; grep -q next etc/app.key && [ ! -s run/failed-units ] || exit 0
echo app.service > run/failed-units; exit 1`)
	f.SetSecret("key", next, "--pool", "worker")
	m.AwaitMessage("the rollback is failing")
	rig.Eventually(t, "both logs have come", func() bool { return len(m.Status().GetFailureLogs()) == 2 })
	rig.Contains(t, f.OK("get", "node", "n1"), "Last lines of app.service, which failed the update:", "which failed the rollback:", "next [secret]")
	rig.Contains(t, f.OK("node", "logs", "n1"), "ROLLBACK_FAILING")
	rig.Write(t, m.Root+"/run/failed-units", "", 0o644)
	m.Await(phase.RolledBack)
	events := f.OK("get", "events")
	rig.Contains(t, events, "which failed the update on n1", "which failed the rollback on n1", "next [secret]")
	lacks(t, events, "qz", "\x1b", "ancient")
	viewer := f.User("oncall", "viewer")
	lacks(t, f.As(viewer, "get", "events", "-o", "json").Stdout+f.As(viewer, "get", "node", "n1", "-o", "json").Stdout, "[secret]", "ancient")

	t.Log("a daemon that has dropped the failed value, and was restarted, still blanks it")
	m.Terminate(2 * time.Second)
	rig.Eventually(t, "the node is offline", func() bool { return !m.Status().GetConnected() })
	f.Run("node", "logs", "n1").Refused(t, "node n1 is offline")
	m.Start()
	rig.Eventually(t, "the node is back", func() bool { return m.Status().GetConnected() })
	lacks(t, f.OK("node", "logs", "n1", "--unit", "app"), "qz")

	t.Log("bounds, bad input, and who may ask")
	rig.Write(t, m.Root+appLog, strings.Repeat(strings.Repeat("y", 1000)+"\n", 1000)+"last\n", 0o600)
	big := f.Run("node", "logs", "n1", "--unit", "app", "--lines", "2000")
	rig.Contains(t, big.Stdout+big.Stderr, "app: last\n", "earlier lines are left out")
	rig.Equal(t, "it is bounded", len(big.Stdout) > inspection.MaxBytes/2 && len(big.Stdout) < inspection.MaxAnswer, true)
	for _, unit := range []string{"--all", "-f", "*", "a b", "../../etc/passwd", "a;b", "$(id)", "_UID=0"} {
		_, err := f.API.Admin().GetNodeLogs(t.Context(), &pb.GetNodeLogsRequest{Name: "n1", Unit: unit})
		rig.Equal(t, "the unit "+unit, status.Code(err), codes.InvalidArgument)
	}
	stranger := f.User("web", "editor", "--pool", "master")
	for _, command := range []string{"logs", "diff", "repair"} {
		f.As(stranger, "node", command, "n1").Refused(t, "not in a pool of yours")
	}
	rig.Contains(t, f.As(f.User("ci", "editor", "--pool", "worker"), "node", "logs", "n1", "--unit", "app").Stdout, "app: last")
	rig.Contains(t, f.OK("audit"), "ci", "read the logs of app.service on node n1")
	rig.Contains(t, f.OK("audit", "--since", "2d"), "read the logs")
}

func TestNodeDiff(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	m := f.Join(1)[0]
	at := func(path string) string { return filepath.Join(m.Root, path) }
	config := func(version, more string) string {
		files := `{path: /etc/edited, template: true, contents: {inline: "name {{ .Node.Name }}\nversion ` + version + `\n"}},
  {path: /etc/key, mode: 0644, contents: {secret: key}}, {path: /etc/private, mode: 0600, contents: {inline: "mine\n"}},
  {path: /etc/own, append: [{inline: "added\n"}]}, {path: /etc/dir/below, contents: {inline: "x\n"}}`
		for _, name := range []string{"same", "mode", "gone", "link", "hard", "fifo", "hashes", "pasted", "closed"} {
			files += ", {path: /etc/" + name + `, contents: {inline: "x\n"}}`
		}
		return cheap("a", "storage: {files: ["+files+more+`]},
  systemd: {units: [{name: app.service, enabled: true, contents: "[Install]\nWantedBy=multi-user.target\n"}]}`)
	}
	f.SetSecret("key", "qzvalueqz", "--pool", "worker")
	rig.Write(t, at("/etc/own"), "original\n", 0o644)
	rig.Write(t, at("/etc/dropped"), "the machine's\n", 0o644)
	f.Roll(config("1", `, {path: /etc/dropped, contents: {inline: "managed\n"}}`))
	atRest, err := f.API.NodeDiff(t.Context(), &pb.DiffNodeRequest{Name: "n1"})
	rig.Must(t, err)
	rig.Equal(t, "the diff of a node at rest", fmt.Sprint(atRest.GetPaths(), atRest.GetRepairCost()), "[] COST_UNCHANGED")

	rig.Write(t, at("/unnamed/below"), "qzunnamedqz\n", 0o644)
	for path, text := range map[string]string{
		"edited": "name n1\nversion \x1b[1mhand\n", "key": "qzedited\n", "own": "original\n", "hashes": "root:$y$j9T$qzsalt$qzhash:1\n", "pasted": "qzvalueqz\n",
	} {
		rig.Write(t, at("/etc/"+path), text, 0o644)
	}
	rig.Write(t, at("/etc/private"), "yours\n", 0o600)
	rig.Write(t, at("/etc/closed"), "yours too\n", 0o600)
	rig.Must(t, os.Chmod(at("/etc/closed"), 0o600))
	for _, name := range []string{"gone", "link", "hard", "fifo", "dir", "systemd/system/multi-user.target.wants/app.service"} {
		rig.Must(t, os.RemoveAll(at("/etc/"+name)))
	}
	rig.Must(t, os.Chmod(at("/etc/mode"), 0o666))
	rig.Must(t, os.Symlink("../unnamed/below", at("/etc/link")))
	rig.Must(t, os.Symlink("../unnamed", at("/etc/dir")))
	rig.Must(t, os.Link(at("/unnamed/below"), at("/etc/hard")))
	rig.Must(t, syscall.Mkfifo(at("/etc/fifo"), 0o644))
	result := f.Run("node", "diff", "n1")
	rig.Contains(t, result.Stderr, "`lockstep node repair n1` puts this right")
	rig.Contains(t, result.Stdout, "/etc/edited: has other contents\n", "   name n1\n  -version \\x1b[1mhand\n  +version 1\n", "   original\n  +added\n",
		"/etc/mode: has mode 0666, not 0644", "/etc/gone: is missing", "/etc/dir/below: is missing", "/etc/link: is a symbolic link, not a file",
		"/etc/fifo: is a device, socket or pipe", "other hard links", "the file has a secret", "they have password hashes", "-[secret]",
		"only with --show-secrets", "app.service: the unit lacks its link")
	lacks(t, result.Stdout, "qz", "yours", "/etc/same", "\x1b")
	all := f.OK("node", "diff", "n1", "--show-secrets")
	rig.Contains(t, all, "-yours\n", "-yours too\n")
	lacks(t, all, "qz")

	t.Log("a blocked node is compared with the want that it has yet to take")
	rig.Must(t, syscall.Mkfifo(at("/etc/new"), 0o644))
	f.Apply(config("2", `, {path: /etc/new, contents: {inline: "new\n"}}`))
	m.AwaitMessage("blocked")
	rig.Contains(t, f.OK("node", "diff", "n1"), "+version 2", "+the machine's", "/etc/new: is a device")
}

func TestANodeInMidUpdateAnswersAndStopsInTime(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	m := f.Join(1)[0]
	rig.Write(t, m.Root+"/etc/dropped", "the machine's\n", 0o644)
	f.Roll(rig.Config("a", rig.Files("/etc/a", "one\n", "/etc/dropped", "managed\n")))
	m.Shut("drain")
	f.Apply(rig.Config("a", rig.Files("/etc/a", "two\n", "/etc/new", "new\n")))
	m.Await(phase.Granted)
	result := f.Run("node", "diff", "n1")
	rig.Contains(t, result.Stdout, "-one\n  +two\n", "/etc/new: is missing", "+new", "no config names it any more", "-managed\n  +the machine's\n")
	rig.Contains(t, result.Stderr, "has yet to take an update;")
	rig.Contains(t, f.OK("node", "logs", "n1"), "msg=Granted")
	m.Terminate(2 * time.Second)
}

func TestNodeRepair(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	m := f.Join(1)[0]
	f.Roll(rig.Config("a", rig.Files("/etc/a", "wanted")))
	edit := func() { rig.Write(t, m.Root+"/etc/a", "by hand", 0o644) }
	rig.Contains(t, f.OK("node", "repair", "n1", "--wait"), "had no drift to repair")

	t.Log("it waits for the pool, and can be called off")
	boot, operator := m.BootID(), f.User("sre", "operator", "--pool", "worker")
	f.OK("rollout", "pause", "worker")
	edit()
	rig.Contains(t, f.As(operator, "node", "repair", "n1", "--dry-run").Stdout, "would take a drain and a reboot")
	rig.Contains(t, f.As(operator, "node", "repair", "n1").Stdout, "is asked to repair")
	m.AwaitMessage("the pool is paused")
	f.Run("node", "repair", "n1", "--wait", "--timeout", "100ms").Refused(t, "the repair takes a drain and a reboot; waiting: the pool is paused")
	interrupt := func(after, advice string) {
		waiting := rig.NewProcess(t, filepath.Join(t.TempDir(), "log"), "lockstep", "node", "repair", "n1", "--wait", "--config", operator)
		waiting.Start()
		waiting.AwaitLog(after)
		waiting.Signal(syscall.SIGINT)
		waiting.AwaitLog(advice)
	}
	interrupt("the pool is paused", "--cancel` calls the repair off")
	f.OK("node", "repair", "n1", "--cancel")
	f.OK("rollout", "resume", "worker")
	m.Await(phase.Abandoned)
	rig.Equal(t, "the machine", m.Read("/etc/a")+m.BootID(), "by hand"+boot)

	t.Log("one that fails stays asked for, until a retry")
	m.Hook("pre-reboot", "20-fail", "exit 1")
	oncall := newChat(t)
	secret := f.OK("notify", "add", "oncall", oncall.url)
	f.Run("node", "repair", "n1", "--wait").Refused(t, "is not repaired", "20-fail")
	lacks(t, oncall.next(secret, "halted", "has halted in a repair of drift. `n1` failed").Text, "rendered-", "undo")
	m.Hook("pre-reboot", "20-fail", "true")
	f.OK("node", "retry", "n1")
	m.Await(phase.Done)
	rig.Equal(t, "the file", m.Read("/etc/a"), "wanted")
	rig.Contains(t, f.OK("get", "events", "n1"), "edits by hand were saved as /var/lib/lockstep/saved/etc-a.")
	rig.Contains(t, f.OK("audit"), "sre", "repair node n1", "cancel the repair of node n1")

	t.Log("it is made once")
	edit()
	m.AwaitDrift("/etc/a")
	rig.Equal(t, "the node", fmt.Sprint(m.Status().GetRepair(), m.Status().GetPhase()), phase.Done.String())
	rig.Contains(t, f.OK("node", "repair", "n1", "--wait"), "is repaired, which took a drain and a reboot")

	t.Log("one that is under way cannot be called off")
	edit()
	m.Shut("drain")
	interrupt("a reboot; draining", "the repair is under way")
	m.Open("drain")
	f.Settle()
}

// questions waits until a session has been put some.
func questions(t *testing.T, session *client.Session, count int) (asked []*pb.Question) {
	t.Helper()
	rig.Eventually(t, fmt.Sprint("the node has ", count, " questions"), func() bool {
		assigned, _ := session.Assignment()
		asked = assigned.GetQuestions()
		return len(asked) == count
	})
	return asked
}

func TestOnlyTheNodeThatWasAskedAnswers(t *testing.T) {
	long.Test(t)
	t.Parallel()
	endpoint := rig.StartEtcd(t)
	f := rig.NewFleet(t, "--etcd", endpoint, "--seal-key", filepath.Join(t.TempDir(), "seal.key"))
	etcd, err := clientv3.New(clientv3.Config{Endpoints: []string{endpoint}})
	rig.Must(t, err)
	defer func() { _ = etcd.Close() }()
	open := func(name string) *client.Session {
		cfg, err := client.Join(t.Context(), client.Config{Servers: []string{f.Address}}, name, f.Token)
		rig.Must(t, err)
		session, err := client.OpenSession(t.Context(), cfg, &pb.Hello{Capabilities: &pb.Capabilities{Answers: true}})
		rig.Must(t, err)
		t.Cleanup(session.Close)
		return session
	}
	asked, other, mute := open("asked"), open("other"), open("mute")
	f.Agent("old", f.Token)
	for _, command := range []string{"logs", "diff", "repair"} {
		f.Run("node", command, "old").Refused(t, "upgrade lockstep-node first")
	}
	type reply struct {
		log *pb.UnitLog
		err error
	}
	ask := func(ctx context.Context, node string) <-chan reply {
		replied := make(chan reply, 1)
		go func() {
			log, err := f.API.NodeLogs(ctx, &pb.GetNodeLogsRequest{Name: node, Lines: 1})
			replied <- reply{log, err}
		}()
		return replied
	}
	silence := ask(t.Context(), "mute")
	questions(t, mute, 1)

	saying := func(lines ...string) *pb.Answer {
		log := &pb.UnitLog{}
		for _, line := range lines {
			log.Lines = append(log.Lines, &pb.LogLine{Text: line})
		}
		return &pb.Answer{Reply: &pb.Answer_Log{Log: log}}
	}
	replied := ask(t.Context(), "asked")
	id := questions(t, asked, 1)[0].GetId()
	waiting, err := etcd.Get(t.Context(), "/lockstep/keys/fleet/questions/"+id+"/asked")
	rig.Must(t, err)
	rig.Equal(t, "the question has a lease, which keeps it out of backups", waiting.Kvs[0].Lease != 0, true)
	rig.IsRefusal(t, "another node's answer", other.Answer(t.Context(), id, saying("forged")))
	rig.IsRefusal(t, "an answer to no question", asked.Answer(t.Context(), "unasked", saying("unasked")))
	rig.Must(t, asked.Answer(t.Context(), id, saying("too many", "\x1b[2J\nmine")))
	rig.IsRefusal(t, "a second answer", asked.Answer(t.Context(), id, saying("again")))
	got := <-replied
	rig.Must(t, got.err)
	rig.Equal(t, "the lines", len(got.log.GetLines()), 1)
	rig.Equal(t, "the line", got.log.GetLines()[0].GetText(), `\x1b[2J\nmine`)
	replies, err := etcd.Get(t.Context(), "/lockstep/keys/replies/", clientv3.WithPrefix())
	rig.Must(t, err)
	rig.Equal(t, "answers left in the store", replies.Count, 0)
	rig.IsRefusal(t, "a log with no failure", asked.SendFailureLog(t.Context(), &pb.FailureLog{}))

	t.Log("a node has only so many questions, which end with their callers")
	callers, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	for n := range inspection.AtOnce {
		ask(callers, "asked")
		id = questions(t, asked, n+1)[0].GetId()
	}
	rig.Equal(t, "one more", status.Code((<-ask(t.Context(), "asked")).err), codes.ResourceExhausted)
	rig.IsRefusal(t, "an endless answer", asked.Answer(t.Context(), id, saying(strings.Repeat("x", 2*inspection.MaxBytes))))
	hangUp()
	questions(t, asked, 0)
	rig.Contains(t, fmt.Sprint((<-silence).err), "node mute did not answer in")
	questions(t, mute, 0)
}
