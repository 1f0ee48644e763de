package image

import (
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

func TestBootcRefusesInPull(t *testing.T) {
	for reason, c := range map[string]struct {
		want  host.Deployment
		setUp func(*worldDeployment)
	}{
		"cannot add extensions (usbguard)": {want: host.Deployment{Image: firstOS, Extensions: []string{"usbguard"}}},
		"the realtime kernel":              {want: host.Deployment{Image: firstOS, KernelType: "realtime"}},
		"only container images":            {want: host.Deployment{Image: "fedora@sha256:" + hashOf("commit")}},
		"rpm-ostree has changed":           {host.Deployment{Image: secondOS}, func(d *worldDeployment) { d.Packages = []string{"tmux"} }},
		"an ostree remote's keys": {host.Deployment{Image: secondOS}, func(d *worldDeployment) {
			d.Reference = "ostree-remote-image:fedora:docker://" + osTag
		}},
	} {
		t.Run(reason, func(t *testing.T) {
			h := newStandInHost(t, "bootc", newOSTree)
			if c.setUp != nil {
				h.edit(func(w *world) { c.setUp(&w.Deployments[0]) })
			}
			h.refused(h.pull(t.Context(), c.want), reason)
			h.same("downloads", h.world().Downloads)
		})
	}
}

func TestBootcPullDropsOnlyWhatItLeftStaged(t *testing.T) {
	h := newStandInHost(t, "bootc", newOSTree)
	h.must(h.stage(t.Context(), &host.Deployment{Image: tunedOS}, nil))
	h.must(h.pull(t.Context(), host.Deployment{Image: secondOS}))
	h.nothingStaged()

	h.must(h.stage(t.Context(), &host.Deployment{Image: tunedOS}, nil))
	h.must(h.unlock(t.Context()))
	h.refused(h.pull(t.Context(), host.Deployment{Image: secondOS}), "something else has staged")
	h.reboot()
	h.runs(host.Deployment{Image: tunedOS})
}

func TestBootcNeverLosesAnImagesOwnArguments(t *testing.T) {
	h := newStandInHost(t, "bootc", newOSTree)
	want := host.Deployment{Image: tunedOS}
	h.refused(h.stage(t.Context(), &want, append(slices.Clone(installedArguments), "quiet")), "roll out the image first")
	h.nothingStaged()
	h.update(&want, nil)
	h.same("arguments", h.running().Arguments, append(slices.Clone(installedArguments), "nosmt")...)
}

func TestBootcOnAHostThatFollowsARefspec(t *testing.T) {
	h := newStandInHost(t, "bootc", newOSTree)
	h.edit(func(w *world) {
		d := w.Deployments[0]
		d.Reference, d.Refspec, w.Deployments = "", "fleet:os/stable", nil
		h.must(w.checkOut(&d))
		w.Deployments = []worldDeployment{d}
	})
	old := h.running()
	h.refused(h.pull(t.Context(), host.Deployment{Image: secondOS}), "did not boot from a container image")
	h.update(nil, append(slices.Clone(installedArguments), "quiet"))
	h.runs(host.Deployment{Image: "fleet@sha256:" + old.Commit})
	if err := h.prefer(t.Context(), old.id()); !errors.Is(err, errNoRollback) {
		t.Fatalf("going back: %v", err)
	}
}

func TestBootcLeavesNoRequestForAReboot(t *testing.T) {
	for _, request := range []string{"", "*** System restart required ***\n"} {
		h := newStandInHost(t, "bootc", newOSTree)
		old := h.running().id()
		h.update(&host.Deployment{Image: secondOS}, nil)
		if request != "" {
			h.must(h.world().write("run/reboot-required", request))
		}
		check := func(after string) {
			text, err := os.ReadFile(h.world().path("run/reboot-required"))
			if string(text) != request || (err == nil) != (request != "") {
				t.Fatalf("after %s the request is %q (%v), want %q", after, text, err, request)
			}
		}
		h.must(h.pull(t.Context(), host.Deployment{Image: tunedOS}))
		check("a pull")
		h.must(h.prefer(t.Context(), old))
		check("a rollback")
		if request == "" {
			h.edit(func(w *world) { h.must(w.bootcAsksForReboot(h.running().Base)) })
			h.must(h.discard(t.Context()))
			check("a daemon that was killed")
		}
	}
}
