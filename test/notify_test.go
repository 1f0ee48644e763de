package test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/manual"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// hookPath is the secret part of a receiver's URL.
const hookPath = "/hooks/qzwebhookqz"

type notification struct {
	ID, Event, Pool, Text string

	body   []byte
	header http.Header
}

// chat is a receiver of notifications. It keeps every try, also while it hangs.
type chat struct {
	t     *testing.T
	url   string
	hangs atomic.Bool

	mu           sync.Mutex
	tried, taken []notification
}

func newChat(t *testing.T) *chat {
	c := &chat{t: t}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		n, hangs := notification{header: r.Header}, c.hangs.Load()
		n.body, _ = io.ReadAll(r.Body)
		if err := json.Unmarshal(n.body, &n); err != nil || r.URL.Path != hookPath {
			t.Errorf("a post to %s: %v", r.URL.Path, err)
		}
		c.mu.Lock()
		if c.tried = append(c.tried, n); !hangs {
			c.taken = append(c.taken, n)
		}
		c.mu.Unlock()
		if hangs {
			<-r.Context().Done()
		}
	}))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	c.url = server.URL + hookPath
	return c
}

func (c *chat) first(of *[]notification) (n notification) {
	c.t.Helper()
	rig.Eventually(c.t, "a notification comes", func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		if len(*of) == 0 {
			return false
		}
		n, *of = (*of)[0], (*of)[1:]
		return true
	})
	return n
}

// next waits for the next notification that the chat takes, and checks it.
func (c *chat) next(secret, event string, says ...string) notification {
	c.t.Helper()
	n := c.first(&c.taken)
	c.t.Log(n.Text)
	verifier, err := standardwebhooks.NewWebhook(strings.TrimSpace(secret))
	rig.Must(c.t, err)
	rig.Must(c.t, verifier.Verify(n.body, n.header))
	rig.Equal(c.t, "the event and the id", []string{n.Event, n.ID}, []string{event, n.header.Get("webhook-id")})
	rig.Contains(c.t, n.Text, says...)
	return n
}

// obey runs the command in a notification that begins with some words.
func obey(t *testing.T, f *rig.Fleet, n notification, begins string) {
	t.Helper()
	f.OK(strings.Fields(matches(t, "`lockstep ("+begins+"[^`]*)`", n.Text)[0])...)
}

