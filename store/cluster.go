package store

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/status"
)

const (
	probeEvery = 500 * time.Millisecond
	// lagLimit is how long the member in use may owe an answer while another gives one.
	lagLimit = time.Second
	// downAfter is how long no member may answer before requests fail at once. It outlasts an election.
	downAfter = 5 * time.Second
)

// errMoved ends the requests that are with a member, or with a leader, that the store has stopped waiting for.
var errMoved = errors.New("an etcd member stopped answering")

// cluster chooses the member of an external etcd that takes this store's requests. etcd's own client deals them out to
// all members in turn, and goes on doing so to one that is frozen or has lost its peers.
type cluster struct {
	log     *slog.Logger
	stop    context.CancelFunc
	probers sync.WaitGroup
	tls     *tls.Config
	// reached is closed at the first answer.
	reached chan struct{}

	mu       sync.Mutex
	members  []*member
	current  *choice // nil while no member answers
	answered time.Time
	silence  *time.Timer
}

// member is one endpoint, and what the probes have found. Its mutable fields are under the cluster's lock.
type member struct {
	endpoint string
	// asked is when the probe that has no answer yet began, or zero.
	asked time.Time
	// fault is why the last probe failed, or nil.
	fault error
}

// choice is the use of one member under one leader. The requests made under it end with it.
type choice struct {
	member *member
	client *clientv3.Client
	term   uint64
	life   context.Context
	end    context.CancelCauseFunc
	// latest ends as soon as another choice is made, which may be a little before life does.
	latest    context.Context
	supersede context.CancelFunc
}

// joinCluster returns once a member has answered.
func joinCluster(ctx context.Context, cfg Config, log *slog.Logger) (*cluster, error) {
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	c := &cluster{log: log, stop: stop, tls: cfg.TLS, reached: make(chan struct{})}
	for _, endpoint := range cfg.Endpoints {
		c.members = append(c.members, &member{endpoint: endpoint})
	}
	c.silence = time.AfterFunc(downAfter, c.giveUp)
	for _, m := range c.members {
		c.probers.Go(func() { c.follow(life, cfg, m) })
	}
	select {
	case <-c.reached:
	case <-ctx.Done():
	case <-time.After(requestTimeout):
	}
	if _, err := c.chosen(); err != nil {
		c.close()
		return nil, fmt.Errorf("cannot reach etcd: %w; check the addresses, the TLS files and that a majority of its members is up", err)
	}
	return c, nil
}

func (c *cluster) close() {
	c.stop()
	c.probers.Wait()
	c.silence.Stop()
}

// chosen returns the member to use, or says what is wrong with each.
func (c *cluster) chosen() (*choice, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == nil {
		return nil, c.faults()
	}
	return c.current, nil
}

func (c *cluster) faults() error {
	var each []string
	for _, m := range c.members {
		why := "no answer"
		if m.fault != nil && !errors.Is(m.fault, context.DeadlineExceeded) {
			// gRPC wraps the cause of a failed dial in several layers that say nothing.
			why = status.Convert(m.fault).Message()
			if _, cause, ok := strings.Cut(why, "transport: "); ok {
				why = strings.TrimSuffix(strings.TrimPrefix(cause, "Error while dialing: "), `"`)
			}
		}
		each = append(each, m.endpoint+": "+why)
	}
	return fmt.Errorf("no member serves (%s)", strings.Join(each, "; "))
}

// follow probes one member until ctx ends.
func (c *cluster) follow(ctx context.Context, cfg Config, m *member) {
	var client *clientv3.Client
	for live := true; live; live = pause(ctx, probeEvery) {
		c.mu.Lock()
		m.asked = time.Now()
		c.mu.Unlock()
		var term uint64
		var err error
		if client == nil {
			client, err = dialMember(ctx, cfg, m.endpoint)
		}
		if err == nil {
			term, err = probe(ctx, client)
		}
		c.note(m, client, term, err)
	}
	if client != nil {
		_ = client.Close() // It reports only its own cancellation.
	}
}

func dialMember(ctx context.Context, cfg Config, endpoint string) (*clientv3.Client, error) {
	config := clientv3.Config{
		Context: ctx, Endpoints: []string{endpoint}, TLS: cfg.TLS,
		DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: 3 * time.Second, Logger: zap.NewNop(),
		// By default gRPC waits up to two minutes before it dials a member that was down again.
		DialOptions: []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: downAfter,
		})},
	}
	if cfg.Username != "" {
		config.DialOptions = append(config.DialOptions, logInAs(cfg.Username, cfg.Password)...)
	}
	return clientv3.New(config)
}

// probe makes a read that takes a quorum. Unlike the client's own calls it does not wait for a connection, and so can
// say why there is none.
func probe(ctx context.Context, client *clientv3.Client) (term uint64, err error) {
	ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), downAfter)
	defer cancel()
	resp, err := etcdserverpb.NewKVClient(client.ActiveConnection()).Range(ctx, &etcdserverpb.RangeRequest{Key: []byte(formatKey), CountOnly: true})
	return resp.GetHeader().GetRaftTerm(), clientv3.ContextError(ctx, err)
}

// note takes a probe's result. A member is left only for one that does better, so a slow cluster is just slow.
func (c *cluster) note(m *member, client *clientv3.Client, term uint64, fault error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	asked := m.asked
	if m.asked, m.fault = (time.Time{}), fault; fault != nil {
		return
	}
	first := c.answered.IsZero()
	c.answered = time.Now()
	c.silence.Reset(downAfter)
	switch old := c.current; {
	case first:
		close(c.reached)
	case old == nil:
		c.log.Info("etcd answers again", "member", m.endpoint)
	case old.member == m && term > old.term:
		// etcd lets a write that went to the former leader wait for 7 s. Those that went to the new one get time to finish.
		old.supersede()
		time.AfterFunc(lagLimit, func() { old.end(errMoved) })
	case old.member.fault != nil, !old.member.asked.IsZero() && asked.Sub(old.member.asked) > lagLimit:
		c.log.Warn("an etcd member does not serve; using another", "from", old.member.endpoint, "to", m.endpoint)
		old.end(errMoved)
	default:
		return
	}
	life, end := context.WithCancelCause(context.Background())
	c.current = &choice{member: m, client: client, term: term, life: life, end: end}
	c.current.latest, c.current.supersede = context.WithCancel(life)
}

func (c *cluster) giveUp() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current != nil && time.Since(c.answered) >= downAfter {
		c.current.end(c.faults())
		c.current = nil
	}
}
