// Package stock tells the server which packages the machine has, which upgrades wait, and what a patch would do. It changes nothing,
// and works beside the updater, so that a blocked node answers too.
package stock

import (
	"cmp"
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/blank"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/link"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/client/node/internal/update"
	"github.com/lockstep-fleet/lockstep/internal/inventory"
	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const (
	// lookEvery is how often the installed packages are looked at, which costs a stat.
	lookEvery = 2 * time.Second
	// quietFactor is for how many times the time that it took a list of waiting upgrades stands, while no package changes.
	quietFactor = 1000
	// refreshEvery is how often the repositories' indexes are read anew, as the distributions' own timers do.
	refreshEvery = 24 * time.Hour
)

// Keeper keeps the server's inventory of one machine up to date. The machine must have a package manager.
type Keeper struct {
	Machine resource.Machine
	Journal *journal.Journal
	Link    *link.Link
	Ledger  func(context.Context, journal.State) (*resource.Ledger, error)
	Secrets *blank.Secrets
	Log     *slog.Logger

	mu sync.Mutex
	// The inventory was taken of these packages, under this ledger, and stands until it is stale.
	inventory *pb.Inventory
	digest    string
	installed []host.InstalledPackage
	ledger    string
	stale     time.Time
	// refused is the digest of an inventory that the server would not take.
	refused string
}

// Run works until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	refresh, answered := time.Now().Add(rand.N(refreshEvery)), ""
	for ctx.Err() == nil {
		s, _ := k.Journal.Read()
		assigned, changed := k.Link.Assignment()
		if assigned != nil && !update.Switched(s.Attempt) {
			if time.Now().After(refresh) {
				refresh = time.Now().Add(refreshEvery)
				if _, err := k.Machine.Packages.Waiting(ctx, true); err != nil && ctx.Err() == nil {
					k.Log.Warn("cannot read the repositories, so the list of waiting upgrades may be out of date", "error", err)
				}
			}
			survey := assigned.GetSurvey()
			asked := survey != nil && survey.GetId() != answered
			if asked && k.Link.SendSurvey(ctx, k.survey(ctx, s, survey)) == nil {
				answered = survey.GetId()
			}
			if err := k.publish(ctx, asked); err != nil {
				k.Log.Debug("cannot tell the server of the packages", "error", err)
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
		case <-time.After(lookEvery):
		}
	}
}

func (k *Keeper) survey(ctx context.Context, s journal.State, patch *pb.Patch) *pb.Survey {
	var survey *pb.Survey
	ledger, err := k.Ledger(ctx, s)
	if err == nil {
		survey, err = k.Machine.Survey(ctx, ledger, patch)
	}
	if err != nil {
		return &pb.Survey{Patch: patch.GetId(), Obstacle: text.Clip(text.Line(k.Secrets.In(err.Error())), 1024)}
	}
	return survey
}

// Publish takes the inventory afresh, and returns once the server has it.
func (k *Keeper) Publish(ctx context.Context) error { return k.publish(ctx, true) }

func (k *Keeper) publish(ctx context.Context, afresh bool) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	s, _ := k.Journal.Read()
	installed, err := k.Machine.Packages.Installed(ctx)
	if err != nil {
		return err
	}
	if began := time.Now(); afresh || began.After(k.stale) || k.ledger != s.Ledger || !slices.Equal(installed, k.installed) {
		taken, err := k.take(ctx, s, installed)
		k.installed, k.ledger, k.stale = installed, s.Ledger, time.Now().Add(quietFactor*time.Since(began))
		if err != nil {
			return err
		}
		k.inventory, k.digest = taken, inventory.Digest(taken)
	}
	if assigned, _ := k.Link.Assignment(); k.inventory == nil || k.digest == assigned.GetInventory() || k.digest == k.refused {
		return nil
	}
	err = k.Link.SendInventory(ctx, k.inventory)
	if link.Refused(err) {
		k.Log.Warn("the server did not take the list of packages", "error", err)
		k.refused, err = k.digest, nil
	}
	return err
}

func (k *Keeper) take(ctx context.Context, s journal.State, installed []host.InstalledPackage) (*pb.Inventory, error) {
	ledger, err := k.Ledger(ctx, s)
	if err != nil {
		return nil, err
	}
	// Broken sources must not hide what is installed. A patch meets them too, and says so.
	upgrades, _ := k.Machine.Packages.Waiting(ctx, false)
	updaters, _ := k.Machine.Packages.Updaters(ctx)
	waiting, out := map[string]host.WaitingUpgrade{}, &pb.Inventory{}
	for _, upgrade := range upgrades {
		waiting[upgrade.Name] = upgrade
	}
	for _, p := range installed {
		want := ledger.Packages[p.Name].Want
		out.Packages = append(out.Packages, &pb.InstalledPackage{
			Name: p.Name, Version: p.Version, Upgrade: waiting[p.Name].Version, Security: waiting[p.Name].Security,
			Held: p.Held || want != nil && want.Version != "",
		})
	}
	slices.SortFunc(out.Packages, func(a, b *pb.InstalledPackage) int {
		return cmp.Or(cmp.Compare(a.GetName(), b.GetName()), cmp.Compare(a.GetVersion(), b.GetVersion()))
	})
	for _, updater := range updaters {
		out.Updaters = append(out.Updaters, updater.Unit)
	}
	return out, ctx.Err()
}
