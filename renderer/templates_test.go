package renderer_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/expand"
	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

const templated = `values: {workers: 4, version: 1.10, mode: 0644, big: 1000000, text: "4", list: [a, ~, true], map: {}}
node_values:
  web-1: {workers: 16}
on_change: none
storage:
  files:
    - path: /etc/app.conf
      template: true
      contents:
        inline: |
          {{ .Node.Name }} {{ .Node.Labels.rack }} {{ .Facts.arch }}
          {{ toJson .Values }}
      append: [{secret: db/password}, {inline: " {{ .Values.mode }}"}]
    - {path: /etc/literal, contents: {inline: "{{ .Values.workers }}"}}
    - {path: /etc/password, contents: {secret: db/password}}
systemd:
  units:
    - name: app.service
      enabled: true
      template: true
      contents: "{{ if true }}[Service]\nExecStart=/bin/app {{ .Values.workers }}{{ end }}"
      dropins: [{name: a.conf, template: true, contents: "{{ if false }}x{{ end }}"}]`

func TestTemplatesAreExpandedForANode(t *testing.T) {
	rendered, objects := render(t, native("a", templated))
	equal(t, rendered.NodeValues, map[string]string{"web-1": `{"workers":16}`})
	node := renderer.Node{Name: "web-1", Labels: map[string]string{"rack": "r7"}, Facts: map[string]string{"arch": "amd64"}}
	own, found := rendered.ForNode(node, loader(objects))
	if own == nil {
		t.Fatal(found)
	}
	var got string
	for _, part := range append([]*lockstepv1.Blob{own.Spec.GetFiles()[0].GetContents()}, own.Spec.GetFiles()[0].GetAppends()...) {
		got += string(own.Contents[part.GetDigest()])
	}
	equal(t, got, "web-1 r7 amd64\n"+
		`{"big":1000000,"list":["a",null,true],"map":{},"mode":"0644","text":"4","version":1.10,"workers":16}`+"\n(secret db/password) 0644")
	equal(t, own.Spec.GetFiles()[1], rendered.Spec.GetFiles()[1])
	equal(t, expand.Needed(own.Spec), false)

	node.Labels = nil
	_, found = rendered.ForNode(node, loader(objects))
	contains(t, found.String(), "in.yaml:16: error: storage.files[0].contents.inline: for node web-1: /etc/app.conf:", "--label rack=VALUE")

	plain := string(must(rendered.Ignition(loader(objects))))
	if contains(t, plain, "/etc/literal"); strings.Contains(plain, "app.") || strings.Contains(plain, "/etc/password") {
		t.Errorf("Ignition is given a template or a secret:\n%s", plain)
	}
}

func TestIgnitionIsGivenNoHardLinkToAFileThatItIsNotGiven(t *testing.T) {
	rendered, objects := render(t, native("a", `storage:
  files: [{path: /etc/own, template: true, contents: {inline: "{{ .Node.Name }}"}}, {path: /etc/plain, contents: {inline: x}}]
  links: [{path: /etc/to-own, target: /etc/own, hard: true}, {path: /etc/to-plain, target: /etc/plain, hard: true}]
`))
	document := string(must(rendered.Ignition(loader(objects))))
	equal(t, []bool{strings.Contains(document, "/etc/to-own"), strings.Contains(document, "/etc/to-plain")}, []bool{false, true})
}

func TestTemplatesAndValuesAreStoredAndPrinted(t *testing.T) {
	rendered, objects := render(t, native("a", templated))
	saved := stored(t, native("a", templated))
	contains(t, saved, `"format":3`)
	var config renderer.Config
	if err := config.UnmarshalBinary([]byte(saved)); err != nil {
		t.Fatal(err)
	}
	equal(t, stored(t, string(must(config.MachineConfig(loader(objects))))), saved)
	again, _ := renderer.Render(read(t, string(must(rendered.MachineConfig("merged", loader(objects))))).Configs)
	equal(t, again.Spec, rendered.Spec)
	equal(t, again.NodeValues, rendered.NodeValues)
	if err := validator(t)(native("a", templated)); err != nil {
		t.Error(err)
	}
}

