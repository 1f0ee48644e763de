package manual

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestEveryExceptionHasABlockAndATestOrAReason(t *testing.T) {
	var tests string
	for _, pattern := range []string{"../../*_test.go", "../../realhost/*_test.go"} {
		files, err := filepath.Glob(pattern)
		rig.Must(t, err)
		for _, file := range files {
			tests += rig.Read(file)
		}
	}
	blocks := Blocks(t, "sh")
	for _, e := range append(exceptions, exception{page: "README.md", runner: Sandbox}) {
		if !slices.ContainsFunc(blocks, e.covers) {
			t.Errorf("%s has no shell block with %q", e.page, e.has)
		}
		if (e.runner == nobody) == (e.reason == "") {
			t.Errorf("the exception for %q in %s needs either a test or a reason", e.has, e.page)
		}
		if e.runner != nobody && !strings.Contains(tests, "func "+string(e.runner)+"(") {
			t.Errorf("there is no %s", e.runner)
		}
	}
}

// A block that is marked bash, or not at all, would escape the tests.
func TestEveryBlockHasAKnownLanguage(t *testing.T) {
	for _, page := range Pages(t) {
		for _, b := range page.Blocks {
			if known := []string{"sh", "go", "yaml", "dockerfile", "text"}; !slices.Contains(known, b.Language) {
				t.Errorf("%s:%d: mark the block as one of %v", b.Page, b.Line, known)
			}
		}
	}
}
