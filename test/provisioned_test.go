package test

import (
	"io/fs"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// provision prepares a sandbox as if Ignition had written the served config's inline files to an ostree machine.
func (e endpoint) provision(name string) *rig.Machine {
	n := e.Machine(name)
	rig.Write(e.t, n.Root+"/run/ostree-booted", "", 0o644)
	rig.Write(e.t, n.Root+"/usr/etc/shipped", "theirs", 0o644)
	for _, file := range e.config(e.Token).Storage.Files {
		rig.Write(e.t, n.Root+file.Path, inline(file.Contents), fs.FileMode(*file.Mode))
	}
	return n
}

func TestAProvisionedMachineLosesWhatItsConfigNoLongerHas(t *testing.T) {
	t.Parallel()
	e := newEndpoint(t)
	e.Apply(rig.Config("a", rig.Files("/etc/a", "a", "/etc/shipped", "ours")))
	prompt, late := e.provision("prompt"), e.provision("late")
	prompt.Start()
	prompt.Await(phase.Done)
	rig.Equal(t, "events", prompt.Phases(e.Pool("worker").GetTarget()), "Fetched Done")
	rig.Equal(t, "the record and the token",
		[]string{prompt.Read("/var/lib/lockstep/first-boot.json"), prompt.Read("/var/lib/lockstep/join-token")}, []string{rig.Absent, rig.Absent})

	// The other joins only after the config is gone, and is blocked at first, so that it plans more than once.
	rig.Write(t, late.Root+"/etc/dir", "in the way", 0o644)
	e.Roll(rig.Config("a", rig.Files("/etc/dir/b", "b")))
	late.Start()
	late.AwaitMessage("/etc/dir is a file")
	rig.Steadily(t, "it stays blocked", func() bool { return e.Pool("worker").GetBlockedCount() == 1 })
	e.OK("delete", "config", "a", "--wait")
	for _, n := range []*rig.Machine{prompt, late} {
		rig.Equal(t, n.Name+"'s files", []string{n.Read("/etc/a"), n.Read("/etc/shipped")}, []string{rig.Absent, "theirs"})
	}
}

func TestAProvisionedMachineInstallsItsPackagesWhenItJoins(t *testing.T) {
	t.Parallel()
	e := newEndpoint(t)
	e.Apply(`{variant: lockstep, version: 1.0.0, name: web, pools: [worker], packages: [nginx], storage: {files: [
  {path: /etc/nginx/nginx.conf, contents: {inline: ours}}, {path: /etc/costs-a-reboot, contents: {inline: early}}]}}`)
	n := e.provision("new")
	rig.Write(t, n.Root+"/var/lib/sandbox/mirror", "nginx 1.0 file=/etc/nginx/nginx.conf\n", 0o644)
	files := func() []string { return []string{n.Read("/etc/nginx/nginx.conf"), n.Read("/etc/costs-a-reboot")} }
	rig.Equal(t, "the files that Ignition leaves", files(), []string{rig.Absent, "early"})
	n.Start()
	n.Await(phase.Done)
	rig.Equal(t, "events", n.Phases(e.Pool("worker").GetTarget()), "Fetched Granted Staged Verified Done")
	rig.Equal(t, "the files", files(), []string{"ours", "early"})

	e.Roll("{variant: lockstep, version: 1.0.0, name: web, pools: [worker], packages: [nginx]}")
	rig.Equal(t, "the files once the config drops them", files(), []string{"nginx 1.0\n", rig.Absent})
}
