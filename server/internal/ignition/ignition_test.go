package ignition

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/coreos/ignition/v2/config/v3_5/types"
	"github.com/coreos/ignition/v2/config/v3_6_experimental"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/lockstep-fleet/lockstep/internal/firstboot"
	"github.com/lockstep-fleet/lockstep/internal/service"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

func render(t *testing.T, spec string) (*pb.MachineSpec, func(*pb.Blob) ([]byte, error)) {
	t.Helper()
	text := "apiVersion: machineconfiguration.openshift.io/v1\nkind: MachineConfig\nspec: " + spec + "\n"
	objects, diagnostics := renderer.Read([]renderer.File{{Name: "test.yaml", Data: []byte(text)}}, renderer.Options{})
	if objects == nil {
		t.Fatal(diagnostics)
	}
	rendered, diagnostics := renderer.Render(objects.Configs)
	if rendered == nil {
		t.Fatal(diagnostics)
	}
	return rendered.Spec, func(b *pb.Blob) ([]byte, error) {
		return slices.Concat(objects.Contents[b.GetDigest()], rendered.Contents[b.GetDigest()]), nil
	}
}

func sections(text string) string { return "{config: {ignition: {version: 3.6.0}, " + text + "}}" }

func serve(t *testing.T, spec string, v version) (types.Config, error) {
	t.Helper()
	rendered, load := render(t, spec)
	body, err := document("rendered", rendered, v, joining{endpoint: &Endpoint{Servers: []string{"s:1"}}}, load)
	if err != nil {
		return types.Config{}, err
	}
	// The library knows 3.6 by its earlier name.
	_, findings, err := v3_6_experimental.ParseCompatibleVersion(bytes.Replace(body, []byte(`"3.6.0"`), []byte(`"3.6.0-experimental"`), 1))
	if err != nil {
		t.Fatal(err, findings)
	}
	var cfg types.Config
	if err := json.Unmarshal(body, &cfg); err != nil {
		t.Fatal(err)
	}
	return cfg, nil
}

func TestNegotiate(t *testing.T) {
	const none, ignition = version(-1), mediaType + ";version="
	for accept, want := range map[string]version{
		"": unasked, "*/*": unasked, "application/json": unasked, mediaType: unasked,
		ignition + "3.7.0": 6, ignition + "3.7.0-experimental": 6, ignition + "3.6.0-experimental": 5,
		ignition + "3.3.0, */*;q=0.1": 3, ignition + `"3.1"`: 1, ignition + "3.4.0-experimental": 3, ignition + "3.6.0": 6,
		ignition + "3.4.0;q=0.2, " + ignition + "3.2.0;q=0.9": 2, ignition + "4.0.0, " + ignition + "3.0.0;q=0.5": 0,
		ignition + "2.2.0, " + ignition + "1;q=0.5, */*;q=0.1": none, ignition + "3.2.0;q=0": none, ignition + "3.0.0-experimental": none,
		ignition + "soon": none, ignition + "3.2.0;q=x": none, ignition: none,
	} {
		got, err := negotiate([]string{accept})
		if err != nil {
			got = none
		}
		if got != want {
			t.Errorf("%q: got %d, want %d", accept, got, want)
		}
	}
}

func TestAVersionRefusesWhatItCannotCarry(t *testing.T) {
	for _, c := range []struct {
		sections, field string
		since           version
	}{
		{"storage: {disks: [{device: /dev/vdb, partitions: [{number: 1, resize: false}]}]}, passwd: {users: [{name: a, shouldExist: true}]}", "", 0},
		{"storage: {filesystems: [{device: /dev/vdb, format: xfs, path: /var, mountOptions: [ro]}]}", "mountOptions", 1},
		{"storage: {disks: [{device: /dev/vdb, partitions: [{number: 1, resize: true}]}]}", "resize", 2},
		{"passwd: {users: [{name: a, shouldExist: false}]}", "shouldExist", 2},
		{"storage: {luks: [{name: a, device: /dev/vdb, discard: false, cex: {enabled: false}}]}", "luks", 2},
		{"kernelArguments: {shouldNotExist: [quiet]}", "kernelArguments", 3},
		{"storage: {filesystems: [{device: /dev/vdb, format: none}]}", "format", 3},
		{"storage: {luks: [{name: a, device: /dev/vdb, openOptions: [--x]}]}", "luks", 4},
		{"storage: {luks: [{name: a, device: /dev/vdb, cex: {enabled: true}}]}", "luks", 5},
		{"storage: {files: [{path: /a, mode: 04755}]}", "storage.files.0.mode has a set-uid", 6},
		{"storage: {directories: [{path: /a, mode: 01777}]}", "storage.directories.0.mode has a set-uid", 6},
	} {
		for v := range latest + 1 {
			_, err := serve(t, sections(c.sections), v)
			if (err != nil) != (v < c.since) || err != nil && !strings.Contains(err.Error(), c.field) {
				t.Errorf("%s in %s: %v", c.sections, v, err)
			}
		}
	}
}

