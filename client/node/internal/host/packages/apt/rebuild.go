package apt

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host/packages/store"
	"github.com/lockstep-fleet/lockstep/internal/disk"
)

// rebuild makes a deb of an installed package, and stores it, under a name if one is given.
//
// A file that is gone, as path-exclude has it, stays out. An edited conffile goes in as it is, so dpkg records the wrong hash for
// it. The archive's description has the true record, which Finish puts back.
func (d *Driver) rebuild(ctx context.Context, dir string, p stanza, name string, secret []string) (store.Archive, error) {
	began, file := time.Now(), dir+"/rebuilt.deb"
	if err := writeDeb(ctx, file, p, secret); err != nil {
		return store.Archive{}, err
	}
	a, err := d.describe(ctx, file)
	if err != nil {
		return store.Archive{}, err
	}
	a.Name, a.Rebuilt, a.Recorded, a.Secret = name, began, p.raw("Conffiles"), secret
	if a, err = d.store.Add(ctx, a, file); err != nil {
		return store.Archive{}, err
	}
	return a, nil
}

// writeDeb writes an ar archive. The size of its last member is filled in afterwards, so that needs no copy of its own.
func writeDeb(ctx context.Context, name string, p stanza, secret []string) (err error) {
	out, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	header := func(member string, size int64) string {
		return fmt.Sprintf("%-16s%-12d%-6d%-6d%-8s%-10d`\n", member, 0, 0, 0, "100644", size)
	}
	var control bytes.Buffer
	if err := compressed(&control, func(w *tar.Writer) error { return packControl(w, p) }); err != nil {
		return err
	}
	start := "!<arch>\n" + header("debian-binary", 4) + "2.0\n" + header("control.tar.gz", int64(control.Len())) + control.String()
	start += strings.Repeat("\n", len(start)%2)
	if _, err := out.WriteString(start + header("data.tar.gz", 0)); err != nil {
		return err
	}
	if err := compressed(disk.Paced(out), func(w *tar.Writer) error { return packData(ctx, w, p, secret) }); err != nil {
		return err
	}
	end, err := out.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	if _, err := out.WriteString(strings.Repeat("\n", int(end%2))); err != nil {
		return err
	}
	_, err = out.WriteAt([]byte(header("data.tar.gz", end-int64(len(start)+len(header("", 0))))), int64(len(start)))
	return err
}

func compressed(to io.Writer, pack func(*tar.Writer) error) error {
	zipped, _ := gzip.NewWriterLevel(to, gzip.BestSpeed) // The level is valid.
	w := tar.NewWriter(zipped)
	if err := pack(w); err != nil {
		return err
	}
	return errors.Join(w.Close(), zipped.Close())
}

func packText(w *tar.Writer, name string, mode fs.FileMode, text []byte) error {
	if err := w.WriteHeader(&tar.Header{Name: name, Mode: int64(mode.Perm()), Size: int64(len(text)), Format: tar.FormatGNU}); err != nil {
		return err
	}
	_, err := w.Write(text)
	return err
}

// packControl takes all that dpkg keeps of a package: its scripts, triggers, shlibs, templates and so on.
func packControl(w *tar.Writer, p stanza) error {
	control := p.without("Status", "Conffiles", "Config-Version", "Triggers-Pending", "Triggers-Awaited")
	if err := packText(w, "./control", 0o644, []byte(control.String())); err != nil {
		return err
	}
	files, _ := filepath.Glob(infoPrefix(p) + "*") // A package's name has no special character.
	for _, file := range files {
		member := strings.TrimPrefix(file, infoPrefix(p))
		// A further dot means that the file is another package's, whose name has a dot.
		if member == "list" || strings.Contains(member, ".") {
			continue
		}
		info, err := os.Stat(file)
		if err != nil {
			return err
		}
		text, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		if err := packText(w, "./"+member, info.Mode(), text); err != nil {
			return err
		}
	}
	return nil
}

func packData(ctx context.Context, w *tar.Writer, p stanza, secret []string) error {
	if _, err := os.Stat(infoPrefix(p) + "list"); err != nil {
		return err
	}
	paths, unread := listed(p)
	diverted, err := readDiversions()
	if err := errors.Join(unread, err); err != nil {
		return err
	}
	parents, conffiles := map[string]bool{}, parseConffiles(p.raw("Conffiles"))
	for _, name := range paths {
		parents[path.Dir(name)] = true
	}
	first := map[[2]uint64]string{}
	for _, name := range paths {
		if name == "/." || slices.Contains(conffiles, conffile{name, true}) {
			continue
		}
		place, isConffile := diverted.place(p.get("Package"), name), slices.Contains(conffiles, conffile{name, false})
		// The machine may have a link where the package has a directory, as for /lib, or where it has a conffile.
		stat := os.Lstat
		if parents[name] || isConffile {
			stat = os.Stat
		}
		info, err := stat(place)
		switch {
		case isConffile && (err != nil || !info.Mode().IsRegular()):
			// It must be in the archive to stay a conffile. dpkg does not bring back one that was deleted.
			err = packText(w, "."+name, 0o644, nil)
		case slices.Contains(secret, place):
			err = packText(w, "."+name, 0o600, nil)
		case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR):
			err = nil
		case err == nil:
			err = packFile(ctx, w, "."+name, place, info, first)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// packFile adds one path. first has the name under which each file with several names was added.
func packFile(ctx context.Context, w *tar.Writer, name, place string, info fs.FileInfo, first map[[2]uint64]string) error {
	target, _ := os.Readlink(place) // Only a link has one.
	header, err := tar.FileInfoHeader(info, target)
	if err != nil {
		return err
	}
	header.Name, header.Format = name, tar.FormatGNU
	header.AccessTime, header.ChangeTime = time.Time{}, time.Time{}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && info.Mode().IsRegular() && stat.Nlink > 1 {
		if key := [2]uint64{stat.Dev, stat.Ino}; first[key] == "" {
			first[key] = name
		} else {
			header.Typeflag, header.Linkname, header.Size = tar.TypeLink, first[key], 0
		}
	}
	if err := w.WriteHeader(header); err != nil || header.Typeflag != tar.TypeReg {
		return err
	}
	file, err := os.Open(place)
	if err != nil {
		return err
	}
	return errors.Join(store.Copy(ctx, w, io.LimitReader(file, header.Size)), file.Close())
}

// changedSince says whether any of an installed package differs from when it was rebuilt.
func changedSince(a store.Archive, p stanza, diverted diversions) bool {
	files, _ := filepath.Glob(infoPrefix(p) + "*") // A package's name has no special character.
	for _, name := range append(files, a.Paths...) {
		info, err := os.Lstat(diverted.place(a.Package, name))
		if err != nil {
			return true
		}
		// A file's times come from a coarser clock.
		if stat, ok := info.Sys().(*syscall.Stat_t); !ok || time.Unix(stat.Ctim.Unix()).After(a.Rebuilt.Add(-20*time.Millisecond)) {
			return true
		}
	}
	return false
}
