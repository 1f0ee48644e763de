package renderer_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

// native is a document of the lockstep variant for the workers, whose body starts on line 6.
func native(name, body string) string {
	return "---\nvariant: lockstep\nversion: 1.0.0\nname: " + name + "\npools: [worker]\n" + body + "\n"
}

func nativeSample() string { return string(must(os.ReadFile("testdata/lockstep.yaml"))) }

// rulesOf spells a spec's rules, by path or by unit.
func rulesOf(spec *lockstepv1.MachineSpec) map[string]string {
	all := map[string]string{}
	note := func(name string, rule *lockstepv1.Rule) {
		if rule == nil {
			return
		}
		origin := strings.ToLower(strings.TrimPrefix(rule.GetOrigin().String(), "RULE_ORIGIN_"))
		if all[name] = origin + ": " + disruption.Spell(rule.GetActions()); rule.GetCheck() != nil {
			all[name] += fmt.Sprint(" check ", rule.GetCheck())
		}
	}
	for _, p := range desired.Of(spec).Paths {
		note(p.From.Name, p.Rule)
	}
	for _, unit := range spec.GetUnits() {
		note(unit.GetName(), unit.GetRule())
	}
	return all
}

func TestTheLockstepVariantReachesTheSpec(t *testing.T) {
	rendered, objects := render(t, nativeSample())
	spec, config := rendered.Spec, objects.Configs[0]
	equal(t, append(config.Roles(), config.Name()), []string{"web", "worker", "30-web"})
	equal(t, spec.GetPackages(), []*lockstepv1.Package{{Name: "libfoo1", Version: "1.10"}, {Name: "nginx"}, {Name: "telnet", Absent: true}})
	equal(t, []bool{spec.GetUsers()[0].GetSshKeysExclusive(), spec.GetUsers()[1].GetSshKeysExclusive()}, []bool{true, false})
	equal(t, rulesOf(spec), map[string]string{
		"/etc/nginx/conf.d/app.conf":       "config: reload nginx.service check [nginx -t]",
		"/etc/nginx/sites-enabled/default": "config: reload nginx.service",
		"/etc/app/db.password":             "entry: drain, restart app.service, run /usr/bin/notify",
		"/srv/app":                         "entry: " + disruption.Spell(nil),
		"/etc/app/current":                 "entry: reboot",
		"app.service":                      "config: restart app.service, reload nginx.service",
		"app.service/10-limits.conf":       "config: restart app.service, reload nginx.service",
		"getty@tty9.service":               "config: reboot, reload nginx.service",
	})
	equal(t, spec.GetFiles()[0].GetRule().GetActions()[2].GetCommand(), []string{"/usr/bin/notify", "", "1.10", "no"})
	contains(t, fmt.Sprint(config.Paths()), "/etc/nginx/sites-enabled/default")
	// A stored config and a hash must stay as they are in every later release.
	equal(t, rendered.Hash, "8838eeb7c89b73c3a9c8fe51ebfdde68")
	contains(t, stored(t, nativeSample()), `"format":2`)
	contains(t, stored(t, everything()), `"format":1`)
}

func TestPrintedFormsOfTheLockstepVariantReadBack(t *testing.T) {
	for _, text := range []string{nativeSample(), native("a", files("{path: /etc/motd}, {path: /a, check: [b]}, {path: /etc/tmpfiles.d/a.conf}"))} {
		rendered, objects := render(t, text)
		equal(t, stored(t, string(must(objects.Configs[0].MachineConfig(loader(objects))))), stored(t, text))

		var back renderer.Config
		if err := back.UnmarshalBinary([]byte(stored(t, text))); err != nil {
			t.Fatal(err)
		}
		equal(t, string(must(back.MarshalBinary())), stored(t, text))
		equal(t, rendered.HasExtras(), true)
	}
	// In a merge, some entries have rules and others must not get any.
	rendered, objects := render(t, everything()+"---\n"+nativeSample()+worker("z", files("{path: /etc/motd}")))
	again, _ := render(t, string(must(rendered.MachineConfig("a", loader(objects)))))
	equal(t, again.Spec, rendered.Spec)
}

