package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/lockstep-fleet/lockstep/client"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// server is the real binary, with fsync and mutual TLS.
type server struct {
	*process
	bench *bench
	// name is that of its data directory and its log.
	name             string
	flags            []string
	address, metrics string
	api              *client.Client
	token            string
}

// addressesTaken makes each address of a run differ.
var addressesTaken atomic.Int32

// freeAddress has an IP address of its own, so that the port stays free while a server restarts, and so that each server
// has the whole range of source ports.
func freeAddress() (string, error) {
	pid := os.Getpid()
	l, err := net.Listen("tcp", fmt.Sprintf("127.%d.%d.%d:0", 128+pid>>8&127, pid&255, 1+addressesTaken.Add(1)%250))
	if err != nil {
		return "", err
	}
	return l.Addr().String(), l.Close()
}

// newServer starts the only server of a run, with its embedded etcd.
func (b *bench) newServer(ctx context.Context) (*server, error) { return b.startServer(ctx, "data") }

func (b *bench) startServer(ctx context.Context, name string, flags ...string) (s *server, err error) {
	s = &server{bench: b, name: name, flags: flags}
	if s.address, err = freeAddress(); err != nil {
		return nil, err
	}
	if s.metrics, err = freeAddress(); err != nil {
		return nil, err
	}
	if err := s.start(); err != nil {
		return nil, err
	}
	var cfg client.Config
	err = until(ctx, "the server is up", func() bool { cfg, err = client.LoadConfig(b.path(name + "/admin.yaml")); return err == nil })
	if err != nil {
		return nil, err
	}
	if s.api, err = client.Connect(cfg); err != nil {
		return nil, err
	}
	b.tasks.Go(func() { <-b.life.Done(); _ = s.api.Close() })
	token, err := s.api.Admin().CreateToken(ctx, &pb.CreateTokenRequest{})
	s.token = token.GetSecret()
	return s, err
}

func (s *server) start() (err error) {
	args := []string{"server", "--data-dir", s.bench.path(s.name), "--listen", s.address, "--advertise", s.address, "--metrics-listen", s.metrics}
	if s.bench.profile != "" {
		args = append(args, "--profiling")
	}
	s.process, err = s.bench.start(s.name+".log", "lockstep", append(args, s.flags...)...)
	return err
}

func (s *server) apply(ctx context.Context, text string) (*pb.Change, error) {
	return s.api.Apply(ctx, &pb.ApplyRequest{Manifests: []*pb.Manifest{{Name: "bench.yaml", Text: text}}})
}

// settle waits until the workers are updated.
func (s *server) settle(ctx context.Context) (*pb.Pool, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return s.api.WaitForRollout(ctx, "worker", nil)
}

func (s *server) get(ctx context.Context, path string) ([]byte, error) {
	return get(ctx, "http://"+s.metrics+path)
}

func get(ctx context.Context, url string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("GET %s: %s", url, resp.Status)
	}
	return io.ReadAll(resp.Body)
}

func (s *server) gauge(ctx context.Context, name string) (float64, error) {
	page, err := s.get(ctx, "/metrics")
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(page), "\n"+name+" ")
	value, _, _ := strings.Cut(rest, "\n")
	number, err := strconv.ParseFloat(value, 64)
	if err != nil {
		return 0, fmt.Errorf("the metric %s: %w", name, err)
	}
	return number, nil
}

// profile takes the next seconds of the server's CPU and then its heap, if that was asked for.
func (s *server) profile(ctx context.Context, name string, seconds int) (wait func()) {
	done := make(chan struct{})
	s.bench.tasks.Go(func() {
		defer close(done)
		for _, kind := range []string{"profile?seconds=" + strconv.Itoa(seconds), "heap"} {
			if s.bench.profile == "" {
				return
			}
			data, err := s.get(ctx, "/debug/pprof/"+kind)
			if err == nil {
				kind, _, _ = strings.Cut(kind, "?")
				err = os.WriteFile(filepath.Join(s.bench.profile, name+"."+kind), data, 0o600)
			}
			if err != nil {
				s.bench.fail(err)
			}
		}
	})
	return func() { <-done }
}
