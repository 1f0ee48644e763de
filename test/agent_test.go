package test

import (
	"crypto/rand"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// agent is a node that a test moves by hand through the SDK. It speaks level 2 unless its hello is changed.
type agent struct {
	*rig.Node
	t       *testing.T
	config  client.Config
	hello   *pb.Hello
	session *client.Session
}

func newAgent(t *testing.T, f *rig.Fleet, name, token string) *agent {
	t.Helper()
	config, err := client.Join(t.Context(), client.Config{Servers: []string{f.Address}}, name, token)
	rig.Must(t, err)
	hello := &pb.Hello{ProtocolLevel: 2, Process: rand.Text(), BootId: rand.Text()}
	return &agent{Node: f.Node(name), t: t, config: config, hello: hello}
}

// joinAgent returns a connected agent that is done on its target.
func joinAgent(t *testing.T, f *rig.Fleet, name string) *agent {
	t.Helper()
	a := newAgent(t, f, name, f.Token)
	a.connect()
	a.settle()
	return a
}

// settle acknowledges that the agent has its target already.
func (a *agent) settle() {
	a.t.Helper()
	a.begin(&pb.Acknowledgement{Cost: pb.Cost_COST_UNCHANGED})
	a.say(phase.Done)
}

// copy returns another machine with the agent's key and journal.
func (a *agent) copy() *agent {
	other := &agent{Node: a.Node, t: a.t, config: a.config, hello: proto.CloneOf(a.hello)}
	other.hello.Process, other.hello.BootId = rand.Text(), rand.Text()
	return other
}

func (a *agent) dial() error {
	session, err := client.OpenSession(a.t.Context(), a.config, a.hello)
	if err == nil {
		a.session = session
		a.t.Cleanup(session.Close)
	}
	return err
}

func (a *agent) connect() {
	a.t.Helper()
	rig.Must(a.t, a.dial())
}

// hangUp closes the session, and waits until the server has noticed.
func (a *agent) hangUp() {
	a.t.Helper()
	a.session.Close()
	rig.Eventually(a.t, a.Name+" is offline", func() bool { return !a.Status().GetConnected() })
}

// keepKnocking opens a session whenever the agent has none, as a daemon does, until the test ends.
func keepKnocking(t *testing.T, a *agent) {
	ctx := t.Context()
	var knocking sync.WaitGroup
	knocking.Go(func() {
		for ctx.Err() == nil {
			if session, err := client.OpenSession(ctx, a.config, a.hello); err == nil {
				select {
				case <-session.Done():
				case <-ctx.Done():
				}
				session.Close()
			}
			select {
			case <-time.After(time.Second):
			case <-ctx.Done():
			}
		}
	})
	t.Cleanup(knocking.Wait)
}

func (a *agent) assignment() *pb.Assignment {
	assigned, _ := a.session.Assignment()
	return assigned
}

// begin says Fetched for a new attempt at the pool's target.
func (a *agent) begin(ack *pb.Acknowledgement) {
	a.t.Helper()
	target := a.Status().GetTarget()
	rig.Eventually(a.t, a.Name+" is told its target", func() bool { return a.assignment().GetTarget().GetName() == target })
	a.hello.Attempt, a.hello.Target, ack.Phase = rand.Text(), a.assignment().GetTarget(), phase.Fetched
	rig.Must(a.t, a.acknowledge(ack))
}

func (a *agent) fetch(failingChecks ...string) {
	a.t.Helper()
	a.begin(&pb.Acknowledgement{Cost: pb.Cost_COST_REBOOT, FailingChecks: failingChecks})
}

func (a *agent) acknowledge(ack *pb.Acknowledgement) error {
	ack.Attempt, ack.Target = a.hello.GetAttempt(), a.hello.GetTarget()
	if err := a.session.Acknowledge(a.t.Context(), ack); err != nil {
		return err
	}
	a.hello.Phase = ack.GetPhase()
	if ack.GetPhase() == phase.Done {
		a.hello.Current = a.hello.GetTarget()
	}
	if phase.Ends(ack.GetPhase()) {
		a.hello.Attempt, a.hello.Phase, a.hello.Target = "", phase.None, nil
	}
	return nil
}

func (a *agent) say(phases ...pb.Phase) {
	a.t.Helper()
	for _, p := range phases {
		rig.Must(a.t, a.acknowledge(&pb.Acknowledgement{Phase: p}))
	}
}

func (a *agent) report(r *pb.Report) {
	a.t.Helper()
	rig.Must(a.t, a.session.Report(a.t.Context(), r))
}

func (a *agent) granted() bool {
	return a.hello.GetAttempt() != "" && a.assignment().GetGrant().GetAttempt() == a.hello.GetAttempt()
}

func (a *agent) takeGrant() {
	a.t.Helper()
	rig.Eventually(a.t, a.Name+" is granted", a.granted)
	a.hello.Phase = phase.Granted
}

func (a *agent) waits() {
	a.t.Helper()
	rig.Steadily(a.t, a.Name+" has no grant", func() bool { return !a.granted() })
}

// update takes the agent from Fetched to Done.
func (a *agent) update() {
	a.t.Helper()
	a.takeGrant()
	a.say(phase.Drained, phase.Staged, phase.Rebooting, phase.Verified, phase.Done)
}

// nextHealthRequest waits for a request other than an earlier one.
func (a *agent) nextHealthRequest(earlier int64) (request int64) {
	a.t.Helper()
	rig.Eventually(a.t, a.Name+" is asked for its health", func() bool {
		request = a.assignment().GetHealthRequest()
		return request != 0 && request != earlier
	})
	return request
}
