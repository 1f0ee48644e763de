package driver

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/store"
)

// margin is for the database, the logs and what scripts write.
const margin = 16 << 20

var kernel = regexp.MustCompile(`^(linux-image-(unsigned-)?\d|kernel(-\w+)?-core$)`)

// Needs adds up the room that a transaction takes.
type Needs struct {
	// Download is what has yet to go in the store.
	Download int64
	// growth and passing are by top directory. While a package is replaced, both its versions are on the disk.
	growth, passing store.Sizes
	// shrinkage and largest are the same for the rollback, in all.
	shrinkage, largest int64
	// kernelChanges says whether a kernel comes, goes or is replaced, and kernelReplaced whether one is replaced.
	kernelChanges, kernelReplaced bool
}

// Add counts one package. The sizes of a side on which it is not installed are nil.
func (n *Needs) Add(name string, before, after store.Sizes) {
	if n.growth == nil {
		n.growth, n.passing = store.Sizes{"/var/lib": margin}, store.Sizes{}
	}
	for dir, size := range after {
		n.growth[dir] += max(size-before[dir], 0)
		n.passing[dir] = max(n.passing[dir], min(size, before[dir]))
	}
	for dir, size := range before {
		n.shrinkage += max(size-after[dir], 0)
		n.largest = max(n.largest, size)
	}
	if !kernel.MatchString(name) {
		return
	}
	n.kernelChanges, n.kernelReplaced = true, n.kernelReplaced || before != nil && after != nil
	if after != nil {
		// Its scripts make an initramfs, and may copy the kernel there. Those that the machine has are the best guess.
		n.growth["/boot"] += largestFile("/boot/init*")
		if after["/boot"] == 0 {
			n.growth["/boot"] += largestFile("/boot/vmlinu*")
		}
	}
}

// fallback is the room that the copies of the old kernel and its initramfs take. Where they are hard links that is none, unless
// the package replaces those files: their blocks then stay taken, also while a rollback writes them again.
func (n *Needs) fallback(boot host.Room) int64 {
	copied := boot.FAT && n.kernelChanges && largestFile("/boot/"+host.FallbackPrefix+"*") == 0
	if copied || !boot.FAT && n.kernelReplaced {
		return largestFile("/boot/init*") + largestFile("/boot/vmlinu*")
	}
	return 0
}

func largestFile(pattern string) (size int64) {
	names, _ := filepath.Glob(pattern)
	for _, name := range names {
		if info, err := os.Stat(name); err == nil && !strings.Contains(name, "rescue") {
			size = max(size, info.Size())
		}
	}
	return size
}

// Ballast is the room that is kept for the rollback.
func (n *Needs) Ballast() int64 { return n.shrinkage + n.largest + margin }

// Check says where there is too little room. A rollback has the ballast's room, and needs none of its own.
func (n *Needs) Check(s store.Store, undo bool) error {
	needs := store.Sizes{string(s): n.Download + max(n.Ballast()-s.Reserved(), 0)}
	if undo {
		needs[string(s)] = -s.Reserved()
	}
	for dir, size := range n.growth {
		needs[dir] += size + n.passing[dir]
	}
	files := &host.Files{Root: "/", Owners: host.RealOwners{}}
	if n.kernelChanges && !undo {
		boot, err := files.Room("/boot/lockstep", false)
		if err != nil {
			return err
		}
		needs["/boot"] += n.fallback(boot)
	}
	type place struct {
		host.Room
		dirs []string
		need int64
	}
	places := map[uint64]*place{}
	for _, dir := range slices.Sorted(maps.Keys(needs)) {
		room, err := files.Room(dir+"/lockstep", false)
		if err != nil {
			return err
		}
		if places[room.Device] == nil {
			places[room.Device] = &place{Room: room}
		}
		p := places[room.Device]
		p.dirs, p.need = append(p.dirs, dir), p.need+needs[dir]
	}
	for _, device := range slices.Sorted(maps.Keys(places)) {
		switch p := places[device]; {
		case p.need > 0 && p.Full:
			return fmt.Errorf("there is too little room for %s: no inode is free", strings.Join(p.dirs, ", "))
		case p.need > 0 && uint64(p.need) > p.Free:
			return fmt.Errorf("there is too little room for %s: the packages need %s, and %s is free",
				strings.Join(p.dirs, ", "), humanize.IBytes(uint64(p.need)), humanize.IBytes(p.Free))
		}
	}
	return nil
}
