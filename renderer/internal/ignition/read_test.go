package ignition

import (
	"fmt"
	"strings"
	"testing"

	"github.com/coreos/ignition/v2/config/v3_6_experimental"
	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/internal/canonical"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

func decodeText(t *testing.T, text string) types.Config {
	t.Helper()
	parser := manifest.Parser{Report: &manifest.Report{}}
	for doc := range parser.Documents("in.json", []byte(text)) {
		cfg, _ := decode(doc)
		cfg.Ignition.Version = Version
		return cfg
	}
	t.Fatal(parser.Report.Diagnostics())
	return types.Config{}
}

// The config has keys from every version, and the fields whose Go types changed between versions.
func TestDecodeAgreesWithIgnition(t *testing.T) {
	const template = `{
		"ignition": {"version": %q, "proxy": {"noProxy": ["a"]}},
		"kernelArguments": {"shouldExist": ["a"]},
		"passwd": {"users": [{"name": "a", "shouldExist": false}]},
		"storage": {
			"links": [{"path": "/a", "target": "/b"}],
			"raid": [{"name": "a", "level": "raid1", "devices": ["/dev/a"]}],
			"filesystems": [{"device": "/dev/a", "format": "xfs", "mountOptions": ["ro"]}],
			"luks": [
				{"name": "a", "device": "/dev/a", "discard": true, "clevis": {"custom": {"pin": "tpm2", "config": "{}"}}},
				{"name": "b", "device": "/dev/b", "cex": {"enabled": true}}
			]
		}
	}`
	for version := range spec3 {
		text := fmt.Sprintf(template, version)
		want, report, err := v3_6_experimental.ParseCompatibleVersion([]byte(strings.Replace(text, latest, types.MaxVersion.String(), 1)))
		if err != nil {
			t.Fatalf("%s: %v: %s", version, err, report)
		}
		want.Ignition.Version = Version
		if got, want := string(canonical.JSON(decodeText(t, text))), string(canonical.JSON(want)); got != want {
			t.Errorf("%s:\ngot  %s\nwant %s", version, got, want)
		}
	}
}

func TestTangAdvertisementSurvives(t *testing.T) {
	cfg := decodeText(t, `{"ignition": {"version": "3.4.0"}, "storage": {"luks": [{"clevis": {"tang": [{"advertisement": "{}"}]}}]}}`)
	if cfg.Storage.Luks[0].Clevis.Tang[0].Advertisement == nil {
		t.Error("the advertisement was lost, so first boot would need the Tang server")
	}
}
