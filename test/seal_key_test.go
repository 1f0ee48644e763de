package test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/long"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func newSealKey(t *testing.T, f *rig.Fleet) string {
	path := f.Path("new-seal.key")
	rig.Write(t, path, strings.Repeat("5a", 32)+"\n", 0o600)
	return path
}

func startsWith(t *testing.T, f *rig.Fleet, flags ...string) rig.Result {
	t.Helper()
	return rig.Execute(t, rig.Command(t, "lockstep", slices.Concat(f.Server.Args, flags)...))
}

func TestTheSealKeyIsReplacedAlthoughTheServerIsKilled(t *testing.T) {
	long.Test(t)
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	f.SetSecret("password", "sesame", "--pool", "worker")
	f.Roll(`{variant: lockstep, version: 1.0.0, name: app, pools: [worker], storage: {files: [{path: /etc/a, contents: {secret: password}}]}}` + "\n")
	backUp(t, f)
	lasting := func() string {
		return f.OK("get", "rendered", "worker", "-o", "json") + f.OK("get", "events", "-o", "json") + f.OK("secret", "list", "-o", "json")
	}
	before, plain, key := lasting(), f.Server.Args, newSealKey(t, f)
	f.Server.Terminate(rig.Patience)
	rig.Write(t, f.Path("junk.key"), "junk", 0o600)
	startsWith(t, f, "--new-seal-key", f.Path("junk.key")).Refused(t, "junk.key is not a seal key, which is 64 hex digits; make a new one")

	f.Server.Args = slices.Concat(plain, []string{"--new-seal-key", key})
	f.Server.Start()
	f.Server.AwaitLog("sealing the store with the new key")
	f.Server.Kill()
	again := f.Server.Args
	f.Server.Args = plain
	if rig.Read(f.Path("data/seal.key")) != rig.Read(key) { // A slow test may come too late.
		startsWith(t, f).Refused(t, "the seal key has been replaced", "--new-seal-key")
	}
	f.Server.Args = again
	f.Restart()
	rig.Equal(t, "the data directory's key", rig.Read(f.Path("data/seal.key")), rig.Read(key))
	old, err := filepath.Glob(f.Path("data/seal.key.old-*"))
	rig.Must(t, err)
	rig.Equal(t, "the key that is kept for old backups", rig.Read(old[0]), rig.Read(f.Path("kept.key")))
	for _, f.Server.Args = range [][]string{again, plain} {
		f.Server.Terminate(rig.Patience)
		f.Restart()
	}
	rig.Eventually(t, "the node is back", func() bool { return n.Status().GetConnected() })
	rig.Equal(t, "what the fleet runs and has done", lasting(), before)
	late := f.Machine("late")
	late.Start()
	rig.Eventually(t, "a new node gets the secret", func() bool { return late.Read("/etc/a") == "sesame" })

	f.OK("backup", f.Path("later"))
	f.Server.Terminate(rig.Patience)
	startsWith(t, f, "--seal-key", old[0]).Refused(t, "this server has the old one")
	restores := func(backup, key string) rig.Result {
		return startsWith(t, f, "--data-dir", t.TempDir(), "--restore", f.Path(backup), "--seal-key", key, "--restore-only")
	}
	restores("backup", key).Refused(t, "was not sealed with the key", "had when it was taken")
	rig.Equal(t, "the restores with the right keys", restores("backup", old[0]).Code+restores("later", key).Code, 0)
}

func TestANewSealKeyStopsTheOtherServers(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 1, 2)
	c.Apply(versioned("1"))
	leader, other, key := c.Servers[0], c.Servers[1], newSealKey(t, c.Fleet)
	other.Server.Terminate(rig.Patience)
	other.Server.Args = append(other.Server.Args, "--new-seal-key", key)
	other.Restart()
	rig.Eventually(t, "the server with the old key stops", leader.Server.Exited)
	leader.Server.AwaitLog("error: the seal key has been replaced")
	startsWith(t, leader.Fleet).Refused(t, "start it with the new key")
	leader.Server.Args = append(leader.Server.Args, "--seal-key", key)
	leader.Restart()
	leader.Apply(versioned("2"))
	rig.Contains(t, other.OK("audit"), "replace the seal key")
}
