package manual

import (
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

var (
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
	// mention is a page's path in a comment, a message or a URL.
	mention = regexp.MustCompile(`\bdocs/[\w/-]+\.md(#[\w-]+)?`)
)

// targets returns each page's path, alone and with each anchor that GitHub gives it.
func targets(t *testing.T) map[string]bool {
	found := map[string]bool{}
	for _, page := range Pages(t) {
		found[page.Path] = true
		for _, heading := range page.Headings {
			found[page.Path+"#"+strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")] = true
		}
	}
	return found
}

func TestLinksResolve(t *testing.T) {
	known, linked := targets(t), map[string]bool{"README.md": true}
	for _, page := range Pages(t) {
		for _, match := range link.FindAllStringSubmatch(page.Prose, -1) {
			if strings.Contains(match[1], "://") {
				continue
			}
			name, anchor, anchored := strings.Cut(match[1], "#")
			file := page.Path
			if name != "" {
				file = path.Join(path.Dir(page.Path), name)
			}
			if _, err := os.Stat(filepath.Join(Root(t), file)); err != nil || !filepath.IsLocal(file) || anchored && !known[file+"#"+anchor] {
				t.Errorf("%s: the link to %s leads nowhere", page.Path, match[1])
			}
			if page.Path == "README.md" {
				linked[file], linked[file+"/README.md"] = true, true
			}
		}
	}
	for _, page := range Pages(t) {
		if strings.HasPrefix(page.Path, "docs/") && !linked[page.Path] {
			t.Errorf("the README does not link to %s", page.Path)
		}
	}
}

func TestCodeUnitsAndRulesNamePagesThatExist(t *testing.T) {
	known, mentions := targets(t), 0
	for _, dir := range []string{"client", "cmd", "deploy", "examples", "internal", "proto", "renderer", "server", "store", "test"} {
		rig.Must(t, filepath.WalkDir(filepath.Join(Root(t), dir), func(file string, entry os.DirEntry, err error) error {
			if err != nil || entry.IsDir() || strings.Contains(file, "/testdata/") {
				return err
			}
			for _, target := range mention.FindAllString(rig.Read(file), -1) {
				if mentions++; !known[target] {
					t.Errorf("%s names %s, which does not exist", file, target)
				}
			}
			return nil
		}))
	}
	rig.Equal(t, "some file names a page", mentions > 0, true)
}
