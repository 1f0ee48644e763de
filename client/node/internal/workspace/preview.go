package workspace

import (
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const (
	// previewEvery is how long a preview stands while no stamp changes. Keys, the OS and obstacles have none.
	previewEvery = 10 * time.Second
	// A plan reads every file. Where that takes long, a preview stands for these multiples of the time that it took:
	// while nothing is seen to change, and at the least.
	quietFactor = 100
	busyFactor  = 4
)

// previewed is a preview, and what it was made from.
type previewed struct {
	plan    *pb.NodePlan
	attempt string
	options resource.Options
	// stamps were taken before the plan was made. Unless they were settled, a change may not show in them.
	stamps  map[string]host.Stamp
	settled bool
	made    time.Time
	took    time.Duration
}

// Preview says what an attempt would change if it were granted now. It leaves nothing on the disk, and is cheap to call
// often: it plans again only if something may have changed. It returns nil if ctx ends.
func (d *Disk) Preview(ctx context.Context, a journal.Attempt, options resource.Options) *pb.NodePlan {
	last, began := d.previewed, time.Now()
	stamps, settled := d.stamps(slices.Collect(maps.Keys(last.stamps)))
	if age := began.Sub(last.made); last.attempt == a.ID && proto.Equal(last.options.Policy, options.Policy) && last.options.Repair == options.Repair &&
		(age < busyFactor*last.took || last.settled && maps.Equal(stamps, last.stamps) && age < max(previewEvery, quietFactor*last.took)) {
		return last.plan
	}
	summary, paths, err := d.preview(ctx, a, options)
	if ctx.Err() != nil {
		return nil
	}
	if err != nil {
		summary = disruption.Bounded(&pb.NodePlan{Config: a.Target.Name, Obstacle: d.Secrets.In(err.Error())})
	} else if slices.Sort(paths); !slices.Equal(slices.Compact(paths), slices.Sorted(maps.Keys(stamps))) {
		stamps, _ = d.stamps(paths)
		settled = false // These come after the plan.
	}
	d.previewed = previewed{summary, a.ID, options, stamps, settled, time.Now(), time.Since(began)}
	return summary
}

// preview also returns the paths that the plan depends on.
func (d *Disk) preview(ctx context.Context, a journal.Attempt, options resource.Options) (*pb.NodePlan, []string, error) {
	scratch, drop, err := d.Journal.Blobs.Scratch()
	if err != nil {
		return nil, nil, err
	}
	defer drop()
	m := d.Machine
	m.Blobs = scratch
	p, err := d.compare(ctx, m, a, options)
	if err != nil {
		return nil, nil, err
	}
	paths := slices.AppendSeq([]string{"/etc/passwd", "/etc/group", "/etc/shadow", disruption.UnitDir, resource.RebootRequired}, maps.Keys(p.Ledger.Paths))
	s, _ := d.Journal.Read()
	if old, err := d.Ledger(ctx, s); err == nil {
		paths = slices.AppendSeq(paths, maps.Keys(old.Paths))
	}
	return p.Summary(a.Target.Name, options.Policy), paths, nil
}

func (d *Disk) stamps(paths []string) (stamps map[string]host.Stamp, settled bool) {
	stamps, settled = make(map[string]host.Stamp, len(paths)), true
	for _, p := range paths {
		stamp, reliable := d.Machine.Files.Stamp(p)
		stamps[p], settled = stamp, settled && (reliable || stamp == host.Stamp{})
	}
	return stamps, settled
}
