package renderer_test

import (
	"crypto/sha512"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/types/known/durationpb"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

const cleanYAML = `apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: a
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: 3.2.0
    storage:
      files:
      - path: /etc/a
        mode: 0644
        user: {id: 0}
        contents:
          source: data:,a+b%0D%0A%FF
    systemd:
      units:
      - name: a.service
        mask: true
        contents: |
          [Unit]
          Description=😀
`

const cleanJSON = `{
	"apiVersion": "machineconfiguration.openshift.io\/v1", "kind": "MachineConfig",
	"metadata": {"name": "a", "labels": {"machineconfiguration.openshift.io\/role": "worker"}},
	"spec": {"config": {
		"ignition": {"version": "3.5.0"},
		"storage": {"files": [{"path": "\/etc\/a", "mode": 420, "user": {"id": 0}, "contents": {"source": "data:;base64,YStiDQr\/"}}]},
		"systemd": {"units": [{"name": "a.service", "mask": true, "contents": "[Unit]\nDescription=\ud83d\ude00\n"}]}
	}}
}
`

func TestSpellingsOfOneConfig(t *testing.T) {
	const contents, source = "a+b\r\n\xff", "data:,a+b%0D%0A%FF"
	with := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(cleanYAML) }
	utf16 := func(order unicode.Endianness, text string) string {
		return must(unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text))
	}
	objects := read(t, cleanYAML)
	equal(t, len(objects.Contents), 2)
	rendered, _ := renderer.Render(objects.Configs)
	equal(t, string(objects.Contents[rendered.Spec.GetFiles()[0].GetContents().GetDigest()]), contents)

	want := stored(t, cleanYAML)
	for name, text := range map[string]string{
		"JSON":              cleanJSON,
		"JSON in markers":   "# note\n---\n" + cleanJSON + "# note\n---\n",
		"JSON after marker": "--- " + cleanJSON,
		"JSON array":        "[" + cleanJSON + "]",
		"trailing comma":    strings.NewReplacer(`\ud83d\ude00`, "😀", `\/`, "/", "\t", " ", "420,", "420, \"group\": {},", "}}]}", "}},]}").Replace(cleanJSON),
		"List":              `{"kind": "List", "apiVersion": "v1", "items": [` + cleanJSON + "]}",
		"typed List":        `{"kind": "MachineConfigList", "items": [` + strings.Replace(cleanJSON, `"kind": "MachineConfig",`, "", 1) + "]}",
		"BOM":               "\uFEFF" + cleanYAML,
		"BOM after cat":     "\uFEFF# a\n\uFEFF---\n" + cleanYAML,
		"CRLF":              with("\n", "\r\n"),
		"UTF-16LE":          utf16(unicode.LittleEndian, cleanYAML),
		"UTF-16BE":          utf16(unicode.BigEndian, cleanJSON),
		"empty documents":   "%YAML 1.2\n---\n---\nnull\n---\n" + cleanYAML + "...\n---\n",
		"0o644":             with("0644", "0o644"),
		"quoted octal":      with("0644", `"0644"`),
		"quoted decimal":    with("0644", `"420"`, "true", `"true"`),
		"yes":               with("true", "yes"),
		"root by name":      with("id: 0", "name: root"),
		"overwrite":         with("mode:", "overwrite: true\n        mode:"),
		"merge keys":        "status: {a: &a {mode: 0644, path: /etc/b}}\n" + with("mode: 0644", "<<: [*a]"),
		"server's fields":   with("  name: a\n", "  name: a\n  uid: x\n  annotations: {a: b}\n") + "status: {a: b}\n",
		"unset fields":      with("spec:\n", "spec:\n  fips: false\n  kernelType: default\n  osImageURL: ''\n  extensions: null\n  kernelArguments: {}\n", "    storage:", "    networkd: {}\n    passwd: ''\n    storage:"),
		"media type":        with(source, "data:text/plain;charset=utf;base64,YStiDQr/"),
		"wrapped base64":    with(source, ">\n            data:;base64,YSti\n            DQr_"),
		"escaped base64":    with(source, "data:;base64,YStiDQr%2F"),
		"gzip and hash": with(source, fmt.Sprintf("%s\n          compression: gzip\n          verification: {hash: sha512-%x}",
			gzipped([]byte(contents)), sha512.Sum512([]byte(contents)))),
		"spec 2.0": with("3.2.0", "2.0.0", "mode:", "filesystem: root\n        mode:"),
		"spec 2.1": with("3.2.0", "2.1.0", "/etc/a", "/etc//a"),
		"spec 2.2": with("3.2.0", "2.2.0"),
		"spec 2.3": with("3.2.0", "2.3.0"),
		"spec 3.0": with("3.2.0", "3.0.0"),
	} {
		t.Run(name, func(t *testing.T) {
			objects, d := renderer.Read(input(text), renderer.Options{ForApply: true})
			if len(d) > 0 {
				t.Fatal(d)
			}
			equal(t, len(objects.Configs), 1)
			equal(t, string(must(objects.Configs[0].MarshalBinary())), want)
		})
	}
}

