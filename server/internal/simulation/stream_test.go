package simulation

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/lockstep-fleet/lockstep/server/internal/restore"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	sim "github.com/lockstep-fleet/lockstep/internal/simulation"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/session"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

// keepalive is how long an end may take to notice that the other is gone.
const keepalive = 20 * time.Second

var (
	errDeleted    = errors.New("the node was deleted")
	errSuperseded = errors.New("a newer session took over")
)

// stream is a session: the wire, and the server's end. Messages on it stay in order, so one that is lost takes all later
// ones with it. Those of an old stream may arrive after those of a new one.
type stream struct {
	*server
	node    string
	key     string
	level   int32
	record  *record.Session
	receive func(*pb.SessionResponse)
	broken  func(deleted bool)

	// up and down are when the last message in each direction arrives.
	up, down time.Duration
	cut      bool
	queue    []*pb.SessionRequest
	told     []byte
	busy     bool
	ended    bool
	// former is the node's last session when the stream opened.
	former          string
	invited, closed bool
	// hungUp means that the node's closing of the stream is what ended it.
	hungUp bool
	// healthRequest is the one in the last assignment that was sent.
	healthRequest int64
	// proof is what the node opened the stream with.
	proof  *record.Proof
	prover restore.Prover
}

var signer = restore.Signer("the fleet's key")

func (r *run) Dial(node string, proof []byte, receive func(*pb.SessionResponse), broken func(bool)) sim.Stream {
	r.sessions++
	s := sim.Pick(r.World, r.servers...)
	st := &stream{
		server: s, node: node, key: r.keys[node], record: &record.Session{Id: strconv.Itoa(r.sessions), Lease: s.lease}, receive: receive, broken: broken,
		proof: signer.Open([]byte(r.keys[node]), proof), prover: restore.Prover{Signer: signer},
	}
	if s.lease == 0 {
		st.breakOff(false)
	} else {
		s.streams = append(s.streams, st)
	}
	return st
}

// carry returns how long a message takes, unless it is lost.
func (st *stream) carry(last *time.Duration) (time.Duration, bool) {
	if !st.cut && st.Fault(120) {
		st.lose()
	}
	*last = max(*last, st.Now+st.lag())
	return *last - st.Now, !st.cut
}

// lose cuts the wire, which each end notices in its own time.
func (st *stream) lose() {
	st.Logf(st.node, "its session %s is cut", st.record.GetId())
	st.cut = true
	st.After(st.Within(keepalive), func() { st.broken(false) })
	st.later(st.Within(keepalive), func() { st.end(nil) })
}

func (st *stream) Send(req *pb.SessionRequest) {
	if ack := req.GetAcknowledgement(); ack != nil {
		st.said[step{ack.GetAttempt(), ack.GetPhase()}] = true
		if len(ack.GetPackages()) > 0 {
			st.changes[ack.GetAttempt()] = ack.GetPackages()
		}
	}
	for _, report := range []*pb.Report{req.GetReport(), req.GetHello().GetReport()} {
		if report.GetHealthRequest() != 0 && report.GetUnhealthy() == "" {
			st.vouched[st.node] = st.Now
		}
	}
	if req.GetHello() != nil && !st.invited {
		st.invite(req)
	} else if d, arrives := st.carry(&st.up); arrives {
		st.later(d, func() {
			st.queue = append(st.queue, req)
			if req.GetHello() == nil && st.Fault(20) {
				st.queue = append(st.queue, req)
			}
			st.work()
		})
	}
}

// invite is the opening of the stream. The node sends its hello only once that is answered.
func (st *stream) invite(hello *pb.SessionRequest) {
	st.later(st.lag(), func() {
		st.catchUp(len(st.log))
		var doubt bool
		st.replica.Peek(func(f *fleet.Fleet) {
			doubt = f.Epoch.GetBeginning() || restore.Lost(f, st.node, []byte(st.key), st.proof)
			if n := f.Nodes[st.node]; n != nil {
				st.former = n.GetLastSession()
			}
		})
		if doubt {
			st.update(cause{kind: bySession, node: st.node}, st.noticeLoss, func(error) { st.invite(hello) })
			return
		}
		st.After(st.lag(), func() {
			if st.invited = true; !st.closed {
				st.Send(hello)
			}
		})
	})
}

// noticeLoss is one transaction of the server's function of that name.
func (st *stream) noticeLoss(f *fleet.Fleet, tx *state.Tx) error {
	switch {
	case f.Epoch.GetBeginning():
		restore.Sweep(f, tx)
	case restore.Lost(f, st.node, []byte(st.key), st.proof):
		if st.Logf(st.node, "proves that the store went back"); !st.forgetful {
			st.Violatef("the proof of %s begins an epoch, although the store has lost nothing", st.node)
		}
		restore.FromProof(f, tx, st.node, st.proof, sim.Epoch)
	}
	return nil
}

func (st *stream) Close() {
	st.closed = true
	d := max(st.up-st.Now, 0) + st.lag()
	if st.Fault(3) {
		d += st.Within(keepalive)
	}
	st.later(d, func() {
		st.hungUp = st.hungUp || !st.ended
		st.end(nil)
	})
}

