package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync"

	"github.com/lockstep-fleet/lockstep/client"
	"github.com/lockstep-fleet/lockstep/client/node"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server"
)

const motd = `apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: motd
  labels: {machineconfiguration.openshift.io/role: worker}
spec:
  config:
    ignition: {version: 3.5.0}
    storage:
      files:
        - {path: /etc/motd, contents: {source: "data:,hello"}}
`

// Apply a config, and wait until the pool has taken it.
func Example() {
	fleet := startFleet("web-1", "web-2")
	defer fleet.stop()
	ctx := context.Background()

	cfg, err := client.LoadConfig(filepath.Join(fleet.dir, "admin.yaml"))
	check(err)
	c, err := client.Connect(cfg)
	check(err)
	defer func() { _ = c.Close() }()

	change, err := c.Apply(ctx, &pb.ApplyRequest{Manifests: []*pb.Manifest{{Name: "motd.yaml", Text: motd}}})
	check(err)
	fmt.Println("revision", change.GetRevision())

	pool, err := c.WaitForRollout(ctx, "worker", nil)
	check(err)
	fmt.Println(pool.GetUpdatedCount(), "of", pool.GetNodeCount(), "updated")
	// Output:
	// revision 2
	// 2 of 2 updated
}

func ExampleRefusedError() {
	fleet := startFleet()
	defer fleet.stop()

	_, err := fleet.admin.Apply(context.Background(), &pb.ApplyRequest{Manifests: []*pb.Manifest{{Name: "motd.yaml", Text: motd + "  kernelType: fast\n"}}})
	if refused, ok := errors.AsType[*client.RefusedError](err); ok {
		for _, d := range refused.Diagnostics {
			fmt.Println(d.GetFile(), d.GetLine(), d.GetField())
		}
	}
	// Output: motd.yaml 12 spec.kernelType
}

func ExampleClient_WatchEvents() {
	fleet := startFleet("web-1")
	defer fleet.stop()
	ctx := context.Background()
	change, err := fleet.admin.Apply(ctx, &pb.ApplyRequest{Manifests: []*pb.Manifest{{Text: motd}}})
	check(err)

	for batch, err := range fleet.admin.WatchEvents(ctx, &pb.WatchEventsRequest{Node: "web-1"}) {
		check(err)
		for _, event := range batch.GetEvents() {
			if event.GetConfig() != change.GetPools()[0].GetTarget() {
				continue
			}
			if fmt.Println(event.GetPhase()); event.GetPhase() == pb.Phase_PHASE_DONE {
				return
			}
		}
	}
	// Output:
	// PHASE_FETCHED
	// PHASE_GRANTED
	// PHASE_DRAINED
	// PHASE_STAGED
	// PHASE_REBOOTING
	// PHASE_VERIFIED
	// PHASE_DONE
}

// An agent of your own joins, and then acknowledges each phase before it takes the next.
// A real one journals its attempt, and dials again before it says Verified.
func ExampleSession() {
	fleet := startFleet()
	defer fleet.stop()
	ctx := context.Background()

	credentials, err := client.Join(ctx, client.Config{Servers: []string{fleet.address}}, "appliance", fleet.token)
	check(err)
	session, err := client.OpenSession(ctx, credentials, &pb.Hello{Version: "my-agent 1.0"})
	check(err)
	defer session.Close()

	assigned, changed := session.Assignment()
	target := assigned.GetTarget()
	acknowledge := func(phase pb.Phase) {
		check(session.Acknowledge(ctx, &pb.Acknowledgement{Attempt: "attempt-1", Phase: phase, Target: target, Cost: pb.Cost_COST_WRITE}))
	}
	acknowledge(pb.Phase_PHASE_FETCHED)
	for assigned.GetGrant().GetAttempt() != "attempt-1" {
		select {
		case <-changed:
			assigned, changed = session.Assignment()
		case <-session.Done():
			check(session.Err())
		}
	}
	acknowledge(pb.Phase_PHASE_STAGED)
	acknowledge(pb.Phase_PHASE_VERIFIED)
	acknowledge(pb.Phase_PHASE_DONE)

	nodes, err := fleet.admin.Nodes(ctx, nil)
	check(err)
	fmt.Println(nodes[0].GetName(), nodes[0].GetPhase(), nodes[0].GetCurrent() == target.GetName())
	// Output: appliance PHASE_DONE true
}

// fleet is a real server and sandbox nodes in this process.
type fleet struct {
	dir, address, token string
	admin               *client.Client
	stop                func()
}

func startFleet(nodes ...string) *fleet {
	dir, err := os.MkdirTemp("", "lockstep-example-")
	check(err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	ready := make(chan server.Addresses)
	running.Go(func() {
		check(server.Run(ctx, server.Config{DataDir: dir, Listen: "127.0.0.1:0", Ready: func(a server.Addresses) { ready <- a }}))
	})
	f := &fleet{dir: dir, address: (<-ready).GRPC}
	cfg, err := client.LoadConfig(filepath.Join(dir, "admin.yaml"))
	check(err)
	f.admin, err = client.Connect(cfg)
	check(err)
	f.stop = func() {
		check(f.admin.Close())
		cancel()
		running.Wait()
		check(os.RemoveAll(dir))
	}
	token, err := f.admin.Admin().CreateToken(ctx, &pb.CreateTokenRequest{})
	check(err)
	f.token = token.GetSecret()
	for _, name := range nodes {
		running.Go(func() {
			check(node.Run(ctx, node.Config{Servers: []string{f.address}, Token: f.token, Name: name, Root: filepath.Join(dir, name), Sandbox: true}))
		})
	}
	for resp, err := range f.admin.WatchPools(ctx, &pb.WatchPoolsRequest{Name: "worker"}) {
		if check(err); int(resp.GetPools()[0].GetUpdatedCount()) == len(nodes) {
			break
		}
	}
	return f
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
