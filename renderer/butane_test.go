package renderer_test

import (
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

// butaneFolder is what the local paths of these tests find.
type butaneFolder []*lockstepv1.LocalFile

func (f butaneFolder) local(path string, tree bool) ([]*lockstepv1.LocalFile, error) {
	if !fs.ValidPath(path) {
		panic("a path that is not clean was asked for: " + path)
	}
	found := slices.DeleteFunc(slices.Clone(f), func(entry *lockstepv1.LocalFile) bool {
		inTree := tree && (path == "." || strings.HasPrefix(entry.GetPath(), path+"/"))
		return entry.GetPath() != path && !inTree
	})
	if len(found) == 0 {
		return nil, fs.ErrNotExist
	}
	return found, nil
}

var butaneFiles = butaneFolder{
	{Path: "a.service", Data: []byte("[Unit]\r\n")},
	{Path: "bad.ign", Data: []byte("{\"ignition\": {\"version\": \"3.0.0\"},\n\"storage\": {\"files\": [{\"path\": \"a\"}]}}")},
	{Path: "fragment.ign", Data: []byte(`{"ignition": {"version": "3.3.0"}, "systemd": {"units": [{"name": "a.service", "mask": true}]}}`)},
	{Path: "keys.pub", Data: []byte("\uFEFFssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAsecond\r\n\r\n\uFEFFssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAthird")},
	{Path: "latin1.service", Data: []byte("[Unit]\n# \xe9\n")},
	{Path: "packed.gz", Data: must(base64.StdEncoding.DecodeString(strings.TrimPrefix(gzipped([]byte("unpacked")), "data:;base64,")))},
	{Path: "private", Data: []byte("-----BEGIN OPENSSH PRIVATE KEY-----\nSECRET\n")},
	{Path: "tree", Folder: true},
	{Path: "tree/a", Data: []byte("A")},
	{Path: "tree/link", Link: "../elsewhere"},
	{Path: "tree/run", Executable: true},
	{Path: "tree/sub", Folder: true},
	{Path: "tree/sub/b", Data: []byte("B")},
	{Path: "utf16.pub", Data: []byte("\xff\xfe" + strings.Join(strings.Split("ssh-rsa AAAAC3NzaC1lZDI1NTE5AAAAk\r\n", ""), "\x00") + "\x00")},
	{Path: "windows.txt", Data: []byte("\uFEFFa\r\n\xff")},
}

func readButane(text string, local func(string, bool) ([]*lockstepv1.LocalFile, error)) (*renderer.Objects, renderer.Diagnostics) {
	return renderer.Read([]renderer.File{{Name: "dir/My_Host.bu", Data: []byte(text), Local: local}}, renderer.Options{Pool: "worker"})
}

// butaneDocument has its body from line 3.
func butaneDocument(spec, body string) string {
	variant, version, _ := strings.Cut(spec, " ")
	return fmt.Sprintf("variant: %s\nversion: %s\n%s\n", variant, version, body)
}

func printedButane(t *testing.T, text string) string {
	t.Helper()
	objects, found := readButane(text, butaneFiles.local)
	if len(found) > 0 {
		t.Fatalf("found:\n%s", found)
	}
	return string(must(objects.Configs[0].MachineConfig(loader(objects))))
}

func butaneSamples() []string { return must(filepath.Glob("testdata/butane/*.bu")) }

func TestButaneMeansWhatItsIgnitionMeans(t *testing.T) {
	if len(butaneSamples()) == 0 {
		t.Fatal("there are no samples")
	}
	for _, path := range butaneSamples() {
		t.Run(filepath.Base(path), func(t *testing.T) {
			text := string(must(os.ReadFile(path)))
			want := printedButane(t, string(must(os.ReadFile(strings.TrimSuffix(path, ".bu")+".want.yaml"))))
			equal(t, printedButane(t, text), want)
			equal(t, printedButane(t, "\uFEFF---\r\n"+strings.ReplaceAll(text, "\n", "\r\n")), want)
		})
	}
}

func TestButaneVersions(t *testing.T) {
	specs := []string{
		"fcos 1.8.0-experimental", "openshift 4.23.0-experimental", "flatcar 1.0.0", "flatcar 1.1.0", "flatcar 1.2.0-experimental",
		"r4e 1.0.0", "r4e 1.1.0", "r4e 1.2.0-experimental", "fiot 1.0.0", "fiot 1.1.0-experimental",
	}
	for minor := range 8 {
		specs = append(specs, fmt.Sprintf("fcos 1.%d.0", minor))
	}
	for minor := 8; minor <= 22; minor++ {
		specs = append(specs, fmt.Sprintf("openshift 4.%d.0", minor))
	}
	want := printedButane(t, worker("my-host", files(`{path: /a, contents: {source: "data:,a"}}`)))
	for _, spec := range specs {
		equal(t, printedButane(t, butaneDocument(spec, files("{path: /a, contents: {inline: a}}"))), want)
	}
}

func TestButaneLayouts(t *testing.T) {
	const mirror = "mirror: {devices: [/dev/a, /dev/b]}"
	for fields, want := range map[string][]string{
		"layout: aarch64, " + mirror:                               {"reserved-2", "8DA63339", "by-partlabel/esp-2"},
		"layout: ppc64le, " + mirror:                               {"prep-2", "9E1A2D38", "reserved-2"},
		"luks: {tpm2: true}":                                       {`"/dev/disk/by-partlabel/root"`, "/dev/mapper/root"},
		"layout: s390x-zfcp, luks: {device: /dev/sdb, tpm2: true}": {`"/dev/sdb4"`},
		"layout: s390x-virt, luks: {cex: {enabled: true}}":         {`"cex"`, `"/dev/disk/by-partlabel/root"`},
	} {
		body := "kernel_arguments: {should_exist: [rd.luks.key=/etc/luks/cex.key]}\nboot_device: {" + fields + "}"
		contains(t, printedButane(t, butaneDocument("fcos 1.7.0", body)), want...)
	}
	if got := printedButane(t, butaneDocument("openshift 4.20.0", "openshift: {fips: true}\nboot_device: {luks: {tpm2: true}}")); strings.Contains(got, "--cipher") {
		t.Errorf("a cipher was chosen in:\n%s", got)
	}
}

func TestButaneIgnoresWhatItWarnsAbout(t *testing.T) {
	objects, found := readButane(butaneDocument("fcos 1.3.0",
		"kernel_arguments: {should_exist: [a]}\nmetadata: {name: b}\npasswd: {users: [{name: core, sshAuthorizedKeys: [k], Shell: /s}]}"), nil)
	if objects == nil || len(found) != 4 {
		t.Fatalf("want four warnings, got:\n%s", found)
	}
	equal(t, string(must(objects.Configs[0].MachineConfig(nil))), printedButane(t, butaneDocument("fcos 1.3.0", users("{name: core}"))))
}

func TestButaneOddLocalEntries(t *testing.T) {
	tree, file := "storage: {trees: [{local: t}]}", files("{path: /a, contents: {local: t}}")
	for name, c := range map[string]struct {
		body    string
		entries butaneFolder
		want    string
	}{
		"nothing":     {file, nil, "there is nothing at"},
		"nil file":    {file, butaneFolder{nil}, "is not a file"},
		"nil in tree": {tree, butaneFolder{nil}, "is not in it"},
		"dots":        {tree, butaneFolder{{Path: "t/../../etc/a"}}, "is not in it"},
		"sibling":     {tree, butaneFolder{{Path: "t2/a"}}, "is not in it"},
		"twice":       {tree, butaneFolder{{Path: "t/a"}, {Path: "t/a"}}, "is already a file"},
		"below link":  {tree, butaneFolder{{Path: "t/a", Link: "/etc"}, {Path: "t/a/b"}}, "includes link"},
		"not UTF-8":   {tree, butaneFolder{{Path: "t/\xff"}}, "not UTF-8"},
	} {
		t.Run(name, func(t *testing.T) {
			objects, found := readButane(butaneDocument("fcos 1.5.0", c.body), func(string, bool) ([]*lockstepv1.LocalFile, error) {
				return c.entries, nil
			})
			equal(t, objects == nil, true)
			contains(t, found.String(), c.want)
		})
	}
	_, found := readButane(butaneDocument("fcos 1.5.0", file), nil)
	contains(t, found.String(), "pass --files-dir")
}

func TestButaneStopsReadingAtTheLimit(t *testing.T) {
	large := butaneFolder{{Path: "t/large", Data: make([]byte, 65<<20)}}
	lines := butaneFolder{{Path: "t/keys", Data: []byte(strings.Repeat("k\n", 60_000))}}
	many := func(item string) string { return strings.Repeat(item+", ", 1000) }
	for name, c := range map[string]struct {
		text    string
		entries butaneFolder
	}{
		"references": {butaneDocument("fcos 1.5.0", files("{path: /a, append: ["+many("{local: t}")+"]}")), large},
		"documents":  {strings.Repeat("---\n"+butaneDocument("fcos 1.5.0", files("{path: /a, contents: {local: t}}")), 1000), large},
		"trees":      {butaneDocument("fcos 1.5.0", "storage: {trees: ["+many("{local: t}")+"]}"), slices.Repeat(butaneFolder{{Path: "t/d", Folder: true}}, 60_000)},
		"keys":       {butaneDocument("fcos 1.5.0", users("{name: a, ssh_authorized_keys_local: ["+many("t")+"]}")), lines},
	} {
		t.Run(name, func(t *testing.T) {
			reads := 0
			objects, found := readButane(c.text, func(string, bool) ([]*lockstepv1.LocalFile, error) {
				reads++
				return c.entries, nil
			})
			if objects != nil || reads > 5 {
				t.Errorf("read %d times, and found:\n%.500s", reads, found)
			}
			contains(t, found.String(), "larger than the limit")
		})
	}
}

func FuzzButane(f *testing.F) {
	for _, path := range butaneSamples() {
		f.Add(string(must(os.ReadFile(path))), "tree/new", []byte("k\n"))
	}
	for _, c := range butaneFindings {
		f.Add(butaneDocument(c.spec, c.body), "keys.pub", []byte("\xff\xfe"))
	}
	f.Fuzz(func(t *testing.T, text, path string, data []byte) {
		folder := append(butaneFolder{{Path: path, Data: data}}, butaneFiles...)
		objects, found := readButane(text, folder.local)
		if (objects == nil) != found.HasErrors() {
			t.Fatalf("objects and errors disagree:\n%s", found)
		}
		if objects == nil || len(objects.Configs) != 1 {
			return
		}
		// What is accepted prints as a MachineConfig that means the same.
		printed := must(objects.Configs[0].MachineConfig(loader(objects)))
		again, found := readButane(string(printed), nil)
		if again == nil {
			t.Fatalf("refused:\n%s\n%s", found, printed)
		}
		equal(t, string(must(again.Configs[0].MachineConfig(loader(again)))), string(printed))
	})
}
