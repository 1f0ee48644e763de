package renderer_test

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

func blob(text string) *lockstepv1.Blob {
	return &lockstepv1.Blob{Digest: fmt.Sprintf("%x", sha256.Sum256([]byte(text))), Size: int64(len(text))}
}

func TestMergeRules(t *testing.T) {
	keepAll := &lockstepv1.Keep{Mode: true, User: true, Group: true}
	type spec = lockstepv1.MachineSpec
	file := func(f *lockstepv1.File) *spec { return &spec{Files: []*lockstepv1.File{f}} }
	packed := `{path: /a, contents: {compression: gzip, source: "` + gzipped([]byte("one")) + `"}}`
	for name, c := range map[string]struct {
		text string
		want *spec
	}{
		"mode alone keeps gzip contents": {
			worker("a", files(packed)) + worker("b", files("{path: /a, mode: 0600}")),
			file(&lockstepv1.File{Path: "/a", Mode: 0o600, Contents: blob("one")}),
		},
		"contents alone keep the mode": {
			worker("a", files("{path: /a, mode: 0600}")) + worker("b", files(packed)) + worker("c", files(`{path: /a, contents: {source: "data:,two"}}`)),
			file(&lockstepv1.File{Path: "/a", Mode: 0o600, Contents: blob("two")}),
		},
		"an empty source empties": {
			worker("a", files(packed)) + worker("b", files("{path: /a, contents: {source: ''}}")),
			file(&lockstepv1.File{Path: "/a", Mode: 0o644, Contents: blob("")}),
		},
		"appends add up": {
			worker("a", files(`{path: /a, append: [{source: "data:,x"}]}`)) + worker("b", files(`{path: /a, append: [{source: "data:,x"}, {source: "data:,y"}]}`)),
			file(&lockstepv1.File{Path: "/a", Mode: 0o644, Appends: []*lockstepv1.Blob{blob("x"), blob("x"), blob("y")}, Keep: keepAll}),
		},
		"the later owner wins": {
			worker("a", files("{path: /a, user: {id: 5}, group: {name: ops}}")) + worker("b", files("{path: /a, user: {name: ada}, group: {name: root}}")),
			file(&lockstepv1.File{Path: "/a", Mode: 0o644, User: &lockstepv1.Owner{Name: "ada"}, Keep: &lockstepv1.Keep{Mode: true}}),
		},
		"another kind replaces": {
			worker("a", files("{path: /a, mode: 0600}")) + worker("b", "storage: {directories: [{path: /a}]}"),
			&spec{Directories: []*lockstepv1.Directory{{Path: "/a", Mode: 0o755, Keep: keepAll}}},
		},
		"units": {
			worker("a", units("{name: a.service, contents: '#1', enabled: true, dropins: [{name: b.conf, contents: '#1'}]}")) +
				worker("b", units("{name: a.service, contents: '', enabled: false, dropins: [{name: b.conf, contents: ''}, {name: a.conf}]}")),
			&spec{Units: []*lockstepv1.Unit{{
				Name: "a.service", Contents: blob("#1"), Enabled: new(false),
				Dropins: []*lockstepv1.Dropin{{Name: "a.conf"}, {Name: "b.conf", Contents: blob("")}},
			}}},
		},
		"users": {
			worker("a", users(`{name: core, passwordHash: x, groups: [wheel], sshAuthorizedKeys: ["k2\r\nk1\n"]}, {name: old, uid: 5}`)) +
				worker("b", users("{name: core, passwordHash: '', groups: [adm], sshAuthorizedKeys: [k1, k3]}, {name: old, shouldExist: false}")),
			&spec{Users: []*lockstepv1.User{
				{Name: "core", Groups: []string{"adm", "wheel"}, SshAuthorizedKeys: []string{"k2", "k1", "k3"}},
				{Name: "old", Absent: true},
			}},
		},
		"arguments keep order and repeats": {
			config("a", "worker", `kernelArguments: ["hugepagesz=1G hugepages=4", 'x="a b"'], `+ignition("3.3.0", "kernelArguments: {shouldExist: [nosmt, hugepages=4, quiet]}")) +
				config("b", "worker", "kernelArguments: [hugepagesz=2M, hugepages=4], "+ignition("3.3.0", "kernelArguments: {shouldNotExist: [quiet]}")),
			&spec{
				KernelArguments:       []string{"hugepagesz=1G", "hugepages=4", `x="a b"`, "hugepagesz=2M", "hugepages=4", "nosmt"},
				AbsentKernelArguments: []string{"quiet"},
			},
		},
		"settings": {
			config("a", "worker", "fips: true, kernelType: realtime, osImageURL: old, extensions: [usbguard]") +
				config("b", "worker", "fips: false, kernelType: default, osImageURL: new, extensions: [usbguard, ipsec]") + config("c", "worker", ""),
			&spec{Fips: true, KernelType: "realtime", OsImage: "new", Extensions: []string{"ipsec", "usbguard"}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			rendered, _ := render(t, c.text)
			equal(t, rendered.Spec, c.want)
		})
	}
}

