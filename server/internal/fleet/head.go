package fleet

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/server/internal/rollout"
)

// The pools that a new store has.
const (
	Worker = "worker"
	Master = "master"
)

// Head is a revision, ready for use. It never changes.
type Head struct {
	// Number is 0 before the first revision.
	Number  int32
	Catalog *record.Catalog
	Pools   map[string]*record.Pool
	// Disruption is the catalog's rules over the default ones.
	Disruption *pb.DisruptionPolicy
	// NodeValues are those of single nodes as JSON objects, by pool and node.
	NodeValues map[string]map[string]string
	// Version is that of its record in the store.
	Version int64

	placer  placer
	windows map[string][]rollout.Window
	chains  map[string]string // for each pool, the first by name of those that "after" joins it to
}

// NewHead prepares a catalog for use. Load reads a blob, and is called only for pools that have values for single nodes.
func NewHead(number int32, catalog *record.Catalog, load func(digest string, into proto.Message) error) (*Head, error) {
	h := &Head{Number: number, Catalog: catalog, Pools: map[string]*record.Pool{}, Disruption: disruption.WithDefaults(catalog.GetDisruption())}
	h.placer, h.windows = placer{}, map[string][]rollout.Window{}
	for _, pool := range catalog.GetPools() {
		selector, err := Selector(pool.GetSpec().GetNodeSelector())
		if err != nil {
			return nil, fmt.Errorf("pool %s: %w", pool.GetSpec().GetName(), err)
		}
		h.Pools[pool.GetSpec().GetName()] = pool
		for _, w := range pool.GetSpec().GetRollout().GetWindows() {
			window, err := windowOf(w)
			if err != nil {
				return nil, fmt.Errorf("pool %s: %w", pool.GetSpec().GetName(), err)
			}
			h.windows[pool.GetSpec().GetName()] = append(h.windows[pool.GetSpec().GetName()], window)
		}
		h.placer.add(pool, selector)
	}
	h.chains = chainsOf(h.Pools)
	return h, h.loadNodeValues(load)
}

func (h *Head) loadNodeValues(load func(digest string, into proto.Message) error) error {
	h.NodeValues = map[string]map[string]string{}
	loaded := map[string]*record.NodeValues{"": nil}
	for name, pool := range h.Pools {
		digest := pool.GetNodeValues().GetDigest()
		if _, done := loaded[digest]; !done {
			loaded[digest] = &record.NodeValues{}
			if err := load(digest, loaded[digest]); err != nil {
				return fmt.Errorf("the nodes' values of pool %s: %w", name, err)
			}
		}
		h.NodeValues[name] = loaded[digest].GetByNode()
	}
	return nil
}

func windowOf(w *pb.Window) (rollout.Window, error) {
	start, err := time.Parse("15:04", w.GetStart())
	if err != nil {
		return rollout.Window{}, err
	}
	window := rollout.Window{Start: time.Duration(start.Hour()*60+start.Minute()) * time.Minute, Length: w.GetLength().AsDuration()}
	for day := range time.Weekday(7) {
		if slices.Contains(w.GetDays(), day.String()[:3]) {
			window.Days = append(window.Days, day)
		}
	}
	if window.Zone, err = time.LoadLocation(w.GetTimeZone()); err != nil {
		// Another server's system knew the zone. To fail here would stop this one's mirror, so the window stays shut.
		window.Zone, window.Length = time.UTC, 0
	}
	return window, nil
}