func TestWhatCountsInTheHash(t *testing.T) {
	hash := func(body string) string {
		rendered, _ := render(t, native("a", body))
		return rendered.Hash
	}
	plain, template := files("{path: /a, contents: {inline: x}}"), files("{path: /a, template: true, contents: {inline: x}}")
	equal(t, hash(plain+"\nvalues: {a: 1}"), hash(plain))
	equal(t, hash(template+"\nnode_values: {n: {a: 1}}"), hash(template))
	equal(t, hash(template+"\nvalues: {a: 1, b: 2}"), hash(template+"\nvalues: {b: 2, a: 1}"))
	seen := map[string]bool{}
	for _, body := range []string{
		plain, template, template + "\nvalues: {a: 1}", template + "\nvalues: {a: '1'}",
		files("{path: /a, contents: {secret: a}}"), files("{path: /a, contents: {secret: b}}"),
	} {
		if seen[hash(body)] {
			t.Errorf("%s has the hash of another config", body)
		}
		seen[hash(body)] = true
	}
}

func TestTemplatesSecretsAndTheirModesGoWithTheContents(t *testing.T) {
	own := func(name, keys string) string { return native(name, files("{path: /a, "+keys+"}")) }
	secret, template := "contents: {secret: s}", `template: true, contents: {inline: '{{ secret "s" }}'}`
	mco := func(name, keys string) string { return worker(name, files("{path: /a, "+keys+"}")) }
	for _, c := range []struct{ configs, want string }{
		{own("a", secret), "600 secret"},
		{own("a", template), "600 template"},
		{own("a", "template: true, contents: {inline: x}"), "644 template"},
		{own("a", secret+", mode: 0640"), "640 secret"},
		{own("a", "append: [{secret: s}]"), "600"},
		{own("a", secret) + mco("b", "mode: 0640"), "640 secret"},
		{own("a", template) + mco("b", `contents: {source: "data:,{{"}`), "644"},
		{own("a", secret) + mco("b", `contents: {source: "data:,secret-s"}`), "644"},
		{mco("a", `mode: 0644, contents: {source: "data:,x"}`) + own("b", secret), "600 secret"},
		{mco("a", `mode: 0644, contents: {source: "data:,x"}`) + own("b", "append: [{secret: s}]"), "600"},
		{own("a", "append: [{secret: s}]") + mco("b", `mode: 0644, contents: {source: "data:,x"}`), "600"},
		{own("a", secret+", mode: 0640") + mco("b", `mode: 0644, append: [{source: "data:,x"}]`), "640 secret"},
		{own("a", secret) + mco("b", `mode: 0440, append: [{source: "data:,x"}]`), "440 secret"},
		{own("a", secret) + mco("b", "mode: 0644"), "644 secret"},
		{own("a", secret+", mode: 0644"), "644 secret"},
		{mco("a", "mode: 0755") + own("b", secret) + own("c", "contents: {inline: x}"), "755"},
	} {
		rendered, _ := render(t, c.configs)
		file := rendered.Spec.GetFiles()[0]
		got := fmt.Sprintf("%o", file.GetMode())
		if file.GetContents().GetTemplate() {
			got += " template"
		} else if file.GetContents().GetSecret() != "" {
			got += " secret"
		}
		if got != c.want || file.GetKeep().GetMode() {
			t.Errorf("%s gives %s, and not %s", c.configs, got, c.want)
		}
	}
}

func TestValuesAreMergedByKey(t *testing.T) {
	rendered, _ := render(t, native("a", "values: {a: {x: 1}, b: 1}\nnode_values: {n: {a: 1, b: 1}}")+
		native("b", "values: {a: {y: 2}}\nnode_values: {n: {a: 2}, m: {}}\n"+files("{path: /a, template: true, contents: {inline: x}}")))
	equal(t, rendered.Spec.GetValues(), `{"a":{"y":2},"b":1}`)
	equal(t, rendered.NodeValues, map[string]string{"n": `{"a":2,"b":1}`})
}

func TestATemplateInALocalFileOrATree(t *testing.T) {
	readLocal := func(source, body string) (*renderer.Objects, renderer.Diagnostics) {
		in := input(native("a", body))
		in[0].Local = func(path string, tree bool) ([]*lockstepv1.LocalFile, error) {
			if tree {
				return []*lockstepv1.LocalFile{{Path: path, Folder: true}, {Path: path + "/a", Data: []byte(source), Executable: true}}, nil
			}
			return []*lockstepv1.LocalFile{{Path: path, Data: []byte(source)}}, nil
		}
		return renderer.Read(in, renderer.Options{})
	}
	_, found := readLocal("a\nb\n{{ nope }}", files("{path: /a, template: true, contents: {local: a.tmpl}}"))
	contains(t, found.String(), `in.yaml:6: error: storage.files[0].contents.local: a.tmpl:3: there is no function "nope"`)
	objects, found := readLocal(`{{ secret "s" }}`, "storage: {files: [{path: /a, template: true}], trees: [{local: t}]}")
	if objects == nil {
		t.Fatal(found)
	}
	rendered, _ := renderer.Render(objects.Configs)
	equal(t, rendered.Spec.GetFiles()[0].GetMode(), 0o700)
}

