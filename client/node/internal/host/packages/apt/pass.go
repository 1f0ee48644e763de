package apt

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/driver"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/job"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// Consistent implements driver.Driver.
func (d *Driver) Consistent(ctx context.Context, changes []host.PackageChange) error {
	now, err := d.readStatus()
	if err == nil {
		_, err = d.order(ctx, now, changes)
	}
	return err
}

// order asks apt in which order dpkg is to make some changes, and fails if apt would make any other.
func (d *Driver) order(ctx context.Context, now status, changes []host.PackageChange) ([]step, error) {
	s, err := d.offline()
	if err != nil {
		return nil, err
	}
	defer s.close()
	from, versions := now.whole().released(), map[string]string{}
	args := []string{"install", "--reinstall", "--no-install-recommends", "--allow-remove-essential"}
	for _, c := range changes {
		if versions[c.Name] = c.After.Version; c.After.Version != "" {
			a, err := d.store.Archive(c.After.Archive)
			if err != nil {
				return nil, err
			}
			args = append(args, d.store.File(a))
		} else if from[c.Name] != nil {
			args = append(args, d.full(c.Name)+"-")
		}
	}
	steps, err := s.simulate(ctx, from, args...)
	if err != nil {
		return nil, err
	}
	for _, step := range steps {
		if _, planned := versions[step.name]; !planned && step.action != "Conf" {
			return nil, fmt.Errorf("%s, which is no part of the change, would have to be removed for it", step.name)
		}
	}
	for _, c := range changes {
		if own := plainStep(c); !slices.Contains(steps, own) {
			steps = append(steps, own)
		}
	}
	return steps, nil
}

func plainStep(c host.PackageChange) step {
	if c.After.Version == "" {
		return step{action: "Remv", name: c.Name}
	}
	return step{"Inst", c.Name, c.After.Version}
}

// plainOrder serves when apt cannot. A library goes only after the programs that need it have been replaced.
func plainOrder(changes []host.PackageChange) (steps []step) {
	for _, action := range []string{"Inst", "Remv"} {
		for _, c := range changes {
			if s := plainStep(c); s.action == action {
				steps = append(steps, s)
			}
		}
	}
	return steps
}

// takeLock has the script's own shell hold the front ends' lock, so that no apt comes between two runs of dpkg. The shell cannot
// take a POSIX lock, but keeps one that perl took before it. Where perl does not start, each dpkg takes the lock for itself.
const takeLock = `if [ -z "$DPKG_FRONTEND_LOCKED" ] && perl -MFcntl -e 1; then
  exec perl -MFcntl -e '$^F = 9; open(LOCK, ">>", "` + frontendLock + `") or die $!; $lock = pack("s x62", F_WRLCK);
    $ENV{DPKG_FRONTEND_LOCKED} = fcntl(LOCK, F_SETLK, $lock) ? "true" : "refused"; exec "/bin/sh", @ARGV' "$0"
fi
[ "$DPKG_FRONTEND_LOCKED" != refused ] || report ` + job.Locked + `
export DEBIAN_FRONTEND=noninteractive DEBCONF_NONINTERACTIVE_SEEN=true UCF_FORCE_CONFFOLD=1 NEEDRESTART_SUSPEND=1 NEEDRESTART_MODE=l
# sudo will not go while root has no password, which would keep a config that brought it from being deleted.
export SUDO_FORCE_REMOVE=yes
`

// Prepare implements driver.Driver.
func (d *Driver) Prepare(ctx context.Context, p driver.Pass) (job.Job, error) {
	now, err := d.readStatus()
	if err != nil {
		return job.Job{}, err
	}
	rough := p.Force != driver.Gently
	steps, err := d.order(ctx, now, p.Changes)
	if err != nil && (ctx.Err() != nil || !p.Undo && !p.Interrupted) {
		return job.Job{}, err
	} else if err != nil {
		steps, rough = plainOrder(p.Changes), true
	}
	// A rollback must go on even where the disk is too full for this.
	if err := denyServices(); err != nil && !p.Undo {
		return job.Job{}, err
	}
	var work []string
	if p.Undo {
		work = dropScripts(now, p)
	}
	commands, err := d.commands(now, p, steps, rough)
	if err != nil {
		return job.Job{}, err
	}
	// A rollback does all that it can. A change stops at its first failure, so that there is less to take back.
	onFailure := " || exit 1"
	if p.Undo {
		onFailure = " || failed=1"
	}
	for _, command := range commands {
		work = append(work, job.Command(command...)+onFailure)
	}
	return job.Job{First: takeLock, Work: "PATH=" + job.Command(p.Path) + " failed=0\n" + strings.Join(work, "\n") + "\nexit $failed"}, nil
}

