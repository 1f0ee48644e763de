package ticket

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/pki"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestATicketSavesSignaturesAndNoCheck(t *testing.T) {
	now := time.Now()
	caText, caKey, err := pki.NewAuthority(now)
	ca, roots := must(pki.LoadAuthority(must(caText, err), caKey)), x509.NewCertPool()
	roots.AddCert(ca.Certificate)
	newServer := func() *tls.Config {
		return &tls.Config{Certificates: []tls.Certificate{*must(ca.IssueServer(nil, now))}, ClientAuth: tls.VerifyClientCertIfGiven, ClientCAs: roots}
	}
	newNode := func(name string) tls.Certificate {
		key, _, err := pki.NewKey()
		return tls.Certificate{Certificate: [][]byte{must(ca.IssueNode(name, nil, must(key, err).Public(), now)).Raw}, PrivateKey: key}
	}
	file, listener := File(filepath.Join(t.TempDir(), "ticket")), must(net.Listen("tcp", "127.0.0.1:0"))
	defer func() { _ = listener.Close() }()
	server, node, clock := newServer(), newNode("a"), now

	// expect connects as a new process would, and compares what the server takes the node for.
	expect := func(when, want string) {
		t.Helper()
		conn := tls.Client(must(net.Dial("tcp", listener.Addr().String())), &tls.Config{
			RootCAs: roots, ServerName: pki.ServerName, Certificates: []tls.Certificate{node}, Time: func() time.Time { return clock },
			ClientSessionCache: Cache(With(t.Context(), file), node.Certificate[0]),
		})
		read := make(chan error)
		go func() {
			_, err := io.ReadAll(conn)
			read <- errors.Join(err, conn.NetConn().Close())
		}()
		accepted := tls.Server(must(listener.Accept()), server)
		got := "refused"
		if errors.Join(accepted.Handshake(), accepted.Close(), <-read) == nil {
			state := accepted.ConnectionState()
			if got = state.VerifiedChains[0][0].Subject.CommonName; state.DidResume {
				got += " resumed"
			}
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", when, got, want)
		}
	}
	expect("at first", "a")
	expect("again", "a resumed")
	node = newNode("b")
	expect("with a new certificate", "b")
	damaged := file.Load()
	damaged[len(damaged)/2] ^= 1
	file.Save(damaged)
	expect("with a damaged ticket", "b")
	server = newServer()
	expect("after the server's restart", "b")
	expect("again", "b resumed")
	clock = now.AddDate(0, 0, -2)
	expect("with a clock from before the CA", "refused")
}
