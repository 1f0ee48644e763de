package resource_test

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	seed "github.com/lockstep-fleet/lockstep/client/node/internal/firstboot"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/firstboot"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

// provision plays Ignition: it changes the machine, and keeps no note of what was there. It then seeds the ledger, and checks
// that the first plan finds nothing to do.
func (r *rig) provision(sections string) {
	r.t.Helper()
	ctx := r.t.Context()
	objects, _ := renderer.Read([]renderer.File{{Name: "test.yaml", Data: []byte(
		"apiVersion: machineconfiguration.openshift.io/v1\nkind: MachineConfig\nspec: {config: {ignition: {version: 3.4.0}, " + sections + "}}\n")}},
		renderer.Options{})
	p, err := r.plan(sections)
	r.must(err)
	r.must(r.Accounts.Set(ctx, host.Account{Name: firstboot.Marker, Group: true}, host.Settings{host.ID: "61100"}))
	r.must(r.Accounts.Set(ctx, host.Account{Name: firstboot.Marker}, host.Settings{host.ID: "61100", host.NoCreateHome: host.Yes}))
	r.file(firstboot.RecordFile, "{}")
	r.must(r.Apply(ctx, p))
	r.Release(p)
	r.must(r.Blobs.Keep(nil))
	rendered, _ := renderer.Render(objects.Configs)
	appended := map[string][]byte{}
	for _, f := range rendered.Spec.GetFiles() {
		for _, fragment := range f.GetAppends() {
			appended[f.GetPath()] = append(appended[f.GetPath()], objects.Contents[fragment.GetDigest()]...)
		}
	}
	r.ledger, err = seed.Seed(ctx, r.Machine, desired.Of(rendered.Spec), appended)
	r.must(err)
	if p := r.take(sections); p.Cost != pb.Cost_COST_UNCHANGED {
		r.t.Fatalf("the first plan costs %v: %s", p.Cost, p.Why)
	}
}

func (r *rig) holds(want map[string]string) {
	r.t.Helper()
	got := map[string]string{}
	for path := range want {
		data, err := os.ReadFile(r.root + path)
		if got[path] = string(data); os.IsNotExist(err) {
			got[path] = "gone"
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		r.t.Fatal(diff)
	}
}

const provisioned = `storage: {
  files: [{path: /etc/new/deep/a, contents: {source: "data:,a"}}, {path: /etc/shipped, mode: 0600, contents: {source: "data:,ours"}},
    {path: /etc/list, append: [{source: "data:,two"}, {source: "data:,three"}]}, {path: /etc/fresh, append: [{source: "data:,x"}]},
    {path: /etc/touched}, {path: /etc/fstab, contents: {source: "data:,ours"}}, {path: /var/app, contents: {source: "data:,v"}}],
  directories: [{path: /etc/made}], links: [{path: /etc/link, target: shipped}]},
systemd: {units: [{name: app.service, enabled: true, contents: "[Install]\nWantedBy=a.target\n"}, {name: noisy.service, mask: true}]}`

func TestWhatIgnitionWroteGoesWithItsConfig(t *testing.T) {
	for name, c := range map[string]struct {
		image map[string]string
		// shipped is what becomes of a file that the image had, and added of one that it lacked.
		shipped, added, variable string
	}{
		"ostree":      {map[string]string{"/run/ostree-booted": "", "/usr/etc/shipped": "theirs"}, "theirs", "gone", "gone"},
		"a copy":      {map[string]string{"/usr/share/lockstep/etc/shipped": "theirs"}, "theirs", "gone", "v"},
		"dpkg's list": {map[string]string{"/var/lib/dpkg/info/p.list": "/etc\n/etc/shipped\n/var\n"}, "ours", "gone", "v"},
		"a script":    {map[string]string{"/var/lib/dpkg/info/p.postinst": "cp x \"$DPKG_ROOT/etc/shipped\" /var\n"}, "ours", "gone", "v"},
		"ucf":         {map[string]string{"/var/lib/dpkg/info/p.list": "/var\n", "/var/lib/ucf/registry": "p \t /etc/shipped\n"}, "ours", "gone", "v"},
		"no record":   {map[string]string{"/usr/etc/shipped": "a vendor default"}, "ours", "a", "v"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			for path, text := range c.image {
				r.file(path, text)
			}
			r.file("/etc/shipped", "theirs")
			r.file("/etc/list", "one")
			r.provision(provisioned)
			r.holds(map[string]string{"/etc/list": "onetwothree", "/etc/fresh": "x"})
			r.take("")
			r.holds(map[string]string{
				"/etc/shipped": c.shipped, "/etc/new/deep/a": c.added, "/var/app": c.variable, "/etc/list": "one", "/etc/fstab": "ours",
				"/etc/systemd/system/app.service": "gone", "/etc/systemd/system/a.target.wants": "gone",
				"/etc/systemd/system/noisy.service": "gone",
			})
			if c.added == "gone" {
				r.holds(map[string]string{"/etc/new": "gone", "/etc/made": "gone", "/etc/link": "gone", "/etc/fresh": "gone", "/etc/touched": "gone"})
			}
		})
	}
}

