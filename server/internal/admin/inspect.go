package admin

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/inspection"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/operate"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

const (
	// questionsPerUser bounds the room that one user's answers take in the store and in the servers.
	questionsPerUser = 32
	// questionLife is how long a question and its answer stay in the store if their server dies.
	questionLife = inspection.ServerTime + 3*time.Second
	// reconnectTime is how long a node that was asked may be between two sessions.
	reconnectTime = 3 * time.Second
)

// GetNodeLogs implements pb.AdminServiceServer.
func (s *Service) GetNodeLogs(ctx context.Context, req *pb.GetNodeLogsRequest) (*pb.GetNodeLogsResponse, error) {
	asked := &pb.GetNodeLogsRequest{Since: req.GetSince(), Lines: cmp.Or(req.GetLines(), inspection.DefaultLines)}
	switch since := req.GetSince(); {
	case asked.GetLines() < 1 || asked.GetLines() > inspection.MaxLines:
		return nil, status.Errorf(codes.InvalidArgument, "a node sends from 1 to %d lines", inspection.MaxLines)
	case since != nil && (!since.IsValid() || since.AsDuration() <= 0):
		return nil, status.Error(codes.InvalidArgument, "since is a duration above 0, such as 10m")
	}
	if req.GetUnit() != "" {
		var err error
		if asked.Unit, err = inspection.Unit(req.GetUnit()); err != nil {
			return nil, status.Error(codes.InvalidArgument, err.Error())
		}
	}
	action := "read the logs of " + cmp.Or(asked.GetUnit(), "the daemon") + " on node " + req.GetName()
	answer, err := s.ask(ctx, req.GetName(), action, &pb.Question{About: &pb.Question_Logs{Logs: asked}})
	if err != nil {
		return nil, err
	}
	if answer.GetLog() == nil {
		return nil, unanswered(req.GetName(), answer.GetObstacle())
	}
	return &pb.GetNodeLogsResponse{Log: inspection.Log(answer.GetLog(), int(asked.GetLines()))}, nil
}

// DiffNode implements pb.AdminServiceServer.
func (s *Service) DiffNode(ctx context.Context, req *pb.DiffNodeRequest) (*pb.DiffNodeResponse, error) {
	action := "read the diff of node " + req.GetName()
	if req.GetShowSecrets() {
		action += ", with contents that may be secret"
	}
	asked := &pb.DiffNodeRequest{ShowSecrets: req.GetShowSecrets()}
	answer, err := s.ask(ctx, req.GetName(), action, &pb.Question{About: &pb.Question_Diff{Diff: asked}})
	if err != nil {
		return nil, err
	}
	if answer.GetDiff() == nil {
		return nil, unanswered(req.GetName(), answer.GetObstacle())
	}
	return &pb.DiffNodeResponse{Diff: inspection.Diff(answer.GetDiff())}, nil
}

// RepairNode implements pb.AdminServiceServer.
func (s *Service) RepairNode(ctx context.Context, req *pb.RepairNodeRequest) (*pb.RepairNodeResponse, error) {
	if req.GetCancel() && req.GetDryRun() {
		return nil, status.Error(codes.InvalidArgument, "a cancel costs nothing, so there is nothing to ask the node")
	}
	if req.GetDryRun() {
		return s.priceRepair(ctx, req.GetName())
	}
	resp := &pb.RepairNodeResponse{}
	_, err := s.editNode(ctx, req.GetName(), func(o operate.Operator, n *fleet.Node) (err error) {
		if req.GetCancel() {
			return o.CancelRepair(n)
		}
		resp.Repair, err = o.Repair(n, rand.Text())
		return err
	})
	return resp, err
}

// priceRepair gives none of the node's words, since its caller may not be one who reads those.
func (s *Service) priceRepair(ctx context.Context, name string) (*pb.RepairNodeResponse, error) {
	question := &pb.Question{About: &pb.Question_Diff{Diff: &pb.DiffNodeRequest{}}}
	answer, err := s.ask(ctx, name, "ask node "+name+" what a repair would cost", question)
	if err != nil {
		return nil, err
	}
	if answer.GetDiff() == nil {
		return nil, unanswered(name, "`lockstep node diff "+name+"` says why")
	}
	return &pb.RepairNodeResponse{Cost: answer.GetDiff().GetRepairCost()}, nil
}

func unanswered(node, why string) error {
	return status.Errorf(codes.FailedPrecondition, "node %s cannot answer: %s", node, cmp.Or(inspection.Words(why), "it gave no reason"))
}

// ask puts a question to a node, through whichever server has its session, and waits for the answer.
func (s *Service) ask(ctx context.Context, name, action string, question *pb.Question) (*pb.Answer, error) {
	if err := s.state.Read(ctx, func(f *fleet.Fleet) error { return checkAskable(ctx, f, name) }); err != nil {
		return nil, err
	}
	lease, err := s.store.Expiry(ctx, questionLife)
	if err != nil {
		return nil, err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = s.store.Expire(ctx, lease) // Otherwise it runs out by itself.
	}()
	question.Id = rand.Text()
	err = s.state.Update(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
		if err := checkAskable(ctx, f, name); err != nil {
			return err
		}
		tx.PutQuestion(name, &record.Question{Question: question, User: actor(ctx), Lease: lease})
		tx.AuditReading(actor(ctx), action, f.Nodes[name].Pool)
		return nil
	})
	if err != nil {
		return nil, err
	}
	if err := s.awaitReply(ctx, name, question.GetId()); err != nil {
		return nil, err
	}
	answer, err := s.state.Reply(ctx, question.GetId())
	if err == nil && answer == nil {
		err = silent(name)
	}
	return answer, err
}

func checkAskable(ctx context.Context, f *fleet.Fleet, name string) error {
	n, err := findNode(ctx, f, name)
	switch {
	case err != nil:
		return err
	case !f.Connected(n):
		return offline(name)
	case len(f.Questions[name]) >= inspection.AtOnce:
		return status.Errorf(codes.ResourceExhausted, "node %s is answering %d questions already; try again in a moment", name, inspection.AtOnce)
	case f.QuestionsFrom(actor(ctx)) >= questionsPerUser:
		return status.Errorf(codes.ResourceExhausted, "you are waiting for %d answers already; ask fewer nodes at a time", questionsPerUser)
	}
	return operate.CheckAnswers(n)
}

// awaitReply returns nil once a question has ended, if its node is still the caller's.
func (s *Service) awaitReply(ctx context.Context, name, id string) error {
	changed, stop := s.state.WatchNode(name)
	defer stop()
	look := time.NewTicker(reconnectTime / 4) // The loss of a server is no change of its nodes.
	defer look.Stop()
	for asked, seen := time.Now(), time.Now(); ; {
		var waits bool
		var err error
		s.state.Peek(func(f *fleet.Fleet) {
			var n *fleet.Node
			if n, err = findNode(ctx, f, name); err == nil && f.Connected(n) {
				seen = time.Now()
			}
			waits = f.Questions[name][id] != nil
		})
		switch {
		case err != nil || !waits:
			return err
		case time.Since(seen) > reconnectTime:
			return offline(name)
		case time.Since(asked) > inspection.ServerTime:
			return silent(name)
		}
		select {
		case <-changed:
		case <-look.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func offline(name string) error {
	return status.Errorf(codes.FailedPrecondition, "node %[1]s is offline, so it cannot be asked; `lockstep get events %[1]s` has what it last said", name)
}

func silent(name string) error {
	return status.Errorf(codes.FailedPrecondition, "node %[1]s did not answer in %[2]s; try again, or see `lockstep get nodes %[1]s`",
		name, inspection.ServerTime)
}
