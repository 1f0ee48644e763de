package server

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io/fs"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/internal/disk"
	"github.com/lockstep-fleet/lockstep/internal/pki"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
)

var hostName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*$`)

// local returns an address under which this machine reaches a listener.
func local(l net.Listener) string {
	if l == nil {
		return ""
	}
	host, port, _ := net.SplitHostPort(l.Addr().String())
	if net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, port)
}

// addresses returns the advertised addresses and then the local one, each with a port.
func (s *server) addresses(l net.Listener) ([]string, error) {
	var all []string
	for _, address := range append(slices.Clone(s.cfg.Advertise), local(l)) {
		address, err := withPort(address, l)
		if err != nil {
			return nil, fmt.Errorf("--advertise %w", err)
		}
		if !slices.Contains(all, address) {
			all = append(all, address)
		}
	}
	return all, nil
}

// withPort checks an address, and gives it a listener's port if it has none.
func withPort(address string, l net.Listener) (string, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host = strings.Trim(address, "[]")
		_, port, _ = net.SplitHostPort(l.Addr().String())
	}
	if net.ParseIP(host) == nil && !hostName.MatchString(host) || port == "" || strings.Trim(port, "0123456789") != "" {
		return "", fmt.Errorf("%q is not of the form HOST or HOST:PORT", address)
	}
	return net.JoinHostPort(host, port), nil
}

// hosts returns the names and addresses for the server's certificate. Lockstep's own clients need none of them.
func (s *server) hosts(addresses []string) []string {
	hosts := []string{"localhost", "127.0.0.1", "::1"}
	for _, address := range append(slices.Clone(addresses), s.cfg.Listen) {
		if host, _, err := net.SplitHostPort(address); err == nil && (hostName.MatchString(host) || net.ParseIP(host) != nil) {
			hosts = append(hosts, host)
		}
	}
	if name, err := os.Hostname(); err == nil && hostName.MatchString(name) {
		hosts = append(hosts, name)
	}
	own, _ := net.InterfaceAddrs() // Without them, others need --advertise.
	for _, address := range own {
		if network, ok := address.(*net.IPNet); ok {
			hosts = append(hosts, network.IP.String())
		}
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// writeAdminFiles brings the admin's credentials in the data directory up to date. admin.yaml comes last, so whoever
// waits for it finds the others too.
func (s *server) writeAdminFiles(ctx context.Context, addresses []string) error {
	authorities := s.state.Authorities()
	certificate, key, err := s.adminPair(authorities.Current())
	if err != nil {
		return err
	}
	ca := authorities.Bundle.Encode()
	config, err := client.Config{Servers: union(addresses, s.peers.all()), CA: string(ca), Certificate: string(certificate), Key: string(key)}.Marshal()
	if err != nil {
		return err
	}
	for _, file := range []struct {
		name string
		data []byte
		mode fs.FileMode
	}{{"ca.crt", ca, 0o644}, {"admin.key", key, 0o600}, {"admin.crt", certificate, 0o644}, {"admin.yaml", config, 0o600}} {
		if old, err := os.ReadFile(s.path(file.name)); err == nil && bytes.Equal(old, file.data) {
			continue
		}
		if err := disk.Write(s.path(file.name), file.data, file.mode); err != nil {
			return err
		}
	}
	s.noteFollowed(ctx, authorities.Current().ID)
	return nil
}

// adminPair returns the admin's certificate and key from the data directory, or new ones if those will not do.
func (s *server) adminPair(ca *pki.Authority) (certificate, key []byte, err error) {
	certificate, _ = os.ReadFile(s.path("admin.crt")) // What cannot be read does not parse, and is replaced.
	key, _ = os.ReadFile(s.path("admin.key"))
	admin := pki.Identity{Role: pki.Admin, Name: fleet.AdminUser}
	s.state.Peek(func(f *fleet.Fleet) { admin.Serial = f.Users[admin.Name].GetSerial() })
	pair, err := tls.X509KeyPair(certificate, key)
	now := time.Now()
	if err == nil && pair.Leaf.CheckSignatureFrom(ca.Certificate) == nil && !pki.Due(pair.Leaf, now) {
		if held := pki.IdentityOf(pair.Leaf); held.Name == admin.Name && held.Serial == admin.Serial {
			return certificate, key, nil
		}
	}
	return ca.IssueUser(admin, now, now.Add(pki.Year))
}
