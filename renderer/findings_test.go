package renderer_test

import (
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/renderer"
)

const selectors = "machineConfigSelector: {matchLabels: {a: b}}, nodeSelector: {matchLabels: {c: d}}, "

// finding reads text, and expects exactly one diagnostic, which has a place and does not give away a SECRET.
func finding(t *testing.T, text string, opts renderer.Options, refused bool, want string) {
	t.Helper()
	objects, d := renderer.Read(input(text), opts)
	if len(d) != 1 || d.HasErrors() != refused || (objects == nil) != refused {
		t.Fatalf("want one diagnostic, refused %v; got:\n%s", refused, d)
	}
	contains(t, d.String(), want)
	if d[0].GetFile() != "in.yaml" || d[0].GetLine() == 0 || strings.Contains(d.String(), "SECRET") {
		t.Errorf("no place, or a secret, in: %s", d)
	}
}

func TestRefusals(t *testing.T) {
	file := func(fields string) string { return worker("a", files("{path: /etc/a, "+fields+"}")) }
	path := func(p string) string { return worker("a", files(`{path: "`+p+`"}`)) }
	user := func(fields string) string { return worker("a", users("{name: ada, "+fields+"}")) }
	spec := func(fields string) string { return config("a", "worker", fields) }
	old := func(body string) string { return spec(ignition("2.2.0", body)) }
	for name, c := range map[string]struct{ text, want string }{
		"mode 755":          {file("mode: 755"), "files[0].mode: mode 755 looks like octal written as decimal: it really grants 01363 (-wxrw--wt); for rwxr-xr-x write 0755 in YAML, or 493 in JSON"},
		"mode 2755":         {file("mode: 2755"), "it really grants 05303 (-ws----wt); for rwxr-sr-x write 02755 in YAML, or 1517 in JSON"},
		"mode 1777":         {file("mode: 1777"), "write 01777 in YAML, or 1023 in JSON"},
		"mode 4755":         {file("mode: 4755"), "it is out of range; for rwsr-xr-x write 04755 in YAML, or 2541 in JSON"},
		"mode 010000":       {file("mode: 010000"), "out of range"},
		"negative mode":     {file("mode: -1"), "out of range"},
		"mode in letters":   {file("mode: SECRET"), "write a whole number"},
		"mode 0999":         {file("mode: 0999"), "files[0].mode: the mode is not octal"},
		"mode 0488":         {file("mode: 0488"), "not octal"},
		"mode as in ls":     {file("mode: rw-r-----"), "write 0640 in YAML, or 416 in JSON"},
		"mode with a type":  {file("mode: -rwxr-xr-x"), "write 0755 in YAML"},
		"mode as in chmod":  {file("mode: 'a=r,u=rw,o='"), "write 0640 in YAML"},
		"id and name":       {file("user: {id: 1, name: ada}"), "keep one of them"},
		"id too large":      {file("user: {id: 4294967295}"), "out of range"},
		"overwrite nothing": {file("overwrite: true"), "remove overwrite"},
		"base64":            {file(`contents: {source: "data:;base64,SECRET!"}`), "not valid base64"},
		"percent":           {file(`contents: {source: "data:,SECRET%"}`), "%25"},
		"unquoted comma":    {file(`contents: {source: data:x,SECRET}`), "no comma"},
		"no URL":            {file(`contents: {source: SECRET}`), "data:,TEXT"},
		"not gzip":          {file(`contents: {source: "data:,SECRET", compression: gzip}`), "remove compression"},
		"gzip cut short":    {file(`contents: {source: "` + gzipped([]byte("text"))[:37] + `", compression: gzip}`), "cut short"},
		"wrong hash":        {file(`contents: {source: "data:,SECRET", verification: {hash: sha256-00}}`), "verification.hash: the contents do not have this hash"},
		"entry is text":     {worker("a", files("SECRET")), "files[0]: this value does not fit"},
		"same path twice":   {worker("a", files("{path: /a}, {path: /a}")), "files[1]: duplicate"},
		"below a file":      {worker("a", files("{path: /a}, {path: /a/b}")), "lies below"},
		"root":              {path("/"), "itself"},
		"relative":          {path("etc/a"), "not absolute"},
		"dots":              {path("/etc/../a"), `write "/a"`},
		"dots into proc":    {path("/etc/../proc/a"), "in /proc"},
		"state":             {path("/var/lib/lockstep/key"), "no config may write"},
		"above state":       {path("/var/lib"), "would cut off"},
		"NUL in path":       {path(`/a\0b`), "control character"},
		"long name":         {path("/" + strings.Repeat("a", 256)), "longer than Linux allows"},
		"hard link to key":  {worker("a", "storage: {links: [{path: /etc/k, hard: true, target: ../var/lib/lockstep/key}]}"), "may not lead into"},
		"unit with slash":   {worker("a", units("{name: ../a.service}")), "not a unit name"},
		"unit as flag":      {worker("a", units("{name: --root=a.service}")), "not a unit name"},
		"unit without type": {worker("a", units("{name: a}")), `".service"`},
		"unit contents":     {worker("a", units(`{name: a.service, contents: "[Unit] SECRET\n"}`)), "not a systemd unit"},
		"drop-in slash":     {worker("a", units("{name: a.service, dropins: [{name: a/b.conf}]}")), "not a drop-in name"},
		"user as flag":      {worker("a", users("{name: -r}")), "not a user or group name"},
		"shadow line":       {worker("a", users(`{name: "ada:SECRET"}`)), "not a user or group name"},
		"group list":        {user(`groups: [adm, "a,wheel"]`), "groups[1]"},
		"hash with newline": {user(`passwordHash: "SECRET\n"`), "passwordHash: the value has a colon, a line break"},
		"gecos with colon":  {user(`gecos: "a:b"`), "gecos"},
		"relative shell":    {user("shell: sh"), "not absolute"},
		"private key":       {user(`sshAuthorizedKeys: ["-----BEGIN RSA PRIVATE KEY-----\nSECRET"]`), "private key"},
		"open quote":        {spec(`kernelArguments: ['a="b']`), "kernelArguments[0]: a double quote is not closed"},
		"NUL in argument":   {spec(`kernelArguments: ["a\0"]`), "control character"},
		"wanted and absent": {worker("a", "kernelArguments: {shouldExist: [a], shouldNotExist: [a]}"), "both wanted"},
		"extension":         {spec(`extensions: ["--nogpgcheck"]`), "not an extension"},
		"kernel type":       {spec("kernelType: rt"), `"realtime"`},
		"image as flag":     {spec("osImageURL: --apply"), "not an image"},
		"no version":        {spec("config: {" + files("{path: /a}") + "}"), "version is missing"},
		"short version":     {spec(ignition("3.2", "")), "write 3.2.0"},
		"experimental":      {spec(ignition("3.6.0-experimental", "")), "not supported"},
		"networkd":          {old("networkd: {units: [{name: a.network}]}"), "/etc/systemd/network"},
		"named filesystem":  {old("storage: {filesystems: [{name: data}]}"), "other than root"},
		"file elsewhere":    {old(files("{filesystem: data, path: /a}")), "files[0].filesystem"},
		"sectors":           {old("storage: {disks: [{device: /dev/a, partitions: [{number: 1, size: 2048}]}]}"), "sizeMiB"},
		"spec 2 place":      {old(units("{name: a.service}, {name: a.service}, {name: b}")), "units[2].name"},
		"bad name":          {config("../a", "worker", ""), "is not a name"},
		"bad role":          {config("a", "my pool", ""), "not a label value"},
		"key twice":         {spec("fips: true, fips: false"), "given twice"},
		"key in two cases":  {spec("fips: true, FIPS: false"), "given twice"},
		"no spec":           {header + "kind: MachineConfig\nmetadata: {name: a}", "patch"},
		"kustomize patch":   {spec("$patch: replace"), "patch"},
		"other kind":        {header + "kind: machineconfig", `did you mean "MachineConfig"`},
		"other group":       {strings.Replace(spec(""), "openshift.io/v1", "example.com/v1", 1), "apiVersion"},
		"text":              {"SECRET", "not an object"},
		"tabs":              {"spec:\n\tfips: true", "indent with spaces"},
		"JSON":              {"{\"a\": 1,\n\"b\": \"SECRET\"\n\"c\": 2}", "in.yaml:3: error: this is not valid JSON"},
		"JSON cut short":    {`{"a": [`, "ends too early"},
		"Markdown fence":    {"```yaml\na: b\n```", "Markdown fence"},
		"JSON comment":      {"// note\n{\"a\": 1}", "kind of comment"},
		"no-break space":    {"a: b\nc:\u00a0d\ne: f", "in.yaml:2: error: the line has a no-break space"},
		"Latin-1":           {"a: b\nc: \xe9", "in.yaml:2: error: the file has bytes that are not UTF-8"},
		"unmarked UTF-16":   {"a\x00:\x00 \x00b\x00", "in.yaml:1: error: the file has zero bytes"},
		"template":          {"name: {{ name }}", "template"},
		"foreign tag":       {"a: !vault SECRET", "tag"},
		"unknown alias":     {"a: *SECRET", "no anchor"},
		"pool patch":        {pool("paused: true"), "neither selector"},
		"negative amount":   {pool(selectors + "maxUnavailable: -1"), "not an amount"},
		"over 100%":         {pool(selectors + "maxUnavailable: 101%"), "not an amount"},
		"policy typo":       {pool(selectors + "rollout: {drainTimout: 1m}"), `did you mean "drainTimeout"`},
		"no unit":           {pool(selectors + "rollout: {drainTimeout: 60}"), "positive duration"},
		"zero timeout":      {pool(selectors + "rollout: {healthTimeout: 0s}"), "positive duration"},
		"operator":          {pool("machineConfigSelector: {matchLabels: {a: b}}, nodeSelector: {matchExpressions: [{key: a, operator: Is}]}"), "not an operator"},
		"In nothing":        {pool("machineConfigSelector: {matchLabels: {a: b}}, nodeSelector: {matchExpressions: [{key: a, operator: In}]}"), "need some"},
	} {
		t.Run(name, func(t *testing.T) { finding(t, c.text, renderer.Options{}, true, c.want) })
	}
}

