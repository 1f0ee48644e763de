package store

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
)

var etcdFlag = flag.String("etcd", "embedded", `what the tests' stores are in: "embedded", "password" for an external `+
	`member of the embedded version, or "3.4" for the etcd in $PATH. The last two have a user who is not root.`)

// password is that of every user.
const password = "right"

// external says how to start an external member.
type external struct {
	// quota is etcd's default if it is zero.
	quota int64
	tls   bool
}

// start runs a member with authentication on. The config is for a user who may use only the store's keys. The user
// "reader" may also read all others, and the client is root's.
func (e external) start(t *testing.T) (Config, *clientv3.Client) {
	dir := filepath.Join(t.TempDir(), "etcd")
	address := url.URL{Scheme: "http", Host: "127.0.0.1:0"}
	if e.tls {
		address.Scheme = "https"
	}
	if *etcdFlag == "3.4" {
		address.Host = freeAddress(t)
		e.startProgram(t, dir, address)
	} else {
		address.Host = e.startLibrary(t, dir, address)
	}
	cfg := Config{
		Endpoints: []string{address.String()}, Username: "lockstep", Password: password,
		SealKeyFile: filepath.Join(t.TempDir(), "seal.key"), Format: 1,
	}
	if e.tls {
		cfg.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
		eventually(t, "etcd has made its certificate", func() bool {
			certificate, _ := os.ReadFile(filepath.Join(dir, "fixtures/client/cert.pem"))
			return cfg.TLS.RootCAs.AppendCertsFromPEM(certificate)
		})
	}
	root := dialAsRoot(t, cfg.Endpoints[0], cfg.TLS.Clone())
	status, err := root.Status(t.Context(), cfg.Endpoints[0])
	if must(t, err); strings.HasPrefix(status.Version, "3.4.") != (*etcdFlag == "3.4") {
		t.Fatalf("-etcd=%s, but the member has the version %s", *etcdFlag, status.Version)
	}
	addUsers(t, root)
	return cfg, dialAsRoot(t, cfg.Endpoints[0], cfg.TLS.Clone()) // Only now is there a token to get.
}

func (e external) startLibrary(t *testing.T, dir string, address url.URL) (listensOn string) {
	c := embed.NewConfig()
	c.Dir, c.LogLevel, c.BcryptCost, c.QuotaBackendBytes = dir, "fatal", 4, e.quota
	c.TickMs, c.ElectionMs = 50, 250
	c.ClientAutoTLS, c.SelfSignedCertValidity = e.tls, 1
	c.ListenClientUrls, c.ListenPeerUrls = []url.URL{address}, nil
	member, err := embed.StartEtcd(c)
	must(t, err)
	t.Cleanup(member.Close)
	<-member.Server.ReadyNotify()
	return member.Clients[0].Addr().String()
}

func (e external) startProgram(t *testing.T, dir string, address url.URL) {
	cmd := exec.Command("etcd", "--data-dir", dir, "--bcrypt-cost", "4", fmt.Sprint("--quota-backend-bytes=", e.quota),
		"--heartbeat-interval", "50", "--election-timeout", "250", fmt.Sprint("--auto-tls=", e.tls),
		"--listen-client-urls", address.String(), "--advertise-client-urls", address.String(),
		"--listen-peer-urls", "http://127.0.0.1:0")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
}

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, listener.Close())
	return listener.Addr().String()
}

func dialAsRoot(t *testing.T, endpoint string, secure *tls.Config) *clientv3.Client {
	root, err := clientv3.New(clientv3.Config{
		Endpoints: []string{endpoint}, TLS: secure, Username: "root", Password: password,
		DialTimeout: time.Minute, Logger: zap.NewNop(),
	})
	must(t, err)
	t.Cleanup(func() { _ = root.Close() })
	return root
}

func addUsers(t *testing.T, root *clientv3.Client) {
	ctx := t.Context()
	for _, name := range []string{"root", "lockstep", "reader"} {
		_, err := root.UserAdd(ctx, name, password)
		must(t, err)
		_, err = root.RoleAdd(ctx, name)
		must(t, err)
		_, err = root.UserGrantRole(ctx, name, name)
		must(t, err)
		readWrite := clientv3.PermissionType(clientv3.PermReadWrite)
		_, err = root.RoleGrantPermission(ctx, name, rootPrefix, clientv3.GetPrefixRangeEnd(rootPrefix), readWrite)
		must(t, err)
	}
	_, err := root.RoleGrantPermission(ctx, "reader", "\x00", "\x00", clientv3.PermissionType(clientv3.PermRead))
	must(t, err)
	_, err = root.AuthEnable(ctx)
	must(t, err)
}

// newConfig returns the config of a new store in the etcd that -etcd chooses. A quota of zero is the default.
func newConfig(t *testing.T, quota int64) Config {
	switch *etcdFlag {
	case "embedded":
		cfg := configIn(t.TempDir())
		cfg.Quota = quota
		return cfg
	case "password", "3.4":
		cfg, _ := external{quota: quota}.start(t)
		return cfg
	}
	t.Fatalf("there is no -etcd=%s", *etcdFlag)
	return Config{}
}

func openWith(t *testing.T, cfg Config) *Store {
	t.Helper()
	s, err := Open(t.Context(), cfg)
	must(t, err)
	t.Cleanup(s.Close)
	return s
}

// behind returns a client that may do anything to a store's etcd.
func behind(t *testing.T, s *Store) *clientv3.Client {
	if s.member != nil {
		return s.member.client
	}
	return dialAsRoot(t, s.cluster.members[0].endpoint, nil)
}

func dropHistory(t *testing.T, s *Store, revision int64) {
	_, err := behind(t, s).Compact(t.Context(), revision, clientv3.WithCompactPhysical())
	must(t, err)
}

// logbook is a store's log.
type logbook struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func logOf(cfg *Config) *logbook {
	log := &logbook{}
	cfg.Logger = slog.New(slog.NewTextHandler(log, nil))
	return log
}

func (l *logbook) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logbook) count(says string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), says)
}

func (l *logbook) await(t *testing.T, says string) {
	t.Helper()
	eventually(t, "the log says "+says, func() bool { return l.count(says) > 0 })
}

// background runs a task until the test ends.
func background(t *testing.T, task func(context.Context)) {
	var running sync.WaitGroup
	running.Go(func() { task(t.Context()) })
	t.Cleanup(running.Wait)
}
