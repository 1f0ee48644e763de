package test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// knob is one thing that a config or a policy may say, and all the ways to say it. It may also be left out.
type knob struct {
	section  string
	settings []string
}

// each fills a template with each value in turn.
func each(template string, values ...string) []string {
	filled := make([]string, len(values))
	for i, value := range values {
		filled[i] = fmt.Sprintf(template, value)
	}
	return filled
}

// ruled has each setting of a file of the lockstep variant under each kind of rule.
func ruled(template string, values ...string) (all []string) {
	for _, file := range each(template, values...) {
		section := "storage: {files: [" + file + "]}"
		all = append(all, section, section+", on_change: [{run: [notify]}]", section+", on_change: [drain]",
			strings.Replace(section, "{path:", "{on_change: none, check: [lint], path:", 1))
	}
	return all
}

func configKnobs() []knob {
	const (
		one, two  = `contents: {source: "data:,one"}`, `contents: {source: "data:,two"}`
		installed = `contents: "[Service]\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\n"`
		static    = `contents: "[Service]\nExecStart=/bin/false\n"`
		search    = `contents: {source: "data:,unqualified-search-registries%3D%5B`
	)
	digest := func(digit string) string { return "os.example/os@sha256:" + strings.Repeat(digit, 64) }
	return []knob{
		{"files", each("{path: /etc/app/a.conf, %s}", one, two, one+", mode: 0600", one+", user: {name: core}", one+", user: {id: 1000}",
			`contents: {source: "data:,o"}, append: [{source: "data:,ne"}]`)},
		{"files", each("{path: /etc/app/b.conf, %s}", one, two, `append: [{source: "data:,more"}]`, "mode: 0640")},
		{"files", each("{path: /etc/app/deep/c.conf, %s}", one, two)},
		// The machines have this one already, as the first setting wants it.
		{"files", each("{path: /etc/own.conf, %s}", one, two, `append: [{source: "data:,more"}]`)},
		{"files", each("{path: /etc/containers/registries.conf, %s}", search+`'a.example'%5D"}`, search+`'a.example','b.example'%5D"}`, search+`'c.example'%5D"}`)},
		{"directories", each("{path: /srv/data%s}", "", ", mode: 0755", ", mode: 0700", ", mode: 0700, user: {name: core}")},
		{"links", each("{path: /srv/link, target: %s}", "/etc/own.conf", "/srv/data", "/etc/linked.conf, hard: true")},
		{"units", each("{name: app.service, %s}", installed, installed+", enabled: true", installed+", enabled: false", static, static+", enabled: true",
			"mask: true", "mask: false", installed+`, enabled: true, dropins: [{name: a.conf, contents: "[Unit]\n"}]`)},
		{"units", each("{name: vendor.service, %s}", "enabled: true", "enabled: false", "mask: true", `dropins: [{name: a.conf, contents: "[Unit]\n"}]`,
			`dropins: [{name: a.conf, contents: "[Service]\n"}]`, `dropins: [{name: a.conf, contents: ""}]`)},
		{"users", each("{name: core%s}", "", ", sshAuthorizedKeys: [ssh-ed25519 AAAA1]", ", sshAuthorizedKeys: [ssh-ed25519 AAAA1, ssh-ed25519 AAAA2]",
			`, passwordHash: "$6$a$one"`, `, passwordHash: "$6$a$two"`, ", groups: [wheel]")},
		{"users", each("{name: ada, %s}", "shell: /bin/sh", "shell: /bin/bash", "shell: /bin/sh, sshAuthorizedKeys: [ssh-ed25519 AAAA3]", "shouldExist: false")},
		{"groups", each("{name: ops%s}", "", ", gid: 3000")},
		{"lockstep", each("packages: [%s]", "nginx", "{name: nginx, version: 1.0}", "{name: nginx, version: 2.0}", "{name: nginx, absent: true}",
			"{name: libc6, version: 1.0}", "{name: libc6, version: 2.0}")},
		// The policy has a rule for the first path too, and the machines have the last.
		{"lockstep", ruled("{path: /etc/app/ruled.conf, %s}", one, two)},
		{"lockstep", ruled("{path: /etc/nginx/nginx.conf, %s}", one, two)},
		{"lockstep", ruled("{path: /etc/unwanted.conf, %s}", one, "absent: true")},
		{"lockstep", each("systemd: {units: [{name: own.service, %s}]}", installed, installed+", enabled: true", installed+", enabled: false",
			installed+", enabled: true, on_change: [{reload: z}]", installed+`, enabled: true, dropins: [{name: a.conf, contents: "[Unit]\n"}]`)},
		{"lockstep", each("passwd: {users: [{name: eve, ssh_authorized_keys: [ssh-ed25519 AAAA4]%s}]}", "", ", ssh_keys_exclusive: true")},
		{"spec", each("kernelArguments: [%s]", "hugepages=4", "hugepages=32", "rw", "quiet, hugepages=4", "hugepages=4, quiet")},
		{"spec", each("osImageURL: %s", digest("1"), digest("2"))},
	}
}

