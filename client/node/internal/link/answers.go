package link

import (
	"context"

	"github.com/lockstep-fleet/lockstep/client"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Answer gives an answer once in each session until ctx ends, since a server may be lost before it has passed the answer on.
func (l *Link) Answer(ctx context.Context, question string, answer *pb.Answer) {
	var answered *client.Session
	for ctx.Err() == nil {
		_, changed := l.Assignment()
		if session := l.current(); session != nil && session != answered {
			answered = session
			if err := session.Answer(ctx, question, answer); err != nil {
				l.log.Debug("cannot answer a question", "error", err)
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// SendFailureLog tells the server what a unit had logged when it failed.
func (l *Link) SendFailureLog(ctx context.Context, log *pb.FailureLog) error {
	return l.send(ctx, func(session *client.Session) error { return session.SendFailureLog(ctx, log) })
}
