package renderer_test

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/lockstep-fleet/lockstep/renderer"
)

const (
	cleanButane = `variant: fcos
version: 1.6.0
storage:
  files:
    - path: /etc/a
      mode: 0644
      user: {id: 0}
      contents:
        inline: "a+b\r\n"
        compression: ""
systemd:
  units:
    - name: a.service
      mask: true
      contents: |
        [Unit]
        Description=😀
`
	cleanIgnition = `{
  "ignition": {"version": "3.4.0"},
  "storage": {"files": [{"path": "/etc/a", "mode": 420, "user": {"id": 0}, "contents": {"source": "data:,a%2Bb%0D%0A"}}]},
  "systemd": {"units": [{"name": "a.service", "mask": true, "contents": "[Unit]\nDescription=😀\n"}]}
}
`
)

func TestEachFormatAsPeopleSaveIt(t *testing.T) {
	with := func(pairs ...string) func(string) string { return strings.NewReplacer(pairs...).Replace }
	crlf := with("\n", "\r\n")
	ways := map[string]func(string) string{
		"BOM":  func(s string) string { return "\uFEFF" + s },
		"CRLF": crlf,
		"PowerShell": func(s string) string {
			return must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf(s)))
		},
		"UTF-16BE": func(s string) string {
			return must(unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(s))
		},
		"empty documents": func(s string) string { return "# a\n---\n---\n" + s + "---\n# b\n---\n" },
		"anchors":         with("mode: 0644", "<<: &m {mode: 0644}", "{id: 0}", "&root {id: 0}\nINDENTgroup: *root", `"mode": 420`, `"mode": &m 420`),
		"quoted numbers":  with("0644", `"0644"`, "420", `"420"`, ": 0}", `: "0"}`, "1.6.0", `"1.6.0"`),
		"0o644":           with("0644", "0o644", "420", "0o644"),
	}
	const contents, unit = "a+b\r\n", "[Unit]\nDescription=😀\n"
	hashes := map[string]bool{}
	for format, c := range map[string]struct{ text, indent string }{
		"MachineConfig": {strings.Replace(cleanYAML, "%FF", "", 1), "        "}, "Butane": {cleanButane, "      "}, "Ignition": {cleanIgnition, ""},
	} {
		for way, save := range ways {
			t.Run(format+"/"+way, func(t *testing.T) {
				objects, d := renderer.Read(input(strings.ReplaceAll(save(c.text), "INDENT", c.indent)), renderer.Options{Pool: "worker", ForApply: true})
				if len(d) > 0 {
					t.Fatal(d)
				}
				rendered, _ := renderer.Render(objects.Configs)
				file := rendered.Spec.GetFiles()[0]
				equal(t, file.GetMode(), 0o644)
				equal(t, string(objects.Contents[file.GetContents().GetDigest()]), contents)
				equal(t, string(objects.Contents[rendered.Spec.GetUnits()[0].GetContents().GetDigest()]), unit)
				hashes[rendered.Hash] = true
			})
		}
	}
	equal(t, len(hashes), 1)
}

func TestALocalUnitAsPeopleSaveIt(t *testing.T) {
	const unit = "[Unit]\nDescription=é\n"
	wide := must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(unit))
	for saved, want := range map[string]string{unit: unit, wide: unit, "\uFEFF" + unit: "\uFEFF" + unit} {
		folder := butaneFolder{{Path: "a", Data: []byte(saved)}}
		objects, found := readButane(butaneDocument("fcos 1.5.0", units("{name: a.service, contents_local: a}")), folder.local)
		if len(found) > 0 {
			t.Fatal(found)
		}
		equal(t, string(objects.Contents[objects.Configs[0].Blobs()[0].GetDigest()]), want)
	}
}
