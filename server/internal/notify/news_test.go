package notify_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/leader"
	"github.com/lockstep-fleet/lockstep/server/internal/notify"
	"github.com/lockstep-fleet/lockstep/server/internal/operate"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/revise"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

const worker = fleet.Worker

var noFence = store.Condition{Key: "no such key"}

// world is a real store with no server, in which the test is the nodes and says when the leader looks.
type world struct {
	t       *testing.T
	state   *state.State
	reviser *revise.Reviser
	lease   int64
	// later is added to the time at which the leader looks.
	later time.Duration
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	w, ctx, dir := &world{t: t}, t.Context(), t.TempDir()
	s, err := store.Open(ctx, store.Config{Dir: filepath.Join(dir, "etcd"), SealKeyFile: filepath.Join(dir, "key"), Format: state.Format})
	w.must(err)
	t.Cleanup(s.Close)
	w.state = state.New(s)
	w.state.RecordNews = notify.RecordAll
	w.background(w.state.Mirror)
	lease, err := w.state.TakeLease(ctx, "test")
	w.must(err)
	w.lease, w.reviser = lease.ID(), revise.New(w.state, s)
	w.must(w.reviser.Bootstrap(ctx))
	return w
}

func (w *world) must(err error) {
	if w.t.Helper(); err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) background(task func(context.Context)) {
	var running sync.WaitGroup
	running.Go(func() { task(w.t.Context()) })
	w.t.Cleanup(running.Wait)
}

func (w *world) update(change func(*fleet.Fleet, *state.Tx)) {
	w.t.Helper()
	w.must(w.state.Update(w.t.Context(), func(f *fleet.Fleet, tx *state.Tx) error { change(f, tx); return nil }))
}

func (w *world) apply(manifest string) {
	w.t.Helper()
	_, err := w.reviser.Apply(w.t.Context(), "tester", &pb.ApplyRequest{Manifests: []*pb.Manifest{{Text: manifest}}})
	w.must(err)
}

func (w *world) change(value string) {
	w.apply(`{variant: lockstep, version: 1.0.0, name: app, pools: [worker], storage: {files: [{path: /etc/a, contents: {inline: ` + value + `}}]}}`)
}

func (w *world) addReceiver(name, url string, pools ...string) {
	r, _, err := notify.NewReceiver(&pb.Receiver{Name: name, Pools: pools}, url)
	w.must(err)
	w.must(notify.CatchUp(w.t.Context(), w.state))
	r.Id = name
	w.update(func(_ *fleet.Fleet, tx *state.Tx) { tx.PutReceiver(r) })
}

// look lets the leader do all that it has to.
func (w *world) look() {
	tenure := &leader.Tenure{Fence: noFence, Steady: time.Now}
	w.must(w.state.Exhaust(w.t.Context(), func(f *fleet.Fleet, tx *state.Tx) {
		tx.Now = tx.Now.Add(w.later)
		tenure.Advance(f, tx, worker)
	}))
	w.must(tenure.RecordHalts(w.t.Context(), w.state))
}

// editNode edits a worker, which is connected and runs its target if it is new.
func (w *world) editNode(name string, edit func(*record.Node, *fleet.Fleet, *state.Tx)) {
	w.update(func(f *fleet.Fleet, tx *state.Tx) {
		n := tx.NewNode(name, map[string]string{"node-role.kubernetes.io/worker": ""}, nil)
		n.Session, n.Current = &record.Session{Lease: w.lease}, f.Target(worker)
		if old := f.Nodes[name]; old != nil {
			n = old.Draft()
		}
		edit(n, f, tx)
		tx.PutNode(n)
	})
}

func (w *world) arrive(names ...string) {
	for _, name := range names {
		w.editNode(name, func(n *record.Node, f *fleet.Fleet, _ *state.Tx) {
			n.Current, n.Rebooted = f.Target(worker), f.Progress[worker].GetReboot().GetId()
		})
	}
}

func (w *world) fail(name string) {
	w.update(func(f *fleet.Fleet, tx *state.Tx) {
		tx.PutFailure(f.Latch(worker), name, &record.Failure{Time: timestamppb.New(tx.Now), Message: "what the hook printed"})
	})
}

func (w *world) operate(do func(operate.Operator)) {
	w.update(func(f *fleet.Fleet, tx *state.Tx) { do(operate.Operator{Name: "tester", Fleet: f, Tx: tx}) })
}