func TestWarnings(t *testing.T) {
	for name, c := range map[string]struct{ text, want string }{
		"empty source":     {worker("blank", files("{path: /etc/a, contents: {source: ''}}")), `config "blank" gives "/etc/a" an empty source`},
		"mode 500":         {worker("a", files("{path: /a, mode: 500}")), "really grants 0764 (rwxrw-r--)"},
		"mode 0420":        {worker("a", files("{path: /a, mode: 0420}")), "grants 0420 (r---w----); for rw-r--r-- write 0644 or 420"},
		"early sticky bit": {worker("a", "storage: {directories: [{path: /a, mode: 01777}]}"), "the mode is 0777 (rwxrwxrwx); for rwxrwxrwt declare version 3.6.0"},
		"raw space":        {worker("a", files(`{path: /a, contents: {source: "data:,SECRET b"}}`)), "%20"},
		"typo":             {config("a", "worker", "kernelArgs: [a]"), `did you mean "kernelArguments"`},
		"secret as key":    {config("a", "worker", "SECRET=1: a"), "spec.(key): unknown key"},
		"wrong case":       {config("a", "worker", "FIPS: true"), `write "fips"`},
		"key too new":      {config("a", "worker", ignition("3.2.0", "kernelArguments: {shouldExist: [a]}")), "declare a newer version"},
		"extension":        {config("a", "worker", "extensions: [usbgard]"), `did you mean "usbguard"`},
		"underscore":       {config("99_Mine", "worker", ""), "Kubernetes would not take"},
		"no install":       {worker("a", units(`{name: a.service, enabled: true, contents: "[Unit]\nA=b\n"}`)), "WantedBy"},
		"empty selector":   {pool("machineConfigSelector: {matchLabels: {a: b}}, nodeSelector: {}"), "has no nodes"},
		"pinned images":    {pool(selectors + "pinnedImageSets: [{name: a}]"), "ignored"},
		"generated image": {strings.Replace(config("a", "worker", "osImageURL: a"), "labels:",
			"annotations: {machineconfiguration.openshift.io/generated-by-controller-version: a}, labels:", 1), "ignored, as in MCO"},
	} {
		t.Run(name, func(t *testing.T) { finding(t, c.text, renderer.Options{ForApply: true}, false, c.want) })
	}
}

