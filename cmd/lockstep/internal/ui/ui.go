package ui

import (
	"context"
	"crypto/rand"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"path"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/lockstep-fleet/lockstep/client"
)

// DefaultListen takes any free port.
const DefaultListen = "127.0.0.1:0"

//go:embed page
var files embed.FS

// mediaTypes are ours, as the system's table may give a module a type that browsers refuse.
var mediaTypes = map[string]string{
	".html": "text/html; charset=utf-8", ".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".svg": "image/svg+xml",
}

// Server is the page's own server.
type Server struct {
	fleet    *client.Client
	listener net.Listener
	// secret is in the printed address, which may end up on a command line. It buys the key, which never does.
	secret, key string
	spent       atomic.Bool
	// callerOf says whose process is at the other end of a connection.
	callerOf func(local, remote netip.AddrPort) caller
}

// ParseAddress reads HOST:PORT, and refuses all but loopback. It resolves no name, so none can lead elsewhere.
func ParseAddress(address string) (netip.AddrPort, error) {
	host, digits, err := net.SplitHostPort(address)
	port, badPort := strconv.ParseUint(digits, 10, 16)
	if err != nil || badPort != nil {
		return netip.AddrPort{}, fmt.Errorf("%q is not HOST:PORT; give one such as 127.0.0.1:8080", address)
	}
	ip, ok := loopback(host)
	if !ok {
		return netip.AddrPort{}, fmt.Errorf("%q is not on loopback, and the page has no TLS; give 127.0.0.1:%[2]s, "+
			"and reach it from elsewhere through `ssh -L`", address, digits)
	}
	return netip.AddrPortFrom(ip, uint16(port)), nil
}

func loopback(host string) (netip.Addr, bool) {
	if strings.EqualFold(host, "localhost") {
		host = "127.0.0.1"
	}
	ip, err := netip.ParseAddr(host)
	return ip.Unmap(), err == nil && ip.IsLoopback() && ip.Zone() == ""
}

// Listen opens the port. Serve closes it.
func Listen(address string, fleet *client.Client) (*Server, error) {
	at, err := ParseAddress(address)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", at.String())
	if err != nil {
		return nil, err
	}
	return &Server{fleet: fleet, listener: listener, secret: rand.Text(), key: rand.Text(), callerOf: callerOf}, nil
}

// URL is the address to open. Its secret is in the fragment, which a browser sends nowhere.
func (s *Server) URL() string { return "http://" + s.listener.Addr().String() + "/#secret=" + s.secret }

// Serve answers until ctx ends, which is no error.
func (s *Server) Serve(ctx context.Context) error {
	server := &http.Server{
		Handler: s.handler(), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute,
		BaseContext: func(net.Listener) context.Context { return ctx },
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (s *Server) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", serveFile)
	mux.HandleFunc("GET /{file}", serveFile)
	mux.Handle("POST /api/session", ownPage(bearing(s.secret, http.HandlerFunc(s.admit))))
	for name, handler := range s.calls() {
		mux.Handle("POST /api/"+name, ownPage(bearing(s.key, handler)))
	}
	return harden(mux)
}

// serveFile needs no key: the files are the same in every binary, and say nothing about a fleet.
func serveFile(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("file")
	if name == "" {
		name = "index.html"
	}
	data, err := fs.ReadFile(files, "page/"+name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", mediaTypes[path.Ext(name)])
	_, _ = w.Write(data) // The browser has gone.
}
