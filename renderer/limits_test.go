package renderer_test

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/renderer"
)

func TestTheLimitOnContentsIsToldOnce(t *testing.T) {
	var entries []string
	source := gzipped(make([]byte, 60<<20))
	for i := range 8 {
		entries = append(entries, fmt.Sprintf("{path: /f%d, contents: {compression: gzip, source: %q}}", i, source))
	}
	text := worker("a", files(strings.Join(entries, ", "))) + worker("b", units("{name: a.service, contents: '[Unit]'}")) +
		"---\nvariant: fcos\nversion: 1.6.0\n" + files("{path: /a, contents: {inline: a}}")
	finding(t, text, renderer.Options{Pool: "worker"}, true, "files[2].contents.source: the decoded contents are larger than the limit of 128 MiB")
}

func TestANestedConfigIsNamedByItsOutermostLine(t *testing.T) {
	text := bare("", "")
	for range 11 {
		text = bare(merges("data:;base64,"+base64.StdEncoding.EncodeToString([]byte(text))), "")
	}
	_, d := renderer.Read(input("\n"+text), renderer.Options{Pool: "worker"})
	equal(t, len(d), 1)
	equal(t, d[0].GetFile(), "in.yaml (the config on line 2, 10 levels down)")
}
