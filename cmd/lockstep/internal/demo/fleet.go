package demo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/client/node"
	"github.com/lockstep-fleet/lockstep/cmd/lockstep/internal/ui"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server"
)

// rebootTime is long enough to see, and short enough to sit through.
const rebootTime = 700 * time.Millisecond

// fleet is a server and its sandbox nodes, all in this process and under one folder.
type fleet struct {
	dir     string
	names   []string
	client  *client.Client
	address string

	// crashed is told of a server or node that stopped by itself.
	crashed        func(error)
	server, agents crew
}

// crew is goroutines that stop together.
type crew struct {
	ctx    context.Context
	cancel context.CancelFunc
	sync.WaitGroup
}

func (c *crew) stop() {
	c.cancel()
	c.Wait()
}

func newFleet(dir string, nodes int, crashed func(error)) *fleet {
	f := &fleet{dir: dir, crashed: crashed}
	for i := range nodes {
		f.names = append(f.names, fmt.Sprintf("node-%0*d", len(strconv.Itoa(nodes)), i+1))
	}
	f.server.ctx, f.server.cancel = context.WithCancel(context.Background())
	f.agents.ctx, f.agents.cancel = context.WithCancel(context.Background())
	return f
}

func (f *fleet) configFile() string      { return filepath.Join(f.dir, "server", "admin.yaml") }
func (f *fleet) root(name string) string { return filepath.Join(f.dir, name) }

func (f *fleet) run(c *crew, name string, run func(context.Context) error) {
	c.Go(func() {
		if err := run(c.ctx); c.ctx.Err() == nil {
			f.crashed(errors.Join(fmt.Errorf("%s stopped", name), err))
		}
	})
}

func (f *fleet) startServer(ctx context.Context) error {
	ready := make(chan server.Addresses, 1)
	f.run(&f.server, "the server", func(ctx context.Context) error {
		return server.Run(ctx, server.Config{
			DataDir: filepath.Dir(f.configFile()), Listen: "127.0.0.1:0", Ready: func(at server.Addresses) { ready <- at },
		})
	})
	select {
	case <-ctx.Done():
		return ctx.Err()
	case at := <-ready:
		f.address = at.GRPC
	}
	cfg, err := client.LoadConfig(f.configFile())
	if err != nil {
		return err
	}
	f.client, err = client.Connect(cfg)
	return err
}

func (f *fleet) startNodes(ctx context.Context) error {
	token, err := f.client.Admin().CreateToken(ctx, &pb.CreateTokenRequest{})
	if err != nil {
		return err
	}
	for _, name := range f.names {
		hooks := filepath.Join(f.root(name), "etc", "lockstep", "hooks")
		if err := os.MkdirAll(filepath.Join(hooks, "health.d"), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(hooks, "health.d", "time-source"), []byte(healthHook), 0o755); err != nil {
			return err
		}
	}
	// No node starts before every hook is written: a script cannot be run while a forked process has it open for writing.
	for _, name := range f.names {
		f.run(&f.agents, name, func(ctx context.Context) error {
			return node.Run(ctx, node.Config{
				Servers: []string{f.address}, Token: token.GetSecret(), Name: name,
				Root: f.root(name), Sandbox: true, SandboxRebootTime: rebootTime,
			})
		})
	}
	return nil
}

// startPage serves what `lockstep ui` does, and returns its address.
func (f *fleet) startPage() (string, error) {
	page, err := ui.Listen(ui.DefaultListen, f.client)
	if err != nil {
		return "", err
	}
	f.run(&f.agents, "the page", page.Serve)
	return page.URL(), nil
}

// stop ends the nodes first, so that none is left dialling a server that has gone.
func (f *fleet) stop() {
	f.agents.stop()
	if f.client != nil {
		_ = f.client.Close()
	}
	f.server.stop()
}

// until returns the pool once it meets a condition.
func (f *fleet) until(ctx context.Context, met func(*pb.Pool) bool) (*pb.Pool, error) {
	for resp, err := range f.client.WatchPools(ctx, &pb.WatchPoolsRequest{Name: pool}) {
		if err != nil {
			return nil, err
		}
		if p := resp.GetPools()[0]; met(p) {
			return p, nil
		}
	}
	return nil, errors.New("the watch on the pool ended")
}

// expectLogged checks that every sandbox has been asked to do some things.
func (f *fleet) expectLogged(deeds ...string) error {
	for _, name := range f.names {
		log, err := os.ReadFile(filepath.Join(f.root(name), "var", "log", "sandbox.log"))
		if err != nil {
			return err
		}
		for _, deed := range deeds {
			if !bytes.Contains(log, []byte(deed)) {
				return fmt.Errorf("%s should have %q in its sandbox.log", name, deed)
			}
		}
	}
	return nil
}

// expectFile checks that every node has the contents at chronyPath.
func (f *fleet) expectFile(want string) error {
	for _, name := range f.names {
		got, err := os.ReadFile(filepath.Join(f.root(name), chronyPath))
		if err != nil {
			return err
		}
		if string(got) != want {
			return fmt.Errorf("%s has %q in %s, and should have %q", name, got, chronyPath, want)
		}
	}
	return nil
}
