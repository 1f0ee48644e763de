package change

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/internal/service"
)

const (
	// headroom is left free on each file system, so that the journal and a rollback can still be written.
	headroom = 16 << 20
	block    = 4096
	// spareDaemon is room for the copy of the daemon that the guard runs.
	spareDaemon = 32 << 20
)

// checkRoom finds what could not be written, before anything is drained.
func (p *planner) checkRoom(context.Context) error {
	needed := map[uint64]uint64{}
	for _, c := range p.Paths {
		if c.Before == c.After {
			continue
		}
		replace := c.Before.Kind != c.After.Kind || c.Before.Digest != c.After.Digest || c.Before.Target != c.After.Target
		room, err := p.Files.Room(c.Path, replace)
		if err != nil {
			return err
		}
		if room.Obstacle != "" {
			return fmt.Errorf("%s cannot be written, because %s; change that, or the config", c.Path, room.Obstacle)
		}
		if c.After.Kind == host.Absent || !replace {
			continue
		}
		needed[room.Device] += block + uint64(p.Blobs.Size(c.After.Digest))
		if err := fits(c.Path, needed[room.Device], room); err != nil {
			return err
		}
	}
	if len(p.priced) == 0 {
		return nil
	}
	return p.CheckDownload(spareDaemon)
}

// CheckDownload says whether the daemon's state directory has room for some more bytes.
func (m Machine) CheckDownload(size int64) error {
	const blobs = "/var/lib/lockstep/blobs"
	room, err := m.Files.Room(blobs, false)
	if err != nil || size == 0 {
		return nil // What cannot be measured, as behind a link to another disk, fails when it is written.
	}
	return fits(blobs, uint64(size), room)
}

func fits(p string, needed uint64, room host.Room) error {
	if room.Full {
		return fmt.Errorf("there is no disk space for %s: its file system has no inode left; delete some files", p)
	}
	if needed += headroom; needed > room.Free {
		return fmt.Errorf("there is no disk space for %s: its file system needs %d MiB free, and has %d; make room", p, (needed+1<<20-1)>>20, room.Free>>20)
	}
	return nil
}

// checkGuards keeps a config from switching off what would roll it back.
func (p *planner) checkGuards(context.Context) error {
	names := slices.Collect(maps.Keys(p.Ledger.Units))
	for final := range p.Ledger.Paths {
		if strings.Contains(final, "/systemd/system") {
			names = append(names, path.Base(final), strings.TrimSuffix(path.Base(path.Dir(final)), ".d"))
		}
	}
	for _, guard := range []string{service.Early, service.GuardTimer, service.Guard} {
		if slices.Contains(names, guard) {
			return fmt.Errorf("%s is what rolls a bad config back, so a config may not change it; drop it from the config", guard)
		}
	}
	return nil
}
