package examples_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

func TestManifestsApplyWithoutWarnings(t *testing.T) {
	paths, _ := filepath.Glob("*.yaml")
	nested, _ := filepath.Glob("*/*.yaml")
	var all []*renderer.Config
	for _, path := range append(paths, nested...) {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		objects, found := renderer.Read([]renderer.File{{Name: path, Data: data, Local: ownKey}}, renderer.Options{ForApply: true})
		if slices.ContainsFunc(found, func(d *pb.Diagnostic) bool { return d.GetSeverity() != pb.Severity_SEVERITY_NOTICE }) {
			t.Fatal(found.String())
		}
		if unruled := objects.CheckRules(nil); len(unruled) > 0 {
			t.Error(unruled.String())
		}
		all = append(all, objects.Configs...)
	}
	if len(all) == 0 {
		t.Fatal("there are no examples")
	}
	if rendered, found := renderer.Render(all); len(found) > 0 || rendered.Held != "" {
		t.Errorf("the examples do not go together: %s", found)
	}
}

// ownKey is the file that a reader has to bring. A key in the examples would be one that strangers hold too.
func ownKey(path string, _ bool) ([]*pb.LocalFile, error) {
	return []*pb.LocalFile{{Path: path, Data: []byte("ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" + strings.Repeat("B", 43) + " ann\n")}}, nil
}

func TestHooks(t *testing.T) {
	root := t.TempDir()
	t.Setenv("LOCKSTEP_ROOT", root)
	t.Setenv("LOCKSTEP_NODE", "web-1")
	t.Setenv("LOCKSTEP_TO", "rendered-worker-1")
	for _, step := range []struct {
		hook   string
		marked bool
	}{{"drain.d/10-leave-load-balancer", true}, {"undrain.d/10-join-load-balancer", false}} {
		for range 2 {
			out, err := exec.Command(filepath.Join("hooks", step.hook)).CombinedOutput()
			_, missing := os.Stat(filepath.Join(root, "var/lib/load-balancer/out-of-service"))
			if err != nil || (missing == nil) != step.marked {
				t.Errorf("%s: %v, %s; the marker: %v", step.hook, err, out, missing)
			}
		}
	}
	if err := os.Mkdir(filepath.Join(root, "etc"), 0o755); err != nil {
		t.Fatal(err)
	}
	for conf, healthy := range map[string]bool{"pool time.example.com\n": true, "rtcsync\n": false} {
		if err := os.WriteFile(filepath.Join(root, "etc/chrony.conf"), []byte(conf), 0o644); err != nil {
			t.Fatal(err)
		}
		if out, err := exec.Command("hooks/health.d/10-time-source").CombinedOutput(); (err == nil) != healthy {
			t.Errorf("with %q: %v, %s", conf, err, out)
		}
	}
}
