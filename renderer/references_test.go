package renderer_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

func hashOf(text string) string { return fmt.Sprintf("sha256-%x", sha256.Sum256([]byte(text))) }

// web answers as a client that can reach the given URLs and images.
func web(pages map[string]string) renderer.Options {
	return renderer.Options{Pool: "worker", ForApply: true, Pin: func(ref renderer.Reference) (*lockstepv1.Pin, error) {
		page, ok := pages[ref.Name]
		switch {
		case !ok:
			return nil, errors.New("not found")
		case ref.Kind == lockstepv1.PinKind_PIN_KIND_IMAGE:
			return &lockstepv1.Pin{Digest: page}, nil
		}
		return &lockstepv1.Pin{Digest: hashOf(page), Data: []byte(page)}, nil
	}}
}

func bare(own, body string) string { return "{ignition: {version: 3.4.0, " + own + "}, " + body + "}" }

func merges(sources ...string) string {
	return `config: {merge: [{source: "` + strings.Join(sources, `"}, {source: "`) + `"}]}`
}

func inline(text string) string { return "data:," + url.PathEscape(text) }

func pinnedForm(t *testing.T, text string, pages map[string]string) string {
	t.Helper()
	objects, d := renderer.Read(input(text), web(pages))
	if objects == nil {
		t.Fatal(d)
	}
	return string(must(objects.Configs[0].MarshalBinary()))
}

func TestMergeAndReplaceBecomePartOfTheConfig(t *testing.T) {
	file := func(path, text string) string {
		return fmt.Sprintf("{path: %s, contents: {source: %q}}", path, inline(text))
	}
	pages := map[string]string{
		"https://a.test/1": bare(merges("https://a.test/2"), files(file("/a", "1")+", "+file("/b", "1"))),
		"https://a.test/2": `{"ignition": {"version": "2.2.0"}, "storage": {"files": [{"path": "/b", "contents": {"source": "data:,2"}}]}}`,
	}
	last := inline(bare("", files(file("/a", "3"))))
	equal(t, pinnedForm(t, bare(merges("https://a.test/1", last), files("{path: /a, mode: 0600}")), pages),
		pinnedForm(t, bare("", files(`{path: /a, mode: 0600, contents: {source: "data:,3"}}, `+file("/b", "2"))), nil))
	equal(t, pinnedForm(t, bare(`config: {replace: {source: "https://a.test/2"}}`, files(file("/c", "0"))), pages),
		pinnedForm(t, bare("", files(file("/b", "2"))), nil))
}

func TestTagsAndRemoteFilesArePinned(t *testing.T) {
	digest := "sha256:" + strings.Repeat("a", 64)
	text := config("a", "worker", "osImageURL: example.com/os:9, config: "+bare(
		`security: {tls: {certificateAuthorities: [{source: "https://a.test/ca"}]}}`,
		files(`{path: /a, contents: {source: "https://a.test/a", compression: gzip, httpHeaders: [{name: X, value: y}]}}`)))
	hashes := map[string]bool{}
	for _, contents := range []string{"one", "two"} {
		objects, d := renderer.Read(input(text), web(map[string]string{"example.com/os:9": digest, "https://a.test/a": contents, "https://a.test/ca": "PEM"}))
		equal(t, d.Strict().HasErrors(), false)
		rendered, _ := renderer.Render(objects.Configs)
		equal(t, rendered.Spec.GetOsImage(), pinned)
		equal(t, rendered.Spec.GetCertificateAuthorities(), []string{"PEM"})
		equal(t, rendered.Spec.GetFiles()[0].GetContents(), &lockstepv1.Blob{Remote: &lockstepv1.Remote{
			Url: "https://a.test/a", Hash: hashOf(contents), Gzip: true, Headers: []*lockstepv1.Header{{Name: "X", Value: "y"}},
		}})
		hashes[rendered.Hash] = true
	}
	equal(t, len(hashes), 2)
}

func TestAnotherAuthorityGivesAnotherHash(t *testing.T) {
	hash := func(certificate string) string {
		objects := read(t, bare(`security: {tls: {certificateAuthorities: [{source: "`+inline(certificate)+`"}]}}`,
			files(`{path: /a, contents: {source: "https://a.test/a", verification: {hash: `+hashOf("a")+`}}}`)))
		rendered, _ := renderer.Render(objects.Configs)
		equal(t, rendered.Spec.GetCertificateAuthorities(), []string{certificate})
		return rendered.Hash
	}
	equal(t, hash("one") == hash("two"), false)
}