func TestTheVersionThatIsServed(t *testing.T) {
	for _, c := range []struct {
		mode  string
		asked version
		want  string
	}{{"0755", latest, "3.6.0"}, {"0755", unasked, "3.5.0"}, {"01777", unasked, "3.6.0"}} {
		cfg, err := serve(t, sections("storage: {directories: [{path: /a, mode: "+c.mode+"}]}"), c.asked)
		if err != nil || cfg.Ignition.Version != c.want {
			t.Errorf("mode %s for version %s: got %q and %v, want %s", c.mode, c.asked, cfg.Ignition.Version, err, c.want)
		}
	}
}

func TestTheServedConfigRendersToTheSameSpec(t *testing.T) {
	spec := sections(`kernelArguments: {shouldExist: [b, a], shouldNotExist: [c]},
  storage: {
    files: [{path: /etc/a, mode: 0, user: {name: u}, group: {id: 7}, contents: {source: "data:,a"}, append: [{source: "data:,b"}]},
      {path: /etc/b, user: {id: 0}, append: [{source: "data:,b"}]}, {path: /etc/c, mode: 06750}, {path: /etc/d, contents: {source: "data:,"}}],
    directories: [{path: /opt/a}, {path: /opt/b, mode: 03770, group: {id: 0}}],
    links: [{path: /etc/hard, target: /etc/a, hard: true}, {path: /etc/soft, target: a, user: {id: 3}}],
    filesystems: [{device: /dev/vdb, format: xfs, path: /var}]},
  systemd: {units: [{name: a.service, enabled: false, contents: "[Unit]\n", dropins: [{name: a.conf, contents: "[Unit]\n"}]}, {name: b.service, mask: true}]},
  passwd: {groups: [{name: g, gid: 0, system: true, passwordHash: x}, {name: old, shouldExist: false}],
    users: [{name: u, uid: 5, gecos: U, homeDir: /u, shell: /s, primaryGroup: g, groups: [adm], passwordHash: y, sshAuthorizedKeys: [k],
      system: true, noCreateHome: true, noUserGroup: true, noLogInit: true}]}`)
	cfg, err := serve(t, spec, latest)
	if err != nil {
		t.Fatal(err)
	}
	ours := func(path string) bool { return strings.Contains(path, "lockstep") }
	cfg.Storage.Files = slices.DeleteFunc(cfg.Storage.Files, func(f types.File) bool { return ours(f.Path) })
	cfg.Storage.Directories = slices.DeleteFunc(cfg.Storage.Directories, func(d types.Directory) bool { return ours(d.Path) })
	cfg.Storage.Links = slices.DeleteFunc(cfg.Storage.Links, func(l types.Link) bool { return ours(l.Path) })
	cfg.Systemd.Units = slices.DeleteFunc(cfg.Systemd.Units, func(u types.Unit) bool { return ours(u.Name) })
	if cfg.Passwd.Users[0].Name != firstboot.Marker || cfg.Passwd.Groups[0].Name != firstboot.Marker {
		t.Fatalf("the marker is not first in %v", cfg.Passwd)
	}
	cfg.Passwd.Users, cfg.Passwd.Groups = cfg.Passwd.Users[1:], cfg.Passwd.Groups[1:]
	data, err := json.Marshal(cfg)
	if err != nil {
		t.Fatal(err)
	}
	want, _ := render(t, spec)
	got, _ := render(t, "{config: "+string(data)+"}")
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Fatal(diff)
	}
}

func TestArgumentsThatASetWouldChangeAreLeftToTheDaemon(t *testing.T) {
	for arguments, want := range map[string]int{"a=1 a=2": 2, "size=1G pages=4 size=2M pages=4": 0, `a="b c"`: 0} {
		cfg, err := serve(t, "{kernelArguments: ['"+arguments+"']}", latest)
		if got := cfg.KernelArguments.ShouldExist; err != nil || len(got) != want {
			t.Errorf("%s: %v, %v", arguments, got, err)
		}
	}
}

func TestUnits(t *testing.T) {
	cfg, err := serve(t, sections(`systemd: {units: [
  {name: alias.service, enabled: true, contents: "[Install]\nWantedBy=a.target\nAlias=b.service\n"},
  {name: lockstep-node.service, dropins: [{name: empty.conf, contents: ""}, {name: proxy.conf, contents: "[Service]\n"}]},
  {name: plain.service, enabled: true, contents: "[Install]\nWantedBy=a.target b.target\nRequiredBy=c.target\n"}]}`), latest)
	if err != nil {
		t.Fatal(err)
	}
	var links []string
	for _, link := range cfg.Storage.Links {
		links = append(links, strings.TrimPrefix(link.Path, "/etc/systemd/system/"))
	}
	want := []string{"multi-user.target.wants/" + service.Daemon, "a.target.wants/plain.service", "b.target.wants/plain.service", "c.target.requires/plain.service"}
	if diff := cmp.Diff(want, links); diff != "" {
		t.Error(diff)
	}
	if daemon := cfg.Systemd.Units[1]; len(cfg.Systemd.Units) != 3 || daemon.Contents == nil || len(daemon.Dropins) != 1 {
		t.Errorf("the units are %v", cfg.Systemd.Units)
	}
	if _, err := serve(t, sections("systemd: {units: [{name: lockstep-node.service, mask: true}]}"), latest); err == nil {
		t.Error("a machine whose daemon is masked gets a config")
	}
}
