// Package testrepo builds home-made debs and rpms, and repositories of them, for tests. It runs dpkg-deb, rpmbuild, createrepo_c
// and gpg, and installs nothing.
package testrepo

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Package describes a deb or an rpm for every architecture.
type Package struct {
	// Version is whole. An rpm's needs a release, so one such as 1.0-1 serves both.
	Name, Version string
	// Files and Conffiles have contents by absolute path. Contents that begin with #! make a program. An rpm's Conffiles are
	// noreplace.
	Files, Conffiles map[string]string
	// Links have targets by absolute path.
	Links map[string]string
	// A relation is a name, or else a name, an operator (=, >=, <=) and a version with spaces between them.
	Depends, Recommends, Conflicts, Provides []string
	// Replaces is an rpm's Obsoletes.
	Replaces []string
	// The scripts are for sh -e. Their arguments are those that dpkg or rpm gives.
	Preinst, Postinst, Prerm, Postrm string
	// Fields are further lines of the control file or of the spec's preamble.
	Fields []string
	// Control has a deb's further control files, such as triggers.
	Control map[string]string
	// Security puts an rpm in a security advisory.
	Security bool
}

// Repository is a directory that apt or dnf can use, by a file: address or through a web server.
type Repository struct {
	Dir string
	// Key signs what is published from then on. Without it, nothing is signed.
	Key *Key
	// Label is in an apt repository's Release file. Debian-Security makes its packages security upgrades.
	Label string
	t     testing.TB
}

// New makes a directory for a repository.
func New(t testing.TB, dir string) *Repository {
	t.Helper()
	must(t, os.MkdirAll(dir, 0o755))
	return &Repository{Dir: dir, t: t}
}

// Clear deletes all that was published.
func (r *Repository) Clear() {
	r.t.Helper()
	must(r.t, os.RemoveAll(r.Dir))
	must(r.t, os.MkdirAll(r.Dir, 0o755))
}

// Key is an OpenPGP key.
type Key struct {
	// Binary and Armored are the public key.
	Binary, Armored string
	home            string
}

// NewKey makes a key that lasts as long as a test.
func NewKey(t testing.TB) *Key {
	t.Helper()
	home, err := os.MkdirTemp("", "key") //nolint:usetesting // The path of the agent's socket must be short.
	must(t, err)
	t.Cleanup(func() {
		run(t, "gpgconf", "--homedir", home, "--kill", "gpg-agent")
		_ = os.RemoveAll(home) // The agent deletes its sockets meanwhile.
	})
	k := &Key{home: home}
	k.gpg(t, "--passphrase=", "--quick-generate-key", "test", "rsa2048", "sign", "never")
	k.Binary, k.Armored = k.gpg(t, "--export"), k.gpg(t, "--export", "--armor")
	return k
}

func (k *Key) gpg(t testing.TB, args ...string) string {
	t.Helper()
	return run(t, "gpg", append([]string{"--homedir", k.home, "--batch", "--yes"}, args...)...)
}

// lay writes a package's files under a directory.
func (p Package) lay(t testing.TB, root string) {
	t.Helper()
	must(t, os.MkdirAll(root, 0o755))
	for _, files := range []map[string]string{p.Files, p.Conffiles} {
		for name, contents := range files {
			write(t, root+name, contents)
		}
	}
	for name, target := range p.Links {
		must(t, os.MkdirAll(filepath.Dir(root+name), 0o755))
		must(t, os.Symlink(target, root+name))
	}
}

func write(t testing.TB, name, contents string) {
	t.Helper()
	mode := os.FileMode(0o644)
	if len(contents) > 1 && contents[:2] == "#!" {
		mode = 0o755
	}
	must(t, os.MkdirAll(filepath.Dir(name), 0o755))
	must(t, os.WriteFile(name, []byte(contents), mode))
}

func run(t testing.TB, name string, args ...string) string {
	t.Helper()
	out, err := exec.Command(name, args...).Output()
	if exit, ok := err.(*exec.ExitError); ok { //nolint:errorlint // Output does not wrap it.
		t.Fatalf("%s %q: %v\n%s%s", name, args, err, out, exit.Stderr)
	}
	must(t, err)
	return string(out)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
