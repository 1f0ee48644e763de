package update

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/lockstep-fleet/lockstep/client/node/internal/change"
	"github.com/lockstep-fleet/lockstep/client/node/internal/hooks"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/link"
	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// downloads is how many blobs are asked for at once, to hide the round trips.
const downloads = 8

// fetch opens an attempt once all that the target needs is on disk and the machine can take it. Until then the node is
// blocked, which holds no slot and is no failure.
func (u *Updater) fetch(ctx context.Context, s journal.State, m move) error {
	assigned, _ := u.Link.Assignment()
	target := m.target
	a := journal.Attempt{
		ID: strings.ToLower(rand.Text()), From: s.Current.Name, Target: target, Step: awaitGrant, Repair: m.repair, Policy: policyOf(assigned),
	}
	if assigned.GetGrant() != nil { // The attempt that left this slot behind may have drained.
		a.Drained, a.Cordoned = true, true
	}
	var p *change.Plan
	var offline error
	err := u.insist(ctx, pb.Problem_PROBLEM_BLOCKED, target.Name, func() (err error) {
		if p, err = u.prepare(ctx, s, &a); errors.Is(err, link.ErrOffline) {
			offline, err = err, nil
		} else if err != nil {
			u.inspect(ctx) // A node can stay blocked for days.
		}
		return err
	})
	if err := errors.Join(err, offline, ctx.Err()); err != nil {
		return err
	}
	message := p.Why
	if a.Repair {
		message = "repairing drift: " + message
	}
	if len(a.Failing) > 0 {
		message += "; these health checks already fail, and will not count: " + strings.Join(a.Failing, ", ")
	}
	return u.advance(awaitGrant, func(s *journal.State) {
		s.Attempt = a
		reach(s, journal.Ack{Phase: phase.Fetched, Message: message, Cost: a.Cost, Failing: a.Failing})
	})
}

func (u *Updater) prepare(ctx context.Context, s journal.State, a *journal.Attempt) (*change.Plan, error) {
	if err := u.adoptFirstBoot(ctx, &s); err != nil {
		return nil, err
	}
	if err := u.download(ctx, a.Target.Proto().GetSpec()); err != nil {
		return nil, err
	}
	spec, err := u.spec(ctx, a.Target)
	if err != nil {
		return nil, err
	}
	if unknown(spec.ProtoReflect()) {
		return nil, errors.New("the config uses something that this release of lockstep-node does not know; upgrade it")
	}
	u.sweep(ctx, s, a.Target)
	if err := u.download(ctx, blob.Needed(spec)...); err != nil {
		return nil, err
	}
	p, err := u.plan(ctx, a)
	if err != nil {
		return nil, err
	}
	if err := u.Machine.Pull(ctx, p); err != nil {
		return nil, err
	}
	a.Cost = p.Cost
	if a.Cost > pb.Cost_COST_UNCHANGED {
		err = u.baseline(ctx, a, p)
	}
	return p, err
}

func (u *Updater) download(ctx context.Context, blobs ...*pb.Blob) error {
	var size int64
	for _, b := range blobs {
		size += b.GetSize() - u.Journal.Blobs.Size(b.GetDigest())
	}
	if err := u.Machine.CheckDownload(max(size, 0)); err != nil {
		return err
	}
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(downloads)
	for _, b := range blobs {
		workers.Go(func() (err error) {
			if err = ctx.Err(); err == nil && !u.Journal.Blobs.Has(ctx, b.GetDigest()) {
				_, err = u.Journal.Blobs.Put(func(w io.Writer) error { return u.Link.Fetch(ctx, b, w) })
			}
			return err
		})
	}
	return workers.Wait()
}

func (u *Updater) spec(ctx context.Context, ref journal.Ref) (*pb.MachineSpec, error) {
	spec := &pb.MachineSpec{}
	data, err := u.Journal.Blobs.Read(ctx, ref.Spec)
	if err != nil {
		return nil, err
	}
	return spec, proto.Unmarshal(data, spec)
}

// unknown says whether a message has a field of a later release. To ignore it would be to claim a config half applied.
func unknown(m protoreflect.Message) bool {
	found := len(m.GetUnknown()) > 0
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Message() == nil || field.IsMap():
		case field.IsList():
			for i := range value.List().Len() {
				found = found || unknown(value.List().Get(i).Message())
			}
		default:
			found = found || unknown(value.Message())
		}
		return !found
	})
	return found
}

