package ignition

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/lockstep-fleet/lockstep/internal/firstboot"
)

func TestTemplatesAndSecretsAreLeftToTheDaemon(t *testing.T) {
	const config = `
values: {a: b}
storage:
  files:
    - {path: /etc/plain, contents: {inline: x}, on_change: [{restart: other}]}
    - {path: /etc/a, contents: {secret: s}, on_change: [{reload: of-the-image}, {restart: sshd}, {restart: masked}]}
    - {path: /etc/b, contents: {inline: x}, append: [{inline: "{{ 1 }}"}], template: true, on_change: [{restart: early}]}
    - {path: /etc/hosts, contents: {inline: "{{ 1 }}"}, template: true}
  links: [{path: /etc/hard, target: /etc/a, hard: true}]
systemd:
  units:
    - {name: app.service, enabled: true, contents: "[Install]\nWantedBy=a.target"}
    - {name: dropin.service, dropins: [{name: a.conf, template: true, contents: "{{ 1 }}"}, {name: b.conf, contents: "[Unit]"}]}
    - {name: early.service, enabled: true, contents: "[Install]\nWantedBy=a.target", on_change: reboot}
    - {name: masked.service, mask: true, template: true, contents: "{{ 1 }}"}
    - {name: off.service, enabled: false}
    - {name: sshd.service, enabled: true}
    - {name: template.service, enabled: true, template: true, contents: "{{ 1 }}", on_change: reboot}
`
	const units, hold = "/etc/systemd/system/", ".service.d/" + firstboot.Hold
	want := []string{
		"/etc/plain", units + "dropin.service.d/b.conf", units + "dropin" + hold, units + "early.service", units + "early" + hold,
		units + "masked.service", units + "of-the-image" + hold, units + "template" + hold,
		"enable early.service", "enable off.service", "enable sshd.service",
	}
	if diff := cmp.Diff(want, doneByIgnition(t, config)); diff != "" {
		t.Error(diff)
	}
}
