package image

import (
	"slices"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// loaderChange is a new image and a new kernel argument, made through the Loader on a stand-in host.
type loaderChange struct {
	standInHost
	loader    *Loader
	old, next host.System
}

func newLoaderChange(h standInHost) loaderChange {
	arguments := append(slices.Clone(installedArguments), "hugepages=4")
	c := loaderChange{
		standInHost: h, loader: h.daemon(),
		old:  host.System{OS: &host.Deployment{Image: firstOS}, Arguments: &host.Arguments{From: arguments, To: installedArguments}},
		next: host.System{OS: &host.Deployment{Image: secondOS}, Arguments: &host.Arguments{From: installedArguments, To: arguments}},
	}
	if c.loader.Name == "rpm-ostree" {
		c.next.OS.Extensions, c.next.OS.ExtensionsImage = []string{"sandboxed-containers"}, someExtensions
	}
	h.must(pullPlain(h.t.Context(), c.loader, c.next))
	h.must(c.loader.Stage(h.t.Context(), c.next))
	return c
}

func (c loaderChange) boots(want host.System) {
	c.t.Helper()
	c.reboot()
	if got, err := c.loader.Booted(c.t.Context()); err != nil || !got.Equal(*want.OS) {
		c.t.Fatalf("booted %+v (%v), want %+v", got, err, *want.OS)
	}
	c.same("arguments", c.running().Arguments, want.Arguments.To...)
}

func TestLoaderTriesAndGoesBackWithEachManager(t *testing.T) {
	onEachStandIn(t, func(h standInHost) {
		c, ctx := newLoaderChange(h), h.t.Context()
		c.boots(c.old)
		c.must(c.loader.Try(ctx, c.next))
		c.must(c.loader.Try(ctx, c.next))
		c.boots(c.next)

		c.edit(func(w *world) { w.Offline = true })
		c.must(c.loader.Revert(ctx, c.old))
		c.must(c.loader.Revert(ctx, c.old))
		c.boots(c.old)
		c.must(c.loader.Revert(ctx, c.old))
		c.boots(c.old)
	})
}

func TestLoaderKeepsWithEachManager(t *testing.T) {
	onEachStandIn(t, func(h standInHost) {
		c, ctx := newLoaderChange(h), h.t.Context()
		c.must(c.loader.Try(ctx, c.next))
		c.boots(c.next)
		c.must(c.loader.Keep(ctx, c.next))
		c.boots(c.next)
	})
}

func TestLoaderStaysBackAfterAFallbackWithEachManager(t *testing.T) {
	onEachStandIn(t, func(h standInHost) {
		c, ctx := newLoaderChange(h), h.t.Context()
		c.must(c.loader.Try(ctx, c.next))
		c.rebootInto(1)
		if fell, err := c.loader.FellBack(ctx); err != nil || !fell {
			c.t.Fatalf("fell back: %t, %v", fell, err)
		}
		c.must(c.loader.Revert(ctx, c.old))
		c.boots(c.old)
	})
}

func TestATagBesideTheDigestMakesNoOtherOS(t *testing.T) {
	onEachStandIn(t, func(h standInHost) {
		h.update(&host.Deployment{Image: secondOS}, nil)
		booted, err := h.daemon().Booted(h.t.Context())
		h.must(err)
		for image, same := range map[string]bool{
			secondOS: true, secondUntagged: true, osName + ":v3@sha256:" + hashOf("list"): true,
			osName + ":v2@sha256:" + hashOf("first"): false, "registry.example:5001/fleet/os@sha256:" + hashOf("list"): false,
		} {
			if booted.Equal(host.Deployment{Image: image}) != same {
				h.t.Errorf("%s is the booted OS: %t", image, !same)
			}
		}
	})
}
