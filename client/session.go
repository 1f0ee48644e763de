package client

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/metadata"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/ticket"
	"github.com/lockstep-fleet/lockstep/internal/wire"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// silenceTimeout is how long a server that owes an answer may say nothing before the session counts as lost.
const silenceTimeout = 30 * time.Second

// defaultProtocolLevel is that of a hello which names none. An agent must ask for a higher level itself, since that binds
// it to answer health requests.
const defaultProtocolLevel = 1

// ErrRefused means that the server does not allow a request, and that repeating it will not help.
// After a refused acknowledgement, the node must undo its attempt.
var ErrRefused = errors.New("the server refused")

var errClosed = errors.New("the session is closed")

// Session is one stream between a node and a server, on a connection of its own. It does not reconnect: when it ends,
// open another, and repeat the acknowledgement that had no receipt. It sends heartbeats by itself. Its methods may be
// called at the same time.
type Session struct {
	router *router
	server *endpoint
	stream pb.NodeService_SessionClient
	// unguard stops the watch on the server's silence.
	unguard func()
	// fleet is the addresses that the server named.
	fleet []string
	life  context.Context
	end   context.CancelCauseFunc
	done  chan struct{}

	closing atomic.Bool
	sending sync.Mutex

	mu         sync.Mutex
	lastID     uint64
	waiting    map[uint64]chan *pb.SessionResponse
	watchdog   *time.Timer // runs while anything is waiting
	pulse      *time.Timer // runs from the last request to the next heartbeat
	due        time.Time
	heard      time.Time // of the last response
	assignment *pb.Assignment
	changed    chan struct{}
	proof      []byte
}

// WithProof returns a context in which OpenSession shows the server what [Session.Proof] last returned.
func WithProof(ctx context.Context, proof []byte) context.Context {
	if len(proof) == 0 {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, wire.ProofHeader, string(proof))
}

// OpenSession dials a server with a node's credentials and says hello. It returns once the first assignment has come.
// The context covers only the opening. An error with the code PermissionDenied means that the node was deleted.
// A hello that names no protocol level says level 1.
func OpenSession(ctx context.Context, cfg Config, hello *pb.Hello) (*Session, error) {
	config, err := cfg.tls()
	if err != nil {
		return nil, err
	}
	config.NextProtos = append(config.NextProtos, wire.NodeProtocol)
	config.ClientSessionCache = ticket.Cache(ctx, config.Certificates[0].Certificate[0])
	r, err := newRouter(cfg.Servers, config)
	if err != nil {
		return nil, err
	}
	var s *Session
	err = r.inTurn(ctx, func(server *endpoint) (again bool, err error) {
		s, err = openSession(ctx, r, server, hello)
		return true, err
	})
	if err != nil {
		_ = r.close() // It fails only if it is closed already.
		return nil, err
	}
	r.keepOnly(s.server)
	return s, nil
}

func openSession(ctx context.Context, r *router, server *endpoint, hello *pb.Hello) (*Session, error) {
	conn, err := r.connect(server)
	if err != nil {
		return nil, err
	}
	s := &Session{router: r, server: server, done: make(chan struct{}), waiting: map[uint64]chan *pb.SessionResponse{}, changed: make(chan struct{})}
	s.life, s.end = context.WithCancelCause(context.WithoutCancel(ctx))
	s.watchdog = time.AfterFunc(silenceTimeout, func() { s.fail(wire.NoAnswer.Errorf("no answer in %s", silenceTimeout)) })
	s.pulse = time.AfterFunc(math.MaxInt64, s.beat)
	defer context.AfterFunc(ctx, func() { s.end(ctx.Err()) })()
	s.unguard = r.guard(s.life, server, s.awaitPing, s.fail)

	if s.stream, err = pb.NewNodeServiceClient(conn).Session(s.life); err != nil {
		s.fail(err)
		close(s.done)
		s.stop()
		return nil, s.Err()
	}
	// The hello waits for the header, which lets the server tell if it arrives after a newer one.
	header, _ := s.stream.Header() // Without one the stream has ended, and receive learns why.
	s.fleet = slices.DeleteFunc(header.Get(wire.ServersHeader), func(address string) bool { return checkServers([]string{address}) != nil })
	go s.receive()
	greeting := &pb.Hello{ProtocolLevel: defaultProtocolLevel}
	proto.Merge(greeting, hello)
	if _, err := s.call(ctx, &pb.SessionRequest{Message: &pb.SessionRequest_Hello{Hello: greeting}}); err != nil {
		s.stop()
		return nil, err
	}
	return s, nil
}

