package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	"github.com/lockstep-fleet/lockstep/internal/wire"
)

// dial prepares a connection to one server.
func dial(server string, t *trust) (*grpc.ClientConn, error) {
	config := t.Config
	secure, ping := credentials.NewTLS(config), keepalive.ClientParameters{Time: 20 * time.Second, Timeout: 10 * time.Second}
	if forSession(config) {
		secure, ping = probedTLS{secure}, keepalive.ClientParameters{Time: wire.LastPing, Timeout: wire.Patience}
	}
	list := manual.NewBuilderWithScheme("lockstep")
	list.InitialState(resolver.State{Addresses: []resolver.Address{{Addr: server}}})
	return grpc.NewClient("lockstep:///"+url.PathEscape(server), // The target is what NO_PROXY is held against.
		grpc.WithAuthority(pki.ServerName),
		grpc.WithResolvers(list),
		grpc.WithTransportCredentials(watchedTLS{secure, t}),
		grpc.WithKeepaliveParams(ping),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 2 * time.Second},
			MinConnectTimeout: handshakeTimeout(config),
		}),
		grpc.WithReadBufferSize(0), grpc.WithWriteBufferSize(wire.WriteBuffer),
		grpc.WithStaticStreamWindowSize(wire.Window), grpc.WithStaticConnWindowSize(wire.Window),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
	)
}

func forSession(config *tls.Config) bool {
	return slices.Contains(config.NextProtos, wire.NodeProtocol)
}

func handshakeTimeout(config *tls.Config) time.Duration {
	if forSession(config) {
		return wire.NodeHandshake
	}
	return 10 * time.Second
}

// probedTLS turns TCP's probes on. A dialer of our own could too, but gRPC would then ignore HTTPS_PROXY.
type probedTLS struct {
	credentials.TransportCredentials
}

func (p probedTLS) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetKeepAliveConfig(wire.Probes) // Without them, heartbeats still notice a lost server.
	}
	return p.TransportCredentials.ClientHandshake(ctx, authority, conn)
}

func (p probedTLS) Clone() credentials.TransportCredentials {
	return probedTLS{p.TransportCredentials.Clone()}
}

// unfit says whether a server was reached, and said that it cannot serve. Any other Unavailable comes from the transport.
func unfit(err error) bool {
	reason := wire.ReasonOf(err)
	return reason == wire.NoEtcd || reason == wire.CannotServe
}

// callError is a gRPC status that reads as a sentence. status.Code works on it.
type callError struct{ status *status.Status }

func (e callError) Error() string              { return e.status.Message() }
func (e callError) GRPCStatus() *status.Status { return e.status }

var transportNoise = regexp.MustCompile(`(last )?connection error: |desc = |transport: |Error while dialing: |"`)

// explain turns an error of gRPC's into one that says what to do. It leaves others alone.
func explain(servers []string, err error) error {
	s, ok := status.FromError(err)
	if _, explained := errors.AsType[callError](err); err == nil || !ok || explained {
		return err
	}
	if strings.Contains(s.Message(), "unexpected HTTP status code") && s.Code() != codes.Unavailable {
		return callError{status.Newf(s.Code(), "%s answers, but not as a Lockstep server; give the port of its --listen, which is 7443 by default",
			strings.Join(servers, ", "))}
	}
	if s.Code() != codes.Unavailable || unfit(err) {
		return callError{s}
	}
	cause, advice := transportNoise.ReplaceAllString(s.Message(), ""), "check that `lockstep server` runs there and that the port is open"
	switch {
	// gRPC has no codes for what went wrong in its transport, so only its words can choose the advice.
	case wire.ReasonOf(err) == wire.NoAnswer,
		strings.Contains(cause, "handshake failed: context deadline"),
		strings.Contains(cause, "keepalive"):
		advice = "the port is open but nothing answers, so check whether the server is stopped or overloaded"
	case strings.Contains(cause, "tls: "), strings.Contains(cause, "x509: "):
		advice = "check that it is a Lockstep server of the fleet that these credentials are for, that they have not expired, and that both clocks are right"
	}
	return callError{status.New(codes.Unavailable, fmt.Sprintf("cannot reach the server at %s: %s; %s", strings.Join(servers, ", "), cause, advice))}
}
