package input

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func write(t *testing.T, paths ...string) {
	t.Helper()
	for _, path := range paths {
		check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		check(t, os.WriteFile(path, []byte(path), 0o644))
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRead(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "d/b.YML", "d/a/z.json", "d/c.txt", "d/.hidden.yaml", "d/.data/linked.yaml", "d/\xff.yaml", "one,two")
	check(t, os.Symlink(".data/linked.yaml", "d/linked.yaml"))
	check(t, os.Symlink("..", "d/a/loop"))
	check(t, os.Symlink("nowhere", "d/dangling"))

	var got, skipped []string
	files, err := Read([]string{"d/", "./d/b.YML", "-", "one,two", "-", "d/a"}, strings.NewReader("piped"),
		func(path string) { skipped = append(skipped, path) })
	check(t, err)
	for _, f := range files {
		got = append(got, f.Name+"="+string(f.Data))
	}
	want := []string{
		"d/a/z.json=d/a/z.json", "d/b.YML=d/b.YML", "d/linked.yaml=d/.data/linked.yaml", "d/\ufffd.yaml=d/\xff.yaml",
		"<stdin>=piped", "one,two=one,two",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("files (-want +got):\n%s", diff)
	}
	if diff := cmp.Diff([]string{"d/c.txt", "d/dangling"}, skipped); diff != "" {
		t.Errorf("skipped (-want +got):\n%s", diff)
	}
}

type endless struct{ read int }

func (e *endless) Read(p []byte) (int, error) {
	e.read += len(p)
	return len(p), nil
}

func TestLargeFilesAreRefusedUnread(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "a.yaml", "b.yaml")
	check(t, os.Truncate("a.yaml", limit/2))
	check(t, os.Truncate("b.yaml", limit/2+1))
	var stdin endless
	if _, err := Read([]string{"-", "."}, &stdin, nil); err == nil || !strings.Contains(err.Error(), "b.yaml, the input is larger") || stdin.read > 0 {
		t.Errorf("got %v after reading %d bytes", err, stdin.read)
	}
}

func TestEndlessInputIsRefused(t *testing.T) {
	var stdin endless
	if _, err := Read([]string{"-"}, &stdin, nil); err == nil || !strings.Contains(err.Error(), "256 MiB") || stdin.read > limit+1 {
		t.Errorf("got %v after reading %d bytes", err, stdin.read)
	}
}
