package session

import (
	"context"

	"github.com/lockstep-fleet/lockstep/internal/inventory"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/pkglist"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
)

const (
	maxUpdaters = 8
	maxChunk    = 256 << 10
)

// Installed is a node's inventory, checked.
type Installed struct {
	digest   string
	entries  []pkglist.Entry
	updaters []string
}

// ReadInventory checks an inventory. Its error is a refusal.
func ReadInventory(i *pb.Inventory) (Installed, error) {
	entries, err := pkglist.OfInventory(i.GetPackages())
	if err != nil {
		return Installed{}, refusal(err.Error())
	}
	updaters := i.GetUpdaters()[:min(len(i.GetUpdaters()), maxUpdaters)]
	return Installed{digest: inventory.Digest(i), entries: entries, updaters: cleanNames(updaters)}, nil
}

// Inventory records what a node has installed, if that has changed. Its error is a refusal.
func Inventory(f *fleet.Fleet, tx *state.Tx, n *fleet.Node, installed Installed) error {
	if n.GetCapabilities().GetPackageManager() == "" {
		return refusal("the node's hello named no package manager")
	}
	if f.Inventory(n).GetDigest() == installed.digest {
		return nil
	}
	list, err := tx.List(installed.entries)
	if err != nil {
		return refusal(err.Error())
	}
	rec := &record.Inventory{Digest: installed.digest, Packages: list, Updaters: installed.updaters}
	for _, e := range installed.entries {
		if e.Waits() {
			rec.Upgrades++
		}
		if e.Waits() && e.Security {
			rec.SecurityUpgrades++
		}
	}
	tx.PutInventory(n.GetName(), rec)
	return nil
}

// listChanges checks a node's changes, and returns them as a list for the transaction. Its error is a refusal.
func listChanges(tx *state.Tx, changes []*pb.PackageChange) (*record.PackageList, error) {
	entries, err := pkglist.OfChanges(changes)
	if err != nil {
		return nil, refusal(err.Error())
	}
	list, err := tx.List(entries)
	if err != nil {
		return nil, refusal(err.Error())
	}
	return list, nil
}

// answer records a node's answer to a survey. One that comes after the survey's end is of no use, and does no harm.
func answer(f *fleet.Fleet, tx *state.Tx, n *fleet.Node, survey *pb.Survey) {
	id := survey.GetPatch()
	if f.Surveys[id].GetPatches()[n.Pool] == nil || f.Answers[id][n.GetName()] != nil {
		return
	}
	rec := &record.Answer{Obstacle: clean(survey.GetObstacle())}
	if rec.GetObstacle() == "" {
		list, err := listChanges(tx, survey.GetChanges())
		if rec.Changes, rec.Cost = list, survey.GetCost(); err != nil {
			rec = &record.Answer{Obstacle: clean("the server cannot take its answer: " + err.Error())}
		}
	}
	tx.PutAnswer(id, n.GetName(), rec)
}

func (c *session) takeInventory(ctx context.Context, i *pb.Inventory) error {
	installed, err := ReadInventory(i)
	if err != nil {
		return err
	}
	if err := c.addPages(ctx, installed.entries); err != nil {
		return err
	}
	return c.update(ctx, func(f *fleet.Fleet, tx *state.Tx, n *fleet.Node) error { return Inventory(f, tx, n, installed) })
}

func (c *session) takeSurvey(ctx context.Context, survey *pb.Survey) error {
	if err := c.addChanges(ctx, survey.GetChanges()); err != nil {
		return err
	}
	return c.update(ctx, func(f *fleet.Fleet, tx *state.Tx, n *fleet.Node) error {
		answer(f, tx, n, survey)
		return nil
	})
}

// chunk serves the proven versions that this node was told of, and else the blobs of its target.
func (c *session) chunk(ctx context.Context, req *pb.ChunkRequest) ([]byte, error) {
	if c.versions == nil || req.GetDigest() != c.versions.Blob.GetDigest() {
		return c.blobs.chunk(ctx, c.told.GetTarget(), req)
	}
	data, offset := c.versions.Data, req.GetOffset()
	if offset < 0 || offset >= int64(len(data)) {
		return nil, refusal("that is past the end of the proven versions")
	}
	return data[offset:min(offset+maxChunk, int64(len(data)))], nil
}
