package image

import (
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/grub"
	"github.com/lockstep-fleet/lockstep/internal/long"
)

// grubHost is a stand-in host whose GRUB chooses what boots. Its images differ in nothing that shows in a boot entry.
type grubHost struct {
	standInHost
	loader *Loader
	images []host.System
}

// newGRUBHost returns a host that has taken two images, and so runs images[1].
func newGRUBHost(t *testing.T, program, ostreeVersion string) grubHost {
	h := grubHost{standInHost: newStandInHost(t, program, ostreeVersion)}
	h.loader = h.daemon()
	h.edit(func(w *world) {
		h.must(w.write("boot/grub2/grub.cfg", "blscfg\nsource $prefix/custom.cfg\n"))
		for i := range 3 {
			digest := hashOf("release", strconv.Itoa(i))
			name := osName + "@sha256:" + digest
			w.Registry[name] = worldImage{Digest: "sha256:" + digest, Packages: []string{"kernel-core"}}
			if program == "ostree" {
				name, w.Cached = "fleet@sha256:"+digest, append(w.Cached, digest)
			}
			h.images = append(h.images, host.System{OS: &host.Deployment{Image: name}})
		}
	})
	if err := grub.Find(h.root).CanFallBack(); err != nil {
		long.Lacks(t, "the folder for temporary files cannot stand in for /boot: "+err.Error())
	}
	for _, image := range h.images[:2] {
		h.must(h.loader.Try(t.Context(), image))
		h.restartsInto(image)
		h.must(h.loader.Keep(t.Context(), image))
	}
	return h
}

func onEachGRUBHost(t *testing.T, test func(grubHost)) {
	for _, program := range []string{"ostree", "rpm-ostree", "bootc"} {
		for _, version := range []string{oldOSTree, newOSTree} {
			t.Run(program+" on "+version, func(t *testing.T) { test(newGRUBHost(t, program, version)) })
		}
	}
}

// grubChoice runs custom.cfg, which is a shell script but for `set` and the commands for the environment block.
func (h grubHost) grubChoice() int {
	h.t.Helper()
	script := `prefix=$1 default=0
load_env() { . "$2"; }
save_env() { eval "echo $3=\$$3" >"$2"; }
alias set=export
if [ -f "$prefix/custom.cfg" ]; then . "$prefix/custom.cfg"; fi
echo $default`
	w := h.world()
	out, err := exec.Command("/bin/sh", "-ec", script, "grub", w.path("boot/grub2")).Output()
	h.must(err)
	choice, err := strconv.Atoi(strings.TrimSpace(string(out)))
	h.must(err)
	if choice >= len(w.Entries) {
		return 0
	}
	return choice
}

// resetsInto checks what boots after a panic or a power cut, which finishes no staged deployment.
func (h grubHost) resetsInto(want host.System) {
	h.t.Helper()
	choice := h.grubChoice()
	h.edit(func(w *world) {
		w.CutAfter = 0
		h.must(w.write(worldLockFile, ""))
		h.must(w.reboot(choice))
	})
	h.runs(*want.OS)
}

// restartsInto checks what boots after a clean shutdown.
func (h grubHost) restartsInto(want host.System) {
	h.t.Helper()
	h.edit(func(w *world) { h.must(w.finalize()) })
	h.resetsInto(want)
}

// addOlder gives the host a last deployment, of a kind that ostree keeps across updates.
func (h grubHost) addOlder(pinned bool, stateroot string) (id string) {
	d := h.running()
	d.Commit, d.Booted, d.Pinned, d.Stateroot = hashOf("older", stateroot), false, pinned, stateroot
	d.Base, d.Refspec, d.Reference = d.Commit, "fleet:"+d.Commit, ""
	h.edit(func(w *world) {
		h.must(w.checkOut(&d))
		w.Deployments = append(w.Deployments, d)
	})
	return d.id()
}

func TestTheThirdLikeImageFallsBack(t *testing.T) {
	long.Test(t)
	onEachGRUBHost(t, func(h grubHost) {
		ctx, good, bad := h.t.Context(), h.images[1], h.images[2]
		for range 2 {
			h.must(h.loader.Try(ctx, bad))
		}
		h.restartsInto(bad)
		h.resetsInto(good)
		h.resetsInto(good)
		if fell, err := h.loader.FellBack(ctx); err != nil || !fell {
			h.t.Fatalf("fell back: %t, %v", fell, err)
		}
		h.must(h.loader.Revert(ctx, good))
		h.restartsInto(good)
	})
}

