// Package session serves nodes: it records what they acknowledge and tells them what they are assigned.
// It never grants a slot, and frees one only on the holder's word.
package session

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/pki"
	"github.com/lockstep-fleet/lockstep/internal/wire"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/identity"
	"github.com/lockstep-fleet/lockstep/server/internal/kube"
	"github.com/lockstep-fleet/lockstep/server/internal/pkglist"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/restore"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

// Service is the node service.
type Service struct {
	pb.UnimplementedNodeServiceServer
	state   *state.State
	joins   *identity.Joins
	blobs   *blobs
	cluster *kube.Cluster // nil if there is none
	log     *slog.Logger
	pacer   pacer
	readers sync.WaitGroup
	pending pendingEntries
}

// New returns the node service. The cluster may be nil.
func New(st *state.State, s *store.Store, joins *identity.Joins, cluster *kube.Cluster, log *slog.Logger) *Service {
	return &Service{
		state: st, joins: joins, cluster: cluster, log: log, pacer: newPacer(),
		pending: pendingEntries{done: map[pkglist.Entry]chan struct{}{}},
		blobs:   newBlobs(st, s),
	}
}

// Close ends the service's goroutines. Every call must have returned.
func (s *Service) Close() { s.readers.Wait() }

// Join implements pb.NodeServiceServer.
func (s *Service) Join(ctx context.Context, req *pb.JoinRequest) (*pb.JoinResponse, error) {
	return s.joins.Join(ctx, req, func() (*record.Kubernetes, error) {
		if s.cluster == nil {
			return nil, nil
		}
		ctx, cancel := context.WithTimeout(ctx, clusterTimeout)
		defer cancel()
		facts, err := s.cluster.Lookup(ctx, req.GetName())
		if err != nil {
			return nil, wire.CannotServe.Errorf("the server cannot ask Kubernetes for this node's labels: %v", err)
		}
		return facts, nil
	})
}

// session is the state of one stream, and dies with it.
type session struct {
	*Service
	stream pb.NodeService_SessionServer
	node   pki.Identity
	record *record.Session
	// former is the id of the node's last session when this stream opened.
	former string
	// changed has a value if the assignment may have changed since it was last worked out.
	changed <-chan struct{}
	// told is the last assignment sent, and nil before the hello.
	told *pb.Assignment
	// policy is kept apart from it, and sent only when it changes.
	policy *pb.DisruptionPolicy
	prover restore.Prover
	// versions are the proven versions that the last assignment names, or nil.
	versions *fleet.ProvenVersions
	// answers are by the id of a question in the last assignment.
	answers map[string]partialAnswer
}

