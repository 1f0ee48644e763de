package store

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

const (
	metricsTimeout  = 2 * time.Second
	mostMetricBytes = 8 << 20
)

// sizes are the figures of a member's metrics page, in bytes. What the page does not tell is zero.
type sizes struct{ used, quota int64 }

// readSizes reads the /metrics that an external member serves on its client port. It returns no error, since it is
// normal for that page to be out of reach: the port, or a proxy before it, may pass gRPC alone.
func readSizes(ctx context.Context, endpoint string, secure *tls.Config) sizes {
	ctx, cancel := context.WithTimeout(ctx, metricsTimeout)
	defer cancel()
	scheme, host, found := strings.Cut(strings.TrimSuffix(endpoint, "/"), "://")
	if !found {
		host = endpoint
	}
	dial := new(net.Dialer).DialContext
	if scheme == "https" || !found && secure != nil {
		dial = (&tls.Dialer{Config: secure}).DialContext
	}
	// An http.Client is not used: it prints to standard error each time that a port for gRPC alone speaks first.
	conn, err := dial(ctx, "tcp", host)
	if err != nil {
		return sizes{}
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+host+"/metrics", nil)
	if err != nil || req.Write(conn) != nil {
		return sizes{}
	}
	resp, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, mostMetricBytes)), req)
	if err != nil {
		return sizes{}
	}
	defer func() { _ = resp.Body.Close() }()
	return parseSizes(resp.Body)
}

func parseSizes(page io.Reader) sizes {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(page)
	if err != nil {
		return sizes{}
	}
	gauge := func(name string) int64 {
		if series := families[name].GetMetric(); len(series) == 1 {
			return int64(series[0].GetGauge().GetValue())
		}
		return 0
	}
	return sizes{
		used:  gauge("etcd_mvcc_db_total_size_in_use_in_bytes"),
		quota: gauge("etcd_server_quota_backend_bytes"),
	}
}
