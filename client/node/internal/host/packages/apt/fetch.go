package apt

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/driver"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/store"
	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// room says, from the indexes alone, where the changes would not fit.
func (r *resolution) room(ctx context.Context, changes []host.PackageChange) error {
	sizes := func(p stanza) store.Sizes {
		if p == nil {
			return nil
		}
		return store.Sizes{"/usr": p.number("Installed-Size") << 10}
	}
	var needs driver.Needs
	for _, c := range changes {
		needs.Add(c.Name, sizes(r.before[c.Name]), sizes(r.after[c.Name]))
		if r.store.Names(c.Name, c.After.Version) == nil {
			needs.Download += r.after[c.Name].number("Size")
		}
		if r.store.Names(c.Name, c.Before.Version) == nil {
			// An archive is seldom more than half of what it unpacks to.
			needs.Download += sizes(r.before[c.Name])["/usr"] / 2
		}
	}
	return errors.Join(ctx.Err(), needs.Check(r.store, false))
}

// fetch stores the archives of both sides, and names them in the changes.
func (r *resolution) fetch(ctx context.Context, changes []host.PackageChange) error {
	dir, done, err := r.store.Scratch(ctx, "download")
	if err != nil {
		return err
	}
	defer done()
	wanted, old := status{}, map[string]string{}
	for i := range changes {
		c := &changes[i]
		if a := r.stored[c.Name]; c.After.Version != "" && a.Version == c.After.Version {
			c.After.Archive = a.Name
		} else if c.After.Version != "" {
			wanted[c.Name] = r.after[c.Name]
		}
		if c.Before.Version == "" {
			continue
		}
		if a, ok := r.store.Original(ctx, c.Name, c.Before.Version); ok {
			c.Before.Archive = a.Name
		} else {
			old[c.Name] = c.Before.Version
		}
	}
	newArchives, err := r.download(ctx, dir, wanted)
	if err != nil {
		return fmt.Errorf("downloading the packages: %w", err)
	}
	oldArchives := r.downloadOld(ctx, dir, old)
	for i := range changes {
		c := &changes[i]
		if wanted[c.Name] != nil {
			c.After.Archive = newArchives[c.Name]
		}
		if old[c.Name] == "" {
			continue
		}
		if c.Before.Archive = oldArchives[c.Name]; c.Before.Archive != "" {
			continue
		}
		a, err := r.rebuild(ctx, dir, r.before[c.Name], "", r.Secret)
		if err != nil && (!r.AllowIrreversible || ctx.Err() != nil) {
			return fmt.Errorf("%s could not be rolled back: no repository has %s, and it cannot be rebuilt from this machine: %w",
				c.Name, c.Before.Version, err)
		}
		c.Before.Archive = a.Name
	}
	return r.noteOptions(ctx)
}

// downloadOld gets what it can of some installed versions. The rest is rebuilt.
func (r *resolution) downloadOld(ctx context.Context, dir string, versions map[string]string) map[string]string {
	if !r.online {
		return nil
	}
	policies, _ := r.policies(ctx, r.before, slices.Collect(maps.Keys(versions)), nil)
	var specs []string
	for name, version := range versions {
		if slices.Contains(policies[name].versions(), version) {
			specs = append(specs, r.spec(name, version))
		}
	}
	shown, _ := r.show(ctx, specs)
	archives, _ := r.download(ctx, dir, shown)
	return archives
}

