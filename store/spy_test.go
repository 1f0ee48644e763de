package store

import (
	"context"
	"errors"
	"io"
	"net"
	"path"
	"strings"
	"sync"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/emptypb"
)

// spy is a gRPC proxy before a real member. It counts each method's calls and requests, and can refuse a method.
type spy struct {
	member *grpc.ClientConn

	mu              sync.Mutex
	calls, requests map[string]int
	refused         string
}

// spyOn makes a config lead through a spy.
func spyOn(t *testing.T, cfg *Config) *spy {
	plain := grpc.WithTransportCredentials(insecure.NewCredentials())
	member, err := grpc.NewClient(strings.TrimPrefix(cfg.Endpoints[0], "http://"), plain)
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	s := &spy{member: member, calls: map[string]int{}, requests: map[string]int{}}
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, in grpc.ServerStream) error { return s.pass(in) }))
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	t.Cleanup(func() {
		server.Stop()
		serving.Wait()
		_ = member.Close()
	})
	cfg.Endpoints = []string{"http://" + listener.Addr().String()}
	return s
}

func (s *spy) refuse(method string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refused = method
}

func (s *spy) seen(method string) (calls, requests int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[method], s.requests[method]
}

func (s *spy) callsOf(method string) int {
	calls, _ := s.seen(method)
	return calls
}

// awaitRenewals waits until leases have been renewed some more times.
func (s *spy) awaitRenewals(t *testing.T, more int) {
	t.Helper()
	_, before := s.seen("LeaseKeepAlive")
	eventually(t, "leases are renewed", func() bool {
		_, now := s.seen("LeaseKeepAlive")
		return now >= before+more
	})
}

// pass copies messages as Empty, which keeps all their fields as unknown ones.
func (s *spy) pass(in grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(in)
	name := path.Base(method)
	s.mu.Lock()
	s.calls[name]++
	refused := s.refused == name
	s.mu.Unlock()
	if refused {
		return rpctypes.ErrGRPCPermissionDenied
	}
	headers, _ := metadata.FromIncomingContext(in.Context())
	ctx, cancel := context.WithCancel(metadata.NewOutgoingContext(in.Context(), headers))
	defer cancel()
	out, err := s.member.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return err
	}
	go func() { // It ends with the call.
		for m := new(emptypb.Empty); in.RecvMsg(m) == nil && out.SendMsg(m) == nil; m = new(emptypb.Empty) {
			s.mu.Lock()
			s.requests[name]++
			s.mu.Unlock()
		}
		_ = out.CloseSend()
	}()
	for {
		m := new(emptypb.Empty)
		if err := out.RecvMsg(m); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := in.SendMsg(m); err != nil {
			return err
		}
	}
}
