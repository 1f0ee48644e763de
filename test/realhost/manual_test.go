//go:build realhost

package realhost

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// manual holds a page's shell blocks, under their headings.
type manual struct {
	t      *testing.T
	blocks map[string][]string
	taken  map[string]bool
}

func readManual(t *testing.T, page string) *manual {
	m := &manual{t: t, blocks: map[string][]string{}, taken: map[string]bool{}}
	var heading, fence, block string
	for line := range strings.Lines(rig.Read("../../docs/" + page)) {
		switch word := strings.TrimSpace(line); {
		case fence == "" && strings.HasPrefix(word, "```"):
			fence, block = word, ""
		case fence == "" && strings.HasPrefix(line, "#"):
			heading = strings.TrimLeft(word, "# ")
		case word == "```":
			if fence == "```sh" {
				m.blocks[heading] = append(m.blocks[heading], block)
			}
			fence = ""
		default:
			block += line
		}
	}
	return m
}

// under returns the blocks under a heading, which must have so many.
func (m *manual) under(heading string, count int) []string {
	m.t.Helper()
	rig.Equal(m.t, "shell blocks under "+heading, len(m.blocks[heading]), count)
	m.taken[heading] = true
	return m.blocks[heading]
}

func (m *manual) checkAllTaken() {
	for heading := range m.blocks {
		if !m.taken[heading] {
			m.t.Errorf("no test runs the commands under %q", heading)
		}
	}
}

// bash runs a script on this machine, and stops at its first error.
func bash(t *testing.T, dir, script string, env ...string) string {
	t.Helper()
	cmd := exec.Command("bash", "-eo", "pipefail", "-c", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

// laterVersion is above any that git gives.
const laterVersion = "999.0.0"

var built struct {
	sync.Once
	dir string
}

// checkout returns a copy of the sources. Its dist is built as the manual says, and its later has laterVersion.
func checkout(t *testing.T) string {
	built.Do(func() {
		dir := rig.SharedDir(t, "checkout")
		bash(t, "../..", `tar -c --exclude ./dist . | tar -x -C "$TO"`, "TO="+dir)
		bash(t, dir, readManual(t, "install.md").under("Build the packages", 1)[0])
		run(t, filepath.Join(dir, "deploy/build"), "--arch", "amd64", "--version", laterVersion, "--out", filepath.Join(dir, "later"))
		built.dir = dir
	})
	if built.dir == "" {
		t.Fatal("another test could not build the packages")
	}
	return built.dir
}
