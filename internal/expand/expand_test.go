package expand_test

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"text/template"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/expand"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const shared = `{"workers":4,"big":1000000,"version":1.10,"mode":"0644","none":null,"off":false,"password":"hunter2",
	"hosts":["a","b","c"],"db":{"port":5432,"host":"db"},"odd":"it's \"x\"\n"}`

type sources map[string][]byte

func (s sources) template(source string) *pb.Blob {
	b := blob.Of([]byte(source))
	b.Template = true
	s[b.GetDigest()] = []byte(source)
	return b
}

func (s sources) load(b *pb.Blob) ([]byte, error) { return s[b.GetDigest()], nil }

func web1() expand.Node {
	return expand.Node{
		Inputs: &pb.Inputs{Node: "web-1", Labels: map[string]string{"rack": "r7", "a/b": "c"}, Values: `{"workers":16}`},
		Facts:  map[string]string{"arch": "amd64", "cpus": "8"},
		Secret: func(name string) ([]byte, bool) { return []byte("s3'cret\n"), name == "db/password" },
	}
}

func run(source string, n expand.Node) (string, *expand.Error) {
	s := sources{}
	spec := &pb.MachineSpec{Values: shared, Files: []*pb.File{{Path: "/etc/a", Contents: s.template(source)}}}
	r, err := expand.Spec(spec, s.load, n)
	if err != nil {
		var e *expand.Error
		errors.As(err, &e)
		return "", e
	}
	return string(r.Contents[r.Spec.GetFiles()[0].GetContents().GetDigest()]), nil
}

func TestOutput(t *testing.T) {
	for source, want := range map[string]string{
		``: "",
		`{{ .Node.Name }} {{ index .Node.Labels "a/b" }} {{ .Facts.arch }} {{ .Values.workers }}`: "web-1 c amd64 16",
		`{{ .Values.big }} {{ .Values.version }} {{ .Values.mode }} {{ 0644 }}`:                   "1000000 1.10 0644 0644",
		`{{ eq .Values.workers 16 }} {{ gt .Facts.cpus 10 }} {{ eq .Values.mode 0644 }}`:          "true false true",
		`{{ default 4 (get .Values "x") }} {{ .Values.none | default 5 }}`:                        "4 5",
		`{{ gt .Facts.cpus "16" }} {{ lt "9" "10" }} {{ lt "a9" "a10" }} {{ eq "010" "10" }}`:     "false true false false",
		`{{ int .Facts.cpus | toJson }} a:{{ toYaml .Values.db | nindent 2 }}`:                    "8 a:\n  {\"host\": \"db\", \"port\": 5432}",
		`{{ default true .Values.off }} {{ get .Values "x" "y" | default "z" }}`:                  "false z",
		`{{ hasKey .Values "none" }} {{ hasKey .Facts "x" }} {{ has "b" .Values.hosts }}`:         "true false true",
		`{{ eq .Values.hosts nil }} {{ default 1 .Values.hosts | len }}`:                          "false 3",
		`{{ join "," .Values.hosts }} {{ index (split "-" .Node.Name) 1 }}`:                       "a,b,c 1",
		`{{ toJson .Values.db }} {{ toYaml .Values.hosts }} {{ toJson .Values.none }}`:            `{"host":"db","port":5432} ["a", "b", "c"] null`,
		`{{ quote .Values.odd }} {{ quote 4 }}`:                                                   `"it's \"x\"\n" "4"`,
		`{{ secret "db/password" | trim | shellQuote }} {{ b64enc "a" }} {{ urlquery "a b&" }}`:   `'s3'\''cret' YQ== a%20b%26`,
		`{{ upper "a" }}{{ lower "B" }}{{ replace "-" "_" .Node.Name }}{{ indent 2 "a\nb" }}`:     "Abweb_1  a\n  b",
		`{{ mul .Facts.cpus 2 }} {{ div 7 2 }} {{ add "010" 1 }} {{ max 1 (sub 1 5) }}`:           "16 3 11 1",
		`{{ printf "%03d %s %.1f%%" .Facts.cpus .Values.version 2 }}`:                             "008 1.10 2.0%",
		`{{ keys .Values.db | join " " }} {{ trimPrefix "web-" .Node.Name }}`:                     "host port 1",
	} {
		if got, err := run(source, web1()); err != nil || got != want {
			t.Errorf("%s gives %q, %v, and not %q", source, got, err, want)
		}
	}
}

