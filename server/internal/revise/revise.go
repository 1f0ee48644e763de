// Package revise makes revisions, and collects the ones that are no longer needed.
//
// A revision is made whole or not at all: its blobs are written first, and one transaction then swaps the head.
package revise

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/server/internal/access"
	"github.com/lockstep-fleet/lockstep/server/internal/view"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
	"github.com/lockstep-fleet/lockstep/server/internal/fleet"
	"github.com/lockstep-fleet/lockstep/server/internal/leader"
	"github.com/lockstep-fleet/lockstep/server/internal/operate"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/restore"
	"github.com/lockstep-fleet/lockstep/server/internal/state"
	"github.com/lockstep-fleet/lockstep/store"
)

// fullPercent of etcd's quota is where applies stop, so that nodes can still be heard and space can still be freed.
const fullPercent = 80

// Reviser makes revisions.
type Reviser struct {
	state   *state.State
	store   *store.Store
	configs configCache
	nameKey []byte
}

// New returns a Reviser.
func New(st *state.State, s *store.Store) *Reviser {
	return &Reviser{state: st, store: s, configs: configCache{store: s, decoded: map[string]*renderer.Config{}}}
}

// NameWith gives it the key for the names of rendered configs. It comes before the first revision.
func (r *Reviser) NameWith(key []byte) { r.nameKey = key }

// Refusal is the error for input that cannot be stored.
type Refusal struct{ Diagnostics renderer.Diagnostics }

func (r *Refusal) Error() string {
	return "refused, and nothing was changed:\n" + r.Diagnostics.String()
}

// GRPCStatus keeps the message within what gRPC clients take in a trailer.
func (r *Refusal) GRPCStatus() *status.Status {
	mistakes := slices.DeleteFunc(slices.Clone(r.Diagnostics), func(d *pb.Diagnostic) bool { return d.GetSeverity() != pb.Severity_SEVERITY_ERROR })
	return status.New(codes.InvalidArgument, text.Clip((&Refusal{mistakes}).Error(), 2000))
}

// Bootstrap gives a new store its first revision, with the pools worker and master.
func (r *Reviser) Bootstrap(ctx context.Context) error {
	head, err := r.head(ctx)
	if err != nil || head.Number > 0 {
		return err
	}
	_, err = r.revise(ctx, "lockstep", func(d *draft) error {
		if d.base.Number > 0 {
			return nil
		}
		for _, name := range builtinPools {
			spec, err := builtinSpec(name)
			if err != nil {
				return err
			}
			d.putPool(spec)
		}
		d.pools[fleet.Master].TakesControlPlane = true
		return nil
	})
	return err
}

var builtinPools = []string{fleet.Master, fleet.Worker}

func builtinSpec(name string) (*pb.PoolSpec, error) {
	objects, diagnostics := renderer.Read([]renderer.File{{Name: name, Data: fmt.Appendf(nil, builtinPool, name)}}, renderer.Options{ForApply: true})
	if diagnostics.HasErrors() {
		return nil, &Refusal{diagnostics}
	}
	return objects.Pools[0], nil
}

const builtinPool = `apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfigPool
metadata:
  name: %[1]s
  labels: {pools.operator.machineconfiguration.openshift.io/%[1]s: ""}
spec:
  machineConfigSelector: {matchLabels: {machineconfiguration.openshift.io/role: %[1]s}}
  nodeSelector: {matchLabels: {node-role.kubernetes.io/%[1]s: ""}}
`

// DeleteConfig removes a config.
func (r *Reviser) DeleteConfig(ctx context.Context, actor, name string) (*pb.Change, error) {
	return r.revise(ctx, actor, func(d *draft) error {
		if d.configs[name] == nil {
			return NoConfig(name)
		}
		delete(d.configs, name)
		return nil
	})
}

// DeletePool removes a pool. Without force, it must have no nodes.
func (r *Reviser) DeletePool(ctx context.Context, actor, name string, force bool) (*pb.Change, error) {
	return r.revise(ctx, actor, func(d *draft) error {
		if err := d.scope.CheckPool(name); err != nil {
			return err
		}
		if d.pools[name] == nil {
			return NoPool(name)
		}
		delete(d.pools, name)
		d.force = force
		return nil
	})
}

// NoConfig is the error for a config that does not exist.
func NoConfig(name string) error {
	return status.Errorf(codes.NotFound, "there is no config %q; `lockstep get configs` lists them", name)
}

// NoPool is the error for a pool that does not exist.
func NoPool(name string) error {
	return status.Errorf(codes.NotFound, "there is no pool %q; `lockstep get pools` lists them", name)
}

// kept returns one of some revisions, and its catalog.
func (r *Reviser) kept(ctx context.Context, revisions []*record.Revision, number int32) (*pb.Revision, *record.Catalog, error) {
	i := slices.IndexFunc(revisions, func(rev *record.Revision) bool { return rev.GetInfo().GetNumber() == number })
	if i < 0 {
		return nil, nil, status.Errorf(codes.NotFound, "there is no revision %d; `lockstep rollout history` lists those that are kept", number)
	}
	catalog := &record.Catalog{}
	return revisions[i].GetInfo(), catalog, r.state.Load(ctx, revisions[i].GetCatalog().GetDigest(), catalog)
}

func (r *Reviser) head(ctx context.Context) (head *fleet.Head, err error) {
	err = r.state.Read(ctx, func(f *fleet.Fleet) error { head = f.Head; return nil })
	return head, err
}

