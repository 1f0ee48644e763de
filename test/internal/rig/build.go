// Package rig runs the real binaries for black-box tests. It may not reach into a server or a daemon: it knows only what
// a user could see.
package rig

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
)

var binDir string

// NoRace builds the binaries without the race detector although the tests have it. Set it only in TestMain.
var NoRace bool

// Main is the body of TestMain in every package that uses the rig.
func Main(m *testing.M) {
	var err error
	if binDir, err = os.MkdirTemp("", "lockstep-bin-"); err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(binDir) }()
	m.Run()
}

// ModuleRoot finds the sources, and looks at each: go test reuses a cached result unless a file that the test looked at has
// changed.
var ModuleRoot = sync.OnceValues(func() (string, error) {
	out, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("go env GOMOD: %w", err)
	}
	root := filepath.Dir(strings.TrimSpace(string(out)))
	return root, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && entry.Name()[0] == '.' {
			return fs.SkipDir
		}
		if err == nil && (strings.HasSuffix(path, ".go") || strings.Contains(path, "/ui/page/")) {
			_, err = os.Stat(path)
		}
		return err
	})
})

func goBuild(env []string, args ...string) error {
	root, err := ModuleRoot()
	if err != nil {
		return err
	}
	cmd := exec.Command("go", append([]string{"build"}, args...)...)
	cmd.Dir, cmd.Env = root, append(os.Environ(), env...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return nil
}

// Race says whether the tests have the race detector, which multiplies the time and the memory that a program takes.
func Race() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

var build = sync.OnceValue(func() error {
	args := []string{"-o", binDir + "/"}
	if Race() && !NoRace {
		args = append(args, "-race")
	}
	return goBuild(nil, append(args, "./cmd/...")...)
})

// Build compiles the binaries once, with the race detector if the tests have it.
func Build() error { return build() }

var static = struct {
	sync.Mutex
	built map[string]error
}{built: map[string]error{}}

// StaticBinary returns the path of a command built without cgo, which runs in any container or VM.
// Its flags are those of deploy/build, so that the two share what is compiled.
func StaticBinary(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(binDir, "static", name)
	static.Lock()
	defer static.Unlock()
	if _, tried := static.built[name]; !tried {
		static.built[name] = goBuild([]string{"CGO_ENABLED=0"}, "-trimpath", "-o", path, "./cmd/"+name)
	}
	Must(t, static.built[name])
	return path
}

// BinDir returns the folder of the built binaries.
func BinDir(t testing.TB) string {
	t.Helper()
	Must(t, Build())
	return binDir
}

// SharedDir makes a folder that lasts until all of a package's tests have ended.
func SharedDir(t testing.TB, name string) string {
	t.Helper()
	dir := filepath.Join(binDir, name)
	Must(t, os.Mkdir(dir, 0o755))
	return dir
}
