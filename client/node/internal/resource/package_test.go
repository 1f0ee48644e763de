package resource_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const mirrorFile = "/var/lib/sandbox/mirror"

func (r *rig) installByHand(names ...string) {
	request := host.PackageRequest{Install: map[string]string{}}
	for _, name := range names {
		request.Install[name] = ""
	}
	t, err := r.Packages.Fetch(r.t.Context(), request, nil)
	r.must(err)
	r.must(r.Packages.Apply(r.t.Context(), t))
}

func (r *rig) hasPackages(want string) {
	r.t.Helper()
	installed, err := r.Packages.Installed(r.t.Context())
	r.must(err)
	var got []string
	for _, p := range installed {
		got = append(got, p.Name+" "+p.Version)
	}
	if strings.Join(got, ", ") != want {
		r.t.Fatalf("the packages are %q, want %q", got, want)
	}
}

// does checks a plan's cost and its actions. One that starts no stopped unit has a question mark.
func (r *rig) does(p *resource.Plan, want string) {
	r.t.Helper()
	got := disruption.CostName(p.Cost)
	for _, action := range p.Actions {
		if got += ", " + disruption.Spell([]*pb.Action{action.Proto()}); action.IfInUse {
			got += "?"
		}
	}
	if got != want {
		r.t.Errorf("the plan is to %q, want %q", got, want)
	}
}

func TestOnlyWhatLockstepInstalledIsRemoved(t *testing.T) {
	r := newRig(t)
	r.file(mirrorFile, "lib 1\napp 1 needs=lib\nown 1\nlater 1 needs=lib\n")
	r.installByHand("own")
	r.update(native("packages: [app, own]"))
	r.hasPackages("app 1, lib 1, own 1")
	r.installByHand("later")
	r.update("")
	r.hasPackages("later 1, lib 1, own 1")
}

func TestAnApplyUpgradesNothingAndAPatchLeavesPinsAlone(t *testing.T) {
	r := newRig(t)
	r.file(mirrorFile, "any 1 file=/etc/any.conf\npinned 1\nown 1\n")
	r.installByHand("own")
	config := native("packages: [any, {name: pinned, version: '1'}]", "storage: {files: [{path: /etc/any.conf, contents: {inline: ours}}]}")
	r.update(config)
	r.file(mirrorFile, "any 2 file=/etc/any.conf\npinned 2\nown 2\n")
	r.does(r.update(config), "unchanged")

	t.Log("the file that the upgrade overwrites is put right, and costs no reboot although it has no rule")
	r.patch = &pb.Patch{Id: "first"}
	r.does(r.update(config), "restart")
	r.hasPackages("any 2, own 2, pinned 1")
	r.want("/etc/any.conf", "0644 0:0 ours")

	r.must(os.Remove(r.root + mirrorFile))
	r.patch = &pb.Patch{Id: "second", Undo: "another"}
	r.does(r.update(config), "unchanged")
	r.patch.Undo = "first"
	r.update(config)
	r.hasPackages("any 1, own 1, pinned 1")
	r.want("/etc/any.conf", "0644 0:0 ours")
}

func TestWhatOnlyAPackageBringsIsPricedBeforehand(t *testing.T) {
	r := newRig(t)
	r.file(mirrorFile, "app 1 file=/etc/default-site\n")
	p := r.update(native("packages: [app]", "storage: {files: [{path: /etc/default-site, absent: true, on_change: [drain]}]}"))
	r.does(p, "drain")
	r.want("/etc/default-site", "")
}

func TestAccountsWithFixedIDsComeBeforePackages(t *testing.T) {
	r := newRig(t)
	p, err := r.plan(native("packages: [app]", "passwd: {users: [{name: fixed, uid: 1500, groups: [from-package]}, {name: free}]}"))
	r.must(err)
	r.must(r.MakeWay(t.Context(), p))
	for name, want := range map[string]uint32{"fixed": 1500, "free": 0} {
		if user, err := r.Accounts.Find(t.Context(), host.Account{Name: name}); err != nil || user.ID != want {
			t.Errorf("before the packages, %s has the id %d, want %d: %v", name, user.ID, want, err)
		}
	}
}

func TestAMachineWithNoPackageManagerSaysWhy(t *testing.T) {
	r := newRig(t)
	spec := native("packages: [app]")
	packages := r.Packages
	r.NoPackages = errors.New("it boots an image")
	r.Packages = nil
	_, err := r.Plan(t.Context(), r.ledger, desired.Of(r.render(spec)), resource.Options{Fetch: packages.Fetch})
	if err == nil || !strings.Contains(err.Error(), "it boots an image") {
		t.Fatal(err)
	}
}

func TestADependencyThatSomeoneInstallsByHandStays(t *testing.T) {
	r := newRig(t)
	r.file(mirrorFile, "lib 1\napp 1 needs=lib\n")
	r.update(native("packages: [app]"))
	r.file("/var/lib/sandbox/packages", "app 1 needs=lib\nlib 1\n")
	r.update("")
	r.hasPackages("lib 1")
}

func TestANameMayEndInTheMachinesOwnArchitecture(t *testing.T) {
	r := newRig(t)
	r.installByHand("stays", "goes")
	r.update(native("packages: ['stays:all', {name: 'goes:all', absent: true}]"))
	r.hasPackages("stays 1.0")
}

func TestOneUndoTakesBackAPatchThatCameInTwoParts(t *testing.T) {
	r := newRig(t)
	r.installByHand("a", "b")
	r.patch = &pb.Patch{Id: "first"}
	for _, mirror := range []string{"a 2\n", "a 2\nb 2\n"} {
		r.file(mirrorFile, mirror)
		r.update("")
	}
	r.hasPackages("a 2, b 2")
	r.patch = &pb.Patch{Id: "second", Undo: "first"}
	r.update("")
	r.hasPackages("a 1.0, b 1.0")
}
