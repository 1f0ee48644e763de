package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/backoff"
	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/expand"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/ticket"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// node speaks the whole protocol through the SDK, with a certificate and a connection of its own. Its host is instant.
type node struct {
	*herd
	name    string
	config  client.Config
	session *client.Session
	hello   *pb.Hello
	blobs   map[string]bool
	ticket  ticketFile
}

// ticketFile stands for the file in which the daemon keeps its TLS ticket across a reboot.
type ticketFile struct{ data atomic.Value }

func (f *ticketFile) Load() []byte {
	data, _ := f.data.Load().([]byte)
	return data
}

func (f *ticketFile) Save(data []byte) { f.data.Store(data) }

// run follows the node's assignments.
func (n *node) run(ctx context.Context) error {
	defer func() { n.session.Close() }()
	for {
		assignment, changed := n.session.Assignment()
		if assignment.GetTarget().GetHash() != n.hello.GetCurrent().GetHash() {
			if err := n.update(ctx, assignment.GetTarget(), assignment.GetInputs()); err != nil {
				return err
			}
			continue
		}
		select {
		case <-changed:
		case <-n.session.Done():
			if err := n.reconnect(ctx); err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// connect opens a session. As the daemon does, the node learns of the other servers, and takes them in an order of its own.
func (n *node) connect(ctx context.Context) error {
	if n.session != nil {
		last, _ := n.session.Assignment()
		ctx = backoff.WithPatience(ctx, last.GetReconnectSpread().AsDuration())
	}
	session, err := client.OpenSession(ticket.With(ctx, &n.ticket), n.config, n.hello)
	if err != nil {
		return err
	}
	n.session = session
	if given := n.config.Servers[0]; len(session.Servers()) > len(n.config.Servers) {
		others := slices.DeleteFunc(session.Servers(), func(address string) bool { return address == given })
		mathrand.Shuffle(len(others), func(i, j int) { others[i], others[j] = others[j], others[i] })
		n.config.Servers = append([]string{given}, others...)
	}
	return nil
}

// persist repeats a piece of work on a new session for as long as it loses its session.
func (n *node) persist(ctx context.Context, work func() error) error {
	for {
		err := work()
		if err == nil || n.session.Err() == nil {
			return err
		}
		if err := n.reconnect(ctx); err != nil {
			return err
		}
	}
}

// reconnect backs off as the daemon does.
func (n *node) reconnect(ctx context.Context) error {
	if !n.tally.mayLoseSessions.Load() {
		return fmt.Errorf("the session was lost: %w", n.session.Err())
	}
	n.session.Close()
	last, _ := n.session.Assignment()
	for wait := backoff.After(last.GetHeartbeat().AsDuration(), last.GetReconnectSpread().AsDuration()); ; {
		if err := sleep(ctx, wait.Next()); err != nil {
			return err
		}
		if n.connect(ctx) == nil {
			n.tally.returned.Add(1)
			return nil
		}
	}
}

// update makes one attempt. The first target is empty, and needs no slot.
func (n *node) update(ctx context.Context, target *pb.RenderedRef, inputs *pb.Inputs) error {
	if err := n.persist(ctx, func() error { return n.fetch(ctx, target, inputs) }); err != nil {
		return err
	}
	cost, steps := pb.Cost_COST_UNCHANGED, []pb.Phase{phase.Fetched, phase.Done}
	if n.hello.GetCurrent() != nil {
		cost, steps = pb.Cost_COST_REBOOT, wholeUpdate
	}
	n.hello.Attempt = rand.Text()
	for _, step := range steps {
		if err := n.take(ctx, &pb.Acknowledgement{Attempt: n.hello.GetAttempt(), Phase: step, Target: target, Cost: cost}); err != nil {
			return fmt.Errorf("%s: %w", phase.Name(step), err)
		}
		n.hello.Phase = step
	}
	n.hello.Attempt, n.hello.Phase = "", pb.Phase_PHASE_UNSPECIFIED
	n.tally.done.Add(1)
	return nil
}

var wholeUpdate = []pb.Phase{phase.Fetched, phase.Granted, phase.Drained, phase.Staged, phase.Rebooting, phase.Verified, phase.Done}

func (n *node) take(ctx context.Context, ack *pb.Acknowledgement) error {
	switch ack.GetPhase() {
	case phase.Granted:
		if err := n.persist(ctx, func() error { return n.awaitGrant(ctx) }); err != nil {
			return err
		}
		return n.tally.leave()
	case phase.Verified:
		// The reboot.
		n.session.Close()
		n.hello.Process, n.hello.BootId = rand.Text(), rand.Text()
		if err := n.connect(ctx); err != nil {
			if err := n.reconnect(ctx); err != nil {
				return err
			}
		}
	case phase.Done:
		if ack.GetCost() == pb.Cost_COST_REBOOT {
			n.tally.out.Add(-1)
		}
		n.hello.Current = ack.GetTarget()
	default:
	}
	began := time.Now()
	n.hello.Phase, n.hello.PendingPhase = ack.GetPhase(), ack.GetPhase()
	err := n.persist(ctx, func() error { return n.session.Acknowledge(ctx, ack) })
	n.hello.PendingPhase = pb.Phase_PHASE_UNSPECIFIED
	n.receipts.add(time.Since(began))
	return err
}

func (n *node) awaitGrant(ctx context.Context) error {
	for {
		assignment, changed := n.session.Assignment()
		if assignment.GetGrant().GetAttempt() == n.hello.GetAttempt() {
			return nil
		}
		select {
		case <-changed:
		case <-n.session.Done():
			return errors.Join(errors.New("the session was lost"), n.session.Err())
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// fetch downloads the spec and the contents that the node lacks, and expands the templates.
func (n *node) fetch(ctx context.Context, target *pb.RenderedRef, inputs *pb.Inputs) error {
	var data bytes.Buffer
	spec := &pb.MachineSpec{}
	if err := n.session.Fetch(ctx, target.GetSpec(), &data); err != nil {
		return err
	}
	if err := proto.Unmarshal(data.Bytes(), spec); err != nil {
		return err
	}
	needed := map[string]bool{}
	for _, b := range blob.Needed(spec) {
		if needed[b.GetDigest()] = true; !n.blobs[b.GetDigest()] && !b.GetTemplate() {
			if err := n.session.Fetch(ctx, b, io.Discard); err != nil {
				return err
			}
		}
	}
	if n.blobs = needed; !expand.Needed(spec) {
		return nil
	}
	return n.expand(ctx, spec, inputs)
}

// expand downloads the templates, and holds that each comes to the node's own value.
func (n *node) expand(ctx context.Context, spec *pb.MachineSpec, inputs *pb.Inputs) error {
	result, err := expand.Spec(spec, func(b *pb.Blob) ([]byte, error) {
		var source bytes.Buffer
		err := n.session.Fetch(ctx, b, &source)
		return source.Bytes(), err
	}, expand.Node{Inputs: inputs, Facts: n.hello.GetFacts()})
	if err != nil {
		return err
	}
	for _, contents := range result.Contents {
		if !bytes.HasPrefix(contents, []byte(valueOf(n.name)+" "+n.name)) {
			return fmt.Errorf("the template came to %.60q", contents)
		}
		n.tally.expanded.Add(1)
	}
	return nil
}
