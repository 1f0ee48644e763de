package simulated

import (
	"context"
	"errors"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/link"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/internal/simulation"
	"github.com/lockstep-fleet/lockstep/internal/version"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// line is link.Link without goroutines. What it says is the real sender's choice.
type line struct {
	process *process
	// dials counts them. What comes from an earlier one is dropped.
	dials      int
	stream     simulation.Stream
	sender     link.Sender
	assignment *pb.Assignment
	// awaited is the id of the request that has no answer yet, and ack is what that acknowledges, if anything.
	awaited, lastID uint64
	ack             *journal.Ack
	// inventory has this digest, and was taken of these versions on the machine and on the mirror.
	inventory   *pb.Inventory
	digest      string
	inventoryOf [2]simulation.Versions
	keyTalk
}

func (l *line) Assignment() (*pb.Assignment, <-chan struct{}) { return l.assignment, nil }

func (*line) Drain(context.Context, *pb.DrainRequest) (*pb.DrainProgress, error) {
	return &pb.DrainProgress{Done: true}, nil // There is no Kubernetes here.
}

func (l *line) Redial() { l.again(0) }

func (l *line) hangUp() {
	if l.stream != nil {
		l.stream.Close()
	}
	l.dials++
	l.stream, l.assignment, l.awaited = nil, nil, 0
}

func (l *line) again(d time.Duration) {
	l.hangUp()
	l.process.changed()
	l.process.after(d, l.current(l.dial))
}

// current wraps what must not happen once the line has been hung up.
func (l *line) current(run func()) func() {
	dials := l.dials
	return func() {
		if l.dials == dials {
			run()
		}
	}
}

func (l *line) dial() {
	p, dials := l.process, l.dials
	if p.w.Now >= p.settled && p.around.Config(p.active).Flaw == simulation.Firewall {
		l.again(2 * time.Second)
		return
	}
	l.stream = p.around.Dial(p.name, p.journal.Proof, func(resp *pb.SessionResponse) {
		if p.w.Now < p.frozenUntil {
			p.after(0, func() {
				if l.dials == dials {
					l.receive(resp)
				}
			})
		} else if l.dials == dials {
			l.receive(resp)
		}
	}, func(deleted bool) {
		if l.dials == dials {
			if l.again(p.w.Within(2 * time.Second)); deleted {
				p.Note(link.Deleted)
			}
		}
	})
	hello := l.sender.Hello(p.journal)
	hello.ProtocolLevel, hello.Process, hello.BootId = version.ProtocolLevel, p.updater.Process, p.bootID()
	hello.Keys, l.keyTalk = l.keyReport(), keyTalk{reported: l.keyReport()}
	if p.around.Mirror() != nil {
		hello.Capabilities = &pb.Capabilities{PackageManager: "simulated", Platform: "simulated"}
	}
	l.send(nil, &pb.SessionRequest{Message: &pb.SessionRequest_Hello{Hello: hello}})
}

func (l *line) send(ack *journal.Ack, req *pb.SessionRequest) {
	l.lastID++
	req.Id, l.awaited, l.ack = l.lastID, l.lastID, ack
	l.stream.Send(req)
}

func (l *line) receive(resp *pb.SessionResponse) {
	p := l.process
	if proof := resp.GetProof(); len(proof) > 0 {
		p.Note(func(s *journal.State) { s.Proof = proof })
	}
	if assignment := resp.GetAssignment(); assignment != nil {
		l.assignment = assignment
		p.changed()
	}
	if resp.GetId() == 0 || resp.GetId() != l.awaited {
		return
	}
	l.takeKeys(resp.GetKeyList())
	if l.awaited = 0; l.ack != nil {
		ack := *l.ack
		var refusal error
		if resp.GetRefusal() != nil {
			refusal = errors.New(resp.GetRefusal().GetMessage())
			p.w.Logf(p.name, "%s of %s is refused: %v", phase.Name(ack.Phase), ack.Attempt, refusal)
		} else {
			p.around.Relies(p.name, ack.Attempt, ack.Phase, "get a receipt")
		}
		p.Note(func(s *journal.State) { link.Answered(s, ack, refusal) })
	}
	l.speak()
}

// speak sends what there is to say, unless an answer is awaited.
func (l *line) speak() {
	if l.assignment == nil || l.awaited != 0 {
		return
	}
	if req := l.keyRequest(); req != nil {
		l.send(nil, req)
	} else if list := l.process.unsentInventory(); list != nil {
		l.send(nil, &pb.SessionRequest{Message: &pb.SessionRequest_Inventory{Inventory: list}})
	} else if ack, report := l.sender.Next(l.process.journal); ack != nil {
		l.send(ack, &pb.SessionRequest{Message: &pb.SessionRequest_Acknowledgement{Acknowledgement: ack.Proto()}})
	} else if report != nil {
		l.send(nil, &pb.SessionRequest{Message: &pb.SessionRequest_Report{Report: report}})
	}
}
