package image

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

var withQuiet = &host.Arguments{From: installedArguments, To: append(slices.Clone(installedArguments), "quiet")}

// newHostWithBoth has bootc and rpm-ostree, as stock bootc images do.
func newHostWithBoth(t *testing.T) standInHost {
	h := newStandInHost(t, "rpm-ostree", newOSTree)
	h.install("bootc")
	return h
}

// setOrigin changes the host's only deployment.
func (h standInHost) setOrigin(change func(*worldDeployment)) {
	h.edit(func(w *world) {
		d := w.Deployments[0]
		change(&d)
		w.Deployments = nil
		h.must(w.checkOut(&d))
		w.Deployments = []worldDeployment{d}
	})
}

// try takes the host into a system, with a new daemon for each step.
func (h standInHost) try(s host.System) {
	h.t.Helper()
	h.must(pullPlain(h.t.Context(), h.daemon(), s))
	h.must(h.daemon().Stage(h.t.Context(), s))
	h.must(h.daemon().Try(h.t.Context(), s))
	h.reboot()
	h.runs(*s.OS)
}

func TestAHostWithBothGetsItsImagesOwnArguments(t *testing.T) {
	h := newHostWithBoth(t)
	h.try(host.System{OS: &host.Deployment{Image: tunedOS}})
	h.same("arguments", h.running().Arguments, append(slices.Clone(installedArguments), "nosmt")...)
	h.same("the tool", []string{h.daemon().Name}, "bootc")
}

func TestWhatBootcCannotDoIsLeftToRPMOSTree(t *testing.T) {
	for reason, c := range map[string]struct {
		setUp func(standInHost)
		want  host.Deployment
	}{
		"extensions or a kernelType": {func(standInHost) {}, host.Deployment{Extensions: []string{"sysstat"}}},
		"layered packages": {setUp: func(h standInHost) {
			h.setOrigin(func(d *worldDeployment) { d.Packages = []string{"tmux"} })
		}},
		"did not boot from a container image": {setUp: func(h standInHost) {
			h.setOrigin(func(d *worldDeployment) { d.Reference, d.Refspec = "", ":"+d.Commit })
		}},
		"an ostree remote's keys": {setUp: func(h standInHost) {
			h.setOrigin(func(d *worldDeployment) { d.Reference = "ostree-remote-image:fedora:docker://" + osTag })
		}},
		"a policy.json of its own": {setUp: standInHost.bindPolicy},
	} {
		t.Run(reason, func(t *testing.T) {
			h := newHostWithBoth(t)
			c.setUp(h)
			c.want.Image = tunedOS
			err := pullPlain(t.Context(), h.daemon(), host.System{OS: &c.want})
			h.refused(err, "kargs.d")
			h.refused(err, reason)
			h.nothingStaged()

			c.want.Image = secondOS
			h.try(host.System{OS: &c.want})
		})
	}
}

func TestAnImageWithTheSameOwnArgumentsIsNotBlocked(t *testing.T) {
	h := newHostWithBoth(t)
	tuned, later := host.System{OS: &host.Deployment{Image: tunedOS}}, osName+"@sha256:"+hashOf("later")
	h.try(tuned)
	h.must(h.daemon().Keep(t.Context(), tuned))
	h.edit(func(w *world) {
		image := w.Registry[tunedOS]
		image.Digest = "sha256:" + hashOf("later")
		w.Registry[later] = image
	})
	h.refused(pullPlain(t.Context(), h.daemon(), host.System{OS: &host.Deployment{Image: secondOS, Extensions: []string{"sysstat"}}}), "kargs.d")
	h.try(host.System{OS: &host.Deployment{Image: later, Extensions: []string{"sysstat"}}})
}

func TestBootcIsBlockedFromMixingAnImagesArgumentsWithOthers(t *testing.T) {
	h := newHostWithBoth(t)
	mixed := host.System{OS: &host.Deployment{Image: tunedOS}, Arguments: withQuiet}
	h.refused(pullPlain(t.Context(), h.daemon(), mixed), "roll out the image first")
	h.edit(func(w *world) { w.Offline = true })
	h.refused(pullPlain(t.Context(), h.daemon(), mixed), "roll out the image first")
}

// Without its extension the host is one for bootc, which could not go back to the layered deployment.
func TestAChangeStaysWithItsTool(t *testing.T) {
	for _, released := range []bool{false, true} {
		h, ctx := newHostWithBoth(t), t.Context()
		layered := host.System{OS: &host.Deployment{Image: firstOS, Extensions: []string{"sysstat"}}}
		bare := host.System{OS: &host.Deployment{Image: secondOS}}
		h.try(layered)
		h.must(h.daemon().Keep(ctx, layered))
		h.try(bare)
		if released { // The released daemon did not note its tool.
			file := h.daemon().notesFile()
			text, err := os.ReadFile(file)
			h.must(err)
			h.must(os.WriteFile(file, []byte(strings.Replace(string(text), `"manager": "rpm-ostree",`, "", 1)), 0o600))
		}
		h.edit(func(w *world) { w.Offline = true })
		h.must(h.daemon().Revert(ctx, layered))
		h.reboot()
		h.runs(*layered.OS)
		h.must(h.daemon().Revert(ctx, layered))

		h.edit(func(w *world) { w.Offline = false })
		h.try(bare)
		h.must(h.daemon().Keep(ctx, bare))
		h.try(host.System{OS: &host.Deployment{Image: tunedOS}})
		h.same("arguments", h.running().Arguments, append(slices.Clone(installedArguments), "nosmt")...)
	}
}

func TestAChangeGoesBackWithoutAToolThatTheNewImageLacks(t *testing.T) {
	h := newHostWithBoth(t)
	old := host.System{OS: &host.Deployment{Image: firstOS}}
	h.try(host.System{OS: &host.Deployment{Image: secondOS}})
	h.must(os.Remove(filepath.Join(h.bin, "bootc")))
	h.must(h.daemon().Revert(t.Context(), old))
	h.reboot()
	h.runs(*old.OS)
}

func TestATrialOfAnImageWithItsOwnArgumentsKeepsThem(t *testing.T) {
	h := newGRUBHost(t, "bootc", newOSTree)
	tuned := host.System{OS: &host.Deployment{Image: tunedOS}}
	h.must(h.loader.Try(t.Context(), tuned))
	h.restartsInto(tuned)
	h.same("arguments", h.running().Arguments, slices.Concat(installedArguments, []string{"lockstep.trial", "panic=10", "nosmt"})...)
}

func TestRPMOSTreeIsBlockedFromAnImageThatBindsMore(t *testing.T) {
	h := newHostWithBoth(t)
	binding := func(label, bound string) string {
		name := osName + "@sha256:" + hashOf(label)
		h.edit(func(w *world) {
			image := w.Registry[firstOS]
			image.Digest, image.Bound = "sha256:"+hashOf(label), bound
			w.Registry[name] = image
		})
		return name
	}
	layered := func(image string) host.System {
		return host.System{OS: &host.Deployment{Image: image, Extensions: []string{"sysstat"}}}
	}
	first := host.System{OS: &host.Deployment{Image: binding("one", "registry.example/agent:1")}}
	h.refused(pullPlain(t.Context(), h.daemon(), layered(first.OS.Image)), "bound-images.d (registry.example/agent:1)")
	h.try(first)
	h.must(h.daemon().Keep(t.Context(), first))
	h.refused(pullPlain(t.Context(), h.daemon(), layered(binding("two", "registry.example/agent:2"))), "agent:2")
	h.try(layered(binding("three", "registry.example/agent:1")))
}