func TestTheLanguageIsThatOfTextTemplate(t *testing.T) {
	data := map[string]map[string]any{"Values": {
		"workers": 16, "off": false, "hosts": []string{"a", "b", "c"}, "db": map[string]any{"port": 5432, "host": "db"},
	}}
	for _, source := range []string{
		"a {{- /* }} c */ -}} \n b {{ `}}` }} {{ \"{{\" }}",
		`{{ range $i, $h := .Values.hosts }}{{ if $i }},{{ end }}{{ $h }}{{ . }}{{ $.Values.workers }}{{ end }}`,
		`{{ range $k, $v := .Values.db }}{{ $k }}={{ $v }} {{ end }}{{ range 0 }}x{{ else }}none{{ end }}`,
		`{{ range $i := 9 }}{{ if eq $i 1 3 }}{{ continue }}{{ else if ge $i 5 }}{{ break }}{{ end }}{{ $i }}{{ end }}`,
		`{{ $x := 1 }}{{ if true }}{{ $x := 2 }}{{ $x }}{{ end }}{{ $x }}{{ range .Values.hosts }}{{ $x = . }}{{ end }}{{ $x }}`,
		`{{ $i := 0 }}{{ $h := 0 }}{{ range $i, $h = .Values.hosts }}{{ end }}{{ $i }}{{ $h }}`,
		`{{ with .Values.off }}a{{ else with $d := .Values.db }}{{ .port }}{{ $d.host }}{{ end }}`,
		`{{ define "a" }}[{{ $.port }}]{{ end }}{{ template "a" .Values.db }}{{ block "b" 3 }}{{ . }}{{ end }}`,
		`{{ and 1 0 .Values.x }} {{ or 0 "" "a" .Values.x }} {{ not 0 }} {{ 0 | or "" }} {{ 2 | and 1 }}`,
		`{{ (index .Values "db").port }} {{ len .Values.db }} {{ slice "abcd" 1 3 }} {{ index (slice .Values.hosts 1) 0 }}`,
		`{{ print 1 2 "a" 3 }}{{ println "a" 1 }}{{ printf "%-4s|%q|%x|%v" "a" "b" 255 true }} {{ lt "a" "b" }} {{ ne 1 2 }}`,
	} {
		var want strings.Builder
		if err := template.Must(template.New("").Parse(source)).Execute(&want, data); err != nil {
			t.Fatal(err)
		}
		if got, err := run(source, web1()); err != nil || got != want.String() {
			t.Errorf("%s gives %q, %v, and not %q", source, got, err, &want)
		}
	}
}

func TestErrors(t *testing.T) {
	for _, c := range []struct {
		source string
		kind   expand.Kind
		says   string
	}{
		{`{{ .Values.port }}`, expand.MissingValue, `default FALLBACK (get .Values "port")`},
		{`{{ index .Values "port" }}`, expand.MissingValue, `"port"`},
		{`{{ index .Values.db .Node.Labels.rack }}`, expand.MissingValue, `"r7"`},
		{`{{ index .Values.db .Values.password }}`, expand.MissingValue, "computed"},
		{`{{ .Values.none }}`, expand.MissingValue, ".Values.none: a value is null"},
		{`{{ quote (get .Values "x") }}`, expand.MissingValue, "null"},
		{`{{ index .Node.Labels "zone" }}`, expand.MissingLabel, `label "zone"`},
		{`{{ .Facts.gpu }}`, expand.MissingFact, `fact "gpu"`},
		{`{{ secret "other" }}`, expand.MissingSecret, "lockstep secret set other"},
		{`{{ secret .Facts.arch }}`, expand.Mistake, "only a name in quotes"},
		{`{{ "a" | secret }}`, expand.Mistake, "only a name in quotes"},
		{`{{ secret "../a" }}`, expand.Mistake, "not a name for a secret"},
		{`{{ index .Values (secret "db/password" | trim) }}`, expand.Mistake, "cannot take a secret"},
		{`{{ if false }}{{ .Value.a }}{{ end }}`, expand.Mistake, `there is no "Value"`},
		{`{{ if false }}{{ env "HOME" }}{{ end }}`, expand.Mistake, `no function "env"`},
		{`{{ if false }}{{ join .Values.hosts }}{{ end }}`, expand.Mistake, "join SEPARATOR LIST"},
		{`{{ template "a" }}`, expand.Mistake, `no template "a"`},
		{`{{ .Values.hosts }}`, expand.Mistake, "a list cannot be printed"},
		{`{{ range .Values.hosts }}{{ .Values.a }}{{ end }}`, expand.Mistake, "$.Values"},
		{`{{ printf "%d" .Values.password }}`, expand.Mistake, "whole number"},
		{`{{ printf "%s" }}`, expand.Mistake, "more verbs"},
		{`{{ printf "%999999999d" 1 }}`, expand.Mistake, "width"},
		{`{{ default 'x' .Values.none }}`, expand.Mistake, "use double quotes"},
		{`{{ default 'xy' .Values.none }}`, expand.Mistake, "in double quotes"},
		{`{{ join .Values.hosts "," }}`, expand.Mistake, "needs a list last"},
		{`{{ div 1 0 }}`, expand.Mistake, "zero"},
		{`{{ mul 9223372036854775807 2 }}`, expand.Mistake, "64 bits"},
		{`{{ .Values.a-b }}`, expand.Mistake, "needs index"},
	} {
		_, e := run("first\n"+c.source, web1())
		if e == nil || e.Kind != c.kind || e.Line != 2 || e.Path != "/etc/a" || !strings.Contains(e.Problem, c.says) {
			t.Errorf("%s fails with %#v", c.source, e)
		} else if strings.Contains(e.Error(), "hunter2") || strings.Contains(e.Error(), "s3'") {
			t.Errorf("%s tells a value: %v", c.source, e)
		}
	}
}