// Session implements pb.NodeServiceServer.
func (s *Service) Session(stream pb.NodeService_SessionServer) error {
	ctx := stream.Context()
	lease, err := s.state.Lease()
	if err != nil {
		return err
	}
	c := &session{Service: s, stream: stream, node: identity.Caller(ctx), record: &record.Session{Id: rand.Text(), Lease: lease.ID()}}
	if err := c.invite(); err != nil {
		return err
	}
	var stop func()
	c.changed, stop = s.state.WatchNode(c.node.Name)
	defer stop()
	var hungUp bool
	defer func() { c.close(ctx, lease, hungUp) }()

	requests, broken := c.read(ctx)
	silence := newSilence()
	defer silence.timer.Stop()
	// awaited is set while a new assignment waits for a turn. The answer to any request brings it along.
	var awaited turns
	var own turn
	defer func() { own.end() }()
	for err == nil {
		select {
		case req, ok := <-requests:
			if ok {
				awaited, err = nil, own.during(req, func() error { return c.handle(ctx, req) })
				silence.heard(c.told.GetHeartbeat().AsDuration())
			} else {
				hungUp, err = true, broken()
			}
		case <-c.changed:
			if awaited = c.turns(); awaited == nil && c.told != nil {
				err = c.assign(0)
				silence.told(c.told.GetHeartbeat().AsDuration())
			}
		case awaited <- struct{}{}:
			own.end()
			own, awaited = beginTurn(awaited), nil
			err = c.assign(0)
			silence.told(c.told.GetHeartbeat().AsDuration())
		case <-lease.Done():
			err = store.ErrLeaseLost
		case <-silence.timer.C:
			err = silence.rang()
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// turns returns those that the node's next assignment waits for, or nil.
func (c *session) turns() (awaited turns) {
	c.state.Peek(func(f *fleet.Fleet) {
		if n, err := c.owned(f); err == nil && c.told != nil {
			awaited = c.pacer.turnsFor(f, n, c.told)
		}
	})
	return awaited
}

// invite notes the node's session, and sends the header that a node awaits before its hello. A hello that a partition
// holds up until the node has gone to another server can so be told from a new one.
// The call's authorization has brought the mirror up to date.
func (c *session) invite() (err error) {
	c.state.Peek(func(f *fleet.Fleet) {
		var n *fleet.Node
		if n, err = c.member(f); err == nil {
			c.former = n.GetLastSession()
		}
	})
	if err != nil {
		return err
	}
	return c.stream.SendHeader(nil)
}

// read receives in a goroutine of its own, because only the handler's return interrupts a Recv. Once the channel is closed,
// broken says why.
func (c *session) read(ctx context.Context) (_ <-chan *pb.SessionRequest, broken func() error) {
	requests := make(chan *pb.SessionRequest)
	var err error
	c.readers.Go(func() {
		defer close(requests)
		for err == nil {
			var req *pb.SessionRequest
			if req, err = c.stream.Recv(); err != nil {
				return
			}
			select {
			case requests <- req:
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
	})
	return requests, func() error { return err }
}

func (c *session) handle(ctx context.Context, req *pb.SessionRequest) error {
	if req.GetId() == 0 || (req.GetHello() != nil) != (c.told == nil) {
		return status.Error(codes.InvalidArgument, "a session starts with one hello, and every request has an id above 0")
	}
	resp := &pb.SessionResponse{Id: req.GetId(), Message: &pb.SessionResponse_Receipt{Receipt: &pb.Receipt{}}}
	var err error
	switch m := req.GetMessage().(type) {
	case *pb.SessionRequest_Hello:
		if err := c.open(ctx, m.Hello); err != nil {
			return err
		}
		return c.assign(req.GetId())
	case *pb.SessionRequest_Acknowledgement:
		if err := c.addChanges(ctx, m.Acknowledgement.GetPackages()); err != nil {
			return err
		}
		err = c.update(ctx, func(f *fleet.Fleet, tx *state.Tx, n *fleet.Node) error {
			if err := c.checkDrained(f, n, m.Acknowledgement); err != nil {
				return err
			}
			return Acknowledge(f, tx, n, m.Acknowledgement)
		})
		if ack := m.Acknowledgement; err == nil && ack.GetPhase() == phase.Failed {
			c.log.Warn("a node failed", "node", c.node.Name, "reason", ack.GetReason(), "hook", cleanName(ack.GetHook()))
		}
	case *pb.SessionRequest_Report:
		err = c.update(ctx, func(_ *fleet.Fleet, tx *state.Tx, n *fleet.Node) error { Report(tx, n, m.Report); return nil })
	case *pb.SessionRequest_Heartbeat:
		err = c.heartbeat(ctx)
	case *pb.SessionRequest_Inventory:
		err = c.takeInventory(ctx, m.Inventory)
	case *pb.SessionRequest_Facts:
		facts := cleanFacts(m.Facts.GetFacts())
		err = c.update(ctx, func(_ *fleet.Fleet, tx *state.Tx, n *fleet.Node) error { tx.PutFacts(n, facts); return nil })
	case *pb.SessionRequest_Survey:
		err = c.takeSurvey(ctx, m.Survey)
	case *pb.SessionRequest_AnswerPiece:
		err = c.takePiece(ctx, m.AnswerPiece)
	case *pb.SessionRequest_FailureLog:
		err = c.update(ctx, func(_ *fleet.Fleet, tx *state.Tx, n *fleet.Node) error { return KeepFailureLog(tx, n, m.FailureLog) })
	case *pb.SessionRequest_KeyListRequest:
		var list *pb.KeyList
		list, err = c.keyList(ctx, m.KeyListRequest)
		resp.Message = &pb.SessionResponse_KeyList{KeyList: list}
	case *pb.SessionRequest_KeyReport:
		err = c.update(ctx, func(f *fleet.Fleet, tx *state.Tx, n *fleet.Node) error { ReportKeys(f, tx, n, m.KeyReport); return nil })
	case *pb.SessionRequest_RenewalRequest:
		var renewal *pb.JoinResponse
		renewal, err = c.joins.Certify(c.node.Name, c.node.Certificate.PublicKey)
		resp.Message = &pb.SessionResponse_Renewal{Renewal: renewal}
	case *pb.SessionRequest_ChunkRequest:
		var data []byte
		data, err = c.chunk(ctx, m.ChunkRequest)
		resp.Message = &pb.SessionResponse_Chunk{Chunk: &pb.Chunk{Data: data}}
	case *pb.SessionRequest_SecretRequest:
		var value []byte
		value, err = c.secret(ctx, m.SecretRequest)
		resp.Message = &pb.SessionResponse_Chunk{Chunk: &pb.Chunk{Data: value}}
	case *pb.SessionRequest_DrainRequest:
		var progress *pb.DrainProgress
		progress, err = c.drain(ctx, m.DrainRequest)
		resp.Message = &pb.SessionResponse_DrainProgress{DrainProgress: progress}
	default:
		err = refusal("this server does not know that request")
	}
	if why, ok := errors.AsType[refusal](err); ok {
		resp.Message = &pb.SessionResponse_Refusal{Refusal: &pb.Refusal{Message: string(why)}}
	} else if err != nil {
		return err
	}
	// What the request changed goes first, so that a node with a receipt never acts on an older assignment.
	if err := c.assign(0); err != nil {
		return err
	}
	return c.send(resp)
}

func (c *session) send(resp *pb.SessionResponse) error {
	resp.Proof = c.prover.Take()
	return c.stream.Send(resp)
}

// heartbeat looks at the mirror first, so that the heartbeats of an idle fleet never reach etcd.
func (c *session) heartbeat(ctx context.Context) error {
	var awaited bool
	told := c.told.GetHealthRequest()
	c.state.Peek(func(f *fleet.Fleet) {
		n, err := c.owned(f)
		awaited = err == nil && AwaitsHeartbeat(n, told)
	})
	if !awaited {
		return nil
	}
	return c.update(ctx, func(_ *fleet.Fleet, tx *state.Tx, n *fleet.Node) error {
		Heartbeat(tx, n, told)
		return nil
	})
}

func (c *session) open(ctx context.Context, hello *pb.Hello) error {
	if hello.GetProtocolLevel() < 1 {
		return status.Error(codes.InvalidArgument, "the hello names no protocol level")
	}
	foreign, err := c.foreign(ctx, hello)
	if err != nil {
		return err
	}
	var admitted bool
	err = c.state.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
		n, err := c.member(f)
		if err != nil {
			return err
		}
		if foreign && n.GetHeldBy() == "" && n.GetRestored() == nil {
			n = &fleet.Node{Node: n.Draft(), Pool: n.Pool}
			n.HeldBy = "the join"
			tx.Audit(n.GetHeldBy(), "hold node "+n.GetName()+", which runs a config that this server did not give it")
		}
		if Late(n, c.former) {
			return status.Errorf(codes.Aborted, "another session of node %s began while this hello was on its way", c.node.Name)
		}
		admitted = Greet(f, tx, n, c.record, hello, trustOf(f, c.node, hello))
		return nil
	})
	if err == nil && !admitted {
		return status.Errorf(codes.Aborted, "another daemon speaks for node %[1]s, or did a moment ago; if this lasts, "+
			"two machines have a copy of one /var/lib/lockstep, and `lockstep get nodes %[1]s` says what to do", c.node.Name)
	}
	return err
}

// close marks the node offline, unless it has a newer session, or the end of the lease has done that for all.
func (c *session) close(ctx context.Context, lease *store.Lease, hungUp bool) {
	select {
	case <-lease.Done():
		return
	default:
	}
	// If etcd is unreachable the lease is lost too, which ends the retries.
	for ctx = context.WithoutCancel(ctx); ; {
		err := c.state.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
			// The session may have ended because its CA was dropped, so only the key counts here.
			if n := f.Nodes[c.node.Name]; bytes.Equal(n.Key(), c.node.KeyDigest) {
				End(tx, n, c.record, hungUp)
			}
			return nil
		})
		if err == nil {
			return
		}
		select {
		case <-lease.Done():
			return
		case <-time.After(time.Second):
		}
	}
}

func (c *session) update(ctx context.Context, change func(*fleet.Fleet, *state.Tx, *fleet.Node) error) error {
	return c.state.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
		n, err := c.owned(f)
		if err != nil {
			return err
		}
		return change(f, tx, n)
	})
}

