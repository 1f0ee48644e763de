package test

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// push gives a tag a new image, and returns its digest.
func push(t *testing.T, image string) string {
	t.Helper()
	ref, err := name.ParseReference(image)
	rig.Must(t, err)
	index, err := random.Index(64, 1, 2)
	rig.Must(t, err)
	rig.Must(t, remote.WriteIndex(ref, index))
	digest, err := index.Digest()
	rig.Must(t, err)
	return digest.String()
}

func TestATagIsPinnedAtApply(t *testing.T) {
	t.Parallel()
	images := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(images.Close)
	repository := strings.TrimPrefix(images.URL, "http://") + "/os"
	config := rig.Config("os", fmt.Sprintf("osImageURL: %q", repository+":stable"))
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	f.Run("apply", "-f", f.File(config)).Refused(t, "input.yaml:6: error: spec.osImageURL", "no such image or tag")

	first := push(t, repository+":stable")
	f.Run("apply", "--offline", "-f", f.File(config)).Refused(t, "named by a tag")
	f.Roll(config)
	rig.Contains(t, n.Read("/run/os-image"), repository+"@"+first)
	rig.Contains(t, f.OK("apply", "--strict", "-f", f.File(config)), "unchanged")

	// The tag moves. The revision does not, and an undo goes back to the very image.
	second := push(t, repository+":stable")
	rig.Contains(t, f.OK("plan", "-f", f.File(config)), first, second)
	f.Roll(config)
	rig.Contains(t, n.Read("/run/os-image"), second)
	f.OK("rollout", "undo", "--wait")
	rig.Contains(t, n.Read("/run/os-image"), first)
}

func TestTheClientFetchesWhatIsMergedAndTheServerNothing(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1); r.Header.Get("Authorization") != "Bearer a" {
			http.Error(w, "who?", http.StatusUnauthorized)
			return
		}
		_, _ = io.WriteString(w, `{"ignition": {"version": "3.0.0"}, "storage": {"files": [{"path": "/etc/a", "contents": {"source": "data:,merged"}}]}}`)
	}))
	t.Cleanup(web.Close)
	config := func(key string) string {
		return rig.Config("a", fmt.Sprintf(`config: {ignition: {version: 3.4.0, config: {merge: [{source: %q, httpHeaders: [{name: Authorization, value: Bearer %s}]}]}}}`, web.URL, key))
	}
	f := rig.NewFleet(t)
	_, err := f.API.Apply(t.Context(), &pb.ApplyRequest{Manifests: []*pb.Manifest{{Name: "a.yaml", Text: config("a")}}})
	rig.Contains(t, fmt.Sprint(err), "the server fetches nothing")
	for _, verb := range []string{"validate", "render"} {
		rig.Contains(t, f.Run(verb, "-f", f.File(config("a"))).Stderr, "is not fetched here")
	}
	rig.Equal(t, "requests", requests.Load(), 0)

	f.Run("apply", "-f", f.File(config("b"))).Refused(t, "merge[0].source", "401")
	f.Apply(config("a"))
	web.Close()
	n := f.Join(1)[0]
	f.Settle()
	rig.Equal(t, "the file", n.Read("/etc/a"), "merged")
}

func TestARepositoryAppliesAsItIs(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	const binary = "\ufeffone\r\ntwo\x00\xff"
	for path, text := range map[string]string{
		"README.md":          "# Our fleet\n",
		"kustomization.yaml": "kind: Kustomization\nresources: [mc.yaml]\n",
		"mc.yaml":            rig.Config("mc", rig.Files("/etc/mc", "mc")),
		"raw.ign":            `{"ignition": {"version": "2.2.0"}, "storage": {"files": [{"filesystem": "root", "path": "/etc/raw", "contents": {"source": "data:,raw"}}]}}`,
		"part.ign":           `{"ignition": {"version": "3.4.0"}, "storage": {"files": [{"path": "/etc/part", "contents": {"source": "data:,part"}}]}}`,
		"tree/sub/data":      binary,
		"main.bu": "variant: fcos\nversion: 1.5.0\nignition: {config: {merge: [{local: part.ign}]}}\n" +
			"storage:\n  trees: [{local: tree, path: /opt/app}]\n  files: [{path: /etc/followed, contents: {local: tree/link/data}}]\n",
	} {
		rig.Write(t, f.Path("repo/"+path), text, 0o644)
	}
	rig.Must(t, os.Symlink("sub", f.Path("repo/tree/link")))
	f.Run("apply", "-f", f.Path("repo")).Refused(t, "main.bu", "raw.ign", "pass --pool")

	r := f.Run("apply", "-f", f.Path("repo"), "--pool", "worker", "--strict", "--wait")
	rig.Equal(t, r.Stderr, r.Code, 0)
	rig.Contains(t, r.Stderr, "README.md: notice: skipped", "part.ign: notice: skipped, as it is a local file of")
	rig.Equal(t, "mentions of the kustomization", strings.Count(r.Stderr, "kustomization.yaml"), 1)
	link, err := os.Readlink(n.Root + "/opt/app/link")
	rig.Must(t, err)
	rig.Equal(t, "the files", []string{n.Read("/etc/mc"), n.Read("/etc/raw"), n.Read("/etc/part"), n.Read("/opt/app/sub/data"), n.Read("/etc/followed"), link},
		[]string{"mc", "raw", "part", binary, binary, "sub"})

	// Only the server knows that no pool selects this one.
	stray := rig.RoleConfig("infra", "stray", rig.Files("/etc/stray", ""))
	f.Run("apply", "--strict", "-f", f.File(stray)).Refused(t, "error: metadata.labels: no pool selects")
	rig.Equal(t, "stored", strings.Contains(f.OK("get", "configs"), "stray"), false)
}
