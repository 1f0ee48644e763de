package butane

import (
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/util"
	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/internal/canonical"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// variant applies the rules that come from the variant's operating system. Those of the openshift variant that come
// from MCO, such as that it has no links, do not hold here.
func (t *translator) variant(doc document, v manifest.Value) {
	unsupported := func(unset bool, at manifest.Value) {
		if !unset {
			at.Errorf("%s does not support this; remove it, or declare a variant or version that does", t.spec)
		}
	}
	switch t.spec.variant {
	case r4e, fiot:
		unsupported(canonical.IsUnset(doc.KernelArguments), v.Get("kernelArguments"))
		unsupported(len(t.disks.entries) == 0, t.disks.at)
		unsupported(len(t.raid.entries) == 0, t.raid.at)
		unsupported(len(t.luks.entries) == 0, t.luks.at)
		unsupported(len(t.filesystems.entries) == 0, t.filesystems.at)
	case flatcar:
		for i, volume := range t.luks.entries {
			unsupported(t.spec.level == experimental || canonical.IsUnset(volume.Clevis), t.luks.places[i].Get("clevis"))
			unsupported(!volume.Cex.IsPresent(), t.luks.places[i].Get("cex"))
		}
	case openshift:
		for i, fs := range t.filesystems.entries {
			if fs.Format != nil && *fs.Format == "btrfs" {
				t.filesystems.places[i].Get("format").Warnf("RHEL CoreOS has no btrfs; write xfs or ext4, or declare the variant fcos")
			}
		}
		if doc.OpenShift.FIPS && (t.spec.level < fcos16 || t.spec.name == "4.19.0") {
			t.fipsCiphers()
		}
	}
	if t.spec.coreOS() {
		t.checkCex(doc)
		for i, disk := range t.disks.entries {
			t.checkPartitions(disk, t.disks.places[i].Get("partitions"))
		}
	}
}

// fipsCiphers replaces cryptsetup's default, which the older releases of RHEL CoreOS do not allow in FIPS mode.
func (t *translator) fipsCiphers() {
	namesCipher := func(option types.LuksOption) bool {
		return option == "-c" || option == "--cipher" || strings.HasPrefix(string(option), "--cipher=")
	}
	for i := range t.luks.entries {
		if volume := &t.luks.entries[i]; !slices.ContainsFunc(volume.Options, namesCipher) {
			volume.Options = append(volume.Options, "--cipher", "aes-cbc-essiv:sha256")
		}
	}
}

func (t *translator) checkCex(doc document) {
	const key = "rd.luks.key=/etc/luks/cex.key"
	i := slices.IndexFunc(t.luks.entries, func(volume types.Luks) bool { return volume.Name == "root" && volume.Cex.IsPresent() })
	if i < 0 || slices.Contains(doc.KernelArguments.ShouldExist, key) ||
		slices.Contains(strings.Fields(strings.Join(doc.OpenShift.KernelArguments, " ")), key) {
		return
	}
	field := "kernel_arguments.should_exist"
	if t.spec.variant == openshift {
		field = "openshift.kernel_arguments"
	}
	t.luks.places[i].Get("cex").Refusef(t.spec.variant == openshift, "a root on cex needs the kernel argument %s; add it to %s", key, field)
}

// imageNumbers are the partitions of the CoreOS disk image.
var imageNumbers = map[string]int{"BIOS-BOOT": 1, "PowerPC-PReP-boot": 1, "EFI-SYSTEM": 2, "boot": 3, "root": 4}

func (t *translator) checkPartitions(disk types.Disk, v manifest.Value) {
	const bootDisk, leastRootMiB = "/dev/disk/by-id/coreos-boot-disk", 8192
	unset := func(mib *int) bool { return mib == nil || *mib == 0 }
	kept := !util.IsTrue(disk.WipeTable)
	lastUnplaced := -1
	for i, p := range disk.Partitions {
		if unset(p.StartMiB) {
			lastUnplaced = i
		}
	}
	for i, p := range disk.Partitions {
		if p.Label == nil {
			continue
		}
		at := v.Index(i)
		switch number := imageNumbers[*p.Label]; {
		case kept && number != 0 && p.Number != number:
			at.Get("label").Warnf("the image has this label on partition %d, so this would be a second one; write number: %[1]d", number)
		case kept && p.Number == 0 && disk.Device != bootDisk && t.spec.level >= fcos16:
			at.Get("number").Warnf("a partition is reused by its number, not its label, so a reinstall would add another; write the number")
		}
		switch {
		case *p.Label != "root":
		case unset(p.SizeMiB) && lastUnplaced > i:
			at.Get("label").Warnf("the next partition starts right after root, which then cannot grow; give root a size_mib, " +
				"or that partition a start_mib")
		case !unset(p.SizeMiB) && *p.SizeMiB < leastRootMiB:
			at.Get("sizeMiB").Warnf("the root partition is too small for OS updates; write at least %d", leastRootMiB)
		}
	}
}
