// Package workspace is what an attempt needs of the disk: it downloads a target, plans the way there, and keeps the plans.
// It takes no step of an attempt.
package workspace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/lockstep-fleet/lockstep/client/node/internal/blank"
	"github.com/lockstep-fleet/lockstep/client/node/internal/drift"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// downloads is how many blobs are asked for at once, to hide the round trips.
const downloads = 8

// Disk plans for a real machine or a sandbox.
type Disk struct {
	Machine resource.Machine
	Journal *journal.Journal
	Fetch   func(context.Context, *pb.Blob, io.Writer) error
	// FetchSecret returns a value, which is then added to Secrets.
	FetchSecret func(context.Context, *pb.SecretVersion) ([]byte, error)
	Secrets     *blank.Secrets
	// FetchKeys returns once the machine has the server's list of revoked keys.
	FetchKeys func(context.Context) error
	// Publish returns once the server has the machine's packages. It is nil on a machine with no package manager.
	Publish func(context.Context) error
	Log     *slog.Logger

	// inspector is for the ledger whose digest is inspecting.
	inspector  *drift.Inspector
	inspecting string
	// setback is the download that the target waits for, if one failed.
	setback setback
	// fetched is what the package manager last said.
	fetched fetched
	// previewed is what the last preview was made from.
	previewed previewed
	// outdated is what the facts last came to.
	outdated outdated
	// values has the version of each secret that was last asked for, by name.
	values map[string]secretValue
}

// Download puts all that a target needs on the disk, and deletes what is no longer needed.
func (d *Disk) Download(ctx context.Context, s journal.State, target journal.Ref) error {
	if err := d.adoptFirstBoot(ctx, &s); err != nil {
		return err
	}
	if err := d.FetchKeys(ctx); err != nil {
		return err
	}
	if err := d.download(ctx, target.Proto().GetSpec()); err != nil {
		return err
	}
	spec, err := d.spec(ctx, target.Spec)
	if err != nil {
		return err
	}
	if unknown(spec.ProtoReflect()) {
		return errors.New("the config uses something that this release of lockstep-node does not know; upgrade it")
	}
	if s.Attempt.ID == "" {
		d.sweep(ctx, s, target)
	}
	if err := d.download(ctx, blob.Needed(spec)...); err != nil {
		return err
	}
	return d.downloadRemotes(ctx, spec)
}

func (d *Disk) download(ctx context.Context, blobs ...*pb.Blob) error {
	var size int64
	for _, b := range blobs {
		size += b.GetSize() - d.Journal.Blobs.Size(b.GetDigest())
	}
	if err := d.Machine.CheckDownload(max(size, 0)); err != nil {
		return err
	}
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(downloads)
	for _, b := range blobs {
		workers.Go(func() (err error) {
			if err = ctx.Err(); err == nil && !d.Journal.Blobs.Has(ctx, b.GetDigest()) {
				_, err = d.Journal.Blobs.Put(func(w io.Writer) error { return d.Fetch(ctx, b, w) })
			}
			return err
		})
	}
	return workers.Wait()
}

