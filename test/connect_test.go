package test

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestTheCommandWarnsOfCredentialsThatEndWithinThirtyDays(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	soon := f.As(f.User("soon", "viewer", "--ttl", "719h"), "get", "pools")
	rig.Equal(t, "the exit code", soon.Code, 0)
	rig.Contains(t, soon.Stderr, "expire in 29d", "lockstep user create soon --replace")
	rig.Equal(t, "the warnings of a later end", f.As(f.User("later", "viewer", "--ttl", "721h"), "get", "pools").Stderr, "")
}

func TestTheServersOwnAddressDecidesWhetherAProxyIsUsed(t *testing.T) {
	t.Parallel()
	_, port, _ := net.SplitHostPort(rig.FreeAddress(t))
	f := rig.NewFleetAt(t, "127.0.0.1:"+port)
	var tunnels atomic.Int32
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		tunnels.Add(1)
		server, err := net.Dial("tcp", f.Address)
		if err != nil {
			return
		}
		caller, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(caller, "HTTP/1.1 200 OK\r\n\r\n")
		var copying sync.WaitGroup
		copying.Go(func() { _, _ = io.Copy(caller, server) })
		_, _ = io.Copy(server, caller)
		_, _ = server.Close(), caller.Close()
		copying.Wait()
	}))
	defer proxy.Close()
	// Loopback is never proxied. This address leads there too, and does not look it.
	config := f.Path("remote.yaml")
	rig.Write(t, config, strings.ReplaceAll(rig.Read(f.Path("data/admin.yaml")), f.Address, "0.0.0.0:"+port), 0o600)
	for noProxy, want := range map[string]int32{".internal": 1, "0.0.0.0": 0} {
		tunnels.Store(0)
		cmd := rig.Command(t, "lockstep", "get", "pools", "--config", config)
		cmd.Env = append(cmd.Environ(), "HTTPS_PROXY="+proxy.URL, "NO_PROXY="+noProxy)
		rig.Contains(t, rig.Execute(t, cmd).Stdout, "worker")
		rig.Equal(t, "tunnels with NO_PROXY="+noProxy, tunnels.Load(), want)
	}
}
