package image

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host/grub"
)

// giveKernels has the entries, in the order of the menu, load sparse files whose sizes are multiples of the free room in /boot.
func (h grubHost) giveKernels(names []string, sizes map[string]int64) {
	var volume unix.Statfs_t
	h.must(unix.Statfs(h.root, &volume))
	for name, times := range sizes {
		file := filepath.Join(h.root, "boot", name)
		h.must(os.WriteFile(file, nil, 0o644))
		h.must(os.Truncate(file, times*int64(volume.Bfree)*int64(volume.Bsize))) //nolint:unconvert // It has 32 bits on some machines.
	}
	files, err := filepath.Glob(filepath.Join(h.root, "boot/loader/entries/*.conf"))
	h.must(err)
	entries, err := grub.Entries(h.root)
	h.must(err)
	for _, file := range files {
		text, err := os.ReadFile(file)
		h.must(err)
		for i, e := range entries {
			if strings.Contains(string(text), e.Field("options")+"\n") {
				h.must(os.WriteFile(file, []byte(strings.Replace(string(text), e.Field("linux"), "/"+names[i], 1)), 0o644))
			}
		}
	}
}

func TestANewOSNeedsRoomForItsKernel(t *testing.T) {
	h := newGRUBHost(t, "ostree", newOSTree)
	sizes := map[string]int64{"booted": 2, "older": 2}
	h.giveKernels([]string{"booted", "booted"}, sizes)
	if err := pullPlain(t.Context(), h.loader, h.images[2]); err == nil || !strings.Contains(err.Error(), "too little room in /boot") {
		t.Fatalf("with one kernel that fills /boot, Pull says %v", err)
	}

	t.Log("the rollback deployment's own kernel makes way, also where there is no trial")
	h.must(os.Remove(filepath.Join(h.root, "boot/grub2/grub.cfg")))
	h.must(h.loader.Stage(t.Context(), h.images[2]))
	h.giveKernels([]string{"booted", "older"}, sizes)
	h.must(h.loader.checkRoom())
	h.must(h.loader.makeRoom(t.Context()))
	if all := h.world().Deployments; len(all) != 2 || !all[0].Staged || !all[1].Booted {
		t.Errorf("the deployments are %+v", all)
	}
}