func TestWhatWasPutInADpkgImageByHandStays(t *testing.T) {
	r := newRig(t)
	r.file("/var/lib/dpkg/info/p.list", "/etc\n")
	r.file("/etc/shipped", "theirs")
	r.file("/etc/new/deep/a", "theirs")
	r.file("/etc/touched", "")
	r.must(os.Mkdir(r.root+"/etc/made", 0o755))
	time.Sleep(1100 * time.Millisecond) // Birth times cannot be set, and an image is older than its first boot.
	r.provision(provisioned)
	r.take("")
	r.holds(map[string]string{"/etc/shipped": "ours", "/etc/new/deep/a": "a", "/etc/touched": "", "/etc/made": "", "/etc/link": "gone", "/etc/fresh": "gone"})
}

func TestAGrantFromTheFirstBootGoesWithItsConfig(t *testing.T) {
	r := newRig(t)
	r.file("/var/lib/dpkg/info/p.list", "/etc\n/etc/sudoers.d\n/etc/sudoers.d/README\n")
	r.file("/etc/sudoers.d/README", "theirs")
	r.provision(`storage: {files: [{path: /etc/sudoers.d/ann, contents: {source: "data:,ours"}}, {path: /etc/sudoers.d/README, contents: {source: "data:,ours"}}]}`)
	r.take("")
	r.holds(map[string]string{"/etc/sudoers.d/ann": "gone", "/etc/sudoers.d/README": "ours"})
}

func TestAUnitOfTheImageGoesBackToItsPreset(t *testing.T) {
	r := newRig(t)
	r.file("/usr/lib/systemd/system-preset/90-os.preset", "# The OS's own.\nenable on.*\ndisable *\n")
	r.file("/etc/systemd/system-preset/"+resource.IgnitionPreset, "disable on.service\nenable off.service\n")
	r.file("/usr/lib/systemd/system/on.service", "[Install]\nWantedBy=a.target\n")
	r.put(unitDir+"a.target.wants/on.service", host.Info{Kind: host.Symlink, Target: "/usr/lib/systemd/system/on.service"})
	r.file("/usr/lib/systemd/system/off.service", "[Install]\nWantedBy=a.target\n")
	r.provision("systemd: {units: [{name: on.service, enabled: false}, {name: off.service, enabled: true}]}")
	r.take("")
	r.want(unitDir+"a.target.wants/on.service", "-> /usr/lib/systemd/system/on.service", unitDir+"a.target.wants/off.service", "")
}

func TestTheDaemonOutlastsAConfigThatProvisionedIt(t *testing.T) {
	r := newRig(t)
	r.file("/var/lib/dpkg/info/p.list", "/etc\n")
	r.provision(`storage: {files: [{path: /usr/local/bin/lockstep-node, contents: {source: "data:,elf"}}]},
systemd: {units: [{name: lockstep-node.service, enabled: true, contents: "[Install]\nWantedBy=a.target\n"}]}`)
	if p := r.take(""); len(p.Paths)+len(p.Units) > 0 {
		t.Fatalf("it changes %v and %v", p.Paths, p.Units)
	}
}

func TestOnlyTheAccountsThatIgnitionMadeAreRemoved(t *testing.T) {
	r := newRig(t)
	r.provision(`passwd: {groups: [{name: ops}], users: [{name: alice, groups: [ops]},
  {name: core, groups: [ops, wheel], passwordHash: $6$x, sshAuthorizedKeys: [ssh-ed25519 AAAA]}]}`)
	r.take("")
	for _, account := range []host.Account{{Name: "alice"}, {Name: "alice", Group: true}, {Name: "ops", Group: true}} {
		if settings, err := r.Accounts.Get(t.Context(), account); err != nil || settings != nil {
			t.Errorf("%s is %v, %v", account, settings, err)
		}
	}
	core, err := r.Accounts.Get(t.Context(), host.Account{Name: "core"})
	r.must(err)
	got := []string{core[host.ID], core[host.Keys], core[host.Member("wheel")]}
	if !slices.Equal(got, []string{"1000", "", host.Yes}) || core[host.PasswordHash] == "$6$x" {
		t.Fatalf("core is %v", core)
	}
}

func TestKernelArgumentsThatIgnitionAddedGo(t *testing.T) {
	r := newRig(t)
	r.file("/proc/cmdline", "root=/dev/a nosmt rw\n")
	r.provision("kernelArguments: {shouldExist: [nosmt]}")
	p, err := r.plan("")
	r.must(err)
	if p.Kernel == nil || !slices.Equal(p.Kernel.After, []string{"root=/dev/a", "rw"}) {
		t.Fatalf("the arguments become %v", p.Kernel)
	}
}
