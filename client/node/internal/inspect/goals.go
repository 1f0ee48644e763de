package inspect

import (
	"context"
	"fmt"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/internal/desired"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// goal is what one path should hold.
type goal struct {
	// name is the path as the config spells it, and final is where that is on the machine.
	name, final string
	host.Info
	// parts are a file's contents. With ownFirst, they follow whatever the file has now.
	parts    []*pb.Blob
	ownFirst bool
	// secret means that the file has one, or is to have one.
	secret bool
	// givenBack means that the want no longer names the path, so that this is its original.
	givenBack bool
	rule      *pb.Rule
	// newOwner says which user or group is to own the path, if the machine does not have it yet.
	newOwner string
	// err is why it is not known what the path should hold.
	err error
}

func (g goal) size() (size int64) {
	for _, part := range g.parts {
		size += part.GetSize()
	}
	return size
}

// goals returns one for each path that the want names, or that the node is to give back. A path that the ledger has is taken
// where the ledger has it, so that no link which was put in its way since is followed.
func (c *comparison) goals(ctx context.Context) (goals []goal) {
	finals := map[string]string{}
	for final, managed := range c.ledger.Paths {
		if managed.Name != "" && managed.Unit == "" && managed.Want != nil {
			finals[managed.Name] = final
		}
	}
	for name, w := range c.want.Paths {
		g := goal{name: name, final: finals[name], Info: resource.InfoOf(w), parts: w.Parts(), rule: w.Rule}
		if g.final == "" {
			g.final, g.err = host.Resolve(name, w.FollowsLink(), c.machine.Files.Stat)
		}
		if g.err == nil {
			g.err = c.complete(ctx, &g, w)
		}
		goals = append(goals, g)
	}
	for name, final := range finals {
		managed := c.ledger.Paths[final]
		if _, named := c.want.Paths[name]; !named && !managed.Shared {
			g := goal{name: name, final: final, Info: managed.Info, secret: managed.Secret, givenBack: true, rule: managed.Rule}
			if managed.Digest != "" {
				g.parts = []*pb.Blob{c.original(managed)}
			}
			goals = append(goals, g)
		}
	}
	return goals
}

func (c *comparison) original(managed resource.ManagedPath) *pb.Blob {
	return &pb.Blob{Digest: managed.Digest, Size: c.machine.Blobs.Size(managed.Digest)}
}

// complete adds to a goal what depends on the machine.
func (c *comparison) complete(ctx context.Context, g *goal, w desired.Path) error {
	managed, known := c.ledger.Paths[g.final]
	now, err := c.machine.Files.Stat(g.final)
	if err != nil {
		return err
	}
	g.secret = managed.Secret || len(c.expanded.Files[g.name].Secrets) > 0
	if w.Contents == nil && len(w.Appends) > 0 {
		if g.ownFirst = !known || managed.Shared; !g.ownFirst && managed.Digest != "" {
			g.parts = append([]*pb.Blob{c.original(managed)}, g.parts...)
		}
	}
	switch {
	case w.Shape == desired.Unmasked:
		if now.Target != desired.DevNull {
			g.Info = now
		}
	case managed.Want != nil && !c.pending:
		g.Info = managed.Want.Info
	case w.Shape == desired.Hardlink:
		g.Target, err = host.Resolve(desired.Linked(g.final, w.Target), false, c.machine.Files.Stat)
	case w.Shape != desired.Absent:
		if err = c.findOwner(ctx, g, w); !known {
			managed.Info = now
		}
		if managed.Kind == g.Kind {
			g.Info = resource.Keeping(w.Keep, g.Info, managed.Info)
		}
	}
	return err
}

func (c *comparison) findOwner(ctx context.Context, g *goal, w desired.Path) error {
	g.UID, g.GID = w.User.GetId(), w.Group.GetId()
	for _, owner := range []struct {
		host.Account
		id *uint32
	}{{host.Account{Name: w.User.GetName()}, &g.UID}, {host.Account{Group: true, Name: w.Group.GetName()}, &g.GID}} {
		if owner.Name == "" {
			continue
		}
		found, err := c.machine.Accounts.Find(ctx, owner.Account)
		if err != nil {
			return err
		}
		if *owner.id = found.ID; found.Name == "" {
			g.newOwner = fmt.Sprint(owner.Account)
		}
	}
	return nil
}