// spec reads a spec. Those of its remote contents that are on the disk have their digests and sizes filled in.
func (d *Disk) spec(ctx context.Context, digest string) (*pb.MachineSpec, error) {
	spec := &pb.MachineSpec{}
	data, err := d.Journal.Blobs.Read(ctx, digest)
	if err != nil {
		return nil, err
	}
	if err := proto.Unmarshal(data, spec); err != nil {
		return nil, err
	}
	for _, b := range blob.Remotes(spec) {
		d.locate(b)
	}
	return spec, nil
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

// Plan compares the machine as it is now with the attempt's target, and notes the result in the attempt.
func (d *Disk) Plan(ctx context.Context, a *journal.Attempt, options resource.Options) (*resource.Plan, error) {
	p, err := d.compare(ctx, d.Machine, *a, options)
	if err != nil {
		return nil, err
	}
	if a.Patch.ID != "" && a.Phase == phase.None && d.Publish != nil {
		if err := d.Publish(ctx); err != nil {
			return nil, err
		}
	}
	s, _ := d.Journal.Read()
	if err := d.scrubOriginals(ctx, s, *a, &p.Ledger); err != nil {
		return nil, err
	}
	if a.Ledger, err = journal.PutJSON(d.Journal.Blobs, &p.Ledger); err != nil {
		return nil, err
	}
	a.Plan, err = journal.PutJSON(d.Journal.Blobs, p)
	return p, err
}

func (d *Disk) compare(ctx context.Context, m resource.Machine, a journal.Attempt, options resource.Options) (*resource.Plan, error) {
	s, _ := d.Journal.Read()
	ledger, err := d.Ledger(ctx, s)
	if err != nil {
		return nil, err
	}
	p, moves := resource.Keep(ledger), a.Target.Hash != s.Current.Hash || a.Repair
	if moves || a.Patch.ID != "" {
		if p, err = d.planTarget(ctx, m, ledger, a, options); err != nil {
			return nil, err
		}
	}
	if !moves && a.Patch.ID != "" && p.Packages == nil {
		p = resource.Keep(ledger)
		p.Why = "no package is to change"
	}
	if a.Reboot.IfRequired {
		if flag, err := d.Machine.Files.Stat(resource.RebootRequired); err != nil {
			return nil, err
		} else if flag.Kind != host.Absent {
			p.Reboot("reboot for " + resource.RebootRequired)
		}
	} else if a.Reboot.ID != "" {
		p.Reboot("reboot for a rolling reboot")
	}
	return p, nil
}

func (d *Disk) planTarget(ctx context.Context, m resource.Machine, ledger *resource.Ledger, a journal.Attempt, options resource.Options) (*resource.Plan, error) {
	e, err := d.expansion(ctx, a.Expansion)
	if err != nil {
		return nil, err
	}
	spec, err := d.expanded(ctx, a.Target, e)
	if err != nil {
		return nil, err
	}
	options.Kept = d.kept(ctx)
	options.HasSecret = func(path string) bool { return len(e.Files[path].Secrets) > 0 }
	for path, b := range blob.Remotes(spec) {
		if b.GetDigest() == "" {
			return nil, fmt.Errorf("the download for %s is no longer on the disk", path)
		}
	}
	if !a.Installed {
		options.Patch, options.Fetch = a.Patch.Proto(), d.fetcher(a, options.Proven)
		return m.Plan(ctx, ledger, desired.Of(spec), options)
	}
	provisional, err := d.Stored(ctx, a)
	if err != nil {
		return nil, err
	}
	return m.PlanRest(ctx, ledger, desired.Of(spec), options, provisional)
}

// kept returns the spec that the node last kept, or nil if there is none or it is lost.
func (d *Disk) kept(ctx context.Context) (spec *pb.MachineSpec) {
	s, _ := d.Journal.Read()
	if e, err := d.expansion(ctx, s.Expansion); err == nil && s.Current.Spec != "" {
		spec, _ = d.expanded(ctx, s.Current, e)
	}
	return spec
}

// Drifted lists the paths that are no longer what the node's config made them.
func (d *Disk) Drifted(ctx context.Context, s journal.State) ([]string, error) {
	if d.inspector == nil || d.inspecting != s.Ledger {
		ledger, err := d.Ledger(ctx, s)
		if err != nil {
			return nil, err
		}
		if ledger, err = d.Machine.NormalizeLedger(ctx, ledger); err != nil {
			return nil, err
		}
		if d.inspector == nil {
			d.inspector = drift.New(d.Machine, d.Log)
		}
		d.inspector.Follow(ledger)
		d.inspecting = s.Ledger
	}
	return d.inspector.Drifted(ctx)
}

// Close gives back the watches that Drifted keeps.
func (d *Disk) Close() {
	if d.inspector != nil {
		d.inspector.Close()
		d.inspector = nil
	}
}

// Ledger returns a state's. It refuses one with anything in it that this release does not know: planning or sweeping would lose originals.
func (d *Disk) Ledger(ctx context.Context, s journal.State) (*resource.Ledger, error) {
	ledger, err := journal.ReadJSON[resource.Ledger](ctx, d.Journal.Blobs, s.Ledger, true)
	if err != nil {
		return nil, fmt.Errorf("reading the record of what Lockstep manages: %w", err)
	}
	return ledger, nil
}

// Stored returns the attempt's latest plan.
func (d *Disk) Stored(ctx context.Context, a journal.Attempt) (*resource.Plan, error) {
	p, err := journal.ReadJSON[resource.Plan](ctx, d.Journal.Blobs, a.Plan, false)
	if err != nil {
		return nil, fmt.Errorf("reading the plan: %w", err)
	}
	if p.Packages != nil && (p.Packages.Provisional || a.FilesBack) {
		p.Shelve()
	}
	return p, nil
}

// Finish drops all that only the attempt needed, once its outcome is settled. It returns the copies of hand edits that the
// attempt saved.
func (d *Disk) Finish(ctx context.Context, s journal.State) (saved []string) {
	if p, err := d.Stored(ctx, s.Attempt); err == nil && s.Attempt.SwitchBoot != "" {
		d.Machine.Release(p)
	}
	d.sweep(ctx, s, s.Attempt.Target)
	if s.Attempt.Outcome != phase.Abandoned { // Otherwise the next attempt probably needs the same ones.
		d.sweepArchives(ctx, s)
	}
	return d.Machine.Saved(s.Attempt.Began)
}

// sweep deletes the blobs that neither the present config nor the target needs, and every secret but the present config's. No
// attempt may be under way.
func (d *Disk) sweep(ctx context.Context, s journal.State, target journal.Ref) {
	ledger, err := d.Ledger(ctx, s)
	if err != nil {
		return // It is not known what is needed.
	}
	needed := map[string]bool{s.Ledger: true, s.Attempt.Plan: true} // Its last step may be cut short, and done again.
	for _, digest := range slices.Concat(ledger.Blobs(), d.blobs(ctx, s.Expansion)) {
		needed[digest] = true
	}
	for _, ref := range []journal.Ref{s.Current, target} {
		needed[ref.Spec] = true
		spec, _ := d.spec(ctx, ref.Spec) // Whatever a missing one named can be downloaded again.
		for _, b := range blob.Needed(spec) {
			needed[b.GetDigest()] = true
		}
		for _, b := range blob.Remotes(spec) {
			needed[b.GetDigest()], needed[b.GetRemote().GetHash()] = true, true
		}
	}
	if ctx.Err() == nil {
		if err := d.Journal.Blobs.Keep(needed); err != nil {
			d.Log.Warn("cannot delete old blobs", "error", err)
		}
	}
}
