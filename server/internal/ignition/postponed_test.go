package ignition

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/coreos/ignition/v2/config/v3_5"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/expand"
	"github.com/lockstep-fleet/lockstep/internal/firstboot"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

// doneByIgnition serves a config of the lockstep variant, and lists what the record says that Ignition does. Ignition's own
// config must have the same paths.
func doneByIgnition(t *testing.T, body string) []string {
	t.Helper()
	text := "variant: lockstep\nversion: 1.0.0\n" + body
	objects, found := renderer.Read([]renderer.File{{Name: "test.yaml", Data: []byte(text)}}, renderer.Options{})
	if objects == nil {
		t.Fatal(found)
	}
	rendered, _ := renderer.Render(objects.Configs)
	load := func(b *pb.Blob) ([]byte, error) { return objects.Contents[b.GetDigest()], nil }
	served, err := document("rendered", rendered.Spec, 5, joining{endpoint: &Endpoint{Servers: []string{"s:1"}}}, load)
	if err != nil {
		t.Fatal(err)
	}
	cfg, findings, err := v3_5.Parse(served)
	if err != nil {
		t.Fatal(err, findings)
	}
	var record firstboot.Record
	spec := &pb.MachineSpec{}
	for _, file := range cfg.Storage.Files {
		if file.Path != firstboot.RecordFile {
			continue
		}
		data, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(*file.Contents.Source, "data:;base64,"))
		if json.Unmarshal(data, &record) != nil || proto.Unmarshal(record.Spec, spec) != nil {
			t.Fatal("the record is damaged")
		}
	}
	if len(cfg.Storage.Files) != len(spec.GetFiles())+2 || len(spec.GetPackages()) > 0 {
		t.Errorf("the record %v does not match %s", spec, served)
	}
	if expand.Needed(spec) || spec.GetValues() != "" || strings.Contains(string(served), "{{") {
		t.Errorf("a template, a secret or a value is served: %s", served)
	}
	done := slices.Sorted(maps.Keys(desired.Of(spec).Paths))
	for _, u := range spec.GetUnits() {
		if u.Enabled != nil {
			done = append(done, "enable "+u.GetName())
		}
	}
	for _, u := range spec.GetUsers() {
		done = append(done, fmt.Sprint("user ", u.GetName(), u.GetGroups()))
	}
	for _, g := range spec.GetGroups() {
		done = append(done, "group "+g.GetName())
	}
	return done
}

func TestWhatMayNeedAPackageIsLeftToTheDaemon(t *testing.T) {
	const key = "ssh_authorized_keys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAA]"
	got := doneByIgnition(t, `
packages: [nginx, postgresql, docker.io]
passwd:
  groups: [{name: docker}, {name: ops, gid: 3000}]
  users:
    - {name: ann, groups: [docker, ops, sudo], ssh_keys_exclusive: true, `+key+`}
    - {name: app, system: true}
    - {name: fixed, uid: 900}
    - {name: postgres, `+key+`}
    - {name: web, uid: 901, primary_group: www-data}
storage:
  files:
    - {path: /etc/nginx/nginx.conf, on_change: reboot}
    - {path: /etc/default/docker}
    - {path: /etc/app.conf, on_change: none}
    - {path: /srv/index.html, user: {name: www-data}}
    - {path: /srv/ann, user: {name: ann}, group: {name: ann}}
    - {path: /home/postgres/.profile}
    - {path: /etc/costs-a-reboot}
    - {path: /etc/netplan/10.yaml, on_change: [{run: [netplan, apply]}]}
    - {path: /etc/sudoers.d/ops}
    - {path: /etc/gone, absent: true}
  links: [{path: /srv/hard, target: /usr/sbin/nginx, hard: true}]
systemd:
  units:
    - {name: nginx.service, enabled: true, on_change: reboot}
    - {name: app.service, enabled: true, contents: "[Install]\nWantedBy=a.target", dropins: [{name: a.conf, contents: "[Unit]"}]}
    - {name: vpn.service, enabled: true, contents: "[Install]\nWantedBy=a.target", on_change: reboot}
    - {name: systemd-networkd.service, enabled: true}
    - {name: apt-daily.timer, mask: true}
`)
	want := []string{
		"/etc/costs-a-reboot", "/etc/netplan/10.yaml", "/etc/sudoers.d/ops", "/etc/systemd/system/apt-daily.timer",
		"/etc/systemd/system/vpn.service", "/srv/ann", "enable systemd-networkd.service", "enable vpn.service",
		"user ann[ops sudo]", "user fixed[]", "group ops",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestWhatNeedsAProgramIsLeftToTheDaemon(t *testing.T) {
	const rest = `, {path: /etc/tmpfiles.d/a.conf}]}
systemd: {units: [{name: a.service, enabled: true}]}
passwd: {users: [{name: app, groups: [any]}]}`
	for file, want := range map[string][]string{
		"{path: /usr/local/share/ca-certificates/a.crt}": {"/etc/tmpfiles.d/a.conf", "enable a.service", "user app[any]"},
		"{path: /etc/a, on_change: [{run: [compile]}]}":  {"user app[any]"},
	} {
		if diff := cmp.Diff(want, doneByIgnition(t, "storage: {files: ["+file+rest)); diff != "" {
			t.Errorf("with %s:\n%s", file, diff)
		}
	}
}
