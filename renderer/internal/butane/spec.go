package butane

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// Lockstep is the variant that is Lockstep's own.
const Lockstep = "lockstep"

const (
	fcos      = "fcos"
	openshift = "openshift"
	flatcar   = "flatcar"
	r4e       = "r4e"
	fiot      = "fiot"
)

// level is a version of the fcos variant. Every version of the other variants has the keys of one of them.
type level int

const (
	fcos10 level = iota
	fcos11
	fcos12
	fcos13
	fcos14
	fcos15
	fcos16
	fcos17
	experimental
)

type version struct {
	name  string
	level level
}

// versions lists each variant's, from the oldest.
var versions = map[string][]version{
	fcos: {
		{"1.0.0", fcos10}, {"1.1.0", fcos11}, {"1.2.0", fcos12}, {"1.3.0", fcos13}, {"1.4.0", fcos14},
		{"1.5.0", fcos15}, {"1.6.0", fcos16}, {"1.7.0", fcos17}, {"1.8.0-experimental", experimental},
	},
	openshift: {
		{"4.8.0", fcos13}, {"4.9.0", fcos13}, {"4.10.0", fcos13}, {"4.11.0", fcos13}, {"4.12.0", fcos13}, {"4.13.0", fcos13},
		{"4.14.0", fcos15}, {"4.15.0", fcos15}, {"4.16.0", fcos15}, {"4.17.0", fcos15}, {"4.18.0", fcos15},
		{"4.19.0", fcos16}, {"4.20.0", fcos16}, {"4.21.0", fcos16}, {"4.22.0", fcos16}, {"4.23.0-experimental", experimental},
	},
	Lockstep: {{"1.0.0", fcos17}},
	flatcar:  {{"1.0.0", fcos14}, {"1.1.0", fcos15}, {"1.2.0-experimental", experimental}},
	r4e:      {{"1.0.0", fcos14}, {"1.1.0", fcos15}, {"1.2.0-experimental", experimental}},
	fiot:     {{"1.0.0", fcos15}, {"1.1.0-experimental", experimental}},
}

// since has the fields that fcos 1.0.0 lacks.
var since = func() map[string]level {
	fields := map[string]level{
		"ignition.proxy":                         fcos11,
		"storage.files.append.http_headers":      fcos11,
		"storage.files.append.local":             fcos11,
		"storage.files.contents.http_headers":    fcos11,
		"storage.files.contents.local":           fcos11,
		"storage.filesystems.mount_options":      fcos11,
		"storage.filesystems.with_mount_unit":    fcos11,
		"storage.trees":                          fcos11,
		"passwd.groups.should_exist":             fcos12,
		"passwd.users.should_exist":              fcos12,
		"storage.disks.partitions.resize":        fcos12,
		"storage.luks":                           fcos12,
		"boot_device":                            fcos13,
		"kernel_arguments":                       fcos14,
		"boot_device.luks.discard":               fcos15,
		"boot_device.luks.tang.advertisement":    fcos15,
		"grub":                                   fcos15,
		"passwd.users.ssh_authorized_keys_local": fcos15,
		"storage.luks.clevis.tang.advertisement": fcos15,
		"storage.luks.discard":                   fcos15,
		"storage.luks.open_options":              fcos15,
		"systemd.units.contents_local":           fcos15,
		"systemd.units.dropins.contents_local":   fcos15,
		"boot_device.luks.cex":                   fcos16,
		"boot_device.luks.device":                fcos16,
		"storage.luks.cex":                       fcos16,
		"storage.trees.dir_mode":                 fcos17,
		"storage.trees.file_mode":                fcos17,
		"storage.trees.group":                    fcos17,
		"storage.trees.user":                     fcos17,
		"systemd.quadlets":                       experimental,
	}
	for _, parent := range []string{"config.merge", "config.replace", "security.tls.certificate_authorities"} {
		for _, key := range []string{"compression", "http_headers", "inline", "local"} {
			fields["ignition."+parent+"."+key] = fcos11
		}
	}
	return fields
}()

// onlyIn has the sections that some variants lack.
var onlyIn = map[string][]string{
	"boot_device": {fcos, openshift},
	"grub":        {fcos, openshift},
	"metadata":    {openshift},
	"openshift":   {openshift},
}

// spec is what a document declares itself to be.
type spec struct {
	variant string
	version
}

func (s spec) String() string { return s.variant + " " + s.name }

// coreOS reports whether the variant is for a system with the disk layout of Fedora CoreOS.
func (s spec) coreOS() bool { return s.variant == fcos || s.variant == openshift }

func readSpec(doc manifest.Value) (spec, bool) {
	variant, at := doc.Get("variant").Text(), doc.Get("version")
	known := versions[variant]
	switch {
	case variant == "rhcos":
		doc.Get("variant").Errorf("Butane has replaced the rhcos variant; write variant: openshift, and a version from 4.8.0")
		return spec{}, false
	case known == nil:
		doc.Get("variant").Errorf("%s is not a Butane variant; %s", manifest.Quote(variant),
			manifest.Suggest(variant, slices.Collect(maps.Keys(versions))))
		return spec{}, false
	}
	name := at.Text()
	choice := known[0].name
	if len(known) > 1 {
		choice = fmt.Sprintf("one of %s to %s, or %s", known[0].name, known[len(known)-2].name, known[len(known)-1].name)
	}
	for _, v := range known {
		if v.name == name {
			return spec{variant, v}, true
		}
		if stem := strings.TrimSuffix(strings.TrimPrefix(name, "v"), "-experimental"); v.name == stem || v.name == stem+".0" {
			choice = v.name
		}
	}
	if name == "" {
		at.Errorf("the Butane version is missing; write %s", choice)
	} else {
		at.Errorf("the %s variant has no version %s; write %s", variant, manifest.Quote(name), choice)
	}
	return spec{}, false
}

// lacks returns the finding for a field that the spec does not have.
func (s spec) lacks(field string) string {
	switch instead := notInLockstep[field]; {
	case s.variant == Lockstep && instead != "":
		return "the lockstep variant does not have this key; " + instead
	case s.variant == Lockstep:
		return ""
	case isLockstepKey(field):
		return fmt.Sprintf("ignored, because the %s variant does not have this key; remove it, or declare the variant lockstep", s.variant)
	}
	if variants := onlyIn[field]; variants != nil && !slices.Contains(variants, s.variant) {
		return fmt.Sprintf("ignored, because the %s variant does not have this key; remove it, or declare the variant %s",
			s.variant, strings.Join(variants, " or "))
	}
	if needed := since[field]; needed > s.level {
		return fmt.Sprintf("ignored, because %s does not have this key; declare version %s", s, s.first(needed))
	}
	return ""
}

func (s spec) specialBitsNeed() string {
	if s.level >= fcos17 {
		return ""
	}
	return s.first(fcos17)
}

// first names the variant's oldest version that has a level. Its experimental one has them all.
func (s spec) first(needed level) string {
	known := versions[s.variant]
	return known[slices.IndexFunc(known, func(v version) bool { return v.level >= needed })].name
}