func TestWhichRuleAnEntryGets(t *testing.T) {
	const (
		motd, own = "{path: /etc/motd, contents: {inline: a}", "{path: /etc/app, contents: {inline: a}"
		unit      = "{name: a.service, contents: '[Unit]'"
		dropin    = "dropins: [{name: b.conf, contents: '[Unit]'"
	)
	nothing := disruption.Spell(nil)
	type rules = map[string]string
	for name, c := range map[string]struct {
		configs string
		want    rules
	}{
		"the table's":    {native("a", files(motd+"}, "+own+"}")), rules{"/etc/motd": "default: " + nothing}},
		"only a check":   {native("a", files(own+", check: [x]}")), rules{"/etc/app": "unspecified: " + nothing + " check [x]"}},
		"other variants": {"variant: fcos\nversion: 1.7.0\n" + files(motd+"}") + "\n" + units(unit+"}"), rules{}},
		"a unit's default": {native("a", units(unit+", "+dropin+"}]}")),
			rules{"a.service": "default: restart a.service", "a.service/b.conf": "default: restart a.service"}},
		"a config's none":       {native("a", "on_change: none\n"+units(unit+"}")), rules{"a.service": "config: " + nothing}},
		"a config's reboot":     {native("a", "on_change: reboot\n"+units(unit+"}")), rules{"a.service": "config: reboot"}},
		"a list that restarts":  {native("a", "on_change: [drain, {restart: a}]\n"+units(unit+"}")), rules{"a.service": "config: drain, restart a.service"}},
		"a unit's covers more":  {native("a", units(unit+", on_change: [{reload: a}], check: [x], "+dropin+"}]}")), rules{"a.service": "entry: reload a.service check [x]", "a.service/b.conf": "entry: reload a.service check [x]"}},
		"a drop-in's own":       {native("a", units(unit+", on_change: reboot, "+dropin+", on_change: none}]}")), rules{"a.service": "entry: reboot", "a.service/b.conf": "entry: " + nothing}},
		"the later of equals":   {native("a", files(own+", on_change: reboot, check: [x]}")) + native("b", files(own+", on_change: [drain]}")), rules{"/etc/app": "entry: drain check [x]"}},
		"the stronger origin":   {native("a", files(own+", on_change: reboot}")) + native("b", "on_change: none\n"+files(own+"}")), rules{"/etc/app": "entry: reboot"}},
		"other contents":        {native("a", files(own+", on_change: [drain], check: [x]}")) + worker("b", files(`{path: /etc/app, contents: {source: "data:,b"}}`)), rules{"/etc/app": "entry: drain check [x]"}},
		"absent drops a check":  {native("a", files(own+", on_change: [drain], check: [x]}")) + native("b", files("{path: /etc/app, absent: true}")), rules{"/etc/app": "entry: drain"}},
		"another config's unit": {worker("a", units(unit+"}")) + native("b", units("{name: a.service, "+dropin+"}]}")), rules{"a.service/b.conf": "default: restart a.service"}},
	} {
		t.Run(name, func(t *testing.T) {
			rendered, _ := render(t, c.configs)
			equal(t, rulesOf(rendered.Spec), c.want)
		})
	}
}

func TestATreeGivesItsEntriesItsRule(t *testing.T) {
	in := input(native("a", "storage: {trees: [{local: t, path: /t, on_change: [drain], check: [x]}], files: [{path: /t/b, on_change: none}]}"))
	in[0].Local = func(string, bool) ([]*lockstepv1.LocalFile, error) {
		return []*lockstepv1.LocalFile{{Path: "t", Folder: true}, {Path: "t/a"}, {Path: "t/b"}}, nil
	}
	objects, found := renderer.Read(in, renderer.Options{})
	equal(t, found.String(), "")
	rendered, _ := renderer.Render(objects.Configs)
	equal(t, rulesOf(rendered.Spec), map[string]string{"/t/a": "entry: drain check [x]", "/t/b": "entry: " + disruption.Spell(nil) + " check [x]"})
}

