package server

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/lockstep-fleet/lockstep/server/internal/ignition"
)

// firstBoot returns nil if the server does not serve it.
func (s *server) firstBoot(ports ports) (_ *ignition.Endpoint, err error) {
	if ports.ignition == nil {
		return nil, nil
	}
	e := &ignition.Endpoint{State: s.state, Joins: s.joins, Store: s.store, Log: s.log}
	var advertised string
	for _, address := range s.cfg.Advertise {
		if address, err = withPort(address, ports.grpc); err != nil {
			return nil, fmt.Errorf("--advertise %w", err)
		}
		e.Servers, advertised = append(e.Servers, address), cmp.Or(advertised, boundHost(address))
	}
	hostname, _ := os.Hostname() // Without one, the error below asks for the flag.
	host := cmp.Or(advertised, boundHost(s.cfg.Ignition.Listen), boundHost(s.cfg.Listen), hostname)
	if e.Address, err = withPort(cmp.Or(s.cfg.Ignition.Advertise, host), ports.ignition); err != nil {
		return nil, fmt.Errorf("--ignition-advertise %w", err)
	}
	if len(e.Servers) == 0 {
		address, err := withPort(cmp.Or(boundHost(s.cfg.Listen), boundHost(e.Address)), ports.grpc)
		if err != nil {
			return nil, fmt.Errorf("new machines need an address to join; pass --advertise: %w", err)
		}
		e.Servers = []string{address}
	}
	if s.cfg.Ignition.NodeBinary == "" {
		s.log.Warn("there is no lockstep-node to give to new machines, so their image must have one; see --ignition-node-binary")
	} else if e.Daemon, err = ignition.LoadBinary(s.cfg.Ignition.NodeBinary); err != nil {
		return nil, fmt.Errorf("--ignition-node-binary: %w", err)
	}
	return e, nil
}

// boundHost returns the host of an address, or "" if that stands for every interface.
func boundHost(address string) string {
	host, _, _ := net.SplitHostPort(address)
	if net.ParseIP(host).IsUnspecified() {
		return ""
	}
	return host
}

func (s *server) firstBootServer(e *ignition.Endpoint, addresses []string) *http.Server {
	config := tlsConfig(s.authoritiesFor, s.hosts(append([]string{e.Address, s.cfg.Ignition.Listen}, addresses...)))
	config.ClientAuth = tls.NoClientCert
	return &http.Server{
		Handler: e.Handler(), TLSConfig: config, MaxHeaderBytes: 16 << 10,
		ReadTimeout: 20 * time.Second, WriteTimeout: 30 * time.Minute, IdleTimeout: time.Minute,
		// A load balancer's probe is a failed handshake.
		ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelDebug),
	}
}