func TestRefusedOnlyForApply(t *testing.T) {
	for name, c := range map[string]struct{ text, want string }{
		"tag":            {config("a", "worker", "osImageURL: example.com/os:9"), "skopeo inspect --format '{{.Digest}}' docker://example.com/os:9"},
		"extensions tag": {config("a", "worker", "baseOSExtensionsContainerImage: example.com/ext"), "example.com/ext@DIGEST"},
		"placeholder":    {config("a", "worker", `osImageURL: "${IMAGE}"`), "not an image"},
		"remote":         {worker("a", files("{path: /a, contents: {source: 'https://u:SECRET@example.com/a'}}")), "remote source"},
		"merge":          {config("a", "worker", "config: {ignition: {version: 3.5.0, config: {merge: [{source: 'https://example.com/a'}]}}}"), "https://example.com/a"},
		"no labels":      {header + "kind: MachineConfig\nmetadata: {name: a}\nspec: {}", "--pool"},
	} {
		t.Run(name, func(t *testing.T) {
			finding(t, c.text, renderer.Options{}, false, "")
			finding(t, c.text, renderer.Options{ForApply: true}, true, c.want)
		})
	}
}

func TestFirstBootNotice(t *testing.T) {
	text := worker("a", "storage: {filesystems: [{device: /dev/vdb, format: xfs, path: /var}]}")
	finding(t, text, renderer.Options{ForApply: true}, false, "storage.filesystems: this acts only at first boot and never touches a running machine")
	rendered, _ := render(t, text)
	equal(t, string(rendered.Contents[rendered.Spec.GetFirstBoot().GetDigest()]),
		`{"ignition":{"version":"3.5.0"},"storage":{"filesystems":[{"device":"/dev/vdb","format":"xfs","path":"/var"}]}}`)
}

