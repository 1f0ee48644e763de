package change

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/sandbox"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

// rig is a sandbox that takes configs without a server.
type rig struct {
	Machine
	t      *testing.T
	root   string
	ledger *Ledger
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, root: t.TempDir(), ledger: &Ledger{}}
	j, err := journal.Open(t.TempDir())
	r.must(err)
	r.Blobs = j.Blobs
	r.Host, err = sandbox.Open(r.root)
	r.must(err)
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// put makes something by hand. A file's text is in Target.
func (r *rig) put(path string, info host.Info) {
	r.t.Helper()
	r.must(os.MkdirAll(filepath.Dir(r.root+path), 0o755))
	switch info.Kind {
	case host.Directory:
		r.must(r.Files.Mkdir(path, info))
	case host.Symlink:
		r.must(r.Files.Symlink(path, info))
	default:
		r.must(r.Files.Write(path, info, func(w io.Writer) error { _, err := io.WriteString(w, info.Target); return err }))
	}
}

func (r *rig) file(path, text string) { r.put(path, host.Info{Mode: 0o644, Target: text}) }

// plan takes the sections of an Ignition config, in YAML's flow style.
func (r *rig) plan(sections string) (*Plan, error) {
	r.t.Helper()
	objects, diagnostics := renderer.Read([]renderer.File{{Name: "test.yaml", Data: []byte(
		"apiVersion: machineconfiguration.openshift.io/v1\nkind: MachineConfig\nspec: {config: {ignition: {version: 3.4.0}, " + sections + "}}\n")}},
		renderer.Options{})
	if objects == nil {
		r.t.Fatal(diagnostics)
	}
	rendered, diagnostics := renderer.Render(objects.Configs)
	if rendered == nil {
		r.t.Fatal(diagnostics)
	}
	for _, data := range objects.Contents {
		_, err := r.Blobs.Put(func(w io.Writer) error { _, err := w.Write(data); return err })
		r.must(err)
	}
	return r.Plan(r.t.Context(), r.ledger, rendered.Spec, disruption.DefaultPolicy())
}

// take moves the machine to a config. On the way it checks what must hold of every plan: planning changes nothing, the
// reverse undoes it, applying it twice is harmless, and afterwards nothing differs or has drifted.
func (r *rig) take(sections string) *Plan {
	r.t.Helper()
	ctx, before := r.t.Context(), r.tree()
	p, err := r.plan(sections)
	r.must(err)
	ledger := stored(r, &p.Ledger)
	p = stored(r, p)
	r.same("after planning", before)

	r.must(r.Apply(ctx, p))
	r.must(r.Apply(ctx, p.Reverse()))
	if len(p.Accounts) == 0 { // An account leaves its home and its ~/.ssh behind.
		r.same("after undoing", before)
	}
	r.must(r.Apply(ctx, p))
	once := r.tree()
	r.must(r.Apply(ctx, p))
	r.same("after applying it again", once)
	r.must(r.Check(ctx, p))

	r.ledger = ledger
	if drifted, err := (&Inspector{Machine: r.Machine, Ledger: ledger}).Drifted(ctx); err != nil || len(drifted) > 0 {
		r.t.Fatalf("afterwards %v have drifted; %v", drifted, err)
	}
	needed := map[string]bool{}
	for _, digest := range r.ledger.Blobs() {
		needed[digest] = true
	}
	r.must(r.Blobs.Keep(needed))
	again, err := r.plan(sections)
	r.must(err)
	if again.Cost != pb.Cost_COST_UNCHANGED {
		r.t.Fatalf("afterwards the plan is still to %s", again.Why)
	}
	return p
}

// stored returns a value as the daemon would read it back.
func stored[T any](r *rig, value *T) *T {
	digest, err := journal.PutJSON(r.Blobs, value)
	r.must(err)
	value, err = journal.ReadJSON[T](r.t.Context(), r.Blobs, digest, true)
	r.must(err)
	return value
}

func (r *rig) blocked(sections, says string) {
	r.t.Helper()
	before := r.tree()
	if _, err := r.plan(sections); err == nil || !strings.Contains(err.Error(), says) {
		r.t.Fatalf("got %v, want an error with %q", err, says)
	}
	r.same("after a refused plan", before)
}

// show describes a path as "mode uid:gid contents", or returns "" if there is none.
func (r *rig) show(path string) string {
	r.t.Helper()
	info, err := r.Files.Stat(path)
	r.must(err)
	switch info.Kind {
	case host.Absent:
		return ""
	case host.Symlink:
		return "-> " + info.Target
	case host.File:
		data, err := os.ReadFile(r.root + path)
		r.must(err)
		return fmt.Sprintf("%04o %d:%d %s", info.Mode, info.UID, info.GID, data)
	}
	return fmt.Sprintf("%04o %d:%d %s", info.Mode, info.UID, info.GID, info.Kind)
}

func (r *rig) want(pathsAndStates ...string) {
	r.t.Helper()
	for i := 0; i < len(pathsAndStates); i += 2 {
		if got := r.show(pathsAndStates[i]); got != pathsAndStates[i+1] {
			r.t.Errorf("%s is %q, want %q", pathsAndStates[i], got, pathsAndStates[i+1])
		}
	}
}

func (r *rig) tree() map[string]string {
	paths := map[string]string{}
	r.must(filepath.WalkDir(r.root, func(full string, _ fs.DirEntry, err error) error {
		if path := strings.TrimPrefix(full, r.root); path == "/var/log" || path == "/var/lib/sandbox" {
			return fs.SkipDir
		} else if path != "" {
			paths[path] = r.show(path)
		}
		return err
	}))
	return paths
}

func (r *rig) same(when string, want map[string]string) {
	r.t.Helper()
	if diff := cmp.Diff(want, r.tree()); diff != "" {
		r.t.Fatalf("%s, the machine differs (-want +got):\n%s", when, diff)
	}
}

func files(entries ...string) string {
	return "storage: {files: [" + strings.Join(entries, ", ") + "]}"
}

func file(path, text string, more ...string) string {
	return fmt.Sprintf(`{path: %s, contents: {source: "data:,%s"}, %s}`, path, text, strings.Join(more, ", "))
}

func units(entries ...string) string {
	return "systemd: {units: [" + strings.Join(entries, ", ") + "]}"
}
