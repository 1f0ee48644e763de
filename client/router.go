package client

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/backoff"
	"github.com/lockstep-fleet/lockstep/internal/wire"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const (
	// headStart is how long a server has to show that it can serve before the next is asked too.
	headStart = 250 * time.Millisecond
	// chooseSlack is how much longer than a dial may take the asking goes on, since a dial's error says more.
	chooseSlack = 2 * time.Second
	// A server in use is pinged every pingEvery, and left if it owes the answer for pingLimit while another can serve.
	// Together they are no longer than a server's lease, so nodes with a quick heartbeat move before they count as offline.
	pingEvery = 3 * time.Second
	pingLimit = 2500 * time.Millisecond
)

var errNotServing = wire.CannotServe.Errorf("the server is not ready")

// router chooses among a fleet's servers. gRPC's own choice passes over only those that refuse a connection, and not one
// that froze while connected or that has lost etcd.
type router struct {
	trust *trust

	mu sync.Mutex
	// servers has the one that last served first.
	servers []*endpoint
	closed  bool
}

// endpoint is one address of a server.
type endpoint struct {
	address string
	conn    *grpc.ClientConn // nil until it is needed; under the router's lock
}

func newRouter(addresses []string, t *trust) (*router, error) {
	r := &router{trust: t}
	for _, address := range addresses {
		r.servers = append(r.servers, &endpoint{address: address})
	}
	return r, checkServers(addresses)
}

func (r *router) connect(server *endpoint) (_ *grpc.ClientConn, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil, status.Error(codes.Canceled, "the client is closed")
	}
	if server.conn == nil {
		server.conn, err = dial(server.address, r.trust)
	}
	return server.conn, err
}

func (r *router) close() error {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	return r.hangUp(func(*endpoint) bool { return true })
}

// keepOnly closes the connections to the other servers, of which a large fleet would otherwise hold many.
func (r *router) keepOnly(kept *endpoint) {
	_ = r.hangUp(func(server *endpoint) bool { return server != kept }) // Closing fails only the second time.
}

func (r *router) hangUp(on func(*endpoint) bool) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, server := range r.servers {
		if server.conn != nil && on(server) {
			err, server.conn = errors.Join(err, server.conn.Close()), nil
		}
	}
	return err
}

// besides returns the servers in order of preference, without some.
func (r *router) besides(some ...*endpoint) []*endpoint {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.servers), func(server *endpoint) bool { return slices.Contains(some, server) })
}

// check asks for a server's health. Naming a service makes the server ask etcd first.
func (r *router) check(ctx context.Context, server *endpoint, service string) error {
	conn, err := r.connect(server)
	if err != nil {
		return err
	}
	resp, err := healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{Service: service})
	if err == nil && resp.GetStatus() != healthpb.HealthCheckResponse_SERVING {
		return errNotServing
	}
	return err
}

// choose returns the first of some servers to show that it can serve. Failing that, it returns one that at least
// answered, along with errNotServing: a call to that one brings the reason.
func (r *router) choose(ctx context.Context, servers []*endpoint) (*endpoint, error) {
	patience := min(backoff.Patience(ctx), wire.NodeHandshake)
	timeout := handshakeTimeout(r.trust.Config) + chooseSlack + patience*time.Duration(len(servers)-1)
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	i, err := race(limited, len(servers), max(headStart, patience), func(ctx context.Context, i int) error {
		err := r.check(ctx, servers[i], pb.NodeService_ServiceDesc.ServiceName)
		if err != nil && patience > 0 { // gRPC would go on dialling it while the next is waited for.
			_ = r.hangUp(func(server *endpoint) bool { return server == servers[i] })
		}
		return err
	})
	switch code := status.Code(err); {
	case err == nil:
		r.mu.Lock()
		defer r.mu.Unlock()
		at := slices.Index(r.servers, servers[i])
		r.servers = slices.Insert(slices.Delete(r.servers, at, at+1), 0, servers[i])
		return servers[i], nil
	case ctx.Err() != nil:
		return nil, status.FromContextError(ctx.Err()).Err()
	case code == codes.DeadlineExceeded:
		if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < headStart {
			return nil, err // A server noticed the caller's deadline first.
		}
		return nil, wire.NoAnswer.Errorf("no answer in %s", timeout)
	case code == codes.Unavailable && !unfit(err):
		return nil, err
	}
	return servers[i], errNotServing
}

// inTurn calls try with a chosen server, and with another for as long as it is Unavailable and asks for that.
func (r *router) inTurn(ctx context.Context, try func(*endpoint) (again bool, err error)) error {
	servers := r.besides()
	if len(servers) == 1 {
		_, err := try(servers[0])
		return r.trust.explain(addresses(servers), explain(addresses(servers), err))
	}
	var tried []*endpoint
	var failure error
	for ; len(servers) > 0; servers = r.besides(tried...) {
		server, unready := r.choose(ctx, servers)
		if server == nil {
			if failure == nil || status.Code(unready) != codes.Unavailable {
				failure = explain(addresses(servers), unready)
			}
			break
		}
		again, err := try(server)
		// If the best server was not ready, then neither are the others.
		if failure = explain([]string{server.address}, err); !again || unready != nil || status.Code(err) != codes.Unavailable {
			break
		}
		tried = append(tried, server)
	}
	return r.trust.explain(addresses(r.besides()), failure)
}

func addresses(servers []*endpoint) []string {
	all := make([]string, len(servers))
	for i, server := range servers {
		all[i] = server.address
	}
	return all
}

func steadily(ctx context.Context) bool { return backoff.Sleep(ctx, pingEvery) }

// guard calls leave if a server in use falls silent while another can serve. With nowhere better to go, a slow server
// is waited for. AwaitPing returns true when a ping is due, or false for no more. The function that guard returns ends it.
func (r *router) guard(ctx context.Context, server *endpoint, awaitPing func(context.Context) bool, leave func(error)) (stop func()) {
	others := r.besides(server)
	if len(others) == 0 {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var guarding sync.WaitGroup
	guarding.Go(func() {
		for awaitPing(ctx) {
			owed, answered := context.WithCancel(ctx)
			guarding.Go(func() {
				defer answered()
				_ = r.check(owed, server, "") // A broken connection ends the call by itself.
			})
			for backoff.Sleep(owed, pingLimit) {
				if other, err := r.choose(backoff.WithPatience(owed, 0), others); err == nil && owed.Err() == nil {
					leave(wire.NoAnswer.Errorf("no answer in %s, while %s serves", pingLimit, other.address))
					return
				}
			}
		}
	})
	return func() {
		cancel()
		guarding.Wait()
	}
}