func TestLabelsAndFactsMustBePlain(t *testing.T) {
	for _, bad := range []string{"a\nb", `a"`, "a'", "a b", "$a", `a\`, "a;", "#", "a,b", "a=b", "`", "%n", "é"} {
		n := web1()
		n.Facts["hostname"], n.Inputs.Labels["rack"] = bad, bad
		if _, e := run(`{{ .Facts.hostname }}`, n); e == nil || e.Kind != expand.BadFact || e.Key != "hostname" {
			t.Errorf("the fact %q: %v", bad, e)
		}
		if _, e := run(`{{ range .Node.Labels }}{{ . }}{{ end }}`, n); e == nil || e.Kind != expand.BadLabel || e.Key != "rack" {
			t.Errorf("the label %q: %v", bad, e)
		}
		if _, e := run(`{{ .Facts.arch }}`, n); e != nil {
			t.Errorf("what the template cannot read is in its way: %v", e)
		}
	}
}

func TestUses(t *testing.T) {
	all := expand.Keys{All: true}
	only := func(names ...string) expand.Keys { return expand.Keys{Names: names} }
	for source, want := range map[string]expand.Uses{
		`{{ .Values.Facts.a }}{{ range .Values.l }}{{ .Facts.b }}{{ end }}`:          {},
		`{{ .Node.Labels.b }}{{ get .Node.Labels "a" }}{{ hasKey $.Facts "c" }}`:     {Labels: only("a", "b"), Facts: only("c")},
		`{{ with .Node }}{{ .Name }}{{ (.Labels).a }}{{ end }}{{ secret "s" }}`:      {Name: true, Labels: only("a"), Secrets: []string{"s"}},
		`{{ define "a" }}{{ .Facts.a }}{{ $.Facts.b }}{{ end }}{{ template "a" . }}`: {Facts: only("a", "b")},
		`{{ index . "Node" "Labels" "a" }}{{ index .Values.m .Facts.b }}`:            {Labels: only("a"), Facts: only("b")},
		`{{ index .Node.Labels .Values.key }}`:                                       {Labels: all},
		`{{ "a" | index .Facts }}`:                                                   {Facts: all},
		`{{ "a" | index .Node "Labels" }}`:                                           {Labels: all},
		`{{ $f := .Facts }}{{ with .Node.Labels }}x{{ end }}`:                        {Labels: all, Facts: all},
		`{{ . | toJson }}`:           {Name: true, Labels: all, Facts: all},
		`{{ range .Node }}{{ end }}`: {Name: true, Labels: all},
		`{{ define "a" }}{{ len . }}{{ end }}{{ template "a" (or .Values.a .Facts) }}`: {Facts: all},
	} {
		parsed, err := expand.Parse([]byte(source))
		if err != nil {
			t.Fatal(source, err)
		}
		if diff := cmp.Diff(want, parsed.Uses, cmpopts.EquateEmpty(), cmpopts.IgnoreFields(want, "Values")); diff != "" {
			t.Errorf("%s:\n%s", source, diff)
		}
	}
}