// member returns the node's record if the certificate is for the key in it.
func (c *session) member(f *fleet.Fleet) (*fleet.Node, error) {
	if err := identity.Standing(f, c.node); err != nil {
		return nil, err
	}
	return f.Nodes[c.node.Name], nil
}

// owned is member if this is also the node's newest session.
func (c *session) owned(f *fleet.Fleet) (*fleet.Node, error) {
	n, err := c.member(f)
	if err == nil && !Owns(c.record, n) {
		return nil, status.Errorf(codes.Aborted,
			"a newer session of node %s took over; if this repeats, two machines have a copy of one /var/lib/lockstep", c.node.Name)
	}
	return n, err
}

// assign sends the node's assignment: in answer to a request, or with id 0 if it changed.
func (c *session) assign(id uint64) (err error) {
	select {
	case <-c.changed:
	default:
	}
	var next *pb.Assignment
	var inputs *pb.Inputs
	var news bool
	c.state.Peek(func(f *fleet.Fleet) {
		var n *fleet.Node
		if n, err = c.owned(f); err == nil {
			next = Assignment(f, n, c.drains(f, n))
			if next.GetTarget().GetHash() != c.told.GetTarget().GetHash() {
				inputs = f.Inputs(n)
			}
			c.versions = f.ProvenVersions(n)
			c.prover.Signer = restore.SignerOf(f)
			news, err = c.prover.Look(f, n, time.Now())
		}
	})
	if err != nil {
		return err
	}
	policy := next.GetDisruption()
	samePolicy := proto.Equal(policy, c.policy)
	if next.Disruption, c.policy = nil, policy; id == 0 && !news && samePolicy && proto.Equal(next, c.told) {
		return nil
	}
	if c.told = next; !samePolicy || inputs != nil {
		next = proto.CloneOf(next)
		if next.Inputs = inputs; !samePolicy {
			next.Disruption = policy
		}
	}
	return c.send(&pb.SessionResponse{Id: id, Message: &pb.SessionResponse_Assignment{Assignment: next}})
}
