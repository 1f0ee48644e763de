package renderer_test

import (
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/renderer"
)

const (
	latestFCOS = "fcos 1.8.0-experimental"
	twoDisks   = "boot_device: {layout: x86_64, mirror: {devices: [/dev/a, /dev/b]}}\n"
)

func butaneStorage(list, entries string) string { return "storage:\n  " + list + ": [" + entries + "]" }
func butaneQuadlets(entries string) string      { return "systemd: {quadlets: [" + entries + "]}" }

// butaneFindings each have one finding. It is wanted from its line number on, and "…" stands for any text.
var butaneFindings = map[string]struct{ spec, body, want string }{
	"variant":           {"fcoss 1.5.0", "", `1: error: variant: …did you mean "fcos"?`},
	"rhcos":             {"rhcos 0.1.0", "", "1: error: variant: …write variant: openshift"},
	"no version":        {"fcos ", "", "2: error: version: the Butane version is missing"},
	"short version":     {"openshift 4.10", "", "2: error: version: …write 4.10.0"},
	"old experiment":    {"fcos 1.5.0-experimental", "", "2: error: version: …write 1.5.0"},
	"later version":     {"flatcar 2.0.0", "", "2: error: version: …one of 1.0.0 to 1.1.0, or 1.2.0-experimental"},
	"ignition version":  {latestFCOS, "ignition: {version: 3.0.0}", "3: warning: ignition.version: unknown key"},
	"camelCase":         {latestFCOS, users("{name: a, passwordHash: SECRET}"), `3: warning: passwd.users[0].passwordHash: …write "password_hash"`},
	"sizeMiB":           {latestFCOS, butaneStorage("disks", "{device: /a, partitions: [{number: 1, sizeMiB: 1}]}"), `4: warning: …write "size_mib"`},
	"misspelt":          {latestFCOS, users("{name: a, ssh_authorised_keys: [k]}"), `3: warning: …did you mean "ssh_authorized_keys"?`},
	"too new":           {"openshift 4.12.0", units("{name: a.service, contents_local: x}"), "3: warning: systemd.units[0].contents_local: …declare version 4.14.0"},
	"too new in 1.0":    {"fcos 1.0.0", files("{path: /a, contents: {local: x}}"), "3: warning: storage.files[0].contents.local: …declare version 1.1.0"},
	"other variant":     {"flatcar 1.1.0", "boot_device: {layout: x}", "3: warning: boot_device: …the flatcar variant"},
	"early set-uid":     {"fcos 1.6.0", files("{path: /a, mode: 04755}"), "3: warning: storage.files[0].mode: …declare version 1.7.0"},
	"binary path":       {latestFCOS, files("{path: !!binary L/8=}"), "3: error: storage.files[0].path: …UTF-8 text"},
	"after a null":      {latestFCOS, "storage:\n  files:\n  -\n  - path: a", "6: error: storage.files[1].path: "},
	"snake_case field":  {latestFCOS, "passwd:\n  users:\n  - name: a\n    home_dir: b", "6: error: passwd.users[0].home_dir: "},
	"Ignition's check":  {latestFCOS, "storage:\n  disks:\n  - device: /a\n    partitions:\n    - number: 1\n      type_guid: x", "8: error: storage.disks[0].partitions[0].type_guid: "},
	"fix in snake_case": {latestFCOS, files("{path: /a, contents: {inline: a, http_headers: [{name: a, value: SECRET}]}}"), "3: error: storage.files[0].contents.http_headers: …remove http_headers"},
	"Ignition's words":  {latestFCOS, butaneStorage("filesystems", "{device: /a, wipe_filesystem: true}"), "4: error: …wipe_filesystem, options, or mount_options"},
	"a user's words":    {latestFCOS, units("{name: myApp.service, enabled: true, contents: '[Unit]'}"), `3: warning: …"myApp.service"`},
	"wanted and absent": {latestFCOS, "kernel_arguments: {should_exist: [a], should_not_exist: [a]}", "3: error: kernel_arguments.should_not_exist[0]: …that should not exist"},

	"two sources":    {latestFCOS, files("{path: /a, overwrite: true, contents: {inline: SECRET, local: x}}"), "3: error: storage.files[0].contents: only one of"},
	"absolute":       {latestFCOS, files("{path: /a, contents: {local: /etc/a}}"), "3: error: storage.files[0].contents.local: …is absolute"},
	"outside":        {latestFCOS, files("{path: /a, append: [{local: tree/../../a}]}"), "3: error: storage.files[0].append[0].local: …leaves the folder"},
	"text as a path": {latestFCOS, files(`{path: /a, contents: {local: "SECRET\n"}}`), "3: error: …not the contents"},
	"missing":        {latestFCOS, files("{path: /a, contents: {local: x, verification: {hash: sha256-00}}}"), "3: error: storage.files[0].contents.local: …does not exist"},
	"folder as file": {latestFCOS, files("{path: /a, contents: {local: tree}}"), "3: error: …storage.trees"},
	"not gzip":       {latestFCOS, files("{path: /a, contents: {inline: SECRET, compression: gzip}}"), "3: error: storage.files[0].contents.inline: …remove compression"},
	"wrong hash":     {latestFCOS, files("{path: /a, contents: {inline: SECRET, verification: {hash: sha256-00}}}"), "3: error: storage.files[0].contents.verification.hash: "},
	"missing key":    {latestFCOS, butaneStorage("luks", "{name: a, device: /a, key_file: {local: x}}"), "4: error: storage.luks[0].key_file.local: "},
	"missing merge":  {latestFCOS, "ignition: {config: {merge: [{local: x}]}}", "3: error: ignition.config.merge[0].local: "},
	"bad merge":      {latestFCOS, "ignition: {config: {merge: [{local: bad.ign}]}}", "2: error: storage.files[0].path: "},
	"bad replace":    {latestFCOS, "ignition: {config: {replace: {local: bad.ign}}}", "2: error: storage.files[0].path: "},
	"private key":    {latestFCOS, users("{name: a, ssh_authorized_keys: [ssh-rsa AAAAC3NzaC1lZDI1NTE5AAAAk, ssh-rsa AAAAC3NzaC1lZDI1NTE5AAAAl], ssh_authorized_keys_local: [private]}"), "3: error: passwd.users[0].ssh_authorized_keys_local[0]: this is a private key"},
	"two contents":   {latestFCOS, units("{name: a.service, contents: SECRET, contents_local: a.service}"), "3: error: systemd.units[0].contents_local: only one of"},
	"binary unit":    {latestFCOS, units("{name: a.service, dropins: [{name: a.conf, contents_local: packed.gz}]}"), "3: error: systemd.units[0].dropins[0].contents_local: …zero bytes"},
	"Latin-1 unit":   {latestFCOS, units("{name: a.service, contents_local: latin1.service}"), "3: error: systemd.units[0].contents_local: …not UTF-8"},
	"Latin-1 keys":   {latestFCOS, users("{name: a, ssh_authorized_keys_local: [windows.txt]}"), "3: error: passwd.users[0].ssh_authorized_keys_local[0]: …not UTF-8"},

	"tree of nothing": {latestFCOS, butaneStorage("trees", "{path: /a}"), "4: error: storage.trees[0].local: the local path is missing"},
	"file as tree":    {latestFCOS, butaneStorage("trees", "{local: keys.pub}"), "4: error: storage.trees[0].local: …not a folder"},
	"relative tree":   {latestFCOS, butaneStorage("trees", "{local: tree, path: a}"), "4: error: storage.trees[0].path: …not absolute"},
	"tree in /proc":   {latestFCOS, butaneStorage("trees", "{local: tree, path: /proc}"), `4: error: storage.trees[0].local: "/proc/a" is in /proc`},
	"tree's mode":     {latestFCOS, butaneStorage("trees", "{local: tree, file_mode: 0466}"), "4: warning: storage.trees[0].file_mode: the mode is unusual"},
	"tree's decimal":  {latestFCOS, butaneStorage("trees", "{local: tree, dir_mode: 1777}"), "4: error: storage.trees[0].dir_mode: …write 01777"},
	"tree's owner":    {latestFCOS, butaneStorage("trees", "{local: tree, user: {id: -1}}"), "4: error: storage.trees[0].user.id: "},
	"tree over file":  {latestFCOS, butaneStorage("trees", "{local: tree}") + "\n  files: [{path: /a, contents: {inline: a}}]", `4: error: storage.trees[0].local: "/a" is already a file, from line 5`},

	"quadlet's type": {latestFCOS, butaneQuadlets("{name: a.service}"), "3: error: systemd.quadlets[0].name: …ends in one of"},
	"quadlet's path": {latestFCOS, butaneQuadlets("{name: a.pod, dropins: [{name: ../a.conf}]}"), "3: error: systemd.quadlets[0].dropins[0].name: "},
	"instance":       {latestFCOS, butaneQuadlets("{name: a@b.pod, contents: SECRET}"), `3: error: systemd.quadlets[0].name: …"a@.pod"`},
	"quadlet twice":  {latestFCOS, butaneQuadlets("{name: a.pod}, {name: a.pod}"), "3: error: systemd.quadlets[1].name: …already a file"},

	"mount, no format": {latestFCOS, butaneStorage("filesystems", "{device: /a, path: /var, with_mount_unit: true}"), "4: error: storage.filesystems[0].format: with_mount_unit needs"},
	"mount, no path":   {latestFCOS, butaneStorage("filesystems", "{device: /a, format: xfs, with_mount_unit: true}"), "4: error: storage.filesystems[0].path: with_mount_unit needs"},
	"mount in /":       {"fcos 1.6.0", butaneStorage("filesystems", "{device: /a, format: xfs, path: /data, with_mount_unit: true}"), "4: error: storage.filesystems[0].path: …/etc and /var"},
	"early swap":       {"fcos 1.3.0", butaneStorage("filesystems", "{device: /a, format: swap, with_mount_unit: true}"), "4: error: …declare version 1.4.0"},
	"mount option":     {latestFCOS, butaneStorage("filesystems", `{device: /a, format: swap, mount_options: ["a\nb"], with_mount_unit: true}`), "4: error: …control character"},
	"unit after mount": {latestFCOS, butaneStorage("filesystems", "{device: /a, format: swap, with_mount_unit: true}") + "\n" + units("{name: b}"), "5: error: systemd.units[0].name: "},
	"unit twice":       {latestFCOS, butaneStorage("filesystems", "{device: /a, format: swap, with_mount_unit: true}") + "\n" + units("{name: a.swap}, {name: a.swap}"), "5: error: systemd.units[1]: duplicate"},

	"layout":             {latestFCOS, "boot_device: {layout: x86-64}", `3: error: boot_device.layout: …did you mean "x86_64"?`},
	"early s390x":        {"fcos 1.5.0", "boot_device: {layout: s390x-virt}", "3: error: boot_device.layout: …declare version 1.6.0"},
	"s390x, no disk":     {latestFCOS, "boot_device: {layout: s390x-eckd, luks: {tpm2: true}}", "3: error: boot_device.luks.device: …/dev/dasda"},
	"s390x mirror":       {latestFCOS, "boot_device: {layout: s390x-virt, mirror: {devices: [/a, /b]}}", "3: error: boot_device.mirror: "},
	"one disk":           {"fcos 1.3.0", "boot_device: {mirror: {devices: [/a]}}", "3: error: boot_device.mirror.devices: …two devices"},
	"no layout":          {"fcos 1.7.0", "boot_device: {mirror: {devices: [/a, /b]}}", "3: error: boot_device.layout: a mirror needs"},
	"same disk":          {"fcos 1.3.0", "boot_device: {mirror: {devices: [/a, /a]}}", "3: error: boot_device.mirror.devices[1]: duplicate"},
	"Tang server":        {latestFCOS, "boot_device:\n  luks:\n    tang:\n    - url: http://a", "6: error: boot_device.luks.tang[0].thumbprint: "},
	"mirror's partition": {latestFCOS, twoDisks + butaneStorage("disks", "{device: /dev/b, partitions: [{label: a, guid: x}]}"), "5: error: storage.disks[0].partitions[0].guid: "},
	"cex argument":       {"openshift 4.19.0", "boot_device: {layout: s390x-virt, luks: {cex: {enabled: true}}}", "3: error: boot_device.luks.cex: …openshift.kernel_arguments"},
	"small root":         {latestFCOS, butaneStorage("disks", "{device: /a, partitions: [{label: root, number: 4, size_mib: 10}]}"), "4: warning: storage.disks[0].partitions[0].size_mib: …8192"},
	"hemmed-in root":     {latestFCOS, butaneStorage("disks", "{device: /a, partitions: [{label: root, number: 4}, {number: 5}]}"), "4: warning: …cannot grow"},
	"root's number":      {latestFCOS, butaneStorage("disks", "{device: /a, partitions: [{label: root}]}"), "4: warning: …write number: 4"},
	"GRUB name":          {latestFCOS, "grub: {users: [{name: a b, password_hash: grub.pbkdf2.SECRET}]}", "3: error: grub.users[0].name: "},
	"GRUB hash":          {latestFCOS, "grub: {users: [{name: a, password_hash: SECRET}]}", "3: warning: grub.users[0].password_hash: "},

	"flatcar clevis": {"flatcar 1.1.0", butaneStorage("luks", "{name: a, device: /a, clevis: {tpm2: true}}"), "4: error: storage.luks[0].clevis: flatcar 1.1.0 does not support"},
	"r4e disks":      {"r4e 1.1.0", butaneStorage("disks", "{device: /a}"), "4: error: storage.disks: r4e 1.1.0 does not support"},
	"fiot arguments": {"fiot 1.0.0", "kernel_arguments: {should_exist: [a]}", "3: error: kernel_arguments: fiot 1.0.0 does not support"},
	"btrfs":          {"openshift 4.14.0", butaneStorage("filesystems", "{device: /a, format: btrfs}"), "4: warning: storage.filesystems[0].format: "},
	"kernel type":    {"openshift 4.14.0", "openshift:\n  kernel_type: x", "4: error: openshift.kernel_type: "},
	"label":          {"openshift 4.14.0", "metadata: {labels: {a: b c}}", "3: error: metadata.labels.a: "},
}

func TestButaneFindings(t *testing.T) {
	for name, c := range butaneFindings {
		t.Run(name, func(t *testing.T) {
			_, found := readButane(butaneDocument(c.spec, c.body), butaneFiles.local)
			if len(found) != 1 || strings.Contains(found.String(), "SECRET") {
				t.Fatalf("want one finding, with no secret; got:\n%s", found)
			}
			file := "dir/My_Host.bu:"
			if strings.Contains(c.body, "bad.ign") {
				file = "bad.ign:"
			}
			contains(t, found.String(), strings.Split(file+c.want, "…")...)
		})
	}
}

func TestAFoldersButaneFileWithNoVariantIsNotSkipped(t *testing.T) {
	for text, want := range map[string]string{
		"varient: fcos\nversion: 1.6.0\n" + files("{path: /a}"):    "a.yaml:1: error: varient: unknown key",
		"version: 0.1\nstorage: {filesystem: {rootdirectory: /a}}": "a.yaml:1: notice: skipped a document",
	} {
		_, found := renderer.Read([]renderer.File{{Name: "a.yaml", Data: []byte(text), SkipUnknown: true}}, renderer.Options{})
		contains(t, found.String(), want)
	}
}