// Close ends the session and its connection.
func (s *Session) Close() {
	// The connection goes first, so that the stream needs no message of its own to end it.
	s.closing.Store(true)
	_ = s.router.close()
	s.stop()
}

func (s *Session) stop() {
	s.end(errClosed)
	s.mu.Lock()
	s.watchdog.Stop()
	s.pulse.Stop()
	s.mu.Unlock()
	s.unguard()
	<-s.done
}

// Servers returns the addresses that the fleet's servers advertised when the session opened. It is empty for a server
// with an embedded etcd. Keep them, and put them after your own in [Config.Servers].
func (s *Session) Servers() []string { return slices.Clone(s.fleet) }

// Done is closed when the session has ended. It must still be closed.
func (s *Session) Done() <-chan struct{} { return s.life.Done() }

// Err says why the session ended, or returns nil.
func (s *Session) Err() error { return context.Cause(s.life) }

// Assignment returns the latest assignment, and a channel that is closed when there is a newer one.
// By the time an acknowledgement has its receipt, the assignment reflects it. It always has the disruption policy, and
// the inputs that go with its target.
func (s *Session) Assignment() (*pb.Assignment, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.assignment, s.changed
}

// Proof returns the server's latest signed word on how far its store has come, or nil. Keep it on disk before you act on an
// assignment or a receipt, and open each session [WithProof]. A server whose store went back in time notices that by it.
func (s *Session) Proof() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.proof
}

// Acknowledge puts a phase on record. A nil error is the receipt, without which the node must not go on.
func (s *Session) Acknowledge(ctx context.Context, ack *pb.Acknowledgement) error {
	return s.commit(ctx, &pb.SessionRequest{Message: &pb.SessionRequest_Acknowledgement{Acknowledgement: ack}})
}

// Report replaces the node's report. Nil clears it.
func (s *Session) Report(ctx context.Context, report *pb.Report) error {
	if report == nil {
		report = &pb.Report{}
	}
	return s.commit(ctx, &pb.SessionRequest{Message: &pb.SessionRequest_Report{Report: report}})
}

// SendInventory replaces what the server knows of the node's packages. Send one whenever its digest is not the assignment's.
func (s *Session) SendInventory(ctx context.Context, inventory *pb.Inventory) error {
	return s.commit(ctx, &pb.SessionRequest{Message: &pb.SessionRequest_Inventory{Inventory: inventory}})
}

// SendFacts replaces the facts that the hello gave.
func (s *Session) SendFacts(ctx context.Context, facts map[string]string) error {
	return s.commit(ctx, &pb.SessionRequest{Message: &pb.SessionRequest_Facts{Facts: &pb.Facts{Facts: facts}}})
}

// SendSurvey says what the patch that the assignment asks about would do.
func (s *Session) SendSurvey(ctx context.Context, survey *pb.Survey) error {
	return s.commit(ctx, &pb.SessionRequest{Message: &pb.SessionRequest_Survey{Survey: survey}})
}

// Drain asks for one try at the server's part of a drain or undrain, which an assignment with ServerDrains calls for.
func (s *Session) Drain(ctx context.Context, req *pb.DrainRequest) (*pb.DrainProgress, error) {
	resp, err := s.call(ctx, &pb.SessionRequest{Message: &pb.SessionRequest_DrainRequest{DrainRequest: req}})
	return resp.GetDrainProgress(), err
}