func TestMistakesWithTemplates(t *testing.T) {
	for body, finding := range map[string]string{
		strings.Replace(templated, "toJson", "toXml", 1):                                    `in.yaml:17: error: storage.files[0].contents.inline: there is no function "toXml"`,
		files(`{path: /a, template: true, contents: {inline: "a\n{{ end }}"}}`):             "line 2 of the template: unexpected {{end}}",
		files("{path: /a, template: true}"):                                                 "template: there are no contents",
		files("{path: /a, template: true, absent: true}"):                                   "an absent path has only",
		files("{path: /a, template: true, contents: {source: 'https://a.example/b'}}"):      "remote contents cannot be a template",
		files("{path: /a, template: true, contents: {secret: s}}"):                          "never a template",
		files("{path: /a, contents: {secret: s, inline: x}}"):                               "a secret is the whole",
		files("{path: /a, contents: {secret: 'hunter2!'}}"):                                 "this is not a secret's name",
		files("{path: /etc/systemd/system/a.service.d/a.conf, contents: {secret: s}}"):      "LoadCredential=",
		units(`{name: a.service, template: true, contents: '{{ secret "s" }}'}`):            "EnvironmentFile=",
		units(`{name: a.service, dropins: [{name: a.conf, template: true}]}`):               "there are no contents",
		files("{path: /a, template: true, contents: {source: 'data:,%FF%FE%7B%00%7B%00'}}"): "save it as UTF-8",
		"values: [a]":                "values are a mapping",
		"values: {a: off}":           "warning: values.a: this is text",
		"values: {a: !!binary /w==}": "UTF-8",
		"values: {a: " + strings.Repeat("[", 40) + strings.Repeat("]", 40) + "}": "nested deeper",
		"values: {a: " + strings.Repeat("x", 1<<20) + "}":                        "limit of 1 MiB",
		"node_values: {web-1: 4}":                                                "node_values.web-1: values are a mapping",
		"node_values: {'web-*': {a: 1}}":                                         "patterns",
		"node_values: {web-1: {a: " + strings.Repeat("x", 64<<10) + "}}":         `"web-1" are larger than the limit of 64 KiB`,
	} {
		_, found := renderer.Read(input(native("a", body)), renderer.Options{})
		if contains(t, found.String(), finding); strings.Contains(found.String(), "hunter2") {
			t.Errorf("a value is quoted: %s", found)
		}
	}
	_, found := renderer.Read(input("variant: fcos\nversion: 1.6.0\n"+files("{path: /a, template: true}")), renderer.Options{Pool: "worker"})
	contains(t, found.String(), "declare the variant lockstep")
}

func TestWhatWouldBeWrittenUnexpandedIsPointedOut(t *testing.T) {
	const forgotten = "notice: %s: this looks like a template"
	for body, finding := range map[string]string{
		files("{path: /a, contents: {inline: '{{ .Node.Name }}'}}"):                   fmt.Sprintf(forgotten, "storage.files[0].contents.inline"),
		files(`{path: /a, append: [{inline: '{{- secret "s" }}'}]}`):                  fmt.Sprintf(forgotten, "storage.files[0].append[0].inline"),
		units("{name: a.service, contents: '# {{ quote .Values.a }}'}"):               fmt.Sprintf(forgotten, "systemd.units[0].contents"),
		files("{path: /a, template: false, contents: {inline: '{{ .Node.Name }}'}}"):  "",
		files("{path: /a, contents: {inline: '{{ .Labels.job }} {% if a %}'}}"):       "",
		files(`{path: /a, template: true, contents: {inline: "a\n{% if a %}"}}`):      "line 2 of the template: this looks like Jinja",
		files(`{path: /a, template: true, contents: {inline: '{{ "{%" }} if a %}'}}`): "",
		"values: {a: '{{ .Node.Name }}.example.com'}":                                 "notice: values.a: a value is never expanded",
	} {
		_, found := renderer.Read(input(native("a", "on_change: none\n"+body)), renderer.Options{})
		if contains(t, found.String(), finding); finding == "" && len(found) > 0 || found.HasErrors() {
			t.Errorf("%s gives %s", body, found)
		}
	}
}