// prepare edits a copy of the head and renders it. It writes nothing.
func (r *Reviser) prepare(ctx context.Context, edit func(*draft) error) (*draft, error) {
	head, err := r.head(ctx)
	if err := cmp.Or(ctx.Err(), err); err != nil {
		return nil, err
	}
	d := newDraft(head)
	d.audience, d.scope = view.Editors, access.ScopeOf(ctx)
	if err := edit(d); err != nil {
		return nil, err
	}
	if err := d.checkScope(); err != nil {
		return nil, err
	}
	d.expander = r.newExpander(ctx, d.blobs, d.viewer())
	if err := d.guardOrder(); err != nil {
		return nil, err
	}
	if err := r.render(ctx, d); err != nil {
		return nil, err
	}
	if d.diagnostics.HasErrors() {
		return nil, &Refusal{d.diagnostics}
	}
	// The guard works on a copy, so that a change of many pools does not hold up the mirror.
	var copied *fleet.Fleet
	if err := r.state.Read(ctx, func(f *fleet.Fleet) error {
		d.recallFailures(f)
		d.diagnostics = append(d.diagnostics, d.scopeNotices(f)...)
		copied = f.Copy()
		if err := d.checkMoves(f); err != nil {
			return err
		}
		return d.guardPools(f)
	}); err != nil {
		return nil, err
	}
	d.diagnostics = append(d.diagnostics, d.revokedKeys(copied.Keys.Revoked)...)
	after, err := r.fleetAfter(ctx, d, copied)
	if err != nil {
		return nil, err
	}
	var excused renderer.Diagnostics
	if after != nil {
		if excused, err = r.tryTemplates(ctx, d, copied, after); err != nil {
			return nil, err
		}
		d.diagnostics = append(d.diagnostics, d.unknownNodes(after)...)
	}
	d.setMaxCost(copied, after)
	if err := r.setGuard(ctx, d); err != nil {
		return nil, err
	}
	d.diagnostics = append(d.diagnostics, d.surprises(copied)...)
	if d.strict {
		d.diagnostics = d.diagnostics.Strict()
	}
	if d.diagnostics = append(d.diagnostics, excused...); d.diagnostics.HasErrors() {
		return nil, &Refusal{d.diagnostics}
	}
	return d, nil
}

func (r *Reviser) revise(ctx context.Context, actor string, edit func(*draft) error) (*pb.Change, error) {
	lock, err := r.state.LockRevisions(ctx)
	if err != nil {
		return nil, err
	}
	defer lock.Unlock()
	d, err := r.prepare(ctx, edit)
	if err != nil {
		return nil, err
	}
	change := d.change()
	if !change.GetChanged() {
		return change, restore.CatchUp(ctx, r.state)
	}
	if err := r.checkCost(ctx, d); err != nil {
		return nil, err
	}
	catalog, err := d.addMessage(d.catalog())
	if err != nil {
		return nil, err
	}
	if err := r.checkRoom(ctx, d); err != nil {
		return nil, err
	}
	if err := r.store.PutBlobs(ctx, d.blobs); err != nil {
		return nil, err
	}
	if err := leader.NoteCompleted(ctx, r.state, slices.Collect(maps.Keys(d.base.Pools))); err != nil {
		return nil, err
	}
	summary := summarize(d.preface, change.GetObjects())
	for {
		_, err := r.state.Try(ctx, func(f *fleet.Fleet, tx *state.Tx) error {
			tx.Require(lock.Fence())
			tx.PutRevision(d.base, &record.Revision{
				Catalog: catalog,
				Info: &pb.Revision{
					Number: change.GetRevision(), Time: timestamppb.New(tx.Now), Author: actor, Summary: summary, Message: d.message,
				},
			})
			tx.Audit(actor, fmt.Sprintf("revision %d: %s", change.GetRevision(), summary), d.poolsOf(change)...)
			for _, pool := range d.unsettled() {
				operate.Operator{Name: actor, Scope: d.scope, Fleet: f, Tx: tx}.KeepOthersWaiting(pool)
			}
			return d.guardCommit(f, tx)
		})
		if err == nil {
			_ = restore.CatchUp(ctx, r.state) // The revision stands all the same, and to apply again mends this.
		}
		if !errors.Is(err, store.ErrConflict) {
			return change, err
		}
		// While the lock holds, only what the guard read can have changed.
		if held, err := r.store.Get(ctx, lock.Fence().Key); err != nil || held.Version != lock.Fence().Version {
			return nil, errors.Join(store.ErrLeaseLost, err)
		}
	}
}

func (r *Reviser) checkRoom(ctx context.Context, d *draft) error {
	if !d.grows {
		return nil
	}
	usage, err := r.store.Usage(ctx)
	if err != nil {
		return err
	}
	after := usage.Used
	for _, data := range d.blobs {
		after += int64(len(data))
	}
	if after > usage.Quota/100*fullPercent {
		return status.Errorf(codes.ResourceExhausted, "this would take etcd to %d of its %d MiB, and applies stop at %d%%; "+
			"delete large configs, whose old revisions are then collected within minutes, or use an etcd with a higher quota",
			after>>20, usage.Quota>>20, fullPercent)
	}
	return nil
}

func summarize(preface string, objects []*pb.ObjectChange) string {
	var parts []string
	for _, o := range objects {
		if o.GetResult() != unchanged {
			parts = append(parts, strings.Join([]string{o.GetResult(), o.GetKind(), o.GetName()}, " "))
		}
	}
	return strings.TrimSuffix(preface+text.Some(parts, 5, ", "), ": ")
}

// marshal gives equal messages equal bytes, so that they share a blob.
var marshal = proto.MarshalOptions{Deterministic: true}
