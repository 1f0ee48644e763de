// Package inspect tells people what they would otherwise log in for: a unit's log, and how the machine's files differ from its
// want. It changes nothing on the machine, and works beside the updater, so that a node in mid-update or stuck answers too.
package inspect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/blank"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/link"
	"github.com/lockstep-fleet/lockstep/client/node/internal/progress"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/client/node/internal/workspace"
	"github.com/lockstep-fleet/lockstep/internal/inspection"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// windDown is how long work may take to hand in what it has, once its time is up.
const windDown = time.Second

// Inspector answers for one machine.
type Inspector struct {
	machine resource.Machine
	journal *journal.Journal
	link    *link.Link
	space   *workspace.Disk
	secrets *blank.Secrets
	// diffs has a value for each diff at work, also for one that hangs after its caller has gone.
	diffs chan struct{}
}

// New returns the inspector of a workspace's machine.
func New(space *workspace.Disk, line *link.Link) *Inspector {
	machine, files := space.Machine, space.Machine.Files
	machine.Files = &host.Files{Root: files.Root, Owners: files.Owners, Stop: files.Stop, KeyFilter: files.KeyFilter, Background: true}
	return &Inspector{
		machine: machine, journal: space.Journal, link: line, space: space, secrets: space.Secrets,
		diffs: make(chan struct{}, inspection.AtOnce),
	}
}

// Run works until ctx ends.
func (i *Inspector) Run(ctx context.Context) {
	ctx = progress.Beside(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { i.readFailureLogs(ctx) })
	running.Go(func() { i.sendFailureLogs(ctx) })
	open := map[string]context.CancelFunc{}
	for ctx.Err() == nil {
		assigned, changed := i.link.Assignment()
		for id, stop := range open {
			if assigned != nil && !slices.ContainsFunc(assigned.GetQuestions(), func(q *pb.Question) bool { return q.GetId() == id }) {
				stop()
				delete(open, id)
			}
		}
		for _, q := range assigned.GetQuestions() {
			if open[q.GetId()] == nil && len(open) < inspection.AtOnce {
				asked, stop := context.WithCancel(ctx)
				open[q.GetId()] = stop
				running.Go(func() { i.link.Answer(asked, q.GetId(), i.answer(asked, assigned, q)) })
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (i *Inspector) answer(ctx context.Context, assigned *pb.Assignment, q *pb.Question) *pb.Answer {
	var answer pb.Answer
	var err error
	switch about := q.GetAbout().(type) {
	case *pb.Question_Logs:
		reply := &pb.Answer_Log{}
		reply.Log, err = i.logs(ctx, assigned, about.Logs)
		answer.Reply = reply
	case *pb.Question_Diff:
		reply := &pb.Answer_Diff{}
		reply.Diff, err = i.diffInTime(ctx, assigned, about.Diff)
		answer.Reply = reply
	default:
		err = errors.New("its daemon does not know that question; upgrade lockstep-node")
	}
	if err != nil {
		answer.Reply = &pb.Answer_Obstacle{Obstacle: inspection.Words(i.secrets.In(err.Error()))}
	}
	return &answer
}

// diffInTime gives up on a read that hangs. No system call can be interrupted, so the diff is then left behind in a goroutine that
// has no owner. It changes nothing, and so does no harm whenever it ends.
func (i *Inspector) diffInTime(ctx context.Context, assigned *pb.Assignment, req *pb.DiffNodeRequest) (*pb.NodeDiff, error) {
	var diff *pb.NodeDiff
	done, timeUp := make(chan error, 1), time.After(inspection.NodeTime+windDown)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for turn := i.diffs; ; turn = nil {
		select {
		case turn <- struct{}{}:
			go func() {
				defer func() { <-i.diffs }()
				var err error
				diff, err = i.diff(ctx, assigned, req)
				done <- err
			}()
		case err := <-done:
			return diff, err
		case <-timeUp:
			return nil, fmt.Errorf("its files could not be read in %s; a file system that hangs does that", inspection.NodeTime)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