func (w *world) retry(names ...string) {
	w.operate(func(o operate.Operator) { o.Forget(o.Fleet.Latch(worker), names) })
}

func (w *world) queue(receiver string) (queue []fleet.Queued) {
	w.state.Peek(func(f *fleet.Fleet) { queue = slices.Clone(f.Notifications.Queues[receiver]) })
	return queue
}

// told checks the events that wait for the receiver "all", empties its queue, and returns their texts.
func (w *world) told(when string, events ...string) (texts string) {
	w.t.Helper()
	var got []string
	for _, q := range w.queue("all") {
		got, texts = append(got, q.GetEvent()), texts+q.GetText()
		w.update(func(_ *fleet.Fleet, tx *state.Tx) { tx.Dequeue("all", q) })
	}
	if !slices.Equal(got, events) || strings.Contains(texts, "what the hook printed") {
		w.t.Fatalf("%s: got %q, want %q\n%s", when, got, events, texts)
	}
	return texts
}

func (w *world) says(text string, parts ...string) {
	w.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			w.t.Errorf("%q lacks %q", text, part)
		}
	}
}

const nowhere = "http://127.0.0.1:1/"

func workers(spec string) string {
	return `{apiVersion: machineconfiguration.openshift.io/v1, kind: MachineConfigPool, metadata: {name: worker}, spec: {` + spec + `,
  nodeSelector: {matchLabels: {node-role.kubernetes.io/worker: ""}},
  machineConfigSelector: {matchLabels: {machineconfiguration.openshift.io/role: worker}}}}`
}

func TestEachHaltIsToldOnceWithOrWithoutALeader(t *testing.T) {
	w := newWorld(t)
	w.arrive("a", "b", "c")
	w.look()
	w.change("one")
	w.fail("a")
	w.look()
	w.state.Peek(func(f *fleet.Fleet) {
		if len(f.Notifications.Announced) > 0 {
			t.Error("with no receiver, something was written")
		}
	})
	w.addReceiver("all", nowhere)
	w.addReceiver("masters", nowhere, fleet.Master)
	w.look()
	w.told("a finished rollout and a halt from before the receiver")

	w.retry("a")
	w.look()
	w.fail("a")
	w.look()
	w.told("a halt after a retry", "halted")
	w.fail("b")
	w.look()
	w.told("another failure of the same batch")
	w.retry("b")
	w.look()
	w.told("the first part of a retry")
	w.retry("a")
	w.fail("c")
	w.look()
	w.told("a halt before the leader has seen the retry", "halted")

	w.change("two")
	w.fail("a")
	w.change("three")
	w.fail("b")
	w.retry("b")
	w.says(w.told("two halts that ended while no server led", "halted", "halted"),
		"Revision 3 by `tester` changed `app`", "Revision 4 by", "`lockstep rollout undo app --to 1`")

	w.fail("a")
	w.apply(workers("rollout: {maxFailures: 1}"))
	w.look()
	w.told("a halt that a new policy ended", "halted")
	w.arrive("b", "c")
	w.look()
	w.told("a failure that keeps the pool from finishing", "halted")
	w.editNode("new", func(n *record.Node, _ *fleet.Fleet, _ *state.Tx) { n.Current = nil })
	w.look()
	w.arrive("new")
	w.look()
	w.told("a node that joined the halted pool")
	if queue := w.queue("masters"); len(queue) > 0 {
		t.Errorf("the receiver for another pool got %v", queue)
	}
}

func TestApprovalsAndFinishedRolloutsAreToldOnceWithOrWithoutALeader(t *testing.T) {
	w := newWorld(t)
	w.arrive("a", "b", "c")
	w.look()
	w.addReceiver("all", nowhere)
	w.change("one")
	w.arrive("a", "b", "c")
	w.change("two")
	w.says(w.told("a rollout that finished while no server led", "updated"), "(revision 2)")
	w.editNode("c", func(n *record.Node, _ *fleet.Fleet, _ *state.Tx) { n.HeldBy = "tester" })
	w.arrive("a", "b")
	w.look()
	w.says(w.told("a rollout without a held node", "updated"), "leaves out 1 node")

	reboot := func(cancel bool) {
		w.operate(func(o operate.Operator) { w.must(o.Reboot(&pb.RebootPoolRequest{Name: worker, Cancel: cancel})) })
	}
	reboot(false)
	w.arrive("a", "b")
	reboot(false)
	w.says(w.told("a reboot that another followed while no server led", "updated"), "rolling reboot")
	reboot(true)
	w.look()
	w.told("a reboot that was called off")

	w.apply(workers("rollout: {steps: [{nodes: 1, approve: true}, {nodes: 2, approve: true}]}"))
	w.change("three")
	for i, node := range []string{"a", "b"} {
		w.arrive(node)
		w.look()
		w.look()
		w.says(w.told("a step is done", "approval"), fmt.Sprint("--step ", i+1))
		w.operate(func(o operate.Operator) {
			_, err := o.Approve(&pb.ApprovePoolRequest{Name: worker})
			w.must(err)
		})
	}
	w.look()
	w.told("the last approval", "updated")
}

