package input

import (
	"strings"
	"testing"
)

func TestAKustomizationThatWouldChangeTheConfigsIsRefused(t *testing.T) {
	const (
		both    = "resources:\n- a.yaml\n- sub\n"
		patches = "patches: [{path: patch.yaml}]\n"
	)
	for name, c := range map[string]struct{ file, text, want string }{
		"a plain list":    {"d/kustomization.yaml", "kind: Kustomization\nnamespace: a\npatches: []\n" + both, ""},
		"another app's":   {"d/app/kustomization.yaml", "resources: [pod.yaml]\n" + patches, ""},
		"patches":         {"d/kustomization.yaml", both + patches, "d/kustomization.yaml:4: error: patches: "},
		"a name prefix":   {"d/Kustomization", both + "namePrefix: a-\n", ":4: error: namePrefix: "},
		"labels":          {"d/kustomization.yml", both + "commonLabels: {a: b}\n", ":4: error: commonLabels: "},
		"a component":     {"d/kustomization.yaml", both + "components: [app]\n", ":4: error: components: "},
		"a generator":     {"d/app/kustomization.yaml", "generators: [pod.yaml]\n", ":1: error: generators: "},
		"a file left out": {"d/kustomization.yaml", "resources:\n# - a.yaml\n- sub\n", "error: resources: the kustomization leaves out d/a.yaml,"},
		"a folder too":    {"d/kustomization.yaml", "resources: [./a.yaml]\n", "leaves out d/sub/b.yaml,"},
		"a remote base":   {"d/kustomization.yaml", both + "- https://a.test/base\n", ":4: error: resources: the kustomization lists something"},
		"a base outside":  {"d/kustomization.yaml", both + "- ../base\n", ":4: error: resources: the kustomization lists something"},
		"a spare name":    {"d/kustomization.yaml", both + "- c.yaml.in\n", ":4: error: resources: the kustomization lists something"},
		"an overlay":      {"d/prod/kustomization.yaml", "resources: [../sub]\n", "builds on configs outside its folder"},
		"a broken one":    {"d/kustomization.yaml", "resources: [", "cannot be read"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			write(t, map[string]string{
				c.file: c.text, "d/a.yaml": config("a"), "d/c.yaml.in": config("c"), "d/own.bu": butane, "base/e.yaml": config("e"),
				"d/sub/b.yaml": config("b"), "d/sub/kustomization.yaml": "resources: [b.yaml]\n", "d/app/pod.yaml": "kind: Pod\n",
			})
			got, found := read(t, "", "d")
			if c.want == "" {
				equal(t, got, []string{"d/a.yaml=a", "d/own.bu=own", "d/sub/b.yaml=b"})
			} else if text := found.String(); got != nil || !strings.Contains(text, c.want) || !strings.Contains(text, "| lockstep apply -f -`") {
				t.Errorf("read %v, and found %q; want %q", got, text, c.want)
			}
			if named, found := read(t, "", "d/a.yaml"); len(named) != 1 {
				t.Errorf("a file that is named is refused: %s", found)
			}
		})
	}
}

func TestAFoldersSettingsForMachinesAreNotSkipped(t *testing.T) {
	object := func(apiVersion, kind string) string {
		return "apiVersion: " + apiVersion + "\nkind: " + kind + "\nmetadata: {name: a}\n"
	}
	for text, want := range map[string]string{
		object("config.openshift.io/v1", "ImageDigestMirrorSet"):             "registries.conf.d",
		object("config.openshift.io/v1", "ImageTagMirrorSet"):                "registries.conf.d",
		object("operator.openshift.io/v1alpha1", "ImageContentSourcePolicy"): "registries.conf.d",
		object("config.openshift.io/v1", "Image"):                            "registries.conf.d",
		object("config.openshift.io/v1", "ClusterImagePolicy"):               "policy.json",
		object("config.openshift.io/v1", "Node"):                             "kernel arguments",
		object("machineconfiguration.openshift.io/v1", "MachineOSConfig"):    "osImageURL",
		object("performance.openshift.io/v2", "PerformanceProfile"):          "KubeletConfig",

		`{"kind": "List", "items": [{"apiVersion": "config.openshift.io/v1", "kind": "Image"}]}`:         "registries.conf.d",
		`{"apiVersion": "config.openshift.io/v1", "kind": "ImageTagMirrorSetList", "items": [{"a": 1}]}`: "registries.conf.d",

		object("v1", "Node"): "",
		object("policy.sigstore.dev/v1beta1", "ClusterImagePolicy"): "",
	} {
		t.Chdir(t.TempDir())
		write(t, map[string]string{"a.yaml": text, "good.yaml": config("good")})
		if _, found := read(t, "", "."); len(found) != 1 || found.HasErrors() != (want != "") || !strings.Contains(found.String(), want) {
			t.Errorf("%s\ngave %q, want %q", text, found, want)
		}
	}
}
