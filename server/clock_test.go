package server

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/client/node"
	"github.com/lockstep-fleet/lockstep/internal/pki"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

func check(t *testing.T, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

// serveFrom runs a server until the function that it returns is called.
func serveFrom(t *testing.T, dir string) (admin client.Config, stop func()) {
	ready := make(chan struct{})
	stop = start(t.Context(), func(ctx context.Context) {
		if err := Run(ctx, Config{DataDir: dir, Listen: "127.0.0.1:0", Ready: func(Addresses) { close(ready) }}); err != nil {
			t.Error(err)
			close(ready)
		}
	})
	<-ready
	admin, err := client.LoadConfig(filepath.Join(dir, "admin.yaml"))
	check(t, err)
	return admin, sync.OnceFunc(stop)
}

func authorityIn(t *testing.T, dir string) *pki.Authority {
	s, err := store.Open(t.Context(), store.Config{Dir: filepath.Join(dir, "etcd"), SealKeyFile: filepath.Join(dir, "seal.key"), Format: state.Format})
	check(t, err)
	defer s.Close()
	authorities, err := state.New(s).ReadAuthorities(t.Context())
	check(t, err)
	return authorities.Current()
}

func TestCertificatesFromAClockThatWasAheadAreRenewed(t *testing.T) {
	dir, root, ahead := t.TempDir(), t.TempDir(), time.Now().AddDate(0, 7, 0)
	admin, stop := serveFrom(t, dir)
	defer stop()
	api, err := client.Connect(admin)
	check(t, err)
	token, err := api.Admin().CreateToken(t.Context(), &pb.CreateTokenRequest{})
	check(t, err)
	joined, err := client.Join(t.Context(), client.Config{Servers: admin.Servers}, "n1", token.GetSecret())
	check(t, err)
	check(t, api.Close())
	stop()

	// These are what a start under that clock leaves behind.
	ca := authorityIn(t, dir)
	certificate, key, err := ca.IssueUser(pki.Identity{Role: pki.Admin, Name: "admin"}, ahead, ahead.Add(pki.Year))
	check(t, err)
	check(t, os.WriteFile(filepath.Join(dir, "admin.crt"), certificate, 0o600))
	check(t, os.WriteFile(filepath.Join(dir, "admin.key"), key, 0o600))
	nodeKey, err := pki.ParseKey([]byte(joined.Key))
	check(t, err)
	early, err := ca.IssueNode("n1", nil, nodeKey.Public(), ahead)
	check(t, err)

	admin, stop = serveFrom(t, dir)
	defer stop()
	copied, err := client.Connect(client.Config{Servers: admin.Servers, CA: admin.CA, Certificate: string(certificate), Key: string(key)})
	check(t, err)
	defer func() { _ = copied.Close() }()
	if _, err := copied.Pools(t.Context(), nil); err == nil || !strings.Contains(err.Error(), "is not valid until") ||
		!strings.Contains(err.Error(), "the server's clock says") {
		t.Errorf("a copy of that admin.yaml got %v", err)
	}

	identity, err := json.Marshal(map[string]string{
		"name": "n1", "key": joined.Key, "ca": joined.CA, "certificate": string(pki.EncodeCertificate(early)),
	})
	check(t, err)
	check(t, os.MkdirAll(filepath.Join(root, "var/lib/lockstep"), 0o700))
	check(t, os.WriteFile(filepath.Join(root, "var/lib/lockstep/identity.json"), identity, 0o600))
	defer start(t.Context(), func(ctx context.Context) {
		if err := node.Run(ctx, node.Config{Servers: admin.Servers, Root: root, Sandbox: true}); err != nil {
			t.Error(err)
		}
	})()
	api, err = client.Connect(admin)
	check(t, err)
	defer func() { _ = api.Close() }()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	watch, err := api.Admin().WatchNodes(ctx, &pb.WatchNodesRequest{})
	for connected := false; !connected; {
		check(t, err)
		var resp *pb.WatchNodesResponse
		resp, err = watch.Recv()
		connected = len(resp.GetNodes()) > 0 && resp.GetNodes()[0].GetConnected()
	}
}

func TestAnAuthorityFromAWrongClockWorksOnceThatIsRight(t *testing.T) {
	for _, wrong := range []time.Time{time.Unix(0, 0), time.Now().AddDate(0, 7, 0)} {
		certificate, key, err := pki.NewAuthority(wrong)
		check(t, err)
		ca, err := pki.LoadAuthority(certificate, key)
		check(t, err)
		then, err := ca.IssueServer(nil, wrong)
		if check(t, err); !pki.Due(then.Leaf, time.Now()) {
			t.Errorf("a certificate from %s is not renewed", wrong)
		}
		now, err := ca.IssueServer(nil, time.Now())
		check(t, err)
		roots := x509.NewCertPool()
		roots.AddCert(ca.Certificate)
		_, err = now.Leaf.Verify(x509.VerifyOptions{Roots: roots})
		check(t, err)
	}
}
