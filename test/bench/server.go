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

	"github.com/lockstep-fleet/lockstep/client"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// server is the real binary, with its embedded etcd, fsync and mutual TLS.
type server struct {
	*process
	bench            *bench
	address, metrics string
	api              *client.Client
	token            string
}

// freeAddress has an IP address of this run's own, so that the port stays free while the server restarts.
func freeAddress(last int) (string, error) {
	pid := os.Getpid()
	l, err := net.Listen("tcp", fmt.Sprintf("127.%d.%d.%d:0", 128+pid>>8&127, pid&255, last))
	if err != nil {
		return "", err
	}
	return l.Addr().String(), l.Close()
}

func (b *bench) newServer(ctx context.Context) (s *server, err error) {
	s = &server{bench: b}
	if s.address, err = freeAddress(1); err != nil {
		return nil, err
	}
	if s.metrics, err = freeAddress(2); err != nil {
		return nil, err
	}
	if err := s.start(); err != nil {
		return nil, err
	}
	var cfg client.Config
	err = until(ctx, "the server is up", func() bool { cfg, err = client.LoadConfig(b.path("data/admin.yaml")); return err == nil })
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
	args := []string{"server", "--data-dir", s.bench.path("data"), "--listen", s.address, "--metrics-listen", s.metrics}
	if s.bench.profile != "" {
		args = append(args, "--profiling")
	}
	s.process, err = s.bench.start("server.log", "lockstep", args...)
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
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+s.metrics+path, nil)
	if err != nil {
		return nil, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("GET %s: %s", path, resp.Status)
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