func TestSpec2Translation(t *testing.T) {
	for name, c := range map[string]struct{ version, old, want string }{
		"no source is empty": {"2.0.0", files("{filesystem: root, path: /a}"), files(`{path: /a, contents: {source: "data:,"}}`)},
		"create": {
			"2.0.0", users("{name: ada, create: {uid: 5, groups: [adm], shell: /bin/sh, system: true}}"),
			users("{name: ada, uid: 5, groups: [adm], shell: /bin/sh, system: true}"),
		},
		"directories and links": {
			"2.1.0", "storage: {directories: [{path: /a/, mode: 0700, user: {name: ada}}], links: [{path: /b, target: /a}]}",
			"storage: {directories: [{path: /a, mode: 0700, user: {name: ada}}], links: [{path: /b, target: /a}]}",
		},
		"enable": {
			"2.1.0", units("{name: a.service, enable: true, mask: false}, {name: b.service, enable: true, enabled: false}, {name: c.service, enable: false, contents: ''}"),
			units("{name: a.service, enabled: true}, {name: b.service, enabled: false}, {name: c.service}"),
		},
		"append": {"2.2.0", files(`{path: /a, append: true, contents: {source: "data:,b"}}`), files(`{path: /a, append: [{source: "data:,b"}]}`)},
		"last file wins whole": {
			"2.2.0", files(`{path: /a, mode: 0600}, {path: /a, contents: {source: "data:,b"}}`), files(`{path: /a, contents: {source: "data:,b"}}`),
		},
		"earlier drop-ins survive": {
			"2.2.0", units("{name: a.service, mask: true, dropins: [{name: a.conf, contents: '#1'}, {name: b.conf, contents: '#1'}]}, {name: a.service, dropins: [{name: b.conf, contents: '#2'}]}"),
			units("{name: a.service, dropins: [{name: a.conf, contents: '#1'}, {name: b.conf, contents: '#2'}]}"),
		},
		"keys are united": {
			"2.2.0", users("{name: core, gecos: x, sshAuthorizedKeys: [a, b]}, {name: core, sshAuthorizedKeys: [b, c]}"),
			users("{name: core, sshAuthorizedKeys: [a, b, c]}"),
		},
		"disks": {
			"2.3.0", "storage: {disks: [{device: /dev/a, partitions: [{number: 1, sizeMiB: 5, start: 0}]}], raid: [{name: r, level: raid1, devices: [/dev/b]}]}",
			"storage: {disks: [{device: /dev/a, partitions: [{number: 1, sizeMiB: 5, startMiB: 0}]}], raid: [{name: r, level: raid1, devices: [/dev/b]}]}",
		},
	} {
		t.Run(name, func(t *testing.T) {
			equal(t, stored(t, config("a", "worker", ignition(c.version, c.old))), stored(t, worker("a", c.want)))
		})
	}
}

