package driver

import (
	"context"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestMostTakesWhatPassesInAnyOrder(t *testing.T) {
	passes := func(some []string) bool {
		return !slices.Contains(some, "bad") && (!slices.Contains(some, "app") || slices.Contains(some, "lib"))
	}
	got := Most([]string{"app", "bad", "lib", "other"}, func(s string) string { return s }, passes)
	if slices.Sort(got); !slices.Equal(got, []string{"app", "lib", "other"}) {
		t.Error(got)
	}
}

type tree map[string]string

func (tree) List(string) []string { return nil }

func (t tree) Text(_ context.Context, name string) (string, error) { return t[name], nil }

func TestOnlyChangedFilesAreRedirected(t *testing.T) {
	same, root := t.TempDir()+"/same", t.TempDir()
	if err := os.WriteFile(same, []byte("key"), 0o600); err != nil {
		t.Fatal(err)
	}
	const key = "/no/such/key"
	files := tree{same: "key", key: "\x99binary", "/repo": "url=file://" + key + "\nkey=file://" + key + ",file://" + same + " https://example.com" + key}
	if err := (Settings{Tree: files, Root: root, Reference: regexp.MustCompile(`key=.*`)}).Copy(t.Context(), "/repo"); err != nil {
		t.Fatal(err)
	}
	copied, _ := Machine{}.Text(t.Context(), root+"/repo")
	if want := strings.Replace(files["/repo"], "key=file://", "key=file://"+root+"/referenced", 1); copied != want {
		t.Errorf("got %q, want %q", copied, want)
	}
	if copied, _ := (Machine{}).Text(t.Context(), root+"/referenced"+key); copied != files[key] {
		t.Errorf("the key's copy is %q", copied)
	}
}

func TestBriefLeavesOutPasswords(t *testing.T) {
	if got := Brief("  cannot   reach https://me:secret@example.com/a@b\n\n\x1bnext"); got != `cannot reach https://example.com/a@b | \x1bnext` {
		t.Error(got)
	}
}
