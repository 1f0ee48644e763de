package client

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/backoff"
	"github.com/lockstep-fleet/lockstep/internal/pki"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// listen returns an address that counts its connections, and either closes each or says nothing.
func listen(t *testing.T, closes bool) (string, *atomic.Int32) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	var dials atomic.Int32
	var accepting sync.WaitGroup
	accepting.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			if dials.Add(1); closes {
				_ = conn.Close()
			}
			defer func() { _ = conn.Close() }()
		}
	})
	t.Cleanup(func() { _ = listener.Close(); accepting.Wait() })
	return listener.Addr().String(), &dials
}

func TestANodeOfALargeFleetDialsOneServerAtATime(t *testing.T) {
	t.Parallel()
	caText, caKey, err := pki.NewAuthority(time.Now())
	must(t, err)
	ca, err := pki.LoadAuthority(caText, caKey)
	must(t, err)
	certificate, key, err := ca.IssueUser(pki.Identity{Name: "a", Role: pki.Admin}, time.Now(), time.Now().Add(time.Hour))
	must(t, err)
	for patience, wantDialled := range map[time.Duration]bool{0: true, time.Minute: false} {
		t.Run(patience.String(), func(t *testing.T) {
			t.Parallel()
			broken, redials := listen(t, true)
			busy, _ := listen(t, false)
			next, dials := listen(t, false)
			ctx, cancel := context.WithTimeout(backoff.WithPatience(t.Context(), patience), 3*time.Second)
			defer cancel()
			cfg := Config{Servers: []string{broken, busy, next}, CA: string(caText), Certificate: string(certificate), Key: string(key)}
			if _, err := OpenSession(ctx, cfg, &pb.Hello{}); err == nil {
				t.Fatal("a session opened with no server")
			}
			if dials.Load() > 0 != wantDialled || redials.Load() > 2 != wantDialled {
				t.Errorf("while one server was busy, the next had %d dials, and a broken one %d", dials.Load(), redials.Load())
			}
		})
	}
}