func TestRemoteSourcesPassThroughWithoutInheriting(t *testing.T) {
	rendered, objects := render(t, worker("a", files("{path: /a, contents: {source: 'https://example.com/1', compression: gzip}}"))+
		worker("b", files("{path: /a, contents: {source: 'https://example.com/2'}}")))
	out := string(must(rendered.Ignition(loader(objects))))
	contains(t, out, "https://example.com/2")
	equal(t, strings.Contains(out, "gzip"), false)
}

func TestCustomPoolBeatsWorker(t *testing.T) {
	writes := func(text string) string {
		return "osImageURL: " + text + ", " + ignition("3.5.0", files(`{path: /a, contents: {source: "data:,`+text+`"}}`))
	}
	objects := read(t, config("00-infra", "infra", writes("infra"))+config("99-worker", "worker", writes("worker"))+
		config("50-master", "master", writes("master")))
	selected := must(renderer.Select(&lockstepv1.PoolSpec{ConfigSelector: roleLabel + " in (infra,worker)"}, nil, objects.Configs))
	equal(t, selected[0].Name(), "99-worker")

	slices.Reverse(selected)
	rendered, _ := renderer.Render(selected)
	equal(t, selected[0].Name(), "00-infra")
	equal(t, rendered.Configs, []string{"99-worker", "00-infra"})
	equal(t, rendered.Spec.GetFiles()[0].GetContents(), blob("infra"))
	equal(t, rendered.Origins, []*lockstepv1.Origin{
		{Kind: "file", Name: "/a", Config: "00-infra", Overrides: []string{"99-worker"}},
		{Kind: "osImage", Name: "infra", Config: "00-infra", Overrides: []string{"99-worker"}},
	})

	equal(t, len(must(renderer.Select(&lockstepv1.PoolSpec{}, nil, objects.Configs))), 0)
	if _, err := renderer.Select(&lockstepv1.PoolSpec{ConfigSelector: "a in"}, nil, nil); err == nil {
		t.Error("a malformed selector was accepted")
	}
}

func TestHashIsOfTheMachineAlone(t *testing.T) {
	empty, d := renderer.Render(nil)
	equal(t, len(d), 0)
	equal(t, empty.Hash, "e3b0c44298fc1c149afbf4c8996fb924")
	contains(t, string(must(empty.Ignition(nil))), `"version": "3.5.0"`)

	const source = `contents: {source: "data:,x"}`
	one, _ := render(t, worker("a", files("{path: /a, "+source+"}, {path: /b, "+source+"}")))
	two, _ := render(t, worker("x", files("{path: /b, mode: 0644, "+source+"}"))+
		config("y", "infra", ignition("3.0.0", files("{path: /a, user: {name: root}, "+source+"}"))))
	equal(t, two.Hash, one.Hash)
}

