package session

import (
	"sync"
	"time"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
)

// One change can give every node work. If thousands answered at once, the renewal of the server's lease would wait behind them, and
// losing the lease would make them all connect again. So nodes are told in turns.
const (
	// turnsAtOnce is how many nodes of one server have been told, and have yet to answer.
	turnsAtOnce = 256
	// quietTurn ends the turn of a node that is busy by itself, as with its package manager.
	quietTurn = time.Second
	// longestTurn ends that of a node that downloads much, or has stopped reading.
	longestTurn = 5 * time.Second
)

// turns has a value for each turn that is taken.
type turns chan struct{}

// pacer has turns of their own for revoked keys, so that those do not wait for a rollout.
type pacer struct{ work, keys turns }

func newPacer() pacer { return pacer{make(turns, turnsAtOnce), make(turns, turnsAtOnce)} }

// turnsFor returns the turns that a node's next assignment waits for, or nil if it goes at once.
func (p pacer) turnsFor(f *fleet.Fleet, n *fleet.Node, told *pb.Assignment) turns {
	switch task := f.OwedTask(n); {
	case n.GetSlot() != nil, len(f.QuestionsTo(n)) > 0:
		return nil
	case f.Keys.Version() != told.GetKeyList():
		return p.keys
	case f.Want(n).GetHash() != told.GetTarget().GetHash(), task != "" && task != told.GetReboot().GetId() && task != told.GetPatch().GetId(),
		f.Authorities.MustRenew(n.GetTrust()) && !told.GetRenew():
		return p.work
	}
	return nil
}

// turn is one session's. The zero value has ended.
type turn struct {
	timer   *time.Timer
	release func()
	ends    time.Time
}

// beginTurn follows a send on the turns.
func beginTurn(of turns) turn {
	release := sync.OnceFunc(func() { <-of })
	return turn{time.AfterFunc(quietTurn, release), release, time.Now().Add(longestTurn)}
}

// during keeps the turn while a request is served. The node's answer ends it, and a download makes it last longer.
func (t turn) during(req *pb.SessionRequest, serve func() error) error {
	if t.timer == nil || !t.timer.Stop() {
		return serve()
	}
	t.timer.Reset(time.Until(t.ends))
	err := serve()
	if req.GetChunkRequest() != nil || req.GetSecretRequest() != nil || req.GetKeyListRequest() != nil || req.GetRenewalRequest() != nil {
		t.timer.Reset(min(quietTurn, time.Until(t.ends)))
	} else {
		t.end()
	}
	return err
}

func (t turn) end() {
	if t.timer != nil {
		t.timer.Stop()
		t.release()
	}
}
