//go:build realhost

// Command applyonce is for test/realhost, and is not shipped. It gives a throwaway root one rendered config, with the daemon's
// planner, writer and real host code. It needs no server, starts no unit and does not reboot.
//
//	applyonce ROOT <request
//
// The request is JSON: Spec is a serialized MachineSpec, and Contents has its blobs. The exit status is 3 if the daemon
// would refuse the config, in its plan or by the check that follows the switch, and 1 after any other failure.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/linux"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

var errRefused = errors.New("refused")

func main() {
	err := run(context.Background())
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, err)
	if errors.Is(err, errRefused) {
		os.Exit(3)
	}
	os.Exit(1)
}

func run(ctx context.Context) error {
	if len(os.Args) != 2 {
		return errors.New("usage: applyonce ROOT <request")
	}
	if err := enter(os.Args[1]); err != nil {
		return err
	}
	j, err := journal.Open(host.StateDir)
	if err != nil {
		return err
	}
	spec, err := readRequest(os.Stdin, j.Blobs)
	if err != nil {
		return err
	}
	machine, err := linux.Open(ctx, host.StateDir)
	if err != nil {
		return err
	}
	m := resource.Machine{Host: machine, Blobs: j.Blobs}
	plan, err := m.Plan(ctx, &resource.Ledger{}, desired.Of(spec), resource.Options{Policy: disruption.DefaultPolicy()})
	if err != nil {
		return fmt.Errorf("%w: %w", errRefused, err)
	}
	defer m.Release(plan)
	if err := m.Apply(ctx, plan); err != nil {
		return err
	}
	if err := m.Check(ctx, plan); err != nil {
		return fmt.Errorf("%w after the switch: %w", errRefused, err)
	}
	return nil
}

// enter confines the process to a root other than the machine's own.
func enter(root string) error {
	given, err := os.Stat(root)
	if err != nil {
		return err
	}
	if own, err := os.Stat("/"); err != nil || os.SameFile(given, own) {
		return errors.New("ROOT must not be this machine's own /")
	}
	if err := syscall.Chroot(root); err != nil {
		return err
	}
	if err := os.Chdir("/"); err != nil {
		return err
	}
	return os.MkdirAll(host.StateDir, 0o700)
}

// readRequest stores the request's contents, and returns its spec.
func readRequest(in io.Reader, blobs *journal.Blobs) (*pb.MachineSpec, error) {
	var request struct {
		Spec     []byte
		Contents map[string][]byte
	}
	if err := json.NewDecoder(in).Decode(&request); err != nil {
		return nil, err
	}
	for _, data := range request.Contents {
		if _, err := blobs.Put(func(w io.Writer) error { _, err := w.Write(data); return err }); err != nil {
			return nil, err
		}
	}
	spec := &pb.MachineSpec{}
	return spec, proto.Unmarshal(request.Spec, spec)
}
