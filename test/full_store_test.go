//go:build external

package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/manual"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// runbook is the steps of "Free a full store".
type runbook struct{ backUp, dropHistory, raiseEmbedded, disarm string }

// TestTheManualFreesAFullStore needs etcd 3.4 and its etcdctl in $PATH.
func TestTheManualFreesAFullStore(t *testing.T) {
	t.Parallel()
	blocks := manual.Read(t, manual.FullStore)
	next := func() string { return blocks.Next("docs/troubleshoot.md", "Free a full store") }
	steps := runbook{next(), next(), next(), next()}
	t.Run("embedded", func(t *testing.T) { freeEmbedded(t, steps) })
	t.Run("external", func(t *testing.T) { freeExternal(t, steps) })
}

func terminalFor(t *testing.T, f *rig.Fleet, env ...string) *manual.Terminal {
	env = append(env, "PATH="+rig.BinDir(t)+":"+os.Getenv("PATH"), "LOCKSTEP_CONFIG="+f.Path("data/admin.yaml"))
	return manual.NewTerminal(t, f.Dir, strings.NewReplacer("/etc/lockstep", f.Dir), env...)
}

// isFullAndReadable checks all that a server over a full store must still do and say.
func isFullAndReadable(t *testing.T, f *rig.Fleet, term *manual.Terminal, steps runbook) {
	t.Helper()
	rig.Eventually(t, "the server knows", func() bool { return gauge(t, f, "lockstep_store_full", "") == 1 })
	rig.Contains(t, fetch(t, "http://"+f.Metrics+"/readyz"), "read-only", "etcd is full")
	f.Run("token", "create").Refused(t, "etcd is full", "Free a full store")
	rig.Contains(t, f.Run("status").Stderr, "etcd is full")
	rig.Contains(t, f.OK("get", "configs"), "large")
	watch, err := f.API.Admin().WatchPools(t.Context(), &pb.WatchPoolsRequest{})
	rig.Must(t, err)
	_, err = watch.Recv()
	rig.Must(t, err)

	rig.Contains(t, term.Type(steps.backUp), "Wrote full.backup", "etcd is full")
	restore := rig.Command(t, "lockstep", "server", "--data-dir", t.TempDir(), "--restore", f.Path("full.backup"),
		"--seal-key", sealKeyOf(f), "--restore-only")
	rig.Equal(t, "the exit code of restoring that backup", rig.Execute(t, restore).Code, 0)
}

func sealKeyOf(f *rig.Fleet) string {
	for i, arg := range f.Server.Args {
		if arg == "--seal-key" {
			return f.Server.Args[i+1]
		}
	}
	return f.Path("data/seal.key")
}

func rollsOutAgain(t *testing.T, f *rig.Fleet, n *rig.Machine, text string) {
	t.Helper()
	file := f.File(rig.Config("small", rig.Files("/etc/small", text)))
	rig.Eventually(t, "an apply is taken", func() bool { return f.Run("apply", "-f", file).Code == 0 })
	f.Settle()
	rig.Equal(t, "the file", n.Read("/etc/small"), text)
	rig.Eventually(t, "the metric says so", func() bool { return gauge(t, f, "lockstep_store_full", "") == 0 })
}

func freeEmbedded(t *testing.T, steps runbook) {
	f := rig.NewFleet(t)
	n, term := f.Join(1)[0], terminalFor(t, f)
	f.Roll(largeConfig("large", 5))
	packaged := rig.Read(filepath.Join(manual.Root(t), "deploy/packages/server.env"))
	rig.Write(t, f.Path("server.env"), strings.Replace(packaged, `FLAGS=""`, `FLAGS="--etcd-quota 4MiB"`, 1), 0o600)
	// The test does systemd's part: it restarts the server with the flags of server.env.
	plain := f.Server.Args
	restart := func() {
		f.Server.Terminate(rig.Patience)
		f.Server.Args = slices.Concat(plain, strings.Fields(term.Type(`. ./server.env; echo $LOCKSTEP_SERVER_FLAGS`)))
		f.Restart()
	}
	restart()
	isFullAndReadable(t, f, term, steps)
	rig.Equal(t, "how often the log says it", strings.Count(rig.Read(f.Server.Log), "etcd is full"), 1)

	term.Type(`sudo() { "$@"; }; systemctl() { echo "systemctl $*"; }`)
	rig.Contains(t, term.Type(steps.raiseEmbedded), "systemctl restart lockstep")
	restart()
	rollsOutAgain(t, f, n, "raised")
}

// startEtcd34 runs the etcd in $PATH until its result is called.
func startEtcd34(t *testing.T, dir, url string, quota int) (stop func()) {
	cmd := exec.Command("etcd", "--data-dir", dir, "--bcrypt-cost", "4", fmt.Sprint("--quota-backend-bytes=", quota),
		"--listen-client-urls", url, "--advertise-client-urls", url, "--listen-peer-urls", "http://127.0.0.1:0")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	rig.Must(t, cmd.Start())
	stop = func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	t.Cleanup(stop)
	rig.Eventually(t, "etcd answers", func() bool {
		return exec.Command("etcdctl", "--endpoints", url, "alarm", "list").Run() == nil
	})
	rig.Contains(t, fetch(t, url+"/version"), `"etcdserver":"3.4.`)
	return stop
}

func freeExternal(t *testing.T, steps runbook) {
	dir, url := filepath.Join(t.TempDir(), "etcd"), "http://"+rig.FreeAddress(t)
	stopEtcd := startEtcd34(t, dir, url, 16<<20)
	manual.NewTerminal(t, t.TempDir(), strings.NewReplacer(), "ETCDCTL_ENDPOINTS="+url).Type(`
		etcdctl user add root:secret; etcdctl user grant-role root root
		etcdctl user add lockstep:secret; etcdctl role add lockstep; etcdctl user grant-role lockstep lockstep
		etcdctl role grant-permission --prefix lockstep readwrite /lockstep/
		etcdctl auth enable`)
	key := filepath.Join(t.TempDir(), "seal.key")
	f := rig.NewFleet(t, "--etcd", url, "--user", "lockstep:secret", "--seal-key", key)
	f.Server.AwaitLog("does not compact etcd")
	n, term := f.Join(1)[0], terminalFor(t, f, "ETCDCTL_ENDPOINTS="+url, "ETCDCTL_USER=root:secret")
	f.Roll(largeConfig("large", 5))
	f.Run("apply", "-f", f.File(largeConfig("larger", 9))).Refused(t, "of its 16 MiB")

	// etcd fills with history, under a server that runs and then under one that starts.
	term.Type(`while head -c 500000 /dev/zero | etcdctl put /lockstep/churn; do :; done`)
	isFullAndReadable(t, f, term, steps)
	f.Server.Terminate(rig.Patience)
	f.Restart()
	isFullAndReadable(t, f, term, steps)
	term.Type(steps.dropHistory)
	rollsOutAgain(t, f, n, "compacted")

	// What is in use does not fit, so the first step is not enough. Each start of etcd also ends the server's token.
	stopEtcd()
	stopEtcd = startEtcd34(t, dir, url, 4<<20)
	isRefused := func() bool { return strings.Contains(f.Run("token", "create").Stderr, "etcd is full") }
	rig.Eventually(t, "a write is refused", isRefused)
	term.Type(steps.dropHistory)
	rig.Eventually(t, "a write is refused again", isRefused)
	stopEtcd()
	startEtcd34(t, dir, url, 16<<20)
	term.Type(steps.disarm)
	rollsOutAgain(t, f, n, "raised")
}
