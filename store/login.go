package store

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// loginEvery is the pause after a refused password, since etcd spends a bcrypt on each try.
const loginEvery = 5 * time.Second

// login holds the token for one member, and gets a new one only when the member refuses it.
//
// etcd's own client logs in for every stream that it opens. It also sends the expired token along with its password,
// which etcd 3.4 refuses, so that it never gets a new one.
type login struct {
	user, password string
	// token is nil before the first login, and empty if the member needs none.
	token atomic.Pointer[string]

	// turn is a lock on logging in, and on the fields below, that a caller can stop waiting for.
	turn      chan struct{}
	refusal   error
	refusedAt time.Time
}

// logInAs returns the options that make a connection's calls carry a user's token.
func logInAs(user, password string) []grpc.DialOption {
	l := &login{user: user, password: password, turn: make(chan struct{}, 1)}
	return []grpc.DialOption{grpc.WithChainUnaryInterceptor(l.call), grpc.WithChainStreamInterceptor(l.stream)}
}

func (l *login) call(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn,
	invoke grpc.UnaryInvoker, opts ...grpc.CallOption,
) error {
	token := l.token.Load()
	if token != nil {
		if err := invoke(withToken(ctx, token), method, req, reply, conn, opts...); !needsLogin(err) {
			return err
		}
	}
	if err := l.replace(ctx, token, conn, invoke); err != nil {
		return err
	}
	return invoke(withToken(ctx, l.token.Load()), method, req, reply, conn, opts...)
}

// stream never logs in. If the token has ended, the member's next probe replaces it before the stream is tried again.
func (l *login) stream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string,
	open grpc.Streamer, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	return open(withToken(ctx, l.token.Load()), desc, conn, method, opts...)
}

// replace logs in, unless another call has replaced the old token meanwhile.
func (l *login) replace(ctx context.Context, old *string, conn *grpc.ClientConn, invoke grpc.UnaryInvoker) error {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if l.token.Load() != old {
		return nil
	}
	if l.refusal != nil && time.Since(l.refusedAt) < loginEvery {
		return l.refusal
	}
	req := &etcdserverpb.AuthenticateRequest{Name: l.user, Password: l.password}
	resp := &etcdserverpb.AuthenticateResponse{}
	err := invoke(ctx, etcdserverpb.Auth_Authenticate_FullMethodName, req, resp, conn)
	switch cause := rpctypes.Error(err); {
	case err == nil, errors.Is(cause, rpctypes.ErrAuthNotEnabled):
		l.token.Store(new(resp.GetToken()))
		return nil
	case errors.Is(cause, rpctypes.ErrAuthFailed):
		l.refusal, l.refusedAt = err, time.Now()
	}
	return err
}

func withToken(ctx context.Context, token *string) context.Context {
	if token == nil || *token == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, *token)
}

// needsLogin says whether a call was turned away, and not carried out, for want of a valid token.
func needsLogin(err error) bool {
	err = rpctypes.Error(err)
	return errors.Is(err, rpctypes.ErrInvalidAuthToken) || errors.Is(err, rpctypes.ErrAuthOldRevision) ||
		errors.Is(err, rpctypes.ErrUserEmpty)
}
