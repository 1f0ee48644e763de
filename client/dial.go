package client

import (
	"crypto/tls"
	"fmt"
	"math"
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
)

// dial prepares a connection to the first of the servers that answers.
func dial(servers []string, config *tls.Config, opts ...grpc.DialOption) (*grpc.ClientConn, error) {
	if err := checkServers(servers); err != nil {
		return nil, err
	}
	var addresses resolver.State
	for _, server := range servers {
		addresses.Addresses = append(addresses.Addresses, resolver.Address{Addr: server})
	}
	list := manual.NewBuilderWithScheme("lockstep")
	list.InitialState(addresses)
	return grpc.NewClient("lockstep:///"+pki.ServerName, append(opts,
		grpc.WithResolvers(list),
		grpc.WithTransportCredentials(credentials.NewTLS(config)),
		// The server pings sooner than this, so a client pings only when the server has gone silent.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 20 * time.Second, Timeout: 10 * time.Second}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 2 * time.Second},
			MinConnectTimeout: 10 * time.Second,
		}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
	)...)
}

// unfit says whether a server was reached, and said that it cannot serve. Any other Unavailable comes from the transport.
func unfit(err error) bool {
	return status.Code(err) == codes.Unavailable && strings.HasPrefix(status.Convert(err).Message(), "the server ")
}

// inTurn calls try with each server at the head of the list, for as long as the one that it reaches is unfit.
// gRPC itself passes over only those that cannot be reached.
func inTurn(servers []string, try func(servers []string) error) error {
	err := try(servers)
	for i := 1; i < len(servers) && unfit(err); i++ {
		err = try(slices.Concat(servers[i:], servers[:i]))
	}
	return err
}

// callError is a gRPC status that reads as a sentence. status.Code works on it.
type callError struct{ status *status.Status }

func (e callError) Error() string              { return e.status.Message() }
func (e callError) GRPCStatus() *status.Status { return e.status }

var transportNoise = regexp.MustCompile(`(last )?connection error: |desc = |transport: |Error while dialing: |"`)

// explain turns an error of gRPC's into one that says what to do. It leaves others alone.
func explain(servers []string, err error) error {
	s, ok := status.FromError(err)
	if err == nil || !ok {
		return err
	}
	if s.Code() != codes.Unavailable || unfit(err) {
		return callError{s}
	}
	cause, advice := transportNoise.ReplaceAllString(s.Message(), ""), "check that `lockstep server` runs there and that the port is open"
	switch {
	case strings.Contains(cause, "handshake failed: context deadline"), strings.Contains(cause, "keepalive"), strings.Contains(cause, "no answer"):
		advice = "the port is open but nothing answers, so check whether the server is stopped or overloaded"
	case strings.Contains(cause, "tls: "), strings.Contains(cause, "x509: "):
		advice = "check that it is a Lockstep server of the fleet that these credentials are for, that they have not expired, and that both clocks are right"
	}
	return callError{status.New(codes.Unavailable, fmt.Sprintf("cannot reach the server at %s: %s; %s", strings.Join(servers, ", "), cause, advice))}
}
