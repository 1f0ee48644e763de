package pathwatch

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// The tests run in synctest's bubbles. Time stands still there, so no path is named merely because its rescan is due.

// tree is a root with three files and a link, and a watcher for those and for two paths that hold nothing.
type tree struct {
	*Watcher
	t    *testing.T
	dir  string
	logs bytes.Buffer
}

const everyPath = "/etc/app/a /etc/app/b /etc/c /etc/gone /etc/link /opt/deep/gone"

func newTree(t *testing.T) *tree {
	r := &tree{t: t, dir: filepath.Join(t.TempDir(), "a root")}
	must(t, os.Mkdir(r.dir, 0o755))
	r.sh("mkdir -p etc/app; echo a >etc/app/a; echo b >etc/app/b; echo c >etc/c; echo other >etc/other; ln -s other etc/link")
	r.Watcher = New(&host.Files{Root: r.dir}, slog.New(slog.NewTextHandler(&r.logs, nil)))
	r.Follow(strings.Fields(everyPath))
	t.Cleanup(r.Close)
	r.expect(everyPath)
	return r
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r *tree) sh(script string) {
	r.t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = r.dir
	if out, err := cmd.CombinedOutput(); err != nil {
		r.t.Fatalf("%s: %v\n%s", script, err, out)
	}
}

func (r *tree) expect(want string) {
	r.t.Helper()
	if got := strings.Join(slices.Sorted(slices.Values(r.Changed())), " "); got != want {
		r.t.Fatalf("Changed names %q, want %q", got, want)
	}
}

// step is a script, and the paths that are named after it.
type step struct{ script, changed string }

func play(t *testing.T, stories map[string][]step) {
	for name, steps := range stories {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newTree(t)
				for _, s := range steps {
					t.Log(s.script)
					r.sh(s.script)
					r.expect(s.changed)
				}
			})
		})
	}
}

func TestEachKindOfChangeIsNamed(t *testing.T) {
	const a, both = "/etc/app/a", "/etc/app/a /etc/app/b"
	play(t, map[string][]step{
		"nothing":     {{"true", ""}, {"cat etc/c; ls -l etc/app", ""}},
		"writes":      {{"echo 1 >>etc/app/a", a}, {"true", ""}, {"echo 2 >etc/app/a", a}, {"truncate -s 0 etc/app/a", a}},
		"chmod":       {{"chmod 600 etc/app/a", a}, {"chmod 644 etc/app/a", a}},
		"chown":       {{`chown "$(id -u)" etc/app/a`, a}, {`chown -h "$(id -u)" etc/link`, "/etc/link"}},
		"rename over": {{"ln etc/app/a old", a}, {"echo 1 >new; mv new etc/app/a", a}, {"echo 2 >old", ""}, {"echo 3 >etc/app/a", a}},
		"deletion":    {{"rm etc/app/a", a}, {"true", ""}, {"echo 1 >etc/app/a", a}, {"echo 2 >etc/app/a", a}},
		"a parent is renamed": {
			{"mv etc/app etc/old", both}, {"echo 1 >etc/old/a", ""}, {"mv etc/old etc/app", both}, {"echo 2 >etc/app/a", a},
		},
		"a parent is replaced": {{"cp -a etc/app new; mv etc/app old; mv new etc/app", both}, {"echo 1 >etc/app/a", a}},
		"a parent is missing":  {{"rm -r etc/app", both}, {"mkdir etc/app", both}, {"echo 1 >etc/app/a", a}},
		"a parent becomes a link": {
			{"mv etc/app etc/real; ln -s real etc/app", both}, {"echo 1 >etc/app/a", ""}, {"rm etc/app; mv etc/real etc/app", both},
		},
		"a link": {{"echo 1 >etc/link", ""}, {"ln -sfn c etc/link", "/etc/link"}},
		"absent paths appear": {
			{"touch etc/gone", "/etc/gone"}, {"mkdir -p opt/deep/gone", "/opt/deep/gone"}, {"chmod 700 opt/deep/gone", "/opt/deep/gone"},
		},
		"a hard link elsewhere": {{"ln etc/app/a elsewhere", a}, {"echo 1 >elsewhere", a}, {"chmod 600 elsewhere", a}},
		"two names of one inode": {
			{"ln -f etc/app/a etc/app/b", both}, {"echo 1 >etc/app/a", both}, {"rm etc/app/b", both}, {"echo 2 >etc/app/a", a},
		},
		"neighbours": {{"echo 1 >etc/other; chmod 600 etc/other; touch etc/app/new; mv etc/app/new etc/new; rm etc/new", ""}},
	})
}