func TestNamesAndRoles(t *testing.T) {
	unnamed := header + "kind: MachineConfig\nspec: {}\n"
	text := unnamed + config("b", "master", "") + unnamed
	objects, d := renderer.Read([]renderer.File{{Name: "dir/My_File.yml", Data: []byte(text)}}, renderer.Options{Pool: "infra", ForApply: true})
	if len(d) > 0 {
		t.Fatal(d)
	}
	var got []string
	for _, c := range objects.Configs {
		got = append(got, c.Name()+" "+c.Labels()[roleLabel])
	}
	equal(t, got, []string{"my-file infra", "b master", "my-file-00002 infra"})

	for _, name := range []string{"<stdin>", "", "/dev/fd/63", "---.yaml"} {
		_, d = renderer.Read([]renderer.File{{Name: name, Data: []byte(unnamed)}}, renderer.Options{})
		contains(t, d.String(), "error: metadata.name: the config has no name")
	}
	_, d = renderer.Read(input(text), renderer.Options{Pool: "a b"})
	contains(t, d.String(), `error: --pool "a b"`)
}

func TestPool(t *testing.T) {
	objects := read(t, pool(`
  machineConfigSelector: {matchExpressions: [{key: role, operator: In, values: [worker, infra]}]},
  nodeSelector: {matchLabels: {z: "", a: true}, matchExpressions: [{key: gpu, operator: DoesNotExist}]},
  paused: true, maxUnavailable: 10%, configuration: {name: old},
  rollout: {drainTimeout: 90s, healthTimeout: 1m, confirmTimeout: 1h}`))
	equal(t, objects.Pools, []*lockstepv1.PoolSpec{{
		Name:           "infra",
		ConfigSelector: "role in (infra,worker)",
		NodeSelector:   "!gpu,a=true,z=",
		Paused:         true,
		MaxUnavailable: &lockstepv1.Amount{Value: 10, Percent: true},
		Rollout: &lockstepv1.RolloutPolicy{
			DrainTimeout:   durationpb.New(90 * time.Second),
			HealthTimeout:  durationpb.New(time.Minute),
			ConfirmTimeout: durationpb.New(time.Hour),
		},
	}})
	for text, want := range map[string]*lockstepv1.Amount{"null": nil, "0": {Value: 1}, "0%": {Value: 1}, `"3"`: {Value: 3}} {
		equal(t, read(t, pool(selectors+"maxUnavailable: "+text)).Pools[0].GetMaxUnavailable(), want)
	}
}

func FuzzRead(f *testing.F) {
	for _, seed := range []string{
		cleanYAML, cleanJSON, everything(), pool(selectors + "rollout: {drainTimeout: 1m}"),
		config("a", "worker", ignition("2.2.0", files("&a {path: /a, append: true}, {<<: *a, path: /b}")+", "+users("{name: a}, {name: a}"))),
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(checkAnyInput)
}

// Fuzzing bytes seldom gets past the parser, so this puts values of each type in each place of a valid config.
func TestAnyValueInAnyPlace(t *testing.T) {
	var root yaml.Node
	if err := yaml.Unmarshal([]byte(everything()), &root); err != nil {
		t.Fatal(err)
	}
	var others yaml.Node
	if err := yaml.Unmarshal([]byte(`[null, "", -1, [null, {}]]`), &others); err != nil {
		t.Fatal(err)
	}
	var walk func(*yaml.Node)
	walk = func(parent *yaml.Node) {
		for i, child := range parent.Content {
			if parent.Kind == yaml.MappingNode && i%2 == 0 {
				continue
			}
			for _, parent.Content[i] = range others.Content[0].Content {
				checkAnyInput(t, must(yaml.Marshal(&root)))
			}
			parent.Content[i] = child
			walk(child)
		}
	}
	walk(&root)
}

// checkAnyInput holds that nothing panics, and that whatever is accepted survives being printed and being stored.
func checkAnyInput(t *testing.T, data []byte) {
	objects, d := renderer.Read([]renderer.File{{Name: "in.yaml", Data: data}}, renderer.Options{})
	equal(t, objects == nil, d.HasErrors())
	if objects == nil {
		return
	}
	for _, c := range objects.Configs {
		want := must(c.MarshalBinary())
		equal(t, stored(t, string(must(c.MachineConfig(loader(objects))))), string(want))
		var back renderer.Config
		if err := back.UnmarshalBinary(want); err != nil {
			t.Fatal(err)
		}
		equal(t, must(back.MarshalBinary()), want)
	}
	rendered, d := renderer.Render(objects.Configs)
	equal(t, rendered == nil, d.HasErrors())
}
