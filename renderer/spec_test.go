package renderer_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/renderer"
)

func TestSpecialModeBitsFollowTheDeclaredVersion(t *testing.T) {
	for _, mode := range []uint32{0o1777, 0o1733, 0o1770, 0o2755, 0o2770, 0o3775, 0o4111, 0o4755, 0o6750, 0o7777} {
		// Butane writes its modes into Ignition as decimals.
		entries := func(format string) string {
			return fmt.Sprintf("storage: {files: [{path: /a, mode: "+format+"}], directories: [{path: /b, mode: "+format+"}]}", mode)
		}
		for text, carried := range map[string]bool{
			config("a", "worker", ignition("3.6.0", entries("%[1]d"))):       true,
			config("a", "worker", ignition("3.5.0", entries("%[1]d"))):       false,
			config("a", "worker", ignition("2.2.0", entries("%[1]d"))):       false,
			butaneDocument("fcos 1.7.0", entries("0%[1]o")):                  true,
			butaneDocument("flatcar 1.2.0-experimental", entries("0o%[1]o")): true,
			butaneDocument("fcos 1.6.0", entries("0%[1]o")):                  false,
		} {
			objects, found := readButane(text, nil)
			if objects == nil || (len(found) == 0) != carried {
				t.Fatalf("%s\ngave:\n%s", text, found)
			}
			want, version := mode, `"3.6.0"`
			if !carried {
				want, version = mode&0o777, `"3.5.0"`
			}
			rendered, _ := renderer.Render(objects.Configs)
			equal(t, []uint32{rendered.Spec.GetFiles()[0].GetMode(), rendered.Spec.GetDirectories()[0].GetMode()}, []uint32{want, want})
			printed := string(must(rendered.MachineConfig("a", loader(objects))))
			contains(t, printed, version)
			again, _ := render(t, printed)
			equal(t, again.Hash, rendered.Hash)
		}
	}
}

func TestAMergedConfigHasItsOwnVersion(t *testing.T) {
	for _, c := range []struct {
		outer, inner string
		want         uint32
	}{{"fcos 1.7.0", "3.5.0", 0o755}, {"fcos 1.6.0", "3.6.0", 0o4755}} {
		inner := "{ignition: {version: " + c.inner + "}, " + files("{path: /a, mode: 04755}") + "}"
		rendered, _ := render(t, butaneDocument(c.outer, "ignition: {config: {merge: [{inline: '"+inner+"'}]}}"))
		equal(t, rendered.Spec.GetFiles()[0].GetMode(), c.want)
	}
}

func TestSpec36ChangesNoHash(t *testing.T) {
	const body = "storage: {files: [{path: /a}], filesystems: [{device: /dev/vdb, format: xfs}]}"
	equal(t, stored(t, config("a", "worker", ignition("3.6.0", body))), stored(t, worker("a", body)))
}

func TestWhatTheSpecAllowsIsRead(t *testing.T) {
	own := func(fields string) string {
		return config("a", "worker", "config: {ignition: {version: 3.6.0, "+fields+"}}")
	}
	const empty = `%7B%22ignition%22:%7B%22version%22:%223.0.0%22%7D%7D`
	for name, text := range map[string]string{
		"the root's mount unit": worker("a", units(`{name: "-.mount", dropins: [{name: a.conf, contents: "[Mount]\n"}]}`)),
		"the root slice":        worker("a", units(`{name: "-.slice", contents: "[Slice]\n"}`)),
		"a rule for it":         configuration(`units: [{name: "-.mount", actions: [{type: Reload, reload: {serviceName: "-.mount"}}]}]`),
		"two equal fragments":   own(`config: {merge: [{source: "data:,` + empty + `"}, {source: "data:text/plain,` + empty + `"}]}`),
		"one authority twice":   own(`security: {tls: {certificateAuthorities: [{source: "data:,a"}, {source: "data:;base64,YQ=="}]}}`),
	} {
		if _, found := renderer.Read(input(text), renderer.Options{ForApply: true}); len(found) > 0 {
			t.Errorf("%s: %s", name, found)
		}
	}
}

func TestPrintedIgnitionDeletesNoKeptData(t *testing.T) {
	rendered, objects := render(t, worker("a", `storage: {filesystems: [{device: /dev/vdb, format: xfs, path: /var}],
  files: [{path: /var/a, contents: {source: "data:,a"}}], links: [{path: /var/b, target: /b}]}`))
	equal(t, strings.Contains(string(must(rendered.Ignition(loader(objects)))), "overwrite"), false)
}

func TestWhatATemplateOrAWordProcessorLeftWarns(t *testing.T) {
	argument := func(word string) string { return config("a", "worker", "kernelArguments: ['"+word+"']") }
	for name, c := range map[string]struct{ text, want string }{
		"Helm":            {argument("hugepages={{ .Values.n }}"), `kernelArguments[0]: "{{" looks like a template`},
		"envsubst":        {worker("a", "kernelArguments: {shouldNotExist: ['a=${SECRET}']}"), `shouldNotExist[0]: "${" looks like`},
		"curly quotes":    {argument("a=“SECRET b”"), "the curly quote '“'"},
		"no-break space":  {argument("a\u00a0b"), "no-break space or another invisible character (U+00A0)"},
		"zero width":      {argument("a\u200b"), "U+200B"},
		"en dash":         {argument("nosmt–force"), "the dash U+2013"},
		"end of a path":   {worker("a", files("{path: '/etc/a '}")), "files[0].path: a name in the path starts or ends with a space"},
		"inside a path":   {worker("a", files("{path: '/etc /a'}")), "ends with a space"},
		"path's template": {worker("a", files("{path: '/etc/{{ name }}'}")), "template"},
		"link's target":   {worker("a", "storage: {links: [{path: /a, target: '/b '}]}"), "links[0].target: "},
		"mount point":     {worker("a", "storage: {filesystems: [{device: /dev/a, format: xfs, path: '/var '}]}"), "filesystems[0].path: "},
		"user's name":     {worker("a", users("{name: '${USER}'}")), "users[0].name: "},
		"shell":           {worker("a", users("{name: a, shell: '/bin/sh '}")), "users[0].shell: "},
		"drop-in's name":  {worker("a", units("{name: a.service, dropins: [{name: '10–a.conf'}]}")), "dropins[0].name: "},
		"rule's path":     {configuration("files: [{path: '/etc/a ', actions: [{type: None}]}]"), "files[0].path: "},
	} {
		t.Run(name, func(t *testing.T) { finding(t, c.text, renderer.Options{}, false, c.want) })
	}
	meant := argument(`a="b c" $tuned_params`) + worker("b", files("{path: '/srv/Café menu/a-b'}"))
	_, found := renderer.Read(input(meant), renderer.Options{})
	equal(t, found.String(), "")
}
