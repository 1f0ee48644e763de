package renderer_test

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/coreos/ignition/v2/config/v3_5"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

// There is no flag to rewrite these: stores hold the bytes, and machines the hash.
func TestStoredFormAndHashNeverChange(t *testing.T) {
	const hash = "d86e5ac9489e97099f98bc8dd2ba1ce0"
	golden := bytes.TrimSpace(must(os.ReadFile("testdata/everything.format1.json")))
	equal(t, stored(t, everything()), string(golden))

	var c renderer.Config
	if err := c.UnmarshalBinary(golden); err != nil {
		t.Fatal(err)
	}
	rendered, _ := renderer.Render([]*renderer.Config{&c})
	equal(t, rendered.Name("worker"), "rendered-worker-"+hash)
	equal(t, []string{c.Name(), c.Release(), c.File()}, []string{"50-everything", "2026.1", ""})
}

func TestUnmarshalRefuses(t *testing.T) {
	for data, want := range map[string]string{
		`{"format":4,"spec":[]}`: "format 4, and this release reads only up to 3",
		`{"format":1,"spec":[]}`: "damaged",
		`{}`:                     "damaged",
		``:                       "damaged",
	} {
		err := new(renderer.Config).UnmarshalBinary([]byte(data))
		if err == nil {
			t.Fatalf("%s was accepted", data)
		}
		contains(t, err.Error(), want)
	}
}

func TestPathsAndBlobs(t *testing.T) {
	objects := read(t, everything())
	c := objects.Configs[0]
	equal(t, c.File(), "in.yaml")
	equal(t, c.Paths(), []string{
		"/etc/app", "/etc/app/app.conf", "/etc/app/same.conf", "/etc/hosts", "/etc/localtime",
		"/etc/systemd/system/app.service", "/etc/systemd/system/app.service.d/10-nice.conf",
		"/etc/systemd/system/app.service.d/20-old.conf", "/etc/systemd/system/cups.service",
	})
	var digests []string
	for _, blob := range c.Blobs() {
		digests = append(digests, blob.GetDigest())
		equal(t, int64(len(objects.Contents[blob.GetDigest()])), blob.GetSize())
	}
	equal(t, digests, slices.Sorted(maps.Keys(objects.Contents)))
}

func TestPrintedFormsReadBack(t *testing.T) {
	rendered, objects := render(t, everything())
	equal(t, stored(t, string(must(objects.Configs[0].MachineConfig(loader(objects))))), stored(t, everything()))

	again, _ := render(t, string(must(rendered.MachineConfig("a", loader(objects)))))
	equal(t, again.Spec, rendered.Spec)

	cfg, report, err := v3_5.ParseCompatibleVersion(must(rendered.Ignition(loader(objects))))
	if err != nil || len(report.Entries) > 0 {
		t.Fatalf("Ignition refuses the output: %v\n%s", err, report)
	}
	written, appended := cfg.Storage.Files[0], cfg.Storage.Files[1]
	equal(t, *written.Contents.Source, "data:;base64,b24=")
	equal(t, []*bool{written.Overwrite, appended.Overwrite, cfg.Storage.Directories[0].Overwrite}, []*bool{new(true), nil, nil})
}

func TestALinksOverwriteIsExportedButNotPrintedForIgnition(t *testing.T) {
	const config = `{apiVersion: machineconfiguration.openshift.io/v1, kind: MachineConfig,
  metadata: {name: a, labels: {machineconfiguration.openshift.io/role: worker}},
  spec: {config: {ignition: {version: 3.5.0}, storage: {links: [{path: /etc/issue.net, target: issue, overwrite: true}]}}}}`
	rendered, objects := render(t, config)
	equal(t, stored(t, string(must(objects.Configs[0].MachineConfig(loader(objects))))), stored(t, config))

	forIgnition := string(must(rendered.Ignition(loader(objects))))
	contains(t, forIgnition, "/etc/issue.net")
	equal(t, strings.Contains(forIgnition, "overwrite"), false)

	again, _ := render(t, string(must(rendered.MachineConfig("a", loader(objects)))))
	equal(t, again.Hash, rendered.Hash)
}

func TestLoaderFailures(t *testing.T) {
	rendered, _ := render(t, everything())
	gone := errors.New("gone")
	if _, err := rendered.Ignition(func(*lockstepv1.Blob) ([]byte, error) { return nil, gone }); !errors.Is(err, gone) {
		t.Errorf("got %v, want the loader's error", err)
	}
	if _, err := rendered.Ignition(func(*lockstepv1.Blob) ([]byte, error) { return []byte("other"), nil }); err == nil {
		t.Error("bytes with another digest were printed")
	}
}