// download stores the archives of some of the indexes' stanzas, and returns their names. apt checks them against the indexes.
func (s *session) download(ctx context.Context, dir string, wanted status) (map[string]string, error) {
	archives := map[string]string{}
	var specs []string
	for name, p := range wanted {
		if a, ok := s.store.Original(ctx, name, p.get("Version")); ok && a.File == p.get("SHA256")+".deb" {
			archives[name] = a.Name
		} else {
			specs = append(specs, s.spec(name, p.get("Version")))
		}
	}
	if specs == nil {
		return archives, nil
	}
	// With no status, a version can only be a repository's.
	if err := s.write("status", ""); err != nil {
		return nil, err
	}
	c := s.command("apt-get", append([]string{"download"}, specs...)...)
	c.Dir = dir
	if _, err := s.run(ctx, c); err != nil {
		return nil, err
	}
	files, _ := filepath.Glob(dir + "/*.deb") // The pattern is valid.
	for _, file := range files {
		a, err := s.describe(ctx, file)
		if err == nil {
			a, err = s.store.Add(ctx, a, file)
		}
		if err != nil {
			return nil, err
		}
		if a.Version == wanted[a.Package].get("Version") {
			archives[a.Package] = a.Name
		}
	}
	for name, p := range wanted {
		if archives[name] == "" {
			return nil, fmt.Errorf("the repository's file for %s %s holds another package", name, p.get("Version"))
		}
	}
	return archives, nil
}

// describe reads a deb.
func (d *Driver) describe(ctx context.Context, file string) (a store.Archive, err error) {
	a.Conffiles = map[string]string{}
	err = walkDeb(ctx, "--ctrl-tarfile", file, func(name string, _ *tar.Header, contents io.Reader) error {
		if name != "/control" && name != "/conffiles" {
			return nil
		}
		text, err := io.ReadAll(contents)
		if name == "/control" {
			a.Control = string(text)
			return err
		}
		for _, line := range lines(string(text)) {
			a.Conffiles[strings.TrimSpace(strings.TrimPrefix(line, "remove-on-upgrade"))] = ""
		}
		return err
	})
	if err != nil {
		return a, err
	}
	delete(a.Conffiles, "")
	control := parseStanza(a.Control)
	a.Package, a.Version = d.nameOf(control), strings.TrimPrefix(control.get("Version"), "0:")
	a.Control = control.with("Version", a.Version).String()
	err = walkDeb(ctx, "--fsys-tarfile", file, func(name string, header *tar.Header, contents io.Reader) error {
		if header.Typeflag != tar.TypeDir {
			a.AddPath(name, header.Size)
		}
		if _, ok := a.Conffiles[name]; !ok {
			return nil
		}
		hash := sha256.New()
		_, err := io.Copy(hash, contents)
		a.Conffiles[name] = hex.EncodeToString(hash.Sum(nil))
		return err
	})
	return a, err
}

// walkDeb visits the members of one of a deb's two parts, which dpkg-deb decompresses.
func walkDeb(ctx context.Context, part, file string, visit func(name string, header *tar.Header, contents io.Reader) error) error {
	from, to := io.Pipe()
	var unpack errgroup.Group
	unpack.Go(func() error {
		var said bytes.Buffer
		cmd := exec.CommandContext(ctx, "dpkg-deb", part, file)
		cmd.Env, cmd.Stdout, cmd.Stderr = tool.Environment(), to, &said
		err := tool.Execute(ctx, cmd)
		if err != nil {
			err = fmt.Errorf("reading %s: %w: %s", filepath.Base(file), err, driver.Brief(said.String()))
		}
		return errors.Join(err, to.Close())
	})
	members := tar.NewReader(from)
	header, err := members.Next()
	for err == nil {
		if err = visit(path.Clean("/"+header.Name), header, members); err == nil {
			header, err = members.Next()
		}
	}
	if errors.Is(err, io.EOF) {
		_, err = io.Copy(io.Discard, from)
	}
	return errors.Join(err, from.Close(), unpack.Wait())
}

// optionsFile has those of apt's options for dpkg that decide which files are installed.
const optionsFile = "dpkg-options"

func (s *session) noteOptions(ctx context.Context) error {
	if !s.online {
		return nil
	}
	options, err := s.setting(ctx, "DPkg::Options")
	if err != nil {
		return err
	}
	options = driver.Filter(options, func(option string) bool {
		return strings.HasPrefix(option, "--path-exclude=") || strings.HasPrefix(option, "--path-include=")
	})
	return disk.Write(s.store.Path(optionsFile), []byte(strings.Join(options, "\n")), 0o600)
}
