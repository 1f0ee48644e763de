package input

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/lockstep-fleet/lockstep/renderer"
)

func write(t *testing.T, files map[string]string) {
	t.Helper()
	for path, text := range files {
		check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		check(t, os.WriteFile(path, []byte(text), 0o644))
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const (
	ignition = `{"ignition": {"version": "3.5.0"}}`
	butane   = "variant: fcos\nversion: 1.6.0\n"
)

func config(name string) string {
	return "apiVersion: machineconfiguration.openshift.io/v1\nkind: MachineConfig\nmetadata: {name: " + name + "}\nspec: {}\n"
}

// read returns the configs that were read, each as file=name, and the diagnostics.
func read(t *testing.T, filesDir string, paths ...string) (configs []string, _ renderer.Diagnostics) {
	t.Helper()
	in, err := Find(paths, filesDir, strings.NewReader(config("piped")))
	check(t, err)
	objects, found := in.Read(renderer.Options{Pool: "worker"})
	if objects != nil {
		for _, c := range objects.Configs {
			configs = append(configs, c.File()+"="+c.Name())
		}
	}
	return configs, found
}

func equal[T string | []string](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestEachFileIsReadOnce(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, map[string]string{
		"d/b.YML": config("b"), "d/a/z.json": ignition, "d/.hidden.yaml": config("hidden"), "d/.data/linked.yaml": config("linked"),
		"d/\xff.yaml": config("odd"), "one,two": config("comma"),
	})
	check(t, os.Symlink(".data/linked.yaml", "d/linked.yaml"))
	check(t, os.Symlink("..", "d/a/loop"))
	check(t, os.Symlink("nowhere", "d/dangling"))
	got, found := read(t, "", "d/", "./d/b.YML", "-", "one,two", "-", "d/a")
	equal(t, got, []string{"d/a/z.json=z", "d/b.YML=b", "d/linked.yaml=linked", "d/\ufffd.yaml=odd", "<stdin>=piped", "one,two=comma"})
	equal(t, found.String(), "d/dangling: notice: skipped, as it is not a regular file")
}

func TestAFolderMayHoldOtherFiles(t *testing.T) {
	t.Chdir(t.TempDir())
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(config("wide"))
	check(t, err)
	write(t, map[string]string{
		"README.md":          "Apply this:\n```\n" + config("a") + "```\n",
		"a.yaml":             "apiVersion: v1\nkind: Namespace\nmetadata: {name: a}\n---\n" + config("a"),
		"a.yaml.orig":        config("a"),
		"bare":               "# No extension.\n" + config("bare"),
		"chart.yaml":         "{{ if .Values.on }}: [\n",
		"deploy.sh":          "#!/bin/sh\noc apply -f - <<EOF\n" + config("a") + "EOF\n",
		"kustomization.yaml": "resources: [a.yaml, bare, wide.txt]\n",
		"main.bu":            butane + "ignition: {config: {merge: [{local: part.ign}]}}\nstorage: {files: [{path: /a, contents: {local: motd}}]}",
		"motd":               "Hello\n",
		"part.ign":           ignition,
		"wide.txt":           wide,
	})
	got, found := read(t, "", ".")
	equal(t, got, []string{"./a.yaml=a", "./bare=bare", "./main.bu=main", "./wide.txt=wide"})
	equal(t, found.String(), `./README.md: notice: skipped, as its name marks it as a backup, a template or a text
./a.yaml.orig: notice: skipped, as its name marks it as a backup, a template or a text
./chart.yaml: notice: skipped, as it is not a config or a pool
./deploy.sh: notice: skipped, as it is not a config or a pool
./kustomization.yaml: notice: skipped, as it is a kustomization that changes no config
./motd: notice: skipped, as it is a local file of ./main.bu
./part.ign: notice: skipped, as it is a local file of ./main.bu
./a.yaml:1: notice: skipped a document of the kind "Namespace"`)
}

// To skip one of these would have a prune delete its object.
func TestAFoldersBrokenConfigIsNotSkipped(t *testing.T) {
	for name, text := range map[string]string{
		"syntax.yaml":  config("a") + "\t: [",
		"syntax":       config("a") + "\t: [",
		"kind.yaml":    strings.Replace(config("a"), "kind: MachineConfig", "kind: MachineConfg", 1),
		"no-kind.yaml": strings.Replace(config("a"), "kind:", "knd:", 1),
		"group.yaml":   strings.Replace(config("a"), "openshift.io", "openshift.com", 1),
		"variant.bu":   "varient: fcos\nversion: 1.6.0\n",
		"version.yaml": "variant: fcos\nstorage: {files: [{path: /a}]}\n",
		"cut.json":     ignition[:20],
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			write(t, map[string]string{name: text, "good.yaml": config("good")})
			if _, found := read(t, "", "."); !found.HasErrors() || !strings.Contains(found.String(), name) {
				t.Errorf("got %q", found)
			}
		})
	}
}