func TestPackagesAndAbsentPathsMerge(t *testing.T) {
	rendered, _ := render(t,
		worker("a", files("{path: /gone}, {path: /back, mode: 384}"))+
			native("b", "packages: [{name: p, version: 1}, q]\n"+files("{path: /gone, absent: true}, {path: /back, absent: true}")+"\n"+
				users("{name: u, ssh_keys_exclusive: true, ssh_authorized_keys: [ssh-ed25519 AAAA]}, {name: v, ssh_keys_exclusive: true}"))+
			native("c", "packages: [p, {name: q, absent: true}]\n"+files("{path: /back, contents: {inline: a}}")+"\n"+
				users("{name: u}, {name: v, ssh_keys_exclusive: false}")))
	spec := rendered.Spec
	equal(t, spec.GetPackages(), []*lockstepv1.Package{{Name: "p"}, {Name: "q", Absent: true}})
	equal(t, spec.GetAbsentPaths(), []*lockstepv1.AbsentPath{{Path: "/gone"}})
	equal(t, fmt.Sprintf("%d %s %o", len(spec.GetFiles()), spec.GetFiles()[0].GetPath(), spec.GetFiles()[0].GetMode()), "1 /back 644")
	equal(t, spec.GetUsers(), []*lockstepv1.User{{Name: "u", SshKeysExclusive: true, SshAuthorizedKeys: []string{"ssh-ed25519 AAAA"}}, {Name: "v"}})
	equal(t, rendered.Origins[:3], []*lockstepv1.Origin{
		{Kind: "absent", Name: "/gone", Config: "b", Overrides: []string{"a"}},
		{Kind: "file", Name: "/back", Config: "c", Overrides: []string{"a", "b"}},
		{Kind: "package", Name: "p", Config: "c", Overrides: []string{"b"}},
	})

	_, found := renderer.Render(read(t, worker("a", files("{path: /d/f}"))+native("b", files("{path: /d, absent: true}"))).Configs)
	contains(t, found.String(), `error: storage.files[0].path: the file "/d/f" (config a) lies below the absent path "/d" (config b)`)
}

func TestAConfigIsMergedInTheLastRoleThatAPoolSelects(t *testing.T) {
	both := strings.Replace(native("10-both", "packages: [{name: p, version: both}]"), "[worker]", "[worker, web, dbb]", 1)
	configs := read(t, both+native("20-worker", "packages: [{name: p, version: worker}]")).Configs
	var pools []*lockstepv1.PoolSpec
	for _, c := range []struct{ pool, roles, want string }{{"worker", "worker", "worker"}, {"web", "worker,web", "both"}, {"db", "db", ""}} {
		pool := &lockstepv1.PoolSpec{Name: c.pool, ConfigSelector: roleLabel + " in (" + c.roles + ")"}
		rendered, _ := renderer.Render(must(renderer.Select(pool, nil, configs)))
		equal(t, desired.Of(rendered.Spec).Packages["p"].GetVersion(), c.want)
		pools = append(pools, pool)
	}
	contains(t, configs[0].UnusedRoles(pools).String(), `in.yaml:5: warning: pools: no pool selects the role "dbb" of config 10-both`)
}

func TestAPathWithNoRuleIsWarnedOf(t *testing.T) {
	objects := read(t, native("a", files("{path: /a}, {path: /etc/motd}, {path: /covered/a}, {path: /var/lib/kubelet/config.json}, {path: /b}"))+
		native("b", files("{path: /b, on_change: none}"))+worker("c", files("{path: /c}")))
	found := objects.CheckRules(&lockstepv1.DisruptionPolicy{Files: []*lockstepv1.DisruptionRule{{Match: "/covered"}}})
	equal(t, len(found), 1)
	contains(t, found.String(), `in.yaml:6: warning: storage.files[0].path: "/a" has no rule`, "on_change: none, reboot, or a list")
}

