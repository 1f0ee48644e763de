package pin

import (
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/renderer"
)

func TestWhatOfflineRefusesNamesTheFlag(t *testing.T) {
	const (
		head   = "variant: openshift\nversion: 4.14.0\n"
		source = "source: 'https://a.test/a?key=SECRET'"
	)
	hash := ", verification: {hash: sha256-" + strings.Repeat("0", 64) + "}"
	for text, refused := range map[string]bool{
		head + "ignition: {config: {merge: [{" + source + hash + "}]}}":                                            true,
		head + "ignition: {config: {replace: {" + source + "}}}":                                                   true,
		head + "ignition: {security: {tls: {certificate_authorities: [{" + source + "}]}}}":                        true,
		head + "storage: {files: [{path: /a, contents: {" + source + "}}]}":                                        true,
		head + "storage: {files: [{path: /a, contents: {" + source + hash + "}}]}":                                 false,
		"apiVersion: machineconfiguration.openshift.io/v1\nkind: MachineConfig\nspec: {osImageURL: 'a.test/os:9'}": true,
	} {
		_, found := renderer.Read([]renderer.File{{Name: "a.yaml", Data: []byte(text)}},
			renderer.Options{Pool: "worker", ForApply: true, Pin: Offline})
		if got := found.String(); found.HasErrors() != refused || strings.Contains(got, "--offline") != refused || strings.Contains(got, "SECRET") {
			t.Errorf("%s\ngave %q", text, got)
		}
	}
}