func TestAChatIsToldWhatToDo(t *testing.T) {
	t.Parallel()
	f, oncall, deaf := rig.NewFleet(t), newChat(t), newChat(t)
	nodes := f.Join(2)
	f.OK("rollout", "pause", "worker")
	f.Apply(rig.Pool("worker", "rollout: {steps: [{nodes: 1, approve: true}]}"), versioned("2"))
	rig.Write(t, f.Path("webhook-url.txt"), oncall.url+"\n", 0o600)
	term := manual.NewTerminal(t, f.Dir, strings.NewReplacer(), "PATH="+rig.BinDir(t)+":"+os.Getenv("PATH"), "LOCKSTEP_CONFIG="+f.Path("data/admin.yaml"))
	said := term.Type(manual.Read(t, manual.Chat).Next("docs/notifications.md", "Add a receiver"))
	secret := matches(t, `(whsec_\S+)`, said)[0]
	oncall.next(secret, "test")
	deaf.hangs.Store(true)
	f.OK("notify", "add", "deaf", deaf.url, "--pool", "worker")
	for wrong, why := range map[string]string{
		"deaf " + deaf.url: "exists", deaf.url + " deaf": "a receiver's name", "x %" + deaf.url: "must begin with",
		"x y " + deaf.url: "one name and one URL", "x " + deaf.url + " --pool typo": "typo",
		"x http://127.0.0.1:99999/a": "port must be", "x http://127.0.0.1:0/a": "port must be",
	} {
		refusal := f.Run(append([]string{"notify", "add"}, strings.Fields(wrong)...)...).Stderr
		rig.Contains(t, refusal, why)
		said += refusal
	}

	f.OK("rollout", "resume", "worker")
	obey(t, f, oncall.next(secret, "approval", "Step 1 of 1"), "rollout approve")
	oncall.next(secret, "updated", f.Pool("worker").GetTarget())
	f.Apply(rig.Pool("worker"))
	f.OK("rollout", "reboot", "worker")
	oncall.next(secret, "updated", "rolling reboot")

	for _, n := range nodes {
		n.Hook("pre-reboot", "20-picky", "echo "+markers["failing hook"]+"; ! grep -qs bad "+f.Path("verdict"))
	}
	rig.Write(t, f.Path("verdict"), "bad", 0o600)
	_, err := f.API.Apply(t.Context(), &pb.ApplyRequest{
		Manifests: []*pb.Manifest{{Text: versioned("3")}}, Message: "hurry <!channel> `@here` [now](https://x.test)",
	})
	rig.Must(t, err)
	first := oncall.next(secret, "halted", "a pre-reboot hook failed", "Revision 4 by `admin` changed `a`: `hurry ‹!channel› '@\u200bhere'")
	rig.Equal(t, "the pool", first.Pool, "worker")
	backUp(t, f)
	obey(t, f, first, "rollout retry")
	second := oncall.next(secret, "halted")
	rig.Write(t, f.Path("verdict"), "good", 0o600)
	obey(t, f, second, "rollout undo")
	oncall.next(secret, "updated", "(revision 5)")
	rig.Equal(t, "the second halt has an id of its own", second.ID != first.ID, true)

	rig.Eventually(t, "the metrics have what waits", func() bool {
		return slices.Equal(f.Series("lockstep_notifications_waiting"),
			[]string{`lockstep_notifications_waiting{receiver="deaf"} 6`, `lockstep_notifications_waiting{receiver="oncall"} 0`})
	})
	seen := unpack(t, f.OK("support-bundle", "-", "--hook-output"))
	seen["more"] = strings.ReplaceAll(said, secret, "") + f.OK("notify", "list") + f.OK("notify", "list", "-o", "json")
	rig.Contains(t, seen["more"], "last delivered")
	rig.Contains(t, seen["audit.json"], "add receiver deaf for pool worker", "test receiver oncall")
	f.Server.Terminate(5 * time.Second) // A post waits for three times as long.
	seen["log"], seen["store"] = rig.Read(f.Server.Log), rig.Read(f.Path("data/etcd/member/snap/db"))
	rig.Equal(t, "leaks", leaks(seen, map[string]string{"URL": hookPath, "secret": secret}), nil)
	rig.Equal(t, "leaks to the chat", leaks(map[string]string{"": string(first.body)}, markers), nil)

	t.Log("a restore brings back a halt and a queue, and neither is told")
	loseDisk(t, f)
	deaf.hangs.Store(false)
	restore(t, f)
	f.Apply(versioned("4"))
	f.OK("rollout", "resume", "worker")
	news := oncall.next(secret, "updated", f.Pool("worker").GetTarget())
	rig.Equal(t, "the first that the other receiver takes", deaf.first(&deaf.taken).ID, news.ID)

	f.Apply(rig.Pool("staging"))
	patched := joinPatchable(t, f, "p", "staging")
	oncall.next(secret, "updated", "`staging`")
	f.OK("rollout", "patch", "staging")
	patched.fetchPatch("ssl 1 2")
	patched.update()
	oncall.next(secret, "updated", "`staging` has finished its patch")
	f.OK("notify", "delete", "deaf")
	f.Run("notify", "test", "deaf").Refused(t, "there is no receiver deaf")
}

func TestAHaltIsToldAlthoughTheLeaderIsKilled(t *testing.T) {
	long.Test(t)
	t.Parallel()
	c, oncall := rig.NewCluster(t, 1, 3), newChat(t)
	n := c.Join(1)[0]
	n.Hook("pre-reboot", "20-picky", "exit 1")
	n.Shut("drain")
	c.Apply(versioned("1"))
	secret := c.OK("notify", "add", "oncall", oncall.url)
	oncall.hangs.Store(true)
	n.Open("drain")
	n.Await(phase.RolledBack)
	lost := oncall.first(&oncall.tried)
	c.Leader().Server.Kill()
	oncall.hangs.Store(false)
	rig.Equal(t, "the repeat", string(oncall.next(secret, "halted", n.Name).body), string(lost.body))
	rig.Eventually(t, "the queue is empty", func() bool { return strings.Contains(c.OK("notify", "list"), "last delivered") })
	oncall.mu.Lock()
	defer oncall.mu.Unlock()
	rig.Equal(t, "further notifications", len(oncall.taken), 0)
}