func TestLimits(t *testing.T) {
	mostMiB := uint64(24)
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		mostMiB *= 4 // The race detector makes sync.Pool drop what regexp puts in it.
	}
	const double = `{{ $s := "0123456789" }}{{ range 15 }}{{ $s = print $s $s }}{{ end }}`
	for name, source := range map[string]string{
		"a long loop":          `{{ range 1000000000000 }}{{ end }}`,
		"nested loops":         `{{ range 1000 }}{{ range 1000 }}{{ range 1000 }}{{ end }}{{ end }}{{ end }}`,
		"printing":             `{{ range 100000 }}` + strings.Repeat("x", 1000) + `{{ end }}`,
		"recursion":            `{{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }}`,
		"branching recursion":  `{{ define "a" }}{{ if . }}{{ template "a" sub . 1 }}{{ template "a" sub . 1 }}{{ end }}{{ end }}{{ template "a" 50 }}`,
		"recursive variables":  `{{ define "a" }}` + strings.Repeat(`{{ $a := 1 }}`, 900) + `{{ template "a" }}{{ end }}{{ template "a" }}`,
		"doubling":             `{{ $s := "x" }}{{ range 99 }}{{ $s = printf "%s%s" $s $s }}{{ end }}`,
		"doubling lists":       `{{ $l := list }}{{ range 90 }}{{ $l = list $l $l }}{{ end }}{{ toJson $l }}`,
		"deep lists":           `{{ $l := list }}{{ range 9000 }}{{ $l = list $l }}{{ end }}{{ toJson $l }}`,
		"widths":               `{{ range 99999 }}{{ $x := printf "%999d" 1 }}{{ end }}`,
		"replacing":            double + `{{ replace "" $s $s }}`,
		"splitting":            double + `{{ split "" $s }}`,
		"comparing":            double + `{{ range 99999 }}{{ if contains "x" $s }}{{ end }}{{ end }}`,
		"a huge source":        strings.Repeat("x", 1<<20+1),
		"much code":            `{{ print ` + strings.Repeat("1 ", 100000) + `}}`,
		"deep blocks":          strings.Repeat(`{{ if 1 }}{{ "{{end}}" }}{{/* }}{{end}} */}}`, 1000),
		"deep blocks, by name": strings.Repeat(`{{if 1}}{{endX}}`, 1000),
		"deep else":            `{{ if 0 }}` + strings.Repeat(`{{ else if 0 }}`, 1000) + `{{ end }}`,
		"deep parentheses":     `{{ ` + strings.Repeat("(", 9000),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, e := run(source, web1())
		runtime.ReadMemStats(&after)
		if e == nil || e.Kind != expand.Limit {
			t.Errorf("%s: %v", name, e)
		}
		if allocated := (after.TotalAlloc - before.TotalAlloc) >> 20; allocated > mostMiB {
			t.Errorf("%s allocates %d MiB, garbage included", name, allocated)
		}
	}
}

func TestTheTemplatesOfASpecShareALimit(t *testing.T) {
	s, spec := sources{}, &pb.MachineSpec{}
	for i := range 10 {
		spec.Files = append(spec.Files, &pb.File{Path: fmt.Sprint("/etc/", i), Contents: s.template(`{{ range 300000 }}{{ end }}`)})
	}
	var e *expand.Error
	if _, err := expand.Spec(spec, s.load, web1()); !errors.As(err, &e) || e.Kind != expand.Limit || e.Path != "/etc/3" {
		t.Fatal(err)
	}
}

