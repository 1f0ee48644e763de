package image

import (
	"errors"
	"slices"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

func TestManagersBootANewImageOnlyOnceUnlocked(t *testing.T) {
	onEachStandIn(t, func(h standInHost) {
		ctx, want, arguments := h.t.Context(), host.Deployment{Image: secondOS}, append(slices.Clone(installedArguments), "quiet")
		h.runs(host.Deployment{Image: firstOS})
		h.must(h.pull(ctx, want))
		h.must(h.pull(ctx, want))
		h.nothingStaged()
		downloads := h.world().Downloads
		if len(downloads) != 1 {
			h.t.Fatalf("pulling downloaded %q", downloads)
		}

		h.must(h.stage(ctx, &want, arguments))
		h.same("downloads", h.world().Downloads, downloads...)
		all, err := h.deployments(ctx)
		if err != nil || len(all) != 2 || !all[0].staged || !all[0].Equal(want) || h.world().exists("run/reboot-required") {
			h.t.Fatalf("after staging: %+v, %v", all, err)
		}
		h.reboot()
		h.runs(host.Deployment{Image: firstOS})
		h.same("arguments", h.running().Arguments, installedArguments...)

		h.must(h.stage(ctx, &want, arguments))
		h.must(h.unlock(ctx))
		h.must(h.unlock(ctx))
		h.reboot()
		h.runs(want)
		h.same("arguments", h.running().Arguments, arguments...)
	})
}

func TestManagersKeepKernelArgumentsInOrder(t *testing.T) {
	onEachStandIn(t, func(h standInHost) {
		for _, added := range [][]string{
			{"hugepages=32", "quiet"},
			{"hugepages=4", "quiet"},
			{"hugepagesz=1G", "hugepages=4", "hugepagesz=2M", "hugepages=1024"},
			{"hugepagesz=1G", "hugepages=4", "hugepagesz=2M", "hugepages=4"},
			{"hugepagesz=1G", "hugepages=4", "hugepagesz=2M"},
			{"console=tty0", `dyndbg="file a.c +p"`, "--reboot"},
			{},
			{},
		} {
			before := h.running().id()
			h.update(nil, slices.Concat(installedArguments, added))
			h.runs(host.Deployment{Image: firstOS})
			if h.running().id() == before {
				h.t.Fatalf("%q made no deployment", added)
			}
		}
	})
}

func TestManagersDiscard(t *testing.T) {
	onEachStandIn(t, func(h standInHost) {
		h.must(h.stage(h.t.Context(), &host.Deployment{Image: secondOS}, nil))
		for range 2 {
			h.must(h.discard(h.t.Context()))
			h.nothingStaged()
		}
		h.runs(host.Deployment{Image: firstOS})
	})
}

func TestManagersGoBackWithNoNetwork(t *testing.T) {
	onEachStandIn(t, func(h standInHost) {
		ctx, old := h.t.Context(), h.running().id()
		h.update(&host.Deployment{Image: secondOS}, nil)
		h.same("arguments", h.running().Arguments, installedArguments...)
		h.edit(func(w *world) { w.Offline = true })
		for _, id := range []string{old, old, h.running().id(), old} {
			h.must(h.prefer(ctx, id))
			h.must(h.discard(ctx))
			h.same("first deployment", []string{h.world().Deployments[0].id()}, id)
		}
		h.reboot()
		h.runs(host.Deployment{Image: firstOS})
		if err := h.prefer(ctx, "gone.0"); !errors.Is(err, errNoRollback) {
			h.t.Fatalf("preferring what is not there: %v", err)
		}
	})
}

func TestManagersBuildOnTheBootedDeploymentAfterAFallback(t *testing.T) {
	onEachStandIn(t, func(h standInHost) {
		h.update(&host.Deployment{Image: secondOS}, append(slices.Clone(installedArguments), "init=/none"))
		h.rebootInto(1)
		h.update(nil, append(slices.Clone(installedArguments), "quiet"))
		h.runs(host.Deployment{Image: firstOS})
	})
}

func TestManagersKeepVerifyingSignatures(t *testing.T) {
	onEachStandIn(t, func(h standInHost) {
		h.edit(func(w *world) {
			w.StrictPolicy, w.Deployments[0].Reference = true, "ostree-image-signed:docker://"+osTag
		})
		h.update(&host.Deployment{Image: secondOS}, append(slices.Clone(installedArguments), "quiet"))
		h.same("origin", []string{h.running().Reference}, "ostree-image-signed:docker://"+secondUntagged)
	})
}

func TestManagersRefuseImagesThatCannotBeHad(t *testing.T) {
	onEachStandIn(t, func(h standInHost) {
		for image, reason := range map[string]string{
			osName + "@sha256:" + hashOf("absent"): "manifest unknown",
			osTag:                                  "write REGISTRY/NAME@sha256:DIGEST",
			"--apply/x@sha256:" + hashOf("flag"):   "write REGISTRY/NAME@sha256:DIGEST",
		} {
			h.refused(h.pull(h.t.Context(), host.Deployment{Image: image}), reason)
			h.refused(h.stage(h.t.Context(), &host.Deployment{Image: image}, nil), reason)
			h.nothingStaged()
		}
	})
}

func TestContainerReferences(t *testing.T) {
	for reference, want := range map[string][2]string{
		"ostree-unverified-registry:r.example/os:1":             {"ostree-unverified-image:docker://r.example/os:1", "r.example/os@sha256:d"},
		"ostree-unverified-image:docker://r.example:5000/os":    {"ostree-unverified-image:docker://r.example:5000/os", "r.example:5000/os@sha256:d"},
		"ostree-image-signed:registry:r.example/os@sha256:list": {"ostree-image-signed:registry:r.example/os@sha256:list", "r.example/os@sha256:list"},
		"ostree-remote-registry:fedora:r.example/os:1":          {"ostree-remote-image:fedora:docker://r.example/os:1", "r.example/os@sha256:d"},
		"ostree-remote-image:fedora:docker://r.example/os":      {"ostree-remote-image:fedora:docker://r.example/os", "r.example/os@sha256:d"},
		"ostree-unverified-image:oci-archive:/var/os.tar":       {"ostree-unverified-image:oci-archive:/var/os.tar", "/var/os.tar@sha256:d"},
	} {
		r := parseContainerReference(reference)
		if got := [2]string{r.String(), r.pinned("sha256:d")}; got != want {
			t.Errorf("%s: got %q, want %q", reference, got, want)
		}
	}
}
