package store

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/progress"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// Sizes has how many bytes a package puts under each top directory, such as /usr.
type Sizes map[string]int64

// Archive describes a deb or an rpm in the store.
type Archive struct {
	// Name is what a transaction calls it.
	Name    string `json:"name"`
	Package string `json:"package"`
	Version string `json:"version"`
	// File is its SHA-256 and an extension.
	File string `json:"file"`
	// Paths are all that it installs, other than directories.
	Paths []string `json:"paths,omitempty"`
	// Conffiles has the SHA-256 of each configuration file.
	Conffiles map[string]string `json:"conffiles,omitempty"`
	Sizes     Sizes             `json:"sizes,omitempty"`
	// Control is a deb's control file.
	Control string `json:"control,omitempty"`
	// Rebuilt is when a deb was made from the machine's files, and Recorded is dpkg's record of its conffiles at that time.
	Rebuilt  time.Time `json:"rebuilt,omitzero"`
	Recorded string    `json:"recorded,omitempty"`
	// Secret are the files that a rebuilt deb has empty.
	Secret []string `json:"secret,omitempty"`
}

// AddPath notes a file that the archive installs.
func (a *Archive) AddPath(path string, size int64) {
	const block = 4096
	top, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	if a.Sizes == nil {
		a.Sizes = Sizes{}
	}
	a.Paths = append(a.Paths, path)
	a.Sizes["/"+top] += (size + block - 1) / block * block
}

func prefix(pkg, version string) string {
	return url.QueryEscape(pkg) + "=" + url.QueryEscape(version) + "="
}

func (s Store) about(name string) string { return s.Path("archives", filepath.Base("/"+name)+".json") }

// File returns the path of the deb or the rpm itself.
func (s Store) File(a Archive) string { return s.Path("archives", a.File) }

// Add moves a file that is on the store's file system into the store. An archive that has a name keeps it.
func (s Store) Add(ctx context.Context, a Archive, file string) (Archive, error) {
	hash, err := Hash(ctx, file)
	if err != nil {
		return a, err
	}
	a.File = hash + filepath.Ext(file)
	if a.Name == "" {
		a.Name = prefix(a.Package, a.Version) + rand.Text()[:8]
	}
	about, err := json.Marshal(a)
	if err := errors.Join(err, os.MkdirAll(s.Path("archives"), 0o700), os.Chmod(file, 0o600), syncFile(file)); err != nil {
		return a, err
	}
	if err := os.Rename(file, s.File(a)); err != nil {
		return a, err
	}
	return a, errors.Join(disk.Write(s.about(a.Name), about, 0o600), disk.SyncDir(string(s)))
}

// Replace is Add after which the store has one archive of that version, as Original finds it.
func (s Store) Replace(ctx context.Context, a Archive, file string) error {
	if names := s.Names(a.Package, a.Version); len(names) > 0 {
		a.Name = names[0]
	}
	_, err := s.Add(ctx, a, file)
	return err
}

func syncFile(name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// Archive returns an archive's description.
func (s Store) Archive(name string) (a Archive, err error) {
	if err = disk.ReadJSON(s.about(name), &a); err == nil && a.File == "" {
		err = fmt.Errorf("the archive %s is no longer in %s", name, s)
	}
	return a, err
}

// Intact is Archive that also checks the archive's hash.
func (s Store) Intact(ctx context.Context, name string) (Archive, error) {
	a, err := s.Archive(name)
	if err != nil {
		return a, err
	}
	hash, err := Hash(ctx, s.File(a))
	if err != nil {
		return a, fmt.Errorf("the archive of %s %s is lost: %w", a.Package, a.Version, err)
	}
	if !strings.HasPrefix(a.File, hash) {
		return a, fmt.Errorf("the archive of %s %s is damaged: %s has another hash", a.Package, a.Version, s.File(a))
	}
	return a, nil
}

// Names lists the archives of one version of a package.
func (s Store) Names(pkg, version string) []string {
	names, _ := filepath.Glob(s.Path("archives", prefix(pkg, version)+"*.json")) // The prefix has no special character.
	for i, name := range names {
		names[i] = strings.TrimSuffix(filepath.Base(name), ".json")
	}
	return names
}

// Original returns an intact archive of a package's version, as a repository had it.
func (s Store) Original(ctx context.Context, pkg, version string) (Archive, bool) {
	for _, name := range s.Names(pkg, version) {
		if a, err := s.Intact(ctx, name); err == nil && a.Rebuilt.IsZero() {
			return a, true
		}
	}
	return Archive{}, false
}

// Hash returns a file's SHA-256.
func Hash(ctx context.Context, name string) (string, error) {
	file, err := os.Open(name)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	hash := sha256.New()
	err = Copy(ctx, hash, file)
	return hex.EncodeToString(hash.Sum(nil)), err
}

// Copy is io.Copy that stops when ctx ends, and counts as progress.
func Copy(ctx context.Context, to io.Writer, from io.Reader) error {
	for ctx.Err() == nil {
		progress.Made()
		if _, err := io.CopyN(to, from, 1<<20); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return ctx.Err()
}
