//go:build external

package test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// smallDisk mounts a tmpfs in a mount namespace of its own, and returns the path under which other processes reach it.
func smallDisk(t *testing.T, size string) string {
	dir := t.TempDir()
	holder := exec.Command("unshare", "--map-root-user", "--mount", "sh", "-c",
		`mount -t tmpfs -o "size=$1" tmpfs "$2" && echo && exec cat`, "sh", size, dir)
	holder.Stderr = os.Stderr
	in, err := holder.StdinPipe()
	rig.Must(t, err)
	out, err := holder.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, holder.Start())
	t.Cleanup(func() {
		_ = in.Close()
		_ = holder.Wait()
	})
	_, err = bufio.NewReader(out).ReadString('\n')
	rig.Must(t, err)
	return fmt.Sprint("/proc/", holder.Process.Pid, "/root", dir)
}

// fillDisk leaves only some bytes of a disk free, until its result is called.
func fillDisk(t *testing.T, dir string, leave int64) (free func()) {
	filler, err := os.Create(filepath.Join(dir, "filler"))
	rig.Must(t, err)
	// A server may take some of the room between the two calls.
	rig.Eventually(t, "the disk is filled", func() bool {
		var disk syscall.Statfs_t
		rig.Must(t, syscall.Statfs(dir, &disk))
		return syscall.Fallocate(int(filler.Fd()), 0, 0, int64(disk.Bavail)*disk.Bsize-leave) == nil
	})
	rig.Must(t, filler.Close())
	return func() { rig.Must(t, os.Remove(filler.Name())) }
}

func TestABackupToAFullDiskDoesNotCount(t *testing.T) {
	t.Parallel()
	f, disk := rig.NewFleet(t), smallDisk(t, "1m")
	rig.Eventually(t, "the server leads", func() bool { return len(f.Series(lastBackup)) > 0 })
	free := fillDisk(t, disk, 0)
	f.Run("backup", filepath.Join(disk, "backup")).Refused(t, "no space left")
	rig.Equal(t, "the time of the last backup", gauge(t, f, lastBackup, ""), 0)
	free()
	f.OK("backup", filepath.Join(disk, "backup"))
	rig.Equal(t, "the saved backup counts", gauge(t, f, lastBackup, "") > 0, true)
}

func TestAServerWhoseDiskIsFullSaysSoOnceAndGoesOnWhenItHasRoom(t *testing.T) {
	t.Parallel()
	disk := smallDisk(t, "300m")
	data := filepath.Join(disk, "data")
	args := []string{"server", "--data-dir", data, "--listen", rig.FreeAddress(t)}
	says := []string{"the store's disk is full", "MiB free there, and start the server again"}
	for _, leave := range []int64{30 << 20, 0} {
		free := fillDisk(t, disk, leave)
		failedStart(t, args, says...)
		free()
	}

	server := rig.NewProcess(t, filepath.Join(t.TempDir(), "log"), "lockstep", args...)
	server.Start()
	server.AwaitLog("elected leader")
	server.AwaitLog("export LOCKSTEP_CONFIG")
	run := func(stdin string, args ...string) rig.Result {
		cmd := rig.Command(t, "lockstep", append(args, "--config", filepath.Join(data, "admin.yaml"))...)
		cmd.Stdin = strings.NewReader(stdin)
		return rig.Execute(t, cmd)
	}
	rig.Equal(t, "the first apply's exit code", run(largeConfig("kept", 1), "apply", "-f", "-").Code, 0)
	rig.Eventually(t, "etcd has set its next log file aside", func() bool {
		next, err := os.Stat(filepath.Join(data, "etcd/member/wal/0.tmp"))
		return err == nil && next.Size() > 0
	})
	free := fillDisk(t, disk, 0)
	run(largeConfig("lost", 4), "apply", "-f", "-")
	rig.Eventually(t, "the server ends", server.Exited)
	log := strings.Split(strings.TrimSpace(rig.Read(server.Log)), "\n")
	rig.Contains(t, log[len(log)-1], says...)
	rig.Equal(t, "a crash dump", strings.Contains(rig.Read(server.Log), "goroutine "), false)
	failedStart(t, args, says...)

	free()
	server.Start()
	rig.Eventually(t, "the config is there", func() bool {
		return strings.Contains(run("", "get", "configs").Stdout, "kept")
	})
}

func TestARevokedKeyGoesFromAFullDisk(t *testing.T) {
	t.Parallel()
	f, ann, bob := rig.NewFleet(t), newPublicKey(t, "ann"), newPublicKey(t, "bob")
	f.Apply(coreKeys("", ann, bob))
	m := f.Machine("n1")
	m.Root = smallDisk(t, "64m")
	m.Args = append(m.Args, "--root", m.Root)
	rig.Write(t, m.Root+"/etc/passwd", "core:x:0:0::/home/core:/bin/sh\n", 0o644) // That disk knows no other ids.
	m.Start()
	m.Await(phase.Done)
	fillDisk(t, m.Root, 0)
	f.OK("key", "revoke", ann.fingerprint, "--wait")
	rig.Equal(t, "the keys", m.Read(lockstepKeys), bob.line)
}
