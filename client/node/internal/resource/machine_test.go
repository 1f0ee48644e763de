package resource_test

import (
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/drift"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/journal"
	"github.com/lockstep-fleet/lockstep/client/node/internal/resource"
	"github.com/lockstep-fleet/lockstep/client/node/internal/sandbox"
	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer"
)

// rig is a sandbox that takes configs without a server.
type rig struct {
	resource.Machine
	t      *testing.T
	root   string
	ledger *resource.Ledger
	repair bool
	patch  *pb.Patch
	// findings are those of the last config.
	findings string
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, root: t.TempDir(), ledger: &resource.Ledger{}}
	j, err := journal.Open(t.TempDir())
	r.must(err)
	r.Blobs = j.Blobs
	r.Host, err = sandbox.Open(r.root)
	r.must(err)
	r.must(os.Mkdir(r.root+host.StateDir, 0o700))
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

// render takes the sections of an Ignition config, in YAML's flow style, and then any keys from native. It returns nil if they
// are not valid.
func (r *rig) render(sections string) *pb.MachineSpec {
	r.t.Helper()
	sections, keys, isNative := strings.Cut(sections, nativeHeader)
	files := []renderer.File{{Name: "test.yaml", Data: []byte(
		"apiVersion: machineconfiguration.openshift.io/v1\nkind: MachineConfig\nspec: {config: {ignition: {version: 3.4.0}, " + sections + "}}\n")}}
	if isNative {
		files = append(files, renderer.File{Name: "zz.yaml", Data: []byte(nativeHeader + keys)})
	}
	objects, diagnostics := renderer.Read(files, renderer.Options{})
	var rendered *renderer.Rendered
	if objects != nil {
		rendered, diagnostics = renderer.Render(objects.Configs)
	}
	if r.findings = fmt.Sprint(diagnostics); rendered == nil {
		return nil
	}
	for digest, data := range objects.Contents {
		if r.Blobs.Size(digest) == 0 {
			_, err := r.Blobs.Put(func(w io.Writer) error { _, err := w.Write(data); return err })
			r.must(err)
		}
	}
	return rendered.Spec
}

const nativeHeader = "variant: lockstep\nversion: 1.0.0\n"

func native(keys ...string) string { return nativeHeader + strings.Join(keys, "\n") + "\n" }

func (r *rig) options() resource.Options {
	return resource.Options{Policy: disruption.DefaultPolicy(), Repair: r.repair, Patch: r.patch, Fetch: r.Packages.Fetch}
}

func (r *rig) plan(sections string) (*resource.Plan, error) {
	r.t.Helper()
	spec := r.render(sections)
	if spec == nil {
		r.t.Fatal(r.findings)
	}
	return r.Plan(r.t.Context(), r.ledger, desired.Of(spec), r.options())
}

// take moves the machine to a config. On the way it checks what must hold of every plan: planning changes nothing, the
// reverse undoes it, applying it twice is harmless, and afterwards nothing differs or has drifted.
func (r *rig) take(sections string) *resource.Plan {
	r.t.Helper()
	ctx, before := r.t.Context(), r.tree()
	p, err := r.plan(sections)
	r.must(err)
	ledger := stored(r, &p.Ledger)
	p = stored(r, p)
	r.same("after planning", before)

	r.must(r.Apply(ctx, p))
	r.must(r.Apply(ctx, p.Reverse()))
	r.must(r.Check(ctx, p.Reverse()))
	if len(p.Accounts) == 0 { // An account leaves its home and its ~/.ssh behind.
		r.same("after undoing", before)
	}
	r.must(r.Apply(ctx, p))
	once := r.tree()
	r.must(r.Apply(ctx, p))
	r.same("after applying it again", once)
	r.must(r.Check(ctx, p))
	r.Release(p)

	r.keep(ledger)
	again, err := r.plan(sections)
	r.must(err)
	if again.Cost != pb.Cost_COST_UNCHANGED {
		r.t.Fatalf("afterwards the plan is still to %s", again.Why)
	}
	return p
}

// keep makes a ledger the machine's, checks that nothing has drifted from it, and drops all blobs that it does not need.
func (r *rig) keep(ledger *resource.Ledger) {
	r.t.Helper()
	r.ledger = ledger
	inspector := drift.New(r.Machine, slog.New(slog.DiscardHandler))
	defer inspector.Close()
	inspector.Follow(ledger)
	if drifted, err := inspector.Drifted(r.t.Context()); err != nil || len(drifted) > 0 {
		r.t.Fatalf("afterwards %v have drifted; %v", drifted, err)
	}
	needed := map[string]bool{}
	for _, digest := range r.ledger.Blobs() {
		needed[digest] = true
	}
	r.must(r.Blobs.Keep(needed))
}

const anyone = "\xff\xff\xff\xff"

// someACL lets user 1234 read.
const someACL = "\x02\x00\x00\x00" + "\x01\x00\x06\x00" + anyone + "\x02\x00\x04\x00\xd2\x04\x00\x00" + "\x04\x00\x00\x00" + anyone +
	"\x10\x00\x04\x00" + anyone + "\x20\x00\x00\x00" + anyone

// someXattrs returns an attribute of a user's and an ACL, as far as the file system takes them.
func (r *rig) someXattrs() host.Xattrs {
	const probe = host.StateDir + "/probe"
	r.file(probe, "")
	_ = unix.Setxattr(r.root+probe, "user.note", []byte("mine"), 0)
	_ = unix.Setxattr(r.root+probe, "system.posix_acl_access", []byte(someACL), 0)
	xattrs, err := r.Files.Xattrs(probe)
	r.must(err)
	return xattrs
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
		if path := strings.TrimPrefix(full, r.root); path == "/var/log" || path == "/var/lib/sandbox" || path == host.StateDir {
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
