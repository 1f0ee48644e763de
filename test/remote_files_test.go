package test

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

// fileHost is a web server whose files a test changes. It counts the requests for each.
type fileHost struct {
	*httptest.Server
	mu    sync.Mutex
	files map[string]string
	asked map[string]int
}

// neverEnds is the contents of a file that the host begins to send, and never finishes.
const neverEnds = "(never ends)"

func newFileHost(t *testing.T, start func(http.Handler) *httptest.Server, files map[string]string) *fileHost {
	h := &fileHost{files: files, asked: map[string]int{}}
	h.Server = start(h)
	t.Cleanup(func() { h.CloseClientConnections(); h.Close() })
	return h
}

func (h *fileHost) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h.mu.Lock()
	body, found := h.files[r.URL.Path]
	h.asked[r.URL.Path]++
	h.mu.Unlock()
	if !found || r.URL.Path == "/private" && r.Header.Get("X-Key") != "key" {
		http.NotFound(w, r)
		return
	}
	if fmt.Fprint(w, body); body == neverEnds {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}
}

// serveA sets the file /a, and counts its requests anew.
func (h *fileHost) serveA(body string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.files["/a"], h.asked["/a"] = body, 0
}

func (h *fileHost) requestsForA() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.asked["/a"]
}

func pin256(text string) string {
	return fmt.Sprintf("verification: {hash: sha256-%x}", sha256.Sum256([]byte(text)))
}

func pin512(text string) string {
	return fmt.Sprintf("verification: {hash: sha512-%x}", sha512.Sum512([]byte(text)))
}

// remoteFiles returns a config whose file entries have $URL for the host's.
func (h *fileHost) remoteFiles(entries ...string) string {
	security := ""
	if h.TLS != nil {
		certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: h.Certificate().Raw})
		security = fmt.Sprintf(`, security: {tls: {certificateAuthorities: [{source: "data:,%s"}]}}`, url.PathEscape(string(certificate)))
	}
	return rig.Config("remote", fmt.Sprintf("config: {ignition: {version: 3.4.0%s}, storage: {files: [%s]}}",
		security, strings.ReplaceAll(strings.Join(entries, ", "), "$URL", h.URL)))
}

func TestNodesDownloadRemoteFilesOnce(t *testing.T) {
	t.Parallel()
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, err := io.WriteString(packer, "unpacked")
	rig.Must(t, errors.Join(err, packer.Close()))
	h := newFileHost(t, httptest.NewTLSServer, map[string]string{
		"/plain": "plain", "/packed": packed.String(), "/private": "private", "/tail": "tail", "/moved": "private",
	})
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	entries := []string{
		`{path: /etc/private, contents: {source: "$URL/private", httpHeaders: [{name: X-Key, value: key}], ` + pin512("private") + `}}`,
		`{path: /etc/plain, contents: {source: "$URL/plain"}}`,
		`{path: /etc/packed, contents: {source: "$URL/packed", compression: gzip, ` + pin256("unpacked") + `}}`,
		`{path: /etc/both, contents: {source: "data:,head-"}, append: [{source: "$URL/tail", ` + pin512("tail") + `}]}`,
	}
	holds := func() {
		t.Helper()
		rig.Equal(t, "the files", []string{n.Read("/etc/plain"), n.Read("/etc/packed"), n.Read("/etc/private"), n.Read("/etc/both")},
			[]string{"plain", "unpacked", "private", "head-tail"})
	}
	f.Roll(h.remoteFiles(entries...))
	holds()

	// The repairs need every download again, after a restart, and one of them has moved meanwhile.
	n.Terminate(2 * time.Second)
	entries[0] = `{path: /etc/private, contents: {source: "$URL/moved", ` + pin512("private") + `}}`
	f.Apply(rig.Pool("worker", "rollout: {drift: Repair}"), h.remoteFiles(append(entries, `{path: /etc/new, contents: {source: "data:,new"}}`)...))
	for _, name := range []string{"plain", "packed", "private", "both"} {
		rig.Must(t, os.Remove(n.Root+"/etc/"+name))
	}
	h.Close()
	n.Start()
	f.Settle()
	holds()

	f.OK("delete", "config", "remote", "--wait")
	rig.Equal(t, "a file whose config is gone", n.Read("/etc/private"), rig.Absent)
	rig.Eventually(t, "the downloads are deleted", func() bool {
		return n.Read(fmt.Sprintf("/var/lib/lockstep/blobs/%x", sha256.Sum256([]byte("private")))) == rig.Absent &&
			n.Read(fmt.Sprintf("/var/lib/lockstep/blobs/sha512-%x", sha512.Sum512([]byte("private")))) == rig.Absent
	})
}

