package butane

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"

	"github.com/coreos/ignition/v2/config/util"
	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

type partition struct {
	label    string
	sizeMiB  int
	typeGUID string
}

// These repeat the partitions of the CoreOS disk image, whose contents are copied into them at first boot.
var (
	biosPartition     = partition{"bios", 1, "21686148-6449-6E6F-744E-656564454649"}
	prepPartition     = partition{"prep", 4, "9E1A2D38-C612-4316-AA26-8B49521E5A8B"}
	reservedPartition = partition{"reserved", 1, "8DA63339-0007-60C0-C436-083AC8230908"}
	espPartition      = partition{"esp", 127, "C12A7328-F81F-11D2-BA4B-00A0C93EC93B"}
	bootPartition     = partition{label: "boot", sizeMiB: 384}
	rootPartition     = partition{label: "root"}
)

// layout is the boot disk of one architecture.
type layout struct {
	// firmware is the partitions before boot and root. It is nil on s390x, which has no mirrors.
	firmware []partition
	// Where partitions have no labels, the user names the disk, such as example, and root has a number on it.
	disk       *regexp.Regexp
	example    string
	rootNumber string
}

func (l layout) s390x() bool { return l.firmware == nil }

var layouts = map[string]layout{
	"x86_64":     {firmware: []partition{biosPartition, espPartition}},
	"aarch64":    {firmware: []partition{reservedPartition, espPartition}},
	"ppc64le":    {firmware: []partition{prepPartition, reservedPartition}},
	"s390x-eckd": {disk: regexp.MustCompile(`/dev/dasd[a-z]$`), example: "/dev/dasda", rootNumber: "2"},
	"s390x-zfcp": {disk: regexp.MustCompile(`/dev/sd[a-z]$`), example: "/dev/sda", rootNumber: "4"},
	"s390x-virt": {},
}

const byLabel = "/dev/disk/by-partlabel/"

func (t *translator) bootDevice(from bootDevice, at manifest.Value) {
	l := t.layout(from, at)
	var filesystems list[types.Filesystem]
	root, rootAt := byLabel+"root", at.Get("mirror").Whole()
	mirrored := len(from.Mirror.Devices) > 0
	if mirrored {
		filesystems = t.mirror(from.Mirror.Devices, l, at.Get("mirror"))
		root = "/dev/md/md-root"
	}
	if l.disk != nil {
		root = from.Luks.Device + l.rootNumber
	}
	if from.clevis() || from.Luks.Cex.IsPresent() {
		t.encryptRoot(from, root, at.Get("luks"))
		root, rootAt = "/dev/mapper/root", at.Get("luks").Whole()
	} else if !mirrored {
		return
	}
	filesystems.add(wiped(root, "xfs", "root"), rootAt)
	t.filesystems.underlay(filesystems, nil)
}

func (b bootDevice) clevis() bool { return len(b.Luks.Tang) > 0 || util.IsTrue(b.Luks.Tpm2) }

// layout checks what depends on the architecture. After a mistake it returns one that lets the other checks run.
func (t *translator) layout(from bootDevice, v manifest.Value) layout {
	const usual = "x86_64"
	at, devices := v.Get("layout"), len(from.Mirror.Devices)
	if devices == 1 {
		v.Get("mirror", "devices").Errorf("a mirror needs at least two devices; add one, or remove the mirror")
	}
	if from.Luks.Cex.IsPresent() && from.clevis() {
		v.Get("luks", "cex").Errorf("cex cannot be combined with tang or tpm2; keep one way to unlock the disk")
	}
	l, known := layouts[cmp.Or(from.Layout, usual)]
	switch {
	case !known:
		at.Errorf("%s is not a layout; %s", manifest.Quote(from.Layout), manifest.Suggest(from.Layout, slices.Collect(maps.Keys(layouts))))
	case l.s390x() && t.spec.level < fcos16:
		at.Errorf("%s has no s390x layouts; declare version %s", t.spec, t.spec.first(fcos16))
	case l.s390x() && devices > 0:
		v.Get("mirror").Errorf("the boot disk cannot be mirrored on s390x; remove the mirror")
	case l.disk != nil && !l.disk.MatchString(from.Luks.Device):
		v.Get("luks", "device").Errorf("the layout %s needs the whole boot disk here; write one such as %s", from.Layout, l.example)
	case !l.s390x() && from.Luks.Cex.IsPresent():
		v.Get("luks", "cex").Errorf("cex exists only on s390x; write an s390x layout, or use tang or tpm2")
	case from.Layout == "" && devices > 0 && t.spec.level >= fcos17:
		at.Errorf("a mirror needs the layout; write x86_64, aarch64 or ppc64le")
	default:
		return l
	}
	return layouts[usual]
}