func TestAFileWithNoObjectsIsNamed(t *testing.T) {
	const empty = "the file is empty or all commented out"
	commented := "# " + strings.ReplaceAll(config("a"), "\n", "\n# ")
	for _, c := range []struct{ name, text, inFolder string }{
		{"a.bu", "", "warning: " + empty},
		{"a.bu", "# variant: fcos\n---\n", "warning: " + empty},
		{"a.ign", "{}\n", "warning: " + empty},
		{"a.yaml", commented, "notice: " + empty},
		{"a.yaml", "kind: List\nitems:\n" + commented, "notice: " + empty},
		{"a.json", "", "notice: " + empty},
	} {
		t.Chdir(t.TempDir())
		write(t, map[string]string{c.name: c.text, "good.yaml": "---\n---\n" + config("good") + "---\n# nothing\n"})
		for want, paths := range map[string][]string{
			"./" + c.name + ": " + c.inFolder:            {"."},
			c.name + ": warning: " + empty:               {c.name, "good.yaml"},
			c.name + ": error: the input has no objects": {c.name},
		} {
			if _, found := read(t, "", paths...); len(found) != 1 || !strings.HasPrefix(found.String(), want) {
				t.Errorf("%q in %v: got %q, want %q", c.text, paths, found, want)
			}
		}
	}
}

func TestLocalPathsStayInTheirFolder(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, map[string]string{"secret": "s", "d/inside": "i", "d/large": ""})
	check(t, os.Symlink("../secret", "d/out"))
	check(t, os.Symlink("..", "d/up"))
	check(t, os.Symlink("inside", "d/in"))
	check(t, syscall.Mkfifo("d/pipe", 0o600))
	check(t, os.Truncate("d/large", fileLimit+1))
	for _, c := range []struct{ local, filesDir, want string }{
		{"in", "", ""}, {"d/out", ".", ""}, {"secret", ".", ""},
		{"../secret", "", "folder"}, {"out", "", "leaves the folder"}, {"up/secret", "", "leaves the folder"},
		{"secret", "", "there is no d/secret"}, {"pipe", "", "not a regular file"}, {"large", "", "limit of 64 MiB"},
	} {
		write(t, map[string]string{"d/a.bu": butane + "storage:\n  files: [{path: /a, contents: {local: " + c.local + "}}]\n"})
		_, found := read(t, c.filesDir, "d/a.bu")
		if found.HasErrors() != (c.want != "") || !strings.Contains(found.String(), c.want) {
			t.Errorf("%s: got %q, want %q", c.local, found, c.want)
		}
	}
}

type endless struct{ read int }

func (e *endless) Read(p []byte) (int, error) {
	e.read += len(p)
	return len(p), nil
}

func TestLargeFilesAreRefusedUnread(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, map[string]string{"a.ign": "", "b.ign": ""})
	check(t, os.Truncate("a.ign", limit/2))
	check(t, os.Truncate("b.ign", limit/2+1))
	var stdin endless
	if _, err := Find([]string{"-", "."}, "", &stdin); err == nil || !strings.Contains(err.Error(), "b.ign, the input is larger") || stdin.read > 0 {
		t.Errorf("got %v after reading %d bytes", err, stdin.read)
	}
}

func TestEndlessInputIsRefused(t *testing.T) {
	var stdin endless
	if _, err := Find([]string{"-"}, "", &stdin); err == nil || !strings.Contains(err.Error(), "128 MiB") || stdin.read > limit+1 {
		t.Errorf("got %v after reading %d bytes", err, stdin.read)
	}
}
