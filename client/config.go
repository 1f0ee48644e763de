package client

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"

	"go.yaml.in/yaml/v3"

	"github.com/lockstep-fleet/lockstep/internal/pki"
)

// Config says where a fleet's servers are and who is calling. It holds a private key.
type Config struct {
	// Servers are HOST:PORT addresses, in order of preference.
	Servers []string `yaml:"servers"`
	// CA is the fleet's CA certificate, in PEM. While that is being replaced, the new one follows it.
	CA string `yaml:"ca"`
	// Certificate and Key are the caller's, in PEM.
	Certificate string `yaml:"certificate"`
	Key         string `yaml:"key"`
}

// LoadConfig reads a client config, such as the admin.yaml in a server's data directory.
// An empty path means the file that $LOCKSTEP_CONFIG names.
func LoadConfig(path string) (Config, error) {
	if path == "" {
		if path = os.Getenv("LOCKSTEP_CONFIG"); path == "" {
			return Config{}, errors.New("no client config: pass --config FILE or set LOCKSTEP_CONFIG; a server writes one to admin.yaml in its data directory")
		}
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return Config{}, fmt.Errorf("reading the client config: %w; a server writes one to admin.yaml in its data directory", err)
	}
	var cfg Config
	if err = yaml.Unmarshal(data, &cfg); err == nil {
		if err = checkServers(cfg.Servers); err == nil {
			_, err = cfg.tls()
		}
	}
	if err != nil {
		return Config{}, fmt.Errorf("%s is not a usable client config: %w; compare it with admin.yaml in the server's data directory", path, err)
	}
	return cfg, nil
}

// Marshal returns the config as LoadConfig reads it.
func (c Config) Marshal() ([]byte, error) { return yaml.Marshal(c) }

func checkServers(servers []string) error {
	if len(servers) == 0 {
		return errors.New("servers: there is no address")
	}
	for _, server := range servers {
		if host, port, err := net.SplitHostPort(server); err != nil || host == "" || port == "" || port[0] == '/' {
			return fmt.Errorf("servers: %q is not of the form HOST:PORT", server)
		}
	}
	return nil
}

// serverTLS checks the server against every CA of the config, and presents no certificate.
func (c Config) serverTLS() (*trust, error) {
	cas := pki.ParseBundle([]byte(c.CA))
	if len(cas) == 0 {
		return nil, errors.New("ca: not a certificate in PEM")
	}
	return trusting(cas, c.Certificate), nil
}

// tls trusts only the CA of the caller's own certificate. So whoever has renewed no longer trusts the old CA, though
// their file keeps it for programs that cannot ask a server for the new one.
func (c Config) tls() (*trust, error) {
	t, err := c.serverTLS()
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair([]byte(c.Certificate), []byte(c.Key))
	if err != nil {
		return nil, fmt.Errorf("certificate and key: %w", err)
	}
	if own := pki.ParseBundle([]byte(c.CA)).Issuer(pair.Leaf); own != nil {
		t = trusting(pki.Bundle{own}, c.Certificate)
	}
	t.Certificates = []tls.Certificate{pair}
	return t, nil
}