func TestAllMistakesInOneRun(t *testing.T) {
	_, d := renderer.Read([]renderer.File{
		{Name: "a.yaml", Data: []byte("a: [\n" + worker("same", files("\n{path: a},\n{path: /b, mode: 644}")))},
		{Name: "b.json", Data: []byte("\n" + `{"kind": "MachineConfig", "apiVersion": "machineconfiguration.openshift.io/v1",
			"metadata": {"name": "same"},
			"spec": {"fips": "perhaps"}}`)},
	}, renderer.Options{Pool: "worker"})
	contains(t, d.String(),
		"a.yaml:1: error: this is not valid YAML",
		"a.yaml:7: error: spec.config.storage.files[0].path:",
		"a.yaml:8: error: spec.config.storage.files[1].mode:",
		`b.json:3: error: metadata.name: the config "same" is also defined at a.yaml:5`,
		"b.json:4: error: spec.fips:")
	equal(t, len(d), 5)
}

func TestLimits(t *testing.T) {
	laughs := "a: &a [x, x, x, x, x, x, x, x, x]\n"
	for c := 'b'; c < 'k'; c++ {
		laughs += string(c) + ": &" + string(c) + " [" + strings.Repeat("*"+string(c-1)+", ", 9) + "]\n"
	}
	zeros := func(name string, size int) string {
		return worker(name, files(`{path: /a, contents: {compression: gzip, source: "`+gzipped(make([]byte, size))+`"}}`))
	}
	for name, c := range map[string]struct{ text, want string }{
		"aliases":    {laughs, "aliases expand beyond the limit"},
		"alias loop": {"a: &a [*a]", "limit of 100 levels"},
		"deep JSON":  {strings.Repeat("[", 100_000), "limit of 100 levels"},
		"deep YAML":  {"a: " + strings.Repeat("[", 100_000), "limit of 100 levels"},
		"values":     {"a: [" + strings.Repeat("1,", 1_250_001) + "]", "limit of 1250000 values"},
		"gzip bomb":  {zeros("a", 64<<20+1), "limit of 64 MiB a file"},
	} {
		t.Run(name, func(t *testing.T) { finding(t, c.text, renderer.Options{}, true, c.want) })
	}

	piece := renderer.File{Name: "big", Data: make([]byte, 1<<20)}
	var many []renderer.File
	for range 257 {
		many = append(many, piece)
	}
	_, d := renderer.Read(many, renderer.Options{})
	contains(t, d.String(), "limit of 128 MiB")

	_, d = renderer.Read(input(strings.Repeat("---\nkind: Secret\n", 20_001)), renderer.Options{})
	equal(t, len(d), 1001)
	contains(t, d[1000].GetMessage(), "19001 more")
}

func TestTheLinesAndCommasOfAFileAreNotValues(t *testing.T) {
	const many = 1_250_001
	for contents, text := range map[string]string{
		strings.Repeat(",\n", many): "inline: |\n" + strings.Repeat("       ,\n", many),
		strings.Repeat(",", many):   "source: data:," + strings.Repeat(",", many),
	} {
		objects := read(t, "variant: fcos\nversion: 1.6.0\nstorage:\n  files:\n  - path: /a\n    contents:\n      "+text)
		equal(t, string(objects.Contents[objects.Configs[0].Blobs()[0].GetDigest()]) == contents, true)
	}
}

func TestNoObjects(t *testing.T) {
	for _, text := range []string{"", "# nothing\n---\n---\n", "kind: List\nitems: []"} {
		objects, d := renderer.Read(input(text), renderer.Options{})
		contains(t, d.String(), "in.yaml: error: the input has no objects")
		equal(t, objects == nil, true)
	}
}
