package image

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

const (
	osName = "registry.example:5000/fleet/os"
	osTag  = osName + ":stable"
)

var (
	firstOS = osName + "@sha256:" + hashOf("first")
	// secondOS is pinned by the digest of a manifest list, and has a tag too.
	secondOS       = osName + ":v2@sha256:" + hashOf("list")
	secondUntagged = osName + "@sha256:" + hashOf("list")
	// tunedOS brings a kernel argument of its own.
	tunedOS         = osName + "@sha256:" + hashOf("tuned")
	someExtensions  = "registry.example/fleet/extensions@sha256:" + hashOf("some")
	newerExtensions = "registry.example/fleet/extensions@sha256:" + hashOf("newer")

	installedArguments = []string{"root=LABEL=root", "rw", "console=tty0", "console=ttyS0"}
	managerKinds       = map[string]func(string) manager{"bootc": newBootc, "rpm-ostree": newRPMOSTree}
)

// standInHost is a host that has the stand-ins alone on its PATH, and was installed from osTag.
type standInHost struct {
	manager
	t    *testing.T
	root string
	bin  string
}

func newStandInHost(t *testing.T, program, ostreeVersion string) standInHost {
	h := standInHost{t: t, root: t.TempDir(), bin: t.TempDir()}
	if h.manager = (plain{h.root}); program != "ostree" {
		h.manager = managerKinds[program](h.root)
	}
	for _, name := range slices.Compact([]string{program, "ostree", "podman"}) {
		h.install(name)
	}
	t.Setenv("PATH", h.bin)
	t.Setenv(standInRootVariable, h.root)
	t.Setenv("GORACE", "atexit_sleep_ms=0")

	base := []string{"kernel", "kernel-core", "kernel-modules", "kernel-tools", "libkadm5"}
	offered := worldImage{Packages: []string{"usbguard", "kata-containers", "kernel-rt-core", "kernel-rt-modules", "kernel-rt-modules-extra"}}
	first := worldImage{Digest: "sha256:" + hashOf("first"), Packages: base}
	w := &world{
		root: h.root, OSTree: ostreeVersion, Commits: map[string]worldImage{}, Refs: map[string]string{},
		Repositories: []string{"sysstat", "usbguard", "krb5-workstation", "pacemaker", "pcs", "fence-agents-all", "tmux"},
		Registry: map[string]worldImage{
			osTag: first, firstOS: first, someExtensions: offered, newerExtensions: offered,
			secondUntagged: {Digest: "sha256:" + hashOf("second"), Packages: base},
			tunedOS:        {Digest: "sha256:" + hashOf("tuned"), Packages: base, Arguments: []string{"nosmt"}},
		},
	}
	d := worldDeployment{Reference: "ostree-unverified-image:docker://" + osTag, Arguments: installedArguments, Booted: true}
	var err error
	d.Commit, err = w.pullImage(d.Reference)
	h.must(err)
	if d.Base = d.Commit; program == "ostree" {
		d.Reference, d.Refspec = "", "fleet:"+d.Commit
	}
	h.must(w.checkOut(&d))
	w.Deployments, w.Downloads = []worldDeployment{d}, nil
	h.must(w.save())
	h.must(os.MkdirAll(w.path("var/lib/lockstep"), 0o700))
	t.Cleanup(func() {
		if w := h.world(); w.Exposed || len(w.Misuse) > 0 {
			t.Errorf("staged without a lock: %t; unknown to the real programs: %q", w.Exposed, w.Misuse)
		}
	})
	return h
}

func (h standInHost) install(program string) {
	self, err := os.Executable()
	h.must(err)
	h.must(os.Symlink(self, filepath.Join(h.bin, program)))
}

// daemon returns the loader of a daemon that has just started.
func (h standInHost) daemon() *Loader { return New(h.root, standInUnits{h}) }

// onEachStandIn runs a test with each program, on an ostree from before its locking commands and on one with them.
func onEachStandIn(t *testing.T, test func(standInHost)) {
	for program := range managerKinds {
		for _, version := range []string{oldOSTree, newOSTree} {
			t.Run(program+" on "+version, func(t *testing.T) { test(newStandInHost(t, program, version)) })
		}
	}
}

func (h standInHost) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func (h standInHost) refused(err error, reason string) {
	h.t.Helper()
	if err == nil || !strings.Contains(err.Error(), reason) {
		h.t.Fatalf("got %v, want a refusal with %q", err, reason)
	}
}

func (h standInHost) world() *world {
	h.t.Helper()
	w, err := loadWorld(h.root)
	h.must(err)
	return w
}

func (h standInHost) edit(change func(*world)) {
	h.t.Helper()
	w := h.world()
	change(w)
	h.must(w.save())
}

func (h standInHost) reboot() { h.rebootInto(0) }

func (h standInHost) rebootInto(index int) { h.edit(func(w *world) { h.must(w.reboot(index)) }) }

func (h standInHost) running() worldDeployment {
	w := h.world()
	return w.Deployments[w.booted()]
}

// update takes the host through a whole change, and checks that it runs what was asked for.
func (h standInHost) update(want *host.Deployment, arguments []string) {
	h.t.Helper()
	if want != nil {
		h.must(h.pull(h.t.Context(), *want))
	}
	h.must(h.stage(h.t.Context(), want, arguments))
	h.must(h.unlock(h.t.Context()))
	h.reboot()
	if want != nil {
		h.runs(host.Deployment{Image: want.Image, Extensions: want.Extensions, KernelType: want.KernelType})
	}
	if arguments != nil {
		h.same("command line", []string{strings.Join(h.running().Arguments, " ")}, strings.Join(arguments, " "))
	}
}

func (h standInHost) runs(want host.Deployment) {
	h.t.Helper()
	all, err := h.deployments(h.t.Context())
	h.must(err)
	if got := all[h.world().booted()]; !got.booted || got.staged || got.id != h.running().id() || !got.Equal(want) {
		h.t.Fatalf("the booted deployment is %+v, want %+v", got, want)
	}
}

func (h standInHost) same(what string, got []string, want ...string) {
	h.t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		h.t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func (h standInHost) nothingStaged() {
	h.t.Helper()
	if w := h.world(); w.Deployments[0].Staged || w.exists(worldLockFile) {
		h.t.Fatalf("a staged deployment or its lock is left: %+v", w.Deployments[0])
	}
}