func TestFollowReplacesThePaths(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTree(t)
		r.Follow([]string{"/etc/c", "/etc/other"})
		r.expect("/etc/c /etc/other")
		r.expect("")
		r.sh("echo 1 | tee etc/app/a etc/c etc/other")
		r.expect("/etc/c /etc/other")
		info, err := os.ReadFile(fmt.Sprint("/proc/self/fdinfo/", r.queue.fd))
		must(t, err)
		if watches := strings.Count(string(info), "inotify wd:"); watches != 4 {
			t.Errorf("the kernel has %d watches for the root, /etc and two files", watches)
		}
	})
}

func queueLength(t *testing.T) int {
	text, err := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	must(t, err)
	length, err := strconv.Atoi(strings.TrimSpace(string(text)))
	must(t, err)
	return length
}

// flood acts on two files in turn, since the kernel merges an event with an equal one before it.
func (r *tree) flood(first, second string, act func(*os.File) error) {
	var files []*os.File
	for _, name := range []string{first, second} {
		file, err := os.Create(filepath.Join(r.dir, name))
		must(r.t, err)
		defer func() { _ = file.Close() }()
		files = append(files, file)
	}
	for i := range queueLength(r.t) + 2 {
		must(r.t, act(files[i%2]))
	}
}

func TestBusyFilesDoNotFillTheQueue(t *testing.T) {
	write := func(file *os.File) error {
		_, err := file.WriteAt([]byte("x"), 0)
		return err
	}
	synctest.Test(t, func(t *testing.T) {
		r := newTree(t)
		r.flood("etc/app/one.log", "etc/app/two.log", write)
		r.expect("")
		r.flood("etc/app/a", "etc/app/b", write)
		r.expect("/etc/app/a /etc/app/b")
	})
}

func TestAnOverflowLosesNoChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTree(t)
		r.flood("etc/one", "etc/two", func(file *os.File) error { return file.Chmod(0o600) })
		r.sh("echo 1 >etc/c; mv etc/app old; cp -a old etc/app")
		r.expect(everyPath)
		r.sh("echo 2 >etc/c; echo 2 >etc/app/a")
		r.expect("/etc/app/a /etc/c")
	})
}

func TestTheRescanNamesEveryPathOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTree(t)
		var named []string
		for range 4 {
			time.Sleep(RescanEvery / 4)
			share := r.Changed()
			if len(share) > 3 {
				t.Errorf("a quarter of the rescan names %v", share)
			}
			named = append(named, share...)
		}
		if slices.Sort(named); strings.Join(named, " ") != everyPath {
			t.Errorf("the rescan names %v", named)
		}
	})
}

func TestHalfOfTheWatchesAreLeftToOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTree(t)
		r.queue.maxWatches = heldWatches.Load()
		r.sh("touch etc/gone")
		r.expect("/etc/gone")
		r.expect("/etc/gone")
		if said := r.logs.String(); strings.Count(said, "fs.inotify.max_user_watches") != 1 {
			t.Errorf("the log says %q", said)
		}
	})
}

// TestNoChangeIsMissed holds the watcher against a look at every path, on random changes to a small tree.
func TestNoChangeIsMissed(t *testing.T) {
	named := []string{"/a", "/a/a", "/a/a/a", "/a/a/b", "/a/b", "/b/a/a", "/b/b"}
	places := rapid.SampledFrom(append([]string{"/b", "/b/a", "/c", "/c/a", "/c/a/a", "/c/b"}, named...))
	changes := []func(p, other string) error{
		func(p, _ string) error { return os.MkdirAll(p, 0o755) },
		func(p, _ string) error { return os.RemoveAll(p) },
		func(p, other string) error { return os.WriteFile(p, []byte(other), 0o644) },
		func(p, other string) error { return os.Chmod(p, 0o700|os.FileMode(len(other)%8)) },
		func(p, other string) error {
			return unix.Renameat2(unix.AT_FDCWD, p, unix.AT_FDCWD, other, unix.RENAME_EXCHANGE)
		},
		unix.Rename, os.Link, os.Symlink,
	}
	rapid.Check(t, func(rt *rapid.T) {
		files := &host.Files{Root: t.TempDir(), Owners: host.RealOwners{}}
		w, seen := New(files, slog.New(slog.DiscardHandler)), map[string]string{}
		defer w.Close()
		w.Follow(named)
		for range 40 {
			for range rapid.IntRange(1, 4).Draw(rt, "changes") {
				change := changes[rapid.IntRange(0, len(changes)-1).Draw(rt, "change")]
				_ = change(files.Root+places.Draw(rt, "path"), files.Root+places.Draw(rt, "other")) // Many are impossible.
			}
			changed := w.Changed()
			for _, p := range named {
				info, _ := files.Stat(p)
				contents, _ := files.Read(p)
				now := fmt.Sprint(info, string(contents))
				if now != seen[p] && !slices.Contains(changed, p) {
					rt.Fatalf("%s went from %s to %s, and Changed names only %v", p, seen[p], now, changed)
				}
				seen[p] = now
			}
		}
	})
}
