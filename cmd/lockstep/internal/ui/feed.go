package ui

import (
	"context"
	"encoding/json"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// pulseEvery is how often the server is asked for a sign of life, and the page is told of the last one.
const pulseEvery = time.Second

// line is one line of the feed. It has one of its parts.
type line struct {
	Caller    json.RawMessage `json:"caller,omitempty"`
	Revisions json.RawMessage `json:"revisions,omitempty"`
	Pools     []pool          `json:"pools,omitzero"`
	// Head comes with the pools. It is the latest revision, which a confined user's list may lack.
	Head  int32  `json:"head,omitempty"`
	Nodes *nodes `json:"nodes,omitempty"`
	// Silence is how many milliseconds ago the server last showed that it is current.
	Silence *int64 `json:"silence,omitempty"`
	// Lost is why the feed ends.
	Lost string `json:"lost,omitempty"`
}

type pool struct {
	State  string          `json:"state"`
	Status json.RawMessage `json:"status"`
}

// nodes has all of them at first, and afterwards those that changed.
type nodes struct {
	Changed []node   `json:"changed"`
	Removed []string `json:"removed,omitempty"`
}

// node is as much as the map and the search need.
type node struct {
	Name    string `json:"name"`
	Pool    string `json:"pool"`
	State   string `json:"state"`
	Phase   string `json:"phase"`
	Time    int64  `json:"time"`
	Message string `json:"message"`
	Labels  string `json:"labels"`
	Facts   string `json:"facts,omitempty"`
	Offline bool   `json:"offline,omitempty"`
	Held    bool   `json:"held,omitempty"`
	Drifted bool   `json:"drifted,omitempty"`
	Blocked bool   `json:"blocked,omitempty"`
	// Stuck means that a drain, an undrain or a rollback is failing, or that the daemon waits for something that hangs.
	Stuck     bool `json:"stuck,omitempty"`
	Unhealthy bool `json:"unhealthy,omitempty"`
}

func brief(n *pb.Node) node {
	blocked := n.GetProblem() == pb.Problem_PROBLEM_BLOCKED
	return node{
		Name: n.GetName(), Pool: n.GetPool(), State: show.NodeState(n), Phase: phase.Name(n.GetPhase()), Time: n.GetPhaseTime().AsTime().UnixMilli(),
		Message: n.GetMessage(), Labels: show.Labels(n.GetLabels()), Facts: show.Labels(n.GetFacts()),
		Offline: !n.GetConnected(), Held: n.GetHeldBy() != "",
		Drifted: len(n.GetDrifted()) > 0, Blocked: blocked, Stuck: show.Stuck(n),
		Unhealthy: n.GetUnhealthy() != "" || n.GetNotReady(),
	}
}

// follower feeds one tab. A browser has few connections to one host, so all that is live shares this one.
type follower struct {
	*Server
	writing sync.Mutex
	out     http.ResponseWriter
	// confirmed is when the last question began that the server answered.
	confirmed atomic.Pointer[time.Time]
}

// feed streams the fleet as lines of JSON until any part of it fails. The page then asks again, and gets it whole.
func (s *Server) feed(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/x-ndjson")
	f := &follower{Server: s, out: w}
	f.confirmed.Store(new(time.Now()))
	parts, ctx := errgroup.WithContext(r.Context())
	for _, part := range []func(context.Context) error{f.pulse, f.probe, f.followPools, f.followNodes} {
		parts.Go(func() error { return part(ctx) })
	}
	if err := parts.Wait(); r.Context().Err() == nil {
		_ = f.send(line{Lost: status.Convert(err).Message()}) // A page that misses this sees the feed end.
	}
}

func (f *follower) send(l line) error {
	f.writing.Lock()
	defer f.writing.Unlock()
	if err := json.NewEncoder(f.out).Encode(l); err != nil {
		return err
	}
	return http.NewResponseController(f.out).Flush()
}

func repeat(ctx context.Context, do func() error) error {
	for {
		if err := do(); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pulseEvery):
		}
	}
}

func (f *follower) pulse(ctx context.Context) error {
	return repeat(ctx, func() error { return f.send(line{Silence: new(time.Since(*f.confirmed.Load()).Milliseconds())}) })
}

// probe tells a quiet fleet from a silent server: the revisions are read from etcd each time. A slow answer does not end the
// feed, as to fetch every node again would add to what slows it.
func (f *follower) probe(ctx context.Context) error {
	caller, err := f.fleet.Admin().GetCaller(ctx, &pb.GetCallerRequest{})
	if err != nil {
		return err
	}
	data, err := encoding.Marshal(caller)
	if err != nil {
		return err
	}
	if err := f.send(line{Caller: data}); err != nil {
		return err
	}
	var sent *pb.ListRevisionsResponse
	return repeat(ctx, func() error {
		asked := time.Now()
		resp, err := f.fleet.Admin().ListRevisions(ctx, &pb.ListRevisionsRequest{})
		if err != nil {
			return err
		}
		if f.confirmed.Store(&asked); proto.Equal(resp, sent) {
			return nil
		}
		sent = resp
		data, err := encoding.Marshal(resp)
		if err != nil {
			return err
		}
		return f.send(line{Revisions: data})
	})
}

func (f *follower) followPools(ctx context.Context) error {
	for resp, err := range f.fleet.WatchPools(ctx, &pb.WatchPoolsRequest{}) {
		if err != nil {
			return err
		}
		pools := []pool{}
		for _, p := range resp.GetPools() {
			data, err := encoding.Marshal(p)
			if err != nil {
				return err
			}
			pools = append(pools, pool{show.State(p), data})
		}
		if err := f.send(line{Pools: pools, Head: resp.GetRevision()}); err != nil {
			return err
		}
	}
	return nil
}

func (f *follower) followNodes(ctx context.Context) error {
	for resp, err := range f.fleet.WatchNodes(ctx, &pb.WatchNodesRequest{}) {
		if err != nil {
			return err
		}
		update := &nodes{Changed: make([]node, len(resp.GetNodes())), Removed: resp.GetRemoved()}
		for i, n := range resp.GetNodes() {
			update.Changed[i] = brief(n)
		}
		if err := f.send(line{Nodes: update}); err != nil {
			return err
		}
	}
	return nil
}