// Fetch writes a blob of the node's present target to w. If it returns an error, what it wrote must be thrown away.
func (s *Session) Fetch(ctx context.Context, blob *pb.Blob, w io.Writer) error {
	hash := sha256.New()
	for offset := int64(0); offset < blob.GetSize(); {
		resp, err := s.call(ctx, &pb.SessionRequest{Message: &pb.SessionRequest_ChunkRequest{
			ChunkRequest: &pb.ChunkRequest{Digest: blob.GetDigest(), Offset: offset},
		}})
		if err != nil {
			return err
		}
		data := resp.GetChunk().GetData()
		if len(data) == 0 {
			break
		}
		if _, err := io.MultiWriter(hash, w).Write(data); err != nil {
			return err
		}
		offset += int64(len(data))
	}
	if hex.EncodeToString(hash.Sum(nil)) != blob.GetDigest() {
		return errors.New("a blob from the server does not match its digest")
	}
	return nil
}

// Secret returns the value of a secret in the inputs of the node's present target.
func (s *Session) Secret(ctx context.Context, secret *pb.SecretVersion) ([]byte, error) {
	resp, err := s.call(ctx, &pb.SessionRequest{Message: &pb.SessionRequest_SecretRequest{SecretRequest: secret}})
	return resp.GetChunk().GetData(), err
}

func (s *Session) commit(ctx context.Context, req *pb.SessionRequest) error {
	resp, err := s.call(ctx, req)
	if err == nil && resp.GetReceipt() == nil {
		return errors.New("the server answered with something other than a receipt")
	}
	return err
}

func (s *Session) call(ctx context.Context, req *pb.SessionRequest) (*pb.SessionResponse, error) {
	answer := make(chan *pb.SessionResponse, 1)
	s.mu.Lock()
	s.lastID++
	req.Id = s.lastID
	if s.waiting[req.GetId()] = answer; len(s.waiting) == 1 && s.Err() == nil {
		s.watchdog.Reset(silenceTimeout)
	}
	s.planHeartbeat(true)
	s.mu.Unlock()

	s.sending.Lock()
	err := s.stream.Send(req)
	s.sending.Unlock()
	if err != nil && !errors.Is(err, io.EOF) { // After io.EOF, receive learns the real reason.
		s.fail(err)
	}
	select {
	case resp := <-answer:
		if refusal := resp.GetRefusal(); refusal != nil {
			return nil, fmt.Errorf("%w: %s", ErrRefused, refusal.GetMessage())
		}
		return resp, nil
	case <-s.life.Done():
		return nil, s.Err()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *Session) receive() {
	defer close(s.done)
	for {
		resp, err := s.stream.Recv()
		if err != nil {
			s.fail(err)
			return
		}
		s.mu.Lock()
		s.heard = time.Now()
		if proof := resp.GetProof(); len(proof) > 0 {
			s.proof = proof
		}
		if assignment := resp.GetAssignment(); assignment != nil {
			assignment.Disruption = cmp.Or(assignment.GetDisruption(), s.assignment.GetDisruption())
			if assignment.GetTarget().GetHash() == s.assignment.GetTarget().GetHash() {
				assignment.Inputs = cmp.Or(assignment.GetInputs(), s.assignment.GetInputs())
			}
			s.assignment = assignment
			s.planHeartbeat(false)
			close(s.changed)
			s.changed = make(chan struct{})
		}
		if answer := s.waiting[resp.GetId()]; answer != nil {
			answer <- resp
			delete(s.waiting, resp.GetId())
		}
		if len(s.waiting) > 0 {
			s.watchdog.Reset(silenceTimeout)
		} else {
			s.watchdog.Stop()
		}
		s.mu.Unlock()
	}
}

func (s *Session) fail(err error) {
	if s.closing.Load() {
		err = errClosed
	}
	s.end(explain([]string{s.server.address}, err))
}
