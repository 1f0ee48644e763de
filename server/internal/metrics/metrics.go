// Package metrics computes the metrics of a server and its fleet from their records at each scrape. It keeps nothing
// between scrapes, so a series ends when its cause does, and no message is ever a label.
package metrics

import (
	"context"
	"crypto/x509"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lockstep-fleet/lockstep/internal/version"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

const scrapeTimeout = 3 * time.Second

var descriptions []*prometheus.Desc

func describe(name, help string, labels ...string) *prometheus.Desc {
	d := prometheus.NewDesc("lockstep_"+name, help, labels, nil)
	descriptions = append(descriptions, d)
	return d
}

// Every server has these. The store's are among them because a full etcd elects no leader.
var (
	build             = describe("build_info", "1, with this server's version as a label.", "version")
	leading           = describe("leader", "1 if this server is the leader, which alone reports the fleet.")
	storeUp           = describe("store_up", "1 if this server can read etcd. While it cannot, it reports nothing about the fleet.")
	storeUsed         = describe("store_used_bytes", "Bytes of etcd's database that hold data.")
	storeQuota        = describe("store_quota_bytes", "The size at which etcd refuses every write, if it is known.")
	storeFull         = describe("store_full", "1 while etcd refuses writes because it has reached its quota.")
	storeRevision     = describe("store_revision", "The revision of etcd, which rises with each write.")
	certificateStart  = describe("certificate_start_time_seconds", "When a certificate that this server uses became valid.", "certificate")
	certificateExpiry = describe("certificate_expiry_time_seconds", "When it expires; 0 if it cannot be read.", "certificate")
)

// Collector is a prometheus.Collector.
type Collector struct {
	State   *state.State
	Store   *store.Store
	Leading func() bool
	// Certificates returns those that the server uses, by name. One that it cannot read is nil.
	Certificates func() map[string]*x509.Certificate
	// Always has a server report the fleet although it does not lead. It is for readers who ask only one server.
	Always bool
}

// Describe implements prometheus.Collector.
func (Collector) Describe(out chan<- *prometheus.Desc) {
	for _, d := range descriptions {
		out <- d
	}
}

// Collect implements prometheus.Collector.
func (c Collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	var g gauges
	g.add(build, 1, version.String())
	err := c.State.Sync(ctx)
	g.add(storeUp, one(err == nil))
	g.add(storeFull, one(c.Store.Full() != nil))
	leads := c.Leading()
	g.add(leading, one(leads))
	if err == nil && (leads || c.Always) {
		c.State.Peek(func(f *fleet.Fleet) { g.fleet(f, time.Now()) })
	}
	if usage, err := c.Store.Usage(ctx); err == nil {
		g.add(storeUsed, float64(usage.Used))
		if usage.Quota != store.UnknownQuota {
			g.add(storeQuota, float64(usage.Quota))
		}
		g.add(storeRevision, float64(usage.Revision))
	}
	for name, cert := range c.Certificates() {
		var start, expiry int64
		if cert != nil {
			start, expiry = cert.NotBefore.Unix(), cert.NotAfter.Unix()
		}
		g.add(certificateStart, float64(start), name)
		g.add(certificateExpiry, float64(expiry), name)
	}
	for _, m := range g {
		out <- m
	}
}

type gauges []prometheus.Metric

func (g *gauges) add(d *prometheus.Desc, value float64, labels ...string) {
	*g = append(*g, prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...))
}

func one(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
