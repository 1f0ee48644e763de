package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/blank"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/linux"
	"github.com/lockstep-fleet/lockstep/internal/findings"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// Check tells, part by part, what can be managed on this machine. It needs no server, and changes nothing. Of a config it heeds
// only Sandbox.
func Check(ctx context.Context, cfg Config) ([]*pb.Finding, error) {
	if cfg.Sandbox {
		return findings.All(&pb.Capabilities{Sandbox: true}), nil
	}
	if os.Geteuid() != 0 {
		return nil, errors.New("only root can see all that there is to check; run this with sudo")
	}
	return findings.All(checked(ctx, linux.Look(host.StateDir), nil)), ctx.Err()
}

// Manageable returns an error if some findings say that a machine cannot be managed at all.
func Manageable(found []*pb.Finding) error {
	var reasons []string
	for _, f := range found {
		if f.GetState() == findings.Fatal {
			reasons = append(reasons, f.GetDetail())
		}
	}
	if len(reasons) > 0 {
		return fmt.Errorf("this machine cannot be managed: %s", strings.Join(reasons, "; "))
	}
	return nil
}

// capabilities returns those that take no look at the machine.
func capabilities(machine host.Host) *pb.Capabilities {
	can := &pb.Capabilities{BootLoader: machine.LoaderName, OsBackend: machine.OSName, Answers: true}
	if packages := machine.Packages; packages != nil {
		can.PackageManager, can.Platform = packages.Name(), packages.Platform()
	}
	return can
}

// checked returns a real machine's capabilities, with its findings unless ctx has cut the look short. A finding may quote a
// program that quotes its config, so secrets are taken out.
func checked(ctx context.Context, machine host.Host, secrets *blank.Secrets) *pb.Capabilities {
	can := capabilities(machine)
	if found := linux.Findings(ctx, machine); ctx.Err() == nil {
		for _, f := range found {
			f.Detail = secrets.In(f.GetDetail())
		}
		can.Checked, can.Unusual = true, findings.Unusual(can, found)
	}
	return can
}