func TestClashes(t *testing.T) {
	const unitFile = "{path: /etc/systemd/system/a.service}"
	for name, c := range map[string]struct{ first, second, field, want string }{
		"below a file":     {worker("a", files("{path: /a}")), worker("b", files("{path: /a/b/c}")), "files[0].path", "lies below"},
		"above a file":     {worker("a", files("{path: /a/b}")), worker("b", "storage: {links: [{path: /a, target: /c}]}"), "links[0].path", "lies below"},
		"file and unit":    {worker("a", files(unitFile)), worker("b", units("{name: a.service, contents: '#'}")), "units[0].name", "same path"},
		"file and mask":    {worker("a", units("{name: a.service, mask: true}")), worker("b", files(unitFile)), "files[0].path", "same path"},
		"file and drop-in": {worker("a", files("{path: /etc/systemd/system/a.service.d/a.conf}")), worker("b", units("{name: a.service, dropins: [{name: a.conf, contents: '#'}]}")), "dropins[0].name", "same path"},
		"hard link":        {worker("a", "storage: {directories: [{path: /a}]}"), worker("b", "storage: {links: [{path: /b, target: /a, hard: true}]}"), "links[0].path", "hard link"},
		"kernel-devel":     {config("a", "worker", "extensions: [kernel-devel]"), config("b", "worker", "kernelType: realtime"), "spec.kernelType", "default kernel"},
		"argument":         {config("a", "worker", "kernelArguments: [quiet]"), worker("b", "kernelArguments: {shouldNotExist: [quiet]}"), "shouldNotExist[0]", "both wanted"},
		"filesystem": {
			worker("a", "storage: {filesystems: [{device: /dev/a, format: ext4, label: fifteen-letters}]}"),
			worker("b", "storage: {filesystems: [{device: /dev/a, format: xfs}]}"), "filesystems[0]", "12 characters",
		},
	} {
		t.Run(name, func(t *testing.T) {
			configs := read(t, c.first+c.second).Configs
			check := func(want ...string) {
				t.Helper()
				rendered, d := renderer.Render(configs)
				if rendered != nil || len(d) != 1 {
					t.Fatalf("want one error, got:\n%s", d)
				}
				contains(t, d.String(), want...)
				if text := d.String(); !strings.Contains(text, "configs a, b") {
					contains(t, text, "config a", "config b")
				}
			}
			check("in.yaml:10: error: ", c.field+": ", c.want)

			var kept renderer.Config
			if err := kept.UnmarshalBinary(must(configs[1].MarshalBinary())); err != nil {
				t.Fatal(err)
			}
			configs[1] = &kept
			check("in.yaml:5: error: ", c.want)
		})
	}
}

func TestReleaseHold(t *testing.T) {
	stamp := func(key, release, text string) string {
		return strings.Replace(text, "labels:", fmt.Sprintf("annotations: {%s: %s}, labels:", key, release), 1)
	}
	const ours, mcos = "lockstep/release", "machineconfiguration.openshift.io/release-image-version"
	image, kubelet := config("os", "worker", "osImageURL: "+pinned), config("kubelet", "worker", "")
	for text, want := range map[string]string{
		image + kubelet:                                          "",
		stamp(ours, "2", kubelet):                                "",
		stamp(ours, "2", image) + kubelet:                        "",
		stamp(mcos, "2", image) + stamp(ours, "2", kubelet):      "",
		stamp(ours, "1.1", image) + stamp(mcos, "1.10", kubelet): `the release stamps disagree: "1.1" on config os; "1.10" on config kubelet`,
		image + stamp(ours, "2", kubelet):                        `config os supplies the OS image and has no release stamp, but there is "2" on config kubelet`,
	} {
		rendered, _ := render(t, text)
		equal(t, rendered.Held, want)
	}
}

func TestConfigsAreSharedSafely(t *testing.T) {
	objects := read(t, everything()+worker("99-more", files("{path: /etc/hosts, user: {id: 1}}")+", "+units("{name: app.service, dropins: [{name: 00.conf}]}")))
	before := must(objects.Configs[0].MarshalBinary())
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			rendered, _ := renderer.Render(objects.Configs)
			must(rendered.Ignition(loader(objects)))
			*rendered.Spec.GetUnits()[0].Enabled = false
			rendered.Spec.Extensions[0] = "changed"
			objects.Configs[0].Labels()["changed"] = ""
		})
	}
	group.Wait()
	equal(t, must(objects.Configs[0].MarshalBinary()), before)
}

func manyConfigs(count int) string {
	var text strings.Builder
	for i := range count {
		text.WriteString(worker(fmt.Sprintf("c%05d", i), files(fmt.Sprintf(`{path: /etc/%d, contents: {source: "data:,%d"}}`, i, i))+
			", "+users(fmt.Sprintf("{name: core, sshAuthorizedKeys: [key%d]}", i))))
	}
	return text.String()
}

func TestFiveThousandConfigs(t *testing.T) {
	rendered, _ := render(t, manyConfigs(5000))
	equal(t, len(rendered.Spec.GetFiles()), 5000)
	equal(t, rendered.Spec.GetUsers()[0].GetSshAuthorizedKeys()[4999], "key4999")
}

func BenchmarkRender(b *testing.B) {
	objects, _ := renderer.Read(input(manyConfigs(5000)), renderer.Options{})
	for b.Loop() {
		if _, d := renderer.Render(objects.Configs); d.HasErrors() {
			b.Fatal(d)
		}
	}
}