// plan compares the machine as it is now with the attempt's target, and notes the result in the attempt.
func (u *Updater) plan(ctx context.Context, a *journal.Attempt) (*change.Plan, error) {
	s, _ := u.Journal.Read()
	ledger, err := u.ledger(ctx, s)
	if err != nil {
		return nil, err
	}
	p := change.Keep(ledger)
	if a.Target.Hash != s.Current.Hash || a.Repair {
		spec, err := u.spec(ctx, a.Target)
		if err != nil {
			return nil, err
		}
		if p, err = u.Machine.Plan(ctx, ledger, spec, u.policy(*a).GetDisruption()); err != nil {
			return nil, err
		}
	}
	if a.Ledger, err = journal.PutJSON(u.Journal.Blobs, &p.Ledger); err != nil {
		return nil, err
	}
	a.Plan, err = journal.PutJSON(u.Journal.Blobs, p)
	return p, err
}

// ledger refuses one with anything in it that this release does not know: planning or sweeping would lose originals.
func (u *Updater) ledger(ctx context.Context, s journal.State) (*change.Ledger, error) {
	ledger, err := journal.ReadJSON[change.Ledger](ctx, u.Journal.Blobs, s.Ledger, true)
	if err != nil {
		return nil, fmt.Errorf("reading the record of what Lockstep manages: %w", err)
	}
	return ledger, nil
}

func (u *Updater) storedPlan(ctx context.Context, a journal.Attempt) (*change.Plan, error) {
	p, err := journal.ReadJSON[change.Plan](ctx, u.Journal.Blobs, a.Plan, false)
	if err != nil {
		return nil, fmt.Errorf("reading the plan: %w", err)
	}
	return p, nil
}

// baseline notes which health checks fail before the update, and so cannot be blamed on it.
func (u *Updater) baseline(ctx context.Context, a *journal.Attempt, p *change.Plan) error {
	runner := u.hooks(*a)
	names, err := runner.List(hooks.Health)
	a.Failing, a.Checked = nil, time.Now()
	for _, name := range names {
		check, cancel := context.WithTimeout(ctx, u.limit(*a, healthTimeout))
		failure := runner.Run(check, hooks.Health, name)
		cancel()
		if ctx.Err() != nil {
			return ctx.Err()
		}
		// To waive a check that never ran would switch it off for good. One that this update rewrites is judged afterwards.
		if errors.Is(failure, hooks.ErrCannotRun) {
			if !u.rewrites(p, name) {
				return failure
			}
		} else if failure != nil {
			u.Log.Warn("a health check fails before the update, and will not count against it", "error", failure)
			a.Failing = append(a.Failing, strings.ToValidUTF8(name, "?"))
		}
	}
	return err
}

func (u *Updater) rewrites(p *change.Plan, check string) bool {
	hook := filepath.Join(u.Hooks.Dir, string(hooks.Health), check)
	return slices.ContainsFunc(p.Paths, func(c change.PathChange) bool {
		return filepath.Join(u.Hooks.Root, c.Path) == hook || filepath.Join(u.Hooks.Root, c.Name) == hook
	})
}

// sweep deletes the blobs that neither the present config nor the target needs. No attempt may be open.
func (u *Updater) sweep(ctx context.Context, s journal.State, target journal.Ref) {
	ledger, err := u.ledger(ctx, s)
	if err != nil {
		return // It is not known what is needed.
	}
	needed := map[string]bool{s.Ledger: true}
	for _, digest := range ledger.Blobs() {
		needed[digest] = true
	}
	for _, ref := range []journal.Ref{s.Current, target} {
		needed[ref.Spec] = true
		spec, _ := u.spec(ctx, ref) // Whatever a missing one named can be downloaded again.
		for _, b := range blob.Needed(spec) {
			needed[b.GetDigest()] = true
		}
	}
	if ctx.Err() == nil {
		if err := u.Journal.Blobs.Keep(needed); err != nil {
			u.Log.Warn("cannot delete old blobs", "error", err)
		}
	}
}
