package resource_test

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/client/node/internal/sandbox"
	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/dice"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

var seeds = flag.Uint64("seeds", 3, "how many seeds TestHistoryLeavesNoTrace runs")

// TestHistoryLeavesNoTrace takes a random machine through three random configs. After each it must equal a machine that was
// given that config alone, a rollback must leave it as it was, and with no config it must be as it began. A config is used only
// if a fresh machine can take it, and the machine with a history must then take it too.
func TestHistoryLeavesNoTrace(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			fresh := func() *rig {
				r := newRig(t)
				furnish(r, dice.New(seed, 0))
				return r
			}
			r, d := fresh(), dice.New(seed, 1)
			start := r.state()
			for range 3 {
				config := func() string { return d.Config() + native(d.Native()) }
				alone, sections := fresh(), config()
				for !alone.accepts(sections) || r.holdsID(sections) {
					sections = config()
				}
				t.Log(sections)
				alone.update(sections)
				before := r.state()
				r.failedUpdate(sections)
				equal(t, "after a rollback", before, r.state())
				r.update(sections)
				equal(t, "beside a machine with no history", alone.state(), r.state())
			}
			r.update("")
			equal(t, "with no config", start, r.state())
		})
	}
}

func (r *rig) accepts(sections string) bool {
	if r.render(sections) == nil {
		return false
	}
	// An account that is missing shows only once the packages are installed, since one of them might have brought it.
	plain, _, _ := strings.Cut(sections, nativeHeader)
	_, err := r.plan(sections)
	if err == nil && plain != sections {
		return r.accepts(plain)
	}
	return err == nil
}

// holdsID says whether a config gives one account the id that another has had since an earlier config. That blocks the node,
// since the first would come to own the other's files.
func (r *rig) holdsID(sections string) bool {
	_, err := r.plan(sections)
	return err != nil && strings.Contains(err.Error(), "is also that of")
}

// switchTo applies a plan as the daemon would read it back, and reboots if it must. Nothing may fail.
func (r *rig) switchTo(p *resource.Plan) {
	r.t.Helper()
	r.must(r.Apply(r.t.Context(), p))
	r.must(r.Check(r.t.Context(), p))
	if p.Kernel != nil {
		r.must(r.PrepareBoot(r.t.Context(), p))
		_ = r.Boot.Reboot(r.t.Context()) // It returns host.ErrRebooted.
		_, err := sandbox.Open(r.root)
		r.must(err)
		r.must(r.CheckBoot(r.t.Context(), p))
	}
}

// install plans a config, and if that changes packages, installs them and plans the rest.
func (r *rig) install(sections string) *resource.Plan {
	r.t.Helper()
	p, err := r.plan(sections)
	if r.must(err); p.Packages == nil {
		return p
	}
	p = stored(r, p)
	p.Shelve()
	r.must(r.MakeWay(r.t.Context(), p))
	r.must(r.Install(r.t.Context(), p))
	p, err = r.PlanRest(r.t.Context(), r.ledger, desired.Of(r.render(sections)), r.options(), p)
	r.must(err)
	r.must(r.ReleaseUnits(p))
	return p
}

func (r *rig) failedUpdate(sections string) {
	r.t.Helper()
	p := stored(r, r.install(sections))
	r.switchTo(p)
	if r.switchTo(p.Reverse()); p.Packages != nil {
		p.Shelve()
		r.must(r.Uninstall(r.t.Context(), p.Reverse()))
	}
	r.Release(p)
}

func (r *rig) update(sections string) *resource.Plan {
	r.t.Helper()
	p := r.install(sections)
	ledger := stored(r, &p.Ledger)
	r.switchTo(stored(r, p))
	r.Release(p)
	r.keep(ledger)
	r.repair = true
	again, err := r.plan(sections)
	if r.repair = false; err != nil || again.Cost != pb.Cost_COST_UNCHANGED {
		r.t.Fatalf("afterwards a repair still finds something to do: %v %+v", err, again)
	}
	return p
}

// state is all that the promise is about. Accounts and owners go by name, since a retired id is not given out again.
type state struct {
	Paths, Accounts map[string]string
	Arguments       []string
	Packages        []host.InstalledPackage
}

func (r *rig) state() state {
	r.t.Helper()
	ctx := r.t.Context()
	s := state{Paths: map[string]string{}, Accounts: map[string]string{}}
	name := func(group bool, id uint32) string {
		holder, err := r.Accounts.Holder(ctx, group, strconv.Itoa(int(id)))
		if r.must(err); holder.Name == "" || id == 1000 && !group { // What core owned keeps that id, whatever becomes of core.
			return strconv.Itoa(int(id))
		}
		return holder.Name
	}
	for p := range r.tree() {
		info, err := r.Files.Stat(p)
		r.must(err)
		if !slices.ContainsFunc([]string{"/x", "/elsewhere", "/home", "/etc/systemd"}, func(dir string) bool { return host.Within(p, dir) }) {
			continue
		}
		var text []byte
		var xattrs host.Xattrs
		if info.Kind != host.Symlink {
			xattrs, err = r.Files.Xattrs(p)
			r.must(err)
			text, _ = os.ReadFile(r.root + p) // A directory has none.
		}
		_, names := r.Files.Inode(p)
		owner := name(false, info.UID) + ":" + name(true, info.GID)
		if host.Within(p, "/home") { // The ids in a home follow its user only in part, and outlast the user.
			owner = map[bool]string{true: "root", false: "a user"}[info.UID == 0]
		}
		s.Paths[p] = fmt.Sprintf("%s %04o %s %q%s %s linked=%t", info.Kind, info.Mode, owner, text, info.Target, xattrs, info.Kind == host.File && names > 1)
	}
	for _, name := range []string{"root", "core", "ann", "web", "ops", "wheel", "users"} {
		for _, account := range []host.Account{{Name: name}, {Name: name, Group: true}} {
			settings, err := r.Accounts.Get(ctx, account)
			if r.must(err); settings == nil {
				continue
			}
			if original, managed := r.ledger.Accounts[account.String()]; managed && !original.Existed {
				if _, fixed := original.Settings[host.ID]; !fixed {
					delete(settings, host.ID)
				}
			}
			if host.Locked(settings[host.PasswordHash]) {
				delete(settings, host.PasswordHash)
			}
			settings[host.Members] = strings.Join(slices.Sorted(strings.SplitSeq(settings[host.Members], ",")), ",")
			maps.DeleteFunc(settings, func(_ host.Setting, value string) bool { return value == "" })
			s.Accounts[account.String()] = fmt.Sprint(settings)
		}
	}
	var err error
	s.Arguments, err = r.Boot.Arguments(ctx)
	r.must(err)
	s.Packages, err = r.Packages.Installed(ctx)
	r.must(err)
	return s
}

// equal passes over what stays on purpose: a home, with the directories that its keys were in.
func equal(t *testing.T, when string, want, got state) {
	t.Helper()
	stays := func(p, _ string) bool {
		rest, inHome := strings.CutPrefix(p, "/home/")
		_, below, _ := strings.Cut(rest, "/")
		return inHome && (below == "" && want.Paths[p] == "" || below == ".ssh" || below == ".ssh/authorized_keys.d")
	}
	want.Paths, got.Paths = maps.Clone(want.Paths), maps.Clone(got.Paths)
	maps.DeleteFunc(got.Paths, stays)
	maps.DeleteFunc(want.Paths, stays)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s, the machine differs (-want +got):\n%s", when, diff)
	}
}
