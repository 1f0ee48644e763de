package link

import (
	"context"
	"log/slog"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/internal/backoff"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func TestOnlyANodeThatMayBeInACrowdWaitsForASilentServer(t *testing.T) {
	const spread = 10 * time.Second
	j, err := journal.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	j.Note(func(s *journal.State) { s.ReconnectSpread = spread })
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var l *Link
	var patience []time.Duration
	l = New(j, func(dial context.Context, _ *pb.Hello) (*client.Session, error) {
		patience = append(patience, backoff.Patience(dial))
		switch len(patience) {
		case 2:
			l.Redial()
		case 4:
			return nil, status.Error(codes.Aborted, "another machine has this identity")
		case 6:
			cancel()
		}
		return nil, status.Error(codes.Unavailable, "no server")
	}, slog.New(slog.DiscardHandler))
	l.Run(ctx)
	// The dials come at the start, after a failure, after Redial, after a failure, after being turned away, and after a failure.
	if want := []time.Duration{spread, spread, 0, spread, 0, spread}; !slices.Equal(patience, want) {
		t.Errorf("the dials had the patience %v, want %v", patience, want)
	}
}
