package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/disk"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

// failedStoreGrace is how long a server whose embedded etcd has failed gets to wind down.
const failedStoreGrace = 2 * time.Second

// runWhileStoreLives is run, except that it also returns when the embedded etcd cannot go on. Calls into that etcd may
// then never return, so this is the one place that leaves goroutines behind.
func (s *server) runWhileStoreLives(ctx context.Context) error {
	s.storeFailed = make(chan error, 2) // A restore starts a member of its own.
	ended := make(chan error, 1)
	go func() { ended <- s.run(ctx) }()
	select {
	case err := <-ended:
		if errors.Is(err, store.ErrDamaged) {
			return fmt.Errorf("%w; move %s away, and start from a backup with --restore FILE --seal-key FILE "+
				"(see \"Restore a server\" in the manual)", err, s.path("etcd"))
		}
		return err
	case err := <-s.storeFailed:
		s.abort(err)
		select {
		case <-ended:
		case <-time.After(failedStoreGrace):
		}
		return err
	}
}

func (s *server) storeConfig() (store.Config, error) {
	etcd := s.cfg.Etcd
	cfg := store.Config{
		Endpoints: etcd.Endpoints, Username: etcd.Username, Password: etcd.Password,
		Quota: s.cfg.EtcdQuota, Failed: func(err error) { s.storeFailed <- err },
		SealKeyFile: cmp.Or(s.cfg.SealKeyFile, s.path("seal.key")), Format: state.Format, Existing: s.knownCA() != nil, Logger: s.log,
	}
	switch {
	case len(etcd.Endpoints) == 0:
		cfg.Dir = s.path("etcd")
		if _, err := os.Stat(cfg.Dir); errors.Is(err, fs.ErrNotExist) && s.knownCA() != nil && s.cfg.RestoreFile == "" {
			return cfg, s.otherFleet()
		}
	case s.cfg.SealKeyFile == "":
		return cfg, errors.New("--etcd needs --seal-key FILE, the same on every server; the first server creates the file")
	case etcd.CAFile != "" || etcd.CertFile != "" || etcd.KeyFile != "":
		var err error
		if cfg.TLS, err = etcd.tls(); err != nil {
			return cfg, fmt.Errorf("the TLS files for etcd: %w", err)
		}
	}
	return cfg, nil
}

// knownCA returns the CA of the fleet that the data directory last served, or nil.
func (s *server) knownCA() []byte {
	certificate, _ := os.ReadFile(s.path("ca.crt")) // A new directory has none.
	return certificate
}

// otherFleet keeps a forgotten or mistyped flag from starting an empty fleet in place of the real one.
func (s *server) otherFleet() error {
	return fmt.Errorf("%s belongs to a fleet that is not in this etcd; pass the same --etcd and --seal-key as before, "+
		"restore a backup with --restore, or give another fleet a --data-dir of its own", s.cfg.DataDir)
}

func (e Etcd) tls() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if e.CAFile != "" {
		text, err := os.ReadFile(e.CAFile)
		if err != nil {
			return nil, err
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("%s has no certificate in PEM", e.CAFile)
		}
	}
	if e.CertFile == "" && e.KeyFile == "" {
		return config, nil
	}
	// The files are read for each connection, so that a renewed certificate needs no restart.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(e.CertFile, e.KeyFile)
		return &pair, err
	}
	_, err := config.GetClientCertificate(nil)
	return config, err
}

// identity returns a name that this server keeps across restarts, so that it need not wait for its former lease to expire.
func (s *server) identity() (string, error) {
	path := s.path("server-id")
	if err := disk.Create(path, []byte(rand.Text()+"\n"), 0o600); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	id, err := os.ReadFile(path)
	return strings.TrimSpace(string(id)), err
}
