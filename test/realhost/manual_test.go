//go:build realhost

package realhost

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/lockstep-fleet/lockstep/test/internal/manual"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

const (
	installPage = "docs/install.md"
	operatePage = "docs/operate.md"
)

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
		bash(t, dir, manual.Find(t, "sh", installPage, "Build the packages"))
		run(t, filepath.Join(dir, "deploy/build"), "--arch", "amd64", "--version", laterVersion, "--out", filepath.Join(dir, "later"))
		built.dir = dir
	})
	if built.dir == "" {
		t.Fatal("another test could not build the packages")
	}
	return built.dir
}
