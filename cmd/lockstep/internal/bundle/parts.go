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
		{"the audit trail", listing(c, "audit.json", c.Admin.ListAuditRecords)},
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
	return finding{files: []file{{name, data}}}, err
}

func (c *collector) pools(ctx context.Context) (finding, error) {
	resp, err := c.Admin.ListPools(ctx, &pb.ListPoolsRequest{})
	if err != nil {
		return finding{}, err
	}
	found, err := c.document("pools.json", resp)
	var status bytes.Buffer
	show.Status(&status, resp.GetPools(), math.MaxInt, c.now)
	found.files = append(found.files, file{"status.txt", status.Bytes()})
	return found, err
}

func (c *collector) nodes(ctx context.Context) (finding, error) {
	resp, err := c.Admin.ListNodes(ctx, &pb.ListNodesRequest{})
	if err != nil {
		return finding{}, err
	}
	c.daemons = map[string]int{}
	for _, n := range resp.GetNodes() {
		c.daemons[cmp.Or(n.GetVersion(), "unknown")]++
	}
	found, err := c.document("nodes.json", resp)
	var table bytes.Buffer
	show.Nodes(resp.GetNodes(), true, c.now).Write(&table)
	found.files = append(found.files, file{"nodes.txt", table.Bytes()})
	return found, err
}

func (c *collector) events(ctx context.Context) (finding, error) {
	resp, err := c.Admin.ListEvents(ctx, &pb.ListEventsRequest{})
	if err != nil {
		return finding{}, err
	}
	older := max(len(resp.GetEvents())-mostEvents, 0)
	resp.Events = resp.GetEvents()[older:]
	found, err := c.document("events.json", resp)
	if older > 0 {
		found.gap = fmt.Sprintf("the bundle has the latest %d events, and lacks %d older ones; `lockstep get events NODE` has them", mostEvents, older)
	}
	return found, err
}

func (c *collector) metrics(ctx context.Context) (finding, error) {
	var page []byte
	stream, err := c.Admin.GetMetrics(ctx, &pb.GetMetricsRequest{})
	for err == nil {
		var piece *pb.GetMetricsResponse
		piece, err = stream.Recv()
		page = append(page, piece.GetText()...)
	}
	if !errors.Is(err, io.EOF) {
		return finding{}, err
	}
	return finding{files: []file{{"metrics.txt", page}}}, nil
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
func (c *collector) versions() (file, error) {
	data, err := json.Marshal(struct {
		Client  build          `json:"client"`
		Server  *build         `json:"server"`
		Daemons map[string]int `json:"daemons"`
	}{build{version.String(), version.ProtocolLevel, runtime.GOOS + "/" + runtime.GOARCH}, c.server, c.daemons})
	if err == nil {
		data, err = show.JSON(data)
	}
	return file{"versions.json", data}, err
}
