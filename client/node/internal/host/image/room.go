package image

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host/grub"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
)

// ostree copies a deployment's kernel to /boot only at shutdown, when nobody hears of a failure, and before it removes an old one.

// bootRoom is in bytes.
type bootRoom struct {
	// need is for a new kernel and its initramfs, which are taken to be a tenth larger than the booted ones.
	need uint64
	free uint64
	// reclaimable is taken by files that only those deployments use which the update removes.
	reclaimable uint64
}

func (l *Loader) bootRoom() (room bootRoom, err error) {
	entries, booted, err := bootEntries(l.root)
	if err != nil {
		return room, err
	}
	var volume unix.Statfs_t
	if err := unix.Statfs(filepath.Join(l.root, "boot"), &volume); err != nil {
		return room, fmt.Errorf("measuring /boot: %w", err)
	}
	room.free = volume.Bfree * uint64(volume.Bsize)
	going, staying := map[string]uint64{}, map[string]uint64{}
	for _, e := range entries {
		if e.outlastsUpdate(entries[booted]) {
			maps.Copy(staying, l.bootFiles(e.file))
		} else {
			maps.Copy(going, l.bootFiles(e.file))
		}
	}
	for name, size := range going {
		if _, shared := staying[name]; !shared {
			room.reclaimable += size
		}
	}
	for _, size := range l.bootFiles(entries[booted].file) {
		room.need += size + size/10
	}
	return room, nil
}

// bootFiles returns the sizes of the files that an entry loads. It may name them with or without /boot.
func (l *Loader) bootFiles(e grub.Entry) map[string]uint64 {
	sizes := map[string]uint64{}
	for name := range strings.FieldsSeq(e.Field("linux") + " " + e.Field("initrd")) {
		name = strings.TrimPrefix(name, "/boot/")
		if info, err := os.Stat(filepath.Join(l.root, "boot", name)); err == nil {
			sizes[strings.TrimPrefix(name, "/")] = uint64(info.Size())
		}
	}
	return sizes
}

// checkRoom says why a new OS's kernel would not fit in /boot.
func (l *Loader) checkRoom() error {
	room, err := l.bootRoom()
	if err != nil || room.need <= room.free+room.reclaimable {
		return err
	}
	return fmt.Errorf("there is too little room in /boot: a new kernel and initramfs need about %s, and %s can be had; "+
		"delete files there, or remove a pinned deployment", humanize.IBytes(room.need), humanize.IBytes(room.free+room.reclaimable))
}

// makeRoom removes the deployments that the staged one will replace, if checkRoom has counted on their room.
func (l *Loader) makeRoom(ctx context.Context) error {
	room, err := l.bootRoom()
	if err != nil || room.need <= room.free {
		return err
	}
	entries, booted, err := bootEntries(l.root)
	for i, e := range slices.Backward(entries) {
		if err == nil && !e.outlastsUpdate(entries[booted]) {
			_, err = tool.Run(ctx, "ostree", "admin", "undeploy", strconv.Itoa(1+i)) // The staged deployment is the first.
		}
	}
	return err
}