func TestBlindingHidesWhetherArgumentsWereGuessed(t *testing.T) {
	for _, entry := range []string{"{path: /a, check: [x, secret]}", "{path: /a, check: [x]}", "{path: /a, on_change: [{run: [x, secret]}]}"} {
		text := native("a", files(entry))
		objects := read(t, text)
		equal(t, objects.Blind(), map[string]bool{"a": true})
		blinded := string(must(objects.Configs[0].MarshalBinary()))
		equal(t, []bool{blinded == stored(t, text), strings.Contains(blinded, "secret")}, []bool{false, false})
	}
}

// nativeFindings each have one finding, on line 6.
var nativeFindings = map[string]string{
	"pakages: [a]":                           `error: pakages: unknown key; did you mean "packages"?`,
	"onChange: none":                         `error: onChange: …write "on_change"`,
	"metadata: {name: a}":                    "error: metadata: …write name and pools",
	units("{name: a.service, absent: true}"): "error: systemd.units[0].absent: unknown key",

	"packages: nginx":                                 "error: packages: …write a list",
	"packages: [-y]":                                  `error: packages[0]: "-y" is not a package's name`,
	"packages: ['ngin*']":                             "error: packages[0]: …not a package's name",
	"packages: [nginx=1.2]":                           "error: packages[0]: …write {name: nginx, version: 1.2}",
	"packages: [a b]":                                 "error: packages[0]: …an item of its own",
	"packages: [{version: 1}]":                        "error: packages[0].name: the package has no name",
	"packages: [{name: a, vrsion: 1}]":                `error: packages[0].vrsion: …did you mean "version"?`,
	"packages: [{name: a, version: '>=1'}]":           "error: packages[0].version: …no pattern or range",
	"packages: [{name: a, version: latest}]":          "error: packages[0].version: …lockstep rollout patch",
	"packages: [{name: a, version: 1, absent: true}]": "error: packages[0].version: an absent package has no version",
	"packages: [a, {name: a}]":                        "error: packages[1]: …also on line 6",

	"on_change: rebot":                     `error: on_change: …did you mean "reboot"?`,
	"on_change: reload nginx":              "error: on_change: …write [{reload: nginx}]",
	"on_change: {reload: a}":               "error: on_change: the actions are a list",
	"on_change: drain":                     "error: on_change: …write [drain]",
	"on_change: false":                     "error: on_change: this is not a rule",
	"on_change: []":                        "error: on_change: …write none",
	"on_change: [reboot]":                  "error: on_change[0]: …write on_change: reboot",
	"on_change: [restart app]":             "error: on_change[0]: …write {restart: app}",
	"on_change: [{relaod: a}]":             `error: on_change[0].relaod: …did you mean "reload"?`,
	"on_change: [{reload: a, restart: b}]": "error: on_change[0].restart: an item has one action",
	"on_change: [{restart: [a, b]}]":       "error: on_change[0].restart: an action names one unit",
	"on_change: [{restart: --force}]":      "error: on_change[0].restart: …not a unit's name",
	"on_change: [{restart: }]":             "error: on_change[0].restart: …not a unit's name",
	"on_change: [{run: }]":                 "error: on_change[0].run: a command is a list",
	"on_change: [{run: a | b SECRET}]":     "error: on_change[0].run: …write [sh, -c,",

	files("{path: /a, check: nginx -t}"):            "error: storage.files[0].check: …write [nginx, -t]",
	files("{path: /a, check: [nginx -t]}"):          "error: storage.files[0].check[0]: …write [nginx, -t]",
	files("{path: /a, check: db -p secret SECRET}"): "error: storage.files[0].check: …write [db, -p, ",
	files("{path: /a, check: [./x]}"):               "error: storage.files[0].check[0]: …not absolute",
	files("{path: /a, check: [ls, ~]}"):             "error: storage.files[0].check[1]: …put it in quotes",
	files("{path: /a, check: [a, '|', b]}"):         "warning: storage.files[0].check[1]: no shell",
	files("{path: /a, check: [visudo, -cf, '%s']}"): "warning: storage.files[0].check[2]: …the file's own path",

	files("{path: /a, absent: true, mode: 0644}"):                 "error: storage.files[0].mode: an absent path has only",
	files("{path: a, absent: true}"):                              "error: storage.files[0].path: …not absolute",
	files("{path: /etc/shadow, absent: true}"):                    "error: storage.files[0].path: no one could log in",
	files("{path: '/etc/cron.d/*', absent: true}"):                "warning: storage.files[0].path: the path is no pattern",
	files("{path: /var, absent: true}"):                           "error: storage.files[0].path: …cannot be absent",
	files("{path: /a, absent: true}, {path: /a}"):                 "error: storage.files[0].path: …already a file",
	files("{path: /a, absent: true}, {path: /a/b}"):               "error: storage.files[1].path: …lies below the absent path",
	files("{path: /a, absent: true}, {path: /b, user: {id: -1}}"): "error: storage.files[1].user.id: ",
}

