package server

import (
	"crypto/tls"
	"crypto/x509"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/lockstep-fleet/lockstep/server/internal/metrics"
)

// gatherers returns the metrics for Prometheus, which scrapes every server and must hear of the fleet only once, and those
// for GetMetrics, which asks any one server.
func (s *server) gatherers(serving *tls.Config, counters ...prometheus.Collector) (scraped, asked prometheus.Gatherer) {
	gatherer := func(always bool) prometheus.Gatherer {
		registry := prometheus.NewRegistry()
		registry.MustRegister(counters...)
		registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), metrics.Collector{
			State: s.state, Store: s.store, Leading: s.leading.Load, Always: always,
			Certificates: func() map[string]*x509.Certificate { return s.certificates(serving) },
		})
		return registry
	}
	return gatherer(false), gatherer(true)
}

// certificates returns those that the next connection would use.
func (s *server) certificates(serving *tls.Config) map[string]*x509.Certificate {
	all := map[string]*x509.Certificate{"ca": s.state.Authorities().Oldest().Certificate, "server": nil}
	if own, err := serving.GetCertificate(&tls.ClientHelloInfo{}); err == nil {
		all["server"] = own.Leaf
	}
	if etcd := s.cfg.Etcd; etcd.CertFile != "" {
		pair, _ := tls.LoadX509KeyPair(etcd.CertFile, etcd.KeyFile) // A pair that will not do has no leaf.
		all["etcd-client"] = pair.Leaf
	}
	return all
}