func TestSpec(t *testing.T) {
	s := sources{}
	spec := &pb.MachineSpec{
		Values: shared,
		Files: []*pb.File{
			{Path: "/etc/a", Contents: &pb.Blob{Secret: "db/password"}, Appends: []*pb.Blob{s.template(`{{ len .Facts }}`)}},
			{Path: "/etc/b", Contents: blob.Of([]byte("{{"))},
		},
		Units: []*pb.Unit{{Name: "a.service", Contents: s.template(`[Unit]{{ if false }}{{ .Facts.gpu }}{{ end }}`), Dropins: []*pb.Dropin{
			{Name: "a.conf", Contents: s.template("{{ if false }}x{{ end }}\n")},
		}}},
	}
	r, err := expand.Spec(spec, s.load, web1())
	if err != nil {
		t.Fatal(err)
	}
	if !expand.Needed(spec) || expand.Needed(r.Spec) || r.Spec.GetValues() != "" {
		t.Errorf("the spec is %v, and its copy %v", spec, r.Spec)
	}
	if got := r.Contents[r.Spec.GetFiles()[0].GetContents().GetDigest()]; string(got) != "s3'cret\n" {
		t.Errorf("the secret is written as %q", got)
	}
	if dropin := r.Spec.GetUnits()[0].GetDropins()[0].GetContents(); dropin == nil || dropin.GetSize() != 0 {
		t.Errorf("a blank drop-in is %v", dropin)
	}
	want := map[string]expand.Used{
		"/etc/a":                                 {Facts: []string{"arch", "cpus"}, Secrets: []string{"db/password"}},
		"/etc/systemd/system/a.service":          {Facts: []string{"gpu"}},
		"/etc/systemd/system/a.service.d/a.conf": {},
	}
	if diff := cmp.Diff(want, r.Files, cmpopts.EquateEmpty()); diff != "" {
		t.Error(diff)
	}
	spec.Units[0].Contents = s.template("{{ if false }}x{{ end }}")
	if _, err := expand.Spec(spec, s.load, web1()); err == nil || !strings.Contains(err.Error(), "mask") {
		t.Errorf("an empty unit: %v", err)
	}
}

func FuzzExpand(f *testing.F) {
	f.Add(`{{ define "a" }}{{ . | printf "%5s" }}{{ end }}{{ range $k, $v := .Values.db }}{{ template "a" $v }}{{ end }}`)
	f.Add(`{{ if eq (get .Values "hosts" 1) nil }}{{ else }}{{ slice (list 1 .Node.Labels.rack) 1 | toYaml | indent 2 }}{{ end }}`)
	f.Fuzz(func(t *testing.T, source string) {
		parsed, err := expand.Parse([]byte(source))
		if err != nil {
			return
		}
		// What a template is said not to read must make no difference.
		full, pruned := web1(), web1()
		pruned.Facts, pruned.Inputs.Labels = keep(full.Facts, parsed.Uses.Facts), keep(full.Inputs.GetLabels(), parsed.Uses.Labels)
		want, wantErr := run(source, full)
		if got, gotErr := run(source, pruned); got != want || (gotErr == nil) != (wantErr == nil) {
			t.Errorf("%q, %v with everything, and %q, %v with %v", want, wantErr, got, gotErr, parsed.Uses)
		}
	})
}

func keep(all map[string]string, keys expand.Keys) map[string]string {
	kept := map[string]string{}
	for _, key := range keys.Of(all) {
		if value, ok := all[key]; ok {
			kept[key] = value
		}
	}
	return kept
}

func TestABatchGivesWhatEachNodeGetsAlone(t *testing.T) {
	s, spec := sources{}, &pb.MachineSpec{Values: shared}
	for i, source := range []string{
		`{{ .Node.Name }}`, `{{ .Values.workers }}`, `{{ .Node.Labels.rack }}`, `{{ toJson .Facts }}`, `{{ toJson .Values }}`,
		`{{ range 300000 }}{{ end }}{{ .Values.big }}`, `{{ with .Values }}{{ get . "own" | default 0 }}{{ end }}`,
	} {
		spec.Files = append(spec.Files, &pb.File{Path: fmt.Sprint("/etc/", i), Contents: s.template(source)})
	}
	program, err := expand.Compile(spec, s.load)
	if err != nil {
		t.Fatal(err)
	}
	batch := program.Batch()
	for i := range 12 {
		n := web1()
		n.Inputs.Node, n.Inputs.Labels["rack"], n.Facts["cpus"] = fmt.Sprint("n", i), fmt.Sprint(i%2), fmt.Sprint(i%5)
		n.Inputs.Values = []string{"", `{"workers":1}`, `{"own":2}`}[i%3]
		alone, err := program.Expand(n)
		if err != nil {
			t.Fatal(err)
		}
		for j, outcome := range batch.Outcomes(n.Inputs, n.Facts) {
			if outcome.Digest != alone.Spec.GetFiles()[j].GetContents().GetDigest() {
				t.Errorf("node %d gets %q for file %d", i, outcome.Data, j)
			}
		}
	}
	if batch.Work > 700_000 {
		t.Errorf("the batch took %d steps, although its loop is the same for all nodes", batch.Work)
	}
}
