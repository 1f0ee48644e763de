package test

import (
	"fmt"
	"testing"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestEachPageOfAListMayComeFromAnotherServer(t *testing.T) {
	t.Parallel()
	c, ctx := rig.NewCluster(t, 1, 2), t.Context()
	f := c.Servers[0].Fleet
	f.Join(2)
	f.Roll(rig.Config("motd", rig.Files("/etc/motd", "hello")))
	whole, err := f.API.Events(ctx, nil)
	rig.Must(t, err)
	var paged []*pb.Event
	req := &pb.ListEventsRequest{PageSize: 3}
	pages := 0
	for ; pages == 0 || req.GetPageToken() != ""; pages++ {
		page, err := c.Servers[pages%2].Fleet.API.Admin().ListEvents(ctx, req)
		rig.Must(t, err)
		paged, req.PageToken = append(paged, page.GetEvents()...), page.GetNextPageToken()
	}
	rig.Equal(t, "there were several pages", pages > 2, true)
	rig.Equal(t, "the events", fmt.Sprint(paged), fmt.Sprint(whole))
}
