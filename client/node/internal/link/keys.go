package link

import (
	"context"

	"github.com/lockstep-fleet/lockstep/client"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// KeyList asks for the revoked keys.
func (l *Link) KeyList(ctx context.Context, req *pb.KeyListRequest) (list *pb.KeyList, err error) {
	err = l.send(ctx, func(session *client.Session) error {
		list, err = session.KeyList(ctx, req)
		return err
	})
	return list, err
}

// ReportKeys tells the server how far the node is with the revoked keys.
func (l *Link) ReportKeys(ctx context.Context, report *pb.KeyReport) error {
	return l.send(ctx, func(session *client.Session) error { return session.ReportKeys(ctx, report) })
}
