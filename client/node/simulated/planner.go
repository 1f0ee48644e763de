package simulated

import (
	"cmp"
	"context"
	"strconv"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/link"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// planner makes real plans, of the machine's two files, its OS and its packages.
type planner struct{ *process }

func (p planner) Download(context.Context, journal.State, journal.Ref) error {
	if p.instant(); p.line.assignment == nil {
		return link.ErrOffline
	}
	return nil
}

func (p planner) Expand(_ context.Context, _ journal.State, a *journal.Attempt, inputs *pb.Inputs) error {
	if inputs != nil {
		a.Expansion = journal.Expansion{Hash: a.Target.Hash, Secrets: inputs.GetSecrets()}
	}
	return p.around.Expand(p.name, a.Target.Hash, inputs)
}

// content returns what the files of a want hold.
func (n *node) content(want journal.Ref) string {
	return cmp.Or(n.around.Config(want.Hash).Content, want.Hash)
}

func (p planner) Plan(_ context.Context, a *journal.Attempt, options resource.Options) (*resource.Plan, error) {
	if p.instant(); p.room() != nil {
		return nil, p.room()
	}
	next, config := &resource.Plan{Cost: pb.Cost_COST_UNCHANGED}, p.around.Config(a.Target.Hash)
	for i, now := range p.files {
		if now != p.content(a.Target) && (a.Target.Hash != p.journal.Current.Hash || a.Repair) {
			next.Cost = config.Cost
			next.Accounts = append(next.Accounts, resource.AccountChange{
				Account: host.Account{Name: strconv.Itoa(i)},
				Swap:    resource.Swap[host.Settings]{Before: host.Settings{host.Gecos: now}, After: host.Settings{host.Gecos: p.content(a.Target)}},
			})
		}
	}
	if next.Cost == pb.Cost_COST_RESTART || next.Cost == pb.Cost_COST_DRAIN {
		next.Actions = []disruption.Action{{Type: pb.ActionType_ACTION_TYPE_RESTART, Unit: "app.service"}}
	}
	if config.OS != p.os {
		next.OS = &resource.Swap[host.Deployment]{Before: host.Deployment{Image: p.os}, After: host.Deployment{Image: config.OS}}
		next.Reboot("the OS")
	}
	if a.Reboot.ID != "" && (!a.Reboot.IfRequired || p.w.OneIn(2)) {
		next.Reboot("a rolling reboot")
	}
	if err := p.planPackages(a, options, next); err != nil {
		return nil, err
	}
	a.Plan = strconv.Itoa(len(p.plans))
	p.plans[a.Plan] = next
	return next, nil
}

func (p planner) Preview(_ context.Context, a journal.Attempt, options resource.Options) *pb.NodePlan {
	return p.plans[a.Plan].Summary(a.Target.Name, options.Policy)
}

func (p planner) Stored(_ context.Context, a journal.Attempt) (*resource.Plan, error) {
	return p.plans[a.Plan], nil
}

func (p planner) Drifted(context.Context, journal.State) ([]string, error) {
	if p.files[1] == junk {
		return []string{"/etc/second"}, nil
	}
	return nil, nil
}

func (planner) Outdated(context.Context, journal.State) []string { return nil }

func (planner) Finish(context.Context, journal.State) []string { return nil }
