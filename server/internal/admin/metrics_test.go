package admin

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func TestMetricsPastFourMiBReachAClientWithDefaultLimits(t *testing.T) {
	const nodes = 20000
	blocked := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "blocked"}, []string{"node"})
	for i := range nodes {
		blocked.WithLabelValues(fmt.Sprintf("%0250d", i)).Set(1)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(blocked)
	api := grpc.NewServer()
	pb.RegisterAdminServiceServer(api, &Service{metrics: registry})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = api.Serve(listener) }()
	defer api.Stop()
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()

	stream, err := pb.NewAdminServiceClient(conn).GetMetrics(t.Context(), &pb.GetMetricsRequest{})
	size, series := 0, 0
	for err == nil {
		var piece *pb.GetMetricsResponse
		if piece, err = stream.Recv(); err == nil && !strings.HasSuffix(piece.GetText(), "} 1\n") {
			t.Error("a piece ends within a line")
		}
		size, series = size+len(piece.GetText()), series+strings.Count(piece.GetText(), "blocked{")
	}
	if size <= 4<<20 || series != nodes {
		t.Errorf("got %d series in %d bytes and then %v, want %d in over 4 MiB", series, size, err, nodes)
	}
}