func TestAnImageWithATransientEtcIsNotBooted(t *testing.T) {
	for text, refused := range map[string]bool{
		"[composefs]\nenabled = yes\n[etc]\ntransient = true\n": true,
		"[etc]\ntransient=false\n[root]\ntransient=true\n":      false,
	} {
		h := newGRUBHost(t, "bootc", newOSTree)
		want := h.images[2]
		h.edit(func(w *world) {
			image := w.Registry[want.OS.Image]
			image.Root = text
			w.Registry[want.OS.Image] = image
		})
		if err := h.loader.Try(t.Context(), want); refused {
			h.refused(err, "makes /etc transient")
			want = h.images[1]
		}
		h.restartsInto(want)
	}
}

func TestATrialThatIsMadeAgainFallsBack(t *testing.T) {
	long.Test(t)
	onEachGRUBHost(t, func(h grubHost) {
		for range 2 {
			h.must(h.loader.Try(h.t.Context(), h.images[2]))
			h.restartsInto(h.images[2])
			h.resetsInto(h.images[1])
		}
	})
}

func TestARollbackFromALikeImageBootsTheOldOne(t *testing.T) {
	onEachGRUBHost(t, func(h grubHost) {
		ctx, good, bad := h.t.Context(), h.images[1], h.images[2]
		h.must(h.loader.Try(ctx, bad))
		h.restartsInto(bad)
		h.must(h.loader.Revert(ctx, good))
		h.restartsInto(good)
		h.must(h.loader.Revert(ctx, good))
		h.restartsInto(good)
	})
}

func TestATrialSparesTheDeploymentsThatOSTreeKeeps(t *testing.T) {
	onEachGRUBHost(t, func(h grubHost) {
		want := []string{h.running().id(), h.addOlder(true, ""), h.addOlder(false, "other")}
		h.must(h.loader.Try(h.t.Context(), h.images[2]))
		h.restartsInto(h.images[2])
		h.resetsInto(h.images[1])
		var left []string
		for _, d := range h.world().Deployments[1:] {
			left = append(left, d.id())
		}
		h.same("deployments", left, want...)
	})
}

// The host has a pinned deployment, so that there is always an older one for GRUB to choose by mistake.
func TestAPowerCutBootsNeitherAFailedNorAnOlderImage(t *testing.T) {
	long.Test(t)
	fallBack := func(h grubHost) {
		h.must(h.loader.Try(h.t.Context(), h.images[2]))
		h.restartsInto(h.images[2])
		h.resetsInto(h.images[1])
	}
	for name, c := range map[string]struct {
		before func(grubHost)
		step   func(grubHost) error
	}{
		"try":    {func(grubHost) {}, func(h grubHost) error { return h.loader.Try(h.t.Context(), h.images[2]) }},
		"revert": {fallBack, func(h grubHost) error { return h.loader.Revert(h.t.Context(), h.images[1]) }},
	} {
		for _, program := range []string{"ostree", "rpm-ostree", "bootc"} {
			for commands, cut := 1, true; cut; commands++ {
				cut = false
				t.Run(fmt.Sprintf("%s with %s after %d commands", name, program, commands), func(t *testing.T) {
					h := newGRUBHost(t, program, newOSTree)
					h.addOlder(true, "")
					c.before(h)
					h.edit(func(w *world) { w.CutAfter = commands })
					if err := c.step(h); err != nil {
						h.refused(err, powerCut)
						cut = true
					}
					h.resetsInto(h.images[1])
					h.resetsInto(h.images[1])
				})
			}
		}
	}
}

// The released daemon left the older deployment in place when it prepared a trial.
func TestATrialThatTheReleasedDaemonPreparedFallsBack(t *testing.T) {
	onEachGRUBHost(t, func(h grubHost) {
		ctx, good, bad := h.t.Context(), h.images[1], h.images[2]
		h.must(h.loader.Stage(ctx, bad))
		h.must(grub.Find(h.root).TryNextFirst())
		h.must(h.unlock(ctx))
		h.must(h.loader.Try(ctx, bad))
		h.restartsInto(bad)
		h.same("arguments", h.running().Arguments, slices.Concat(installedArguments, []string{"lockstep.trial", "panic=10"})...)
		h.resetsInto(good)
	})
}