func policyKnobs() []knob {
	actions := []string{
		"{type: None}", "{type: Reload, reload: {serviceName: x}}", "{type: Reload, reload: {serviceName: z}}", "{type: Restart, restart: {serviceName: x}}",
		"{type: Reload, reload: {serviceName: z}}, {type: Restart, restart: {serviceName: x}}", "{type: Drain}, {type: Reload, reload: {serviceName: x}}",
	}
	knobs := []knob{{"sshkey", actions}}
	for _, path := range []string{"/etc/app", "/etc/app/b.conf", "/etc/own.conf", "/etc/linked.conf", "/srv", "/etc/systemd/system/vendor.service.d"} {
		knobs = append(knobs, knob{"file rules", each("{path: "+path+", actions: [%s]}", actions...)})
	}
	for _, unit := range []string{"app.service", "vendor.service"} {
		knobs = append(knobs, knob{"unit rules", each("{name: "+unit+", actions: [%s]}", actions...)})
	}
	return knobs
}

// repository is a set of files that changes at random.
type repository struct {
	random *rand.Rand
	// knobs has those of configs first, and then those of the policy.
	knobs   []knob
	configs int
	set     map[int]string
	linked  int
}

func newRepository(random *rand.Rand) *repository {
	r := &repository{random: random, knobs: slices.Concat(configKnobs(), policyKnobs()), configs: len(configKnobs()), set: map[int]string{}}
	for i := range r.knobs {
		if i >= r.configs || random.IntN(3) > 0 {
			r.turn(i)
		}
	}
	return r
}

// turn gives a knob another setting, or now and then none.
func (r *repository) turn(i int) {
	others := slices.DeleteFunc(slices.Clone(r.knobs[i].settings), func(s string) bool { return s == r.set[i] })
	if r.set[i] != "" && r.random.IntN(5) == 0 {
		delete(r.set, i)
	} else {
		r.set[i] = others[r.random.IntN(len(others))]
	}
}

// edit changes little at a time, since one change that reboots hides the cost of all the others.
func (r *repository) edit() {
	r.turn(r.random.IntN(r.configs))
	switch r.random.IntN(8) {
	case 0:
		r.turn(r.random.IntN(r.configs))
	case 1:
		r.linked++
	case 2, 3:
		r.turn(r.configs + r.random.IntN(len(r.knobs)-r.configs))
	}
}

// documents has a config for each knob that is set, so that to drop one takes --prune.
func (r *repository) documents() []string {
	documents := []string{rig.Pool("worker", "maxUnavailable: 2"), rig.Config("linked", rig.Files("/etc/linked.conf", fmt.Sprint(r.linked)))}
	rules := map[string][]string{}
	for _, i := range slices.Sorted(maps.Keys(r.set)) {
		spec, section := r.set[i], r.knobs[i].section
		if i >= r.configs {
			rules[section] = append(rules[section], spec)
			continue
		}
		if section == "lockstep" {
			documents = append(documents, fmt.Sprintf("{variant: lockstep, version: 1.0.0, name: knob-%d, pools: [worker], %s}\n", i, spec))
			continue
		}
		if part := map[string]string{
			"files": "storage", "directories": "storage", "links": "storage", "units": "systemd", "users": "passwd", "groups": "passwd",
		}[section]; part != "" {
			spec = rig.Ignition(fmt.Sprintf("%s: {%s: [%s]}", part, section, spec))
		}
		documents = append(documents, rig.Config(fmt.Sprint("knob-", i), spec))
	}
	all := fmt.Sprintf("files: [%s], units: [%s]", strings.Join(rules["file rules"], ", "), strings.Join(rules["unit rules"], ", "))
	for _, actions := range rules["sshkey"] {
		all += ", sshkey: {actions: [" + actions + "]}"
	}
	return append(documents, policy(all))
}