func TestReferencesThatAreRefused(t *testing.T) {
	pages := map[string]string{
		"https://a.test/loop":  bare(merges("https://a.test/loop", "https://a.test/loop2"), ""),
		"https://a.test/loop2": bare(merges("https://a.test/loop2", "https://a.test/loop"), ""),
		"https://a.test/bad":   "ignition: {version: 3.4.0}\n" + files("{path: a}"),
		"https://a.test/1":     bare("", ""), "https://a.test/2?key=secret": bare("", ""),
		"https://a.test/empty": "", "https://a.test/butane": "variant: fcos\nversion: 1.6.0",
	}
	for text, want := range map[string]string{
		bare(merges("https://a.test/loop"), ""):                                                           "limit of 10 levels",
		bare(merges("https://a.test/bad"), ""):                                                            `https://a.test/bad:2: error: storage.files[0].path: the path "a" is not absolute`,
		bare(merges("https://a.test/1", "https://a.test/1"), ""):                                          "is the same config as https://a.test/1",
		bare(merges("https://a.test/empty"), ""):                                                          "is empty",
		bare(merges("https://a.test/butane"), ""):                                                         "is Butane",
		bare(merges("https://a.test/none"), ""):                                                           "ignition.config.merge[0].source: not found",
		bare(merges("s3://bucket/a"), ""):                                                                 "only http and https",
		bare("", files(`{path: /a, contents: {source: "tftp://a.test/a"}}`)):                              "only over http and https",
		bare(`config: {replace: {source: "https://a.test/1", verification: {hash: `+hashOf("")+`}}}`, ""): "do not have this hash",
	} {
		_, d := renderer.Read(input(text), web(pages))
		if contains(t, d.String(), want); !d.HasErrors() || strings.Contains(d.String(), "secret") {
			t.Errorf("%s gave:\n%s", text, d)
		}
	}
}

func TestAnExportAppliesWithoutItsRenderedConfigs(t *testing.T) {
	rendered := `{kind: MachineConfig, apiVersion: machineconfiguration.openshift.io/v1, metadata: {name: rendered-worker-1}, spec: {fips: true}}`
	export := "{kind: List, apiVersion: v1, metadata: {resourceVersion: ''}, items: [" + rendered + ", " + strings.NewReplacer(`\ud83d\ude00`, "", `\/`, "/").Replace(cleanJSON) + "]}"
	objects, d := renderer.Read(input(export), renderer.Options{ForApply: true})
	equal(t, d.Strict().String(), `in.yaml:1: notice: items[0]: skipped "rendered-worker-1", which is the merge of other configs; Lockstep renders its own`)
	equal(t, len(objects.Configs), 1)

	equal(t, read(t, rendered).Configs[0].Name(), "rendered-worker-1")
	_, d = renderer.Read(input(rendered), renderer.Options{Pool: "worker", ForApply: true})
	contains(t, d.String(), "skipped", "the input has no objects")
}

func FuzzIgnition(f *testing.F) {
	for _, seed := range []string{
		bare(merges(inline(bare("", users("{name: a}")))), files(`{path: /a, append: [{source: "https://a.test/a"}]}`)),
		bare(`config: {replace: {source: "`+inline(bare("", ""))+`"}}`, "kernelArguments: {shouldExist: ['a=\"b c\" d']}"),
		`{"ignition": {"version": "2.0.0"}, "passwd": {"users": [{"name": "a", "create": {"uid": 5, "groups": ["adm"]}}]}}`,
		`{"ignition": {"version": "2.3.0"}, "storage": {"disks": [{"device": "/dev/a", "partitions": [{"sizeMiB": 5, "start": 0}]}],
		  "files": [{"filesystem": "root", "path": "/a", "append": true, "mode": 420, "contents": {"source": "data:,a"}}],
		  "links": [{"path": "/b", "target": "/a", "hard": true}], "raid": [{"name": "r", "level": "raid1", "devices": ["/dev/b"]}]},
		  "systemd": {"units": [{"name": "a.service", "enable": true, "dropins": [{"name": "a.conf", "contents": "[Unit]"}]}]}}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(checkAnyInput)
}
