package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/pki"
	"github.com/lockstep-fleet/lockstep/internal/text"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/client"
)

// callTimeout leaves room for an etcd election, and for the SDK to give up on one address and try the next.
const callTimeout = 25 * time.Second

// fleet is a connection, and where it leads.
type fleet struct {
	*client.Client
	servers []string
	config  client.Config
	// renewed is set once the config's file has newer credentials than this connection.
	renewed bool
}

type runFunc = func(cmd *cobra.Command, args []string) error

func (a *app) connect() (*fleet, error) {
	cfg, err := client.LoadConfig(a.configFile)
	if err != nil {
		return nil, err
	}
	c, err := client.Connect(cfg)
	if err != nil {
		return nil, err
	}
	a.warnOfExpiry(cfg)
	return &fleet{Client: c, servers: cfg.Servers, config: cfg}, nil
}

// expiryNotice is how long before the end of their credentials a user is warned.
const expiryNotice = 30 * 24 * time.Hour

func (a *app) warnOfExpiry(cfg client.Config) {
	cert, err := pki.ParseCertificate([]byte(cfg.Certificate))
	if err != nil { // Connecting has read it.
		return
	}
	if left := time.Until(cert.NotAfter); left > 0 && left < expiryNotice {
		advice := "an admin makes new ones with `lockstep user create " + cert.Subject.CommonName + " --replace`"
		if cert.Subject.CommonName == string(pki.Admin) {
			advice = "copy admin.yaml from a server's data directory again"
		}
		a.warn("these credentials expire in " + text.Age(left) + "; " + advice)
	}
}

// connected gives run a connection, and leaves deadlines to it.
func (a *app) connected(run func(ctx context.Context, f *fleet, args []string) error) runFunc {
	return func(cmd *cobra.Command, args []string) error {
		f, err := a.connect()
		if err != nil {
			return err
		}
		defer func() { _ = f.Close() }()
		err = run(cmd.Context(), f, args)
		if f.RenewalDue() && !f.renewed {
			a.warn("the fleet's CA is being replaced, and these credentials will stop working; run `lockstep user renew`")
		}
		return err
	}
}

// oneShot gives run a connection and a deadline.
func (a *app) oneShot(run func(ctx context.Context, f *fleet, args []string) error) runFunc {
	return a.connected(func(ctx context.Context, f *fleet, args []string) error {
		return f.within(ctx, callTimeout, func(ctx context.Context) error { return run(ctx, f, args) })
	})
}

// errNoAnswer means that a call ran out of time. The server may still have carried it out.
var errNoAnswer = errors.New("no answer")

// within runs calls under a deadline, and says what to do if they miss it.
func (f *fleet) within(ctx context.Context, limit time.Duration, calls func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	switch err := calls(limited); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case status.Code(err) == codes.DeadlineExceeded || errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%w from the server at %s in %s; check its log and its etcd, and whether a change was made before you repeat it",
			errNoAnswer, strings.Join(f.servers, ", "), limit.Round(time.Millisecond))
	default:
		return err
	}
}

// eachPiece reads a stream to its end. It limits the wait for each piece and not the whole, since take may write to a pager.
func eachPiece[Req, Piece any](ctx context.Context, patience time.Duration,
	open func(context.Context, *Req, ...grpc.CallOption) (grpc.ServerStreamingClient[Piece], error), req *Req, take func(*Piece) error,
) error {
	call, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(patience, func() { cancel(errNoAnswer) })
	defer silence.Stop()
	stream, err := open(call, req)
	for err == nil {
		var piece *Piece
		silence.Reset(patience)
		if piece, err = stream.Recv(); errors.Is(err, io.EOF) {
			return nil
		} else if silence.Stop(); err == nil {
			err = take(piece)
		}
	}
	switch cause := context.Cause(call); {
	case ctx.Err() != nil:
		return ctx.Err()
	case cause != nil:
		return fmt.Errorf("%w from the server in %s; check its log and its etcd", cause, patience)
	}
	return err
}
