package input

import (
	"strings"
	"testing"
)

func TestAFoldersConfigWithAMisspeltFirstKeyIsRefused(t *testing.T) {
	const (
		rest    = "version: 1.6.0\nstorage: {directories: [{path: /a}]}\n"
		variant = `:1: error: varient: unknown key, so the document has no kind; did you mean "variant"?`
	)
	for _, c := range []struct{ name, text, want string }{
		{"a.yaml", "varient: fcos\n" + rest, variant},
		{"a", "varient: fcos\n" + rest, variant},
		{"a.yaml", "varient: fcos\nversion: 1.6.0\nkernel_arguments: {should_exist: [a]}\n", variant},
		{"a.yaml", "varient: fcos\nversion: 1.6.0\nignition: {config: {merge: [{local: b}]}}\n", variant},
		{"a.json", `{"varient": "fcos", "version": "1.6.0", "passwd": {"users": [{"name": "a"}]}}`, variant},
		{"a.yaml", "variant:\n" + rest, ":1: error: variant: the Butane variant is empty; write fcos,"},
		{"a.yaml", rest, ":1: error: kind: the document has no kind"},
		{"a.json", `{"igniton": {"version": "3.5.0"}, "systemd": {"units": [{"name": "a.service"}]}}`, `did you mean "ignition"?`},
		{"a.yaml", strings.Replace(config("a"), "kind:", "knd:", 1), `did you mean "kind"?`},
		{"a.yaml", "version: 0.1\nstorage: {filesystem: {rootdirectory: /a}}\n", ":1: notice: skipped a document"},
		{"a.yaml", "version: 1\nvariants: [a]\nstorage: s3\n", ":1: notice: skipped a document"},
		{"a.yaml", "apiVersion: v1\n{{ if .on }}\nspec:\n  version: 1\n  storage: 1Gi\n", ": notice: skipped, as it is not a config"},
	} {
		t.Chdir(t.TempDir())
		write(t, map[string]string{c.name: c.text, "good.yaml": config("good")})
		if _, found := read(t, "", "."); len(found) != 1 || !strings.Contains(found.String(), c.want) {
			t.Errorf("%q: got %q, want %q", c.text, found, c.want)
		}
	}
}

// To skip a config for its encoding would have a prune delete its object.
func TestAFoldersFileThatIsNotText(t *testing.T) {
	unmarked := strings.Join(strings.Split(config("a"), ""), "\x00") + "\x00"
	for _, c := range []struct{ name, text, want string }{
		{"a.yaml", unmarked, "a.yaml:1: error: the file has zero bytes"},
		{"a", config("a") + "# \xe9\n", "a:5: error: the file has bytes that are not UTF-8"},
		{"a.png", "\x89PNG\r\n\x1a\n\x00", "a.png: notice: skipped, as it is not text in UTF-8"},
	} {
		t.Chdir(t.TempDir())
		write(t, map[string]string{c.name: c.text, "good.yaml": config("good")})
		if _, found := read(t, "", "."); len(found) != 1 || !strings.Contains(found.String(), c.want) {
			t.Errorf("%s: got %q, want %q", c.name, found, c.want)
		}
	}
}
