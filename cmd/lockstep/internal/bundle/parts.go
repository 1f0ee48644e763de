package bundle

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"runtime"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/show"
	"github.com/lockstep-fleet/lockstep/internal/paging"
	"github.com/lockstep-fleet/lockstep/internal/version"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// mostEvents is a whole rollout of the largest fleet. All that such a fleet keeps would come to most of a gigabyte.
const mostEvents = 100_000

type part struct {
	what string
	ask  func(context.Context) (finding, error)
}

// collector holds what one bundle's parts share. Each field has one writer, and is read once all parts are done.
type collector struct {
	Source
	now     time.Time
	server  *build
	daemons map[string]int
}

func (c *collector) parts() []part {
	return []part{
		{"the status and the pools", c.quoting(c.pools)},
		{"the nodes and their versions", c.quoting(c.nodes)},
		{"the events", c.quoting(c.events)},
		{"the revisions", listing(c, "revisions.json", c.Admin.ListRevisions)},
		{"the configs", listing(c, "configs.json", c.Admin.ListConfigs)},
		{"the audit trail", c.audit},
		{"the metrics", c.metrics},
		{"the server's version", c.serverVersion},
	}
}

// quoting is a part that can quote nodes. It is not asked of a server that would take no notice of the role asked for.
func (c *collector) quoting(ask func(context.Context) (finding, error)) func(context.Context) (finding, error) {
	return func(ctx context.Context) (finding, error) {
		server, err := c.Admin.GetVersion(ctx, &pb.GetVersionRequest{})
		if err != nil {
			return finding{}, err
		}
		if server.GetProtocolLevel() < 2 && !c.HookOutput {
			return finding{}, errors.New("this server cannot leave out what hooks printed; upgrade it, or pass --hook-output")
		}
		return ask(ctx)
	}
}

// listing is a part that holds the answer to an empty request.
func listing[Req any, Resp proto.Message](c *collector, name string,
	list func(context.Context, *Req, ...grpc.CallOption) (Resp, error),
) func(context.Context) (finding, error) {
	return func(ctx context.Context) (finding, error) {
		resp, err := list(ctx, new(Req))
		if err != nil {
			return finding{}, err
		}
		return c.document(name, resp)
	}
}

// document returns a response as -o json prints it.
func (*collector) document(name string, resp proto.Message) (finding, error) {
	data, err := show.Marshal(resp)
	if err == nil {
		data, err = show.JSON(data)
	}
	return finding{files: []*file{fileOf(name, data)}}, err
}

func (c *collector) pools(ctx context.Context) (finding, error) {
	resp, err := c.Admin.ListPools(ctx, &pb.ListPoolsRequest{})
	if err != nil {
		return finding{}, err
	}
	found, err := c.document("pools.json", resp)
	var status bytes.Buffer
	show.Status(&status, resp.GetPools(), math.MaxInt, c.now)
	found.files = append(found.files, fileOf("status.txt", status.Bytes()))
	return found, err
}

func (c *collector) nodes(ctx context.Context) (finding, error) {
	document, text := newFile("nodes.json"), newFile("nodes.txt")
	list, table := show.JSONList[*pb.Node](document, "nodes"), show.NewLongTable(text)
	daemons := map[string]int{}
	for page, err := range paging.Follow("", func(token string) (*pb.ListNodesResponse, error) {
		return c.Admin.ListNodes(ctx, &pb.ListNodesRequest{PageSize: paging.NodesSize, PageToken: token})
	}) {
		if err != nil {
			return finding{}, err
		}
		for _, n := range page.GetNodes() {
			daemons[cmp.Or(n.GetVersion(), "unknown")]++
		}
		table.Add(show.Nodes(page.GetNodes(), true, c.now))
		if err := list.Add(page.GetNodes()); err != nil {
			return finding{}, err
		}
	}
	table.Flush()
	c.daemons = daemons
	return finding{files: []*file{document, text}}, list.Close()
}

func (c *collector) events(ctx context.Context) (finding, error) {
	document := newFile("events.json")
	list, found := show.JSONList[*pb.Event](document, "events"), finding{files: []*file{document}}
	for page, err := range paging.Follow("", func(token string) (*pb.ListEventsResponse, error) {
		return c.Admin.ListEvents(ctx, &pb.ListEventsRequest{Latest: mostEvents, PageSize: paging.MaxSize, PageToken: token})
	}) {
		if err != nil {
			return finding{}, err
		}
		older := max(len(page.GetEvents())-mostEvents, 0) // A server of the last release sends all events in one page.
		if older > 0 || page.GetOlderOmitted() {
			found.gap = fmt.Sprintf("the bundle has the latest %d events, and lacks older ones; `lockstep get events NODE` has them", mostEvents)
		}
		if err := list.Add(page.GetEvents()[older:]); err != nil {
			return finding{}, err
		}
	}
	return found, list.Close()
}

func (c *collector) audit(ctx context.Context) (finding, error) {
	document := newFile("audit.json")
	list := show.JSONList[*pb.AuditRecord](document, "records")
	for page, err := range paging.Follow("", func(token string) (*pb.ListAuditRecordsResponse, error) {
		return c.Admin.ListAuditRecords(ctx, &pb.ListAuditRecordsRequest{PageSize: paging.MaxSize, PageToken: token})
	}) {
		if err != nil {
			return finding{}, err
		}
		if err := list.Add(page.GetRecords()); err != nil {
			return finding{}, err
		}
	}
	return finding{files: []*file{document}}, list.Close()
}

func (c *collector) metrics(ctx context.Context) (finding, error) {
	page := newFile("metrics.txt")
	stream, err := c.Admin.GetMetrics(ctx, &pb.GetMetricsRequest{})
	for err == nil {
		var piece *pb.GetMetricsResponse
		if piece, err = stream.Recv(); err == nil {
			_, err = io.WriteString(page, piece.GetText())
		}
	}
	if !errors.Is(err, io.EOF) {
		return finding{}, err
	}
	return finding{files: []*file{page}}, nil
}

type build struct {
	Version       string `json:"version"`
	ProtocolLevel int32  `json:"protocolLevel"`
	Platform      string `json:"platform,omitempty"`
}

func (c *collector) serverVersion(ctx context.Context) (finding, error) {
	resp, err := c.Admin.GetVersion(ctx, &pb.GetVersionRequest{})
	if err == nil {
		c.server = &build{Version: resp.GetVersion(), ProtocolLevel: resp.GetProtocolLevel()}
	}
	return finding{}, err
}

// versions counts daemons by version. What could not be had is null.
func (c *collector) versions() (*file, error) {
	data, err := json.Marshal(struct {
		Client  build          `json:"client"`
		Server  *build         `json:"server"`
		Daemons map[string]int `json:"daemons"`
	}{build{version.String(), version.ProtocolLevel, runtime.GOOS + "/" + runtime.GOARCH}, c.server, c.daemons})
	if err == nil {
		data, err = show.JSON(data)
	}
	return fileOf("versions.json", data), err
}
