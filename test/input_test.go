package test

import (
	"fmt"
	"net/http"
	"os"
	"syscall"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

func TestATokenFileAsPeopleSaveIt(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	saved := func(name string, order unicode.Endianness, mark unicode.BOMPolicy) []string {
		wide, err := unicode.UTF16(order, mark).NewEncoder().String(f.Token + "\r\n")
		rig.Must(t, err)
		rig.Write(t, f.Path(name+".token"), wide, 0o600)
		return []string{
			"run", "--sandbox", "--root", f.Path(name), "--name", name, "--server", f.Address, "--token-file", f.Path(name + ".token"),
		}
	}
	for name, order := range map[string]unicode.Endianness{"little": unicode.LittleEndian, "big": unicode.BigEndian} {
		rig.NewProcess(t, f.Path(name+".log"), "lockstep-node", saved(name, order, unicode.UseBOM)...).Start()
		f.Node(name).Await(phase.Done)
	}
	unmarked := rig.Command(t, "lockstep-node", saved("unmarked", unicode.LittleEndian, unicode.IgnoreBOM)...)
	rig.Execute(t, unmarked).Refused(t, "unmarked.token", "UTF-16 with no byte order mark")
}

func TestSpecialModeBitsReachNodesAndNewMachines(t *testing.T) {
	t.Parallel()
	e := newEndpoint(t)
	n := e.Join(1)[0]
	modes := func() (all []string) {
		for _, path := range []string{"/opt/tool", "/srv/drop", "/srv/team", "/srv/team/own"} {
			var st syscall.Stat_t
			rig.Must(t, syscall.Stat(n.Root+path, &st))
			all = append(all, fmt.Sprintf("%04o", st.Mode&0o7777))
		}
		return all
	}
	apply := func(tool, drop string) {
		rig.Write(t, e.Path("modes.bu"), `variant: fcos
version: 1.7.0
storage:
  files: [{path: /opt/tool, mode: `+tool+`, contents: {inline: a}}]
  directories: [{path: /srv/drop, mode: `+drop+`}, {path: /srv/team, mode: 02775}, {path: /srv/team/own, mode: 0755}]
systemd: {units: [{name: "-.mount", dropins: [{name: a.conf, contents: "[Mount]\nOptions=noatime\n"}]}]}
`, 0o644)
		e.OK("apply", "-f", e.Path("modes.bu"), "--pool", "worker", "--strict", "--wait")
	}
	apply("06755", "01777")
	rig.Equal(t, "the modes", modes(), []string{"6755", "1777", "2775", "0755"})
	rig.Contains(t, n.Read("/etc/systemd/system/-.mount.d/a.conf"), "noatime")

	token := e.Token
	_, body := e.get(e.url, token, "3.6.0")
	rig.Contains(t, body, `"version":"3.6.0"`, `"mode":3565`, `"mode":1023`)
	e.refused(e.url, token, "3.5.0", http.StatusNotAcceptable, "needs spec 3.6.0")

	rig.Must(t, os.Chmod(n.Root+"/srv/drop", 0o777))
	n.AwaitDrift("/srv/drop")
	apply("0755", "01770")
	rig.Equal(t, "the modes after a change of the bits", modes(), []string{"0755", "1770", "2775", "0755"})
}

func TestTheDaemonWritesWhatFirstBootLeavesOutOfAKeptFilesystem(t *testing.T) {
	t.Parallel()
	e := newEndpoint(t)
	e.Apply(rig.Config("a", rig.Ignition(`storage: {filesystems: [{device: /dev/vdb, format: xfs, path: /var}],
  files: [{path: /etc/a, contents: {source: "data:,a"}}, {path: /var/lib/app, contents: {source: "data:,ours"}}]}`)))
	cfg := e.config(e.Token)
	rig.Equal(t, "what is served", []string{inline(served(cfg, "/etc/a")), inline(served(cfg, "/var/lib/app"))}, []string{"a", rig.Absent})

	n := e.Machine("reinstalled")
	for _, file := range cfg.Storage.Files {
		rig.Write(t, n.Root+file.Path, inline(file.Contents), os.FileMode(*file.Mode))
	}
	rig.Write(t, n.Root+"/var/lib/app/data", "precious", 0o600)
	n.Start()
	n.AwaitMessage("is a directory with something in it")
	rig.Equal(t, "the data", n.Read("/var/lib/app/data"), "precious")
	rig.Must(t, os.RemoveAll(n.Root+"/var/lib/app"))
	n.Await(phase.Done)
	rig.Equal(t, "the file", n.Read("/var/lib/app"), "ours")
}
