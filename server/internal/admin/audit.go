package admin

import (
	"context"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/access"
)

// ListAuditRecords implements pb.AdminServiceServer.
func (s *Service) ListAuditRecords(ctx context.Context, req *pb.ListAuditRecordsRequest) (*pb.ListAuditRecordsResponse, error) {
	scope, start := access.ScopeOf(ctx), req.GetStartTime().AsTime()
	tokens := newPageTokens[string](s.store, "audit", req.GetActor(), start.String())
	after, err := tokens.open(req.GetPageToken())
	if err != nil {
		return nil, err
	}
	limit, err := limitOf(req.GetPageSize(), req.GetPageToken())
	if err != nil {
		return nil, err
	}
	records := page[*pb.AuditRecord]{limit: limit}
	err = records.build(ctx, s.listTurn, func() error {
		for a, err := range s.state.AuditsAfter(ctx, after) {
			if err != nil {
				return err
			}
			selected := (req.GetActor() == "" || req.GetActor() == a.GetActor()) && !a.GetTime().AsTime().Before(start)
			if !selected || !scope.HasAll(a.GetPools()) {
				continue
			}
			if !records.add(&pb.AuditRecord{Time: a.GetTime(), Actor: a.GetActor(), Action: a.GetAction()}) {
				break
			}
			after = a.Place
		}
		return records.checkWhole("audit records", "name an actor or a time to start from")
	})
	if err != nil {
		return nil, err
	}
	resp := &pb.ListAuditRecordsResponse{Records: records.items}
	if records.more {
		resp.NextPageToken, err = tokens.seal(after)
	}
	return resp, err
}