// dropScripts deletes scripts of the versions that a rollback could not get rid of.
func dropScripts(now status, p driver.Pass) (work []string) {
	scripts := map[driver.Force][]string{
		driver.WithoutFirstScripts: {"prerm", "postinst"},
		driver.WithoutScripts:      {"prerm", "postinst", "postrm"},
	}
	for _, c := range p.Changes {
		for _, script := range scripts[p.Force] {
			if now[c.Name].present() {
				work = append(work, job.Command("rm", "-f", infoPrefix(now[c.Name])+script))
			}
		}
	}
	return work
}

// commands turns steps into runs of dpkg, with the options that apt gives it.
func (d *Driver) commands(now status, p driver.Pass, steps []step, rough bool) (commands [][]string, err error) {
	options, err := disk.ReadText(d.store.Path(optionsFile))
	if err != nil {
		return nil, err
	}
	dpkg := append([]string{"dpkg", "--force-confdef", "--force-confold"}, lines(options)...)
	actions := map[string][]string{
		"Inst": {"--no-triggers", "--auto-deconfigure", "--unpack"},
		"Conf": {"--no-triggers", "--configure"},
		"Remv": {"--no-triggers", "--force-depends", "--force-remove-reinstreq", "--force-remove-essential", "--remove"},
	}
	if rough {
		actions["Inst"] = []string{"--no-triggers", "--force-depends,breaks,conflicts", "--unpack"}
	}
	if rough && p.Undo {
		actions["Inst"] = append(actions["Inst"], "--force-overwrite")
	}
	files := map[string]string{}
	for _, c := range p.Changes {
		if c.After.Version != "" {
			a, err := d.store.Archive(c.After.Archive)
			if err != nil {
				return nil, err
			}
			files[c.Name] = d.store.File(a)
		} else if now[c.Name].get("Protected") == "yes" {
			actions["Remv"] = append(actions["Remv"], "--force-remove-protected")
		}
	}
	for len(steps) > 0 && steps[len(steps)-1].action == "Conf" {
		steps = steps[:len(steps)-1]
	}
	var last string
	for _, s := range steps {
		// A change that got as far as unpacking a package has only to configure it.
		_, flag, state := now[s.name].status()
		unpacked := flag == "ok" && (state == "unpacked" || state == "half-configured") && now[s.name].get("Version") == s.version
		if s.action == "Conf" && rough || s.action == "Inst" && unpacked && !p.Undo && !p.AfterUndo {
			continue
		}
		if s.action != last {
			commands, last = append(commands, slices.Concat(dpkg, actions[s.action])), s.action
		}
		// dpkg, unlike apt, does not take the machine's architecture for that of a package for all.
		target := d.full(s.name)
		if s.action == "Inst" {
			target = files[s.name]
		} else if d.forAll(now, p, s) {
			target = s.name + ":all"
		}
		commands[len(commands)-1] = append(commands[len(commands)-1], target)
	}
	return append(commands, slices.Concat(dpkg, []string{"--configure", "--pending"})), nil
}

// forAll says whether a package is for all architectures at the time of a step.
func (d *Driver) forAll(now status, p driver.Pass, s step) bool {
	for _, c := range p.Changes {
		if c.Name == s.name && s.action == "Conf" {
			a, _ := d.store.Archive(c.After.Archive) // commands has read it already.
			return parseStanza(a.Control).get("Architecture") == "all"
		}
	}
	return now[s.name].get("Architecture") == "all"
}