func TestFindingsOfTheLockstepVariant(t *testing.T) {
	for body, want := range nativeFindings {
		_, found := renderer.Read(input(native("a", body)), renderer.Options{})
		if len(found) != 1 || strings.Contains(found.String(), "SECRET") || strings.Contains(found.String(), " secret") {
			t.Errorf("%s gives:\n%s", body, found)
			continue
		}
		contains(t, found.String(), strings.Split("in.yaml:6: "+want, "…")...)
	}
	for text, want := range map[string]string{
		"variant: lockstep\nversion: 1.0\npools: [a]":                   "2: error: version: …write 1.0.0",
		"variant: lockstep\nversion: 1.0.0\npools: [a b]":               `3: error: pools[0]: "a b" is not a pool's name`,
		"variant: lockstep\nversion: 1.0.0\npackages: [a]":              "1: warning: pools: the config belongs to no pool",
		"varient: lockstep\nversion: 1.0.0\npackages: [a]":              `1: error: varient: …did you mean "variant"?`,
		"variant: fcos\nversion: 1.7.0\npackages: [a]":                  "3: warning: packages: …declare the variant lockstep",
		native("a", "") + native("a", ""):                               "error: name: …give each its own name",
		config("a", "b", "lockstep: {rules: [{path: /a, check: [x]}]}"): "error: spec.lockstep.rules[0]: the config has no such path",
		config("a", "b", "lockstep: {packages: [{name: -y}]}"):          "error: spec.lockstep.packages[0].name: ",
	} {
		in := input(text)
		in[0].SkipUnknown = true
		_, found := renderer.Read(in, renderer.Options{})
		contains(t, found.String(), strings.Split(want, "…")...)
	}
	_, found := renderer.Read(input(native("a", "pakages: []\non_change: x\n"+files("{path: a, check: b}"))), renderer.Options{})
	equal(t, len(found), 4)
}

func TestExclusiveKeysWithNoKeyGetAWarning(t *testing.T) {
	exclusive := native("a", "passwd: {users: [{name: ann, ssh_keys_exclusive: true}]}")
	_, found := renderer.Render(read(t, exclusive).Configs)
	contains(t, found.String(), "has ssh_keys_exclusive and no config gives it a key")

	key := "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" + strings.Repeat("A", 43)
	_, found = renderer.Render(read(t, exclusive+native("b", "passwd: {users: [{name: ann, ssh_authorized_keys: ["+key+"]}]}")).Configs)
	if len(found) > 0 {
		t.Errorf("with another config's key: %s", found)
	}
}