// mirror adds the disks and arrays, and returns the filesystems on them, but for root.
func (t *translator) mirror(devices []string, l layout, v manifest.Value) (filesystems list[types.Filesystem]) {
	var disks list[types.Disk]
	// With its metadata at the end, a member looks like a plain filesystem to the boot loader.
	boot := types.Raid{Name: "md-boot", Level: new("raid1"), Options: []types.RaidOption{"--metadata=1.0"}}
	root := types.Raid{Name: "md-root", Level: new("raid1")}
	for i, device := range devices {
		at, suffix := v.Get("devices").Index(i).Whole(), "-"+strconv.Itoa(i+1)
		if !t.input.admitOverhead(4*entryCost, at) {
			break
		}
		disk := types.Disk{Device: device, WipeTable: new(true)}
		for _, p := range slices.Concat(l.firmware, []partition{bootPartition, rootPartition}) {
			disk.Partitions = append(disk.Partitions,
				types.Partition{Label: new(p.label + suffix), SizeMiB: unlessZero(p.sizeMiB), TypeGUID: unlessZero(p.typeGUID)})
			if p == espPartition {
				filesystems.add(wiped(byLabel+p.label+suffix, "vfat", p.label+suffix), at)
			}
		}
		disks.add(disk, at)
		boot.Devices = append(boot.Devices, types.Device(byLabel+bootPartition.label+suffix))
		root.Devices = append(root.Devices, types.Device(byLabel+rootPartition.label+suffix))
	}
	t.disks.underlay(disks, func(merged, own types.Disk, generatedAt, at manifest.Value) manifest.Value {
		return at.With("partitions", mergedItems(merged.Partitions, own.Partitions, generatedAt, at.Get("partitions")))
	})
	var arrays list[types.Raid]
	arrays.add(boot, v.Whole())
	arrays.add(root, v.Whole())
	t.raid.underlay(arrays, func(merged, own types.Raid, generatedAt, at manifest.Value) manifest.Value {
		return at.With("devices", mergedItems(merged.Devices, own.Devices, generatedAt, at.Get("devices")))
	})
	filesystems.add(wiped("/dev/md/md-boot", "ext4", "boot"), v.Whole())
	return filesystems
}

func (t *translator) encryptRoot(from bootDevice, device string, v manifest.Value) {
	volume := types.Luks{Name: "root", Label: new("luks-root"), Device: &device, WipeVolume: new(true), Discard: from.Luks.Discard}
	if from.Luks.Cex.IsPresent() {
		volume.Cex = from.Luks.Cex
	} else {
		volume.Clevis = types.Clevis{Tang: from.Luks.Tang, Tpm2: from.Luks.Tpm2, Threshold: from.Luks.Threshold}
	}
	var volumes list[types.Luks]
	volumes.add(volume, v.Whole().With("clevis", v).With("cex", v.Get("cex")).With("device", v.Get("device")))
	t.luks.underlay(volumes, func(merged, own types.Luks, _, at manifest.Value) manifest.Value {
		servers := mergedItems(merged.Clevis.Tang, own.Clevis.Tang, v.Get("tang"), at.Get("clevis", "tang"))
		return at.With("clevis", at.Get("clevis").With("tang", servers))
	})
}

func wiped(device, format, label string) types.Filesystem {
	return types.Filesystem{Device: device, Format: &format, Label: &label, WipeFilesystem: new(true)}
}

func unlessZero[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}
