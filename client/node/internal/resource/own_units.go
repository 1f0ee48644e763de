package resource

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/service"
)

// shieldOwnUnits keeps the config's drop-ins for every service or every timer from applying to Lockstep's own units, which they
// could disarm. A drop-in of the same name in a unit's own directory takes the place of each. Those directories sort before
// service.d and timer.d, so a shield is written before its drop-in, and removed after it.
func (p *planner) shieldOwnUnits(ctx context.Context) error {
	for _, unit := range service.Units {
		for _, dropin := range p.fragments(unitDirs, ".conf", path.Ext(unit)[1:]+".d") {
			link, _ := p.Resolve(dropin, false)
			file, _ := p.follow(dropin)
			shield, err := p.Resolve(path.Join(unitDir, unit+".d", path.Base(dropin)), false)
			if err != nil {
				return err
			}
			if _, taken := p.goals[shield]; taken || p.goals[link].record.Name == "" && p.goals[file].record.Name == "" {
				continue
			}
			original, err := p.original(ctx, shield, false)
			if err != nil {
				return err
			}
			p.setGoal(shield, symlink(desired.DevNull), original)
		}
	}
	return nil
}

// checkOwnUnits keeps a config from switching off what would roll it back.
func (p *planner) checkOwnUnits() error {
	names := slices.Collect(maps.Keys(p.want.Units))
	for final, managed := range p.Ledger.Paths {
		if _, rest, ok := strings.Cut(final, "/systemd/system"); ok && managed.Name != "" {
			names = append(names, strings.Split(rest, "/")...)
		}
	}
	for _, name := range names {
		if name = strings.TrimSuffix(name, ".d"); name == "lockstep-.service" || name == "lockstep-.timer" ||
			name != service.Daemon && slices.Contains(service.Units, name) {
			return fmt.Errorf("%s is what rolls a bad config back, so a config may not change it; drop it from the config", name)
		}
	}
	return nil
}

// CheckDaemon says why the daemon would not start at the next boot, if the plan has changed its service.
func (m Machine) CheckDaemon(p *Plan) error {
	if !p.RestartsDaemon || m.Daemon == nil {
		return nil
	}
	disk := m.Disk()
	if _, state := disk.findUnit(m.Daemon.Unit); state != present || p.DaemonEnabled && len(disk.enablingLinks().to(m.Daemon.Unit)) == 0 {
		return fmt.Errorf("%s would not start at the next boot: it is disabled, masked or gone", m.Daemon.Unit)
	}
	return nil
}
