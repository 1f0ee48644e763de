package image

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

func TestRPMOSTreeExtensionsLeaveWhatWasLayeredByHand(t *testing.T) {
	h := newStandInHost(t, "rpm-ostree", newOSTree)
	h.edit(func(w *world) { w.Deployments[0].Packages = []string{"tmux", "pcs"} })
	want := host.Deployment{Image: secondOS, Extensions: []string{"sysstat", "two-node-ha"}}
	h.must(h.pull(t.Context(), want))
	downloads := h.world().Downloads
	h.update(&want, nil)
	h.same("downloads", h.world().Downloads, downloads...)

	h.update(&host.Deployment{Image: secondOS, Extensions: []string{"sysstat", "usbguard"}}, nil)
	h.update(&host.Deployment{Image: secondOS}, nil)
	h.same("packages", h.running().Packages, "tmux", "pcs")
}

func TestRPMOSTreeExtensionThatTheImagePartlyHas(t *testing.T) {
	for _, image := range []string{firstOS, secondOS} {
		h := newStandInHost(t, "rpm-ostree", newOSTree)
		h.update(&host.Deployment{Image: image, Extensions: []string{"kerberos"}}, nil)
		h.same("packages", h.running().Packages, "krb5-workstation", "libkadm5")
	}
}

func TestRPMOSTreeKernelTypeAndExtensionsImage(t *testing.T) {
	for _, version := range []string{oldOSTree, newOSTree} {
		h := newStandInHost(t, "rpm-ostree", version)
		want := host.Deployment{Image: secondOS, ExtensionsImage: someExtensions, Extensions: []string{"sandboxed-containers"}, KernelType: "realtime"}
		h.update(&want, append(slices.Clone(installedArguments), "isolcpus=1"))
		h.same("removed", h.running().Removals, "kernel", "kernel-core", "kernel-modules")
		h.same("downloads", h.world().Downloads, someExtensions, h.running().Base)

		want.ExtensionsImage = newerExtensions
		h.update(&want, nil)
		h.same("source of packages", []string{h.running().PackagesFrom}, newerExtensions)
		want.Image = firstOS
		h.update(&want, nil)
		if w := h.world(); w.exists(repositoryFile) || w.exists(repositoryDirectory) || w.Container != "" || len(w.PodmanImages) > 0 {
			t.Fatalf("something of the extensions image is left: %+v", w)
		}

		h.update(&host.Deployment{Image: secondOS}, nil)
		h.same("packages and removals", slices.Concat(h.running().Packages, h.running().Removals))
	}
}

func TestRPMOSTreeRefusesInPull(t *testing.T) {
	h := newStandInHost(t, "rpm-ostree", newOSTree)
	largePages := "is for arm64"
	if runtime.GOARCH == "arm64" {
		largePages = "cannot have the 64k-pages kernel"
	}
	for reason, want := range map[string]host.Deployment{
		`no extension "emacs"`:            {Extensions: []string{"emacs"}},
		`no kernel type "tiny"`:           {KernelType: "tiny"},
		largePages:                        {KernelType: "64k-pages"},
		"cannot have the realtime kernel": {KernelType: "realtime"},
		"kata-containers":                 {Extensions: []string{"sandboxed-containers"}},
		"libreswan":                       {Extensions: []string{"ipsec"}, ExtensionsImage: someExtensions},
		"unpacking the extensions image":  {Extensions: []string{"usbguard"}, ExtensionsImage: osName + "@sha256:" + hashOf("absent")},
	} {
		want.Image = firstOS
		h.refused(h.pull(t.Context(), want), reason)
		h.nothingStaged()
		if h.world().exists(repositoryFile) {
			t.Fatalf("%s: the repository is left", reason)
		}
	}
	h.edit(func(w *world) { w.Driver, w.Running = "Other", []string{"other.service"} })
	h.refused(h.pull(t.Context(), host.Deployment{Image: secondOS}), "systemctl mask --now other.service")
}

func TestRPMOSTreeDropsAHalfMadeDeployment(t *testing.T) {
	h := newStandInHost(t, "rpm-ostree", newOSTree)
	h.refused(h.stage(t.Context(), &host.Deployment{Image: secondOS, KernelType: "realtime"}, nil), "kernel-rt-core")
	h.nothingStaged()
}

func TestRPMOSTreeLeavesASignedRefspecAndReturnsToIt(t *testing.T) {
	h := newStandInHost(t, "rpm-ostree", newOSTree)
	h.edit(func(w *world) { w.Deployments[0].Reference, w.Deployments[0].Refspec = "", "fedora:os/stable" })
	installed := "fedora@sha256:" + h.running().Base
	h.update(&host.Deployment{Image: installed, Extensions: []string{"sysstat"}}, nil)

	h.refused(h.pull(t.Context(), host.Deployment{Image: secondOS}), "must reject by default")
	h.edit(func(w *world) { w.StrictPolicy = true })
	h.update(&host.Deployment{Image: secondOS}, nil)
	h.same("origin", []string{h.running().Reference}, "ostree-image-signed:docker://"+secondUntagged)
	h.update(&host.Deployment{Image: installed}, nil)
}

func TestRPMOSTreeOutwaitsTheTransactionOfAKilledClient(t *testing.T) {
	h := newStandInHost(t, "rpm-ostree", newOSTree)
	leftover := h.running()
	leftover.Packages = []string{"usbguard"}
	h.edit(func(w *world) { w.Busy, w.Leftover = 1, &leftover })
	h.update(nil, append(slices.Clone(installedArguments), "quiet"))
	h.runs(host.Deployment{Image: firstOS})

	h.edit(func(w *world) { w.Busy = 1000 })
	ctx, cancel := context.WithTimeout(t.Context(), transactionPoll/4)
	defer cancel()
	if err := h.discard(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("waiting ended with %v", err)
	}
}

func TestRPMOSTreeNeverRollsBackToTheWrongDeployment(t *testing.T) {
	for version, want := range map[string]error{oldOSTree: errNoRollback, newOSTree: nil} {
		h := newStandInHost(t, "rpm-ostree", version)
		h.update(&host.Deployment{Image: secondOS}, nil)
		h.rebootInto(1)
		h.edit(func(w *world) { w.Deployments = append(w.Deployments, worldDeployment{Commit: hashOf("pinned")}) })
		first := h.world().Deployments[0].id()
		if want == nil {
			first = h.running().id()
		}
		if err := h.prefer(t.Context(), h.running().id()); !errors.Is(err, want) {
			t.Fatalf("ostree %s: got %v, want %v", version, err, want)
		}
		h.same("first deployment", []string{h.world().Deployments[0].id()}, first)
	}
}
