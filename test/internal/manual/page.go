// Package manual reads the repository's Markdown for the tests that follow it, and says which test runs which shell block.
package manual

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// Page is one Markdown file.
type Page struct {
	// Path is relative to the repository's root.
	Path     string
	Headings []string
	Blocks   []Block
	// Prose is all that is outside the blocks.
	Prose string
}

// Block is a fenced block, without the indentation of its fence.
type Block struct {
	Page, Heading, Language, Text string
	Line                          int
}

// Root returns the folder of the repository.
func Root(t testing.TB) string {
	t.Helper()
	root, err := rig.ModuleRoot()
	rig.Must(t, err)
	return root
}

// Pages reads every Markdown file, except in hidden folders and test data.
func Pages(t testing.TB) (pages []Page) {
	t.Helper()
	tree := os.DirFS(Root(t))
	rig.Must(t, fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != "." && (entry.Name()[0] == '.' || entry.Name() == "testdata"):
			return fs.SkipDir
		case filepath.Ext(path) == ".md":
			text, err := fs.ReadFile(tree, path)
			pages = append(pages, parse(t, path, string(text)))
			return err
		}
		return nil
	}))
	return pages
}

func parse(t testing.TB, path, text string) Page {
	page := Page{Path: path}
	var open *Block
	var heading, indent string
	for i, line := range strings.SplitAfter(text, "\n") {
		before, language, fence := strings.Cut(strings.TrimRight(line, " \n"), "```")
		switch fence = fence && strings.TrimSpace(before) == ""; {
		case fence && open == nil:
			open, indent = &Block{Page: path, Heading: heading, Language: language, Line: i + 1}, before
		case fence:
			page.Blocks, open = append(page.Blocks, *open), nil
		case open != nil:
			open.Text += strings.TrimPrefix(line, indent)
		default:
			if strings.HasPrefix(line, "#") {
				heading = strings.TrimSpace(strings.TrimLeft(line, "#"))
				page.Headings = append(page.Headings, heading)
			}
			page.Prose += line
		}
	}
	if open != nil {
		t.Fatalf("%s:%d: the block has no end", path, open.Line)
	}
	return page
}

// Blocks returns all pages' blocks in one language.
func Blocks(t testing.TB, language string) (blocks []Block) {
	t.Helper()
	for _, page := range Pages(t) {
		for _, b := range page.Blocks {
			if b.Language == language {
				blocks = append(blocks, b)
			}
		}
	}
	return blocks
}

// Find returns the first block in a language under a heading.
func Find(t testing.TB, language, page, heading string) string {
	t.Helper()
	for _, b := range Blocks(t, language) {
		if b.Page == page && b.Heading == heading {
			return b.Text
		}
	}
	t.Fatalf("%s has no %s block under %q", page, language, heading)
	return ""
}