func TestEachStuckNodeIsToldOnce(t *testing.T) {
	w := newWorld(t)
	w.addReceiver("all", nowhere)
	for i := range notify.MaxReceivers - 1 { // One transaction then has room for only four notifications.
		w.addReceiver(fmt.Sprint("other", i), nowhere)
	}
	grant := func(name string, last pb.Phase, connected bool) {
		w.editNode(name, func(n *record.Node, f *fleet.Fleet, tx *state.Tx) {
			n.Current, n.Slot = nil, &record.Slot{Pool: worker, Time: timestamppb.New(tx.Now)}
			n.Attempt = &record.Attempt{Id: "x", Pool: worker, Target: f.Target(worker), Cost: pb.Cost_COST_REBOOT}
			if tx.Record(n.Attempt, last, ""); !connected {
				n.Session = nil
			}
		})
	}
	for i := range 9 {
		grant(fmt.Sprint("gone", i), phase.Rebooting, false)
	}
	grant("slow", phase.Granted, true)
	w.later = time.Minute
	w.look()
	w.told("an ordinary reboot")
	w.later = 3 * time.Minute
	w.look()
	w.says(w.told("overdue nodes", slices.Repeat([]string{"stuck"}, 9)...), "is not back 3m after its reboot", "`lockstep node release gone8`")
	w.later = 31 * time.Minute
	w.look()
	w.says(w.told("a long drain", "stuck"), "has not moved on from Granted")
	grant("gone0", phase.Rebooting, false)
	w.look()
	w.told("a node's next slot", "stuck")
}

func TestAQueueIsBoundedAndSentInOrder(t *testing.T) {
	w := newWorld(t)
	const extra = 70
	var mu sync.Mutex
	var got []string
	up := false
	receiver := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		if !up || len(got) == 20 {
			reply.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		got = append(got, r.Header.Get("Webhook-Id"))
	}))
	t.Cleanup(receiver.Close)
	w.addReceiver("all", receiver.URL)
	for first := 0; first < notify.MaxWaiting+extra; first += 10 {
		w.update(func(_ *fleet.Fleet, tx *state.Tx) {
			for i := range 10 {
				tx.Enqueue("all", &record.Notification{Id: fmt.Sprint(first + i)})
			}
			tx.Enqueue("deleted", &record.Notification{})
		})
	}
	w.background(func(ctx context.Context) { notify.Deliver(ctx, w.state, noFence, slog.New(slog.DiscardHandler)) })
	await := func(what string, holds func(*pb.Receiver) bool) {
		for changed, held := w.state.Changed(), false; ; changed = w.state.Changed() {
			if w.state.Peek(func(f *fleet.Fleet) { held = len(f.Notifications.Queues) == 1 && holds(notify.Status(f)[0]) }); held {
				return
			}
			select {
			case <-changed:
			case <-time.After(time.Minute):
				t.Fatalf("gave up waiting until %s", what)
			}
		}
	}
	await("the oldest are dropped", func(r *pb.Receiver) bool {
		return r.GetDroppedCount() == extra && r.GetWaitingCount() == notify.MaxWaiting && strings.Contains(r.GetFailure(), "503")
	})
	mu.Lock()
	up = true
	mu.Unlock()
	await("some are delivered", func(r *pb.Receiver) bool { return r.GetWaitingCount() <= notify.MaxWaiting-20 })
	mu.Lock()
	defer mu.Unlock()
	for i, id := range got {
		if id != fmt.Sprint(extra+i) {
			t.Fatalf("got %v", got)
		}
	}
}
