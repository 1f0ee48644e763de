package client

import (
	"context"
	"iter"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/paging"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// AllNodes yields nodes by name, and fetches one page at a time. A nil request selects all. If a page cannot be had, it
// yields the error and ends. Each page has its nodes as they were when it was fetched.
func (c *Client) AllNodes(ctx context.Context, req *pb.ListNodesRequest) iter.Seq2[*pb.Node, error] {
	pages := paging.Follow(req.GetPageToken(), func(token string) (*pb.ListNodesResponse, error) {
		page := &pb.ListNodesRequest{PageSize: paging.NodesSize}
		proto.Merge(page, req)
		page.PageToken = token
		return c.admin.ListNodes(ctx, page)
	})
	return itemsOf(pages, (*pb.ListNodesResponse).GetNodes)
}

// AllEvents yields acknowledged phases, oldest first, up to the one that was the latest when it began. It fetches and ends
// as [Client.AllNodes] does.
func (c *Client) AllEvents(ctx context.Context, req *pb.ListEventsRequest) iter.Seq2[*pb.Event, error] {
	pages := paging.Follow(req.GetPageToken(), func(token string) (*pb.ListEventsResponse, error) {
		page := &pb.ListEventsRequest{PageSize: paging.MaxSize}
		proto.Merge(page, req)
		page.PageToken = token
		return c.admin.ListEvents(ctx, page)
	})
	return itemsOf(pages, (*pb.ListEventsResponse).GetEvents)
}

// AllAuditRecords yields who changed what, oldest first. It fetches and ends as [Client.AllNodes] does.
func (c *Client) AllAuditRecords(ctx context.Context, req *pb.ListAuditRecordsRequest) iter.Seq2[*pb.AuditRecord, error] {
	pages := paging.Follow(req.GetPageToken(), func(token string) (*pb.ListAuditRecordsResponse, error) {
		page := &pb.ListAuditRecordsRequest{PageSize: paging.MaxSize}
		proto.Merge(page, req)
		page.PageToken = token
		return c.admin.ListAuditRecords(ctx, page)
	})
	return itemsOf(pages, (*pb.ListAuditRecordsResponse).GetRecords)
}

// Nodes returns all that [Client.AllNodes] yields, or only an error.
func (c *Client) Nodes(ctx context.Context, req *pb.ListNodesRequest) ([]*pb.Node, error) {
	return collect(c.AllNodes(ctx, req))
}

// Events returns all that [Client.AllEvents] yields, or only an error. A large fleet has millions of events.
func (c *Client) Events(ctx context.Context, req *pb.ListEventsRequest) ([]*pb.Event, error) {
	return collect(c.AllEvents(ctx, req))
}

func itemsOf[Page paging.Page, Item proto.Message](pages iter.Seq2[Page, error], items func(Page) []Item) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		for page, err := range pages {
			if err != nil {
				var none Item
				yield(none, err)
				return
			}
			for _, item := range items(page) {
				if !yield(item, nil) {
					return
				}
			}
		}
	}
}

func collect[Item proto.Message](items iter.Seq2[Item, error]) (all []Item, _ error) {
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, nil
}
