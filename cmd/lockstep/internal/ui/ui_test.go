package ui

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/lockstep-fleet/lockstep/client"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server"
)

// rig is the page's server in front of a real one.
type rig struct {
	*Server
	t          *testing.T
	host       string
	stopServer context.CancelFunc
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRig(t *testing.T, options ...func(*Server)) *rig {
	t.Parallel()
	dir, ready := t.TempDir(), make(chan error, 2)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	ctx, stop := context.WithCancel(t.Context())
	t.Cleanup(stop)
	running.Go(func() {
		ready <- server.Run(ctx, server.Config{DataDir: dir, Listen: "127.0.0.1:0", Ready: func(server.Addresses) { ready <- nil }})
	})
	must(t, <-ready)
	cfg, err := client.LoadConfig(filepath.Join(dir, "admin.yaml"))
	must(t, err)
	fleet, err := client.Connect(cfg)
	must(t, err)
	t.Cleanup(func() { _ = fleet.Close() })
	s, err := Listen(DefaultListen, fleet)
	must(t, err)
	for _, option := range options {
		option(s)
	}
	running.Go(func() {
		if err := s.Serve(t.Context()); err != nil {
			t.Error(err)
		}
	})
	return &rig{s, t, s.listener.Addr().String(), stop}
}

// send makes a request as the page would, but for some headers, given as names and values in turn. An empty value leaves one out.
func (r *rig) send(method, path, body string, headers ...string) (code int, header http.Header, answer io.Reader) {
	r.t.Helper()
	req, err := http.NewRequestWithContext(r.t.Context(), method, "http://"+r.host+path, strings.NewReader(body))
	must(r.t, err)
	headers = append([]string{"Host", r.host, "Origin", "http://" + r.host, "Sec-Fetch-Site", "same-origin", "Authorization", "Bearer " + r.key}, headers...)
	for i := 0; i < len(headers); i += 2 {
		if req.Header.Set(headers[i], headers[i+1]); headers[i+1] == "" {
			req.Header.Del(headers[i])
		}
	}
	req.Host = req.Header.Get("Host")
	resp, err := http.DefaultClient.Do(req)
	must(r.t, err)
	r.t.Cleanup(func() { _ = resp.Body.Close() })
	return resp.StatusCode, resp.Header, resp.Body
}

func (r *rig) expect(want int, method, path, body string, headers ...string) string {
	r.t.Helper()
	code, _, answer := r.send(method, path, body, headers...)
	if code != want {
		r.t.Fatalf("%s %s %s with %q: got %d, want %d", method, path, body, headers, code, want)
	}
	text, err := io.ReadAll(answer)
	must(r.t, err)
	return string(text)
}

func (r *rig) paused() bool {
	pools, err := r.fleet.Pools(r.t.Context(), &pb.ListPoolsRequest{Name: "worker"})
	must(r.t, err)
	return pools[0].GetPaused()
}

const worker = `{"name": "worker"}`

func TestOnlyLoopbackIsServed(t *testing.T) {
	for address, want := range map[string]bool{
		"127.0.0.1:0": true, "127.1.2.3:8080": true, "[::1]:8080": true, "LocalHost:1": true,
		":8080": false, "0.0.0.0:8080": false, "[::]:8080": false, "192.0.2.1:80": false, "localhost.example:80": false,
		"127.0.0.1": false, "127.0.0.1:http": false, "127.0.0.1:65536": false, "": false,
	} {
		if _, err := ParseAddress(address); (err == nil) != want {
			t.Errorf("%q: %v", address, err)
		}
	}
}

func TestEveryCallIsGuarded(t *testing.T) {
	r := newRig(t)
	paths := []string{"/api/session"}
	for name := range r.calls() {
		paths = append(paths, "/api/"+name)
	}
	for _, path := range paths {
		right, wrong := "Bearer "+r.key, "Bearer "+r.secret
		if path == "/api/session" {
			right, wrong = wrong, right
		}
		for _, bearer := range []string{"", "Bearer ", wrong, right[:len(right)-1]} {
			r.expect(http.StatusUnauthorized, "POST", path, worker, "Authorization", bearer)
		}
		for _, foreign := range [][]string{
			{"Origin", ""}, {"Origin", "null"}, {"Origin", "http://127.0.0.1:1"}, {"Origin", "https://site.example"},
			{"Sec-Fetch-Site", "same-site"}, {"Sec-Fetch-Site", "cross-site"},
			{"Host", "site.example", "Origin", "http://site.example"},
			{"Host", "127.0.0.1.site.example:80", "Origin", "http://127.0.0.1.site.example:80"},
		} {
			r.expect(http.StatusForbidden, "POST", path, worker, append(foreign, "Authorization", right)...)
		}
		for _, method := range []string{"GET", "OPTIONS", "PUT"} {
			r.expect(http.StatusMethodNotAllowed, method, path, worker, "Authorization", right)
		}
	}
	r.expect(http.StatusForbidden, "GET", "/", "", "Host", "site.example")
	if r.paused() {
		t.Fatal("a refused call paused the pool")
	}
	// Through a port forward, the browser knows another name and port.
	r.expect(http.StatusOK, "POST", "/api/PausePool", worker, "Host", "localhost:9", "Origin", "http://localhost:9")
	if !r.paused() {
		t.Fatal("the page's own call did not pause the pool")
	}
}

func TestEveryAnswerIsHardened(t *testing.T) {
	r := newRig(t)
	for _, request := range [][2]string{{"GET", "/"}, {"GET", "/main.js"}, {"GET", "/nothing"}, {"POST", "/api/PausePool"}, {"OPTIONS", "/api/feed"}} {
		_, header, _ := r.send(request[0], request[1], worker)
		for name, parts := range map[string][]string{
			"Content-Security-Policy": {"default-src 'none'", "script-src 'self';", "frame-ancestors 'none'", "require-trusted-types-for 'script'"},
			"Cache-Control":           {"no-store"}, "Referrer-Policy": {"no-referrer"}, "X-Content-Type-Options": {"nosniff"},
		} {
			for _, part := range parts {
				if !strings.Contains(header.Get(name), part) {
					t.Errorf("%v: %s lacks %s", request, name, part)
				}
			}
		}
		for name := range header {
			if name == "Set-Cookie" || strings.HasPrefix(name, "Access-Control-") {
				t.Errorf("%v: the answer has %s", request, name)
			}
		}
	}
}

func TestTheAddressAloneIsNotEnough(t *testing.T) {
	for name, first := range map[string]caller{"after a stranger": stranger, "after an unknown caller": unknown} {
		t.Run(name, func(t *testing.T) {
			callers := make(chan caller, 1)
			r := newRig(t, func(s *Server) { s.callerOf = func(_, _ netip.AddrPort) caller { return <-callers } })
			_, secret, _ := strings.Cut(r.URL(), "#secret=")
			for i, who := range []caller{first, unknown, stranger, owner} {
				want := http.StatusForbidden
				if who == owner || who == unknown && i == 0 {
					want = http.StatusOK
				}
				callers <- who
				if answer := r.expect(want, "POST", "/api/session", "", "Authorization", "Bearer "+secret); (answer == r.key) != (want == http.StatusOK) {
					t.Errorf("caller %d got %q", who, answer)
				}
			}
		})
	}
}

func TestTheKernelNamesTheUserOfAConnection(t *testing.T) {
	listener, err := net.Listen("tcp", DefaultListen)
	must(t, err)
	defer func() { _ = listener.Close() }()
	conn, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	must(t, err)
	defer func() { _ = conn.Close() }()
	local, remote := netip.MustParseAddrPort(listener.Addr().String()), netip.MustParseAddrPort(conn.LocalAddr().String())
	// Other tests open sockets meanwhile, so one reading of the tables may miss ours.
	ask := func() (who caller) {
		for tries := 0; who == unknown && tries < 10; tries++ {
			who = callerOf(local, remote)
		}
		return who
	}
	if who := ask(); who != owner {
		t.Errorf("our own connection is that of caller %d", who)
	}
	if must(t, conn.CloseWrite()); ask() != stranger {
		t.Error("a connection that is half closed is not refused")
	}
	if callerOf(local, local) != unknown {
		t.Error("a connection that does not exist has a user")
	}
}

func TestOnlyThePagesRequestsArePassedOn(t *testing.T) {
	r := newRig(t)
	for _, name := range []string{"Apply", "CreateToken", "GetRenderedFile", "ListConfigs", "DeleteNode"} {
		r.expect(http.StatusNotFound, "POST", "/api/"+name, "{}")
	}
	for _, request := range [][2]string{
		{"DiffRevision", `{"contents": "DISCLOSURE_ALL"}`}, {"Undo", `{"to": 1}`}, {"Undo", `{"to": 1, "ifRevision": 1, "force": true}`},
		{"ApprovePool", worker}, {"ApprovePool", `{"name": "worker", "target": "t"}`}, {"ListEvents", "{}"},
		{"UndoConfigs", `{"configs": ["a"], "to": 1}`}, {"UndoConfigs", `{"configs": ["a"], "to": 1, "ifRevision": 1, "force": true}`},
		{"PlanUndo", `{"undo": {"configs": ["a"], "to": 1}, "contents": "DISCLOSURE_ALL"}`},
		{"PausePool", "worker"}, {"PausePool", worker + strings.Repeat(" ", maxRequest)},
	} {
		r.expect(http.StatusBadRequest, "POST", "/api/"+request[0], request[1])
	}
	if said := r.expect(http.StatusUnprocessableEntity, "POST", "/api/Undo", `{"to": 1, "ifRevision": 7}`); !strings.Contains(said, "the latest revision is 1, not 7") {
		t.Errorf("the server's refusal came as %q", said)
	}
}

func TestTheFeedSaysWhyItEnds(t *testing.T) {
	r := newRig(t)
	_, _, feed := r.send("POST", "/api/feed", "")
	var last line
	seen := map[string]bool{}
	for lines := bufio.NewScanner(feed); lines.Scan(); {
		last = line{}
		must(t, json.Unmarshal(lines.Bytes(), &last))
		kind, _, _ := strings.Cut(lines.Text(), ":")
		if seen[kind] = true; len(seen) == 5 { // The caller, the revisions, the pools, the nodes and a pulse.
			r.stopServer()
		}
	}
	if !strings.Contains(last.Lost, "the server") {
		t.Errorf("the feed had %v, and ended with %+v", seen, last)
	}
}
