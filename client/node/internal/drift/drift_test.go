package drift_test

import (
	"context"
	"log/slog"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/drift"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/pathwatch"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/internal/blob"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// inspected returns a file that is as its ledger says, and its inspector. In a synctest bubble the file's stamp counts as settled
// at once, so the inspector looks at it again only if its watcher says so.
func inspected(t *testing.T, owners host.Owners) (file string, _ *drift.Inspector) {
	files := &host.Files{Root: t.TempDir(), Owners: owners}
	must(t, os.WriteFile(files.Root+"/a", []byte("right"), 0o644))
	info, err := files.Stat("/a")
	must(t, err)
	ledger := &resource.Ledger{Paths: map[string]resource.ManagedPath{
		"/a": {Name: "/a", Want: &resource.Entry{Info: info, Digest: blob.Of([]byte("right")).GetDigest()}},
	}}
	inspector := drift.New(resource.Machine{Host: host.Host{Files: files}}, slog.New(slog.DiscardHandler))
	inspector.Follow(ledger)
	t.Cleanup(inspector.Close)
	expect(t, inspector)
	return files.Root + "/a", inspector
}

func expect(t *testing.T, inspector *drift.Inspector, want ...string) {
	t.Helper()
	if got, err := inspector.Drifted(t.Context()); err != nil || !slices.Equal(got, want) {
		t.Fatalf("%v have drifted, want %v; %v", got, want, err)
	}
}

func TestAnInterruptedLookLosesNoChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file, inspector := inspected(t, host.RealOwners{})
		must(t, os.WriteFile(file, []byte("edited"), 0o644))
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := inspector.Drifted(ended); err == nil {
			t.Fatal("an interrupted look gave an answer")
		}
		expect(t, inspector, "/a")
		expect(t, inspector, "/a")
	})
}

// interruptedOwners calls a function between the examining of a file and its reading.
type interruptedOwners struct {
	host.RealOwners
	between func()
}

func (o *interruptedOwners) Apparent(path string, owner host.Owner) host.Owner {
	o.between()
	return o.RealOwners.Apparent(path, owner)
}

func TestAFileThatCouldNotBeReadIsReadAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		owners := &interruptedOwners{between: func() {}}
		file, inspector := inspected(t, owners)
		awaitNextTick(t, file)
		must(t, os.WriteFile(file, []byte("right"), 0o644))
		var usual unix.Rlimit
		must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &usual))
		owners.between = func() { must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: usual.Max})) }
		expect(t, inspector, "/a")
		owners.between = func() {}
		must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &usual))
		expect(t, inspector)
	})
}

func TestTheRescanFindsAWriteThroughAMapping(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, inspector := inspected(t, host.RealOwners{})
		file, err := os.OpenFile(path, os.O_RDWR, 0)
		must(t, err)
		defer func() { _ = file.Close() }()
		awaitNextTick(t, path)
		memory, err := unix.Mmap(int(file.Fd()), 0, len("right"), unix.PROT_WRITE, unix.MAP_SHARED)
		must(t, err)
		defer func() { _ = unix.Munmap(memory) }()
		copy(memory, "wrong")
		time.Sleep(pathwatch.RescanEvery)
		expect(t, inspector, "/a")
	})
}

// awaitNextTick returns once a change gets a later time than the last change of a file.
func awaitNextTick(t *testing.T, path string) {
	var last, now unix.Stat_t
	must(t, unix.Stat(path, &last))
	for probe := t.TempDir(); now.Ctim.Nano() <= last.Ctim.Nano(); {
		must(t, os.Chmod(probe, 0o700))
		must(t, unix.Stat(probe, &now))
	}
}