func (st *stream) reply(resp *pb.SessionResponse) {
	resp.Proof = st.prover.Take()
	if d, arrives := st.carry(&st.down); arrives {
		st.After(d, func() { st.receive(resp) })
	}
}

func (st *stream) breakOff(deleted bool) {
	st.ended = true
	st.After(max(st.down-st.Now, 0)+st.lag(), func() { st.broken(deleted) })
}

func (st *stream) end(why error) {
	if st.ended {
		return
	}
	st.breakOff(errors.Is(why, errDeleted))
	st.streams = slices.DeleteFunc(st.streams, func(other *stream) bool { return other == st })
	st.work()
}

func (st *stream) member(f *fleet.Fleet, newest bool) (*fleet.Node, error) {
	switch n := f.Nodes[st.node]; {
	case n == nil || string(n.GetKeyDigest()) != st.key:
		return nil, errDeleted
	case newest && !session.Owns(st.record, n):
		return nil, errSuperseded
	default:
		return n, nil
	}
}

// work is Service.Session: one request at a time, and at the end the node is marked offline.
func (st *stream) work() {
	switch {
	case st.busy:
	case st.ended:
		st.busy = true
		st.update(cause{kind: bySession, node: st.node}, func(f *fleet.Fleet, tx *state.Tx) error {
			if n, err := st.member(f, false); err == nil {
				session.End(tx, n, st.record, st.hungUp)
			}
			return nil
		}, func(error) {})
	case len(st.queue) > 0:
		req := st.queue[0]
		st.queue, st.busy = st.queue[1:], true
		st.handle(req)
	}
}

func (st *stream) handle(req *pb.SessionRequest) {
	hello, ack := req.GetHello(), req.GetAcknowledgement()
	why := cause{kind: bySession, node: st.node}
	switch {
	case hello != nil:
		why.kind, st.level = byHello, hello.GetProtocolLevel()
	case req.GetHeartbeat() != nil && st.level < 2:
		st.vouched[st.node] = st.Now
	case ack != nil:
		why.kind, why.ended = byAck, phase.Ends(ack.GetPhase())
		why.then = func() { st.recorded[step{ack.GetAttempt(), ack.GetPhase()}] = true }
	}
	admitted, told := true, st.healthRequest
	st.update(why, func(f *fleet.Fleet, tx *state.Tx) error {
		n, err := st.member(f, hello == nil)
		switch {
		case err != nil:
		case hello != nil && session.Late(n, st.former):
			err = errSuperseded
		case hello != nil:
			admitted = session.Greet(f, tx, n, st.record, hello, nil)
		case req.GetHeartbeat() != nil:
			session.Heartbeat(tx, n, told)
		case ack != nil:
			err = session.Acknowledge(f, tx, n, ack)
		case req.GetKeyListRequest() != nil:
			err = keySigner.TakeBack(f, tx, st.node, req.GetKeyListRequest().GetEntries())
		case req.GetKeyReport() != nil:
			session.ReportKeys(f, tx, n, req.GetKeyReport())
		case req.GetInventory() != nil:
			var installed session.Installed
			if installed, err = session.ReadInventory(req.GetInventory()); err == nil {
				err = session.Inventory(f, tx, n, installed)
			}
		default:
			session.Report(tx, n, req.GetReport())
		}
		return err
	}, func(err error) {
		resp := &pb.SessionResponse{Id: req.GetId(), Message: &pb.SessionResponse_Receipt{Receipt: &pb.Receipt{}}}
		if err != nil {
			resp.Message = &pb.SessionResponse_Refusal{Refusal: &pb.Refusal{Message: err.Error()}}
		} else if asked := req.GetKeyListRequest(); asked != nil {
			st.replica.Peek(func(f *fleet.Fleet) { resp.Message = &pb.SessionResponse_KeyList{KeyList: session.KeyList(f, asked)} })
		}
		switch {
		case errors.Is(err, errDeleted) || errors.Is(err, errSuperseded):
			st.end(err)
		case !admitted:
			st.Logf(st.node, "its hello on session %s is refused", st.record.GetId())
			st.end(nil)
		case hello != nil:
			st.assign(req.GetId())
		default:
			if st.assign(0); !st.ended {
				st.reply(resp)
			}
		}
		st.busy = false
		st.work()
	})
}

func (st *stream) assign(id uint64) {
	if st.ended || id == 0 && st.told == nil {
		return
	}
	var next *pb.Assignment
	var news bool
	var err error
	st.replica.Peek(func(f *fleet.Fleet) {
		var n *fleet.Node
		if n, err = st.member(f, true); err == nil {
			next = session.Assignment(f, n, false)
			next.Disruption = nil // No simulated node reads it.
			next.Inputs = f.Inputs(n)
			if versions := f.ProvenVersions(n); versions != nil {
				st.provenData[versions.Blob.GetDigest()] = versions.Data
			}
			news, err = st.prover.Look(f, n, st.now())
		}
	})
	if err != nil {
		st.end(err)
	} else if wire, _ := proto.Marshal(next); id != 0 || news || !bytes.Equal(wire, st.told) { // That is quicker than proto.Equal.
		st.told, st.healthRequest = wire, next.GetHealthRequest()
		st.reply(&pb.SessionResponse{Id: id, Message: &pb.SessionResponse_Assignment{Assignment: next}})
	}
}