func TestARemoteFileThatChangedAfterTheApplyBlocksTheNode(t *testing.T) {
	t.Parallel()
	h := newFileHost(t, httptest.NewServer, map[string]string{"/a": "pinned"})
	f := rig.NewFleet(t)
	n := f.Join(1)[0]
	n.Terminate(2 * time.Second)
	f.Apply(h.remoteFiles(`{path: /etc/a, contents: {source: "$URL/a?token=secret"}}`))

	h.serveA(neverEnds)
	n.Start()
	rig.Eventually(t, "the download begins", func() bool { return h.requestsForA() > 0 })
	n.Terminate(2 * time.Second)

	h.serveA("tampered")
	began := time.Now()
	n.Start()
	n.AwaitMessage("/etc/a cannot be downloaded: " + h.URL + "/a: the contents do not have the expected hash")
	rig.Steadily(t, "it is blocked, with no slot and no file", func() bool {
		s := n.Status()
		return s.GetProblem() == pb.Problem_PROBLEM_BLOCKED && s.GetSlotPool() == "" && !s.GetFailed() && n.Read("/etc/a") == rig.Absent
	})
	if asked, took := h.requestsForA(), time.Since(began); time.Second<<(asked-1) > took+time.Second {
		t.Errorf("%d requests in %s are more than a wait that doubles from 1 s allows", asked, took)
	}
	rig.Equal(t, "the query is told", strings.Contains(f.OK("get", "nodes", "n1")+rig.Read(n.Log)+rig.Read(f.Server.Log), "secret"), false)

	h.serveA("pinned")
	f.Settle()
	rig.Equal(t, "the file", n.Read("/etc/a"), "pinned")
}

func TestAMachineWhoseRemoteFilesIgnitionFetchedJoinsAsItIs(t *testing.T) {
	t.Parallel()
	h := newFileHost(t, httptest.NewServer, map[string]string{"/a": "remote", "/tail": "two\n"})
	e := newEndpoint(t)
	e.Apply(h.remoteFiles(`{path: /etc/a, contents: {source: "$URL/a", `+pin512("remote")+`}}`,
		`{path: /etc/list, append: [{source: "data:,one%0A"}, {source: "$URL/tail"}, {source: "data:,three%0A"}]}`))
	rig.Equal(t, "what Ignition is to fetch", *served(e.config(e.Token), "/etc/a").Source, h.URL+"/a")
	n := e.Machine("new")
	rig.Write(t, n.Root+"/run/ostree-booted", "", 0o644)
	rig.Write(t, n.Root+"/usr/etc/list", "zero\n", 0o644)
	rig.Write(t, n.Root+"/etc/list", "zero\none\ntwo\nthree\n", 0o644)
	rig.Write(t, n.Root+"/etc/a", "remote", 0o644)
	const record = "/var/lib/lockstep/first-boot.json"
	rig.Write(t, n.Root+record, inline(served(e.config(e.Token), record)), 0o600)
	h.serveA("remote")
	n.Start()
	n.Await(phase.Done)
	rig.Equal(t, "events", n.Phases(e.Pool("worker").GetTarget()), "Fetched Done")
	rig.Equal(t, "downloads of what is on the disk", h.requestsForA(), 0)
	e.OK("delete", "config", "remote", "--wait")
	rig.Equal(t, "the originals", []string{n.Read("/etc/a"), n.Read("/etc/list")}, []string{rig.Absent, "zero\n"})
}
