package renderer_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

const (
	roleLabel = "machineconfiguration.openshift.io/role"
	header    = "---\napiVersion: machineconfiguration.openshift.io/v1\n"
)

var pinned = "example.com/os@sha256:" + strings.Repeat("a", 64)

// config is a document of five lines. The last holds spec, which is the inside of a flow mapping.
func config(name, role, spec string) string {
	return header + fmt.Sprintf("kind: MachineConfig\nmetadata: {name: %q, labels: {%s: %s}}\nspec: {%s}\n", name, roleLabel, role, spec)
}

func ignition(version, body string) string {
	return fmt.Sprintf("config: {ignition: {version: %s}, %s}", version, body)
}

// worker is a config with the given sections of Ignition 3.5.
func worker(name, body string) string { return config(name, "worker", ignition("3.5.0", body)) }

func files(entries string) string { return "storage: {files: [" + entries + "]}" }
func units(entries string) string { return "systemd: {units: [" + entries + "]}" }
func users(entries string) string { return "passwd: {users: [" + entries + "]}" }

func pool(spec string) string {
	return header + "kind: MachineConfigPool\nmetadata: {name: infra}\nspec: {" + spec + "}\n"
}

func gzipped(data []byte) string {
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	_, _ = w.Write(data)
	_ = w.Close()
	return "data:;base64," + base64.StdEncoding.EncodeToString(packed.Bytes())
}

func input(text string) []renderer.File {
	return []renderer.File{{Name: "in.yaml", Data: []byte(text)}}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func everything() string { return string(must(os.ReadFile("testdata/everything.yaml"))) }

func read(t *testing.T, text string) *renderer.Objects {
	t.Helper()
	objects, diagnostics := renderer.Read(input(text), renderer.Options{})
	if objects == nil {
		t.Fatalf("refused:\n%s", diagnostics)
	}
	return objects
}

func render(t *testing.T, text string) (*renderer.Rendered, *renderer.Objects) {
	t.Helper()
	objects := read(t, text)
	rendered, diagnostics := renderer.Render(objects.Configs)
	if len(diagnostics) > 0 {
		t.Fatalf("Render found:\n%s", diagnostics)
	}
	return rendered, objects
}

func stored(t *testing.T, text string) string {
	t.Helper()
	return string(must(read(t, text).Configs[0].MarshalBinary()))
}

func loader(objects *renderer.Objects) renderer.Loader {
	return func(blob *lockstepv1.Blob) ([]byte, error) { return objects.Contents[blob.GetDigest()], nil }
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func contains(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%q is missing from:\n%.2000s", part, got)
		}
	}
}

func TestDiagnosticsString(t *testing.T) {
	d := renderer.Diagnostics{
		{Severity: lockstepv1.Severity_SEVERITY_WARNING, File: "a\x1b[2J.yaml", Message: "two\nlines"},
		{Severity: lockstepv1.Severity_SEVERITY_ERROR, File: "é.yaml", Line: 3, Field: "spec", Message: "bad"},
		{Severity: lockstepv1.Severity_SEVERITY_ERROR, Message: "alone"},
	}
	equal(t, d.String(), `a\x1b[2J.yaml: warning: two\nlines`+"\né.yaml:3: error: spec: bad\nerror: alone")
	equal(t, []bool{d[:1].HasErrors(), d.HasErrors()}, []bool{false, true})
}
