package test

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-fleet/lockstep/internal/long"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

const lastBackup = "lockstep_backup_time_seconds"

// largeConfig returns a config with one file of random text.
func largeConfig(name string, mebibytes int) string {
	random := make([]byte, mebibytes<<20/2)
	_, _ = rand.Read(random) // It never fails.
	return rig.Config(name, rig.Files("/etc/"+name, hex.EncodeToString(random)))
}

// failedStart runs a fleet's server, which must give up with one line.
func failedStart(t *testing.T, args []string, says ...string) {
	t.Helper()
	result := rig.Execute(t, rig.Command(t, "lockstep", args...))
	result.Refused(t, says...)
	if strings.Count(result.Stderr, "\n") != 1 {
		t.Fatalf("the server said more than one line:\n%s", result.Stderr)
	}
}

func TestOnlyASavedBackupCounts(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	rig.Eventually(t, "the server leads", func() bool { return len(f.Series(lastBackup)) > 0 })
	backUpTo := func(path string) error {
		out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
		rig.Must(t, err)
		defer func() { _ = out.Close() }()
		cmd := rig.Command(t, "lockstep", "backup", "-", "--config", f.Path("data/admin.yaml"))
		cmd.Stdout = out
		return cmd.Run()
	}
	rig.Equal(t, "a backup to a full device fails", backUpTo("/dev/full") != nil, true)
	rig.Must(t, backUpTo(os.DevNull))
	call := func(req *pb.BackupRequest) error {
		stream, err := f.API.Admin().Backup(t.Context(), req)
		for err == nil {
			_, err = stream.Recv()
		}
		return err
	}
	rig.Equal(t, "the end of a backup that is only read", call(&pb.BackupRequest{}).Error(), io.EOF.Error())
	madeUp := call(&pb.BackupRequest{SavedReceipt: []byte("made up")})
	rig.Equal(t, "the answer to a made-up receipt", status.Code(madeUp), codes.InvalidArgument)
	rig.Equal(t, "the time after all those", gauge(t, f, lastBackup, ""), 0)

	before := time.Now().Unix()
	rig.Must(t, backUpTo(f.Path("backup")))
	rig.Equal(t, "a redirected backup counts", gauge(t, f, lastBackup, "") >= before, true)
}

func TestDeletingOneLargeConfigLetsAppliesThroughAgain(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t, "--etcd-quota", "16MiB")
	rig.Equal(t, "the quota", gauge(t, f, "lockstep_store_quota_bytes", ""), 16<<20)
	n := f.Join(1)[0]
	f.Roll(largeConfig("large", 12))
	// What nodes report takes a store past the limit of applies. A lower quota does the same in less time.
	f.Server.Terminate(rig.Patience)
	f.Server.Args = append(f.Server.Args, "--etcd-quota", "15MiB")
	f.Restart()
	small := f.File(rig.Config("small", rig.Files("/etc/small", "small")))
	// With its free pages the file may be past the lower quota, until the server has given those back.
	rig.Eventually(t, "applies stop", func() bool { return strings.Contains(f.Run("apply", "-f", small).Stderr, "applies stop at 80%") })

	rig.Eventually(t, "a delete is taken", func() bool { return f.Run("delete", "config", "large").Code == 0 })
	// Each refused apply holds the lock on revisions for a moment, and a collection that meets it must be tried again.
	retry := &pb.ApplyRequest{Manifests: []*pb.Manifest{{Name: "small.yaml", Text: rig.Read(small)}}}
	rig.Eventually(t, "an apply is taken", func() bool { _, err := f.API.Apply(t.Context(), retry); return err == nil })
	f.Settle()
	rig.Equal(t, "the file", n.Read("/etc/small"), "small")
}

func TestAQuotaThatMakesNoSenseIsRefused(t *testing.T) {
	t.Parallel()
	for _, size := range []string{"", "8", "-1GiB", "large", "1PiB"} {
		args := []string{"server", "--data-dir", t.TempDir(), "--listen", "127.0.0.1:0", "--etcd-quota=" + size}
		rig.Contains(t, rig.Execute(t, rig.Command(t, "lockstep", args...)).Stderr, "such as 8GiB")
	}
}

func TestADamagedStoreIsOneMessageWhoseWayToRestoreWorks(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	const db, wal = "member/snap/db", "member/wal/0000000000000000-0000000000000000.wal"
	f.Apply(largeConfig("kept", 1))
	f.OK("backup", f.Path("backup"))
	for i, damage := range []func(dir string) error{
		func(dir string) error { return os.Truncate(filepath.Join(dir, db), 20<<10) },
		func(dir string) error { return os.Truncate(filepath.Join(dir, wal), 0) },
		func(dir string) error { return os.RemoveAll(filepath.Join(dir, filepath.Dir(wal))) },
	} {
		f.Server.Terminate(rig.Patience)
		rig.Must(t, damage(f.Path("data/etcd")))
		failedStart(t, f.Server.Args, "the store is damaged", "move "+f.Path("data/etcd")+" away", "--restore FILE")

		rig.Must(t, os.Rename(f.Path("data/etcd"), f.Path(fmt.Sprint("damaged", i))))
		plain := f.Server.Args
		f.Server.Args = append(f.Server.Args, "--restore", f.Path("backup"), "--seal-key", f.Path("data/seal.key"))
		f.Server.Start()
		f.Server.Args = plain
		rig.Eventually(t, "the config is back", func() bool {
			return strings.Contains(f.Run("get", "configs").Stdout, "kept")
		})
	}
}
